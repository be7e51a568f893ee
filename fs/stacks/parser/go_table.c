#include "fs/stacks/parser/go_table.h"

#include <gelf.h>
#include <string.h>
#include <sys/param.h>

#include "fs/stacks/parser/symbols.h"
#include "profilefs/base/floor.h"

#define MAGIC_1_18 0xfffffff0
#define MAGIC_1_20 0xfffffff1
#define FRAME_BYTES_MAX (1 << 30)

/* In a function's record. */
#define NAME_OFFSET 4
#define FRAME_SIZES_OFFSET 16
#define FLAGS_OFFSET_1_18 37
#define FLAGS_OFFSET_1_20 41
#define FLAG_OUTERMOST 1
#define FLAG_SWITCHES_STACKS 2

struct head {
    uint32_t magic;
    uint8_t padding[2], quantum, pointer_size;
    uint64_t count, file_count, text, names, units, files, values, functions;
};

/* Beyond the table there are zeroes. */
static uint32_t word_at(const struct go_table *table, uint64_t offset)
{
    uint32_t word = 0;
    if (offset < table->size)
        memcpy(&word, table->bytes + offset, MIN(sizeof(word), table->size - offset));
    return word;
}

static uint32_t next_number(const struct go_table *table, uint64_t *offset)
{
    uint32_t number = 0;
    for (unsigned shift = 0; shift < 32 && *offset < table->size; shift += 7) {
        unsigned char byte = table->bytes[(*offset)++];
        number |= (byte & 0x7fU) << shift;
        if (byte < 0x80)
            break;
    }
    return number;
}

void go_table_read(struct go_table *table, const void *bytes, size_t size, uint64_t text)
{
    struct head head;
    *table = (struct go_table){0};
    if (size < sizeof(head))
        return;
    memcpy(&head, bytes, sizeof(head));
    if ((head.magic != MAGIC_1_18 && head.magic != MAGIC_1_20) ||
        head.pointer_size != sizeof(uint64_t) || head.count > size / sizeof(uint64_t))
        return;
    *table = (struct go_table){bytes,
                               size,
                               head.text ?: text,
                               head.count,
                               head.names,
                               head.values,
                               head.functions,
                               head.quantum,
                               head.magic == MAGIC_1_18 ? FLAGS_OFFSET_1_18 : FLAGS_OFFSET_1_20};
}

/*
 * The size of the frame at `address`, or -1 if the function has ended before it. `to` begins as the
 * function's start, and ends with `from` as the bounds of the code that has this size.
 */
static int64_t frame_size(const struct go_table *table, uint32_t steps, uint64_t address,
                          uint64_t *from, uint64_t *to)
{
    int64_t size = -1;
    uint64_t offset = table->values + steps;
    for (uint32_t change; steps && (change = next_number(table, &offset));) {
        size += change & 1 ? -(int64_t)(change / 2) - 1 : change / 2;
        *from = *to;
        *to += (uint64_t)next_number(table, &offset) * table->quantum;
        if (address < *to)
            return size;
    }
    return -1;
}

bool go_table_look_up(const struct go_table *table, uint64_t address, struct code_answer *answer)
{
    size_t below = LEADING_COUNT(
        table->count, table->text + word_at(table, table->functions + i_ * 8) <= address);
    if (!below)
        return false;
    uint64_t entry = table->functions + (below - 1) * 8;
    uint64_t start = table->text + word_at(table, entry);
    uint64_t record = table->functions + word_at(table, entry + 4);
    uint64_t name = table->names + word_at(table, record + NAME_OFFSET);
    uint64_t from = start, to = start;
    int64_t size =
        frame_size(table, word_at(table, record + FRAME_SIZES_OFFSET), address, &from, &to);
    if (size < 0 || size > FRAME_BYTES_MAX || name >= table->size)
        return false;

    text_copy(answer->name, MIN(sizeof(answer->name), table->size - name),
              (const char *)table->bytes + name);
    answer->address = start;
    narrow_answer(answer, address, from, to);
    answer->rule = rule_for_frame_of((int32_t)size);
    if (word_at(table, record + table->flags_offset) & (FLAG_OUTERMOST | FLAG_SWITCHES_STACKS))
        answer->rule.kind = RULE_OUTERMOST;
    else if (strcmp(answer->name, "runtime.asyncPreempt") == 0)
        answer->rule.kind = RULE_INTERRUPTED;
    return true;
}

void go_table_find(struct go_table *table, Elf *elf)
{
    Elf_Scn *section =
        section_named(elf, ".gopclntab") ?: section_named(elf, ".data.rel.ro.gopclntab");
    Elf_Data *data = section ? elf_rawdata(section, NULL) : NULL;
    if (!data || !data->d_buf)
        return;
    go_table_read(table, data->d_buf, data->d_size, 0);
    GElf_Ehdr file;
    GElf_Shdr code;
    if (table->text || !gelf_getehdr(elf, &file) ||
        !gelf_getshdr(section_named(elf, ".text"), &code))
        return;

    /* Go's code comes first only if Go linked the file, and then the program starts in it. */
    struct code_answer first = {0};
    go_table_read(table, data->d_buf, data->d_size, code.sh_addr);
    if (!go_table_look_up(table, file.e_entry, &first) || first.address != file.e_entry ||
        strncmp(first.name, "_rt0_", strlen("_rt0_")) != 0)
        *table = (struct go_table){0};
}
