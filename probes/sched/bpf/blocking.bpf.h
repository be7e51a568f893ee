/* What a thread that is not runnable is waiting for. */
#pragma once

#include "async_io.bpf.h"
#include "shares.bpf.h"

#define POLL_ENTRY_SIZE 8ULL
#define POLLED_MAX 64      /* entries of a poll array that are looked at */
#define THRASHING_SHIFT 30 /* from nanoseconds to about seconds */
#define F_SETLKW 7
#define F_OFD_SETLKW 38
#define FUTEX_COMMAND 0x7f
#define FUTEX_WAIT 0
#define FUTEX_LOCK_PI 6
#define FUTEX_LOCK_PI2 13
#define MUTEX_CONTENDED 2
#define PID_LIMIT (1 << 22)
#define NEAR_STACK 4096

struct poll_array {
    struct traced_thread *thread;
    u64 address;
};

static long watch_entry(u32 index, struct poll_array *array)
{
    int descriptor = -1;
    if (bpf_probe_read_user(&descriptor, sizeof(descriptor),
                            (void *)(array->address + index * POLL_ENTRY_SIZE)))
        return 1;
    u64 word = (u32)descriptor / 64;
    OPAQUE(word);
    if (word < WATCHED_WORDS)
        array->thread->watched[word] |= 1ULL << (u32)descriptor % 64;
    else if (descriptor >= 0)
        array->thread->descriptor = descriptor;
    return 0;
}
REPEATABLE(watch_entry);

static __always_inline void watch_set(struct traced_thread *thread, u64 address, u32 count)
{
    u64 set[WATCHED_WORDS] = {};
    u64 bytes = ((u64)MIN(count, WATCHED_WORDS * 64) + 63) / 64 * 8;
    OPAQUE(bytes);
    if (!address || bytes > sizeof(set) || bpf_probe_read_user(set, bytes, (void *)address))
        return;
    for (int word = 0; word < WATCHED_WORDS; word++)
        thread->watched[word] |= set[word];
}

/* Notes what the current thread polls, while its memory is still the one that can be read. */
__noinline int watch_descriptors(struct traced_thread *thread, u64 first, u64 second, u64 third)
{
    if (!thread)
        return 0;
    __builtin_memset(thread->watched, 0, sizeof(thread->watched));
    if (thread->call == CALL_POLL) {
        struct poll_array array = {thread, first};
        REPEAT(MIN((u32)second, POLLED_MAX), watch_entry, &array);
        return 0;
    }
    watch_set(thread, second, (u32)first);
    watch_set(thread, third, (u32)first);
    if ((int)first > WATCHED_WORDS * 64)
        thread->descriptor = (int)first - 1;
    return 0;
}

/* Of two descriptors between which data moves, the one that an interruptible wait is for. */
static __always_inline u32 transfer_state(const struct task_struct *task, u64 one, u64 other)
{
    u32 first = file_state(file_of(task, one)), second = file_state(file_of(task, other));
    return first == STATE_NETWORK || second == STATE_DISK ? first : second;
}

static __always_inline bool has_children(u64 task)
{
    u64 head = task + OFFSET_IN(struct task_struct, children);
    return kernel_word(head) != head;
}

/*
 * Whether a futex wait is surely for a mutex. glibc's has its owner and a count of users after the
 * word. musl waits for the same value in a condition variable, on the waiter's stack, and in a
 * join.
 */
static __always_inline bool awaits_mutex(const struct task_struct *task, const u64 *arguments,
                                         u64 stack, bool is_current)
{
    u32 command = arguments[1] & FUTEX_COMMAND;
    if (command != FUTEX_WAIT || (u32)arguments[2] != MUTEX_CONTENDED)
        return command == FUTEX_LOCK_PI || command == FUTEX_LOCK_PI2;
    if (!is_current)
        return arguments[0] - stack > NEAR_STACK && task->pid != task->tgid;
    struct {
        u32 word, count, owner, users;
    } mutex = {};
    bpf_probe_read_user(&mutex, sizeof(mutex), (void *)arguments[0]);
    return mutex.count < PID_LIMIT && mutex.owner < PID_LIMIT && mutex.users - 1 < PID_LIMIT &&
           (mutex.owner || arguments[0] - stack > NEAR_STACK);
}

static __always_inline u8 work_of(struct traced_process *process,
                                  const struct traced_thread *thread)
{
    int requests = process->open_requests, calls = process->open_calls;
    if (requests <= 0)
        return calls > 0 ? WAIT_CALLING : 0;
    process->served_at = TICKS(MARK_NS(thread->mark));
    return WAIT_SERVING | (calls > 0 ? WAIT_CALLING : 0) |
           (requests - calls > 1 ? WAIT_CROWDED : 0);
}

__noinline u32 work_of_spilled(const struct traced_thread *thread)
{
    struct traced_process *process = thread ? slot_in(&processes, thread->process) : NULL;
    return process ? work_of(process, thread) : 0;
}

static __always_inline u8 open_work(const struct traced_thread *thread)
{
    struct traced_process *process = unspilled(&processes, thread->process);
    return USUALLY(process) ? work_of(process, thread) : (u8)work_of_spilled(thread);
}

/* Notes what will be needed to tell, at its end, what the wait was for. */
static __always_inline void begin_poll(struct traced_thread *thread, u8 call, const u64 *arguments,
                                       bool is_current)
{
    if (RARELY(thread->call != call))
        thread->polled_as = STATE_POLLING;
    thread->call = call;
    thread->wakeup = WAKEUP_PLAIN;
    thread->flags = open_work(thread);
    u32 word = (u32)(arguments[0] / 8); /* a condition variable has two, side by side */
    if (call != CALL_FUTEX || word != thread->handoffs.word)
        thread->handoffs.disk_share = 0;
    if (USUALLY(call == CALL_READ || call == CALL_LOCK))
        return;
    if (call == CALL_FUTEX) {
        thread->word = word;
        thread->handoffs.bare = (arguments[1] & FUTEX_COMMAND) == FUTEX_WAIT;
        thread->flags |= arguments[3] ? WAIT_TIMED : 0;
        return;
    }
    thread->flags |= call == CALL_EPOLL && (int)arguments[3] == -1 ? 0 : WAIT_TIMED;
    thread->descriptor = call == CALL_EPOLL ? (int)arguments[0] : -1;
    if (call == CALL_RING || call == CALL_AIO) {
        thread->async = (struct async_wait){.state = STATE_POLLING};
        if (call == CALL_RING)
            thread->async.context = ring_of(thread->task, arguments[0], arguments[3]);
        else
            watch_aio(thread, arguments[0]);
    } else if (!is_current) {
        thread->watched[0] = ~0ULL;
    } else if (call == CALL_POLL || call == CALL_SELECT) {
        watch_descriptors(thread, arguments[0], arguments[1], arguments[2]);
        thread->flags |= thread->watched[0] & 1 ? WAIT_STAGE : 0;
    }
}

static __always_inline u32 read_state(struct traced_thread *thread, const struct task_struct *task,
                                      const u64 *arguments, bool interruptible)
{
    u64 file = thread->file = file_of(task, arguments[0]);
    u32 state = descriptor_state(file);
    if (RARELY(!interruptible ||
               (state != STATE_PIPE && state != STATE_NETWORK && !is_latch(file))))
        return state;
    begin_poll(thread, CALL_READ, arguments, false);
    if (USUALLY(state == STATE_PIPE))
        thread->flags |= (u32)arguments[0] ? WAIT_PIPE : WAIT_PIPE | WAIT_STAGE;
    return STATE_POLLING;
}

static __always_inline u32 suspended_state(u64 task)
{
    if (listens(task))
        return STATE_IDLE;
    return has_children(task) ? STATE_CHILD : STATE_SLEEP;
}

/* STATE_POLLING stands for a wait that is classified only when it ends. */
static __always_inline u32 call_state(struct traced_thread *thread, struct task_struct *task,
                                      bool is_current)
{
    const struct control *shared = slot_in(&control, 0);
    if (!shared)
        return STATE_OTHER;
    const struct pt_regs *regs = registers_of(shared, task);
    u64 number = CALL_NUMBER(task, regs);
    OPAQUE(number);
    if (RARELY(number >= SYSCALL_NUMBERS))
        return STATE_OTHER;
    u8 call = shared->calls[number];
    u64 arguments[] = {CALL_ARGUMENTS(regs)};
    bool interruptible = task->__state & TASK_INTERRUPTIBLE;

    switch (__builtin_expect(call, CALL_READ)) {
    case CALL_READ:
        return read_state(thread, task, arguments, interruptible);
    case CALL_DESCRIPTOR:
        return descriptor_state(file_of(task, arguments[0]));
    case CALL_SENDFILE:
    case CALL_SPLICE:
        return interruptible ? transfer_state(task, arguments[0],
                                              call == CALL_SPLICE ? arguments[2] : arguments[1])
                             : STATE_DISK;
    case CALL_PATH:
        return interruptible ? STATE_OTHER : STATE_DISK;
    case CALL_DISK:
        return STATE_DISK;
    case CALL_NETWORK:
        return STATE_NETWORK;
    case CALL_ACCEPT:
        return STATE_IDLE;
    case CALL_LOCK:
        break;
    case CALL_FCNTL:
        if ((u32)arguments[1] != F_SETLKW && (u32)arguments[1] != F_OFD_SETLKW)
            return STATE_OTHER;
        call = CALL_LOCK;
        break;
    case CALL_CHILD:
        return STATE_CHILD;
    case CALL_CLONE: /* vfork */
        return has_children(thread->task) ? STATE_CHILD : STATE_OTHER;
    case CALL_SLEEP:
        return STATE_SLEEP;
    case CALL_SUSPEND: /* how shells wait, and the masters of servers */
        return suspended_state(thread->task);
    case CALL_FUTEX:
        if (!interruptible)
            return STATE_LOCK;
        if (awaits_mutex(task, arguments, USER_STACK(regs), is_current))
            call = CALL_LOCK;
        break;
    case CALL_POLL:
    case CALL_SELECT:
        if ((u32)(call == CALL_POLL ? arguments[1] : arguments[0]) == 0)
            return STATE_SLEEP;
        break;
    case CALL_EPOLL:
    case CALL_AIO:
        break;
    case CALL_RING:
        if (!interruptible) /* it is still submitting */
            return STATE_OTHER;
        break;
    default:
        return STATE_OTHER;
    }

    begin_poll(thread, call, arguments, is_current);
    return STATE_POLLING;
}

/*
 * The kernel marks a refault as a stall only if the page had once been active. Page faults that
 * closely follow such a stall are part of the same thrashing.
 */
static __always_inline u32 input_output_state(struct traced_thread *thread,
                                              struct task_struct *task, bool stalled)
{
    u32 now = (u32)(MARK_NS(thread->mark) >> THRASHING_SHIFT);
    if (stalled) {
        thread->stalled_at = now;
        return STATE_MEMORY;
    }
    const struct pt_regs *regs = saved_registers(task);
    bool faulting = !(task->flags & PF_KTHREAD) && (int)CALL_NUMBER(task, regs) < 0;
    return faulting && now - thread->stalled_at <= 1 ? STATE_MEMORY : STATE_DISK;
}

static __always_inline u32 blocked_state(struct traced_thread *thread, struct task_struct *task,
                                         bool is_current)
{
    u32 state = task->__state;
    bool stalled = HAS_FIELD(struct task_struct, in_memstall) && READ_BITS(task, in_memstall);
    bool in_iowait = READ_BITS(task, in_iowait);
    /* No wait for a disk is interruptible. io_uring and graphics drivers mark others as I/O. */
    if (RARELY(in_iowait) && !(state & TASK_INTERRUPTIBLE))
        return input_output_state(thread, task, stalled);
    if (RARELY(stalled))
        return STATE_MEMORY;
    if (RARELY(task->flags & PF_KTHREAD))
        return state & (TASK_INTERRUPTIBLE | TASK_NOLOAD) ? STATE_IDLE : STATE_OTHER;
    bool frozen = READ_BITS(task, frozen);
    if (RARELY(state & TASK_HELD || task->flags & (PF_EXITING | PF_FROZEN) || frozen))
        return STATE_OTHER;
    if (RARELY(task->flags & PF_IO_WORKER))
        return ring_thread_state(thread->task, state & TASK_INTERRUPTIBLE);
    return call_state(thread, task, is_current);
}
