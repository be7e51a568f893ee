/* What a thread that is not runnable is waiting for. */
#pragma once

#include "maps.bpf.h"

#define POLL_ENTRY_SIZE 8ULL
#define POLLED_MAX 64      /* entries of a poll array that are looked at */
#define EXAMINED_MAX 64    /* descriptors that are asked whether they ended a wait */
#define THRASHING_SHIFT 30 /* from nanoseconds to about seconds */
#define F_SETLKW 7
#define F_OFD_SETLKW 38

static __always_inline u64 file_at(struct file **table, u32 size, u64 descriptor)
{
    return (u32)descriptor < size ? kernel_word((u64)table + (u32)descriptor * sizeof(u64)) : 0;
}

static __always_inline u64 file_of(const struct task_struct *task, u64 descriptor)
{
    const struct fdtable *table = task->files->fdt;
    return file_at(table->fd, table->max_fds, descriptor);
}

enum anonymous_kind {
    ANONYMOUS_OTHER,
    ANONYMOUS_TIMER,
    ANONYMOUS_SIGNAL,
    ANONYMOUS_EVENT,
    ANONYMOUS_PID,
};

/* Tells "[timerfd]", "[signalfd]", "[eventfd]" and "[pidfd]" from the rest, by two letters. */
static __always_inline enum anonymous_kind anonymous_kind(struct file *file)
{
    char name[8] = {};
    bpf_probe_read_kernel(name, sizeof(name), BPF_CORE_READ(file, f_path.dentry, d_name.name));
    if (name[1] == 't' && name[6] == 'f')
        return ANONYMOUS_TIMER;
    if (name[1] == 's' && name[7] == 'f')
        return ANONYMOUS_SIGNAL;
    if (name[1] == 'e' && name[6] == 'f')
        return ANONYMOUS_EVENT;
    return name[1] == 'p' && name[4] == 'f' ? ANONYMOUS_PID : ANONYMOUS_OTHER;
}

/* The files of these look regular, but no disk is behind them. */
static __always_inline bool is_kernel_interface(u64 magic)
{
    return magic == PROC_SUPER_MAGIC || magic == SYSFS_MAGIC || magic == CGROUP_SUPER_MAGIC ||
           magic == CGROUP2_SUPER_MAGIC || magic == TRACEFS_MAGIC || magic == DEBUGFS_MAGIC;
}

/* The state of a thread that waits on this file. */
__noinline u32 file_state(u64 address)
{
    struct file *file = (struct file *)address;
    struct inode *inode = BPF_CORE_READ(file, f_inode);
    u32 type = BPF_CORE_READ(inode, i_mode) & S_IFMT;
    if (type == S_IFIFO)
        return STATE_PIPE;
    if (type == S_IFSOCK) {
        struct socket *socket = BPF_CORE_READ(file, private_data);
        return BPF_CORE_READ(socket, sk, __sk_common.skc_state) == TCP_LISTEN ? STATE_SLEEP
                                                                              : STATE_NETWORK;
    }

    u64 magic = BPF_CORE_READ(inode, i_sb, s_magic);
    if (magic == PID_FS_MAGIC)
        return STATE_CHILD;
    if (is_kernel_interface(magic))
        return STATE_OTHER;
    if (magic != ANON_INODE_FS_MAGIC)
        return type == S_IFREG || type == S_IFBLK || type == S_IFDIR ? STATE_DISK : STATE_OTHER;
    enum anonymous_kind kind = anonymous_kind(file);
    if (kind == ANONYMOUS_TIMER || kind == ANONYMOUS_SIGNAL)
        return STATE_SLEEP;
    return kind == ANONYMOUS_PID ? STATE_CHILD : STATE_OTHER;
}

/* The same for a call that blocks on it, which is mostly a pipe or a socket that is connected. */
static __always_inline u32 descriptor_state(u64 file)
{
    u64 inode = kernel_word(file + OFFSET_IN(struct file, f_inode));
    u32 type = kernel_word(inode + OFFSET_IN(struct inode, i_mode)) & S_IFMT; /* little-endian */
    return type == S_IFIFO ? STATE_PIPE : type == S_IFSOCK ? STATE_NETWORK : file_state(file);
}

/* Whether there is plainly something to read from it. */
__noinline u32 file_has_input(u64 address)
{
    struct file *file = (struct file *)address;
    void *inner = BPF_CORE_READ(file, private_data);
    u32 type = BPF_CORE_READ(file, f_inode, i_mode) & S_IFMT;
    if (type == S_IFSOCK) {
        struct sock *sock = BPF_CORE_READ((struct socket *)inner, sk);
        return BPF_CORE_READ(sock, sk_receive_queue.qlen) ||
               (BPF_CORE_READ(sock, __sk_common.skc_state) == TCP_LISTEN &&
                BPF_CORE_READ(sock, sk_ack_backlog));
    }
    if (type == S_IFIFO) {
        struct pipe_inode_info *pipe = inner;
        return BPF_CORE_READ(file, f_mode) & FMODE_READ &&
               (BPF_CORE_READ(pipe, head) != BPF_CORE_READ(pipe, tail) ||
                !BPF_CORE_READ(pipe, writers));
    }
    if (BPF_CORE_READ(file, f_inode, i_sb, s_magic) != ANON_INODE_FS_MAGIC)
        return false;
    enum anonymous_kind kind = anonymous_kind(file);
    if (kind == ANONYMOUS_TIMER)
        return BPF_CORE_READ((struct timerfd_ctx *)inner, ticks) != 0;
    return kind == ANONYMOUS_EVENT && BPF_CORE_READ((struct eventfd_ctx *)inner, count);
}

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
__noinline int watch_descriptors(u32 slot, u64 first, u64 second, u64 third)
{
    struct traced_thread *thread = slot_in(&threads, slot);
    if (!thread)
        return 0;
    __builtin_memset(thread->watched, 0, sizeof(thread->watched));
    if (thread->call == CALL_POLL) {
        struct poll_array array = {thread, first};
        bpf_loop(MIN((u32)second, POLLED_MAX), watch_entry, &array, 0);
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

static __always_inline bool has_children(const struct task_struct *task)
{
    u64 head = number_of(task) + OFFSET_IN(struct task_struct, children);
    return kernel_word(head) != head;
}

/* STATE_POLLING stands for a wait that is classified only when it ends. */
static __always_inline u32 call_state(u32 slot, struct traced_thread *thread,
                                      struct task_struct *task, bool is_current)
{
    const struct control *shared = slot_in(&control, 0);
    const struct pt_regs *regs = (const struct pt_regs *)bpf_task_pt_regs(task);
    u64 number = CALL_NUMBER(task, regs);
    OPAQUE(number);
    if (RARELY(!shared || number >= SYSCALL_NUMBERS))
        return STATE_OTHER;
    u8 call = shared->calls[number];
    u64 arguments[] = {CALL_ARGUMENTS(regs)};
    bool interruptible = task->__state & TASK_INTERRUPTIBLE;

    switch (__builtin_expect(call, CALL_DESCRIPTOR)) {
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
    case CALL_LOCK:
        return STATE_LOCK;
    case CALL_FCNTL:
        return (u32)arguments[1] == F_SETLKW || (u32)arguments[1] == F_OFD_SETLKW ? STATE_LOCK
                                                                                  : STATE_OTHER;
    case CALL_CHILD:
        return STATE_CHILD;
    case CALL_CLONE: /* vfork */
        return has_children(task) ? STATE_CHILD : STATE_OTHER;
    case CALL_SLEEP:
        return STATE_SLEEP;
    case CALL_SUSPEND: /* how shells wait */
        return has_children(task) ? STATE_CHILD : STATE_SLEEP;
    case CALL_FUTEX:
        if (!arguments[3] || !interruptible)
            return STATE_LOCK;
        break;
    case CALL_POLL:
    case CALL_SELECT:
        if ((u32)(call == CALL_POLL ? arguments[1] : arguments[0]) == 0)
            return STATE_SLEEP;
        break;
    case CALL_EPOLL:
    case CALL_AIO:
        break;
    default:
        return STATE_OTHER;
    }

    thread->call = call;
    thread->wakeup = WAKEUP_PLAIN;
    thread->descriptor = call == CALL_EPOLL ? (int)arguments[0] : -1;
    if (!is_current)
        thread->watched[0] = ~0ULL;
    else if (call == CALL_POLL || call == CALL_SELECT)
        watch_descriptors(slot, arguments[0], arguments[1], arguments[2]);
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
    const struct pt_regs *regs = (const struct pt_regs *)bpf_task_pt_regs(task);
    bool faulting = !(task->flags & PF_KTHREAD) && (int)CALL_NUMBER(task, regs) < 0;
    return faulting && now - thread->stalled_at <= 1 ? STATE_MEMORY : STATE_DISK;
}

static __always_inline u32 blocked_state(u32 slot, struct traced_thread *thread,
                                         struct task_struct *task, bool is_current)
{
    u32 state = task->__state;
    bool stalled = HAS_FIELD(struct task_struct, in_memstall) && READ_BITS(task, in_memstall);
    bool in_iowait = READ_BITS(task, in_iowait);
    if (RARELY(in_iowait))
        return input_output_state(thread, task, stalled);
    if (RARELY(stalled))
        return STATE_MEMORY;
    if (RARELY(task->flags & PF_KTHREAD))
        return state & (TASK_INTERRUPTIBLE | TASK_NOLOAD) ? STATE_SLEEP : STATE_OTHER;
    bool frozen = READ_BITS(task, frozen);
    if (RARELY(state & TASK_HELD || task->flags & PF_EXITING || frozen))
        return STATE_OTHER;
    return call_state(slot, thread, task, is_current);
}

/* A search of the polled descriptors for the one that ended the wait. */
struct search {
    struct file **table;
    u32 size;
    u32 ready, likely;
    u64 remaining[WATCHED_WORDS];
};

/* Room to write and errors do not show as input: they are taken for a socket's, else a pipe's. */
static __always_inline bool examine(struct search *search, u64 descriptor)
{
    u64 file = file_at(search->table, search->size, descriptor);
    if (!file)
        return false;
    u32 state = file_state(file);
    if (file_has_input(file)) {
        search->ready = state;
        return true;
    }
    if (state == STATE_NETWORK ||
        (search->likely != STATE_NETWORK && (state == STATE_PIPE || state == STATE_CHILD)))
        search->likely = state;
    return false;
}

__noinline u32 lowest_bit(u64 word)
{
    u64 below = (word & -word) - 1;
    below -= below >> 1 & 0x5555555555555555;
    below = (below & 0x3333333333333333) + (below >> 2 & 0x3333333333333333);
    return (u32)(((below + (below >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56);
}

static long examine_next(u32 step, struct search *search)
{
    (void)step;
#pragma unroll
    for (u32 word = 0; word < WATCHED_WORDS; word++) {
        u64 bits = search->remaining[word];
        if (bits) {
            search->remaining[word] = bits & (bits - 1);
            return examine(search, word * 64 + lowest_bit(bits));
        }
    }
    return 1;
}

/* STATE_POLLING if nothing is ready. */
static __always_inline u32 epoll_state(u64 address)
{
    u64 head = (u64)BPF_CORE_READ((struct file *)address, private_data) +
               OFFSET_IN(struct eventpoll, rdllist);
    u64 first = kernel_word(head);
    if (!first || first == head)
        return STATE_POLLING;
    u64 item = first - OFFSET_IN(struct epitem, rdllink);
    return file_state(kernel_word(item + OFFSET_IN(struct epitem, ffd)));
}

/* A wait with no cause to show may have timed out unseen. The last one like it is the guide. */
static __always_inline u32 presumed_state(const struct traced_thread *thread, u32 if_woken)
{
    bool as_before = thread->wakeup == WAKEUP_UNSEEN && thread->polled_call == thread->call;
    return as_before ? thread->polled_as : if_woken;
}

/* The state that a `polling` wait is counted as, now that the thread is being woken. */
__noinline u32 classify_poll(u32 slot)
{
    const struct traced_thread *thread = slot_in(&threads, slot);
    if (!thread || thread->wakeup == WAKEUP_TIMER)
        return STATE_SLEEP;
    if (thread->call == CALL_FUTEX)
        return presumed_state(thread, STATE_LOCK);
    if (thread->call == CALL_AIO)
        return presumed_state(thread, STATE_DISK);

    struct task_struct *task = (struct task_struct *)thread->task;
    struct fdtable *table = BPF_CORE_READ(task, files, fdt);
    struct search search = {BPF_CORE_READ(table, fd), BPF_CORE_READ(table, max_fds), STATE_POLLING,
                            STATE_OTHER};
    if (thread->call == CALL_EPOLL) {
        search.ready = epoll_state(file_at(search.table, search.size, thread->descriptor));
    } else if (!examine(&search, thread->descriptor)) {
        __builtin_memcpy(search.remaining, thread->watched, sizeof(search.remaining));
        bpf_loop(EXAMINED_MAX, examine_next, &search, 0);
    }
    if (search.ready != STATE_POLLING)
        return search.ready;

    u64 signals = (BPF_CORE_READ(task, pending.signal.sig[0]) |
                   BPF_CORE_READ(task, signal, shared_pending.signal.sig[0])) &
                  ~BPF_CORE_READ(task, blocked.sig[0]);
    if (signals)
        return signals & SIGCHLD_BIT ? STATE_CHILD : STATE_SLEEP;
    return presumed_state(thread, search.likely);
}

/* Charges a `polling` wait, and tells the daemon if part of it lies in earlier windows. */
static __always_inline void charge_poll(struct traced_thread *thread, const struct interval *wait,
                                        u32 state)
{
    const struct control *shared = slot_in(&control, 0);
    const struct traced_process *process = slot_in(&processes, thread->process);
    if (shared && process && wait->start_ns < shared->window_start_ns) {
        struct poll_event event = {wait->start_ns, wait->end_ns, thread->cset,
                                   process->identity.pid, state};
        bpf_ringbuf_output(&polls, &event, sizeof(event), BPF_RB_NO_WAKEUP);
    }
    charge(thread, state, wait->end_ns - wait->start_ns);
}
