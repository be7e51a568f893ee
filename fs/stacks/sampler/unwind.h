/* Walks the copy of a stack, from the function that ran to the outermost. */
#pragma once

#include "fs/stacks/parser/answer.h"

#define USER_FRAMES_MAX 512

struct unwinding {
    uint64_t registers[REGISTERS];
    uint64_t unknown; /* a bit for each of them */
    bool is_exact;    /* the program counter is not a return address */
    uint64_t stack_start, stack_size;
    const char *stack;
};

void unwinding_begin(struct unwinding *unwinding, const struct stack_sample *sample,
                     const void *stack);

/* An address within the instruction that the present frame is at. */
uint64_t unwinding_address(const struct unwinding *unwinding);

enum step {
    STEP_TAKEN,
    STEP_OUTERMOST,
    STEP_FAILED,
};

/* Moves to the caller. With no rule it follows the frame pointer. Any rule is safe to give. */
enum step unwinding_step(struct unwinding *unwinding, const struct frame_rule *rule);
