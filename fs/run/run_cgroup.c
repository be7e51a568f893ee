/* It switches on no controller in the caller's cgroup, which is not ours to change. */
#include "fs/run/run_cgroup.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define EMPTYING_ROUNDS 100
#define REMOVAL_ROUNDS 200
#define RETRY_US 5000

typedef char path_by_hierarchy[HIERARCHY_MAX][PATH_MAX];

static void note_path(unsigned hierarchy, const char *path, void *paths)
{
    TEXT_COPY((*(path_by_hierarchy *)paths)[hierarchy], path);
}

static bool has(uint32_t hierarchies, unsigned index)
{
    return hierarchies & 1U << index;
}

/* The hierarchy that it cannot do without. */
static int main_hierarchy(const struct hierarchies *all)
{
    return all->unified >= 0 ? all->unified : all->memory >= 0 ? all->memory : all->cpuacct;
}

static bool is_measured(const struct hierarchies *all, int index)
{
    return index == all->cpu || index == all->cpuacct || index == all->cpuset ||
           index == all->memory || index == all->io || index == all->perf_event;
}

static int open_file(const struct run_cgroup *run, unsigned index, const char *file, int flags)
{
    char path[PATH_MAX + 32];
    snprintf(path, sizeof(path), ".%s/%s", run->path, file);
    return openat(run->hierarchies.items[index].fd, path, flags | O_CLOEXEC);
}

static int write_pid(const struct run_cgroup *run, unsigned index, const char *file, pid_t pid)
{
    CLEANUP(close_fd) int fd = open_file(run, index, file, O_WRONLY);
    return fd < 0 || dprintf(fd, "%d", pid) < 0 ? -errno : 0;
}

/* A new v1 CPU set has no CPUs and no memory nodes, and so admits nobody. */
static int inherit(const struct run_cgroup *run, unsigned index, const char *file)
{
    char path[PATH_MAX + 32];
    snprintf(path, sizeof(path), ".%s/../%s", run->path, file);
    CLEANUP(buffer_free) struct buffer value = {0};
    int result = buffer_read_file(&value, run->hierarchies.items[index].fd, path, 4096);
    CLEANUP(close_fd) int fd = open_file(run, index, file, O_WRONLY);
    return result ?: fd < 0 || write(fd, value.data, value.length) < 0 ? -errno : 0;
}

/* Runs inside it that were killed have left their cgroups. */
static int remove_tree(int parent, const char *path)
{
    int fd = openat(parent, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    CLEANUP(close_dir) DIR *directory = fd < 0 ? NULL : fdopendir(fd);
    for (const struct dirent *entry; directory && (entry = readdir(directory));) {
        if (entry->d_type == DT_DIR && entry->d_name[0] != '.')
            remove_tree(fd, entry->d_name);
    }
    return unlinkat(parent, path, AT_REMOVEDIR) < 0 && errno != ENOENT ? -errno : 0;
}

static int remove_from(const struct run_cgroup *run, unsigned index)
{
    return remove_tree(run->hierarchies.items[index].fd, run->path + 1);
}

/* Each run holds a lock on its directory, which tells it from what a killed run has left. */
static int clear_leftover(const struct run_cgroup *run, unsigned index)
{
    CLEANUP(close_fd) int fd = open_file(run, index, ".", O_RDONLY);
    if (fd < 0)
        return 0;
    return flock(fd, LOCK_EX | LOCK_NB) < 0 ? -EBUSY : remove_from(run, index);
}

static int make_in(struct run_cgroup *run, unsigned index)
{
    const struct hierarchy *hierarchy = &run->hierarchies.items[index];
    int result = clear_leftover(run, index);
    if (result < 0)
        return result;
    if (mkdirat(hierarchy->fd, run->path + 1, 0755) < 0)
        return errno == EEXIST ? -EBUSY : -errno;
    if (hierarchy->id != 0 && (int)index == run->hierarchies.cpuset)
        result = inherit(run, index, "cpuset.cpus") ?: inherit(run, index, "cpuset.mems");

    if (result < 0)
        remove_from(run, index);
    else
        run->made |= 1U << index;
    return result;
}

int run_cgroup_make(struct run_cgroup *run, const char *name, struct error *error)
{
    path_by_hierarchy own = {0};
    struct hierarchies *all = &run->hierarchies;
    int result = hierarchies_open(all, error);
    if (result < 0)
        return result;
    int first = main_hierarchy(all);
    if (first < 0 || cgroup_of_thread(all, getpid(), note_path, &own) < 0)
        return error_set(error, -ENOENT, "no mounted cgroup hierarchy accounts for this process");

    const char *parent = own[first];
    snprintf(run->path, sizeof(run->path), "%s/" RUN_CGROUP_PREFIX "%s", parent[1] ? parent : "",
             name);
    result = make_in(run, (unsigned)first);
    if (result == -EBUSY)
        return error_set(error, result, "a run named %s is still going; choose another --name",
                         name);
    if (result < 0)
        return error_set(error, result, "cannot make a cgroup below %s: %s", parent,
                         strerror(-result));
    run->lock = open_file(run, (unsigned)first, ".", O_RDONLY);
    flock(run->lock, LOCK_EX | LOCK_NB);

    /* A container is one path. Where the caller has another, the command stays with the caller. */
    for (int i = 0; i < (int)all->count; i++) {
        if (i != first && is_measured(all, i) && strcmp(own[i], parent) == 0)
            make_in(run, (unsigned)i);
    }
    return 0;
}

int run_cgroup_enter(const struct run_cgroup *run)
{
    if (!run->made)
        return 0;
    /* Joining a CPU set would undo a taskset. */
    cpu_set_t cpus;
    bool pinned = sched_getaffinity(0, sizeof(cpus), &cpus) == 0;

    /* The run begins with the first move, so all that can be done before it is. */
    const struct hierarchies *all = &run->hierarchies;
    int files[HIERARCHY_MAX], outcome = 0;
    for (unsigned i = 0; i < all->count; i++) {
        files[i] = has(run->made, i) ? open_file(run, i, "cgroup.procs", O_WRONLY) : -1;
        files[i] = files[i] < 0 ? -errno : files[i];
    }
    /* The main hierarchy counts its CPU time, so it comes last, and the other moves are not in
     * that. */
    for (unsigned step = 1; step <= all->count; step++) {
        unsigned i = ((unsigned)main_hierarchy(all) + step) % all->count;
        int result = files[i] < 0 ? files[i] : write(files[i], "0", 1) < 0 ? -errno : 0;
        close_fd(&files[i]);
        if (result < 0 && has(run->made, i))
            remove_from(run, i); /* or its zeroes would pass for figures */
        if ((int)i == main_hierarchy(all))
            outcome = result;
    }
    if (pinned && all->cpuset != all->unified)
        sched_setaffinity(0, sizeof(cpus), &cpus);
    return outcome;
}

bool run_cgroup_counts_memory(const struct run_cgroup *run)
{
    int memory = run->hierarchies.memory;
    CLEANUP(close_fd)
    int fd =
        !run->made || memory < 0 ? -1 : open_file(run, (unsigned)memory, "memory.stat", O_RDONLY);
    return fd >= 0;
}

void run_cgroup_empty(const struct run_cgroup *run)
{
    struct cgroup cgroup = {.hierarchies = &run->hierarchies, .present = run->made};
    TEXT_COPY(cgroup.path, run->path);
    for (int round = 0; run->made && round < EMPTYING_ROUNDS; round++) {
        CLEANUP(list_free) pid_list pids = {0};
        if (cgroup_list_processes(&cgroup, &pids) < 0 || pids.count == 0)
            return;
        LIST_EACH(pid, &pids) {
            for (unsigned i = 0; i < HIERARCHY_MAX; i++) {
                if (has(run->made, i))
                    write_pid(run, i, "../cgroup.procs", *pid);
            }
        }
    }
}

void run_cgroup_remove(struct run_cgroup *run)
{
    /* A process that is exiting cannot be moved, and holds the cgroup a moment longer. */
    int rounds = 0;
    for (unsigned i = 0; i < HIERARCHY_MAX; i++) {
        int result = 0;
        while (has(run->made, i) && (result = remove_from(run, i)) == -EBUSY &&
               rounds++ < REMOVAL_ROUNDS)
            usleep(RETRY_US);
        if (result < 0)
            log_line("cannot remove %s%s: %s", run->hierarchies.items[i].mount, run->path,
                     strerror(-result));
    }
    run->made = 0;
    close_fd(&run->lock);
    hierarchies_close(&run->hierarchies);
}
