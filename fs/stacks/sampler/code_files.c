#include "fs/stacks/sampler/code_files.h"

#include <elf.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "profilefs/base/errand.h"

#define DESCRIPTORS_MAX 16384
#define PATIENCE_NS (200 * NS_PER_MS)
#define LATE_MAX 16
#define CHECK_NS (10 * NS_PER_MS)

int run_for_process(pid_t pid, void (*work)(void *data), void (*discard)(void *data), void *data,
                    size_t size)
{
    struct errand errand = {.work = work,
                            .discard = discard,
                            .patience_ns = PATIENCE_NS,
                            .resource = (uint64_t)pid,
                            .late_max = LATE_MAX};
    return errand_run(&errand, data, size);
}

/* What the kernel remembers of a file: no filesystem is asked. */
static bool describe(int fd, struct statx *status)
{
    return statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_BASIC_STATS | STATX_MNT_ID,
                 status) == 0;
}

static double modified_at(const struct statx *status)
{
    return seconds_of(status->stx_mtime.tv_sec, status->stx_mtime.tv_nsec);
}

static void *find(const struct index *index, uint64_t key)
{
    return (void *)(uintptr_t)index_get(index, key);
}

static bool has_room(const struct code_files *files)
{
    return files->descriptors < files->descriptors_max;
}

/* Takes over the descriptor. */
static struct code_file *add_binary(struct code_files *files, int fd, struct code_root *root)
{
    struct statx status;
    struct code_file *file = root && describe(fd, &status) ? malloc(sizeof(*file)) : NULL;
    if (!file) {
        close_fd(&fd);
        return NULL;
    }
    *file = (struct code_file){.fd = fd, .root = root, .job.modified = modified_at(&status)};
    files->descriptors++;
    return file;
}

/* Every process of this architecture has the same. Its table of sections comes last. */
static int copy_vdso(void)
{
    const Elf64_Ehdr *vdso = (const void *)getauxval(AT_SYSINFO_EHDR);
    int fd = vdso ? memfd_create("vdso", MFD_CLOEXEC) : -1;
    if (fd >= 0 && write(fd, vdso, vdso->e_shoff + (size_t)vdso->e_shnum * vdso->e_shentsize) < 0)
        close_fd(&fd);
    return fd;
}

void code_files_start(struct code_files *files)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    files->descriptors_max = MIN(DESCRIPTORS_MAX, limit.rlim_max / 2);
    files->sampled = unix_seconds_at(boot_ns());
    files->vdso = add_binary(files, copy_vdso(), code_files_root(files, getpid()));
}

struct code_root *code_files_root(struct code_files *files, pid_t thread)
{
    char path[32];
    snprintf(path, sizeof(path), "/proc/%d/root", thread);
    CLEANUP(close_fd) int fd = open(path, O_PATH | O_CLOEXEC);
    struct statx status;
    if (fd < 0 || !describe(fd, &status))
        return NULL;
    uint64_t identity[] = {status.stx_mnt_id, status.stx_dev_minor, status.stx_ino};
    uint64_t key = hash_bytes(identity, sizeof(identity));
    struct code_root *root = find(&files->roots, key);
    if (!root && has_room(files) && (root = calloc(1, sizeof(*root)))) {
        root->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
        files->descriptors++;
        index_set(&files->roots, key, (uintptr_t)root);
    }
    return files->latest_root = root;
}

/* No path that a tenant controls leads out of its root, or to anything but a plain file. */
static int open_within(int root, const char *path, struct statx *status)
{
    struct open_how how = {.flags = O_PATH | O_NOFOLLOW | O_CLOEXEC,
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    int fd = (int)syscall(SYS_openat2, root, path, &how, sizeof(how));
    if (fd >= 0 && (!describe(fd, status) || !S_ISREG(status->stx_mode)))
        close_fd(&fd);
    return fd;
}

struct search {
    int fd; /* the result */
    int root;
    pid_t thread;
    struct code_mapping mapping;
    double mapped;
    uid_t owner;
    char path[PATH_MAX];
};

static void discard_search(void *data)
{
    close_fd(&((struct search *)data)->fd);
}

/* An overlay shows another device than a mapping does, and may use an inode's high bits. */
static bool has_inode(const struct statx *status, const struct code_mapping *mapping)
{
    return S_ISREG(status->stx_mode) && (uint32_t)status->stx_ino == (uint32_t)mapping->inode;
}

/* By its path only if nothing has touched it since, as a new file may get an old one's inode. */
static void find_binary(void *data)
{
    struct search *search = data;
    char link[80];
    struct statx status;
    snprintf(link, sizeof(link), "/proc/%d/map_files/%" PRIx64 "-%" PRIx64, search->thread,
             search->mapping.start, search->mapping.end);
    search->fd = open(link, O_PATH | O_CLOEXEC);
    if (search->fd >= 0 && describe(search->fd, &status) && has_inode(&status, &search->mapping))
        return;
    close_fd(&search->fd);
    search->fd = open_within(search->root, search->path, &status);
    if (search->fd >= 0 &&
        (!has_inode(&status, &search->mapping) ||
         seconds_of(status.stx_ctime.tv_sec, status.stx_ctime.tv_nsec) > search->mapped))
        close_fd(&search->fd);
}

struct code_file *code_files_binary(struct code_files *files, pid_t thread, struct code_root *root,
                                    const struct code_mapping *mapping, uint64_t mapped_ns)
{
    if (!mapping->inode)
        return strcmp(mapping->path, "[vdso]") == 0 ? files->vdso : NULL;
    if (!root)
        return NULL;

    /* A file that is held keeps its inode, but it can be written anew. */
    uint64_t identity[] = {mapping->device, mapping->inode, hash_text(mapping->path),
                           (uintptr_t)root};
    uint64_t key = hash_bytes(identity, sizeof(identity));
    struct code_file *file = find(&files->binaries, key);
    struct statx status;
    if (file && describe(file->fd, &status) && modified_at(&status) == file->job.modified)
        return file;

    struct search search = {.root = root->fd,
                            .thread = thread,
                            .mapping = *mapping,
                            .mapped = unix_seconds_at(mapped_ns ?: boot_ns())};
    TEXT_COPY(search.path, mapping->path);
    if (!has_room(files) ||
        run_for_process(thread, find_binary, discard_search, &search, sizeof(search)) < 0 ||
        search.fd < 0)
        return NULL;
    file = add_binary(files, search.fd, root);
    index_set(&files->binaries, key, (uintptr_t)file);
    return file;
}

/* The last of the numbers on a line of /proc/PID/status. The name comes first, and is escaped. */
static long long last_number(const char *status, const char *key)
{
    const char *line = strstr(status, key), *end = line ? strchr(line + 1, '\n') : NULL;
    const char *tab = end ? memrchr(line, '\t', (size_t)(end - line)) : NULL;
    return tab ? strtoll(tab, NULL, 10) : -1;
}

struct perf_map_file *code_files_perf_map(struct code_files *files, pid_t thread,
                                          struct code_root *root, uint64_t began_ns)
{
    char path[32];
    snprintf(path, sizeof(path), "/proc/%d/status", thread);
    CLEANUP(buffer_free) struct buffer status = {0};
    if (!root || !has_room(files) || files->perf_maps.count >= files->descriptors_max / 4 ||
        buffer_read_file(&status, AT_FDCWD, path, 1 << 20) < 0 || !status.data)
        return NULL;
    long long pid = last_number(status.data, "\nNStgid:"),
              owner = last_number(status.data, "\nUid:");
    struct perf_map_file *map = pid > 0 && owner >= 0 ? malloc(sizeof(*map)) : NULL;
    if (!map || LIST_APPEND(&files->perf_maps, map) < 0) {
        free(map);
        return NULL;
    }
    struct parser_job job = {
        .is_perf_map = true, .born = unix_seconds_at(began_ns), .sampled = files->sampled};
    *map = (struct perf_map_file){.file = {.fd = -1, .root = root, .job = job},
                                  .number = files->perf_maps.count - 1,
                                  .pid = (pid_t)pid,
                                  .owner = (uid_t)owner};
    files->descriptors++;
    return map;
}

/* Anyone may write in /tmp, so only a file of the process's own user counts. */
static void find_perf_map(void *data)
{
    struct search *search = data;
    struct statx status;
    search->fd = open_within(search->root, search->path, &status);
    if (search->fd >= 0 && (status.stx_uid != search->owner || status.stx_nlink > 1))
        close_fd(&search->fd);
}

void perf_map_refresh(struct perf_map_file *map, struct parsers *parsers, uint64_t since_ns)
{
    struct statx status;
    uint64_t now_ns = boot_ns();
    if (map->sought_ns < since_ns) {
        map->sought_ns = now_ns;
        map->checked_ns = 0;
        struct search search = {.root = map->file.root->fd, .owner = map->owner};
        snprintf(search.path, sizeof(search.path), "/tmp/perf-%d.map", map->pid);
        int resource = -1 - (int)map->number;
        if (run_for_process(resource, find_perf_map, discard_search, &search, sizeof(search)) < 0)
            search.fd = -1;
        if (search.fd >= 0 && describe(search.fd, &status) && status.stx_ino != map->inode) {
            close_fd(&map->file.fd);
            map->file.fd = search.fd;
            map->inode = status.stx_ino;
            parsers_forget(parsers, &map->file, true);
        } else {
            close_fd(&search.fd);
        }
    }
    if (now_ns - map->checked_ns < CHECK_NS || map->file.fd < 0 || !describe(map->file.fd, &status))
        return;
    map->checked_ns = now_ns;
    if (status.stx_size != map->size || modified_at(&status) != map->modified)
        parsers_forget(parsers, &map->file, false);
    map->size = status.stx_size;
    map->modified = modified_at(&status);
}
