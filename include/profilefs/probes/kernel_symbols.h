/* The names of the kernel's functions. */
#pragma once

#include "profilefs/base/support.h"

struct kernel_symbols {
    struct buffer text;
    LIST_OF(struct kernel_symbol {
        uint64_t address;
        const char *name; /* NULL for what is no function */
    }) sorted;
};

/* From /proc/kallsyms. Where that hides the addresses, there are none. */
int kernel_symbols_read(struct kernel_symbols *symbols);

/* The same from `text`, which it changes. */
int kernel_symbols_parse(struct kernel_symbols *symbols);
void kernel_symbols_free(struct kernel_symbols *symbols);

/* NULL if it is not known. */
const char *kernel_symbols_find(const struct kernel_symbols *symbols, uint64_t address);
