/* The table of functions that every program of Go 1.18 or later has, even when it is stripped. */
#pragma once

#include <libelf.h>

#include "fs/stacks/parser/answer.h"

/* All zeroes has no functions. */
struct go_table {
    const unsigned char *bytes;
    size_t size;
    uint64_t text, count;
    uint64_t names, values, functions; /* offsets into `bytes` */
    unsigned quantum, flags_offset;
};

void go_table_find(struct go_table *table, Elf *elf);

/* The same from the section's bytes. `text` stands in if they do not say where the code begins. */
void go_table_read(struct go_table *table, const void *bytes, size_t size, uint64_t text);

/* False, with nothing changed, unless the address is in a function of the table. */
bool go_table_look_up(const struct go_table *table, uint64_t address, struct code_answer *answer);
