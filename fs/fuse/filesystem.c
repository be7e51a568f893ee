#include "profilefs/fuse/filesystem.h"

#include <linux/fuse.h>
#include <string.h>
#include <unistd.h>

#include "fs/fuse/operations.h"
#include "fs/fuse/pollers.h"
#include "fs/fuse/release.h"
#include "fs/fuse/stacks.h"

#define PROTOCOL_MINOR 31

/* Newer than the oldest headers that this builds with. */
#define INIT_HAS_FLAGS2 (1U << 30)
#define FLAGS2_OFFSET 32
#define FLAGS2_NO_EXPORT (1U << 6)

static void on_init(void *unused, struct fuse_conn_info *connection)
{
    (void)unused;
    connection->want = 0;
    connection->max_write = FILESYSTEM_MAX_WRITE;
}

/*
 * libfuse 3.14 cannot ask for parallel lookups, without which a slow one holds up its siblings. So
 * this answer goes first, and the kernel ignores libfuse's. It asks for nothing that caches, reads
 * ahead, or makes several requests at once out of one read. And it turns off opening by file
 * handle, which would find a hidden directory by its node ID without asking.
 */
static void answer_init(int device, const struct fuse_in_header *request)
{
    const struct fuse_init_in *offer = (const void *)(request + 1);
    struct {
        struct fuse_out_header header;
        struct fuse_init_out init;
    } answer = {
        .header = {.len = sizeof(answer), .unique = request->unique},
        .init = {.major = FUSE_KERNEL_VERSION,
                 .minor = PROTOCOL_MINOR,
                 .flags = offer->flags & (FUSE_ATOMIC_O_TRUNC | FUSE_BIG_WRITES |
                                          FUSE_PARALLEL_DIROPS | INIT_HAS_FLAGS2),
                 .max_write = FILESYSTEM_MAX_WRITE,
                 .time_gran = 1},
    };
    memcpy((char *)&answer.init + FLAGS2_OFFSET, &(uint32_t){FLAGS2_NO_EXPORT}, sizeof(uint32_t));
    if (offer->major == FUSE_KERNEL_VERSION && offer->minor >= PROTOCOL_MINOR &&
        write(device, &answer, sizeof(answer)) < 0 && errno != ENOENT)
        log_line("cannot answer INIT: %s", strerror(errno));
}

static void on_statfs(fuse_req_t request, fuse_ino_t node)
{
    (void)node;
    fuse_reply_statfs(request, &(struct statvfs){.f_bsize = NOMINAL_SIZE,
                                                 .f_frsize = NOMINAL_SIZE,
                                                 .f_namemax = NAME_SIZE - 1});
}

/* Left out, these would say "Function not implemented". The kernel tries mknod for O_CREAT. */
static void refuse_removal(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    (void)parent, (void)name;
    fuse_reply_err(request, EACCES);
}

static void refuse_mkdir(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode)
{
    (void)mode;
    refuse_removal(request, parent, name);
}

static void refuse_mknod(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
                         dev_t device)
{
    (void)device;
    refuse_mkdir(request, parent, name, mode);
}

static void refuse_symlink(fuse_req_t request, const char *target, fuse_ino_t parent,
                           const char *name)
{
    (void)target;
    refuse_removal(request, parent, name);
}

static void refuse_rename(fuse_req_t request, fuse_ino_t parent, const char *name,
                          fuse_ino_t new_parent, const char *new_name, unsigned flags)
{
    (void)new_parent, (void)new_name, (void)flags;
    refuse_removal(request, parent, name);
}

/* As procfs does. Left out, grep's search for holes would ask for a new size in mid-read. */
static void refuse_seeking_holes(fuse_req_t request, fuse_ino_t node, off_t offset, int whence,
                                 struct fuse_file_info *info)
{
    (void)node, (void)offset, (void)whence, (void)info;
    fuse_reply_err(request, EINVAL);
}

/* Every worker answers INIT alike, as the kernel hears only the first. */
static const struct fuse_lowlevel_ops operations = {
    .init = on_init,
    .lookup = on_lookup,
    .getattr = on_getattr,
    .setattr = on_setattr,
    .access = on_access,
    .readlink = on_readlink,
    .open = on_open,
    .read = on_read,
    .write = on_write,
    .ioctl = on_ioctl,
    .release = on_release,
    .opendir = on_open,
    .readdir = on_read,
    .releasedir = on_release,
    .poll = on_poll,
    .statfs = on_statfs,
    .lseek = refuse_seeking_holes,
    .mknod = refuse_mknod,
    .mkdir = refuse_mkdir,
    .symlink = refuse_symlink,
    .rename = refuse_rename,
    .unlink = refuse_removal,
    .rmdir = refuse_removal,
};

bool filesystem_process(struct filesystem *fs, void *request, size_t length)
{
    const struct fuse_in_header *header = request;
    if (header->opcode == FUSE_INIT)
        answer_init(fuse_session_fd(fs->session), header);
    calls_process(fs, request, length);
    return !fuse_session_exited(fs->session);
}

/* It is never destroyed, as libfuse frees the session's mount point only by unmounting. */
static bool open_session(struct filesystem *fs, int device)
{
    char *arguments[] = {"profilefs", NULL};
    struct fuse_args parsed = FUSE_ARGS_INIT(1, arguments);
    fs->session = fuse_session_new(&parsed, &operations, sizeof(operations), fs);
    fuse_opt_free_args(&parsed);

    char path[32];
    snprintf(path, sizeof(path), "/dev/fd/%d", device);
    return fs->session && fuse_session_mount(fs->session, path) == 0;
}

int filesystem_start(struct model *model, int device, struct filesystem **out, struct error *error)
{
    struct filesystem *fs = *out = calloc(1, sizeof(*fs));
    if (!fs || !open_session(fs, device))
        return error_set(error, -ENOMEM, "cannot make a FUSE session");
    fs->model = model;
    fs->uid = geteuid();
    fs->gid = getegid();
    clock_gettime(CLOCK_REALTIME, &fs->started);
    int result = tree_init(&fs->tree, model);
    if (result == 0)
        result = handles_start(&fs->handles);
    if (result == 0)
        result = pool_start(&fs->pool);
    if (result < 0)
        return error_set(error, result, "cannot set up the tree: %s", strerror(-result));
    stacks_start(fs);
    release_leftovers(fs);
    pollers_start(fs);
    return 0;
}

void filesystem_stop(struct filesystem *fs)
{
    stacks_pause(fs);
    pool_stop(&fs->pool);
    pollers_stop(fs);
    stacks_stop(fs);
    offers_stop(&fs->offers);
    handles_stop(&fs->handles);
    tree_free(&fs->tree);
}
