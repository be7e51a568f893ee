#include "profilefs/analysis/demand.h"

#include <sys/param.h>

#define STEP_MS 10       /* a step that is so long ends when the number of its CPUs next changes */
#define LEAST_GAP_MS 0.5 /* a shorter one is a part of the work, such as a wake-up */
#define BATCH_USES 512
#define KEPT_USES 32 /* room for so many is kept from one window to the next */

/* Where a use begins or ends. */
struct edge {
    uint64_t at_ns;
    uint16_t cpu, share;
    int change; /* 1 or -1 */
};
typedef LIST_OF(struct edge) edges;

struct on_cpu {
    int running, held;
};

/* What goes on between two edges. */
struct state {
    LIST_OF(struct on_cpu) on; /* by CPU */
    long share;
    int held_cpus; /* on which it waits, and does not run */
};

static int compare_edges(const void *left, const void *right)
{
    return COMPARE(((const struct edge *)left)->at_ns, ((const struct edge *)right)->at_ns);
}

/* Leaves in the log what lies beyond `until_ns`. What came too late for its place is cut off. */
static int cut_uses(struct demand_log *log, uint64_t until_ns, edges *found)
{
    size_t left = 0;
    int result = 0;
    LIST_EACH(use, &log->uses) {
        uint64_t end_ns = use->start_ns + use->length_us * NS_PER_US;
        struct edge rise = {MAX(use->start_ns, log->done_ns), use->cpu, use->share, 1};
        struct edge fall = {MIN(end_ns, until_ns), use->cpu, use->share, -1};
        if (rise.at_ns < fall.at_ns && result == 0)
            result = LIST_APPEND(found, rise) ?: LIST_APPEND(found, fall);
        if (end_ns > until_ns) {
            use->start_ns = MAX(use->start_ns, until_ns);
            use->length_us = (uint32_t)((end_ns - use->start_ns) / NS_PER_US);
            log->uses.items[left++] = *use;
        }
    }
    log->uses.count = log->uses_left = left;
    return result;
}

static int pass_edge(struct state *state, const struct edge *edge)
{
    while (state->on.count <= edge->cpu) {
        if (!LIST_ADD(&state->on))
            return -ENOMEM;
    }
    struct on_cpu *on = &state->on.items[edge->cpu];
    state->held_cpus -= on->held && !on->running;
    *(edge->share == CPU_HELD ? &on->held : &on->running) += edge->change;
    state->held_cpus += on->held && !on->running;
    state->share += edge->share == CPU_HELD ? 0 : edge->change * edge->share;
    return 0;
}

/* Adds a stretch in which nothing changed to the step that is being made. */
static int extend(demand_steps *steps, struct demand_step *step, double ms,
                  const struct state *state)
{
    double cpus = (double)state->share / CPU_WHOLE_SHARE;
    bool stopped = cpus == 0 && ms >= LEAST_GAP_MS;
    if (step->ms > 0 && (stopped || step->ms >= STEP_MS || ms >= STEP_MS)) {
        if (LIST_APPEND(steps, *step) < 0)
            return -ENOMEM;
        *step = (struct demand_step){0};
    }
    /* A quota runs out on one CPU after another. Without it they would have run together. */
    double held_ms = state->held_cpus ? ms * state->held_cpus / (state->held_cpus + cpus) : 0;
    step->held_ms += (float)held_ms;
    *(cpus > 0 || step->ms > 0 ? &step->ms : &step->idle_ms) += (float)(ms - held_ms);
    step->work_ms += (float)(ms * cpus);
    return 0;
}

static int make_steps(struct demand_log *log, uint64_t until_ns)
{
    if (log->uses.count == 0) {
        log->uses_left = 0;
        return 0;
    }
    CLEANUP(list_free) edges found = {0};
    if ((found.items = reallocarray(NULL, 2 * log->uses.count, sizeof(*found.items))))
        found.capacity = 2 * log->uses.count;
    int result = cut_uses(log, until_ns, &found);
    LIST_SORT(&found, compare_edges);

    struct demand_step step = {0};
    struct state state = {0};
    LIST_EACH(edge, &found) {
        if (result == 0 && log->done_ns && edge->at_ns > log->done_ns)
            result = extend(&log->steps, &step, (double)(edge->at_ns - log->done_ns) / NS_PER_MS,
                            &state);
        result = result ?: pass_edge(&state, edge);
        log->done_ns = edge->at_ns;
    }
    LIST_FREE(&state.on);
    return result == 0 && step_span_ms(&step) > 0 ? LIST_APPEND(&log->steps, step) : result;
}

void demand_log_add(struct demand_log *log, const struct cpu_use *use, uint64_t settled_ns)
{
    /* Steps take far less room than the uses of many CPUs. */
    if (log->uses.count >= 2 * log->uses_left + BATCH_USES)
        make_steps(log, settled_ns);
    LIST_APPEND(&log->uses, *use);
}

int demand_log_take(struct demand_log *log, uint64_t until_ns, demand_steps *steps)
{
    int result = make_steps(log, until_ns);
    LIST_EACH(step, &log->steps)
        result = result ?: LIST_APPEND(steps, *step);
    LIST_FREE(&log->steps);
    if (log->uses.count == 0 && log->uses.capacity > KEPT_USES)
        LIST_FREE(&log->uses);
    return result;
}

void demand_log_free(struct demand_log *log)
{
    LIST_FREE(&log->uses);
    LIST_FREE(&log->steps);
}
