/* The other lists of code: Go's table, a perf map, /proc/PID/maps and /proc/kallsyms. */
#include <sys/mman.h>
#include <unistd.h>

#include "fs/stacks/parser/go_table.h"
#include "fs/stacks/parser/perf_map.h"
#include "profilefs/probes/code_events.h"
#include "profilefs/probes/kernel_symbols.h"
#include "tests/fuzz/fuzz.h"

#define ADDRESSES 512

static void read_go_table(const uint8_t *data, size_t size)
{
    struct go_table table;
    go_table_read(&table, data, size, 0);
    for (uint64_t address = table.text; address - table.text < ADDRESSES; address += 7) {
        struct code_answer answer = {0};
        REQUIRE(go_table_look_up(&table, address, &answer) == (answer.rule.kind != RULE_NONE));
        REQUIRE_TERMINATED(answer.name);
    }
}

/* A map that grows must come to the same as one that is read whole. */
static void read_perf_map(const uint8_t *data, size_t size)
{
    CLEANUP(close_fd) int fd = memfd_create("map", 0);
    CLEANUP(perf_map_forget) struct perf_map grown = {.file = fd};
    CLEANUP(perf_map_forget) struct perf_map whole = {.file = fd};
    REQUIRE(write(fd, data, size / 2) == (ssize_t)(size / 2));
    perf_map_look_up(&grown, 0, &(struct code_answer){0});
    REQUIRE(write(fd, data + size / 2, size - size / 2) == (ssize_t)(size - size / 2));
    for (uint64_t address = 0; address < ADDRESSES; address += 31) {
        struct code_answer one = {0}, other = {0};
        perf_map_look_up(&grown, address, &one);
        perf_map_look_up(&whole, address, &other);
        REQUIRE_TERMINATED(one.name);
        REQUIRE(strcmp(one.name, other.name) == 0 && one.before <= address);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    read_go_table(data, size);
    read_perf_map(data, size);

    CLEANUP(kernel_symbols_free) struct kernel_symbols symbols = {0};
    CLEANUP(code_event_list_free) code_event_list mappings = {0};
    buffer_append(&symbols.text, data, size);
    REQUIRE(code_events_parse_maps(symbols.text.data ?: "", &mappings) == 0);
    LIST_EACH(event, &mappings)
        REQUIRE(event->mapping.start < event->mapping.end && !strchr(event->mapping.path, '\n'));
    REQUIRE(kernel_symbols_parse(&symbols) == 0);
    LIST_EACH(symbol, &symbols.sorted) {
        const char *name = kernel_symbols_find(&symbols, symbol->address);
        REQUIRE(!name || !strpbrk(name, "\t\n"));
    }
    return 0;
}
