/* Starts the programs of space.bpf.c, and reads what they have noted. */
#include "profilefs/probes/space.h"

#include <bpf/bpf.h>
#include <space.skel.h>
#include <string.h>
#include <sys/syscall.h>

#include "probes/bpf/maps.h"
#include "probes/disk/space_layout.h"

#define OBJECT_NAME "space"

static const struct write_calls write_calls = {{
    [SYS_write] = {1, 0},    [SYS_writev] = {1, 0},    [SYS_pwrite64] = {1, 0},
    [SYS_pwritev] = {1, 0},  [SYS_pwritev2] = {1, 0},  [SYS_sendfile] = {1, 0},
    [SYS_splice] = {3, 0},   [SYS_fallocate] = {1, 0}, [SYS_copy_file_range] = {3, 0},
    [SYS_fsync] = {1, 0},    [SYS_fdatasync] = {1, 0}, [SYS_ftruncate] = {1, 0},
    [SYS_openat] = {1, 2},   [SYS_openat2] = {1, 2},   [SYS_mkdirat] = {1, 2},
    [SYS_linkat] = {3, 4},   [SYS_renameat2] = {3, 4}, [SYS_symlinkat] = {2, 3},
    [SYS_mknodat] = {1, 2},
#ifdef SYS_renameat
    [SYS_renameat] = {3, 4},
#endif
#ifdef SYS_open
    [SYS_open] = {0, 1},     [SYS_creat] = {0, 1},     [SYS_mkdir] = {0, 1},
    [SYS_link] = {0, 2},     [SYS_rename] = {0, 2},    [SYS_symlink] = {0, 2},
#endif
}};

struct space_tracer {
    struct loaded_object object;
    int link; /* or -1. It is not kept, so it ends with the worker. */
};

static int fill_calls(const struct loaded_object *object, void *context)
{
    (void)context;
    return bpf_map_update_elem(loader_fd(object, "calls"), &(__u32){0}, &write_calls, BPF_ANY);
}

struct space_tracer *space_tracer_open(struct error *error)
{
    struct object_spec spec = {.name = OBJECT_NAME,
                               .needs = "Linux 5.14",
                               .events = "the trace events of writeback",
                               .configure = fill_calls};
    spec.bytes = space_bpf__elf_bytes(&spec.size);
    struct space_tracer *tracer = object_new(sizeof(*tracer), &spec, error);
    if (tracer)
        tracer->link = -1;
    return tracer;
}

void space_tracer_close(struct space_tracer *tracer)
{
    if (tracer)
        close_fd(&tracer->link);
    object_free(tracer);
}

void space_tracer_discard(void)
{
    loader_discard(OBJECT_NAME);
}

int space_tracer_read_writes(const struct space_tracer *tracer,
                             struct seen_write writes[static WRITE_PLACES])
{
    struct last_writes last;
    int result = bpf_map_lookup_elem(loader_fd(&tracer->object, "writes"), &(__u32){0}, &last);
    if (result == 0)
        memcpy(writes, last.of, sizeof(last.of));
    return result;
}

int space_tracer_listen(struct space_tracer *tracer, bool listens)
{
    if (!listens) {
        close_fd(&tracer->link);
    } else if (tracer->link < 0) {
        int link = bpf_raw_tracepoint_open("sys_exit", loader_fd(&tracer->object, "on_call_end"));
        if (link < 0)
            return link;
        tracer->link = link;
    }
    return 0;
}

struct taking {
    int map;
    failed_writes *failures;
};

static int take_failure(const void *key, const void *value, void *context)
{
    const struct taking *taking = context;
    struct failed_write failed = *(const struct failed_write *)value;
    failed.path[sizeof(failed.path) - 1] = '\0';
    bpf_map_delete_elem(taking->map, key);
    return LIST_APPEND(taking->failures, failed);
}

int space_tracer_take_failures(const struct space_tracer *tracer, failed_writes *failures)
{
    struct taking taking = {loader_fd(&tracer->object, "failures"), failures};
    return map_each(taking.map, sizeof(uint64_t), sizeof(struct failed_write), take_failure,
                    &taking);
}
