#include "fs/stacks/parser/binary.h"

#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <gelf.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fs/stacks/parser/frame_rules.h"
#include "fs/stacks/parser/go_table.h"
#include "fs/stacks/parser/symbols.h"
#include "profilefs/base/floor.h"

#define BUILD_ID_MAX 64
#define SEGMENTS_MAX 64

/* The start of the only kind of .eh_frame_hdr that linkers write, and the size of all before its
 * table. */
#define INDEX_FORMAT "\x01\x1b\x03\x3b"
#define INDEX_HEAD 12

struct binary {
    Elf *elf, *debug;
    int debug_fd;
    bool is_read;
    LIST_OF(GElf_Phdr) code;
    GElf_Phdr index; /* of the functions that have unwind rules */
    struct symbols symbols;
    struct go_table go;
    Dwarf_CFI *rules;
    bool has_sought_dwarf;
    Dwarf *dwarf;
};

static Elf *open_elf(int fd)
{
    elf_version(EV_CURRENT);
    Elf *elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);
    if (elf_kind(elf) == ELF_K_ELF)
        return elf;
    elf_end(elf);
    return NULL;
}

struct binary *binary_open(int fd)
{
    Elf *elf = open_elf(fd);
    struct binary *binary = elf ? malloc(sizeof(*binary)) : NULL;
    if (binary)
        *binary = (struct binary){.elf = elf, .debug_fd = -1};
    else
        elf_end(elf);
    return binary;
}

void binary_close(struct binary *binary)
{
    if (!binary)
        return;
    dwarf_end(binary->dwarf);
    dwarf_cfi_end(binary->rules);
    symbols_free(&binary->symbols);
    LIST_FREE(&binary->code);
    elf_end(binary->debug);
    elf_end(binary->elf);
    close_fd(&binary->debug_fd);
    free(binary);
}

static bool has_build_id(Elf *elf, const void *id, ssize_t length)
{
    const void *own;
    return elf && dwelf_elf_gnu_build_id(elf, &own) == length &&
           memcmp(own, id, (size_t)length) == 0;
}

void binary_find_debug_file(struct binary *binary, const int *roots, size_t count)
{
    const void *id;
    ssize_t length = dwelf_elf_gnu_build_id(binary->elf, &id);
    if (length < 2 || length > BUILD_ID_MAX)
        return;
    CLEANUP(buffer_free) struct buffer path = {0};
    buffer_puts(&path, "/usr/lib/debug/.build-id/");
    for (ssize_t i = 0; i < length; i++)
        buffer_printf(&path, i ? "%02x" : "%02x/", ((const unsigned char *)id)[i]);
    buffer_puts(&path, ".debug");

    struct open_how how = {.flags = O_RDONLY | O_NONBLOCK | O_NOCTTY,
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    for (size_t i = 0; i < count && !path.failed; i++) {
        struct stat status;
        int fd = (int)syscall(SYS_openat2, roots[i], path.data, &how, sizeof(how));
        Elf *debug = fstat(fd, &status) == 0 && S_ISREG(status.st_mode) ? open_elf(fd) : NULL;
        if (has_build_id(debug, id, length)) {
            binary->debug = debug;
            binary->debug_fd = fd;
            return;
        }
        elf_end(debug);
        close_fd(&fd);
    }
}

static void read_tables(struct binary *binary)
{
    binary->is_read = true;
    GElf_Phdr segment;
    for (int i = 0; i < SEGMENTS_MAX && gelf_getphdr(binary->elf, i, &segment); i++) {
        if (segment.p_type == PT_LOAD && segment.p_flags & PF_X)
            LIST_APPEND(&binary->code, segment);
        else if (segment.p_type == PT_GNU_EH_FRAME)
            binary->index = segment;
    }
    symbols_read(&binary->symbols, (Elf *[]){binary->elf, binary->debug, NULL});
    go_table_find(&binary->go, binary->elf);
    binary->rules = dwarf_getcfi_elf(binary->elf);
}

/* Reading DWARF unpacks all of it, so that is put off until some code has no other rules. */
static Dwarf_CFI *debug_rules(struct binary *binary)
{
    if (!binary->has_sought_dwarf) {
        binary->has_sought_dwarf = true;
        Elf *files[] = {binary->elf, binary->debug};
        for (size_t i = 0; i < COUNT_OF(files) && !binary->dwarf; i++) {
            if (files[i] && section_named(files[i], ".debug_frame"))
                binary->dwarf = dwarf_begin_elf(files[i], DWARF_C_READ, NULL);
        }
    }
    return dwarf_getcfi(binary->dwarf);
}

static uint64_t indexed_address(const struct binary *binary, const char *table, size_t entry)
{
    int32_t distance;
    memcpy(&distance, table + entry * 2 * sizeof(distance), sizeof(distance));
    return binary->index.p_vaddr + (uint64_t)(int64_t)distance;
}

/* For an address that has a rule. Even a stripped file tells where its function begins. */
static uint64_t function_start(const struct binary *binary, uint64_t address)
{
    size_t size;
    const char *bytes = elf_rawfile(binary->elf, &size);
    const GElf_Phdr *index = &binary->index;
    if (!bytes || index->p_offset > size || index->p_filesz > size - index->p_offset ||
        index->p_filesz < INDEX_HEAD ||
        memcmp(bytes + index->p_offset, INDEX_FORMAT, strlen(INDEX_FORMAT)) != 0)
        return address;
    uint32_t count;
    const char *table = bytes + index->p_offset + INDEX_HEAD;
    memcpy(&count, table - sizeof(count), sizeof(count));
    if (count > (index->p_filesz - INDEX_HEAD) / (2 * sizeof(int32_t)))
        return address;
    size_t below = LEADING_COUNT(count, indexed_address(binary, table, i_) <= address);
    return below ? indexed_address(binary, table, below - 1) : address;
}

void binary_look_up(struct binary *binary, uint64_t offset, struct code_answer *answer)
{
    if (!binary->is_read)
        read_tables(binary);
    LIST_EACH(segment, &binary->code) {
        if (offset - segment->p_offset >= segment->p_filesz)
            continue;
        uint64_t address = answer->address = offset - segment->p_offset + segment->p_vaddr;
        if (go_table_look_up(&binary->go, address, answer))
            return;
        symbols_name(&binary->symbols, address, answer->name);
        if (frame_rule_find(binary->rules, address, &answer->rule))
            answer->address = function_start(binary, address);
        else
            frame_rule_find(debug_rules(binary), address, &answer->rule);
        return;
    }
}
