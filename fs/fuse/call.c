#include "fs/fuse/call.h"

#include <linux/fuse.h>
#include <stdatomic.h>

#include "fs/fuse/procfs.h"
#include "profilefs/base/cost.h"
#include "profilefs/base/waits.h"
#include "profilefs/probes/proc.h"

/* FUSE_UNIQUE_RESEND, which headers before Linux 6.9 lack. */
#define RESENT (1ULL << 63)

/* libfuse does not pass the request itself to the operation, which runs on the same thread. */
static _Thread_local struct current_request {
    const struct fuse_in_header *header;
    size_t length;
    bool postponed; /* it has had its turn in the pool, which charges for it */
    tenant_id payer;
    enum work work;
} current;

/* What this thread had cost at the end of its last request, so that reading one is charged too. */
static _Thread_local uint64_t cost_ns;

static bool is_release(void)
{
    return current.header->opcode == FUSE_RELEASE || current.header->opcode == FUSE_RELEASEDIR;
}

/* Few programs expect EINTR from a file, so only one that is being killed is let go early. */
static void interrupt(struct filesystem *fs)
{
    uint64_t id = ((const struct fuse_interrupt_in *)(current.header + 1))->unique & ~RESENT;
    pid_t thread;
    if (fs->stacks.interrupt)
        fs->stacks.interrupt(fs, id);
    if (pool_find_waiting(&fs->pool, id, &thread, &current.payer) && procfs_is_killed(thread))
        pool_cancel(&fs->pool, id);
}

static void process(struct filesystem *fs, void *bytes, size_t length, bool postponed)
{
    current = (struct current_request){
        .header = bytes, .length = length, .postponed = postponed, .work = WORK_LIGHT};
    if (current.header->opcode == FUSE_INTERRUPT) {
        interrupt(fs);
        return;
    }
    /* Not even SIGKILL ends a caller before its answer, but nobody waits for a release. */
    process_vouch_for(is_release() ? 0 : (pid_t)current.header->pid);
    fuse_session_process_buf(fs->session, &(struct fuse_buf){.size = length, .mem = bytes});
    process_vouch_for(0);
}

void calls_process(struct filesystem *fs, void *bytes, size_t length)
{
    waits_forbid();
    process(fs, bytes, length, false);
    waits_allow();
    uint64_t before_ns = cost_ns;
    cost_ns = cost_so_far_ns();
    if (current.payer != TENANT_ROOT)
        pool_charge(&fs->pool, current.payer, current.work, cost_ns - before_ns);
}

void calls_process_again(fuse_req_t postponed, void *bytes, size_t length)
{
    struct filesystem *fs = fuse_req_userdata(postponed);
    fuse_reply_none(postponed);
    process(fs, bytes, length, true);
}

/* Whether the kernel has locked a directory, or a small file, whose node all readers share. */
static bool is_urgent(const struct fuse_in_header *header)
{
    const struct file *file = files_by_number(node_file_number(header->nodeid));
    bool shared = file && file->small && !file->write;
    const void *arguments = header + 1;
    switch (header->opcode) {
    case FUSE_LOOKUP:
    case FUSE_READDIR:
        return true;
    case FUSE_SETATTR:
        return shared || !file;
    case FUSE_OPEN:
        return shared && (((const struct fuse_open_in *)arguments)->flags & O_TRUNC);
    case FUSE_GETATTR: /* for a seek */
        return shared &&
               (((const struct fuse_getattr_in *)arguments)->getattr_flags & FUSE_GETATTR_FH);
    default:
        return false;
    }
}

static uint64_t poll_key_of(const struct fuse_in_header *header)
{
    const struct fuse_poll_in *poll = (const void *)(header + 1);
    return header->opcode == FUSE_POLL && poll->flags & FUSE_POLL_SCHEDULE_NOTIFY ? poll->kh : 0;
}

static void call_init(struct call *call, fuse_req_t request)
{
    uint64_t unique = current.header->unique;
    *call = (struct call){.fs = fuse_req_userdata(request),
                          .request = request,
                          .id = unique & ~RESENT,
                          .resent = unique & RESENT,
                          .urgent = is_urgent(current.header),
                          .poll_key = poll_key_of(current.header)};
}

tenant_id call_payer(const struct call *call)
{
    tenant_id tenant = account_of(&call->target.reader);
    return tenant == call->fs->uid ? TENANT_ROOT : tenant;
}

bool call_is_wanted(const struct call *call)
{
    return call->request && !(call->tentative && wait_was_declined());
}

fuse_req_t call_claim(struct call *call)
{
    return call_is_wanted(call) ? atomic_exchange(&call->request, NULL) : NULL;
}

void call_finish(struct call *call, int result)
{
    fuse_req_t request = call_claim(call);
    if (request) /* ENOSYS would turn the operation off for good */
        fuse_reply_err(request, result == -ENOSYS ? EIO : -result);
}

/* False if the request is to be answered here after all. */
static bool postpone(struct call *call)
{
    if (current.postponed)
        return false;
    enum call_class class = is_release() ? CALL_CLOSE : call->urgent ? CALL_URGENT : CALL_SLOW;
    int result = pool_postpone(&call->fs->pool, call, class, current.header, current.length);
    if (result < 0 && !is_release())
        call_finish(call, result);
    return result == 0 || !is_release();
}

/* False if the budget has put it off or refused it. The open before it has paced a release. */
static bool admit(struct call *call)
{
    current.payer = call_payer(call);
    current.work = call->urgent ? WORK_URGENT : WORK_LIGHT;
    if (current.postponed || current.payer == TENANT_ROOT || is_release() ||
        pool_admits(&call->fs->pool, current.payer, current.work))
        return true;
    if (!call->urgent)
        return !postpone(call);
    current.work = WORK_UNPACED;
    if (call->target.reader.thread == (pid_t)current.header->pid)
        refusals_note(&call->fs->refusals, &call->target.reader, current.payer);
    call_finish(call, -EAGAIN);
    return false;
}

static bool refuse_again(struct call *call, const struct fuse_ctx *caller)
{
    if (!call->urgent || current.postponed)
        return false;
    tenant_id payer = refusals_find(&call->fs->refusals, caller->pid, caller->uid);
    if (payer == TENANT_ROOT || pool_admits(&call->fs->pool, payer, WORK_UNPACED))
        return false;
    current.payer = payer;
    current.work = WORK_UNPACED;
    call_finish(call, -EAGAIN);
    return true;
}

bool call_begin(struct call *call, fuse_req_t request, fuse_ino_t node)
{
    const struct fuse_ctx *caller = fuse_req_ctx(request);
    struct open_info *target = &call->target;
    call_init(call, request);
    if (refuse_again(call, caller))
        return false;
    target->node = node;
    target->number = node_file_number(node);
    struct tree *tree = &call->fs->tree;
    int result =
        reader_identify(&tree->readers, caller->pid, caller->uid, caller->gid, &target->reader);
    if (result == 0 && !admit(call))
        return false;
    if (result == 0)
        result = tree_locate(tree, node, &target->reader, &target->location);
    if (wait_was_declined() && postpone(call))
        return false;
    if (result < 0)
        call_finish(call, result);
    return result == 0;
}

/* To copy the rest of a listing costs little more than to refuse it. */
static bool continues_listing(const struct progress *progress)
{
    const struct fuse_read_in *arguments = (const void *)(current.header + 1);
    return current.header->opcode == FUSE_READDIR && arguments->offset > 0 && progress->read;
}

bool call_resume(struct call *call, fuse_req_t request, uint64_t handle, struct progress *progress)
{
    call_init(call, request);
    call->handle = handle;
    struct filesystem *fs = call->fs;
    int result = handle_get(&fs->handles, handle, &call->target, progress);
    if (result < 0) {
        call_finish(call, result);
        return false;
    }
    const struct file *file = files_by_number(call->target.number);
    if (continues_listing(progress)) {
        current.payer = call_payer(call);
        current.work = WORK_UNPACED;
    } else if (!admit(call) || (file && file->write && file->slow && postpone(call))) {
        return false;
    }
    bool restored =
        reader_restore_marks(&fs->tree.readers, &call->target.reader, fuse_req_ctx(request)->pid);
    if (wait_was_declined() && postpone(call))
        return false;
    if (restored)
        handle_set_marks(&fs->handles, handle, &call->target.reader);
    tree_follow_renames(fs->model, &call->target.location, &call->target.reader);
    return true;
}

void call_run(struct call *call, enum call_class class, int (*answer)(struct call *call))
{
    call->answer = answer;
    if (class == CALL_QUICK) {
        call->tentative = true;
        int result = answer(call);
        if (result < 0)
            call_finish(call, result);
        call->tentative = false;
        if (!call->request || !wait_was_declined())
            return;
        class = CALL_SLOW;
    }
    int result = pool_submit(&call->fs->pool, call, call->urgent ? CALL_URGENT : class);
    if (result < 0 && call->nominal.st_mode)
        call_give_up(call, call_claim(call), result);
    else if (result < 0)
        call_finish(call, result);
}

void call_give_up(const struct call *call, fuse_req_t request, int result)
{
    if (call->nominal.st_mode)
        fuse_reply_attr(request, &call->nominal, 0);
    else
        fuse_reply_err(request, -result);
}
