/* The storage that a process sees. It controls its mounts and their paths, so any may hang. */
#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "probes/proc/process.h"
#include "probes/proc/sysroot.h"
#include "profilefs/base/subprocess.h"

#define MOUNTS_MAX 4096
#define TIMEOUT_NS (900 * NS_PER_MS)
#define SERVED_TIMEOUT_NS (400 * NS_PER_MS)

struct size {
    double total_mb, available_mb, inodes, free_inodes;
    bool hidden; /* another mount covers it */
};

static const struct size unknown_size = {UNMEASURED, UNMEASURED, UNMEASURED, UNMEASURED, false};

struct candidate {
    uint64_t id;
    size_t order; /* in mountinfo */
    bool skipped;
    tenant_id tenant; /* who answers for a child that sticks on it */
    struct size size;
    struct mounted filesystem;
};

struct mount_table {
    LIST_OF(struct candidate) mounts;
    size_t next; /* the first that has not been measured */
    tenant_id tenant;
    mount_filter *wants;
    void *context;
};

static void free_table(struct mount_table *table)
{
    LIST_FREE(&table->mounts);
}

static bool is_storage(const struct mount_entry *entry)
{
    static const char virtual_types[] =
        "autofs,binfmt_misc,bpf,cgroup,cgroup2,configfs,debugfs,devpts,devtmpfs,efivarfs,"
        "fuse.lxcfs,fuse.profilefs,fusectl,hugetlbfs,mqueue,nsfs,proc,pstore,ramfs,resctrl,"
        "rpc_pipefs,securityfs,selinuxfs,sysfs,tracefs";
    char type[64];
    struct slice path = slice_of(entry->mountpoint);
    SLICE_COPY(type, entry->type);
    return !slice_lists(slice_of(virtual_types), type) && !slice_drop_prefix(&path, "/proc/") &&
           !slice_drop_prefix(&path, "/sys/");
}

static bool is_served(const char *type)
{
    static const char network_types[] =
        "9p,afs,beegfs,ceph,cifs,gpfs,lustre,nfs,nfs4,smb3,virtiofs";
    return strncmp(type, "fuse", 4) == 0 || slice_lists(slice_of(network_types), type);
}

static int list_candidates(struct slice text, struct mount_table *table)
{
    subprocess_reap();
    for (struct slice line; table->mounts.count < MOUNTS_MAX && scan_until(&text, '\n', &line);) {
        struct mount_entry entry;
        if (parse_mount_entry(line, &entry) < 0 || !is_storage(&entry))
            continue;
        struct candidate *mount = LIST_ADD(&table->mounts);
        if (!mount)
            return -ENOMEM;
        mount->id = entry.id;
        mount->order = table->mounts.count;
        mount->size = unknown_size;
        SLICE_COPY(mount->filesystem.mount.type, entry.type);
        mount->filesystem.served = is_served(mount->filesystem.mount.type);
        mount->filesystem.device = entry.device;
        mount->filesystem.writable =
            slice_lists(entry.flags, "rw") && slice_lists(entry.options, "rw");
        mount->tenant = table->tenant == TENANT_ROOT ? entry.user : table->tenant;
        mount->skipped =
            !SLICE_COPY(mount->filesystem.mount.mountpoint, slice_of(entry.mountpoint)) ||
            (table->wants && !table->wants(&mount->filesystem, table->context)) ||
            !subprocess_may_try(mount->tenant, entry.id, mount->filesystem.served);
    }
    return 0;
}

/* The mount's ID shows that the path still leads to it, and not to whatever was put there since. */
static struct size measure(int root, const struct candidate *mount)
{
    struct size size = unknown_size;
    struct open_how how = {.flags = O_PATH, .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS};
    CLEANUP(close_fd)
    int fd = (int)syscall(SYS_openat2, root, mount->filesystem.mount.mountpoint, &how, sizeof(how));
    if (fd < 0) {
        size.hidden = errno == ENOENT || errno == ELOOP || errno == ENOTDIR;
        return size;
    }

    struct statx status;
    struct statfs usage;
    if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_MNT_ID, &status) < 0 ||
        !(status.stx_mask & STATX_MNT_ID))
        return size;
    size.hidden = status.stx_mnt_id != mount->id;
    if (size.hidden || fstatfs(fd, &usage) < 0 || usage.f_blocks == 0)
        return size;
    double block_mb = (double)(usage.f_frsize ? usage.f_frsize : usage.f_bsize) / BYTES_PER_MB;
    size.total_mb = (double)usage.f_blocks * block_mb;
    size.available_mb = (double)usage.f_bavail * block_mb;
    size.inodes = (double)usage.f_files;
    size.free_inodes = (double)usage.f_ffree;
    return size;
}

struct candidates {
    const struct candidate *first, *end;
};

static void measure_rest(const void *context, int root, int output)
{
    const struct candidates *rest = context;
    for (const struct candidate *mount = rest->first; mount < rest->end; mount++) {
        struct size size = mount->skipped ? mount->size : measure(root, mount);
        subprocess_send(output, &size, sizeof(size));
    }
}

/* Goes on until the end, or until just past a mount that does not answer. */
static int measure_in_child(struct mount_table *table, int root, uint64_t deadline_ns)
{
    const struct candidates rest = {table->mounts.items + table->next,
                                    table->mounts.items + table->mounts.count};
    struct subprocess subprocess = {.work = measure_rest,
                                    .context = &rest,
                                    .input = root,
                                    .tenant = table->tenant,
                                    .shares_memory = true};
    int result = subprocess_start(&subprocess);
    if (result < 0)
        return result;

    uint64_t stuck_id = UINT64_MAX;
    while (result == 0 && table->next < table->mounts.count) {
        struct candidate *mount = &table->mounts.items[table->next++];
        uint64_t served_ns = boot_ns() + SERVED_TIMEOUT_NS;
        struct size size;
        result = subprocess_receive(
            &subprocess, &size, sizeof(size),
            mount->filesystem.served && served_ns < deadline_ns ? served_ns : deadline_ns);
        if (result == 0) {
            mount->size = size;
        } else {
            stuck_id = mount->id;
            subprocess.tenant = mount->tenant;
        }
    }
    subprocess_end(&subprocess, stuck_id);
    return 0;
}

static int by_order(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    return (a->order > b->order) - (a->order < b->order);
}

/* On the node, users' FUSE mounts come last, and cannot use up the time for root's. */
static int surest_first(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    return COMPARE(a->filesystem.served, b->filesystem.served) ?: COMPARE(a->tenant, b->tenant) ?: by_order(left, right);
}

static int add_rows(struct mount_table *table, mounted_list *filesystems)
{
    LIST_EACH(mount, &table->mounts) {
        mount->filesystem.mount.size_mb = mount->size.total_mb;
        mount->filesystem.mount.available_mb = mount->size.available_mb;
        mount->filesystem.inodes = mount->size.inodes;
        mount->filesystem.free_inodes = mount->size.free_inodes;
        if (!mount->size.hidden && LIST_APPEND(filesystems, mount->filesystem) < 0)
            return -ENOMEM;
    }
    return 0;
}

/* What one thread sees. */
struct mount_view {
    struct buffer text;
    int root;
};

static void close_view(struct mount_view *view)
{
    buffer_free(&view->text);
    close_fd(&view->root);
}

static int open_view(pid_t thread, void *context)
{
    struct mount_view *view = context;
    close_view(view);
    int result = sysroot_read(&view->text, "/proc/%d/mountinfo", thread);
    if (result < 0)
        return result == -EINVAL ? -ESRCH : process_error(result);
    view->root = sysroot_open(O_PATH, "/proc/%d/root", thread);
    return 0;
}

int process_read_filesystems(pid_t pid, tenant_id tenant, mount_filter *wants, void *context,
                             mounted_list *filesystems)
{
    uint64_t deadline_ns = boot_ns() + TIMEOUT_NS;
    CLEANUP(close_view) struct mount_view view = {.root = -1};
    int result = process_read_live(pid, open_view, &view);
    CLEANUP(free_table)
    struct mount_table table = {.tenant = tenant, .wants = wants, .context = context};
    if (result == 0)
        result = list_candidates(slice_of_buffer(&view.text), &table);
    if (result < 0)
        return result;

    LIST_SORT(&table.mounts, surest_first);
    while (view.root >= 0 && result == 0 && table.next < table.mounts.count &&
           boot_ns() < deadline_ns)
        result = measure_in_child(&table, view.root, deadline_ns);
    LIST_SORT(&table.mounts, by_order);
    return add_rows(&table, filesystems);
}

int process_read_mounts(pid_t pid, tenant_id tenant, mount_rows *mounts)
{
    CLEANUP(list_free) mounted_list filesystems = {0};
    int result = process_read_filesystems(pid, tenant, NULL, NULL, &filesystems);
    for (size_t i = 0; result == 0 && i < filesystems.count; i++)
        result = LIST_APPEND(mounts, filesystems.items[i].mount);
    return result;
}
