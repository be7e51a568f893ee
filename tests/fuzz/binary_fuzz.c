/* An ELF file, and the unwinding of a stack by its rules, with the same bytes as the stack. */
#include <sys/mman.h>
#include <unistd.h>

#include "fs/stacks/parser/binary.h"
#include "fs/stacks/sampler/unwind.h"
#include "tests/fuzz/fuzz.h"

#define STACK_START 0x7000

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    CLEANUP(close_fd) int fd = memfd_create("binary", 0);
    REQUIRE(write(fd, data, size) == (ssize_t)size);
    struct binary *binary = binary_open(fd);
    if (binary)
        binary_find_debug_file(binary, NULL, 0);
    struct stack_sample sample = {.stack_start = STACK_START, .stack_size = (uint32_t)size};
    for (size_t i = 0; i < REGISTERS; i++)
        sample.registers[i] = STACK_START + 8 * i;

    for (uint64_t offset = 0; offset < size; offset += 1 + size / 128) {
        struct code_answer answer = {0};
        if (binary)
            binary_look_up(binary, offset, &answer);
        else /* as a parser that has been taken over might answer */
            memcpy(&answer.rule, data + offset, MIN(sizeof(answer.rule), size - offset));
        REQUIRE_TERMINATED(answer.name);
        REQUIRE(answer.before <= offset);
        struct unwinding unwinding;
        unwinding_begin(&unwinding, &sample, data);
        for (int depth = 0; depth < 4 && unwinding_step(&unwinding, &answer.rule) == STEP_TAKEN;)
            depth++;
    }
    binary_close(binary);
    return 0;
}
