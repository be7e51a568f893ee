/* Even a stripped file tells where each function begins, by the entries of its unwind rules. */
#pragma once

#include <libelf.h>

#include "profilefs/base/support.h"

/* All zeroes until it is first needed. */
struct function_starts {
    bool is_read;
    LIST_OF(struct function_range {
        uint64_t start;
        uint64_t size;
    }) sorted;
};

/* Gives `address` itself if its function is not known. */
uint64_t function_start(struct function_starts *starts, Elf *elf, uint64_t address);
