/*
 * Opening and reading. A read from the start takes a snapshot, and later reads are served from it.
 * A reader that asks for the size first has the snapshot taken then, and held for its next read.
 */
#include <sys/param.h>
#include <unistd.h>

#include "fs/fuse/operations.h"
#include "fs/fuse/view.h"

/*
 * How long a snapshot waits for its read. For any reader that is as long as it took to make, within
 * these bounds, so that a slow file is made once. One that relies on its size gets longer.
 */
#define LEAST_FRESH_NS (10 * NS_PER_MS)
#define MOST_FRESH_NS NS_PER_SECOND
#define HOLD_NS (2 * NS_PER_SECOND)

/* A read of this much may be the first piece of a longer one, which the kernel has split. */
#define PIECE_BYTES ((size_t)120 * 1024)

/* After seeking to the end, tail reads back to the start, and may then start again. */
#define HOLDS_AFTER_SEEK 2

/* Whether what is read may name processes, which not every reader sees or numbers alike. */
static bool needs_details(const struct open_info *target)
{
    const struct place *place = &target->location.place;
    const struct file *file = files_by_number(target->number);
    if (target->reader.role == READER_SEES_ALL &&
        !(place->under_self && target->reader.private_pids))
        return false;
    if (place->subject.kind == SUBJECT_TASK || place->members == SUBJECT_TASK)
        return true;
    return file && !file->write && (file->form == FORM_TABLE || file->form == FORM_DOCUMENT);
}

static int access_mask(int flags)
{
    int mode = flags & O_ACCMODE;
    return (mode == O_WRONLY ? 0 : R_OK) | (mode != O_RDONLY || (flags & O_TRUNC) ? W_OK : 0);
}

static int answer_open(struct call *call)
{
    struct open_info *target = &call->target;
    int result = needs_details(target) ? reader_load_details(&target->reader) : 0;
    if (result == 0)
        result = check_target(call, access_mask(call->flags));
    if (result < 0)
        return result;

    const struct file *file = files_by_number(target->number);
    target->writable = file && file->write;
    target->own_node = file && !file->small && !file->write;
    struct fuse_file_info info = {.direct_io = file != NULL, .keep_cache = file != NULL};
    result = handle_open(&call->fs->handles, target, call->id, call->resent, &info.fh);
    if (result < 0)
        return result;
    fuse_req_t request = call_claim(call);
    if (!request || fuse_reply_open(request, &info) != 0)
        handle_close(&call->fs->handles, info.fh);
    return 0;
}

void on_open(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info)
{
    struct call call;
    if (!call_begin(&call, request, node))
        return;
    call.flags = info->flags;
    bool quick = tree_is_quick(call.fs->model, &call.target.location.place.subject) &&
                 !needs_details(&call.target);
    call_run(&call, quick ? CALL_QUICK : CALL_SLOW, answer_open);
}

static enum call_class class_of_render(const struct call *call)
{
    const struct open_info *target = &call->target;
    const struct place *place = &target->location.place;
    const struct file *file = files_by_number(target->number);
    if (!file)
        return place->kind == PLACE_COLLECTION || !tree_is_quick(call->fs->model, &place->subject)
                   ? CALL_URGENT
                   : CALL_QUICK;
    if (file->write || (!file->slow && tree_is_quick(call->fs->model, &place->subject)))
        return CALL_QUICK;
    return place->kind == PLACE_ROOT ? CALL_BULK : CALL_SLOW;
}

static int render(struct call *call, struct buffer *out)
{
    struct open_info *target = &call->target;
    const struct place *place = &target->location.place;
    if (target->writable)
        return writes_render(call, out);

    /* A task can change hands, as by executing a set-user-ID program, and so can a name. */
    if (!target->number ||
        (target->reader.role == READER_CONFINED && !target->location.follows_reader) ||
        (place->subject.kind == SUBJECT_TASK && target->reader.role != READER_SEES_ALL)) {
        int result = check_target(call, R_OK);
        if (result < 0)
            return result;
    }
    if (!target->number) {
        int result = tree_list(call->fs->model, &target->location, &target->reader, out);
        return result == 0 && out->failed ? -ENOMEM : result;
    }

    struct reader_view view;
    struct file_request request = {
        .model = call->fs->model,
        .subject = &place->subject,
        .view = view_of(call->fs->model, &target->reader, place->under_self, &view),
        .thread = target->reader.thread,
        .uid = target->reader.uid,
    };
    const struct file *file = files_by_number(target->number);
    return file ? files_render(file, &request, out) : -ENOENT;
}

/* After the deadline the reader has moved on, and may be in the middle of a newer snapshot. */
static int save_snapshot(struct call *call, const struct buffer *content, struct progress progress)
{
    return call->request ? handle_set_snapshot(&call->fs->handles, call->handle, content, progress)
                         : -ETIMEDOUT;
}

static int answer_fresh_read(struct call *call)
{
    /* Writes move the offset, so what is read after one starts wherever it is asked for. */
    struct progress progress = {.base = call->target.writable ? call->offset : 0, .read = true};
    CLEANUP(buffer_free) struct buffer content = {0};
    int result = render(call, &content);
    progress.unfinished = call->offset - progress.base + call->size < content.length;
    int kept = save_snapshot(call, result < 0 ? NULL : &content, progress);
    if (result < 0 || kept < 0)
        return result < 0 ? result : kept;

    uint64_t start = call->offset - progress.base;
    size_t left = start < content.length ? content.length - start : 0;
    fuse_req_t request = call_claim(call);
    if (request)
        fuse_reply_buf(request, left ? content.data + start : NULL,
                       left < call->size ? left : call->size);
    return 0;
}

static bool is_fresh(const struct progress *progress)
{
    return progress->holds && !progress->read && boot_ns() - progress->used_ns < progress->fresh_ns;
}

/* Most programs call fstat first, but only one that reads just that much relies on the size. */
static bool is_held(const struct progress *progress, size_t size)
{
    bool relied_on = progress->sought ? !progress->read || size <= progress->length
                                      : size == progress->length ||
                                            (size >= PIECE_BYTES && size < progress->length);
    return is_fresh(progress) ||
           (relied_on && progress->holds && boot_ns() - progress->used_ns < HOLD_NS);
}

void on_read(fuse_req_t request, fuse_ino_t node, size_t size, off_t offset,
             struct fuse_file_info *info)
{
    /* Only the page cache reads with no lock owner, and pages are shared between readers. */
    if (node_file_number(node) && !info->lock_owner) {
        fuse_reply_err(request, EINVAL);
        return;
    }
    struct call call;
    struct progress progress;
    if (!call_resume(&call, request, info->fh, &progress))
        return;
    call.offset = (uint64_t)offset;
    call.size = size;

    if (progress.error && is_fresh(&progress)) {
        handle_set_snapshot(&call.fs->handles, call.handle, NULL, progress);
        call_finish(&call, progress.error);
        return;
    }
    /* The worker that died may have used up the hold for this very request. */
    bool held = is_held(&progress, size) || progress.held_for == call.id;
    if (!progress.error && (offset > 0 || held)) {
        CLEANUP(buffer_free) struct buffer part = {0};
        if (handle_read_snapshot(&call.fs->handles, call.handle, call.id, call.offset, size,
                                 &part) == 0) {
            fuse_reply_buf(request, part.data, part.length);
            return;
        }
        if (part.failed) {
            call_finish(&call, -ENOMEM);
            return;
        }
    }
    call_run(&call, class_of_render(&call), answer_fresh_read);
}

static struct progress held_progress(const struct call *call, int error)
{
    uint64_t took_ns = boot_ns() - call->began_ns;
    return (struct progress){
        .holds = call->seeking ? HOLDS_AFTER_SEEK : 1,
        .fresh_ns = (uint32_t)MIN(MAX(took_ns, LEAST_FRESH_NS), MOST_FRESH_NS),
        .error = error,
        .sought = call->seeking,
    };
}

/* A file that cannot be rendered has the nominal size, and the read that follows says why. */
static int answer_fresh_size(struct call *call)
{
    CLEANUP(buffer_free) struct buffer content = {0};
    int result = render(call, &content);
    if (result < 0)
        content.length = 0;
    return reply_attributes(
        call, save_snapshot(call, &content, held_progress(call, result)) < 0 ? 0 : content.length);
}

/* Saves the timeout, or a reader that ignores a failed fstat would wait as long again. */
static void expire_fresh_size(const struct call *call)
{
    handle_set_snapshot(&call->fs->handles, call->handle, &(struct buffer){0},
                        held_progress(call, -ETIMEDOUT));
}

void measure_open_file(fuse_req_t request, uint64_t handle, bool seeking)
{
    struct call call;
    struct progress progress;
    if (!call_resume(&call, request, handle, &progress))
        return;
    call.seeking = seeking;

    if (!call.target.own_node || (progress.read && (!seeking || progress.unfinished))) {
        /* In the middle of a read, as fstat may always be, the snapshot is left alone. */
        call_finish(&call, reply_attributes(&call, call.target.own_node ? progress.length : 0));
    } else if (is_fresh(&progress)) {
        if (seeking)
            handle_note_seek(&call.fs->handles, handle, HOLDS_AFTER_SEEK);
        call_finish(&call, reply_attributes(&call, progress.length));
    } else {
        call.began_ns = boot_ns();
        call.expire = expire_fresh_size;
        call_run(&call, class_of_render(&call), answer_fresh_size);
    }
}

void on_release(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info)
{
    (void)node;
    struct call call;
    struct progress progress;
    if (!call_resume(&call, request, info->fh, &progress))
        return;
    if (call.target.writable)
        writes_close(&call);
    handle_close(&call.fs->handles, call.handle);
    call_finish(&call, 0);
}
