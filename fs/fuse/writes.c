/* Gathers written bytes into whole lines. Offsets mean nothing: every write appends. */
#include <string.h>

#include "fs/fuse/operations.h"
#include "fs/fuse/view.h"
#include "profilefs/base/status.h"

/* A slow file's lock is held while it waits, so those share none with a request thread's. */
static pthread_mutex_t *lock_of(const struct call *call)
{
    const struct file *file = files_by_number(call->target.number);
    size_t index = 2 * call->handle + (file && file->slow);
    return &call->fs->write_locks[index % COUNT_OF(call->fs->write_locks)];
}

static struct file_request request_for(const struct call *call, struct file_session *session)
{
    return (struct file_request){
        .model = call->fs->model,
        .subject = &call->target.location.place.subject,
        .thread = call->target.reader.thread,
        .uid = call->target.reader.uid,
        .session = session,
    };
}

/* Gives the length of the whole lines, or -EINVAL if any line, whole or not, is too long. */
static ssize_t whole_lines(const struct buffer *text)
{
    for (size_t start = 0;;) {
        size_t left = text->length - start;
        const char *end = left ? memchr(text->data + start, '\n', left) : NULL;
        size_t length = end ? (size_t)(end - text->data) - start : left;
        if (length > LINE_LIMIT + (length && text->data[start + length - 1] == '\r' ? 1U : 0))
            return -EINVAL;
        if (!end)
            return (ssize_t)start;
        start += length + 1;
    }
}

/* Hands the file the lines that `text` completes, and leaves the rest in `next`. */
static int deliver(const struct call *call, struct write_state *writes, const struct buffer *text,
                   struct partial_line *next)
{
    ssize_t whole = text->failed ? -ENOMEM : whole_lines(text);
    if (whole < 0)
        return (int)whole;
    struct file_request request = request_for(call, &writes->session);
    const struct file *file = files_by_number(call->target.number);
    int result = whole ? file->write(&request, text->data, (size_t)whole, call->id) : 0;
    if (result < 0)
        return result;
    next->length = (uint32_t)(text->length - (size_t)whole);
    if (next->length)
        memcpy(next->text, text->data + whole, next->length);
    return 0;
}

/* A write that fails takes the start of its first line with it, or every later one would fail. */
static int take(const struct call *call, struct write_state *writes, const char *bytes, size_t size,
                bool ends_line)
{
    const struct partial_line *last = &writes->lines[writes->current];
    if (last->write_id == call->id)
        return last->result;

    CLEANUP(buffer_free) struct buffer text = {0};
    buffer_append(&text, last->text, last->length);
    buffer_append(&text, bytes, size);
    if (ends_line && text.length && text.data[text.length - 1] != '\n')
        buffer_puts(&text, "\n");

    struct partial_line *next = &writes->lines[!writes->current];
    next->write_id = call->id;
    next->length = 0;
    next->result = deliver(call, writes, &text, next);
    writes->current = !writes->current;
    return next->result;
}

/* True if the request is yet to be answered, as one that has succeeded. */
static bool write_through(fuse_req_t request, uint64_t handle, const char *bytes, size_t size)
{
    struct call call;
    struct progress progress;
    if (!call_resume(&call, request, handle, &progress))
        return false;
    /* A span covers the thread that writes, which need not be the one that opened. */
    call.target.reader.thread = fuse_req_ctx(request)->pid;

    LOCKED(lock_of(&call));
    struct write_state *writes = handle_write_state(&call.fs->handles, call.handle);
    const struct file *file = files_by_number(call.target.number);
    int result = writes && file ? take(&call, writes, bytes, size, file->unbuffered) : -EBADF;
    if (result == 0)
        result = handle_set_snapshot(&call.fs->handles, call.handle, NULL, progress);
    if (result < 0)
        call_finish(&call, result);
    return result == 0;
}

void on_write(fuse_req_t request, fuse_ino_t node, const char *bytes, size_t size, off_t offset,
              struct fuse_file_info *info)
{
    (void)node, (void)offset;
    if (write_through(request, info->fh, bytes, size))
        fuse_reply_write(request, size);
}

void on_ioctl(fuse_req_t request, fuse_ino_t node, unsigned command, void *argument,
              struct fuse_file_info *info, unsigned flags, const void *bytes, size_t size,
              size_t room)
{
    (void)argument, (void)flags, (void)room;
    const struct file *file = files_by_number(node_file_number(node));
    if (command != WRITE_LINES || !size || !file || !file->takes_ioctl)
        fuse_reply_err(request, ENOTTY);
    else if (write_through(request, info->fh, bytes, strnlen(bytes, size)))
        fuse_reply_ioctl(request, 0, NULL, 0);
}

static bool copy_session(const struct call *call, struct file_session *session)
{
    LOCKED(lock_of(call));
    const struct write_state *writes = handle_write_state(&call->fs->handles, call->handle);
    if (writes)
        *session = writes->session;
    return writes;
}

/* From a copy, since it may take long, and other descriptors share the lock. */
int writes_render(const struct call *call, struct buffer *out)
{
    struct file_session session;
    const struct file *file = files_by_number(call->target.number);
    if (!file || !copy_session(call, &session))
        return -EBADF;
    struct reader reader = call->target.reader;
    struct reader_view view;
    if (!file->small) /* it may name processes */
        reader_load_details(&reader);
    struct file_request request = request_for(call, &session);
    request.view = view_of(call->fs->model, &reader, true, &view);
    return files_render(file, &request, out);
}

void writes_close(const struct call *call)
{
    LOCKED(lock_of(call));
    struct write_state *writes = handle_write_state(&call->fs->handles, call->handle);
    const struct file *file = files_by_number(call->target.number);
    if (!writes || !file)
        return;
    /* Nobody is left to hear of a failure. */
    if (writes->lines[writes->current].length && take(call, writes, "", 0, true) < 0)
        status_count("unfinished_lines_dropped", 1);
    if (file->close)
        file->close(&(struct file_request){.model = call->fs->model, .session = &writes->session});
}
