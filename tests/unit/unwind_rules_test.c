/* The rules found by following code, against the compiler's own. Arguments are files to judge. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <gelf.h>
#include <string.h>

#include "fs/stacks/parser/code_flow.h"
#include "fs/stacks/parser/frame_rules.h"
#include "fs/stacks/parser/instruction.h"
#include "fs/stacks/parser/symbols.h"

struct score {
    unsigned calls, right, wrong;
};

static const char *c_library(void)
{
    Dl_info library;
    assert_true(dladdr(stdout, &library));
    return library.dli_fname;
}

static Elf *open_elf(int fd)
{
    elf_version(EV_CURRENT);
    Elf *elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);
    assert_non_null(elf);
    return elf;
}

/* Every frame but the innermost is at a call. */
static struct score score_of(const char *path)
{
    CLEANUP(close_fd) int fd = open(path, O_RDONLY);
    Elf *elf = open_elf(fd);
    Dwarf_CFI *rules = dwarf_getcfi_elf(elf);
    CLEANUP(code_flow_free) struct code_flow flow = {0};
    struct frame_rule ours;
    code_flow_rule(&flow, elf, 0, &ours);

    struct score score = {0};
    struct instruction instruction;
    for (size_t at = 0; at < flow.size; at += instruction.length) {
        instruction = instruction_decode(flow.code + at, flow.size - at, flow.address + at);
        uint64_t address = flow.address + at + instruction.length - 1;
        struct code_answer theirs = {0};
        if (instruction.effect != EFFECT_CALL || !frame_rule_find(rules, address, &theirs) ||
            theirs.rule.kind != RULE_CALLED)
            continue;
        score.calls++;
        if (!code_flow_rule(&flow, elf, address, &ours))
            continue;
        bool is_right = memcmp(&ours.frame, &theirs.rule.frame, sizeof(ours.frame)) == 0;
        score.right += is_right;
        score.wrong += !is_right;
    }
    dwarf_cfi_end(rules);
    elf_end(elf);
    print_message("%s: %u calls, %u right, %u wrong\n", path, score.calls, score.right,
                  score.wrong);
    return score;
}

static void the_c_library_gets_the_rules_that_it_has(void **state)
{
    (void)state;
#ifndef __x86_64__
    print_message("only x86-64 code is followed\n");
    skip();
#endif
    struct score score = score_of(c_library());
    assert_in_range(score.right, 1000 + score.calls * 8 / 10, score.calls);
    assert_in_range(score.wrong, 0, score.calls / 1000);
}

/* The sampler asks once for each stretch, so an answer must not claim an epilogue beside it. */
static void a_rule_holds_as_far_back_as_it_says(void **state)
{
    (void)state;
    CLEANUP(close_fd) int fd = open(c_library(), O_RDONLY);
    Elf *elf = open_elf(fd);
    Dwarf_CFI *rules = dwarf_getcfi_elf(elf);
    GElf_Shdr code;
    assert_non_null(gelf_getshdr(section_named(elf, ".text"), &code));
    unsigned checked = 0;
    for (uint64_t address = code.sh_addr; address < code.sh_addr + 100000; address += 7) {
        struct code_answer answer = {.before = UINT64_MAX}, earlier = {0};
        if (!frame_rule_find(rules, address, &answer))
            continue;
        for (uint64_t back = 1; back <= answer.before && back <= 7; back++, checked++) {
            assert_true(frame_rule_find(rules, address - back, &earlier));
            assert_memory_equal(&earlier.rule.frame, &answer.rule.frame, sizeof(struct recipe));
        }
    }
    assert_in_range(checked, 10000, 100000);
    dwarf_cfi_end(rules);
    elf_end(elf);
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        score_of(argv[i]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_c_library_gets_the_rules_that_it_has),
        cmocka_unit_test(a_rule_holds_as_far_back_as_it_says),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
