/*
 * Opening and reading. A read from the start takes a snapshot, and later reads are served from it.
 * A reader that asks for the size first has the snapshot taken then, and held for its next read:
 * by the open file if that has a node to itself, and otherwise as an offer.
 */
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "fs/fuse/operations.h"
#include "fs/fuse/stacks.h"
#include "fs/fuse/view.h"

/*
 * How long a snapshot waits for its read. For any reader that is as long as it took to make, within
 * these bounds, so that a slow file is made once. One that relies on its size gets longer.
 */
#define LEAST_FRESH_NS (10 * NS_PER_MS)
#define MOST_FRESH_NS NS_PER_SECOND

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
    return file && !file->write &&
           (file->form == FORM_TABLE || file->form == FORM_DOCUMENT ||
            subject_is_past(&place->subject));
}

static bool is_of_stacks(const struct open_info *target)
{
    return target->number && target->location.directories & IN_STACKS;
}

static int access_mask(int flags)
{
    int mode = flags & O_ACCMODE;
    return (mode == O_WRONLY ? 0 : R_OK) | (mode != O_RDONLY || (flags & O_TRUNC) ? W_OK : 0);
}

static int check_open(struct call *call, int mask)
{
    int result = needs_details(&call->target) ? reader_load_details(&call->target.reader) : 0;
    return result ?: check_target(call, mask);
}

static void close_handle(struct call *call, uint64_t handle)
{
    offers_close(&call->fs->offers, &call->target, handle);
    handle_close(&call->fs->handles, handle);
}

static int answer_open(struct call *call)
{
    struct open_info *target = &call->target;
    int result = check_open(call, access_mask(call->flags));
    if (result < 0)
        return result;

    const struct file *file = files_by_number(target->number);
    target->writable = file && file->write;
    target->own_node = file && !file->small && !file->write;
    struct fuse_file_info info = {.direct_io = file != NULL, .keep_cache = file != NULL};
    result = handle_open(&call->fs->handles, target, call->id, call->resent, &info.fh);
    if (result < 0)
        return result;
    /* An archiver leaves out what it cannot open, but pads what it cannot read. */
    result = offers_open(&call->fs->offers, target, info.fh);
    fuse_req_t request = result == 0 ? call_claim(call) : NULL;
    if (request)
        handle_set_held(&call->fs->handles, info.fh, true);
    if (!request || fuse_reply_open(request, &info) != 0)
        close_handle(call, info.fh);
    return result;
}

void on_open(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info)
{
    struct call call;
    if (!call_begin(&call, request, node))
        return;
    call.flags = info->flags;
    if (is_of_stacks(&call.target)) {
        stacks_open(&call);
        return;
    }
    bool quick = tree_is_quick(call.fs->model, &call.target.location.place.subject) &&
                 !needs_details(&call.target);
    call_run(&call, quick ? CALL_QUICK : CALL_SLOW, answer_open);
}

enum call_class class_of_render(const struct call *call)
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
    return place->kind == PLACE_ROOT ? CALL_BULK : CALL_RENDER;
}

int render_file(struct call *call, struct buffer *bookmark, struct buffer *out)
{
    struct open_info *target = &call->target;
    const struct place *place = &target->location.place;
    struct reader_view view;
    struct file_request request = {
        .model = call->fs->model,
        .subject = &place->subject,
        .view = view_of(call->fs->model, &target->reader, place->under_self, &view),
        .thread = target->reader.thread,
        .uid = target->reader.uid,
        .bookmark = bookmark,
    };
    const struct file *file = files_by_number(target->number);
    return file ? files_render(file, &request, out) : -ENOENT;
}

int render_checked(struct call *call, struct buffer *bookmark, struct buffer *out)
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

    return render_file(call, bookmark, out);
}

static bool grows(const struct call *call)
{
    const struct file *file = files_by_number(call->target.number);
    return file && file->grows;
}

static int render(struct call *call, struct buffer *out)
{
    return grows(call) ? follow_render(call, out) : render_checked(call, NULL, out);
}

/* After the deadline the reader has moved on, and may be in the middle of a newer snapshot. */
static int save_snapshot(struct call *call, const struct buffer *content, struct progress progress)
{
    return call_is_wanted(call)
               ? handle_set_snapshot(&call->fs->handles, call->handle, content, progress)
               : -ETIMEDOUT;
}

/* Answers a read with a new snapshot, or with `result` if that is an error. */
static int reply_snapshot(struct call *call, int result, const struct buffer *content)
{
    /* Writes move the offset, so what is read after one starts wherever it is asked for. */
    struct progress progress = {.base = call->target.writable ? call->offset : 0, .read = true};
    progress.unfinished = call->offset - progress.base + call->size < content->length;
    int kept = save_snapshot(call, result < 0 ? NULL : content, progress);
    if (result < 0 || kept < 0)
        return result < 0 ? result : kept;

    uint64_t start = call->offset - progress.base;
    size_t left = start < content->length ? content->length - start : 0;
    fuse_req_t request = call_claim(call);
    if (request)
        fuse_reply_buf(request, left ? content->data + start : NULL,
                       left < call->size ? left : call->size);
    return 0;
}

static int answer_fresh_read(struct call *call)
{
    CLEANUP(buffer_free) struct buffer content = {0};
    return reply_snapshot(call, render(call, &content), &content);
}

bool take_offer(struct call *call, uint64_t last_read_ns, struct buffer *content, int *error)
{
    struct open_info target = call->target;
    target.reader.thread = fuse_req_ctx(call->request)->pid;
    struct offer_read read = {call->handle, last_read_ns, call->size};
    return offers_take(&call->fs->offers, &target, &read, content, error);
}

/* False unless an offer has answered it. A size that the open file itself gave comes first. */
static bool read_offer(struct call *call, const struct progress *progress)
{
    if (!call->target.number || (progress->read ? call->offset > 0 : progress->holds > 0))
        return false;
    CLEANUP(buffer_free) struct buffer content = {0};
    int error;
    if (!take_offer(call, progress->used_ns, &content, &error))
        return false;
    call_finish(call, reply_snapshot(call, error, &content));
    return true;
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
    if (is_of_stacks(&call.target)) {
        stacks_read(&call);
        return;
    }

    if (grows(&call)) {
        follow_read(&call);
        return;
    }
    if (read_offer(&call, &progress))
        return;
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

/*
 * A value that cannot be measured is empty. After any other failure a file has the nominal size,
 * and the open or read that follows says why.
 */
static struct stated stated_now(size_t length, int error)
{
    struct stated stated = {.size = error && error != -ENODATA ? NOMINAL_SIZE : length};
    clock_gettime(CLOCK_REALTIME, &stated.time);
    return stated;
}

static int reply_size(struct call *call, size_t length, int error)
{
    return length || call->seeking ? reply_attributes(call, length)
                                   : reply_stated(call, stated_now(length, error));
}

static int answer_fresh_size(struct call *call)
{
    CLEANUP(buffer_free) struct buffer content = {0};
    int result = render(call, &content);
    if (result < 0)
        content.length = 0;
    if (save_snapshot(call, &content, held_progress(call, result)) < 0)
        return reply_attributes(call, 0);
    return reply_size(call, content.length, result);
}

static int answer_offer(struct call *call)
{
    struct offers *offers = &call->fs->offers;
    if (!call->handle && check_open(call, R_OK) < 0) {
        offers_refund(offers, &call->target);
        return answer_getattr(call);
    }
    CLEANUP(buffer_free) struct buffer content = {0};
    int result = render(call, &content);
    if (result < 0)
        buffer_free(&content);
    struct progress progress = held_progress(call, result);
    struct stated stated = stated_now(grows(call) ? follow_size(&content) : content.length, result);
    /* zip, which lists files first, reads even an empty one, and aborts if that fails. */
    if (result == -ENODATA && offers_has_listed(offers, &call->target) &&
        !handle_of_thread(&call->fs->handles, &call->target))
        stated.size = NOMINAL_SIZE;
    if (!call_is_wanted(call) || !offers_add(offers, &call->target, &content, &progress, stated))
        return reply_attributes(call, 0);
    return reply_stated(call, stated);
}

/* False if the caller has not earned one. */
static bool make_offer(struct call *call)
{
    if (!offers_charge(&call->fs->offers, &call->target))
        return false;
    enum call_class class = class_of_render(call);
    if (class != CALL_QUICK && !call->handle)
        allow_nominal_reply(call);
    call->began_ns = boot_ns();
    call_run(call, class == CALL_QUICK && needs_details(&call->target) ? CALL_SLOW : class,
             answer_offer);
    return true;
}

static bool repeat_offer(struct call *call)
{
    struct stated stated;
    if (!offers_repeat(&call->fs->offers, &call->target, call->handle, &stated))
        return false;
    call_finish(call, reply_stated(call, stated));
    return true;
}

/* fstat names no handle, so it is told from stat by whether the thread has the node open. */
static bool wants_offer(struct call *call)
{
    const struct file *file = files_by_number(call->target.number);
    if (!file || file->write || is_of_stacks(&call->target))
        return false;
    uint64_t handle = handle_of_thread(&call->fs->handles, &call->target);
    struct open_info info;
    struct progress progress;
    if (!handle || handle_get(&call->fs->handles, handle, &info, &progress) < 0)
        return true;
    return offers_cover(&call->fs->offers, &info, handle);
}

void measure_named_file(struct call *call)
{
    if (!repeat_offer(call) && !(wants_offer(call) && make_offer(call)))
        call_run(call, class_of_check(call, CALL_SLOW), answer_getattr);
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
    if (is_of_stacks(&call.target)) { /* its snapshot never changes */
        call_finish(&call, progress.used_ns ? reply_size(&call, progress.length, 0)
                                            : reply_attributes(&call, 0));
        return;
    }
    if (grows(&call)) {
        follow_measure(&call);
        return;
    }
    if (!seeking && !progress.sought &&
        (repeat_offer(&call) ||
         (!progress.used_ns && offers_cover(&call.fs->offers, &call.target, handle) &&
          make_offer(&call))))
        return;

    if (!call.target.own_node || (progress.read && (!seeking || progress.unfinished))) {
        /* In the middle of a read, as fstat may always be, the snapshot is left alone. */
        call_finish(&call, reply_attributes(&call, call.target.own_node ? progress.length : 0));
    } else if (is_fresh(&progress)) {
        if (seeking)
            handle_note_seek(&call.fs->handles, handle, HOLDS_AFTER_SEEK);
        call_finish(&call, reply_size(&call, progress.length, progress.error));
    } else {
        call.began_ns = boot_ns();
        call.expire = expire_fresh_size;
        call_run(&call, class_of_render(&call), answer_fresh_size);
    }
}
