/* The functions in the symbol tables of ELF files. */
#pragma once

#include <libelf.h>

#include "fs/stacks/parser/answer.h"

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

/* Sets the name, demangled, only if the address lies within a function, and narrows the answer. */
void symbols_name(const struct symbols *symbols, uint64_t address, struct code_answer *answer);

/* NULL unless the file has it, with content. */
Elf_Scn *section_named(Elf *elf, const char *name);
