#include "fs/fuse/pollers.h"

#include <linux/fuse.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "fs/fuse/growth.h"
#include "profilefs/base/status.h"
#include "profilefs/cluster/events.h"
#include "profilefs/cluster/feeds.h"

static void report(const struct pollers *pollers)
{
    status_set("event_pollers", "%zu", pollers->list.count);
}

int pollers_add(struct filesystem *fs, uint64_t handle, tenant_id payer)
{
    struct pollers *pollers = &fs->pollers;
    if (index_get(&pollers->places, handle))
        return 0;
    if (LIST_APPEND(&pollers->list, (struct poller){handle, payer}) < 0)
        return -ENOMEM;
    if (index_set(&pollers->places, handle, pollers->list.count) < 0) {
        pollers->list.count--;
        return -ENOMEM;
    }
    report(pollers);
    events_wake(fs->model); /* an event may have come since its look */
    return 0;
}

void pollers_remove(struct pollers *pollers, uint64_t handle)
{
    uint64_t place = index_get(&pollers->places, handle);
    if (!place)
        return;
    struct poller last = pollers->list.items[--pollers->list.count];
    pollers->list.items[place - 1] = last;
    index_set(&pollers->places, last.handle, place);
    index_set(&pollers->places, handle, 0);
    report(pollers);
}

/* libfuse can do this only with a struct of its own, which would not outlive the worker. */
static void notify(struct filesystem *fs, uint64_t poll_key)
{
    struct {
        struct fuse_out_header header;
        struct fuse_notify_poll_wakeup_out wakeup;
    } notice = {{.len = sizeof(notice), .error = FUSE_NOTIFY_POLL}, {poll_key}};
    if (write(fuse_session_fd(fs->session), &notice, sizeof(notice)) < 0 && errno != ENODEV &&
        errno != ENOENT)
        log_line("cannot wake a poll: %s", strerror(errno));
}

/* From the end, so that a removal meanwhile makes one be seen twice, and none be missed. */
static bool take_next(struct filesystem *fs, size_t *place, struct poller *poller,
                      struct growth *head, struct event_bookmark *bookmark)
{
    LOCKED(&fs->pollers.lock);
    *place = MIN(*place, fs->pollers.list.count);
    if (*place == 0)
        return false;
    *poller = fs->pollers.list.items[--*place];
    const struct growth *growth = growth_of(&fs->handles, poller->handle);
    *head = *growth;
    memcpy(bookmark, growth->rest, sizeof(*bookmark));
    return true;
}

/* So that a quiet subject's reader never needs the store to learn that it has missed nothing. */
static void move_cursor(struct filesystem *fs, uint64_t handle, uint64_t from, uint64_t to)
{
    LOCKED(&fs->pollers.lock);
    struct growth *growth = growth_of(&fs->handles, handle);
    struct event_bookmark *bookmark = growth ? (void *)growth->rest : NULL;
    if (bookmark && bookmark->cursor == from)
        bookmark->cursor = to;
}

static uint64_t wake_pollers(void *context)
{
    struct filesystem *fs = context;
    uint64_t wait_ns = UINT64_MAX;
    struct poller poller;
    struct growth head;
    struct event_bookmark bookmark;
    for (size_t place = SIZE_MAX; take_next(fs, &place, &poller, &head, &bookmark);) {
        uint64_t cursor = bookmark.cursor;
        feeds_act_for(poller.payer);
        if (events_may_have_come(fs->model, &bookmark, &wait_ns) || head.position < head.size)
            notify(fs, head.poll_key);
        if (bookmark.cursor != cursor)
            move_cursor(fs, poller.handle, cursor, bookmark.cursor);
    }
    return wait_ns;
}

static void take_over(struct filesystem *fs)
{
    LOCKED(&fs->pollers.lock);
    struct call call = {.fs = fs};
    struct progress progress;
    for (uint32_t slot = 0; (call.handle = handle_next(&fs->handles, &slot));) {
        if (handle_get(&fs->handles, call.handle, &call.target, &progress) < 0)
            continue;
        const struct file *file = files_by_number(call.target.number);
        const struct growth *growth =
            file && file->grows ? growth_of(&fs->handles, call.handle) : NULL;
        if (growth && growth->poll_key)
            pollers_add(fs, call.handle, call_payer(&call));
    }
    report(&fs->pollers);
}

void pollers_start(struct filesystem *fs)
{
    take_over(fs);
    events_listen(fs->model, LISTENER_FOLLOWERS, wake_pollers, fs);
}

void pollers_stop(struct filesystem *fs)
{
    events_listen(fs->model, LISTENER_FOLLOWERS, NULL, NULL);
    LIST_FREE(&fs->pollers.list);
    index_free(&fs->pollers.places);
}
