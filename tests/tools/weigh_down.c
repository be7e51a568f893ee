/*
 * weigh_down WORKER PID TABLE COUNT makes a worker's tracer believe that the cgroup set of process
 * PID holds COUNT more threads, or that the host holds COUNT more processes or cgroup sets. Really
 * filling those would take more IDs than a test machine has, and fill every other test's too.
 */
#include <bpf/bpf.h>
#include <err.h>
#include <fcntl.h>
#include <glob.h>
#include <string.h>
#include <sys/mman.h>

#include "probes/sched/layout.h"
#include "profilefs/base/support.h"

static struct bpf_map_info info_of(int fd)
{
    struct bpf_map_info info = {0};
    bpf_obj_get_info_by_fd(fd, &info, &(u32){sizeof(info)});
    return info;
}

/* The worker's map of this name that has such values, or is an array of chunks that have. */
static int find_map(const char *worker, const char *name, size_t value_size)
{
    char pattern[64];
    glob_t found;
    (void)snprintf(pattern, sizeof(pattern), "/proc/%s/fdinfo/*", worker);
    int map = -1;
    int result = glob(pattern, 0, NULL, &found);
    for (size_t i = 0; result == 0 && map < 0 && i < found.gl_pathc; i++) {
        CLEANUP(buffer_free) struct buffer text = {0};
        if (buffer_read_file(&text, AT_FDCWD, found.gl_pathv[i], 4096) < 0)
            continue;
        const char *line = strstr(text.data, "map_id:");
        int fd = line ? bpf_map_get_fd_by_id((u32)strtoul(line + strlen("map_id:"), NULL, 10)) : -1;
        struct bpf_map_info info = info_of(fd);
        if (strcmp(info.name, name) == 0 &&
            (info.value_size == value_size || info.type == BPF_MAP_TYPE_ARRAY_OF_MAPS))
            map = fd;
        else
            close_fd(&fd);
    }
    globfree(&found);
    if (map < 0)
        errx(1, "cannot find %s", name);
    return map;
}

static char *map_array(int fd)
{
    struct bpf_map_info info = info_of(fd);
    char *array = mmap(NULL, (size_t)info.value_size * info.max_entries, PROT_READ | PROT_WRITE,
                       MAP_SHARED, fd, 0);
    if (array == MAP_FAILED)
        err(1, "cannot map %s", info.name);
    return array;
}

static void *map_chunk(int pool, u32 index, size_t chunk_bytes)
{
    u32 id = 0;
    if (info_of(pool).type != BPF_MAP_TYPE_ARRAY_OF_MAPS)
        return map_array(pool) + index * chunk_bytes;
    bpf_map_lookup_elem(pool, &index, &id);
    return map_array(bpf_map_get_fd_by_id(id));
}

int main(int argc, char **argv)
{
    if (argc != 5)
        errx(2, "usage: weigh_down WORKER PID threads|processes|cgroups COUNT");
    struct control *control = (void *)map_array(find_map(argv[1], "control", sizeof(*control)));
    const struct traced_thread *threads = NULL;
    int thread_pool = find_map(argv[1], "threads", sizeof(*threads));
    int cset_pool = find_map(argv[1], "csets", sizeof(struct traced_cset));
    u32 pid = (u32)strtoul(argv[2], NULL, 10), count = (u32)strtol(argv[4], NULL, 10);
    enum pool pool = *argv[3] == 't' ? POOL_THREADS : *argv[3] == 'p' ? POOL_PROCESSES : POOL_CSETS;

    for (u32 slot = 0; slot <= control->pools[POOL_THREADS].used; slot++) {
        if (slot % THREAD_CHUNK == 0)
            threads = map_chunk(thread_pool, slot / THREAD_CHUNK, THREAD_CHUNK * sizeof(*threads));
        const struct traced_thread *thread = &threads[slot % THREAD_CHUNK];
        if (!thread->mark || thread->tid != pid)
            continue;
        struct traced_cset *csets =
            map_chunk(cset_pool, thread->cset / CSET_CHUNK, CSET_CHUNK * sizeof(*csets));
        if (pool == POOL_THREADS)
            __atomic_fetch_add(&csets[thread->cset % CSET_CHUNK].counters.threads, count,
                               __ATOMIC_SEQ_CST);
        __atomic_fetch_add(&control->taken[pool], count, __ATOMIC_SEQ_CST);
        return 0;
    }
    errx(1, "%u is not traced", pid);
}
