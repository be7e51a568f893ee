/*
 * Unwind rules for x86-64 code that has none, as in BusyBox. Each function is followed from its
 * start to learn how deep its stack is at each instruction. One that does not add up gets no rules.
 */
#pragma once

#include <libelf.h>

#include "fs/stacks/parser/answer.h"

/* All zeroes until it is first needed. */
struct code_flow {
    bool is_read;
    const uint8_t *code;
    uint64_t address;
    size_t size;
    uint8_t *marks;         /* for each byte of the code */
    size_t first, end;      /* the function that was followed last, */
    struct height *heights; /* and what was found for each of its bytes */
};

/* The rule holds for that address alone. */
bool code_flow_rule(struct code_flow *flow, Elf *elf, uint64_t address, struct frame_rule *rule);
void code_flow_free(struct code_flow *flow);
