#include "fs/fuse/release.h"

#include <linux/fuse.h>
#include <string.h>

#include "fs/fuse/operations.h"
#include "fs/fuse/pollers.h"
#include "fs/fuse/stacks.h"
#include "profilefs/fuse/release.h"

static void release(struct call *call)
{
    /* The same whichever worker does it, and odd, as no request's is: a last line counts once. */
    call->id = call->handle << 1 | 1;
    if (call->target.writable)
        writes_close(call);
    if (call->target.location.directories & IN_STACKS)
        stacks_release(call);
    offers_close(&call->fs->offers, &call->target, call->handle);
    LOCKED(&call->fs->pollers.lock);
    pollers_remove(&call->fs->pollers, call->handle);
    handle_close(&call->fs->handles, call->handle);
}

void on_release(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info)
{
    (void)node;
    struct filesystem *fs = fuse_req_userdata(request);
    struct call call;
    struct progress progress;
    handle_set_held(&fs->handles, info->fh, false);
    if (!call_resume(&call, request, info->fh, &progress))
        return;
    release(&call);
    call_finish(&call, 0);
}

void release_leftovers(struct filesystem *fs)
{
    struct call call = {.fs = fs};
    struct progress progress;
    for (uint32_t slot = 0; (call.handle = handle_next(&fs->handles, &slot));) {
        if (handle_get(&fs->handles, call.handle, &call.target, &progress) < 0 ||
            !call.target.unheld)
            continue;
        tree_follow_renames(fs->model, &call.target.location, &call.target.reader);
        release(&call);
    }
}

void release_note_lost(const void *request)
{
    struct {
        struct fuse_in_header header;
        struct fuse_release_in release;
    } head;
    _Static_assert(sizeof(head) <= REQUEST_HEAD_BYTES, "callers give no more");
    memcpy(&head, request, sizeof(head));
    if (head.header.opcode == FUSE_RELEASE || head.header.opcode == FUSE_RELEASEDIR)
        handle_note_released(head.release.fh);
}
