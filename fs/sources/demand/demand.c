/* The module that follows each container's demand for CPUs, and gives `whatif_cpus`. */
#include "profilefs/sources/demand.h"

#include <sys/param.h>

#include "fs/sources/demand/recent.h"
#include "profilefs/model/measure.h"
#include "profilefs/sources/scheduling.h"

/* The steps that servers keep, each and together. */
#define SERVER_STEPS_MAX 6144
#define SERVER_STEPS_LEAST 256
#define ALL_STEPS_MAX 262144

#define RESTING_WINDOWS 3 /* whose few steps are taken together */

#define QUICK 0.05 /* the quantile */

/* Steps that hold less of its CPU time than this have lost some. */
#define LEAST_COVERED 0.75
#define SLACK_MS 2000 /* for each CPU: the steps are behind by less */

/* The kernel's count of CPU time is behind by up to a tick, and may be of only some threads. */
#define TELLING_MS 100
#define LEAST_CHARGED 0.5

/* Threads that wait for less of the time change nothing. */
#define NOTABLE_THREADS 0.1
#define CROWDED_SCALE_MAX 2

/* Totals of a container, or their rise. */
struct amounts {
    double running_ms, queued_ms, behind_others_ms, throttled_ms;
    double requests, response_ms;
    double charged_ms; /* the kernel's CPU time, which lacks what a hypervisor took */
};

struct demand {
    uint64_t serial, started_ns;
    uint64_t read_ns, window_ns;   /* when `totals` were read, and the window began */
    struct amounts totals, window; /* the second is their rise in that */
    struct amounts last_rise;
    double run_cpu_ms;  /* of this run, what the steps lack included */
    double missing_ms;  /* CPU time that has lately not turned up in the steps */
    demand_steps steps; /* of the window */

    struct run_replay run;
    struct recent recent;
    struct period_meter meter;
    struct window_needs needs;
};

struct demands {
    pthread_mutex_t lock;
    bool ready;
    unsigned windows;
    size_t servers, last_servers; /* that keep steps, in this window and the last */
    struct demand *of[CONTAINER_SLOTS];
};
extern const struct module demand_module;

static struct demands *demands_of(struct model *model)
{
    return model_state(model, &demand_module);
}

/* With the lock held. */
static struct demand *demand_of(struct demands *demands, const struct container *container)
{
    struct demand *demand = demands->of[container->slot];
    return demand && demand->serial == container->serial &&
                   demand->started_ns == container->started_ns
               ? demand
               : NULL;
}

static void free_demand(struct demand **demand)
{
    if (!*demand)
        return;
    LIST_FREE(&(*demand)->steps);
    LIST_FREE(&(*demand)->needs.periods);
    run_replay_free(&(*demand)->run);
    recent_clear(&(*demand)->recent);
    free(*demand);
    *demand = NULL;
}

static struct amounts totals_of(const struct profile *profile)
{
    const double *ms = profile->blocked.total_ms, *figures = profile->figures.of;
    return (struct amounts){ms[STATE_RUNNING],
                            ms[STATE_QUEUE_SELF],
                            ms[STATE_QUEUE_OTHER],
                            ms[STATE_THROTTLED],
                            figures[FIGURE_RESPONSE_TOTAL_COUNT],
                            figures[FIGURE_RESPONSE_TOTAL_US] / 1e3,
                            figures[FIGURE_CPU_USAGE_US] / 1e3};
}

static double advance(double *total, double *sum, double now)
{
    double rise = fmax(0, now - *total);
    *total = isnan(now) ? *total : now;
    *sum += rise;
    return rise;
}

static struct amounts advance_totals(struct demand *demand, const struct profile *profile)
{
    struct amounts now = totals_of(profile), *totals = &demand->totals, *sum = &demand->window;
#define ADVANCE(member) advance(&totals->member, &sum->member, now.member)
    return (struct amounts){ADVANCE(running_ms),   ADVANCE(queued_ms), ADVANCE(behind_others_ms),
                            ADVANCE(throttled_ms), ADVANCE(requests),  ADVANCE(response_ms),
                            ADVANCE(charged_ms)};
#undef ADVANCE
}

/* The tracer logs every long wait of a group that was ever throttled, those behind others too. */
static void discount_holds(demand_steps *steps, const struct amounts *rise,
                           const struct amounts *last)
{
    double throttled_ms = rise->throttled_ms + last->throttled_ms;
    double others_ms = rise->behind_others_ms + last->behind_others_ms;
    if (throttled_ms >= others_ms)
        return;
    float share = (float)(throttled_ms / (throttled_ms + others_ms));
    LIST_EACH(step, steps) {
        step->idle_ms += step->held_ms * (1 - share);
        step->held_ms *= share;
    }
}

/* A quota is not charged for time that a hypervisor takes from a running thread. Gives that time.
 */
static double discount_theft(demand_steps *steps, const struct amounts *rise)
{
    double share = rise->charged_ms / rise->running_ms;
    if (!(rise->running_ms > TELLING_MS && share > LEAST_CHARGED && share < 1))
        return 0;
    LIST_EACH(step, steps)
        step->work_ms *= (float)share;
    return rise->running_ms - rise->charged_ms;
}

static struct figures read_processor(const struct target *target)
{
    CLEANUP(profile_free) struct profile profile;
    profile_init(&profile, SUBJECT_CONTAINER);
    measure_more(target, SOURCES(SOURCE_PROCESSOR), &NO_SOURCES, &profile);
    return profile.figures;
}

/* Takes in what it has done since the last call, from a profile with `blocked`. With the lock. */
static void catch_up(const struct target *target, const struct profile *profile,
                     struct demand *demand, bool with_steps)
{
    CLEANUP(list_free) demand_steps steps = {0};
    if (target->now_ns < demand->read_ns ||
        (with_steps && scheduling_take_demand(target->model, target->container, &steps) < 0))
        return;
    double span_ms = (double)(target->now_ns - demand->read_ns) / NS_PER_MS;
    if (isnan(demand->totals.running_ms)) /* it was running before this worker */
        demand->run_cpu_ms = fmax(0, profile->blocked.total_ms[STATE_RUNNING]);
    struct amounts rise = advance_totals(demand, profile), last = demand->last_rise;
    double stolen_ms = discount_theft(&steps, &rise);
    demand->window.running_ms -= stolen_ms;
    demand->run_cpu_ms += rise.running_ms - stolen_ms;
    demand->read_ns = target->now_ns;
    if (steps.count == 0) {
        demand->last_rise.throttled_ms += rise.throttled_ms;
        return;
    }
    discount_holds(&steps, &rise, &last);
    demand->last_rise = rise;

    bool queues = rise.queued_ms > NOTABLE_THREADS * span_ms;
    double cpus = queues ? read_processor(target).of[FIGURE_CPU_COUNT] : UNMEASURED;
    run_replay_add(&demand->run, &steps, queues ? rise.queued_ms : 0, cpus);
    LIST_EACH(step, &steps)
        LIST_APPEND(&demand->steps, *step);
}

static bool is_covered(struct demand *demand, double span_ms, double work_ms)
{
    double running_ms = demand->window.running_ms;
    double slack_ms = SLACK_MS * fmax(NOTABLE_THREADS, running_ms / span_ms);
    demand->missing_ms = fmax(0, demand->missing_ms + LEAST_COVERED * running_ms - work_ms);
    bool covered = demand->missing_ms <= slack_ms;
    demand->missing_ms = fmin(demand->missing_ms, slack_ms);
    return covered;
}

static void count_needs(struct demand *demand, double span_ms)
{
    const struct amounts *window = &demand->window;
    double work_ms = 0, held_ms = 0, scale = 1;
    LIST_EACH(step, &demand->steps) {
        work_ms += step->work_ms;
        held_ms += step->held_ms;
    }
    /* What its neighbours kept it from is demand too. */
    if (window->behind_others_ms > fmax(window->throttled_ms, NOTABLE_THREADS * span_ms))
        scale = fmin(CROWDED_SCALE_MAX, 1 + window->behind_others_ms / window->running_ms);

    struct window_needs *needs = &demand->needs;
    needs->traced = is_covered(demand, span_ms, work_ms);
    needs->served = window->requests > 0;
    needs->cpus = scale * window->running_ms / fmax(span_ms - held_ms, span_ms / 10);
    needs->traced &= period_meter_add(&demand->meter, &demand->steps, scale, &needs->periods) == 0;
}

/* What it did under another limit is no guide to the response times under this one. */
static void check_limit(const struct target *target, struct recent *recent)
{
    struct figures figures = read_processor(target);
    double cpus = figures.of[FIGURE_CPU_LIMIT], period_ms = figures.of[FIGURE_CPU_PERIOD_US] / 1e3;
    if (cpus != recent->limit_cpus || (isfinite(cpus) && period_ms != recent->period_ms))
        recent_clear(recent);
    recent->limit_cpus = cpus;
    recent->period_ms = period_ms;
}

static void keep_recent(const struct target *target, const struct profile *profile,
                        struct demand *demand, double span_ms)
{
    struct demands *demands = demands_of(target->model);
    struct recent *recent = &demand->recent;
    const struct amounts *rise = &demand->window;
    if (recent->windows.count == 0 && rise->requests == 0)
        return;

    /* An ancestor's limit changes unannounced, but it matters only if it binds, or did. */
    if (recent->limit_cpus == 0 || rise->throttled_ms > 0 || isfinite(recent->limit_cpus))
        check_limit(target, recent);
    struct served_window window = {
        .span_ms = span_ms,
        .requests = rise->requests,
        .response_ms = rise->response_ms,
        .running_ms = rise->running_ms,
        .queued_ms = rise->queued_ms,
        .behind_others_ms = rise->behind_others_ms,
        .pause_ms = profile->figures.of[FIGURE_RESPONSE_PAUSE_US] / 1e3,
        .most_open = profile->figures.of[FIGURE_RESPONSE_MAX_OPEN],
    };
    LIST_EACH(row, &profile->responses)
        window.quick_ms = row->recent ? histogram_quantile_ns(row->recent, QUICK) / NS_PER_MS : 0;
    demands->servers++;
    size_t share = ALL_STEPS_MAX / MAX(demands->servers, demands->last_servers);
    if (!demand->needs.traced ||
        recent_add(recent, &window, &demand->steps,
                   MIN(SERVER_STEPS_MAX, MAX(SERVER_STEPS_LEAST, share))) < 0)
        recent_clear(recent);
}

static void end_window(const struct target *target, const struct profile *profile, bool resting)
{
    struct demands *demands = demands_of(target->model);
    LOCKED(&demands->lock);
    struct demand *demand = demand_of(demands, target->container);
    if (!demand || target->now_ns <= demand->window_ns)
        return;
    bool later = resting && !demand->recent.windows.count &&
                 (demands->windows + target->container->slot) % RESTING_WINDOWS;
    catch_up(target, profile, demand, !later);
    double span_ms = (double)(target->now_ns - demand->window_ns) / NS_PER_MS;
    count_needs(demand, span_ms);
    demand->needs.traced &= !isnan(profile->blocked.total_ms[STATE_RUNNING]);
    if (target->container->running)
        keep_recent(target, profile, demand, span_ms);
    else
        recent_clear(&demand->recent);
    LIST_FREE(&demand->steps);
    demand->window = (struct amounts){0};
    demand->window_ns = target->now_ns;
}

static void on_sampled(struct model *model, const struct change *change)
{
    if (change->target->container) {
        end_window(change->target, change->profile, change->resting);
        return;
    }
    struct demands *demands = demands_of(model);
    LOCKED(&demands->lock);
    demands->last_servers = demands->servers;
    demands->servers = 0;
    demands->windows++;
}

static void on_ending(struct model *model, const struct change *change)
{
    CLEANUP(profile_free) struct profile profile;
    struct target target = {model, SUBJECT_CONTAINER, change->container, .reader = TENANT_ROOT};
    measure_fill(&target, SOURCES(SOURCE_BLOCKED, SOURCE_CPU), &profile);
    end_window(&target, &profile, false);
}

void demand_take_needs(struct model *model, const struct container *container,
                       struct window_needs *needs)
{
    struct demands *demands = demands_of(model);
    LOCKED(&demands->lock);
    struct demand *demand = demand_of(demands, container);
    *needs = demand ? demand->needs : (struct window_needs){0};
    if (demand)
        demand->needs = (struct window_needs){0};
}

static void on_started(struct model *model, const struct change *change)
{
    const struct container *container = change->container;
    struct demands *demands = demands_of(model);
    struct demand *demand = scheduling_tracer_started_ns(model) ? calloc(1, sizeof(*demand)) : NULL;
    LOCKED(&demands->lock);
    struct demand **last = &demands->of[container->slot];
    if (demand) {
        const double unknown = UNMEASURED;
        demand->serial = container->serial;
        demand->started_ns = container->started_ns;
        demand->read_ns = demand->window_ns = demands->ready ? container->started_ns : boot_ns();
        if (*last && (*last)->serial == container->serial)
            demand->totals = (*last)->totals;
        else if (!demands->ready)
            demand->totals =
                (struct amounts){unknown, unknown, unknown, unknown, unknown, unknown, unknown};
    }
    free_demand(last);
    *last = demand;
}

static void on_removed(struct model *model, const struct change *change)
{
    struct demands *demands = demands_of(model);
    LOCKED(&demands->lock);
    free_demand(&demands->of[change->container->slot]);
}

/* They go to other nodes and to the store as text. */
static void round_rows(cpu_choice_rows *rows)
{
    LIST_EACH(row, rows) {
        row->throttled_percent = round(row->throttled_percent * 10) / 10;
        row->predicted_ms = round(row->predicted_ms * 1e3) / 1e3;
        row->speedup = round(row->speedup * 1e5) / 1e5;
        row->periods_per_s = round(row->periods_per_s * 1e2) / 1e2;
        row->requests_per_s = round(row->requests_per_s * 1e3) / 1e3;
    }
}

/* `whatif` has told whether the time is that of its responses or of its run, and how long that is.
 */
static void fill(const struct target *target, source_set sources, struct profile *profile)
{
    (void)sources;
    if (target->kind != SUBJECT_CONTAINER)
        return;
    const struct whatif_row *as_it_is = profile->whatif.count ? profile->whatif.items : NULL;
    double cpus = profile->figures.of[FIGURE_CPU_COUNT];
    if (isnan(cpus)) /* its cgroup has gone */
        cpus = profile->figures.of[FIGURE_CPUS_ONLINE];
    CLEANUP(list_free) demand_steps steps = {0};
    struct served_load load;
    int result = -ENODATA;
    {
        struct demands *demands = demands_of(target->model);
        LOCKED(&demands->lock);
        struct demand *demand = demand_of(demands, target->container);
        if (!demand)
            return;
        if (target->container->running)
            catch_up(target, profile, demand, true);
        if (!as_it_is || !*as_it_is->of)
            result =
                run_replay_predict(&demand->run, as_it_is ? as_it_is->predicted_ms : UNMEASURED,
                                   demand->run_cpu_ms, cpus, &profile->whatif_cpus);
        else if (!recent_copy(&demand->recent, &load, &steps))
            return;
    }
    if (steps.count > 0) {
        load.cpus = cpus;
        result = served_load_predict(&load, &steps, &profile->whatif_cpus);
        result = result == 0 && profile->whatif_cpus.count == 0 ? -ENODATA : result;
    }
    round_rows(&profile->whatif_cpus);
    profile->measured[TABLE_WHATIF_CPUS] = result == 0;
}

static source_set needs(struct model *model, enum subject_kind kind, source_set sources)
{
    (void)model;
    return kind == SUBJECT_CONTAINER && WANTS(sources, SOURCE_WHATIF_CPUS)
               ? SOURCES(SOURCE_REPLAY, SOURCE_BLOCKED, SOURCE_CPU, SOURCE_PROCESSOR)
               : NO_SOURCES;
}

static void ready(struct model *model)
{
    struct demands *demands = demands_of(model);
    LOCKED(&demands->lock);
    demands->ready = true;
}

static void stop(struct model *model)
{
    for (size_t slot = 0; slot < CONTAINER_SLOTS; slot++)
        free_demand(&demands_of(model)->of[slot]);
}

const struct module demand_module = {
    .state_size = sizeof(struct demands),
    .ready = ready,
    .stop = stop,
    .needs = needs,
    .sources = SOURCE_LIST(SOURCE_WHATIF_CPUS),
    .fill = fill,
    .on[CHANGE_STARTED] = on_started,
    .on[CHANGE_ENDING] = on_ending,
    .on[CHANGE_REMOVED] = on_removed,
    .on[CHANGE_SAMPLED] = on_sampled,
};
