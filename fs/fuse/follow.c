/*
 * Reading a file that grows, as a log does. It looks for more whenever its reader asks at the end:
 * by a read, an fstat, a seek or a poll. None of those ever waits for an event.
 */
#include <poll.h>
#include <string.h>
#include <sys/param.h>

#include "fs/fuse/growth.h"
#include "fs/fuse/operations.h"
#include "fs/fuse/pollers.h"
#include "profilefs/cluster/events.h"

/* As for any regular file, and for PSI's. */
#define ALWAYS_READY (POLLIN | POLLOUT | POLLRDNORM | POLLWRNORM)

#define FOLLOWING(call) LOCKED(&(call)->fs->pollers.lock)

static struct growth *growth_for(const struct call *call)
{
    return growth_of(&call->fs->handles, call->handle);
}

/* All zeroes if there is none. `bookmark` is optional. */
static struct growth copy_head(const struct call *call, struct buffer *bookmark)
{
    FOLLOWING(call);
    const struct growth *growth = growth_for(call);
    if (growth && bookmark)
        buffer_append(bookmark, growth->rest, growth->bookmark_length);
    return growth ? *growth : (struct growth){0};
}

int follow_render(struct call *call, struct buffer *snapshot)
{
    CLEANUP(buffer_free) struct buffer bookmark = {0};
    CLEANUP(buffer_free) struct buffer text = {0};
    copy_head(call, &bookmark);
    if (bookmark.failed)
        return -ENOMEM;
    if (bookmark.length)
        event_bookmark_rewind(&bookmark);
    int result = (bookmark.length ? render_file : render_checked)(call, &bookmark, &text);
    if (result == 0)
        growth_pack(&bookmark, &text, snapshot);
    return result ?: snapshot->failed ? -ENOMEM : 0;
}

size_t follow_size(const struct buffer *snapshot)
{
    return snapshot->length ? ((const struct growth *)(void *)snapshot->data)->size : 0;
}

static int take_first(struct call *call)
{
    CLEANUP(buffer_free) struct buffer snapshot = {0};
    int result = follow_render(call, &snapshot);
    FOLLOWING(call);
    if (result < 0 || growth_for(call))
        return result;
    return call_is_wanted(call) ? growth_replace(&call->fs->handles, call->handle, &snapshot)
                                : -ETIMEDOUT;
}

/* Appends what is new. With `may_drop`, a reader who is at the end has no more use for the rest. */
static int catch_up(struct call *call, bool may_drop)
{
    CLEANUP(buffer_free) struct buffer bookmark = {0};
    CLEANUP(buffer_free) struct buffer text = {0};
    struct growth before = copy_head(call, &bookmark);
    if (!before.size)
        return take_first(call);
    int result = bookmark.failed ? -ENOMEM : render_file(call, &bookmark, &text);
    if (result < 0)
        return result;

    FOLLOWING(call);
    const struct growth *now = growth_for(call);
    if (!now || now->size != before.size || now->checksum != before.checksum)
        return 0; /* another call has done it */
    return growth_extend(&call->fs->handles, call->handle, &bookmark, &text,
                         may_drop && now->position >= now->size);
}

/* Before the reply, since a poll may come at once. False if those bytes are not held. */
static bool take_part(const struct call *call, const struct growth *from, struct buffer *part)
{
    struct growth *kept = growth_for(call);
    from = from ?: kept;
    if (!from || call->offset < from->base)
        return false;
    size_t length = MIN(call->size, from->size - MIN(call->offset, from->size));
    if (length)
        buffer_append(part, growth_bytes(from) + (call->offset - from->base), length);
    if (kept && call_is_wanted(call))
        kept->position = MIN(call->offset + length, from->size);
    return true;
}

static int reply_part(struct call *call, const struct buffer *part)
{
    fuse_req_t request = part->failed ? NULL : call_claim(call);
    if (request)
        fuse_reply_buf(request, part->data, part->length);
    return part->failed ? -ENOMEM : 0;
}

/* Once old events have gone, an offset would fall elsewhere, so only the start can be read again.
 */
static int read_from_whole(struct call *call, struct buffer *snapshot, struct buffer *part)
{
    FOLLOWING(call);
    const struct growth *whole = (void *)snapshot->data, *earlier = growth_for(call);
    if (!call_is_wanted(call))
        return -ETIMEDOUT;
    if (call->offset > 0 && earlier && !growth_continues(whole, earlier))
        return -ESTALE;
    int result = growth_replace(&call->fs->handles, call->handle, snapshot);
    take_part(call, whole, part);
    return result;
}

static int answer_from_whole(struct call *call)
{
    CLEANUP(buffer_free) struct buffer snapshot = {0};
    CLEANUP(buffer_free) struct buffer part = {0};
    return follow_render(call, &snapshot) ?: read_from_whole(call, &snapshot, &part)
                                          ?: reply_part(call, &part);
}

static bool take_held_part(const struct call *call, struct buffer *part)
{
    FOLLOWING(call);
    return take_part(call, NULL, part);
}

static int answer_at_end(struct call *call)
{
    CLEANUP(buffer_free) struct buffer part = {0};
    int result = catch_up(call, call->offset >= copy_head(call, NULL).size);
    if (result < 0)
        return result;
    if (take_held_part(call, &part))
        return reply_part(call, &part);
    return may_wait() ? answer_from_whole(call) : -EAGAIN;
}

static enum call_class class_of_look(const struct call *call)
{
    FOLLOWING(call);
    const struct growth *growth = growth_for(call);
    bool quick = growth && events_are_at_hand(call->fs->model, (const void *)growth->rest);
    return quick ? CALL_QUICK : CALL_RENDER;
}

/* The whole of the root's file grows with the machine. */
static enum call_class class_for(const struct call *call, const struct growth *head)
{
    return head->size ? class_of_look(call) : class_of_render(call);
}

void follow_read(struct call *call)
{
    CLEANUP(buffer_free) struct buffer snapshot = {0};
    CLEANUP(buffer_free) struct buffer part = {0};
    struct growth head = copy_head(call, NULL);
    int result = 0;
    /* A reader that goes back to the start wants the file as it is now. */
    bool at_end = call->offset >= head.size || (call->offset == 0 && head.position > 0);
    if (!head.size && take_offer(call, 0, &snapshot, &result))
        result = result ?: read_from_whole(call, &snapshot, &part) ?: reply_part(call, &part);
    else if (head.size && at_end && call->offset >= head.base)
        call_run(call, class_of_look(call), answer_at_end);
    else if (take_held_part(call, &part))
        result = reply_part(call, &part);
    else
        call_run(call, class_of_render(call), answer_from_whole);
    if (result < 0)
        call_finish(call, result);
}

static uint64_t note_size_asked(const struct call *call)
{
    FOLLOWING(call);
    struct growth *growth = growth_for(call);
    if (growth && call->seeking && call_is_wanted(call))
        growth->position = growth->size;
    return growth ? growth->size : 0;
}

/* tail gives up a file whose fstat fails, so after a failure it has just not grown. */
static int answer_size(struct call *call)
{
    int result = catch_up(call, !call->seeking);
    uint64_t size = note_size_asked(call);
    return !size && call->seeking ? result : reply_attributes(call, size);
}

void follow_measure(struct call *call)
{
    struct offers *offers = &call->fs->offers;
    struct growth head = copy_head(call, NULL);
    struct stated stated;
    /* An archiver checks that it is as its stat said. A follower must never see it shrink. */
    if (!call->seeking && offers_is_tied(offers, call->handle) &&
        offers_repeat(offers, &call->target, call->handle, &stated) && stated.size >= head.size) {
        call_finish(call, reply_stated(call, stated));
        return;
    }
    if (head.size && head.position >= head.size)
        offers_note_follower(offers, &call->target);
    if (head.size && !call->seeking)
        allow_reply_of_size(call, head.size);
    call_run(call, class_for(call, &head), answer_size);
}

static int answer_poll(struct call *call)
{
    int result = catch_up(call, true);
    unsigned ready = ALWAYS_READY;
    {
        FOLLOWING(call);
        struct growth *growth = growth_for(call);
        if (growth && call->poll_key) {
            growth->poll_key = call->poll_key;
            result = pollers_add(call->fs, call->handle, call_payer(call)) ?: result;
        }
        if (growth && growth->position < growth->size)
            ready |= POLLPRI;
        else if (result < 0)
            ready |= POLLPRI | POLLERR;
    }
    fuse_req_t request = call_claim(call);
    if (request)
        fuse_reply_poll(request, ready);
    return 0;
}

/* Any file is answered, as ENOSYS would end the kernel's asking for the whole mount. */
void on_poll(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info,
             struct fuse_pollhandle *waiter)
{
    fuse_pollhandle_destroy(waiter);
    const struct file *file = files_by_number(node_file_number(node));
    struct call call;
    struct progress progress;
    if (!file || !file->grows || !(info->poll_events & POLLPRI)) {
        fuse_reply_poll(request, ALWAYS_READY);
    } else if (call_resume(&call, request, info->fh, &progress)) {
        struct growth head = copy_head(&call, NULL);
        call_run(&call, class_for(&call, &head), answer_poll);
    }
}
