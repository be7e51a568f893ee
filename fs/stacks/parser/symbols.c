#include "fs/stacks/parser/symbols.h"

#include <gelf.h>
#include <string.h>
#include <sys/param.h>

#define HAVE_DECL_BASENAME 1
#if __has_include(<libiberty/demangle.h>)
#include <libiberty/demangle.h>
#else
#include <demangle.h>
#endif

#include "profilefs/base/floor.h"

#define MANGLED_MAX 4096

/* `read` before `__read`, and that before `__GI___libc_read`. */
static uint32_t obscurity_of(const GElf_Sym *symbol, const char *name)
{
    uint32_t underscores = 0;
    while (underscores < 3 && name[underscores] == '_')
        underscores++;
    uint32_t is_local = GELF_ST_BIND(symbol->st_info) == STB_LOCAL;
    return is_local << 16 | underscores << 8 | (uint32_t)strnlen(name, UINT8_MAX);
}

static int add_table(struct symbols *symbols, Elf *elf, Elf_Scn *section, const GElf_Shdr *header)
{
    Elf_Data *data = elf_getdata(section, NULL);
    GElf_Sym symbol;
    for (int i = 0; data && i < INT_MAX && gelf_getsym(data, i, &symbol); i++) {
        int type = GELF_ST_TYPE(symbol.st_info);
        if ((type != STT_FUNC && type != STT_GNU_IFUNC) || symbol.st_shndx == SHN_UNDEF ||
            !symbol.st_size || symbol.st_size > UINT32_MAX)
            continue;
        const char *name = elf_strptr(elf, header->sh_link, symbol.st_name);
        if (name && *name &&
            LIST_APPEND(&symbols->sorted, (struct symbol){symbol.st_value, (uint32_t)symbol.st_size,
                                                          obscurity_of(&symbol, name), name}) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int plainest_last(const void *left, const void *right)
{
    const struct symbol *a = left, *b = right;
    return COMPARE(a->address, b->address) ?: COMPARE(b->obscurity, a->obscurity);
}

void symbols_read(struct symbols *symbols, Elf *const *files)
{
    for (; *files; files++) {
        GElf_Shdr header;
        for (Elf_Scn *section = NULL; (section = elf_nextscn(*files, section));) {
            if (gelf_getshdr(section, &header) &&
                (header.sh_type == SHT_SYMTAB || header.sh_type == SHT_DYNSYM) &&
                add_table(symbols, *files, section, &header) < 0) {
                symbols_free(symbols);
                return;
            }
        }
    }
    LIST_SORT(&symbols->sorted, plainest_last);
}

void symbols_free(struct symbols *symbols)
{
    LIST_FREE(&symbols->sorted);
}

void symbols_name(const struct symbols *symbols, uint64_t address, struct code_answer *answer)
{
    const struct symbol *symbol = LIST_FLOOR(&symbols->sorted, address, address);
    size_t next = symbol ? (size_t)(symbol - symbols->sorted.items) + 1 : 0;
    uint64_t end = symbol ? symbol->address + symbol->size : 0;
    narrow_answer(answer, address, 0,
                  next < symbols->sorted.count ? symbols->sorted.items[next].address : UINT64_MAX);
    if (!symbol || address >= end) {
        narrow_answer(answer, address, end, UINT64_MAX);
        return;
    }
    narrow_answer(answer, address, symbol->address, end);
    char mangled[MANGLED_MAX];
    TEXT_COPY(mangled, symbol->name);
    mangled[strcspn(mangled + 1, "@") + 1] = '\0'; /* its version */
    CLEANUP(free_pointer) char *plain = cplus_demangle(mangled, DMGL_AUTO);
    TEXT_COPY(answer->name, plain ?: mangled);
}

Elf_Scn *section_named(Elf *elf, const char *name)
{
    size_t names;
    if (elf_getshdrstrndx(elf, &names) < 0)
        return NULL;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        GElf_Shdr header;
        const char *own =
            gelf_getshdr(section, &header) ? elf_strptr(elf, names, header.sh_name) : NULL;
        if (own && header.sh_type != SHT_NOBITS && strcmp(own, name) == 0)
            return section;
    }
    return NULL;
}
