/* The processes and threads in a cgroup. */
#include "probes/cgroup/files.h"
#include "profilefs/probes/proc.h"

#define MEMBERS_FILE_LIMIT ((size_t)64 << 20)

struct collection {
    const char *file;
    pid_list *members;
    bool stop_at_first;
};

static int collect(int directory, void *context)
{
    const struct collection *collection = context;
    CLEANUP(buffer_free) struct buffer text = {0};
    int result = buffer_read_file(&text, directory, collection->file, MEMBERS_FILE_LIMIT);

    /* A threaded cgroup's processes are listed by the domain above it. */
    if (result == -EOPNOTSUPP)
        return 0;
    if (result < 0)
        return result == -ENODEV ? -ENOENT : result;

    struct slice rest = slice_of_buffer(&text);
    for (uint64_t number; scan_integer(&rest, &number);) {
        if (number == 0 || number > INT_MAX) /* 0 is outside this PID namespace */
            continue;
        if (LIST_APPEND(collection->members, (pid_t)number) < 0)
            return -ENOMEM;
    }
    return collection->stop_at_first && collection->members->count > 0;
}

static int list_members(const struct cgroup *cgroup, bool threads, struct collection collection)
{
    int result = -ENOENT;
    for (int i = 0; i < (int)cgroup->hierarchies->count; i++) {
        const char *thread_file = cgroup_is_unified(cgroup, i) ? "cgroup.threads" : "tasks";
        collection.file = threads ? thread_file : "cgroup.procs";
        int walked = cgroup_walk(cgroup, i, collect, &collection);
        if (walked > 0)
            return 0;
        if (walked == 0)
            result = 0;
        else if (walked != -ENOENT && walked != -ENODATA)
            return walked;
    }
    pid_list_sort_unique(collection.members);
    return result;
}

int cgroup_list_processes(const struct cgroup *cgroup, pid_list *pids)
{
    return list_members(cgroup, false, (struct collection){.members = pids});
}

int cgroup_list_threads(const struct cgroup *cgroup, pid_list *tids)
{
    return list_members(cgroup, true, (struct collection){.members = tids});
}

pid_t cgroup_any_process(const struct cgroup *cgroup)
{
    CLEANUP(list_free) pid_list pids = {0};
    list_members(cgroup, false, (struct collection){.members = &pids, .stop_at_first = true});
    return pids.count > 0 ? pids.items[0] : 0;
}

int cgroup_oldest_process(const struct cgroup *cgroup, struct occupant *oldest, size_t *roots)
{
    CLEANUP(list_free) pid_list pids = {0};
    int result = cgroup_list_processes(cgroup, &pids);
    if (result < 0)
        return result;

    struct occupant found = {0};
    size_t parentless = 0;
    LIST_EACH(pid, &pids) {
        struct process_stat stat;
        if (process_read_stat(*pid, 0, &stat) < 0 || (stat.state == 'Z' && stat.threads < 2))
            continue;
        if (!found.pid || stat.start_ns < found.start_ns)
            found = (struct occupant){*pid, stat.start_ns};
        parentless += !bsearch(&stat.parent, pids.items, pids.count, sizeof(pid_t), compare_pids);
    }
    if (!found.pid)
        return -ESRCH;
    *oldest = found;
    if (roots)
        *roots = parentless;
    return 0;
}

bool occupant_is_alive(const struct occupant *occupant)
{
    struct process_stat stat;
    return occupant->pid && process_read_stat(occupant->pid, 0, &stat) == 0 &&
           stat.start_ns == occupant->start_ns && (stat.state != 'Z' || stat.threads > 1);
}
