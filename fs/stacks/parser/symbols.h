/* The functions in the symbol tables of ELF files. */
#pragma once

#include <libelf.h>

#include "profilefs/stacks/call_tree.h"

struct symbols {
    LIST_OF(struct symbol {
        uint64_t address;
        uint32_t size;
        uint32_t obscurity; /* of several names for one function, the least obscure is given */
        const char *name;
    }) sorted;
};

/* `files` ends with NULL, and must outlive the symbols. Without memory for all, there are none. */
void symbols_read(struct symbols *symbols, Elf *const *files);
void symbols_free(struct symbols *symbols);

/* Sets `name`, demangled, only if the address lies within a function. */
void symbols_name(const struct symbols *symbols, uint64_t address,
                  char name[static FRAME_TEXT_SIZE]);

/* NULL unless the file has it, with content. */
Elf_Scn *section_named(Elf *elf, const char *name);
