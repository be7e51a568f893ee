/*
 * Waits for io_uring and for Linux AIO. Both take requests for sockets and timers as well as for
 * disks, so such a wait is classified by the request that ends it.
 */
#pragma once

#include "sockets.bpf.h"

#define HAS_RINGS                                                                                  \
    (HAS_FIELD(struct task_struct, io_uring) && HAS_FIELD(struct io_kiocb, io_task_work))
#define HAS_AIO HAS_FIELD(struct kioctx, active_reqs)
#define ENTER_REGISTERED_RING 0x10
#define REGISTERED_RINGS 16
#define AIO_CONTEXTS_MAX 256

/* The operations that are not told by their file. The numbers are part of the kernel's ABI. */
enum ring_operation {
    RING_READV = 1,
    RING_READ_FIXED = 4,
    RING_POLL_ADD = 6,
    RING_RECVMSG = 10,
    RING_TIMEOUT = 11,
    RING_LINK_TIMEOUT = 15,
    RING_OPENAT = 18,
    RING_STATX = 21,
    RING_READ = 22,
    RING_RECV = 27,
    RING_OPENAT2 = 28,
    RING_RENAMEAT = 35,
    RING_LINKAT = 39,
    RING_SETXATTR = 42,
    RING_GETXATTR = 44,
    RING_WAITID = 50,
    RING_FUTEX_WAIT = 51,
    RING_FUTEX_WAITV = 53,
};

/* The state of a thread that waits for this io_uring request. */
__noinline u32 request_state(u64 request)
{
    if (!HAS_RINGS)
        return STATE_OTHER;
    u64 file = WORD_IN(struct io_kiocb, request, file);
    switch ((u8)WORD_IN(struct io_kiocb, request, opcode)) { /* little-endian */
    case RING_TIMEOUT:
    case RING_LINK_TIMEOUT:
        return STATE_SLEEP;
    case RING_WAITID:
        return STATE_CHILD;
    case RING_FUTEX_WAIT:
    case RING_FUTEX_WAITV:
        return STATE_LOCK;
    case RING_OPENAT:
    case RING_STATX:
    case RING_OPENAT2:
    case RING_RENAMEAT ... RING_LINKAT:
    case RING_SETXATTR:
    case RING_GETXATTR:
        return STATE_DISK;
    case RING_READV:
    case RING_READ_FIXED:
    case RING_POLL_ADD:
    case RING_RECVMSG:
    case RING_READ:
    case RING_RECV:
        return socket_role(file) == ROLE_SERVER ? STATE_IDLE : file_state(file);
    default:
        return file_state(file);
    }
}

/* The ring that a task's io_uring_enter is for. */
__noinline u64 ring_of(u64 task, u32 descriptor, u32 flags)
{
    if (!HAS_RINGS)
        return 0;
    u64 table = WORD_IN(struct files_struct, WORD_IN(struct task_struct, task, files), fdt);
    u64 files = WORD_IN(struct fdtable, table, fd);
    u32 size = (u32)WORD_IN(struct fdtable, table, max_fds);
    if (HAS_FIELD(struct io_uring_task, registered_rings) && flags & ENTER_REGISTERED_RING) {
        files = WORD_IN(struct task_struct, task, io_uring) +
                OFFSET_IN(struct io_uring_task, registered_rings);
        size = REGISTERED_RINGS;
    }
    return WORD_IN(struct file, file_at((struct file **)files, size, descriptor), private_data);
}

/* A queue that is empty may point to a placeholder, which has no owner. */
static __always_inline u64 request_in(u64 queue, u64 task, u64 own_rings)
{
    u64 node = kernel_word(queue);
    u64 request = node - OFFSET_IN(struct io_kiocb, io_task_work);
    if (!node)
        return 0;
    if (HAS_FIELD(struct io_kiocb, tctx))
        return WORD_IN(struct io_kiocb, request, tctx) == own_rings ? request : 0;
    return WORD_IN(struct io_kiocb, request, task) == task ? request : 0;
}

/*
 * Most requests are completed by the thread that submitted them, which is woken to do so. This is
 * the state for the one that it has been handed, or STATE_POLLING. `ring` may be 0.
 */
__noinline u32 handed_request_state(u64 task, u64 ring)
{
    if (!HAS_RINGS)
        return STATE_POLLING;
    u64 own_rings = WORD_IN(struct task_struct, task, io_uring);
    if (!own_rings)
        return STATE_POLLING;
    u64 request =
        request_in(own_rings + OFFSET_IN(struct io_uring_task, task_list), task, own_rings);
    if (!request && ring && HAS_FIELD(struct io_ring_ctx, work_llist))
        request = request_in(ring + OFFSET_IN(struct io_ring_ctx, work_llist), task, own_rings);
    else if (!request && ring && HAS_FIELD(struct io_ring_ctx, work_list))
        request = request_in(ring + OFFSET_IN(struct io_ring_ctx, work_list), task, own_rings);
    return request ? request_state(request) : STATE_POLLING;
}

/*
 * The rest are completed by another thread. This tells the one that is next to be woken for it.
 * `request` is 0 where the kernel does not name it.
 */
static __always_inline void note_progress(u64 ring, u64 request)
{
    u64 head = ring + OFFSET_IN(struct io_ring_ctx, cq_wait.head);
    u64 first = kernel_word(head);
    if (first == head)
        return;
    u64 entry = first - OFFSET_IN(struct wait_queue_entry, entry);
    struct traced_thread *thread =
        thread_of((void *)WORD_IN(struct wait_queue_entry, entry, private));
    if (thread && MARK_STATE(thread->mark) == STATE_POLLING && thread->call == CALL_RING)
        thread->async.state = request ? request_state(request) : STATE_OTHER;
}

static __always_inline void note_request(u64 request)
{
    if (HAS_RINGS && request)
        note_progress(WORD_IN(struct io_kiocb, request, ctx), request);
}

/*
 * io_uring's own threads make no system calls: their registers are those of whoever started them.
 * One that polls the ring, or a worker with no request, is waiting for work.
 */
__noinline u32 ring_thread_state(u64 task, bool interruptible)
{
    if (!HAS_FIELD(struct io_worker, cur_work))
        return STATE_OTHER;
    u64 worker = HAS_FIELD(struct task_struct, worker_private)
                     ? WORD_IN(struct task_struct, task, worker_private)
                     : WORD_IN(struct task_struct, task, pf_io_worker);
    u64 work = worker ? WORD_IN(struct io_worker, worker, cur_work) : 0;
    if (!work)
        return interruptible ? STATE_IDLE : STATE_OTHER;
    u32 state = request_state(work - OFFSET_IN(struct io_kiocb, work));
    return state == STATE_DISK && interruptible ? STATE_OTHER : state;
}

struct context_search {
    u64 contexts, id, found;
};

static long match_context(u32 index, struct context_search *search)
{
    if (!HAS_AIO)
        return 1;
    u64 context = kernel_word(search->contexts + index * sizeof(u64));
    if (context && WORD_IN(struct kioctx, context, user_id) == search->id)
        search->found = context;
    return search->found != 0;
}
REPEATABLE(match_context);

/* An AIO context lists only its polls. This is the file of the newest, or 0. */
__noinline u64 newest_aio_poll(u64 context)
{
    if (!HAS_AIO || !context)
        return 0;
    u64 head = context + OFFSET_IN(struct kioctx, active_reqs);
    u64 last = WORD_IN(struct list_head, head, prev);
    return last == head
               ? 0
               : WORD_IN(struct aio_kiocb, last - OFFSET_IN(struct aio_kiocb, ki_list), ki_filp);
}

__noinline int watch_aio(struct traced_thread *thread, u64 id)
{
    if (!thread)
        return 0;
    struct context_search search = {.id = id};
    u32 count = 0;
    if (HAS_AIO) {
        u64 table =
            WORD_IN(struct mm_struct, WORD_IN(struct task_struct, thread->task, mm), ioctx_table);
        search.contexts = table + OFFSET_IN(struct kioctx_table, table);
        count = (u32)WORD_IN(struct kioctx_table, table, nr);
    }
    REPEAT(MIN(count, AIO_CONTEXTS_MAX), match_context, &search);
    thread->async.context = search.found;
    thread->async.polled_file = newest_aio_poll(search.found);
    if (thread->async.polled_file)
        thread->async.state = file_state(thread->async.polled_file);
    return 0;
}

/* A poll leaves the list when it ends. If the newest has not, the cause may be anything. */
static __always_inline u32 aio_state(const struct traced_thread *thread)
{
    if (!thread->async.polled_file)
        return STATE_DISK;
    return newest_aio_poll(thread->async.context) == thread->async.polled_file
               ? STATE_OTHER
               : thread->async.state;
}
