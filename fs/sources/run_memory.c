/*
 * The module that remembers each run's peak and limit of memory. A runtime may remove the cgroup
 * before the end of the run can be measured, as Slurm always does.
 */
#include "profilefs/sources/run_memory.h"

#include "profilefs/base/status.h"
#include "profilefs/model/module.h"

struct remembered {
    uint64_t serial; /* stored last */
    uint64_t started_ns, peak_key;
    struct memory_level sampled; /* where the tracer's mark began */
    struct memory_peak peak;
    double limit, own_limit;
    bool missed_start; /* some of the run passed untraced, and has yet to be made up for */
};

struct run_memory {
    struct remembered *runs; /* by slot */
    struct peaks *peaks;
    pthread_mutex_t lock;
};
extern const struct module run_memory_module;

static struct run_memory *state_of(struct model *model)
{
    return model_state(model, &run_memory_module);
}

struct peaks *peaks_of(struct model *model)
{
    return state_of(model) ? state_of(model)->peaks : NULL;
}

static struct memory_level level_of(const struct figures *figures)
{
    double working_set = figures->of[FIGURE_MEMORY_WORKING_SET_BYTES];
    return (struct memory_level){working_set, figures->of[FIGURE_MEMORY_USAGE_BYTES] - working_set};
}

/* With the lock held. NULL unless it is that very run. */
static struct remembered *run_of(struct run_memory *state, const struct container *container)
{
    struct remembered *run = &state->runs[container->slot];
    return run->serial == container->serial && run->started_ns == container->started_ns ? run
                                                                                        : NULL;
}

static bool lacks_key(struct run_memory *state, const struct container *container)
{
    LOCKED(&state->lock);
    const struct remembered *run = run_of(state, container);
    return state->peaks && run && !run->peak_key;
}

void run_memory_find(struct model *model, const struct container *container)
{
    struct run_memory *state = state_of(model);
    uint64_t key = lacks_key(state, container) ? peaks_key(&container->cgroup) : 0;
    LOCKED(&state->lock);
    struct remembered *run = run_of(state, container);
    if (run && key)
        run->peak_key = key;
}

static void begin_run(struct run_memory *state, const struct container *container)
{
    /* A new cgroup starts with nothing, however late it is noticed. */
    bool is_new = !container->found_running && container->base == BASE_ZERO;
    struct figures figures;
    figures_clear(&figures);
    if (!is_new && *container->job)
        cgroup_read_memory_mb(&container->cgroup, &figures);

    LOCKED(&state->lock);
    if (run_of(state, container))
        return;
    struct remembered *run = &state->runs[container->slot];
    *run = (struct remembered){.started_ns = container->started_ns,
                               .sampled = is_new ? (struct memory_level){0} : level_of(&figures),
                               .peak = {UNMEASURED, UNMEASURED},
                               .limit = UNMEASURED,
                               .own_limit = UNMEASURED,
                               .missed_start = container->found_running};
    __atomic_store_n(&run->serial, container->serial, __ATOMIC_RELEASE);
}

static void on_started(struct model *model, const struct change *change)
{
    begin_run(state_of(model), change->container);
    run_memory_find(model, change->container);
}

static void on_adjusted(struct model *model, const struct change *change)
{
    run_memory_find(model, change->container);
}

/* False if the time since the last sample went untraced. */
static bool take_in_mark(const struct run_memory *state, struct remembered *run,
                         struct memory_level now)
{
    if (!state->peaks)
        return false;
    struct memory_peak traced = peaks_look(state->peaks, run->peak_key, run->sampled, now);
    run->peak.working_set = fmax(run->peak.working_set, traced.working_set);
    run->peak.usage = fmax(run->peak.usage, traced.usage);
    return !isnan(traced.usage);
}

static void raise_peak(const struct run_memory *state, const struct container *container,
                       struct remembered *run, const struct figures *figures)
{
    struct memory_level now = level_of(figures);
    bool whole = take_in_mark(state, run, now) && !run->missed_start;
    run->peak.working_set = fmax(run->peak.working_set, now.working_set);

    /* The kernel's peak has the cache in it, which seldom shrinks. */
    double untraced = figures->of[FIGURE_MEMORY_PEAK_BYTES] - now.inactive_file;
    if (!whole && !isnan(untraced) && container->base == BASE_ZERO)
        run->peak.working_set = fmax(run->peak.working_set, untraced);
    run->missed_start &= isnan(untraced);
}

double run_memory_peak(struct model *model, const struct container *container,
                       const struct figures *now)
{
    struct run_memory *state = state_of(model);
    LOCKED(&state->lock);
    struct remembered *run = run_of(state, container);
    if (!run)
        return UNMEASURED;
    raise_peak(state, container, run, now);
    return run->peak.working_set;
}

static void note_sample(struct run_memory *state, const struct container *container,
                        const struct figures *figures)
{
    LOCKED(&state->lock);
    struct remembered *run = run_of(state, container);
    if (!run)
        return;
    /* History is about to begin the mark anew. It is all there is of a cgroup that has gone. */
    if (isnan(figures->of[FIGURE_MEMORY_USAGE_BYTES])) {
        take_in_mark(state, run, level_of(figures));
        return;
    }
    run->sampled = level_of(figures);
    run->peak.usage = fmax(run->peak.usage, figures->of[FIGURE_MEMORY_PEAK_BYTES]);
    run->limit = figures->of[FIGURE_MEMORY_LIMIT_BYTES];
    run->own_limit = figures->of[FIGURE_MEMORY_OWN_LIMIT_BYTES];
}

static void on_sampled(struct model *model, const struct change *change)
{
    const struct container *container = change->target->container;
    if (!container)
        return;
    if (!isnan(change->profile->figures.of[FIGURE_MEMORY_USAGE_BYTES]))
        run_memory_find(model, container);
    note_sample(state_of(model), container, &change->profile->figures);
}

static void fill(const struct target *target, source_set sources, struct profile *profile)
{
    (void)sources;
    double *figures = profile->figures.of;
    if (target->kind != SUBJECT_CONTAINER || target->container->running ||
        !isnan(figures[FIGURE_MEMORY_USAGE_BYTES]))
        return;
    struct run_memory *state = state_of(target->model);
    LOCKED(&state->lock);
    struct remembered *run = run_of(state, target->container);
    if (!run)
        return;
    if (take_in_mark(state, run, level_of(&profile->figures)) && run->peak.usage > 0)
        figures[FIGURE_MEMORY_PEAK_BYTES] = run->peak.usage;
    figures[FIGURE_MEMORY_LIMIT_BYTES] = run->limit;
    figures[FIGURE_MEMORY_OWN_LIMIT_BYTES] = run->own_limit;
}

static int start(struct model *model, struct error *error)
{
    (void)error;
    struct error why = {"turned off by no-bpf"};
    if (!model_settings(model)->no_bpf && peaks_open(&state_of(model)->peaks, &why) == 0) {
        status_set("memory_peaks", "on");
    } else {
        peaks_discard();
        status_set("memory_peaks", "off: %s", why.text);
    }
    return 0;
}

static void stop(struct model *model)
{
    peaks_close(state_of(model)->peaks);
}

const struct module run_memory_module = {
    .state_size = sizeof(struct run_memory),
    .region_name = "run-memory",
    .region_size = CONTAINER_SLOTS * sizeof(struct remembered),
    .start = start,
    .stop = stop,
    .sources = SOURCE_LIST(SOURCE_MEMORY),
    .fill = fill,
    .on[CHANGE_STARTED] = on_started,
    .on[CHANGE_ADJUSTED] = on_adjusted,
    .on[CHANGE_SAMPLED] = on_sampled,
};
