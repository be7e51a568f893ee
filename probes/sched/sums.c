/* Adds up threads, while the programs go on changing them. */
#include <bpf/bpf.h>
#include <sched.h>
#include <string.h>

#include "probes/sched/state.h"
#include "profilefs/probes/tracer.h"

/* A shorter wait for a CPU is left out until it has ended, to save a system call. */
#define UNSETTLED_NS (200 * NS_PER_US)

/* An update takes a few instructions, unless its virtual CPU has been descheduled. */
#define SPINS 50
#define YIELDS 200
#define SUM_ATTEMPTS 4

static uint32_t run_for_thread(int program, uint32_t slot)
{
    u64 arguments[] = {slot};
    LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = arguments, .ctx_size_in = sizeof(arguments));
    return bpf_prog_test_run_opts(program, &run) == 0 ? run.retval : 0;
}

/*
 * Has the freezer looked at if it matters to this thread. Threads of one cgroup set share it, so
 * `thawed` remembers the set that was last found not to be frozen, to spare the others the call.
 */
static void check_freezer(struct tracer *tracer, uint32_t slot, uint32_t *thawed)
{
    const struct traced_thread *thread = slot_record(tracer, POOL_THREADS, slot);
    u64 mark = PEEK(thread->mark);
    uint32_t cset = PEEK(thread->cset);
    bool matters =
        was_found_frozen(thread, mark) || (cset != *thawed && is_blamed_sleep(MARK_STATE(mark)));
    if (tracer->check_freezer >= 0 && matters && !run_for_thread(tracer->check_freezer, slot))
        *thawed = cset;
}

/* Gives the mark that the times reach up to, or 0 if the thread has gone. */
static u64 read_thread(struct tracer *tracer, uint32_t slot, u64 state_ns[STATE_COUNT],
                       u64 *born_ns)
{
    for (unsigned attempt = 0;; attempt++) {
        const struct traced_thread *thread = slot_record(tracer, POOL_THREADS, slot);
        *born_ns = PEEK(thread->born_ns);
        u64 reached = *born_ns;
        memcpy(state_ns, thread->state_ns, sizeof(thread->state_ns));
        for (size_t state = 0; state < STATE_COUNT; state++)
            reached += state_ns[state];
        READ_FENCE();
        u64 mark = PEEK(thread->mark);
        if (!mark || reached == MARK_NS(mark) || attempt == SPINS + YIELDS)
            return mark;
        if (attempt >= SPINS)
            sched_yield();
    }
}

static bool is_member(const struct traced_thread *thread, enum pool pool, uint32_t slot)
{
    return pool == POOL_THREADS ||
           slot == (pool == POOL_PROCESSES ? PEEK(thread->process) : PEEK(thread->cset));
}

static bool is_asleep(u32 state)
{
    return state == STATE_SLEEP || state == STATE_CHILD || state == STATE_OTHER ||
           state == STATE_IDLE;
}

/* Whether the programs must look at a wait before it can be added up. */
static bool is_unsettled(struct tracer *tracer, const struct traced_thread *thread, u64 mark,
                         uint64_t now_ns)
{
    if (MARK_STATE(mark) != STATE_POLLING)
        return MARK_STATE(mark) == STATE_WAITING && MARK_NS(mark) + UNSETTLED_NS < now_ns;
    u8 flags = PEEK(thread->flags);
    if (!(flags & WAIT_PARKED))
        return MARK_NS(mark) + (flags & WAIT_LONG ? 0 : LONG_WAIT_NS) < now_ns;

    if (flags & WAIT_STAGE) /* the stage before may have found work */
        return true;

    /* Another thread may have made a call, whose answer this one is to read. */
    const struct traced_process *process =
        slot_record(tracer, POOL_PROCESSES, PEEK(thread->process));
    return PEEK(thread->call) != CALL_FUTEX && PEEK(process->open_calls) > 0;
}

/* Adds a thread if it is in `group` of `pool`; with POOL_THREADS, wherever it is. */
static uint64_t add_thread(struct tracer *tracer, uint32_t slot, enum pool pool, uint32_t group,
                           struct times *times)
{
    const struct traced_thread *thread = slot_record(tracer, POOL_THREADS, slot);
    u64 mark = PEEK(thread->mark);
    if (!mark)
        return 0;
    if (is_unsettled(tracer, thread, mark, times->now_ns))
        run_for_thread(tracer->settle, slot);

    u64 state_ns[STATE_COUNT], born_ns;
    mark = read_thread(tracer, slot, state_ns, &born_ns);
    if (!mark || !is_member(thread, pool, group))
        return 0;

    u64 since = MARK_NS(mark);
    if (MARK_STATE(mark) == STATE_POLLING && PEEK(thread->flags) & WAIT_PARKED)
        mark = MARK(since, STATE_IDLE);
    for (size_t state = 0; state < STATE_COUNT; state++)
        times->state_ns[state] += state_ns[state];
    u64 so_far_ns =
        MARK_STATE(mark) != STATE_WAITING && since < times->now_ns ? times->now_ns - since : 0;
    times->state_ns[MARK_STATE(mark)] += so_far_ns;
    times->queued += MARK_STATE(mark) == STATE_WAITING;
    u64 running_ns = state_ns[STATE_RUNNING] + (MARK_STATE(mark) == STATE_RUNNING ? so_far_ns : 0);
    if (running_ns > times->busiest_ns)
        times->busiest_ns = running_ns;
    u64 awake_ns = is_asleep(MARK_STATE(mark)) ? since : times->now_ns;
    if (awake_ns > times->awake_ns)
        times->awake_ns = awake_ns;
    if (MARK_STATE(mark) == STATE_POLLING && since < times->window_start_ns)
        times->polled_earlier_ns += times->window_start_ns - since;
    return born_ns;
}

uint64_t tracer_thread_times(struct tracer *tracer, uint32_t slot, struct times *times)
{
    return slot ? add_thread(tracer, slot, POOL_THREADS, 0, times) : 0;
}

bool tracer_thread_listens(struct tracer *tracer, uint32_t slot)
{
    return slot && run_for_thread(loader_fd(&tracer->object, "check_listening"), slot);
}

static u64 sum_of(const u64 *state_ns)
{
    u64 sum = 0;
    for (size_t state = 0; state_ns && state < STATE_COUNT; state++)
        sum += PEEK(state_ns[state]);
    return sum;
}

/*
 * A group's times are those of the threads that have left, plus those of its members, less what
 * any had on joining. In this order a thread that moves meanwhile is at worst missed, which shows
 * as a change in `left` or `brought`, and the sum is tried again.
 */
static struct times group_times(struct tracer *tracer, enum pool pool, uint32_t group,
                                const u64 *left, const u64 *brought, const struct times *given)
{
    struct times times;
    for (unsigned attempt = 0; attempt < SUM_ATTEMPTS; attempt++) {
        times = (struct times){.now_ns = given->now_ns, .window_start_ns = given->window_start_ns};
        u64 before = sum_of(brought);
        for (size_t state = 0; state < STATE_COUNT; state++)
            before += times.state_ns[state] = PEEK(left[state]);

        slots_update(tracer);
        uint32_t thawed = 0;
        for (uint32_t thread = 0; (thread = next_member(tracer, pool, group, thread));) {
            check_freezer(tracer, thread, &thawed);
            add_thread(tracer, thread, pool, group, &times);
        }

        slot_record(tracer, pool, group); /* `left` and `brought` may be in a copy */
        for (size_t state = 0; brought && state < STATE_COUNT; state++) {
            u64 earlier = PEEK(brought[state]);
            times.state_ns[state] -=
                earlier < times.state_ns[state] ? earlier : times.state_ns[state];
        }
        if (before == sum_of(left) + sum_of(brought))
            break;
    }
    return times;
}

void tracer_node_times(struct tracer *tracer, struct times *times)
{
    *times = group_times(tracer, POOL_THREADS, 0, tracer->control->left_ns, NULL, times);
}

void tracer_process_times(struct tracer *tracer, uint32_t slot, struct times *times)
{
    const struct traced_process *process = slot_record(tracer, POOL_PROCESSES, slot);
    *times = group_times(tracer, POOL_PROCESSES, slot, process->counters.left_ns, NULL, times);
    u64 exited_ns = PEEK(process->busiest_ns);
    if (exited_ns > times->busiest_ns)
        times->busiest_ns = exited_ns;
    times->requeued_ns = PEEK(process->requeued_ns);
}

void tracer_cset_times(struct tracer *tracer, uint32_t slot, unsigned level, struct times *times)
{
    const struct traced_cset *cset = slot_record(tracer, POOL_CSETS, slot);
    struct times own =
        group_times(tracer, POOL_CSETS, slot, cset->counters.left_ns, cset->brought_ns, times);

    u64 behind_sibling = 0;
    for (; level < NESTING_MAX; level++)
        behind_sibling += PEEK(cset->behind_sibling_ns[level]);
    if (behind_sibling > own.state_ns[STATE_QUEUE_OTHER])
        behind_sibling = own.state_ns[STATE_QUEUE_OTHER];
    own.state_ns[STATE_QUEUE_OTHER] -= behind_sibling;
    own.state_ns[STATE_QUEUE_SELF] += behind_sibling;
    for (size_t state = 0; state < STATE_COUNT; state++)
        times->state_ns[state] += own.state_ns[state];
    times->polled_earlier_ns += own.polled_earlier_ns;
    times->queued += own.queued;
}

void tracer_queue(struct tracer *tracer, enum pool pool, uint32_t slot, struct queue *queue)
{
    slots_update(tracer);
    for (uint32_t member = 0; (member = next_member(tracer, pool, slot, member));) {
        const struct traced_thread *thread = slot_record(tracer, POOL_THREADS, member);
        if (MARK_STATE(PEEK(thread->mark)) != STATE_WAITING || !is_member(thread, pool, slot))
            continue;
        u64 queued_ns = PEEK(thread->queued_ns);
        queue->size++;
        if (!queue->oldest_ns || queued_ns < queue->oldest_ns)
            queue->oldest_ns = queued_ns;
    }
}

uint64_t tracer_node_queue_size(const struct tracer *tracer)
{
    s64 size = PEEK(tracer->control->waiting);
    for (unsigned cpu = 0; cpu < tracer->cpu_count; cpu++)
        size += PEEK(tracer->cpus[cpu].waiting);
    return size > 0 ? (uint64_t)size : 0;
}

/* A count that wraps between its reading and that of its carry is read again. */
static u64 whole_count(struct tracer *tracer, const struct counters *counters, const u32 *counts,
                       unsigned index)
{
    for (;;) {
        u32 count = PEEK(counts[index]);
        u64 key = CARRY_KEY(counters->serial, index), carried = 0;
        bpf_map_lookup_elem(loader_fd(&tracer->object, "carries"), &key, &carried);
        if (PEEK(counts[index]) >= count)
            return count + carried;
    }
}

/* Each of `counts` stands for `stride` buckets. Inlined, the usual loop is a vector one. */
static inline __attribute__((always_inline)) void add_waits(struct tracer *tracer,
                                                            const struct counters *counters,
                                                            const u32 *counts, unsigned stride,
                                                            struct histogram *waits)
{
    u32 copy[HISTOGRAM_BUCKETS];
    memcpy(copy, counts, HISTOGRAM_BUCKETS / stride * sizeof(*counts));
    READ_FENCE();
    if (PEEK(counters->carried)) {
        for (unsigned index = 0; index < HISTOGRAM_BUCKETS / stride; index++)
            waits->counts[(size_t)index * stride] += whole_count(tracer, counters, counts, index);
    } else {
        for (size_t index = 0; index < HISTOGRAM_BUCKETS / stride; index++)
            waits->counts[index * stride] += copy[index];
    }
    waits->sum_ns += PEEK(counters->waited_ns);
}

static void add_node_waits(const struct tracer *tracer, struct histogram *waits)
{
    for (unsigned cpu = 0; cpu < tracer->cpu_count; cpu++) {
        for (size_t bucket = 0; bucket < HISTOGRAM_BUCKETS; bucket++)
            waits->counts[bucket] += PEEK(tracer->cpus[cpu].waits[bucket]);
        waits->sum_ns += PEEK(tracer->cpus[cpu].waited_ns);
    }
}

void tracer_waits(struct tracer *tracer, enum pool pool, uint32_t slot, struct histogram *waits)
{
    if (pool == POOL_PROCESSES) {
        const struct traced_process *process = slot_record(tracer, pool, slot);
        add_waits(tracer, &process->counters, process->waits, 2, waits);
        waits->coarse = true;
    } else if (pool == POOL_CSETS) {
        const struct traced_cset *cset = slot_record(tracer, pool, slot);
        add_waits(tracer, &cset->counters, cset->waits, 1, waits);
    } else {
        add_node_waits(tracer, waits);
    }
}
