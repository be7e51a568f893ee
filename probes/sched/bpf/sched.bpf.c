/* Follows every thread from state to state. */
#include "freezer.bpf.h"
#include "membership.bpf.h"

#define THREADS_MAX (1 << 22)
#define CLOCKS_AGREE_NS 200000
#define DRIFT_DIVISOR 2048 /* NTP slews by at most 500 parts in a million */

char LICENSE[] SEC("license") = "Dual MIT/GPL";

static __always_inline struct traced_cpu *this_cpu(void)
{
    return slot_in(&cpus, bpf_get_smp_processor_id());
}

/* A `polling` wait is looked at `closely` only by the programs that see nearly all of them end. */
static __always_inline void charge_interval(struct traced_thread *thread,
                                            const struct task_struct *task,
                                            const struct interval *past, bool closely)
{
    if (RARELY(past->state == STATE_WAITING)) {
        struct cfs_rq *group = limited_group(task);
        charge_wait(thread, past, group ? throttling_clock(number_of(group)) : 0);
    } else if (past->state == STATE_POLLING) {
        end_poll(thread, past, closely);
    } else {
        if (RARELY(past->state == STATE_IDLE))
            thread->handoffs.busy_since = TICKS(past->end_ns);
        charge(thread, past->state, past->end_ns - past->start_ns);
    }
}

/* Puts a thread in a state and charges the one that it was in. */
static __always_inline void change_state(struct traced_cpu *cpu, struct traced_thread *thread,
                                         const struct task_struct *task, u32 state, u64 now,
                                         bool closely)
{
    struct interval past;
    if (!enter_state(thread, state, now, &past))
        return;
    cpu->waiting += (state == STATE_WAITING) - (past.state == STATE_WAITING);
    charge_interval(thread, task, &past, closely);
}

/* The same for a thread that gets the CPU, and has nearly always been waiting for it. */
static __always_inline void arrive(struct traced_cpu *cpu, struct traced_thread *thread,
                                   const struct task_struct *task, u64 now, bool is_late,
                                   bool closely)
{
    struct interval past;
    bool entered = enter_state(thread, STATE_RUNNING, now, &past), outside;
    bool waited = entered && past.state == STATE_WAITING;
    u64 waited_ns = now - MIN(now, thread->queued_ns);
    cpu->waiting -= waited;
    struct traced_cset *own = !is_late && waited ? unspilled(&csets, thread->cset) : NULL;
    struct traced_process *process = own ? unspilled(&processes, thread->process) : NULL;
    if (USUALLY(process)) {
        outside = own->outside;
        count_wait(cpu, process, own, waited_ns);
    } else {
        outside = count_rare_wait(thread, waited_ns, waited);
    }
    if (is_late || RARELY(!waited || limited_group(task) ||
                          !charge_simple_wait(cpu, thread, outside, &past))) {
        if (waited && limited_group(task))
            log_wait(&cpu->uses, thread, now);
        if (entered)
            charge_interval(thread, task, &past, closely);
    }
    begin_turn(cpu, thread->cset, thread->process, outside, now);
}

/*
 * A kernel may skip events, such as all those that some task causes. A thread that missed one is
 * corrected at its next event, from the times that the scheduler keeps for it.
 */
static __always_inline u64 date_late_event(const struct traced_cpu *cpu, u64 clock, u64 now)
{
    struct control *shared = slot_in(&control, 0);
    if (shared)
        ADD(shared->late_events, 1);
    return MIN(clock + cpu->clock_lag_ns, now);
}

static __always_inline void begin_late_wait(struct traced_cpu *cpu, struct traced_thread *thread,
                                            const struct task_struct *task, u64 woken, bool closely)
{
    prepare_wait(thread, task, MAX(woken, MARK_NS(thread->mark)));
    thread->throttled_ns = UNKNOWN_CLOCK;
    if (thread->wakeup != WAKEUP_TIMER)
        thread->wakeup = WAKEUP_UNSEEN;
    change_state(cpu, thread, task, STATE_WAITING, woken, closely);
}

static __always_inline void catch_up_wakeup(struct traced_cpu *cpu, struct traced_thread *thread,
                                            const struct task_struct *task, u64 now)
{
    u32 state = MARK_STATE(thread->mark);
    if (USUALLY(state == STATE_WAITING) || !HAS_SCHED_INFO || state == STATE_RUNNING ||
        !task->sched_info.last_queued)
        return;
    u64 woken = date_late_event(cpu, task->sched_info.last_queued, now);
    begin_late_wait(cpu, thread, task, woken, true);
}

/* For the task that has the CPU. A change in its count of turns shows that a switch was missed. */
static __always_inline void catch_up_arrival(struct traced_cpu *cpu, struct traced_thread *thread,
                                             const struct task_struct *task, u64 now, bool closely)
{
    if (USUALLY(MARK_STATE(thread->mark) == STATE_RUNNING) || !HAS_SCHED_INFO ||
        thread->arrivals == (u8)task->sched_info.pcount)
        return;
    u64 arrived = date_late_event(cpu, task->sched_info.last_arrival, now);
    arrived = MAX(arrived, cpu->turns[cpu->latest_turn % TURNS].start_ns);
    if (MARK_STATE(thread->mark) != STATE_WAITING && thread->delayed_ns) { /* the wake-up too */
        u64 waited = task->sched_info.run_delay + 1 - thread->delayed_ns;
        begin_late_wait(cpu, thread, task, arrived - MIN(waited, arrived), closely);
    }
    arrive(cpu, thread, task, arrived, true, closely);
}

static __always_inline void leave_cpu(struct traced_cpu *cpu, struct task_struct *task,
                                      bool preempted, u64 now)
{
    u32 slot;
    struct traced_thread *thread = hinted_thread(task, &slot);
    if (RARELY(!thread))
        return;
    catch_up_arrival(cpu, thread, task, now, true);
    if (HAS_SCHED_INFO)
        thread->arrivals = (u8)task->sched_info.pcount;
    if (RARELY(task->__state & TASK_DEAD)) {
        forget_thread(slot);
        return;
    }

    u32 state = STATE_WAITING;
    if (preempted || task->__state == TASK_RUNNING) {
        prepare_wait(thread, task, now);
    } else {
        if (HAS_SCHED_INFO)
            thread->delayed_ns = task->sched_info.run_delay + 1;
        state = blocked_state(thread, task, true);
    }
    if (USUALLY(MARK_STATE(thread->mark) != state))
        change_state(cpu, thread, task, state, now, true);
}

/* An untraced thread must still get the blame for its turn, and its wait still is the node's. */
static __always_inline void arrive_untraced(struct traced_cpu *cpu, const struct task_struct *task,
                                            u64 now)
{
    if (HAS_SCHED_INFO && task->sched_info.last_queued) {
        u64 clock = HAS_FIELD(struct sched_entity, cfs_rq) ? task->se.cfs_rq->rq->clock
                                                           : now - cpu->clock_lag_ns;
        count_node_wait(cpu, clock - MIN(clock, task->sched_info.last_queued));
    }
    begin_turn(cpu, find_cset(number_of(task)), 0, false, now);
}

static __always_inline void take_cpu(struct traced_cpu *cpu, struct task_struct *task, u64 now)
{
    u32 slot;
    struct traced_thread *thread = hinted_thread(task, &slot);
    cpu->tid = task->pid;
    cpu->slot = slot;
    if (RARELY(!thread)) {
        arrive_untraced(cpu, task, now);
        return;
    }
    catch_up_wakeup(cpu, thread, task, now);
    arrive(cpu, thread, task, now, false, true);
}

/*
 * Reading the clock is a large part of an event's cost. If this CPU's run queue has just brought
 * its own up to date, that will do while the difference between the two is fresh.
 */
static __always_inline u64 time_by_run_queue(struct traced_cpu *cpu, u64 clock)
{
    u64 age = clock - cpu->compared_at;
    if (USUALLY(age <= CLOCKS_AGREE_NS))
        return clock + cpu->clock_lag_ns;

    /* A small rise beyond what drift explains is only a slow event. */
    u64 now = bpf_ktime_get_boot_ns();
    u64 drifted = cpu->clock_lag_ns + age / DRIFT_DIVISOR;
    cpu->clock_lag_ns = now - clock - drifted < CLOCKS_AGREE_NS ? drifted : now - clock;
    cpu->compared_at = clock;
    return now;
}

static __always_inline u64 wakeup_time(struct traced_cpu *cpu, const struct task_struct *task)
{
    if (!HAS_FIELD(struct sched_entity, cfs_rq) || task_cpu(task) != bpf_get_smp_processor_id())
        return bpf_ktime_get_boot_ns();
    return time_by_run_queue(cpu, cpu->woken_clock = task->se.cfs_rq->rq->clock);
}

/* The run queue's clock stands still from a wake-up to the switch that this asks for. */
static __always_inline u64 switch_time(struct traced_cpu *cpu, const struct task_struct *previous,
                                       bool preempted)
{
    if (HAS_FIELD(struct sched_entity, cfs_rq) && !preempted && previous->__state != TASK_RUNNING) {
        u64 clock = previous->se.cfs_rq->rq->clock;
        if (clock != cpu->woken_clock && clock - cpu->compared_at <= CLOCKS_AGREE_NS)
            return MAX(clock + cpu->clock_lag_ns, cpu->turns[cpu->latest_turn % TURNS].start_ns);
    }
    return bpf_ktime_get_boot_ns();
}

SEC("tp_btf/sched_switch")
int on_switch(u64 *arguments)
{
    struct task_struct *previous = (void *)arguments[1], *next = (void *)arguments[2];
    struct traced_cpu *cpu = this_cpu();
    if (!cpu)
        return 0;
    u64 now = switch_time(cpu, previous, (u8)arguments[0]);
    if (USUALLY(previous->pid))
        leave_cpu(cpu, previous, (u8)arguments[0], now);
    if (USUALLY(next->pid))
        take_cpu(cpu, next, now);
    else
        begin_turn(cpu, IDLE_CSET, 0, false, now);
    return 0;
}

static __always_inline void wake(struct traced_thread *thread, const struct task_struct *task,
                                 bool is_new)
{
    struct traced_cpu *cpu = this_cpu();
    if (!thread || !cpu)
        return;
    u64 mark = FRESH(thread->mark);
    if (MARK_STATE(mark) == STATE_RUNNING || MARK_STATE(mark) == STATE_WAITING)
        return;
    u64 now = is_new ? MARK_NS(mark) : wakeup_time(cpu, task);

    /* A move that was not seen: the wake-up began on another CPU, whose events were withheld. */
    if (RARELY(thread->cpu != task_cpu(task)) && MARK_STATE(mark) == STATE_POLLING &&
        thread->wakeup == WAKEUP_PLAIN)
        thread->wakeup = WAKEUP_UNSEEN;
    prepare_wait(thread, task, now);
    change_state(cpu, thread, task, STATE_WAITING, now, !is_new);
}

/* A futex is handed on by a call that wakes one waiter; a broadcast or an exit is no handoff. */
static __always_inline bool hands_on_futex(struct task_struct *waker)
{
    const struct control *shared = slot_in(&control, 0);
    if (!shared)
        return false;
    const struct pt_regs *regs = registers_of(shared, waker);
    u64 number = CALL_NUMBER(waker, regs), arguments[] = {CALL_ARGUMENTS(regs)};
    OPAQUE(number);
    return number < SYSCALL_NUMBERS && shared->calls[number] == CALL_FUTEX &&
           (u32)arguments[2] == 1;
}

/* Unlike the wake-up itself, this always happens on the waker's CPU. */
SEC("tp_btf/sched_waking")
int on_waking(u64 *arguments)
{
    struct traced_thread *thread = hinted_thread((void *)arguments[0], &(u32){0});
    if (RARELY(!thread || MARK_STATE(thread->mark) != STATE_POLLING))
        return 0;
    struct task_struct *waker = bpf_get_current_task_btf();
    if (!waker->pid || (thread->call == CALL_FUTEX && !hands_on_futex(waker)))
        return 0;
    const struct traced_cpu *cpu = this_cpu();
    u32 slot = cpu && cpu->tid == waker->pid ? cpu->slot : 0;
    if (RARELY(!slot))
        slot = slot_of(&thread_slots, (u64)waker);
    thread->handoffs.waker = (u16)slot;
    return 0;
}

SEC("tp_btf/sched_wakeup")
int on_wakeup(u64 *arguments)
{
    const struct task_struct *task = (void *)arguments[0];
    wake(hinted_thread(task, &(u32){0}), task, false);
    return 0;
}

SEC("tp_btf/sched_wakeup_new")
int on_new_thread(u64 *arguments)
{
    struct task_struct *task = (void *)arguments[0];
    u32 known = slot_of(&thread_slots, (u64)task);
    const struct traced_thread *earlier = slot_in(&threads, known);
    if (known && earlier && earlier->tid != task->pid)
        forget_thread(known); /* it died while it was being adopted */

    const struct traced_thread *parent = thread_of((void *)bpf_get_current_task());
    u64 now = bpf_ktime_get_boot_ns(), tag = parent ? parent->tag : 0;
    u32 busy_since = parent ? parent->handoffs.busy_since : TICKS(now);
    find_registers(task);
    u32 slot = adopt_thread(number_of(task), tag, now, current_cset(), true);
    struct traced_thread *thread = slot ? slot_in(&threads, slot) : NULL;
    if (thread) /* it carries on its maker's work */
        thread->handoffs.busy_since = busy_since;
    wake(thread, task, true);
    return 0;
}

SEC("tp_btf/sched_migrate_task")
int on_migration(u64 *arguments)
{
    struct traced_thread *thread = hinted_thread((void *)arguments[0], &(u32){0});
    if (!thread)
        return 0;
    if (MARK_STATE(thread->mark) == STATE_WAITING) {
        settle_wait(thread, bpf_ktime_get_boot_ns());
        thread->throttled_ns = UNKNOWN_CLOCK;
    }
    thread->cpu = (u16)arguments[1];
    return 0;
}

/* A thread that keeps its CPU has no scheduler event, so the tick corrects it. */
static __always_inline void catch_up_current(void)
{
    const struct task_struct *task = bpf_get_current_task_btf();
    struct traced_cpu *cpu = this_cpu();
    struct traced_thread *thread = task->pid ? hinted_thread(task, &(u32){0}) : NULL;
    if (!cpu || (task->pid && !thread))
        return;
    u32 cset = thread ? thread->cset : IDLE_CSET; /* it may have moved while it ran */
    if (thread && MARK_STATE(thread->mark) != STATE_RUNNING)
        catch_up_arrival(cpu, thread, task, bpf_ktime_get_boot_ns(), false);
    else if (cpu->turns[cpu->latest_turn % TURNS].cset != cset)
        begin_turn(cpu, cset, thread ? thread->process : 0, false, bpf_ktime_get_boot_ns());
}

/* Reads any timer as an hrtimer_sleeper: only a real one points to a thread that is polling. */
SEC("tp_btf/hrtimer_expire_entry")
int on_timer(u64 *arguments)
{
    u64 task = kernel_word(arguments[0] + OFFSET_IN(struct hrtimer_sleeper, task));
    struct traced_thread *thread = (s64)task < 0 ? thread_of((void *)task) : NULL;
    if (thread && MARK_STATE(thread->mark) == STATE_POLLING)
        thread->wakeup = WAKEUP_TIMER;
    catch_up_current();
    return 0;
}

/* A kernel without io_uring lacks these two events. A request with many results has only this. */
#ifndef OLD_KERNEL /* where its arguments differ */
SEC("raw_tp/io_uring_task_add")
int on_ring_ready(u64 *arguments)
{
    note_request(arguments[0]);
    return 0;
}
#endif

SEC("raw_tp/io_uring_complete")
int on_ring_result(u64 *arguments)
{
    if (HAS_FIELD(struct trace_event_raw_io_uring_complete, req))
        note_request(arguments[1]);
    else if (HAS_RINGS)
        note_progress(arguments[0], 0);
    return 0;
}

SEC("tp_btf/sched_process_exit")
int on_exit(u64 *arguments)
{
    u32 slot = slot_of(&thread_slots, arguments[0]);
    if (slot)
        leave_process(slot);
    return 0;
}

/* Also part of exec, by which time the thread has taken over the ID of its process. */
SEC("tp_btf/task_rename")
int on_rename(u64 *arguments)
{
    struct task_struct *task = (void *)arguments[0];
    u32 slot = slot_of(&thread_slots, (u64)task);
    struct traced_thread *thread = slot_in(&threads, slot);
    if (!slot || !thread || task->pid != task->tgid)
        return 0;
    if (thread->tid != task->pid) {
        thread->tid = task->pid;
        flag_changed(POOL_THREADS, slot);
    }
    struct traced_process *process = slot_in(&processes, thread->process);
    if (!process || !thread->process)
        return 0;
    process->identity.uid = task->real_cred->euid.val;
    bpf_probe_read_kernel_str(process->identity.command, TASK_NAME_SIZE, (void *)arguments[1]);
    process->launcher = is_launcher(process->identity.command);
    process->earlier_pages = (u32)BPF_CORE_READ(task, signal, maxrss);
    return 0;
}

struct thread_walk {
    u64 head, link;
};

static long move_next_thread(u32 step, struct thread_walk *walk)
{
    (void)step;
    walk->link = kernel_word(walk->link);
    if (!walk->link || walk->link == walk->head)
        return 1;
    move_thread(walk->link - OFFSET_IN(struct task_struct, thread_node), false);
    return 0;
}
REPEATABLE(move_next_thread);

static __always_inline int move_threads(u64 *arguments)
{
    struct task_struct *task = (void *)arguments[2];
    u64 head = (u64)BPF_CORE_READ(task, signal) + OFFSET_IN(struct signal_struct, thread_head);
    struct thread_walk walk = {head, head};
    if ((u8)arguments[3])
        REPEAT_LONG(THREADS_MAX, move_next_thread, &walk);
    else
        move_thread(number_of(task), false);
    return 0;
}

SEC("tp_btf/cgroup_attach_task")
int on_attach(u64 *arguments)
{
    return move_threads(arguments);
}

SEC("tp_btf/cgroup_transfer_tasks")
int on_transfer(u64 *arguments)
{
    return move_threads(arguments);
}

/* Run by the daemon: takes in the threads that are older than the programs, or found no room. */
SEC("iter/task")
int adopt_all(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;
    struct control *shared = slot_in(&control, 0);
    if (!task || !shared || task->flags & PF_EXITING || task->__state & TASK_NEW)
        return 0;
    const struct traced_thread *known = thread_of(task);
    if (known) {
        const struct traced_cset *cset = slot_in(&csets, known->cset);
        if (cset && cset->lost_at[LOSS_THREADS]) /* it may be a stray */
            move_thread(number_of(task), true);
        return 0;
    }

    /* The daemon's read ends with EAGAIN, and its next one begins with this task. */
    if (shared->supplying && lacks_room())
        return 1;

    u64 now = bpf_ktime_get_boot_ns();
    find_registers(task);
    u32 slot = adopt_thread(number_of(task), 0, now, cset_of(number_of(task), 0), false);
    struct traced_thread *thread = slot_in(&threads, slot);
    if (RARELY(!slot || !thread))
        return 0;

    /* The other programs see it from here on; a state that one of them has set stands. */
    u32 state = READ_BITS(task, on_cpu) ? STATE_RUNNING : STATE_WAITING;
    if (task->__state != TASK_RUNNING)
        state = blocked_state(thread, task, false);
    else if (state == STATE_WAITING)
        prepare_wait(thread, task, now);
    struct interval past;
    if (replace_mark(thread, MARK(now, STATE_OTHER), state, now, &past) && state == STATE_WAITING)
        ADD(shared->waiting, 1);
    return 0;
}

/* Run by the daemon, with a thread's slot. */
SEC("raw_tp")
int settle(u64 *arguments)
{
    struct traced_thread *thread = slot_in(&threads, (u32)arguments[0]);
    if (!thread)
        return 0;
    u64 now = bpf_ktime_get_boot_ns();
    settle_poll(thread, now);
    return settle_wait(thread, now);
}

/* The same. */
SEC("raw_tp")
int check_listening(u64 *arguments)
{
    const struct traced_thread *thread = slot_in(&threads, (u32)arguments[0]);
    return thread && listens(thread->task);
}

/* The same. */
SEC("raw_tp")
int check_freezer(u64 *arguments)
{
    struct traced_thread *thread = slot_in(&threads, (u32)arguments[0]);
    return thread && follow_freezer(thread, bpf_ktime_get_boot_ns());
}
