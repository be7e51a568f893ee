#include "fs/fuse/stacks.h"

#include <utlist.h>

#include "fs/fuse/access.h"
#include "fs/fuse/operations.h"
#include "fs/fuse/view.h"
#include "profilefs/stacks/recordings.h"

#define CALLS_PER_TENANT 256

enum whereabouts {
    AT_RECORDING, /* the call waits here, with its request */
    AT_POOL,
    AT_REST, /* an open file that has yet to be read */
};

/* A user of a recording. Whoever takes it out of the list has it to themselves. */
struct stack_call {
    struct call call;
    struct recording *recording;
    enum whereabouts whereabouts;
    int awaited; /* a recording_stage */
    struct stack_call *prev, *next;
};

static void discard(struct stack_call **own)
{
    if (*own && (*own)->recording)
        recording_leave((*own)->recording);
    free(*own);
}

/* An open file goes by its handle, and a call by its request. */
static struct stack_call *take(struct filesystem *fs, enum whereabouts whereabouts, uint64_t id)
{
    LOCKED(&fs->stacks.lock);
    struct stack_call *own;
    DL_FOREACH(fs->stacks.list, own) {
        if (own->whereabouts == whereabouts &&
            (whereabouts == AT_REST ? own->call.handle : own->call.id) == id) {
            DL_DELETE(fs->stacks.list, own);
            break;
        }
    }
    return own;
}

static void put(struct stack_call *own, enum whereabouts whereabouts)
{
    struct stack_calls *calls = &own->call.fs->stacks;
    LOCKED(&calls->lock);
    own->whereabouts = whereabouts;
    DL_APPEND(calls->list, own);
}

static void abandon(const struct call *call)
{
    discard(&(struct stack_call *){take(call->fs, AT_POOL, call->id)});
}

static int take_snapshot(struct call *call, const struct recording *recording)
{
    struct open_info *target = &call->target;
    struct reader_view view;
    struct file_request request = {
        .model = call->fs->model,
        .subject = &target->location.place.subject,
        .view = view_of(call->fs->model, &target->reader, false, &view),
        .stacks = recording_stacks(recording),
        .shows_kernel = target->reader.role == READER_SEES_ALL && target->reader.uid == 0,
    };
    CLEANUP(buffer_free) struct buffer content = {0};
    const struct file *file = files_by_number(target->number);
    int result = file->render(file, &request, &content) ?: (content.failed ? -ENOMEM : 0);
    return result
               ?: handle_set_snapshot(&call->fs->handles, call->handle, &content,
                                      (struct progress){0});
}

static int reply_part(struct call *call)
{
    CLEANUP(buffer_free) struct buffer part = {0};
    int result = handle_read_snapshot(&call->fs->handles, call->handle, call->id, call->offset,
                                      call->size, &part);
    fuse_req_t request = result == 0 ? call_claim(call) : NULL;
    if (request)
        fuse_reply_buf(request, part.data, part.length);
    return result;
}

static int finish_read(struct call *call)
{
    CLEANUP(discard) struct stack_call *own = take(call->fs, AT_POOL, call->id);
    return own ? take_snapshot(call, own->recording) ?: reply_part(call) : -EINTR;
}

static int finish_open(struct call *call)
{
    CLEANUP(discard) struct stack_call *own = take(call->fs, AT_POOL, call->id);
    if (!own)
        return -EINTR;
    struct handles *handles = &call->fs->handles;
    call->target.own_node = true;
    int result = handle_open(handles, &call->target, call->id, call->resent, &call->handle);
    if (result < 0)
        return result;
    if (own->awaited == RECORDING_FINISHED) {
        result = take_snapshot(call, own->recording);
    } else {
        own->call.handle = call->handle;
        put(own, AT_REST);
        own = NULL;
    }
    fuse_req_t request = result == 0 ? call_claim(call) : NULL;
    if (request)
        handle_set_held(handles, call->handle, true);
    struct fuse_file_info info = {.fh = call->handle, .direct_io = true, .keep_cache = true};
    if (!request || fuse_reply_open(request, &info) != 0) {
        stacks_release(call);
        handle_close(handles, call->handle);
    }
    return result;
}

static bool was_interrupted(const struct stack_calls *calls, uint64_t id)
{
    for (size_t i = 0; i < COUNT_OF(calls->interrupted); i++) {
        if (calls->interrupted[i] == id)
            return true;
    }
    return false;
}

/* Takes a call that need wait no longer. `result` is 0 if it may go on. */
static struct stack_call *take_due(struct stack_calls *calls, int *result)
{
    LOCKED(&calls->lock);
    struct stack_call *own;
    DL_FOREACH(calls->list, own) {
        if (own->whereabouts != AT_RECORDING)
            continue;
        int stage = was_interrupted(calls, own->call.id) ? -EINTR : recording_stage(own->recording);
        if (stage < 0 || stage >= own->awaited) {
            *result = stage < 0 ? stage : 0;
            DL_DELETE(calls->list, own);
            break;
        }
    }
    return own;
}

static void move_on(void *context)
{
    struct filesystem *fs = context;
    int result;
    for (struct stack_call *own; (own = take_due(&fs->stacks, &result));) {
        struct call call = own->call;
        call.expire = abandon;
        put(own, AT_POOL);
        /* A read that a signal has cut short will be made again. */
        if (result == -EINTR && call.handle && (own = take(fs, AT_POOL, call.id)))
            put(own, AT_REST);
        if (result < 0 || (result = pool_submit(&fs->pool, &call, CALL_BULK)) < 0) {
            abandon(&call);
            call_finish(&call, result);
        }
    }
}

/* Takes over the call's request, and `own`. */
static void await_stage(struct stack_call *own, struct call *call, int stage,
                        int (*finish)(struct call *call))
{
    fuse_req_t request = call_claim(call);
    if (!request) {
        discard(&own);
        return;
    }
    own->call = (struct call){.fs = call->fs,
                              .request = request,
                              .id = call->id,
                              .resent = call->resent,
                              .target = call->target,
                              .handle = call->handle,
                              .offset = call->offset,
                              .size = call->size,
                              .answer = finish};
    own->awaited = stage;
    put(own, AT_RECORDING);
    move_on(call->fs);
}

static bool has_room(struct stack_calls *calls, tenant_id tenant)
{
    LOCKED(&calls->lock);
    size_t count = 0;
    const struct stack_call *own;
    DL_FOREACH(calls->list, own)
        count += call_payer(&own->call) == tenant;
    return tenant == TENANT_ROOT || count < CALLS_PER_TENANT;
}

static int begin_open(struct call *call)
{
    struct open_info *target = &call->target;
    struct model *model = call->fs->model;
    const struct subject *subject = &target->location.place.subject;
    bool writes = (call->flags & O_ACCMODE) != O_RDONLY || call->flags & O_TRUNC;
    int result = check_target(call, writes ? W_OK : R_OK);
    if (result < 0)
        return result;
    struct recording_request request = {
        .subject = subject,
        .seconds = target->location.place.seconds,
        .tenant = call_payer(call),
        .reader = target->reader.thread,
        .file = target->number,
        .sees_all = target->reader.role == READER_SEES_ALL,
        .own_only = !access_allows(model, &target->reader, subject, ACCESS_OWNER),
        .user = target->reader.uid,
    };
    process_of_thread(target->reader.thread, &request.reader);
    if (!has_room(&call->fs->stacks, request.tenant))
        return -EAGAIN;
    struct stack_call *own = calloc(1, sizeof(*own));
    if (!own || (result = recording_begin(model, &request, &own->recording)) < 0) {
        free(own);
        return result ?: -ENOMEM;
    }
    await_stage(own, call, request.seconds == UNTIL_READ ? RECORDING_RUNNING : RECORDING_FINISHED,
                finish_open);
    return 0;
}

void stacks_open(struct call *call)
{
    call_run(call, CALL_SLOW, begin_open);
}

/* With neither a snapshot nor a recording, the worker that had the recording has gone. */
void stacks_read(struct call *call)
{
    int result = reply_part(call);
    struct stack_call *own = result == -ENODATA ? take(call->fs, AT_REST, call->handle) : NULL;
    if (own) {
        recording_end(own->recording);
        await_stage(own, call, RECORDING_FINISHED, finish_read);
    } else if (result < 0) {
        call_finish(call, result == -ENODATA ? -EIO : result);
    }
}

void stacks_release(struct call *call)
{
    discard(&(struct stack_call *){take(call->fs, AT_REST, call->handle)});
}

static void note_interrupt(struct stack_calls *calls, uint64_t id)
{
    LOCKED(&calls->lock);
    calls->interrupted[calls->interrupts++ % COUNT_OF(calls->interrupted)] = id;
}

/* The pool may cancel a call of its own, and then says nothing of it. */
static void interrupt(struct filesystem *fs, uint64_t id)
{
    note_interrupt(&fs->stacks, id);
    move_on(fs);
    struct stack_call *own = take(fs, AT_POOL, id);
    if (own && own->call.handle)
        put(own, AT_REST);
    else
        discard(&own);
}

void stacks_start(struct filesystem *fs)
{
    fs->stacks.interrupt = interrupt;
    recordings_listen(fs->model, move_on, fs);
}

void stacks_pause(struct filesystem *fs)
{
    recordings_listen(fs->model, NULL, NULL);
}

void stacks_stop(struct filesystem *fs)
{
    struct stack_call *own, *next;
    DL_FOREACH_SAFE(fs->stacks.list, own, next) {
        if (own->whereabouts == AT_RECORDING)
            fuse_reply_none(own->call.request);
        discard(&own);
    }
    fs->stacks.list = NULL;
}
