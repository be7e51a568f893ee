#include "fs/stacks/parser/binary.h"

#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <gelf.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fs/stacks/parser/code_flow.h"
#include "fs/stacks/parser/frame_rules.h"
#include "fs/stacks/parser/function_starts.h"
#include "fs/stacks/parser/go_table.h"
#include "fs/stacks/parser/symbols.h"

#define BUILD_ID_MAX 64
#define SEGMENTS_MAX 64

#define ENTRY_BYTES 64 /* the dynamic linker's first function has neither a size nor rules */

struct binary {
    Elf *elf, *debug;
    int debug_fd;
    bool is_read;
    LIST_OF(GElf_Phdr) code;
    struct function_starts starts;
    struct symbols symbols;
    struct go_table go;
    Dwarf_CFI *rules;
    bool has_sought_dwarf;
    Dwarf *dwarf;
    struct code_flow flow;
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
    code_flow_free(&binary->flow);
    symbols_free(&binary->symbols);
    LIST_FREE(&binary->code);
    LIST_FREE(&binary->starts.sorted);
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

static void describe(struct binary *binary, uint64_t address, struct code_answer *answer)
{
    symbols_name(&binary->symbols, address, answer);
    if (frame_rule_find(binary->rules, address, answer)) {
        if (!*answer->name)
            answer->address = function_start(&binary->starts, binary->elf, address);
        if (*answer->name || answer->address != address)
            return;
    } else {
        GElf_Ehdr file;
        if (gelf_getehdr(binary->elf, &file) && file.e_entry &&
            address - file.e_entry < ENTRY_BYTES)
            answer->rule.kind = RULE_OUTERMOST;
        else if (!frame_rule_find(debug_rules(binary), address, answer))
            code_flow_rule(&binary->flow, binary->elf, address, &answer->rule);
        else if (*answer->name)
            return;
    }
    answer->before = answer->after = 0;
}

void binary_look_up(struct binary *binary, uint64_t offset, struct code_answer *answer)
{
    if (!binary->is_read)
        read_tables(binary);
    LIST_EACH(segment, &binary->code) {
        if (offset - segment->p_offset >= segment->p_filesz)
            continue;
        uint64_t address = answer->address = offset - segment->p_offset + segment->p_vaddr;
        answer->before = answer->after = UINT64_MAX;
        narrow_answer(answer, offset, segment->p_offset, segment->p_offset + segment->p_filesz);
        if (!go_table_look_up(&binary->go, address, answer))
            describe(binary, address, answer);
        return;
    }
}
