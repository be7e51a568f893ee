#include "fs/stacks/parser/code_flow.h"

#include <gelf.h>
#include <string.h>

#include "fs/stacks/parser/instruction.h"
#include "fs/stacks/parser/symbols.h"

#define CODE_BYTES_MAX ((size_t)8 << 20)
#define FUNCTION_BYTES_MAX ((size_t)256 << 10)
#define STEPS_PER_BYTE 16
#define DEPTH_MAX (1 << 30)
#define FRAMED (-1)

enum {
    MARK_INSTRUCTION = 1,
    MARK_CALLED = 2,
    MARK_POINTED_AT = 4,
    MARK_FINAL = 8,  /* a function that does not return */
    MARK_APART = 16, /* the call before it does not return */
    MARK_START = MARK_CALLED | MARK_POINTED_AT,
};

/* The stack before an instruction, in bytes below the return address. */
struct height {
    int32_t depth; /* or FRAMED, when the frame pointer tells */
    int32_t saved; /* where the caller's frame pointer is, or 0 */
    bool is_known, follows_call;
};

struct visit {
    size_t at;
    struct height height;
};

/* Of one function. */
struct search {
    struct code_flow *flow;
    size_t steps;
    struct height at_switch; /* a jump through a table, which leads to code that no other does */
    bool has_split;          /* it has set MARK_APART, so what it found is void */

    /* Of one attempt. */
    LIST_OF(struct visit) due, after_calls;
    LIST_OF(size_t) seen;
    bool is_confirmed;
};

static struct instruction decode(const struct code_flow *flow, size_t at)
{
    return instruction_decode(flow->code + at, flow->size - at, flow->address + at);
}

static unsigned marks_at(const struct code_flow *flow, uint64_t address)
{
    return address - flow->address < flow->size ? flow->marks[address - flow->address] : 0;
}

static void add_mark(struct code_flow *flow, uint64_t address, uint8_t mark)
{
    if (address - flow->address < flow->size)
        flow->marks[address - flow->address] |= mark;
}

/* Relocations are among the data, so this serves for a file that can be moved too. */
static void mark_pointers(struct code_flow *flow, Elf *elf)
{
    size_t room = 4 * CODE_BYTES_MAX;
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        if (!gelf_getshdr(section, &header) || header.sh_size > room ||
            (header.sh_flags & (SHF_ALLOC | SHF_EXECINSTR)) != SHF_ALLOC)
            continue;
        room -= header.sh_size;
        const Elf_Data *data = elf_rawdata(section, NULL);
        uint64_t word;
        for (size_t at = 0; data && data->d_buf && at + sizeof(word) <= data->d_size;
             at += sizeof(word)) {
            memcpy(&word, (const char *)data->d_buf + at, sizeof(word));
            add_mark(flow, word, MARK_POINTED_AT);
        }
    }
}

/* A function starts only where the code before it ends, and a call there does not return. */
static void weigh_starts(struct code_flow *flow)
{
    struct instruction last = {.effect = EFFECT_STOP};
    for (size_t at = 0; at < flow->size; at++) {
        uint8_t *marks = &flow->marks[at];
        if (!(*marks & MARK_INSTRUCTION)) {
            *marks = 0;
            continue;
        }
        if (last.effect == EFFECT_CALL && *marks & MARK_CALLED)
            add_mark(flow, last.target, MARK_FINAL);
        if (last.effect != EFFECT_CALL && last.effect != EFFECT_JUMP &&
            last.effect != EFFECT_RETURN && last.effect != EFFECT_STOP)
            *marks &= (uint8_t)~MARK_POINTED_AT;
        struct instruction instruction = decode(flow, at);
        if (instruction.effect != EFFECT_PADDING)
            last = instruction;
    }
}

static void read_code(struct code_flow *flow, Elf *elf)
{
    flow->is_read = true;
    GElf_Ehdr file;
    GElf_Shdr header;
    Elf_Scn *section = section_named(elf, ".text");
    if (!gelf_getehdr(elf, &file) || file.e_machine != EM_X86_64 ||
        !gelf_getshdr(section, &header) || header.sh_size > CODE_BYTES_MAX)
        return;
    const Elf_Data *data = elf_rawdata(section, NULL);
    if (!data || !data->d_buf || !(flow->marks = calloc(data->d_size + 1, 1)))
        return;
    flow->code = data->d_buf;
    flow->size = data->d_size;
    flow->address = header.sh_addr;
    struct instruction instruction;
    for (size_t at = 0; at < flow->size; at += instruction.length) {
        instruction = decode(flow, at);
        flow->marks[at] |= MARK_INSTRUCTION;
        if (instruction.effect == EFFECT_CALL || instruction.effect == EFFECT_ADDRESS)
            add_mark(flow, instruction.target,
                     instruction.effect == EFFECT_CALL ? MARK_CALLED : MARK_POINTED_AT);
    }
    mark_pointers(flow, elf);
    weigh_starts(flow);
}

/* False if the stack cannot be followed past it. */
static bool apply(const struct instruction *instruction, struct height *height)
{
    enum effect effect = instruction->effect;
    if (height->depth == FRAMED) {
        if (effect == EFFECT_POP_FP || effect == EFFECT_LEAVE)
            height->depth = height->saved = 0;
        return effect != EFFECT_INVALID;
    }
    if (effect == EFFECT_SET_FP && height->depth == 8 && height->saved == 8) {
        height->depth = FRAMED;
        return true;
    }
    int64_t depth = height->depth + instruction->growth + (effect == EFFECT_PUSH_FP ? 8 : 0) -
                    (effect == EFFECT_POP_FP ? 8 : 0);
    if (depth < 0 || depth > DEPTH_MAX)
        return false;
    height->depth = (int32_t)depth;
    if (height->saved > depth)
        height->saved = 0;
    if (effect == EFFECT_PUSH_FP && !height->saved)
        height->saved = height->depth;
    return effect != EFFECT_SET_SP && effect != EFFECT_LEAVE && effect != EFFECT_INVALID;
}

/* To a function's start it is a tail call, and otherwise outside it leads to rarely used code. */
static bool jump(struct search *search, uint64_t target, struct height height)
{
    const struct code_flow *flow = search->flow;
    size_t at = target - flow->address;
    if (!target && height.depth)
        search->at_switch = height;
    if (at >= flow->first && at < flow->end)
        return LIST_APPEND(&search->due, (struct visit){at, height}) == 0;
    bool is_tail_call = marks_at(flow, target) & MARK_CALLED;
    search->is_confirmed |= is_tail_call;
    return !is_tail_call || !height.depth;
}

/* The ABI has the stack aligned at a call. A compiler departs from that only for its own code. */
static bool pass_call(struct search *search, struct visit visit, unsigned callee)
{
    bool is_aligned = visit.height.depth == FRAMED || visit.height.depth % 16 == 8;
    bool is_possible = is_aligned || callee & MARK_CALLED;
    search->is_confirmed |= is_aligned;
    search->flow->heights[visit.at - search->flow->first].is_known = is_possible;
    return is_possible && !(callee & MARK_FINAL);
}

static bool step(struct search *search, struct visit visit)
{
    const struct code_flow *flow = search->flow;
    struct instruction instruction = decode(flow, visit.at);
    struct visit next = {visit.at + instruction.length, visit.height};
    if (!apply(&instruction, &next.height))
        return false;
    next.height.follows_call = instruction.effect == EFFECT_CALL ||
                               (instruction.effect == EFFECT_PADDING && visit.height.follows_call);
    switch (instruction.effect) {
    case EFFECT_RETURN:
        search->is_confirmed = true;
        return !next.height.depth;
    case EFFECT_STOP:
        return true;
    case EFFECT_JUMP:
        return jump(search, instruction.target, next.height);
    case EFFECT_BRANCH:
        if (!jump(search, instruction.target, next.height))
            return false;
        break;
    case EFFECT_CALL:
        if (!pass_call(search, visit, marks_at(flow, instruction.target)))
            return true;
        break;
    default:
        break;
    }
    if (next.at >= flow->end || (next.height.follows_call && flow->marks[next.at] & MARK_APART))
        return true;
    return LIST_APPEND(next.height.follows_call ? &search->after_calls : &search->due, next) == 0;
}

/* Where two paths disagree, one that comes straight from a call is wrong: that does not return. */
static bool arrive(struct search *search, struct visit visit)
{
    struct code_flow *flow = search->flow;
    struct height *known = &flow->heights[visit.at - flow->first];
    if (!search->steps || !(flow->marks[visit.at] & MARK_INSTRUCTION))
        return search->steps; /* a jump may skip a `lock` prefix */
    search->steps--;
    if (!known->is_known) {
        *known = visit.height;
        return LIST_APPEND(&search->seen, visit.at) == 0 && step(search, visit);
    }
    if (known->depth == visit.height.depth || visit.height.follows_call)
        return true;
    if (known->follows_call) {
        flow->marks[visit.at] |= MARK_APART;
        search->has_split = true;
    }
    return false;
}

/* Keeps what follows from that height at that place, if it adds up and something bears it out. */
static bool attempt(struct search *search, size_t at, struct height height)
{
    struct code_flow *flow = search->flow;
    search->due.count = search->after_calls.count = search->seen.count = 0;
    search->is_confirmed = flow->marks[at] & MARK_CALLED;
    bool adds_up = arrive(search, (struct visit){at, height});
    for (size_t resumed = 0; adds_up && (search->due.count || resumed < search->after_calls.count);)
        adds_up = arrive(search, search->due.count ? search->due.items[--search->due.count]
                                                   : search->after_calls.items[resumed++]);
    if (adds_up && search->is_confirmed)
        return true;
    LIST_EACH(seen, &search->seen)
        flow->heights[*seen - flow->first].is_known = false;
    return false;
}

/* Code that nothing leads to is a case of a switch, or a function that is only jumped to. */
static void search_function(struct search *search)
{
    const struct height at_start = {.is_known = true};
    struct code_flow *flow = search->flow;
    memset(flow->heights, 0, (flow->end - flow->first) * sizeof(*flow->heights));
    search->has_split = false;
    search->at_switch.is_known = false;
    if (!attempt(search, flow->first, at_start))
        return;
    bool may_begin = false;
    struct instruction instruction;
    for (size_t at = flow->first; at < flow->end && !search->has_split; at += instruction.length) {
        instruction = decode(flow, at);
        if (instruction.effect == EFFECT_PADDING)
            continue;
        if (may_begin && !flow->heights[at - flow->first].is_known &&
            !(search->at_switch.is_known && attempt(search, at, search->at_switch)))
            attempt(search, at, at_start);
        may_begin = flow->heights[at - flow->first].is_known || instruction.effect == EFFECT_JUMP ||
                    instruction.effect == EFFECT_RETURN;
    }
}

static void follow_function(struct code_flow *flow, size_t at)
{
    size_t first = at, end = at + 1;
    while (first && !(flow->marks[first] & MARK_START) && end - first <= FUNCTION_BYTES_MAX)
        first--;
    while (end < flow->size && !(flow->marks[end] & MARK_START) &&
           end - first <= FUNCTION_BYTES_MAX)
        end++;
    free(flow->heights);
    flow->first = first;
    flow->end = end;
    flow->heights =
        end - first <= FUNCTION_BYTES_MAX ? calloc(end - first, sizeof(*flow->heights)) : NULL;
    struct search search = {flow, STEPS_PER_BYTE * (end - first), .has_split = flow->heights};
    /* Each time costs a pass over the whole function, whatever it finds. */
    for (unsigned round = 0; search.has_split && round < STEPS_PER_BYTE; round++)
        search_function(&search);
    if (search.has_split)
        memset(flow->heights, 0, (end - first) * sizeof(*flow->heights));
    LIST_FREE(&search.due);
    LIST_FREE(&search.after_calls);
    LIST_FREE(&search.seen);
}

/* Its entries do nothing but jump. Not every linker gives them rules. */
static bool is_linkage_jump(Elf *elf, uint64_t address)
{
    Elf_Scn *section = section_named(elf, ".plt");
    const Elf_Data *data = section ? elf_rawdata(section, NULL) : NULL;
    GElf_Shdr header;
    if (!data || !data->d_buf || !gelf_getshdr(section, &header) ||
        address - header.sh_addr >= data->d_size)
        return false;
    size_t at = address - header.sh_addr;
    struct instruction instruction =
        instruction_decode((const uint8_t *)data->d_buf + at, data->d_size - at, address);
    return at % 8 == 0 && instruction.effect == EFFECT_JUMP && !instruction.target;
}

bool code_flow_rule(struct code_flow *flow, Elf *elf, uint64_t address, struct frame_rule *rule)
{
    if (!flow->is_read)
        read_code(flow, elf);
    size_t at = address - flow->address;
    if (at >= flow->size) {
        if (!flow->size || !is_linkage_jump(elf, address))
            return false;
        *rule = rule_for_frame_of(0);
        return true;
    }
    while (!(flow->marks[at] & MARK_INSTRUCTION))
        at--;
    if (at < flow->first || at >= flow->end)
        follow_function(flow, at);
    const struct height *height = flow->heights ? &flow->heights[at - flow->first] : NULL;
    if (!height || !height->is_known)
        return false;
    *rule = rule_for_frame_of(height->depth);
    if (height->depth == FRAMED)
        rule->frame = (struct recipe){RECIPE_SUM, REGISTER_FP, 0, 16};
    if (height->saved)
        rule->registers[REGISTER_FP] =
            (struct recipe){RECIPE_LOAD, BASE_FRAME, 0, -8 - height->saved};
    return true;
}

void code_flow_free(struct code_flow *flow)
{
    free(flow->marks);
    free(flow->heights);
}
