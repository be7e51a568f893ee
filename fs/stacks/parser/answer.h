/* What one file says of one address. A parser that has been taken over may say anything. */
#pragma once

#include <sys/param.h>

#include "profilefs/probes/capture_types.h"
#include "profilefs/stacks/call_tree.h"

#define BASE_FRAME REGISTERS /* as a base: the frame's address, DWARF's CFA */

enum recipe_kind {
    RECIPE_KEEP,
    RECIPE_UNKNOWN,
    RECIPE_SUM,  /* base + offset */
    RECIPE_LOAD, /* the word at base + offset, plus addend */
};

/* How to find one value of the caller's, from the registers and the stack. */
struct recipe {
    uint8_t kind, base;
    int16_t addend;
    int32_t offset;
};

enum rule_kind {
    RULE_NONE,
    RULE_CALLED,
    RULE_INTERRUPTED, /* the caller's address is not that of a return, but where it was stopped */
    RULE_OUTERMOST,
};

struct frame_rule {
    uint8_t kind;
    struct recipe frame;
    struct recipe registers[REGISTERS];
};

struct code_answer {
    uint64_t before, after; /* it holds for so many bytes on either side too */
    struct frame_rule rule;
    uint64_t address; /* in the file's own numbering: of the function if that is known; or 0 */
    char name[FRAME_TEXT_SIZE];
};

/* Holds an answer for `address` to what lies from `start` to just before `end`. */
static inline void narrow_answer(struct code_answer *answer, uint64_t address, uint64_t start,
                                 uint64_t end)
{
    bool is_within = start <= address && address < end;
    answer->before = is_within ? MIN(answer->before, address - start) : 0;
    answer->after = is_within ? MIN(answer->after, end - 1 - address) : 0;
}

/* The rule for a function that has put `size` bytes on the stack, and saved nothing of note. */
static inline struct frame_rule rule_for_frame_of(int32_t size)
{
    struct frame_rule rule = {.kind = RULE_CALLED};
    rule.registers[REGISTER_SP] = (struct recipe){RECIPE_SUM, BASE_FRAME, 0, 0};
#ifdef __aarch64__
    rule.frame = (struct recipe){RECIPE_SUM, REGISTER_SP, 0, size};
    rule.registers[REGISTER_PC] = size ? (struct recipe){RECIPE_LOAD, REGISTER_SP, 0, 0}
                                       : (struct recipe){RECIPE_SUM, REGISTER_FP + 1, 0, 0};
#else
    rule.frame = (struct recipe){RECIPE_SUM, REGISTER_SP, 0, size + 8};
    rule.registers[REGISTER_PC] = (struct recipe){RECIPE_LOAD, BASE_FRAME, 0, -8};
#endif
    return rule;
}
