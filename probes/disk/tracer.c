/* Starts the disk programs, and reads what they have counted. */
#include <bpf/bpf.h>
#include <disk.skel.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "probes/bpf/maps.h"
#include "probes/cgroup/files.h"
#include "probes/disk/layout.h"
#include "profilefs/probes/disks.h"

#define OBJECT_NAME "disk"

struct disk_tracer {
    struct loaded_object object;
};

static int fill_control(const struct loaded_object *object, void *context)
{
    const struct hierarchies *hierarchies = context;
    struct disk_control control = {.hierarchy_id = (__u32)hierarchies->items[hierarchies->io].id};
    return bpf_map_update_elem(loader_fd(object, "control"), &(__u32){0}, &control, BPF_ANY);
}

struct disk_tracer *disk_tracer_open(const struct hierarchies *hierarchies, struct error *error)
{
    struct object_spec spec = {
        .name = OBJECT_NAME,
        .needs = LINUX_WITH_ATOMICS,
        .events = "the block layer's trace events",
        .configure = fill_control,
        .context = (void *)hierarchies,
    };
    spec.bytes = disk_bpf__elf_bytes(&spec.size);
    return object_new(sizeof(struct disk_tracer), &spec, error);
}

void disk_tracer_close(struct disk_tracer *tracer)
{
    object_free(tracer);
}

void disk_tracer_discard(void)
{
    loader_discard(OBJECT_NAME);
}

/* A cgroup that was not seen to be made has no entry until its first I/O, if there is room then. */
static int look_up(const struct disk_tracer *tracer, __u64 id, struct traced_cgroup *traced)
{
    int result = bpf_map_lookup_elem(loader_fd(&tracer->object, "cgroups"), &id, traced);
    if (result < 0 && result != -ENOENT)
        return result;
    struct disk_control control = {0};
    if (!traced->whole)
        result = bpf_map_lookup_elem(loader_fd(&tracer->object, "control"), &(__u32){0}, &control);
    return control.overflowed || traced->overflowed ? -E2BIG : result;
}

static int find_and_look_up(const struct disk_tracer *tracer, const struct cgroup *cgroup,
                            uint64_t *id, struct traced_cgroup *traced)
{
    if (*id && look_up(tracer, *id, traced) == 0 && traced->whole)
        return 0;
    CLEANUP(close_fd) int fd = cgroup_open(cgroup, cgroup->hierarchies->io, O_PATH);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return fd < 0 ? fd : -errno;
    *traced = (struct traced_cgroup){0};
    *id = status.st_ino;
    return look_up(tracer, *id, traced);
}

int disk_tracer_read(const struct disk_tracer *tracer, const struct cgroup *cgroup, uint64_t *id,
                     disk_ios *disks, bool *whole)
{
    struct traced_cgroup traced = {0};
    int result = find_and_look_up(tracer, cgroup, id, &traced);
    *whole = traced.whole;
    for (size_t i = 0; result == 0 && i < TRACED_DISKS && traced.disks[i].device; i++) {
        const struct traced_disk *disk = &traced.disks[i];
        result = LIST_APPEND(
            disks, (struct disk_io){
                       .device = makedev((unsigned)(disk->device >> 32), (unsigned)disk->device),
                       .counts = {(double)disk->bytes[0], (double)disk->bytes[1],
                                  (double)disk->ops[0], (double)disk->ops[1]}});
    }
    return result;
}
