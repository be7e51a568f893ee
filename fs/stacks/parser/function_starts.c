#include "fs/stacks/parser/function_starts.h"

#include <elfutils/libdw.h>
#include <string.h>

#include "fs/stacks/parser/symbols.h"
#include "profilefs/base/floor.h"

static int lower_first(const void *left, const void *right)
{
    return COMPARE(((const struct function_range *)left)->start,
                   ((const struct function_range *)right)->start);
}

/*
 * Compilers begin an entry with a distance and a size of 32 bits. One that does otherwise gives a
 * range with no code in it.
 */
static void read_entries(struct function_starts *starts, Elf *elf)
{
    Elf_Scn *section = section_named(elf, ".eh_frame");
    Elf_Data *data = section ? elf_rawdata(section, NULL) : NULL;
    const unsigned char *identity = (const unsigned char *)elf_getident(elf, NULL);
    GElf_Shdr header;
    if (!data || !data->d_buf || !identity || !gelf_getshdr(section, &header))
        return;
    Dwarf_CFI_Entry entry;
    for (Dwarf_Off at = 0; dwarf_next_cfi(identity, data, true, at, &at, &entry) == 0;) {
        int32_t numbers[2];
        if (dwarf_cfi_cie_p(&entry) || entry.fde.end - entry.fde.start < (ptrdiff_t)sizeof(numbers))
            continue;
        memcpy(numbers, entry.fde.start, sizeof(numbers));
        int64_t distance = entry.fde.start - (const uint8_t *)data->d_buf + numbers[0];
        if (numbers[1] > 0)
            LIST_APPEND(
                &starts->sorted,
                (struct function_range){header.sh_addr + (uint64_t)distance, (uint64_t)numbers[1]});
    }
    LIST_SORT(&starts->sorted, lower_first);
}

uint64_t function_start(struct function_starts *starts, Elf *elf, uint64_t address)
{
    if (!starts->is_read)
        read_entries(starts, elf);
    starts->is_read = true;
    const struct function_range *below = LIST_FLOOR(&starts->sorted, start, address);
    return below && address - below->start < below->size ? below->start : address;
}
