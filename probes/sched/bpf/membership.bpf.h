/*
 * Threads joining and leaving processes and cgroup sets. A thread's times are added to a group's
 * `left_ns` only after it has left, and to `brought_ns` before it joins, so a reader that races
 * with either can count too little, but never too much.
 */
#pragma once

#include "polling.bpf.h"
#include "queueing.bpf.h"
#include "slots.bpf.h"

#define LINKS_MAX 32

__noinline int settle_unless_waiting(struct traced_thread *thread, u64 now)
{
    struct interval past;
    if (!thread)
        return 0;
    u64 mark = FRESH(thread->mark);
    if (MARK_STATE(mark) == STATE_WAITING)
        return 0;
    if (!replace_mark(thread, mark, MARK_STATE(mark), now, &past))
        return 0;
    if (past.state == STATE_POLLING)
        charge_verdict(thread, past.start_ns, past.end_ns, guessed_verdict(thread));
    else
        charge(thread, past.state, past.end_ns - past.start_ns);
    return 0;
}

/* Charges all that a thread has done so far, and leaves its state as it is. */
static __always_inline void settle_thread(struct traced_thread *thread, u64 now)
{
    settle_wait(thread, now);
    settle_unless_waiting(thread, now);
}

static __always_inline void add_times(u64 *sum, const u64 *times)
{
    for (int state = 0; state < STATE_COUNT; state++)
        ADD(sum[state], times[state]);
}

static __always_inline void init_counters(struct counters *counters)
{
    struct control *shared = slot_in(&control, 0);
    counters->born_ns = bpf_ktime_get_boot_ns();
    if (shared)
        counters->serial = __sync_fetch_and_add(&shared->serial, 1) + 1;
}

/* Enters a new slot under its key, and gives that slot; or the one that got there first, or 0. */
static __always_inline u32 publish(enum pool pool, void *slots, u64 key, u32 slot)
{
    u32 winner = bpf_map_update_elem(slots, &key, &slot, BPF_NOEXIST) ? slot_of(slots, key) : slot;
    if (!winner) /* the kernel had no memory for the entry */
        count_drop((enum drop)pool);
    return winner;
}

/* A walk over a task's cgroups, one in each hierarchy. */
struct cgroup_walk {
    u64 head, link;
    u64 key;
    u32 cset; /* the slot to write their IDs to, or 0 */
};

__noinline u32 hierarchy_index(int id)
{
    const struct control *shared = slot_in(&control, 0);
    for (u32 index = 0; shared && index < TRACED_HIERARCHIES; index++) {
        if (index < shared->hierarchies && shared->hierarchy_ids[index] == id)
            return index;
    }
    return TRACED_HIERARCHIES;
}

static __always_inline u64 mix_bits(u64 value)
{
    value = (value ^ value >> 31) * 0x9e3779b97f4a7c15;
    value = (value ^ value >> 29) * 0xbf58476d1ce4e5b9;
    return value ^ value >> 32;
}

static long visit_cgroup(u32 step, struct cgroup_walk *walk)
{
    (void)step;
    walk->link = kernel_word(walk->link);
    if (!walk->link || walk->link == walk->head)
        return 1;
    struct cgrp_cset_link *link =
        (void *)(walk->link - OFFSET_IN(struct cgrp_cset_link, cgrp_link));
    struct cgroup *cgroup = BPF_CORE_READ(link, cgrp);
    u64 id = BPF_CORE_READ(cgroup, kn, id);
    u64 index = hierarchy_index(BPF_CORE_READ(cgroup, root, hierarchy_id));
    struct traced_cset *cset = slot_in(&csets, walk->cset);
    OPAQUE(index);
    if (index >= TRACED_HIERARCHIES || !cset)
        return 0;
    walk->key += mix_bits(id * TRACED_HIERARCHIES + index);
    if (walk->cset)
        cset->cgroups[index] = id;
    return 0;
}
REPEATABLE(visit_cgroup);

__noinline u64 read_cgroups(u64 css_set, u32 cset)
{
    u64 head = css_set + OFFSET_IN(struct css_set, cgrp_links);
    struct cgroup_walk walk = {head, head, 0, cset};
    REPEAT(LINKS_MAX, visit_cgroup, &walk);
    return walk.key >> 1;
}

__noinline u32 find_cset(u64 task)
{
    u64 css_set = (u64)BPF_CORE_READ((struct task_struct *)task, cgroups);
    return slot_of(&thread_slots, read_cgroups(css_set, 0));
}

/*
 * Finds or makes a task's cgroup set. The daemon frees them, and clears them as it does. The set
 * that the task comes `from` pays for a new one, and stands in for it if there is no room.
 */
__noinline u32 cset_of(u64 task, u32 from)
{
    u64 css_set = (u64)BPF_CORE_READ((struct task_struct *)task, cgroups);
    u64 key = read_cgroups(css_set, 0);
    u32 slot = slot_of(&thread_slots, key);
    if (slot)
        return slot;

    slot = take_slot(POOL_CSETS, from, task);
    struct traced_cset *cset = slot_in(&csets, slot);
    const struct control *shared = slot_in(&control, 0);
    if (!slot || !cset || !shared) {
        note_stray(from);
        return from;
    }
    /* At the start nobody's tenant is known, so each set stands alone. */
    const struct traced_cset *source = shared->adopted ? slot_in(&csets, from) : NULL;
    cset->account = source ? source->account : (u16)slot;
    cset->key = read_cgroups(css_set, slot);
    init_counters(&cset->counters);
    u32 winner = publish(POOL_CSETS, &thread_slots, key, slot); /* a loser is freed as empty */
    flag_changed(POOL_CSETS, slot);
    wake_daemon();
    if (!winner)
        note_stray(from);
    return winner ? winner : from;
}

static __always_inline void enter_cset(struct traced_cset *cset)
{
    if (__sync_fetch_and_add(&cset->counters.threads, 1) == 0)
        cset->filled_ns = bpf_ktime_get_boot_ns();
}

struct state_times {
    u64 ns[STATE_COUNT];
};

__noinline int leave_cset(u32 slot, const struct state_times *times)
{
    struct traced_cset *cset = slot_in(&csets, slot);
    if (!cset || !times)
        return 0;
    add_times(cset->counters.left_ns, times->ns);
    if (__sync_fetch_and_add(&cset->counters.threads, -1) == 1) {
        cset->emptied_ns = bpf_ktime_get_boot_ns();
        flag_changed(POOL_CSETS, slot);
        wake_daemon();
    }
    return 0;
}

__noinline int change_cset(u32 slot, u32 to)
{
    struct traced_thread *thread = slot_in(&threads, slot);
    struct traced_cset *cset = slot_in(&csets, to);
    if (!thread || !cset)
        return 0;
    u64 times[STATE_COUNT];
    __builtin_memcpy(times, thread->state_ns, sizeof(times));
    enter_cset(cset);
    add_times(cset->brought_ns, times);
    u32 from = __sync_lock_test_and_set(&thread->cset, to);
    thread->throttled_ns = UNKNOWN_CLOCK;
    flag_changed(POOL_THREADS, slot);
    leave_cset(from, (struct state_times *)times);
    return 0;
}

static __always_inline u32 current_cset(void)
{
    const struct traced_thread *current = thread_of((void *)bpf_get_current_task());
    return current ? current->cset : find_cset(bpf_get_current_task());
}

/* Follows a thread to the cgroups that it is in now. With `late`, it has been there for a while. */
__noinline int move_thread(u64 task, bool late)
{
    u32 slot = slot_of(&thread_slots, task);
    struct traced_thread *thread = slot_in(&threads, slot);
    const struct control *shared = slot_in(&control, 0);
    if (!thread || !shared || BPF_CORE_READ((struct task_struct *)task, flags) & PF_EXITING)
        return 0;
    if (!slot) {
        if (shared->lost_at[LOSS_THREADS] &&
            !(BPF_CORE_READ((struct task_struct *)task, __state) & TASK_NEW))
            note_loss(cset_of(task, current_cset()), LOSS_THREADS);
        return 0;
    }
    u32 to = cset_of(task, thread->cset);
    const struct traced_process *process = slot_in(&processes, thread->process);
    if (!process || to == thread->cset)
        return 0;
    if (late)
        note_loss(to, LOSS_THREADS);
    if (!thread->process || process->counters.partial)
        note_loss(to, LOSS_EXITS);

    settle_thread(thread, bpf_ktime_get_boot_ns());
    return change_cset(slot, to);
}

static __always_inline void identify(struct process_identity *identity, struct task_struct *task)
{
    struct task_struct *leader = BPF_CORE_READ(task, group_leader);
    struct task_struct *parent = BPF_CORE_READ(leader, real_parent);
    struct pid *pid = BPF_CORE_READ(task, signal, pids[PIDTYPE_TGID]);
    u64 innermost = (u64)pid + OFFSET_IN(struct pid, numbers) +
                    (u64)BPF_CORE_READ(pid, level) * bpf_core_type_size(struct upid);

    identity->pid = BPF_CORE_READ(task, tgid);
    identity->parent = BPF_CORE_READ(parent, tgid);
    identity->uid = BPF_CORE_READ(task, real_cred, euid.val);
    identity->namespace_init = BPF_CORE_READ((struct upid *)innermost, nr) == 1;
    identity->start_ns = BPF_CORE_READ(leader, start_boottime);
    identity->parent_start_ns = BPF_CORE_READ(parent, group_leader, start_boottime);
    BPF_CORE_READ_STR_INTO(&identity->command, leader, comm);
}

static __always_inline bool begins_with(const char *name, const char *start, u32 length)
{
    u64 word = 0, wanted = 0;
    __builtin_memcpy(&word, name, length);
    __builtin_memcpy(&wanted, start, length);
    return word == wanted;
}

/* It starts a parallel job's tasks, and hears from them over sockets. */
static __always_inline bool is_launcher(const char *name)
{
    return begins_with(name, "srun", 5) || begins_with(name, "slurmstepd", 8) ||
           begins_with(name, "mpirun", 6) || begins_with(name, "mpiexec", 7) ||
           begins_with(name, "prterun", 8) || begins_with(name, "prted", 6) ||
           begins_with(name, "orted", 6) || begins_with(name, "hydra_pmi_proxy", 8);
}

/* The exit of a process in this cgroup set, with this parent, will not be told of. */
__noinline int note_lost_exit(u32 cset, u32 parent_pid)
{
    struct traced_process *parent = slot_in(&processes, slot_of(&process_slots, parent_pid));
    if (parent)
        parent->counters.lost_children = true;
    note_loss(cset, LOSS_EXITS);
    note_node_loss(LOSS_EXITS);
    return 0;
}

static __always_inline u32 parent_of(u64 task)
{
    return BPF_CORE_READ((struct task_struct *)task, group_leader, real_parent, tgid);
}

/* Finds or makes a task's process; a new one carries `tag`, and may be known to be `partial`. */
__noinline u32 process_of(u64 address, u64 tag, u32 cset, bool partial)
{
    struct task_struct *task = (struct task_struct *)address;
    u32 pid = BPF_CORE_READ(task, tgid);
    u32 slot = slot_of(&process_slots, pid);
    if (slot)
        return slot;

    slot = take_slot(POOL_PROCESSES, cset, address);
    struct traced_process *process = slot_in(&processes, slot);
    if (!slot || !process) {
        note_lost_exit(cset, parent_of(address));
        return 0;
    }
    __builtin_memset(process, 0, sizeof(*process));
    process->counters.partial = process->counters.lost_children = partial;
    identify(&process->identity, task);
    process->identity.tag = tag;
    process->launcher = is_launcher(process->identity.command);
    u32 winner = publish(POOL_PROCESSES, &process_slots, pid, slot);
    if (winner == slot) {
        init_counters(&process->counters);
        flag_changed(POOL_PROCESSES, slot);
    } else {
        return_slot(POOL_PROCESSES, slot);
    }
    if (!winner)
        note_lost_exit(cset, parent_of(address));
    return winner;
}

__noinline int report_exit(const struct traced_process *process, const struct traced_thread *last,
                           u64 now)
{
    if (!process || !last)
        return 0;
    struct task_struct *task = (struct task_struct *)last->task;
    struct signal_struct *signal = BPF_CORE_READ(task, signal);
    if (BPF_CORE_READ(signal, live.counter) || BPF_CORE_READ(task, flags) & PF_KTHREAD)
        return 0;
    bool allowed = MAY_SEND(DROP_EXITS, &exits, EXIT_RING_BYTES, struct exit_event, last);
    struct exit_event *event = allowed ? bpf_ringbuf_reserve(&exits, sizeof(*event), 0) : NULL;
    if (!event) {
        if (allowed)
            count_drop(DROP_EXITS);
        return note_lost_exit(last->cset, process->identity.parent);
    }
    u32 parent_slot = slot_of(&process_slots, process->identity.parent);
    struct traced_process *parent = slot_in(&processes, parent_slot);
    event->parent_slot = parent_slot;
    event->parent_serial = 0;
    if (parent && parent->identity.start_ns == process->identity.parent_start_ns) {
        event->parent_serial = parent->counters.serial;
        parent->counters.outlived_child = true;
    }
    event->outlived_child = process->counters.outlived_child;
    event->identity = process->identity;
    event->identity.uid = BPF_CORE_READ(task, real_cred, euid.val);
    event->end_ns = now;
    __builtin_memcpy(event->state_ns, process->counters.left_ns, sizeof(event->state_ns));
    event->busiest_ns = process->busiest_ns;
    event->requeued_ns = process->requeued_ns;
    event->cpus = (u16)BPF_CORE_READ(task, nr_cpus_allowed);
    u32 peak_pages = (u32)BPF_CORE_READ(signal, maxrss);
    event->peak_pages = peak_pages > process->earlier_pages ? peak_pages : 0;
    event->cset = last->cset;
    const struct traced_cset *cset = slot_in(&csets, last->cset);
    event->cset_serial = cset ? cset->counters.serial : 0;
    event->wait_status = BPF_CORE_READ(signal, flags) & SIGNAL_GROUP_EXIT
                             ? BPF_CORE_READ(signal, group_exit_code)
                             : BPF_CORE_READ(task, exit_code);
    event->oom_killed = BPF_CORE_READ(signal, oom_mm) && event->wait_status == SIGKILL;
    bpf_ringbuf_submit(event, 0);
    return 0;
}

/* Only while the ring is nearly empty, so that it never takes the room of an exit. */
static __always_inline void report_waits(const struct traced_process *process)
{
    if (!process->identity.tag || process->counters.carried ||
        bpf_ringbuf_query(&exits, BPF_RB_AVAIL_DATA) > EXIT_RING_BYTES / 4)
        return;
    struct exit_waits *event = bpf_ringbuf_reserve(&exits, sizeof(*event), 0);
    if (!event)
        return;
    event->pid = process->identity.pid;
    event->start_ns = process->identity.start_ns;
    event->waited_ns = process->counters.waited_ns;
    bpf_probe_read_kernel(event->waits, sizeof(event->waits), process->waits);
    bpf_ringbuf_submit(event, 0);
}

/* The last thread to leave ends the process. That is before its parent or its cgroup can know. */
__noinline int leave_settled_process(u32 thread_slot, u64 now)
{
    struct traced_thread *thread = slot_in(&threads, thread_slot);
    if (!thread)
        return 0;
    u32 slot = __sync_lock_test_and_set(&thread->process, 0);
    struct traced_process *process = slot_in(&processes, slot);
    if (!slot || !process)
        return 0;
    add_times(process->counters.left_ns, thread->state_ns);
    if (thread->state_ns[STATE_RUNNING] > process->busiest_ns)
        process->busiest_ns = thread->state_ns[STATE_RUNNING];
    flag_changed(POOL_THREADS, thread_slot);
    if (__sync_fetch_and_add(&process->counters.threads, -1) != 1)
        return 0;

    report_waits(process);
    report_exit(process, thread, now);
    u64 key = process->identity.pid;
    process->counters.serial = 0;
    bpf_map_delete_elem(&process_slots, &key);
    flag_changed(POOL_PROCESSES, slot);
    return_slot(POOL_PROCESSES, slot);
    return 0;
}

/* Settling goes deep, so it is kept out from under frames that would exhaust the stack. */
static __always_inline void leave_process(u32 slot)
{
    u64 now = bpf_ktime_get_boot_ns();
    settle_thread(slot_in(&threads, slot), now);
    leave_settled_process(slot, now);
}

__noinline int free_thread(u32 slot)
{
    struct control *shared = slot_in(&control, 0);
    struct traced_thread *thread = slot_in(&threads, slot);
    if (!shared || !thread)
        return 0;
    if (thread->tagged)
        bpf_map_update_elem(&exited_threads, &thread->tid, thread->state_ns, BPF_ANY);
    u64 task = thread->task, mark = __sync_lock_test_and_set(&thread->mark, 0);
    if (!mark)
        return 0;
    if (MARK_STATE(mark) == STATE_WAITING)
        ADD(shared->waiting, -1);
    add_times(shared->left_ns, thread->state_ns);
    flag_changed(POOL_THREADS, slot);
    leave_cset(thread->cset, (struct state_times *)thread->state_ns);
    thread->task = 0;
    bpf_map_delete_elem(&thread_slots, &task);
    return_slot(POOL_THREADS, slot);
    return 0;
}

/* After a thread's last turn on a CPU. */
static __always_inline void forget_thread(u32 slot)
{
    leave_process(slot);
    free_thread(slot);
}

static __always_inline void note_untraced(u64 task, u32 cset)
{
    u32 pid = BPF_CORE_READ((struct task_struct *)task, tgid);
    struct traced_process *process = slot_in(&processes, slot_of(&process_slots, pid));
    if (process)
        process->counters.partial = true;
    note_loss(cset, LOSS_THREADS);
    note_node_loss(LOSS_THREADS);
    note_lost_exit(cset, parent_of(task));
}

/*
 * Starts to trace a thread, in STATE_OTHER. Gives 0 if it is traced already, or cannot be. A new
 * one comes `from` the cgroup set of the thread that made it, and any other from its own.
 */
__noinline u32 adopt_thread(u64 task, u64 tag, u64 now, u32 from, bool is_new)
{
    u32 slot = take_slot(POOL_THREADS, from, task);
    struct traced_thread *thread = slot_in(&threads, slot);
    if (!slot || !thread) {
        note_untraced(task, is_new ? cset_of(task, from) : from);
        return 0;
    }
    __builtin_memset(thread, 0, sizeof(*thread));
    thread->task = task;
    thread->tid = BPF_CORE_READ((struct task_struct *)task, pid);
    thread->born_ns = now;
    thread->handoffs.busy_since = thread->handoffs.woken_at = TICKS(now);
    u32 winner = publish(POOL_THREADS, &thread_slots, task, slot);
    if (winner != slot) {
        thread->task = 0;
        return_slot(POOL_THREADS, slot);
        if (!winner)
            note_untraced(task, is_new ? cset_of(task, from) : from);
        return 0;
    }

    u32 cset_slot = cset_of(task, from);
    struct traced_cset *cset = slot_in(&csets, cset_slot);
    if (!cset)
        return 0;
    bool is_first = is_new && thread->tid == BPF_CORE_READ((struct task_struct *)task, tgid);
    u32 process_slot = process_of(task, tag, cset_slot, !is_first && cset->lost_at[LOSS_EXITS]);
    struct traced_process *process = slot_in(&processes, process_slot);
    if (!process)
        return 0;
    enter_cset(cset);
    ADD(process->counters.threads, 1);
    /* If it has moved since it was published, that cgroup set stands. */
    if (__sync_val_compare_and_swap(&thread->cset, 0, cset_slot) != 0)
        leave_cset(cset_slot, (struct state_times *)thread->state_ns);
    thread->process = process_slot;
    thread->tag = process->identity.tag;
    __sync_lock_test_and_set(&thread->mark, MARK(now, STATE_OTHER));
    flag_changed(POOL_THREADS, slot);
    return slot;
}
