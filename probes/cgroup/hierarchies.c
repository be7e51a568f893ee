/* Finds where each hierarchy is mounted, and which of them a thread is in. */
#include <fcntl.h>
#include <libcgroup.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/vfs.h>

#include "probes/cgroup/files.h"
#include "probes/proc/process.h"
#include "profilefs/base/status.h"

/* libcgroup knows the v1 controllers, but may overlook the unified hierarchy and named ones. */
static void ask_libcgroup(struct slice controllers, char *mount, size_t size)
{
    struct cgroup_mount_point point;
    void *handle = NULL;
    mount[0] = '\0';
    for (int result = cgroup_get_controller_begin(&handle, &point); result == 0;
         result = cgroup_get_controller_next(&handle, &point)) {
        if (slice_lists(controllers, point.name))
            text_copy(mount, size, point.path);
    }
    cgroup_get_controller_end(&handle);
}

/* A mount of part of a hierarchy is of no use: its paths are not those in /proc/PID/cgroup. */
static bool shows_whole(const struct mount_entry *mount, const struct hierarchy *hierarchy)
{
    char controller[sizeof(hierarchy->controllers)];
    TEXT_COPY(controller, hierarchy->controllers);
    controller[strcspn(controller, ",")] = '\0';
    if (!slice_is(mount->root, "/"))
        return false;
    if (hierarchy->id == 0)
        return slice_is(mount->type, "cgroup2");
    return slice_is(mount->type, "cgroup") && slice_lists(mount->options, controller);
}

/* Something else may be mounted over it. */
static bool is_cgroupfs(int fd, const struct hierarchy *hierarchy)
{
    struct statfs status;
    return !sysroot_is_real() ||
           (fstatfs(fd, &status) == 0 &&
            status.f_type == (hierarchy->id == 0 ? CGROUP2_SUPER_MAGIC : CGROUP_SUPER_MAGIC));
}

/* With `only`, no other mount point will do. */
static bool open_mount(struct slice mounts, const char *only, struct hierarchy *hierarchy)
{
    for (struct slice line; scan_until(&mounts, '\n', &line);) {
        struct mount_entry mount;
        if (parse_mount_entry(line, &mount) < 0 || !shows_whole(&mount, hierarchy) ||
            (only && strcmp(only, mount.mountpoint) != 0) ||
            !SLICE_COPY(hierarchy->mount, slice_of(mount.mountpoint)))
            continue;
        hierarchy->fd = sysroot_open(O_RDONLY | O_DIRECTORY, "%s", mount.mountpoint);
        if (hierarchy->fd >= 0 && is_cgroupfs(hierarchy->fd, hierarchy))
            return true;
        close_fd(&hierarchy->fd);
    }
    return false;
}

static void add_hierarchies(struct hierarchies *hierarchies, struct slice memberships,
                            struct slice mounts, bool unified)
{
    bool use_libcgroup = !unified && sysroot_is_real() && cgroup_init() == 0;
    for (struct slice line;
         hierarchies->count < HIERARCHY_MAX && scan_until(&memberships, '\n', &line);) {
        struct membership_entry entry;
        if (parse_membership_entry(line, &entry) < 0 || (entry.hierarchy_id == 0) != unified)
            continue;
        struct hierarchy *hierarchy = &hierarchies->items[hierarchies->count];
        char usual[sizeof(hierarchy->mount)] = "";
        hierarchy->id = entry.hierarchy_id;
        SLICE_COPY(hierarchy->controllers, entry.controllers);
        if (use_libcgroup)
            ask_libcgroup(entry.controllers, usual, sizeof(usual));
        if (open_mount(mounts, usual, hierarchy) || open_mount(mounts, NULL, hierarchy))
            hierarchies->count++;
    }
}

static int find_v1(const struct hierarchies *hierarchies, const char *controller, int otherwise)
{
    for (unsigned i = 0; i < hierarchies->count; i++) {
        if (slice_lists(slice_of(hierarchies->items[i].controllers), controller))
            return (int)i;
    }
    return otherwise;
}

static int find_unified(const struct hierarchies *hierarchies, const char *controller)
{
    struct record record;
    if (hierarchies->unified < 0 ||
        record_read(&record, hierarchies->items[0].fd, "cgroup.controllers") < 0)
        return -1;
    while (record.text.length > 0) {
        if (slice_is(scan_word(&record.text), controller))
            return hierarchies->unified;
    }
    return -1;
}

static void locate_controllers(struct hierarchies *all)
{
    all->unified = all->items[0].id == 0 ? 0 : -1;
    all->cpu = find_v1(all, "cpu", find_unified(all, "cpu"));
    all->cpuset = find_v1(all, "cpuset", find_unified(all, "cpuset"));
    all->memory = find_v1(all, "memory", find_unified(all, "memory"));
    all->io = find_v1(all, "blkio", find_unified(all, "io"));
    all->hugetlb = find_v1(all, "hugetlb", find_unified(all, "hugetlb"));
    all->pids = find_v1(all, "pids", find_unified(all, "pids"));
    all->freezer = find_v1(all, "freezer", -1);

    /* The unified hierarchy does these jobs without listing a controller for them. */
    all->cpuacct = find_v1(all, "cpuacct", all->unified);
    all->perf_event = find_v1(all, "perf_event", all->unified);
}

static void report_controller(const char *key, int index, const char *loss)
{
    if (index >= 0)
        status_set(key, "on");
    else
        status_set(key, "off: %s", loss);
}

static void report_sources(const struct hierarchies *hierarchies)
{
    struct figures figures;
    bool pressure = node_read_pressure(&figures) == 0;
    report_controller("cgroup_cpu", hierarchies->cpu, "no cpu controller, so no throttling counts");
    report_controller("cgroup_memory", hierarchies->memory, "no memory controller");
    report_controller("cgroup_io", hierarchies->io, "no io or blkio controller");
    report_controller("pressure", pressure ? 0 : -1, "the kernel has no PSI, or needs psi=1");
    if (pressure && hierarchies->unified < 0)
        status_set("pressure", "limited: containers have none without cgroup v2");
}

int hierarchies_open(struct hierarchies *hierarchies, struct error *error)
{
    CLEANUP(buffer_free) struct buffer memberships = {0};
    CLEANUP(buffer_free) struct buffer mounts = {0};
    *hierarchies = (struct hierarchies){0};
    int result = sysroot_read(&memberships, "/proc/self/cgroup");
    if (result == 0)
        result = sysroot_read(&mounts, "/proc/self/mountinfo");
    if (result < 0)
        return error_set(error, result, "cannot find the cgroups in /proc/self: %s",
                         strerror(-result));

    add_hierarchies(hierarchies, slice_of_buffer(&memberships), slice_of_buffer(&mounts), true);
    add_hierarchies(hierarchies, slice_of_buffer(&memberships), slice_of_buffer(&mounts), false);
    if (hierarchies->count == 0)
        return error_set(error, -ENOENT, "no cgroup hierarchy is mounted");
    locate_controllers(hierarchies);
    report_sources(hierarchies);
    return 0;
}

void hierarchies_close(struct hierarchies *hierarchies)
{
    while (hierarchies->count > 0)
        close_fd(&hierarchies->items[--hierarchies->count].fd);
}

int cgroup_of_thread(const struct hierarchies *hierarchies, pid_t thread, cgroup_visitor *visit,
                     void *context)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    int result = process_read_file(&text, thread, "cgroup");
    if (result < 0)
        return result;

    /* The kernel refuses a newline in a cgroup's name, so a line cannot be forged. */
    for (struct slice rest = slice_of_buffer(&text), line; scan_until(&rest, '\n', &line);) {
        struct membership_entry entry;
        char path[PATH_MAX];
        if (parse_membership_entry(line, &entry) < 0)
            continue;
        SLICE_COPY(path, entry.path);
        for (unsigned i = 0; i < hierarchies->count; i++) {
            if (hierarchies->items[i].id == entry.hierarchy_id)
                visit(i, path, context);
        }
    }
    return 0;
}

static void take_path(unsigned hierarchy, const char *path, void *context)
{
    struct cgroup *cgroup = context;
    if (cgroup_is_in(cgroup, (int)hierarchy))
        TEXT_COPY(cgroup->path, path);
}

bool cgroup_find_by_thread(const struct hierarchies *hierarchies, int index, pid_t thread,
                           struct cgroup *cgroup)
{
    *cgroup = (struct cgroup){hierarchies, index < 0 ? 0 : 1U << index, ""};
    return cgroup_of_thread(hierarchies, thread, take_path, cgroup) == 0 && cgroup->path[0];
}
