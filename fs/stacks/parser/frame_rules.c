#include "fs/stacks/parser/frame_rules.h"

#include <dwarf.h>

#include "profilefs/base/floor.h"

#define NO_BASE UINT8_MAX
#define TERMS_MAX 8

/* A number, a register plus a number, or the word at such a sum plus a number. */
struct term {
    uint8_t base;
    bool is_loaded;
    uint64_t offset, addend;
};

struct terms {
    struct term items[TERMS_MAX];
    size_t count;
};

static bool push(struct terms *terms, uint64_t base, uint64_t offset)
{
    if (terms->count == TERMS_MAX || (base > BASE_FRAME && base != NO_BASE))
        return false;
    terms->items[terms->count++] = (struct term){(uint8_t)base, false, offset, 0};
    return true;
}

/* The program counter is known here, which is what the rule for a PLT computes with. */
static bool push_register(struct terms *terms, uint64_t number, uint64_t offset, uint64_t address)
{
    return number == REGISTER_PC ? push(terms, NO_BASE, address + offset)
                                 : number < REGISTERS && push(terms, number, offset);
}

static bool combine(struct terms *terms, uint8_t operation)
{
    if (terms->count < 2 || terms->items[terms->count - 1].base != NO_BASE)
        return false;
    uint64_t right = terms->items[--terms->count].offset;
    struct term *left = &terms->items[terms->count - 1];
    if (operation == DW_OP_plus || operation == DW_OP_minus) {
        *(left->is_loaded ? &left->addend : &left->offset) +=
            operation == DW_OP_plus ? right : -right;
        return true;
    }
    if (operation == DW_OP_and)
        left->offset &= right;
    else if (operation == DW_OP_ge)
        left->offset = left->offset >= right;
    else if (operation == DW_OP_shl && right < 64)
        left->offset <<= right;
    else
        return false;
    return left->base == NO_BASE;
}

static bool load(struct terms *terms)
{
    struct term *top = terms->count ? &terms->items[terms->count - 1] : NULL;
    if (!top || top->is_loaded || top->base == NO_BASE)
        return false;
    top->is_loaded = true;
    return true;
}

static bool apply(struct terms *terms, const Dwarf_Op *operation, uint64_t address)
{
    uint8_t code = operation->atom;
    if (code >= DW_OP_lit0 && code <= DW_OP_lit31)
        return push(terms, NO_BASE, code - DW_OP_lit0);
    if (code >= DW_OP_const1u && code <= DW_OP_consts)
        return push(terms, NO_BASE, operation->number);
    if (code >= DW_OP_breg0 && code <= DW_OP_breg31)
        return push_register(terms, code - DW_OP_breg0, operation->number, address);
    switch (code) {
    case DW_OP_bregx:
        return push_register(terms, operation->number, operation->number2, address);
    case DW_OP_regx:
        return push_register(terms, operation->number, 0, address);
    case DW_OP_call_frame_cfa:
        return push(terms, BASE_FRAME, 0);
    case DW_OP_plus_uconst:
        return push(terms, NO_BASE, operation->number) && combine(terms, DW_OP_plus);
    case DW_OP_deref:
        return load(terms);
    case DW_OP_stack_value:
        return true;
    default:
        return combine(terms, code);
    }
}

/* With `is_place`, the expression tells where the value is, unless it ends by saying otherwise. */
static struct recipe reduce(const Dwarf_Op *operations, size_t count, uint64_t address,
                            bool is_place)
{
    const struct recipe unknown = {.kind = RECIPE_UNKNOWN};
    struct terms terms = {0};
    for (size_t i = 0; i < count; i++) {
        if (!apply(&terms, &operations[i], address))
            return unknown;
    }
    uint8_t last = count ? operations[count - 1].atom : 0;
    if (!terms.count ||
        (is_place && last != DW_OP_stack_value && last != DW_OP_regx && !load(&terms)))
        return unknown;
    const struct term *top = &terms.items[terms.count - 1];
    struct recipe recipe = {top->is_loaded ? RECIPE_LOAD : RECIPE_SUM, top->base,
                            (int16_t)top->addend, (int32_t)top->offset};
    bool fits = recipe.addend == (int64_t)top->addend && recipe.offset == (int64_t)top->offset;
    return fits && top->base != NO_BASE ? recipe : unknown;
}

/* After a state has been restored, libdw gives the start of the one that was remembered. */
static bool ends_at(Dwarf_CFI *information, uint64_t address, uint64_t end)
{
    CLEANUP(free_pointer) Dwarf_Frame *frame = NULL;
    Dwarf_Addr own;
    return dwarf_cfi_addrframe(information, address, &frame) == 0 &&
           dwarf_frame_info(frame, NULL, &own, NULL) >= 0 && own == end;
}

static uint64_t true_start(Dwarf_CFI *information, uint64_t start, uint64_t address, uint64_t end)
{
    if (start > address || ends_at(information, start, end))
        return start;
    return start + LEADING_COUNT(address - start, !ends_at(information, start + i_, end));
}

bool frame_rule_find(Dwarf_CFI *information, uint64_t address, struct code_answer *answer)
{
    struct frame_rule *rule = &answer->rule;
    Dwarf_Addr start, end;
    CLEANUP(free_pointer) Dwarf_Frame *frame = NULL;
    Dwarf_Op own[3], *operations;
    size_t count;
    bool is_signal;
    if (dwarf_cfi_addrframe(information, address, &frame) != 0 ||
        dwarf_frame_cfa(frame, &operations, &count) != 0)
        return false;
    int link = dwarf_frame_info(frame, &start, &end, &is_signal);
    if (link < 0 || link >= REGISTERS)
        return false;
    if (count > 1) /* an expression may depend on the address */
        end = start;
    narrow_answer(answer, address, true_start(information, start, address, end), end);
    *rule = (struct frame_rule){.kind = is_signal ? RULE_INTERRUPTED : RULE_CALLED,
                                .frame = reduce(operations, count, address, false)};
    rule->registers[REGISTER_SP] = (struct recipe){RECIPE_SUM, BASE_FRAME, 0, 0};
    rule->registers[REGISTER_PC] = (struct recipe){RECIPE_SUM, (uint8_t)link, 0, 0};

    /* libdw calls a register undefined that the caller saves, but compilers mean it for the link
     * alone. */
    for (int number = 0; number < REGISTERS; number++) {
        int column = number == REGISTER_PC ? link : number;
        if (dwarf_frame_register(frame, column, own, &operations, &count) != 0)
            rule->registers[number].kind = RECIPE_UNKNOWN;
        else if (count)
            rule->registers[number] = reduce(operations, count, address, true);
        else if (operations && number == REGISTER_PC)
            rule->kind = RULE_OUTERMOST;
    }
    return true;
}
