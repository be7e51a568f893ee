/* Waits for a CPU: how long they took, and who or what was in the way. */
#pragma once

#include "shares.bpf.h"
#include "uses.bpf.h"

#define UNKNOWN_CLOCK (~0ULL)
#define IDLE_EXIT_NS 1000000ULL /* no idle CPU takes longer to wake */
#define BLAME_QUANTUM_NS 262144ULL
#define SCALE_ONE 256ULL

/* The task's group on its CPU if that has ever been throttled, which few have; else NULL. */
static __always_inline struct cfs_rq *limited_group(const struct task_struct *task)
{
    if (!HAS_FIELD(struct cfs_rq, throttle_count))
        return NULL;
    struct cfs_rq *group = task->se.cfs_rq;
    u64 total =
        HAS_FIELD(struct cfs_rq, throttled_clock_self_time)   ? group->throttled_clock_self_time
        : HAS_FIELD(struct cfs_rq, throttled_clock_pelt_time) ? group->throttled_clock_pelt_time
                                                              : group->throttled_clock_task_time;
    return RARELY(total || group->throttle_count) ? group : NULL;
}

/* How long a group has been throttled on its CPU, by its own quota or an ancestor's. */
__noinline u64 throttling_clock(u64 address)
{
    struct cfs_rq *group = (struct cfs_rq *)address;
    if (!HAS_FIELD(struct cfs_rq, throttle_count))
        return 0;
    struct rq *cpu = BPF_CORE_READ(group, rq);
    if (HAS_FIELD(struct cfs_rq, throttled_clock_self_time)) {
        u64 since = BPF_CORE_READ(group, throttled_clock_self);
        return BPF_CORE_READ(group, throttled_clock_self_time) +
               (since ? BPF_CORE_READ(cpu, clock) - since : 0);
    }
    bool throttled = BPF_CORE_READ(group, throttle_count);
    if (!HAS_FIELD(struct cfs_rq, throttled_clock_pelt_time)) {
        u64 since = BPF_CORE_READ(group, throttled_clock_task);
        return BPF_CORE_READ(group, throttled_clock_task_time) +
               (throttled ? BPF_CORE_READ(cpu, clock_task) - since : 0);
    }
    u64 total = BPF_CORE_READ(group, throttled_clock_pelt_time);
    if (throttled)
        total += BPF_CORE_READ(cpu, clock_pelt) - BPF_CORE_READ(cpu, lost_idle_time) -
                 BPF_CORE_READ(group, throttled_clock_pelt);
    return total;
}

/* A walk back through a CPU's turns, over one wait. */
struct walk {
    struct traced_cpu *cpu;
    struct traced_thread *thread;
    u64 latest, start_ns, cursor_ns;
    u64 self_ns, idle_ns, foreign_ns;
    u64 scale;
    u64 outside; /* its cgroup set lies in no container */
};

#define RELATION_IDLE (-1)
#define RELATION_SELF (-2)

/* For two different cgroup sets. */
__noinline int relation_of_sets(u32 own_slot, u32 other_slot)
{
    const struct traced_cset *set = slot_in(&csets, own_slot);
    if (!set || !set->depth)
        return 0;
    u16 containers[NESTING_MAX];
    __builtin_memcpy(containers, set->containers, sizeof(containers));
    u32 common = 0, own_depth = set->depth;
    if (!(set = slot_in(&csets, other_slot)))
        return 0;
    u32 depth = MIN(own_depth, set->depth);
    while (common < NESTING_MAX && common < depth && containers[common] == set->containers[common])
        common++;
    return common == own_depth ? RELATION_SELF : (int)common;
}

/* One of the above, or else how many containers the waiter shares with the holder of a turn. */
static __always_inline int relation(const struct traced_thread *thread, bool outside,
                                    const struct turn *turn)
{
    if (turn->cset == thread->cset)
        return outside && turn->process != thread->process ? 0 : RELATION_SELF;
    if (turn->cset == IDLE_CSET)
        return RELATION_IDLE;
    return outside ? 0 : relation_of_sets(thread->cset, turn->cset);
}

/* Steps back over one turn, and gives the part of the wait that it covers. */
static __always_inline u64 step_back(struct walk *walk, u64 index, struct turn *turn)
{
    *turn = walk->cpu->turns[(walk->latest - index) % TURNS];
    u64 start = turn->start_ns > walk->start_ns ? turn->start_ns : walk->start_ns;
    if (start >= walk->cursor_ns)
        return 0;
    u64 covered = walk->cursor_ns - start;
    walk->cursor_ns = start;
    return covered;
}

static long classify_turn(u32 index, struct walk *walk)
{
    struct turn turn;
    u64 covered = step_back(walk, index, &turn);
    int related = relation(walk->thread, walk->outside, &turn);
    if (related == RELATION_SELF)
        walk->self_ns += covered;
    else if (related == RELATION_IDLE)
        walk->idle_ns += covered;
    else
        walk->foreign_ns += covered;
    return walk->cursor_ns <= walk->start_ns;
}
REPEATABLE(classify_turn);

static __always_inline void enter_blame(const struct traced_thread *thread, u32 culprit, u64 ns)
{
    struct control *shared = slot_in(&control, 0);
    const struct traced_process *process = slot_in(&processes, thread->process);
    if (!shared || !process)
        return;
    struct blame_key key = {thread->cset, process->identity.pid, culprit};
    u64 *sum = bpf_map_lookup_elem(&blame, &key);
    if (sum) {
        ADD(*sum, ns);
    } else if (!may_take(DROP_BLAME, BLAME_ENTRIES, shared->blamed, key.cset, thread->task)) {
        note_loss(key.cset, LOSS_BLAME);
    } else if (add_to_entry(&blame, &key, ns)) {
        ADD(shared->blamed, 1);
    } else {
        count_drop(DROP_BLAME);
        note_loss(key.cset, LOSS_BLAME);
    }
}

/* Blame is added in whole quanta, with the rest carried over, to spare most map updates. */
__noinline int blame_other(struct traced_thread *thread, u32 culprit, u32 common, u64 ns)
{
    if (!thread)
        return 0;
    u64 level = (u64)common - 1;
    OPAQUE(level);
    struct traced_cset *own = level < NESTING_MAX ? slot_in(&csets, thread->cset) : NULL;
    if (own)
        ADD(own->behind_sibling_ns[level % NESTING_MAX], ns);
    u64 owed = thread->unblamed_ns + ns;
    thread->unblamed_ns = owed % BLAME_QUANTUM_NS;
    if (RARELY(owed >= BLAME_QUANTUM_NS))
        enter_blame(thread, culprit, owed - owed % BLAME_QUANTUM_NS);
    return 0;
}

/* Blames `foreign_ns` on the latest turns, since the throttled part of a wait comes first. */
static long blame_turn(u32 index, struct walk *walk)
{
    struct turn turn;
    u64 covered = step_back(walk, index, &turn);
    int related = relation(walk->thread, walk->outside, &turn);
    if (related >= 0) {
        covered = MIN(covered, walk->foreign_ns);
        walk->foreign_ns -= covered;
        blame_other(walk->thread, turn.cset, related, covered * walk->scale / SCALE_ONE);
    }
    return walk->cursor_ns <= walk->start_ns || walk->foreign_ns == 0;
}
REPEATABLE(blame_turn);

static __always_inline u64 take_from(u64 *store, u64 wanted)
{
    u64 taken = MIN(*store, wanted);
    *store -= taken;
    return taken;
}

/*
 * Divides an interval of waiting between throttled, queue_self and queue_other, and gives the
 * first. Up to `throttled_ns` was throttled; `limited` says that a CPU left idle means the same.
 * Where the CPU's turns do not reach back far enough, those that are known stand for the rest.
 */
__noinline u64 divide_wait(struct traced_thread *thread, u64 start_ns, u64 end_ns, u64 throttled_ns,
                           bool limited)
{
    if (!thread)
        return 0;
    struct traced_cpu *cpu = slot_in(&cpus, thread->cpu);
    if (!cpu)
        return 0;
    struct walk walk = {cpu, thread, cpu->latest_turn, start_ns, end_ns};
    const struct traced_cset *own = slot_in(&csets, thread->cset);
    walk.outside = own ? own->outside : 0;
    OPAQUE(walk.outside);
    REPEAT(TURNS, classify_turn, &walk);

    if (limited && walk.idle_ns > throttled_ns + IDLE_EXIT_NS)
        throttled_ns = walk.idle_ns;
    u64 unseen = walk.cursor_ns - start_ns;
    u64 throttled = take_from(&unseen, throttled_ns);
    throttled += take_from(&walk.idle_ns, throttled_ns - throttled);
    throttled += take_from(&walk.foreign_ns, throttled_ns - throttled);

    u64 seen = walk.self_ns + walk.idle_ns + walk.foreign_ns;
    walk.scale = unseen && seen ? (seen + unseen) * SCALE_ONE / seen : SCALE_ONE;
    u64 self = walk.self_ns * walk.scale / SCALE_ONE;
    charge(thread, STATE_THROTTLED, throttled);
    charge(thread, STATE_QUEUE_SELF, self);
    charge(thread, STATE_QUEUE_OTHER, seen + unseen - self);
    struct traced_process *process = throttled ? slot_in(&processes, thread->process) : NULL;
    if (process)
        ADD(process->requeued_ns, seen + unseen - self);

    walk.cursor_ns = end_ns;
    if (walk.foreign_ns)
        REPEAT(TURNS, blame_turn, &walk);
    return throttled;
}

/* Charges an interval of waiting that ends with the group's throttling clock at `clock`. */
static __always_inline void charge_wait(struct traced_thread *thread, const struct interval *wait,
                                        u64 clock)
{
    u64 before = thread->throttled_ns;
    u64 throttled = clock > before ? clock - before : 0;
    bool limited = throttled || (clock && before == UNKNOWN_CLOCK);
    thread->throttled_ns = clock > before || before == UNKNOWN_CLOCK ? clock : before;
    divide_wait(thread, wait->start_ns, wait->end_ns, throttled, limited);
}

/* The fast path, for a wait within one turn. Does nothing, and gives false, for a longer one. */
static __always_inline bool charge_simple_wait(struct traced_cpu *cpu, struct traced_thread *thread,
                                               bool outside, const struct interval *wait)
{
    const struct turn *turn = &cpu->turns[cpu->latest_turn % TURNS];
    if (RARELY(turn->start_ns > wait->start_ns))
        return false;
    int related = relation(thread, outside, turn);
    u64 ns = wait->end_ns - wait->start_ns;
    charge(thread, related == RELATION_SELF ? STATE_QUEUE_SELF : STATE_QUEUE_OTHER, ns);
    if (related == 0 && USUALLY(thread->unblamed_ns + ns < BLAME_QUANTUM_NS))
        thread->unblamed_ns += ns;
    else if (related >= 0)
        blame_other(thread, turn->cset, related, ns);
    return true;
}

/* Charges a wait for a CPU as far as it has come. It may be called from any CPU. */
__noinline int settle_wait(struct traced_thread *thread, u64 now)
{
    struct interval wait;
    if (!thread)
        return 0;
    u64 mark = FRESH(thread->mark);
    if (MARK_STATE(mark) != STATE_WAITING || !replace_mark(thread, mark, STATE_WAITING, now, &wait))
        return 0;

    u64 clock = 0;
    if (HAS_FIELD(struct cfs_rq, throttle_count)) {
        struct task_struct *task = (struct task_struct *)thread->task;
        struct cfs_rq *group = BPF_CORE_READ(task, se.cfs_rq);
        clock = throttling_clock((u64)group);
        if (BPF_CORE_READ(group, throttle_count)) {
            /* Throttled now. An idle CPU's clock stands still, so `now` stands for no bound. */
            u64 throttled = divide_wait(thread, wait.start_ns, wait.end_ns, now, true);
            if (thread->throttled_ns != UNKNOWN_CLOCK)
                thread->throttled_ns += throttled;
            return 0;
        }
    }
    charge_wait(thread, &wait, clock);
    return 0;
}

__noinline int carry(struct counters *counters, u64 index)
{
    if (!counters)
        return 0;
    u64 key = CARRY_KEY(counters->serial, index);
    add_to_entry(&carries, &key, 1ULL << 32);
    counters->carried = 1;
    return 0;
}

static __always_inline void count_in(struct counters *counters, u32 *count, u64 index, u64 ns)
{
    ADD(counters->waited_ns, ns);
    if (RARELY(__sync_fetch_and_add(count, 1) == ~0U))
        carry(counters, index);
}

/* Apart, as the verifier would follow each of its branches through all that comes after. */
__noinline u64 bucket_of(u64 ns)
{
    return histogram_bucket(ns);
}

/* Where switches are many, waits are short; looking those up is cheaper than working them out. */
static __always_inline u64 bucket_of_wait(u64 ns)
{
    const struct control *shared = slot_in(&control, 0);
    u64 index = ns / SHORT_WAIT_NS;
    OPAQUE(index);
    return USUALLY(shared && index < SHORT_WAITS) ? shared->short_buckets[index] : bucket_of(ns);
}

/* Gives its bucket. */
static __always_inline u64 count_node_wait(struct traced_cpu *cpu, u64 ns)
{
    u64 bucket = bucket_of_wait(ns);
    OPAQUE(bucket);
    bucket %= HISTOGRAM_BUCKETS;
    cpu->waits[bucket]++;
    cpu->waited_ns += ns;
    return bucket;
}

/* Enters a whole wait in the histograms of the node, the cgroup set and the process. */
static __always_inline void count_wait(struct traced_cpu *cpu, struct traced_process *process,
                                       struct traced_cset *own, u64 ns)
{
    u64 bucket = count_node_wait(cpu, ns);
    count_in(&own->counters, &own->waits[bucket], bucket, ns);

    u64 coarse = (bucket + 1) / 2;
    OPAQUE(coarse);
    if (RARELY(coarse >= HISTOGRAM_BUCKETS / 2))
        coarse = HISTOGRAM_BUCKETS / 2 - 1;
    if (!process)
        return;
    /* Nobody else adds to the counts of a lone thread, and atomics are slow. */
    if (process->counters.threads == 1 && USUALLY(process->waits[coarse] != ~0U)) {
        process->counters.waited_ns += ns;
        process->waits[coarse]++;
    } else {
        count_in(&process->counters, &process->waits[coarse], coarse, ns);
    }
}

/* The same, off the hot path. It gives whether the cgroup set lies in no container. */
__noinline u32 count_rare_wait(struct traced_thread *thread, u64 ns, bool waited)
{
    struct traced_cpu *cpu = slot_in(&cpus, bpf_get_smp_processor_id());
    struct traced_cset *own = cpu && thread ? slot_in(&csets, thread->cset) : NULL;
    if (own && waited)
        count_wait(cpu, slot_in(&processes, thread->process), own, ns);
    return own && own->outside;
}

/* Called before the mark becomes STATE_WAITING, since a reader on another CPU needs these. */
static __always_inline void prepare_wait(struct traced_thread *thread,
                                         const struct task_struct *task, u64 now)
{
    struct cfs_rq *group = limited_group(task);
    thread->throttled_ns = group ? throttling_clock(number_of(group)) : 0;
    thread->queued_ns = now;
    thread->cpu = (u16)task_cpu(task);
}

static __always_inline void begin_turn(struct traced_cpu *cpu, u32 cset, u32 process, bool outside,
                                       u64 now)
{
    u64 latest = cpu->latest_turn;
    const struct turn *last = &cpu->turns[latest % TURNS];
    if (last->cset == cset && (!outside || last->process == process))
        return;
    if (cpu->turn_logged)
        log_turn(&cpu->uses, last, now);
    cpu->turn_logged = !outside && cset != IDLE_CSET;
    cpu->turns[(latest + 1) % TURNS] = (struct turn){now, cset, process};
    FRESH(cpu->latest_turn) = latest + 1;
}
