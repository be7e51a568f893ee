#include "probes/bpf/loader.h"

#include <fcntl.h>
#include <parts.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define KEPT_FORMAT "bpf.%s.%s" /* the object, and its map or program */

struct kept_name {
    char text[KEEP_NAME_SIZE];
};

static struct kept_name kept_name(const char *object, const char *part)
{
    struct kept_name kept;
    snprintf(kept.text, sizeof(kept.text), KEPT_FORMAT, object, part);
    return kept;
}

int loader_kept_fd(const char *object, const char *name)
{
    return keep_get(kept_name(object, name).text);
}

int loader_keep_fd(const char *object, const char *name, int fd)
{
    return keep_put(kept_name(object, name).text, fd);
}

static int duplicate(int fd)
{
    if (fd < 0)
        return fd;
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return copy < 0 ? -errno : copy;
}

static int explain_as(struct error *error, int code, const char *step, const char *reason)
{
    if (!WITH_BPF)
        return error_set(error, code, "left out of this build");
    if (code == -EPERM && geteuid() == 0 && kernel_has_type("bpf_map_memory")) /* before 5.11 */
        reason = "this kernel holds them to RLIMIT_MEMLOCK";
    else if (code == -EPERM)
        return error_set(error, code, "not permitted (it needs CAP_BPF and CAP_PERFMON)");
    if (access("/sys/kernel/btf/vmlinux", F_OK) < 0)
        return error_set(error, code, "the kernel has no BTF (CONFIG_DEBUG_INFO_BTF)");
    return error_set(error, code, "cannot %s: %s", step, reason);
}

static int explain(struct error *error, int code, const char *step)
{
    return explain_as(error, code, step, strerror(-code));
}

void loader_fit_maps(struct bpf_object *object)
{
    bool is_old = kernel_is_old();
    for (struct bpf_map *map = NULL; is_old && (map = bpf_object__next_map(object, map));) {
        if (bpf_map__type(map) == BPF_MAP_TYPE_HASH)
            bpf_map__set_map_flags(map, 0);
    }
}

static int add_part(struct loaded_object *loaded, const char *object, const char *name, bool is_map)
{
    if (snprintf(NULL, 0, KEPT_FORMAT, object, name) >= KEEP_NAME_SIZE)
        return -ENAMETOOLONG;
    struct object_part *part = LIST_ADD(&loaded->parts);
    if (!part)
        return -ENOMEM;
    *part = (struct object_part){.is_map = is_map, .fd = -1};
    TEXT_COPY(part->name, name);
    return 0;
}

static int list_parts(struct loaded_object *loaded, const struct object_spec *spec,
                      struct bpf_object *object)
{
    int result = spec->prepare ? spec->prepare(object, spec->context) : 0;
    for (struct bpf_map *map = NULL; result == 0 && (map = bpf_object__next_map(object, map));) {
        int lent = spec->lender ? loader_kept_fd(spec->lender, bpf_map__name(map)) : -ENOENT;
        if (lent >= 0)
            result = bpf_map__reuse_fd(map, lent);
        else if (bpf_map__autocreate(map))
            result = add_part(loaded, spec->name, bpf_map__name(map), true);
    }
    for (struct bpf_program *program = NULL;
         result == 0 && (program = bpf_object__next_program(object, program));) {
        if (bpf_program__autoload(program))
            result = add_part(loaded, spec->name, bpf_program__name(program), false);
    }
    return result;
}

/* All or none: a worker may have been killed while it was keeping or discarding them. */
static bool inherit(struct loaded_object *loaded, const char *object)
{
    LIST_EACH(part, &loaded->parts) {
        if (loader_kept_fd(object, part->name) < 0)
            return false;
    }
    LIST_EACH(part, &loaded->parts) {
        close_fd(&part->fd);
        part->fd = loader_kept_fd(object, part->name);
        part->is_kept = true;
    }
    return true;
}

static int load(struct loaded_object *loaded, struct bpf_object *object)
{
    int result = bpf_object__load(object);
    LIST_EACH(part, &loaded->parts) {
        if (result >= 0 && part->is_map)
            result = part->fd = duplicate(bpf_object__find_map_fd_by_name(object, part->name));
    }
    return result;
}

static int attach(const struct bpf_program *program, const char *optional)
{
    struct bpf_link *link = bpf_program__attach(program);
    if (!link) {
        bool names_none = errno == EOPNOTSUPP && !strchr(bpf_program__section_name(program), '/');
        bool lacking =
            errno == ENOENT && optional && strstr(bpf_program__section_name(program), optional);
        return names_none || lacking ? duplicate(bpf_program__fd(program)) : -errno;
    }
    int fd = bpf_link__fd(link);
    bpf_link__disconnect(link); /* leaves `fd` open */
    bpf_link__destroy(link);
    return fd;
}

static int install(struct loaded_object *loaded, const struct object_spec *spec,
                   struct bpf_object *object, struct error *error)
{
    char step[128];
    loader_discard(spec->name);
    snprintf(step, sizeof(step), "load the programs (they need %s)", spec->needs);
    loader_fit_maps(object);
    int result = load(loaded, object);
    if (result < 0)
        return explain_as(error, result, step,
                          kernel_refusal(object, result, spec->optional_events).text);
    if (spec->configure && (result = spec->configure(loaded, spec->context)) < 0)
        return explain(error, result, "fill the maps");

    snprintf(step, sizeof(step), "attach to %s", spec->events);
    LIST_EACH(part, &loaded->parts) {
        if (!part->is_map)
            part->fd =
                attach(bpf_object__find_program_by_name(object, part->name), spec->optional_events);
        if (part->fd < 0)
            return explain_as(error, part->fd, step,
                              kernel_refusal(object, part->fd, spec->optional_events).text);
    }
    LIST_EACH(part, &loaded->parts) {
        if ((result = loader_keep_fd(spec->name, part->name, part->fd)) < 0)
            return explain(error, result, "keep the maps");
    }
    inherit(loaded, spec->name); /* with no supervisor nothing was kept, and its own stay open */
    return 0;
}

/* The bytes are part of the program's file, and are not needed again. */
static void unmap_bytes(const struct object_spec *spec)
{
    size_t page = (size_t)getpagesize(), skipped = -(uintptr_t)spec->bytes % page;
    if (spec->size > skipped)
        madvise((char *)spec->bytes + skipped, (spec->size - skipped) / page * page, MADV_DONTNEED);
}

int loader_open(struct loaded_object *loaded, const struct object_spec *spec, struct error *error)
{
    *loaded = (struct loaded_object){0};
    libbpf_set_print(kernel_note_verdict);
    LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = spec->name);
    struct bpf_object *object = bpf_object__open_mem(spec->bytes, spec->size, &options);
    int result = object ? list_parts(loaded, spec, object) : -errno;
    if (result < 0)
        explain(error, result, "open the programs");
    else if (!inherit(loaded, spec->name))
        result = install(loaded, spec, object, error);
    bpf_object__close(object);
    unmap_bytes(spec);
    if (result < 0) {
        loader_close(loaded);
        loader_discard(spec->name);
    }
    return result;
}

void loader_close(struct loaded_object *loaded)
{
    LIST_EACH(part, &loaded->parts) {
        if (!part->is_kept)
            close_fd(&part->fd);
    }
    LIST_FREE(&loaded->parts);
}

struct prefix_search {
    struct kept_name prefix, found;
};

static void match_prefix(const char *name, int fd, void *context)
{
    (void)fd;
    struct prefix_search *search = context;
    if (strncmp(name, search->prefix.text, strlen(search->prefix.text)) == 0)
        TEXT_COPY(search->found.text, name);
}

void loader_discard(const char *name)
{
    for (;;) {
        struct prefix_search search = {.prefix = kept_name(name, "")};
        keep_each(match_prefix, &search);
        if (!*search.found.text)
            return;
        keep_drop(search.found.text);
    }
}

int loader_fd(const struct loaded_object *loaded, const char *name)
{
    LIST_EACH(part, &loaded->parts) {
        if (strcmp(part->name, name) == 0)
            return part->fd;
    }
    return -ENOENT;
}

static void add_map_bytes(const char *name, int fd, void *context)
{
    (void)name;
    char path[64];
    snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", fd);
    CLEANUP(buffer_free) struct buffer text = {0};
    if (buffer_read_file(&text, AT_FDCWD, path, 4096) < 0 || !strstr(text.data, "map_id:"))
        return;
    const char *line = strstr(text.data, "memlock:");
    *(uint64_t *)context += line ? strtoull(line + strlen("memlock:"), NULL, 10) : 0;
}

uint64_t loader_map_bytes(void)
{
    uint64_t bytes = 0;
    keep_each(add_map_bytes, &bytes);
    return bytes;
}
