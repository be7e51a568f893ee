#include "fs/stacks/sampler/unwind.h"

#include <string.h>

#define ADDRESS_MASK ((1ULL << 48) - 1) /* arm64 signs return addresses in the bits above */

static const struct frame_rule by_frame_pointer = {
    .kind = RULE_CALLED,
    .frame = {RECIPE_SUM, REGISTER_FP, 0, 16},
    .registers = {[REGISTER_FP] = {RECIPE_LOAD, BASE_FRAME, 0, -16},
                  [REGISTER_SP] = {RECIPE_SUM, BASE_FRAME, 0, 0},
                  [REGISTER_PC] = {RECIPE_LOAD, BASE_FRAME, 0, -8}},
};

void unwinding_begin(struct unwinding *unwinding, const struct stack_sample *sample,
                     const void *stack)
{
    *unwinding = (struct unwinding){.is_exact = true,
                                    .stack_start = sample->stack_start,
                                    .stack_size = sample->stack_size,
                                    .stack = stack};
    memcpy(unwinding->registers, sample->registers, sizeof(unwinding->registers));
}

uint64_t unwinding_address(const struct unwinding *unwinding)
{
    return unwinding->registers[REGISTER_PC] - !unwinding->is_exact;
}

/* `frame` is NULL while that is what is being worked out. */
static bool follow(const struct unwinding *from, const struct recipe *recipe, const uint64_t *frame,
                   uint64_t *value)
{
    if (recipe->kind != RECIPE_SUM && recipe->kind != RECIPE_LOAD)
        return false;
    if (recipe->base < REGISTERS && !(from->unknown >> recipe->base & 1))
        *value = from->registers[recipe->base];
    else if (recipe->base == BASE_FRAME && frame)
        *value = *frame;
    else
        return false;
    *value += (uint64_t)(int64_t)recipe->offset;
    if (recipe->kind == RECIPE_SUM)
        return true;
    uint64_t offset = *value - from->stack_start;
    if (offset >= from->stack_size || from->stack_size - offset < sizeof(*value))
        return false;
    memcpy(value, from->stack + offset, sizeof(*value));
    *value += (uint64_t)(int64_t)recipe->addend;
    return true;
}

enum step unwinding_step(struct unwinding *unwinding, const struct frame_rule *rule)
{
    if (rule->kind == RULE_OUTERMOST)
        return STEP_OUTERMOST;
    if (rule->kind == RULE_NONE)
        rule = &by_frame_pointer;
    const struct unwinding callee = *unwinding;
    uint64_t frame;
    if (!follow(&callee, &rule->frame, NULL, &frame))
        return STEP_FAILED;
    for (unsigned number = 0; number < REGISTERS; number++) {
        if (rule->registers[number].kind == RECIPE_KEEP)
            continue;
        uint64_t fails =
            !follow(&callee, &rule->registers[number], &frame, &unwinding->registers[number]);
        unwinding->unknown = (unwinding->unknown & ~(1ULL << number)) | fails << number;
    }
    unwinding->registers[REGISTER_PC] &= ADDRESS_MASK;
    unwinding->is_exact = rule->kind == RULE_INTERRUPTED;

    /* A function that keeps its return address in a register need not have used the stack. */
    uint64_t before = callee.registers[REGISTER_SP], after = unwinding->registers[REGISTER_SP];
    bool has_risen = after > before || (after == before && callee.is_exact);
    bool is_known = !(unwinding->unknown & (1ULL << REGISTER_SP | 1ULL << REGISTER_PC));
    return is_known && (has_risen || unwinding->is_exact) ? STEP_TAKEN : STEP_FAILED;
}
