/* Decodes x86-64 just far enough to follow the stack pointer and the flow of control. */
#pragma once

#include "profilefs/base/support.h"

enum effect {
    EFFECT_NONE,
    EFFECT_PADDING,
    EFFECT_ADDRESS, /* loads `target`, which may be a function's */
    EFFECT_CALL,
    EFFECT_JUMP,
    EFFECT_BRANCH,
    EFFECT_RETURN,
    EFFECT_STOP,
    EFFECT_GROW, /* the stack, by `growth` */
    EFFECT_PUSH_FP,
    EFFECT_POP_FP,
    EFFECT_SET_FP, /* to the stack pointer */
    EFFECT_LEAVE,
    EFFECT_SET_SP, /* to a value that is not known */
    EFFECT_INVALID,
};

struct instruction {
    unsigned length; /* at least 1, and at most what was given */
    enum effect effect;
    int64_t growth;
    uint64_t target; /* 0 for a call or jump that is indirect */
};

/* `size` is at least 1. */
struct instruction instruction_decode(const uint8_t *code, size_t size, uint64_t address);
