/*
 * Names and attributes. The kernel follows an entry that it remembers for any reader, and asks
 * nothing, so it may remember only the names that all may know. No attribute is cached, and every
 * open is checked.
 *
 * No size that the kernel keeps is ever 0, since sendfile would then find an empty file without
 * asking. With any other it asks for a page, is refused, and its caller falls back to read. A small
 * file keeps one node, and the kernel its nominal size. Any other gets a new node at each lookup,
 * so that its one reader can seek to the true end, as tail does.
 */
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "fs/fuse/access.h"
#include "fs/fuse/operations.h"
#include "profilefs/cluster/feeds.h"

#define ENTRY_SECONDS 1.0

static struct stat attributes(const struct filesystem *fs, const struct place *place,
                              const struct file *file, size_t size)
{
    /* One link tells find that a directory does not count its subdirectories. */
    struct stat status = {
        .st_ino = place->inode, .st_nlink = 1, .st_uid = fs->uid, .st_gid = fs->gid};
    /* tar looks for a change in these, but rsync must find one in a file's mtime. */
    status.st_atim = status.st_ctim = status.st_mtim = fs->started;
    status.st_blksize = NOMINAL_SIZE;
    if (!file) {
        status.st_mode = place_type(place) | (place_type(place) == S_IFLNK ? 0777 : 0555);
        return status;
    }
    clock_gettime(CLOCK_REALTIME, &status.st_mtim);
    status.st_atim = status.st_mtim;
    status.st_ino = inode_of_child(place->inode, file->name);
    status.st_mode = S_IFREG | (file->write ? 0666 : 0444);
    status.st_size = (off_t)size;
    status.st_blocks = (status.st_size + 511) / 512; /* or cp would take it for sparse */
    return status;
}

static void reply_status(struct call *call, const struct stat *status)
{
    fuse_req_t request = call_claim(call);
    if (request)
        fuse_reply_attr(request, status, 0);
}

int reply_attributes(struct call *call, size_t size)
{
    const struct open_info *target = &call->target;
    const struct file *file = files_by_number(target->number);
    if (target->number && !file)
        return -ENOENT;
    struct stat status = attributes(call->fs, &target->location.place, file, size ?: NOMINAL_SIZE);
    reply_status(call, &status);
    return 0;
}

void allow_reply_of_size(struct call *call, size_t size)
{
    const struct open_info *target = &call->target;
    call->nominal =
        attributes(call->fs, &target->location.place, files_by_number(target->number), size);
}

void allow_nominal_reply(struct call *call)
{
    if (class_of_check(call, CALL_SLOW) == CALL_QUICK && check_target(call, F_OK) == 0)
        allow_reply_of_size(call, NOMINAL_SIZE);
}

/* The kernel passes on, but does not keep, attributes that an invalidation has overtaken. */
int reply_stated(struct call *call, struct stated stated)
{
    const struct open_info *target = &call->target;
    const struct file *file = files_by_number(target->number);
    if (!file || fuse_lowlevel_notify_inval_inode(call->fs->session, target->node, -1, 0) < 0)
        return reply_attributes(call, 0);
    struct stat status = attributes(call->fs, &target->location.place, file, stated.size);
    status.st_atim = status.st_mtim = stated.time;
    reply_status(call, &status);
    return 0;
}

static uint64_t new_file_node(const struct call *call, const struct file *file)
{
    uint64_t node = 0;
    for (uint64_t attempt = 0; attempt < 64; attempt++) {
        /* The kernel counts requests in twos. */
        unsigned nonce = (unsigned)((call->id / 2 + attempt * 1021) % NONCE_MAX) + 1;
        node = node_of_file(call->target.node, file->number, nonce);
        if (!handle_of_node(&call->fs->handles, node))
            break;
    }
    return node;
}

static struct fuse_entry_param file_entry(const struct call *call, const struct file *file)
{
    const struct place *directory = &call->target.location.place;
    /* The kernel locks a node during a write, so writers must not share one. */
    if (!file->small || file->write)
        return (struct fuse_entry_param){
            .ino = new_file_node(call, file),
            .attr = attributes(call->fs, directory, file, ACCOUNT_LIMIT_BYTES),
        };
    return (struct fuse_entry_param){
        .ino = node_of_file(call->target.node, file->number, 0),
        .attr = attributes(call->fs, directory, file, NOMINAL_SIZE),
        .entry_timeout = ENTRY_SECONDS,
    };
}

static int sweep(struct call *call)
{
    feeds_act_for(FOR_NO_READER);
    nodes_sweep(&call->fs->tree.nodes, call->fs->model, tree_subject_exists);
    return 0;
}

static int answer_lookup(struct call *call)
{
    struct child child;
    int result = tree_child(&call->fs->tree, &call->target.location, &call->target.reader,
                            call->name, &child);
    if (result < 0)
        return result;

    struct fuse_entry_param entry = {.entry_timeout = child.shared ? ENTRY_SECONDS : 0};
    if (child.file) {
        entry = file_entry(call, child.file);
    } else {
        entry.ino = nodes_add(&call->fs->tree.nodes, call->target.node, &child.place,
                              account_of(&call->target.reader));
        entry.attr = attributes(call->fs, &child.place, NULL, 0);
    }
    if (!entry.ino)
        return -ENOMEM;
    fuse_req_t request = call_claim(call);
    if (request)
        fuse_reply_entry(request, &entry);
    if (!child.file && nodes_sweep_due(&call->fs->tree.nodes))
        call_run(&(struct call){.fs = call->fs}, CALL_BULK, sweep);
    return 0;
}

enum call_class class_of_check(const struct call *call, enum call_class otherwise)
{
    return tree_is_quick(call->fs->model, &call->target.location.place.subject) ? CALL_QUICK
                                                                                : otherwise;
}

void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    struct call call;
    if (strlen(name) >= sizeof(call.name)) {
        fuse_reply_err(request, ENAMETOOLONG);
        return;
    }
    if (!call_begin(&call, request, parent))
        return;
    TEXT_COPY(call.name, name);
    bool known = tree_knows_name(call.fs->model, &call.target.location, &call.target.reader, name);
    call_run(&call, known ? class_of_check(&call, CALL_URGENT) : CALL_URGENT, answer_lookup);
}

int check_target(struct call *call, int mask)
{
    struct open_info *target = &call->target;
    int result = tree_check(call->fs->model, &target->location, &target->reader);
    if (result < 0)
        return result;
    if (!target->number)
        return mask & W_OK ? -EACCES : 0;

    const struct location *location = &target->location;
    const struct file *file = files_by_number(target->number);
    if (!file || !(file->directories & location->directories))
        return -ENOENT;
    if (mask == F_OK)
        return 0;
    if ((mask & X_OK) || ((mask & W_OK) && !file->write))
        return -EACCES;
    if (location->directories & IN_STACKS && location->follows_reader &&
        location->place.subject.kind == SUBJECT_CONTAINER)
        return 0; /* one who is not its owner gets only its own user's stacks */
    bool allowed = access_opens_file(call->fs->model, &target->reader, location->directories,
                                     &location->place.subject, file);
    return allowed ? 0 : -EACCES;
}

/* What takes writes is empty until it has been written to. */
int answer_getattr(struct call *call)
{
    int result = check_target(call, F_OK);
    if (result < 0)
        return result;
    const struct file *file = files_by_number(call->target.number);
    return file && file->write ? reply_stated(call, (struct stated){0, call->fs->started})
                               : reply_attributes(call, NOMINAL_SIZE);
}

static enum call_class class_of_link(const struct call *call)
{
    return call->target.location.place.kind == PLACE_NODE_LINK ? CALL_QUICK : CALL_SLOW;
}

/* cpio reads no more of a link than its size. */
static int answer_link_getattr(struct call *call)
{
    struct open_info *link = &call->target;
    int result = check_target(call, F_OK);
    if (result < 0)
        return result;
    char target[NAME_SIZE];
    struct stat status = attributes(call->fs, &link->location.place, NULL, 0);
    if (tree_read_link(call->fs->model, &link->location, &link->reader, target) == 0)
        status.st_size = (off_t)strlen(target);
    reply_status(call, &status);
    return 0;
}

/* fstat names no handle. Nonces repeat, so the node alone does not prove who opened it. */
static uint64_t callers_handle(fuse_req_t request, fuse_ino_t node)
{
    struct filesystem *fs = fuse_req_userdata(request);
    uint64_t handle = handle_of_node(&fs->handles, node);
    struct open_info info;
    struct progress progress;
    if (!handle || handle_get(&fs->handles, handle, &info, &progress) < 0)
        return 0;
    const struct fuse_ctx *caller = fuse_req_ctx(request);
    const struct reader *opener = &info.reader;
    struct reader reader;
    bool same =
        caller->pid == opener->thread ||
        (reader_identify(&fs->tree.readers, caller->pid, caller->uid, caller->gid, &reader) == 0 &&
         reader.uid == opener->uid && reader.role == opener->role &&
         strcmp(reader.container, opener->container) == 0);
    return same ? handle : 0;
}

void on_getattr(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info)
{
    struct filesystem *fs = fuse_req_userdata(request);
    struct call call;
    struct place place;
    uint64_t handle = info ? info->fh : callers_handle(request, node);
    if (handle && node_file_number(node)) {
        measure_open_file(request, handle, info != NULL);
    } else if (node == ROOT_NODE && nodes_get(&fs->tree.nodes, node, &place) == 0) {
        /* Whoever looks at mount points may do so, from any PID namespace. */
        struct stat status = attributes(fs, &place, NULL, 0);
        fuse_reply_attr(request, &status, 0);
    } else if (call_begin(&call, request, node)) {
        if (call.target.number)
            measure_named_file(&call);
        else if (place_type(&call.target.location.place) == S_IFLNK)
            call_run(&call, class_of_link(&call), answer_link_getattr);
        else
            call_run(&call, class_of_check(&call, CALL_SLOW), answer_getattr);
    }
}

/* Truncating a file that takes writes, as a shell's `>` does, changes nothing. */
static int answer_setattr(struct call *call)
{
    int result = check_target(call, W_OK);
    return result < 0 ? result : reply_attributes(call, NOMINAL_SIZE);
}

void on_setattr(fuse_req_t request, fuse_ino_t node, struct stat *wanted, int which,
                struct fuse_file_info *info)
{
    (void)wanted, (void)info;
    struct call call;
    if (which & (FUSE_SET_ATTR_MODE | FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID))
        fuse_reply_err(request, EPERM);
    else if (call_begin(&call, request, node))
        call_run(&call, class_of_check(&call, CALL_URGENT), answer_setattr);
}

static int answer_access(struct call *call)
{
    call_finish(call, check_target(call, call->flags));
    return 0;
}

void on_access(fuse_req_t request, fuse_ino_t node, int mask)
{
    struct call call;
    if (!call_begin(&call, request, node))
        return;
    call.flags = mask;
    call_run(&call, class_of_check(&call, CALL_SLOW), answer_access);
}

static int answer_readlink(struct call *call)
{
    char target[NAME_SIZE];
    int result =
        tree_read_link(call->fs->model, &call->target.location, &call->target.reader, target);
    fuse_req_t request = result == 0 ? call_claim(call) : NULL;
    if (request)
        fuse_reply_readlink(request, target);
    return result;
}

void on_readlink(fuse_req_t request, fuse_ino_t node)
{
    struct call call;
    if (call_begin(&call, request, node))
        call_run(&call, class_of_link(&call), answer_readlink);
}
