/*
 * Samples stacks in proportion to time, on a CPU and off it. The scheduler's tracer says what each
 * wait was for, so a wait is sampled only when it is over, and an idle one costs no copy.
 */
#include "probes/stacks/bpf/peer.bpf.h"

#include "probes/sched/bpf/queueing.bpf.h"
#include "probes/stacks/bpf/copy.bpf.h"

#define WHOLE 65536ULL        /* one sample's worth of credit */
#define STUCK_NS 100000000ULL /* a sweep takes every wait of this length */

char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct sampling_cpu {
    s64 credit[STATE_COUNT]; /* apart, so that the sum of each state comes out right */
    u64 resuming;            /* the task that `wait` is of, until its stack has been copied */
    struct stack_sample tick, wait, swept;
};
KEYED_MAP(sampling_cpus, BPF_MAP_TYPE_PERCPU_ARRAY, 0, u32, struct sampling_cpu, 1);
KEYED_MAP(doorbells, BPF_MAP_TYPE_PERF_EVENT_ARRAY, 0, u32, u32, 0);

/*
 * The time that a sample taken now would stand for, or 0 for none. What lasts a period is always
 * taken. Shorter times add up to one, at steps that vary so that no rhythm is favoured.
 */
static __always_inline u64 earn_sample(struct sampling_cpu *cpu, u64 state, u64 ns, bool is_paced)
{
    OPAQUE(state);
    if (state >= STATE_COUNT)
        return 0;
    u64 kind = state == STATE_RUNNING ? SAMPLE_CPU : SAMPLE_WAIT;
    OPAQUE(kind);
    kind %= SAMPLE_KINDS;
    struct sampling_control *shared = slot_in(&sampling, 0);
    u64 period_ns = shared ? shared->period_ns[kind] : 0;
    if (!period_ns)
        return 0;
    if (!is_paced)
        period_ns = MIN(period_ns, STUCK_NS);
    if (ns < period_ns) {
        cpu->credit[state] += (s64)((ns * WHOLE + bpf_get_prandom_u32() % period_ns) / period_ns);
        if (USUALLY(cpu->credit[state] < (s64)WHOLE / 2))
            return 0;
        cpu->credit[state] -= (s64)(WHOLE * 3 / 4 + bpf_get_prandom_u32() % (WHOLE / 2));
    }
    ADD(shared->earned[kind], is_paced);
    return MAX(ns, period_ns);
}

SEC("perf_event")
int on_tick(void *context)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct sampling_cpu *cpu = slot_in(&sampling_cpus, 0);
    if (!task->pid || !cpu)
        return 0;
    u32 slot;
    const struct traced_thread *thread = hinted_thread(task, &slot);
    bool is_member = thread ? follow(slot, thread) != NULL : is_in_scope(number_of(task));
    struct stack_sample *sample = &cpu->tick;
    if (!is_member || has_changed_hands(task) ||
        !(sample->state_ns[STATE_RUNNING] = earn_sample(cpu, STATE_RUNNING, TICK_NS, true)))
        return 0;
    describe(sample, task);
    sample->kernel_frames =
        frames_in(bpf_get_stack(context, sample->kernel, sizeof(sample->kernel), 0));
    send_sample(sample);
    return 0;
}

static __always_inline bool is_blocked(int state)
{
    return state != STATE_RUNNING && state != STATE_IDLE && state != STATE_POLLING;
}

/*
 * Adds to `sample` what the tracer has charged since the last time, and gives the blocked time in
 * it. A wait goes from idle through its cause to the run queue: the states in falling order.
 */
static __always_inline u64 take_times(struct stack_sample *sample, struct followed_thread *own,
                                      const struct traced_thread *thread, const bool adds)
{
    u64 blocked_ns = 0, early_ns = own->early_ns;
#pragma unroll
    for (int state = STATE_COUNT - 1; state > STATE_RUNNING; state--) {
        u64 sum_ns = FRESH(thread->state_ns[state]);
        u64 ns = sum_ns - own->seen_ns[state] + (adds ? sample->state_ns[state] : 0);
        own->seen_ns[state] = sum_ns;
        /* Without a branch, each of which would double the verifier's work. */
        u64 below = (u64)((s64)(ns - early_ns) >> 63);
        OPAQUE(below);
        u64 dealt_ns = (ns & below) | (early_ns & ~below);
        early_ns -= dealt_ns;
        blocked_ns += sample->state_ns[state] = is_blocked(state) ? ns - dealt_ns : 0;
    }
    own->early_ns = 0;
    return blocked_ns;
}

__noinline u32 main_state(const struct stack_sample *sample)
{
    u64 most = 0;
    for (u32 state = STATE_RUNNING + 1; sample && state < STATE_COUNT; state++)
        most = MAX(most, MARK(sample->state_ns[state], state));
    return MARK_STATE(most);
}

/* Whether the times are to be sampled. If so, they are raised to stand for those that were not. */
__noinline u32 weigh_wait(struct stack_sample *sample, u64 ns, bool is_paced)
{
    struct sampling_cpu *cpu = slot_in(&sampling_cpus, 0);
    u64 weight_ns = sample && cpu && ns ? earn_sample(cpu, main_state(sample), ns, is_paced) : 0;
    if (weight_ns > ns) {
        for (int state = 0; state < STATE_COUNT; state++)
            sample->state_ns[state] = sample->state_ns[state] * WHOLE / ns * weight_ns / WHOLE;
    }
    return weight_ns != 0;
}

static __always_inline void describe_wait(struct stack_sample *sample, struct task_struct *task,
                                          u32 slot)
{
    describe(sample, task);
    sample->slot = slot;
    sample->kernel_frames =
        frames_in(bpf_get_task_stack(task, sample->kernel, sizeof(sample->kernel), 0));
    sample->peer_cset = 0;
    sample->peer = (struct socket_address){0};
    if (sample->state_ns[STATE_NETWORK])
        note_peer(sample, task);
}

/*
 * The memory of the thread that gets the CPU cannot be read until the switch is over. The kernel
 * leaves waking a perf event's readers to an interrupt, which comes just then, before the thread
 * has moved on. Each CPU has an event of its own, as a wake-up that is pending swallows a second.
 */
static __always_inline bool ask_for_interrupt(void *context)
{
    u32 nothing = 0;
    return !bpf_perf_event_output(context, &doorbells, BPF_F_CURRENT_CPU, &nothing,
                                  sizeof(nothing));
}

/* It was attached after the tracer's own program, so that has charged the wait. */
SEC("tp_btf/sched_switch")
int on_arrival(u64 *arguments)
{
    struct task_struct *task = (void *)arguments[2];
    u32 slot = 0;
    const struct traced_thread *thread = task->pid ? hinted_thread(task, &slot) : NULL;
    struct followed_thread *own = thread ? follow(slot, thread) : NULL;
    struct sampling_cpu *cpu = own ? slot_in(&sampling_cpus, 0) : NULL;
    if (!cpu)
        return 0;
    struct stack_sample *sample = &cpu->wait;
    if (RARELY(cpu->resuming)) {
        cpu->resuming = 0;
        count_loss(sample);
    }
    own->arrivals++;
    if (RARELY(__sync_val_compare_and_swap(&own->lock, 0, 1)))
        return 0;
    u64 switches = task->nvcsw + task->nivcsw;
    bool is_new = !own->has_start, is_whole = switches <= own->switches;
    if (RARELY(is_new && !switches)) { /* all its life is within the sampling */
        __builtin_memset(own->seen_ns, 0, sizeof(own->seen_ns));
        own->early_ns = is_new = 0;
    }
    u64 ns = take_times(sample, own, thread, false);
    own->switches = switches + 1;
    own->has_start = true;
    FRESH(own->lock) = 0;

    if (is_new || USUALLY(!weigh_wait(sample, ns, true)) || has_changed_hands(task))
        return 0;
    describe_wait(sample, task, slot);
    if (is_whole && ask_for_interrupt(arguments))
        cpu->resuming = thread->task;
    else
        count_loss(sample);
    return 0;
}

#if defined(__TARGET_ARCH_x86)
SEC("tp_btf/irq_work_entry")
#else
SEC("tp_btf/ipi_entry")
#endif
int on_resumption(u64 *arguments)
{
    (void)arguments;
    struct sampling_cpu *cpu = slot_in(&sampling_cpus, 0);
    if (!cpu || !cpu->resuming)
        return 0;
    const struct pt_regs *regs = saved_registers(bpf_get_current_task_btf());
    const struct stack_sample *sample = &cpu->wait;
    bool is_there =
        cpu->resuming == bpf_get_current_task() &&
        (sample->user_side == USER_NONE || (USER_PC(regs) == sample->registers[REGISTER_PC] &&
                                            USER_STACK(regs) == sample->registers[REGISTER_SP]));
    cpu->resuming = 0;
    if (is_there)
        send_sample(sample);
    else
        count_loss(sample);
    return 0;
}

/* The tracer has just charged all the time of a thread that has moved. What follows is new. */
__noinline int follow_mover(u64 task)
{
    u32 slot = slot_of(&thread_slots, task);
    const struct traced_thread *thread = slot ? slot_in(&threads, slot) : NULL;
    struct followed_thread *own = thread ? follow(slot, thread) : NULL;
    if (!own || own->has_start)
        return 0;
    __builtin_memcpy(own->seen_ns, thread->state_ns, sizeof(own->seen_ns));
    own->early_ns = 0;
    own->switches = WORD_IN(struct task_struct, task, nvcsw) +
                    WORD_IN(struct task_struct, task, nivcsw) +
                    (MARK_STATE(thread->mark) == STATE_RUNNING);
    own->has_start = true;
    return 0;
}

static long follow_next_mover(u32 step, struct link_search *search)
{
    (void)step;
    if (!advance(search))
        return 1;
    follow_mover(search->link - OFFSET_IN(struct task_struct, thread_node));
    return 0;
}
REPEATABLE(follow_next_mover);

SEC("tp_btf/cgroup_attach_task")
int on_move(u64 *arguments)
{
    u64 signal = WORD_IN(struct task_struct, number_of((void *)arguments[2]), signal);
    u64 head = signal + OFFSET_IN(struct signal_struct, thread_head);
    struct link_search search = {head, head};
    if ((u8)arguments[3])
        REPEAT_LONG(THREAD_SLOTS, follow_next_mover, &search);
    else
        follow_mover(number_of((void *)arguments[2]));
    return 0;
}

/* Sets the times to what the wait in progress seems to be for, and gives its length. */
__noinline u64 judge_open_wait(struct stack_sample *sample, const struct traced_thread *thread,
                               u64 now)
{
    if (!sample || !thread)
        return 0;
    __builtin_memset(sample->state_ns, 0, sizeof(sample->state_ns));
    u64 mark = FRESH(thread->mark), ns = now - MIN(now, MARK_NS(mark));
    u64 verdict =
        MARK_STATE(mark) == STATE_POLLING ? unended_verdict(thread, now) : WHOLLY(MARK_STATE(mark));
    u64 state = MARK_STATE(verdict), held_ns = MIN(ns, MARK_NS(verdict));
    OPAQUE(state);
    if (state == STATE_RUNNING || state >= STATE_COUNT)
        return 0;
    sample->state_ns[STATE_IDLE] = ns - held_ns;
    sample->state_ns[state] += held_ns;
    return ns;
}

/*
 * Run by the sampler: deals with every wait in progress, as far as it has come. The sampler reads
 * these stacks itself. A thread that is met for the first time gives a sample with no time.
 */
SEC("iter/task")
int sweep(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;
    u32 slot = 0;
    struct traced_thread *thread = task ? hinted_thread(task, &slot) : NULL;
    struct followed_thread *own = thread ? follow(slot, thread) : NULL;
    struct sampling_cpu *cpu = slot_in(&sampling_cpus, 0);
    if (!own || !cpu || __sync_val_compare_and_swap(&own->lock, 0, 1))
        return 0;
    struct stack_sample *sample = &cpu->swept;
    sample->arrivals = own->arrivals;
    u64 now = bpf_ktime_get_boot_ns(), switches = task->nvcsw + task->nivcsw;
    bool is_running = READ_BITS(task, on_cpu), is_new = !own->has_start;
    bool is_whole = !is_running && switches <= own->switches;
    settle_wait(thread, now);
    u64 open_ns = judge_open_wait(sample, thread, now);
    u64 ns = take_times(sample, own, thread, true);
    own->early_ns = open_ns;
    own->switches = switches + is_running;
    own->has_start = true;
    FRESH(own->lock) = 0;

    if (is_new)
        __builtin_memset(sample->state_ns, 0, sizeof(sample->state_ns));
    else if (!weigh_wait(sample, ns, false))
        return 0;
    if (has_changed_hands(task))
        return 0;
    if (!is_new && !is_whole)
        return count_loss(sample);
    describe_wait(sample, task, slot);
    bpf_seq_write(context->meta->seq, sample, sizeof(*sample));
    return 0;
}
