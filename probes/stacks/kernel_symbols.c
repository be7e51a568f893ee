#include "profilefs/probes/kernel_symbols.h"

#include <fcntl.h>
#include <string.h>

#include "profilefs/base/floor.h"

#define TEXT_MAX ((size_t)64 << 20)

/* The list gives no sizes. Further on lies code that it leaves out. */
#define FUNCTION_BYTES_MAX 65536

static int lower_first(const void *left, const void *right)
{
    const struct kernel_symbol *a = left, *b = right;
    return COMPARE(a->address, b->address) ?: COMPARE(a->name, b->name);
}

int kernel_symbols_parse(struct kernel_symbols *symbols)
{
    char *rest = symbols->text.data;
    for (char *line; (line = strsep(&rest, "\n"));) {
        char *field;
        uint64_t address = strtoull(line, &field, 16);
        if (!address || strlen(field) < strlen(" T x"))
            continue;
        char *name = field + strlen(" T ");
        name[strcspn(name, "\t")] = '\0';
        struct kernel_symbol symbol = {address, strchr("TtWw", field[1]) ? name : NULL};
        if (LIST_APPEND(&symbols->sorted, symbol) < 0)
            return -ENOMEM;
    }
    LIST_SORT(&symbols->sorted, lower_first);
    return 0;
}

int kernel_symbols_read(struct kernel_symbols *symbols)
{
    return buffer_read_file(&symbols->text, AT_FDCWD, "/proc/kallsyms", TEXT_MAX)
               ?: kernel_symbols_parse(symbols);
}

void kernel_symbols_free(struct kernel_symbols *symbols)
{
    buffer_free(&symbols->text);
    LIST_FREE(&symbols->sorted);
}

const char *kernel_symbols_find(const struct kernel_symbols *symbols, uint64_t address)
{
    const struct kernel_symbol *below = LIST_FLOOR(&symbols->sorted, address, address);
    return below && address - below->address < FUNCTION_BYTES_MAX ? below->name : NULL;
}
