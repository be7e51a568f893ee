/*
 * The module that gives a container's throttling. An ancestor's quota counts for all that is below
 * it, so its counts are added window by window, and only for those that concerned this container.
 */
#include "profilefs/sources/throttling.h"

#include "profilefs/model/measure.h"

struct reading {
    struct quota_counts own;
    struct quotas_above above;
    double usage_us;
    double held_us;   /* by any quota, summed over CPUs, where the kernel counts that */
    double traced_us; /* or else summed over threads, where they are traced */
};

struct tally {
    uint64_t serial, started_ns;
    struct reading base;
    struct quota_counts added; /* to its own counts, up to `base` */
    struct quota_counts above; /* in the window before it */
};

/* Only for a container below a quota. A new tally is written beside the current one. */
struct kept_tally {
    struct tally copies[2];
    _Atomic unsigned current;
    struct quota_counts shown;
};

struct throttling {
    struct kept_tally *kept; /* for each slot */
    pthread_mutex_t lock;
    struct cgroup_cache cache;
};
extern const struct module throttling_module;

static double traced_throttled_us(const struct target *target)
{
    CLEANUP(profile_free) struct profile profile;
    profile_init(&profile, SUBJECT_CONTAINER);
    source_set measured = SOURCES(SOURCE_THROTTLING);
    measure_more(target, SOURCES(SOURCE_BLOCKED), &measured, &profile);
    const double *total_ms = profile.blocked.total_ms;
    bool traced = profile.measured[TABLE_BLOCKED] && !isnan(total_ms[STATE_QUEUE_SELF]);
    return traced ? total_ms[STATE_THROTTLED] * 1e3 : UNMEASURED;
}

/* False, with nothing else read, if no quota above it has ever been in force. */
static bool take_reading(const struct target *target, struct reading *now)
{
    struct throttling *state = model_state(target->model, &throttling_module);
    const struct cgroup *cgroup = &target->container->cgroup;
    struct cgroup_batch batch = {&state->cache, target->batch_ns, target->container->tenant};
    cgroup_read_quotas_above(&batch, cgroup, &now->above);
    if (now->above.count == 0)
        return false;

    struct figures figures;
    figures_clear(&figures);
    cgroup_read_cpu(cgroup, &figures);
    now->usage_us = figures.of[FIGURE_CPU_USAGE_US];
    struct quota_counts own = cgroup_read_own_quota(cgroup);
    now->own = own.periods > 0 ? own : (struct quota_counts){0};
    now->held_us = cgroup_read_held_us(cgroup);
    now->traced_us = isnan(now->held_us) ? traced_throttled_us(target) : UNMEASURED;
    return true;
}

static struct quota_counts counts_since(struct quota_counts now, struct quota_counts base)
{
    return (struct quota_counts){now.periods - base.periods,
                                 now.throttled_periods - base.throttled_periods,
                                 now.throttled_us - base.throttled_us};
}

static struct quota_counts sum_of(struct quota_counts a, struct quota_counts b)
{
    return (struct quota_counts){a.periods + b.periods, a.throttled_periods + b.throttled_periods,
                                 a.throttled_us + b.throttled_us};
}

static struct quota_counts highest_of(struct quota_counts a, struct quota_counts b)
{
    return (struct quota_counts){fmax(a.periods, b.periods),
                                 fmax(a.throttled_periods, b.throttled_periods),
                                 fmax(a.throttled_us, b.throttled_us)};
}

/* Quotas at two levels often run out together, so their counts do not add up. */
static struct quota_counts most_above(const struct quotas_above *now,
                                      const struct quotas_above *base)
{
    struct quota_counts most = {0};
    for (size_t i = 0; i < now->count; i++) {
        struct quota_counts counts = now->items[i].counts;
        for (size_t j = 0; j < base->count; j++) {
            if (base->items[j].key == now->items[i].key)
                counts = counts_since(counts, base->items[j].counts);
        }
        most = highest_of(most, counts);
    }
    return most;
}

/* What the quotas above it add to its own counts, between two readings. */
static struct quota_counts share_since(const struct reading *now, const struct reading *base,
                                       double most_periods)
{
    struct quota_counts own = counts_since(now->own, base->own);
    struct quota_counts above = most_above(&now->above, &base->above);
    double part = fmin(1, most_periods / above.periods);
    bool ran = now->usage_us != base->usage_us;
    double held_us =
        isnan(now->held_us) ? now->traced_us - base->traced_us : now->held_us - base->held_us;
    bool held = above.throttled_periods > 0 && (isnan(held_us) ? ran : held_us > own.throttled_us);

    struct quota_counts all = {0};
    if (held || (ran && own.periods == 0))
        all.periods = floor(part * above.periods);
    if (held) {
        all.throttled_periods = ceil(part * above.throttled_periods);
        all.throttled_us = floor(fmin(held_us, part * above.throttled_us));
    }
    return counts_since(highest_of(all, own), own);
}

/* For a run that began before the mount: the quota may be much older than it. */
static double periods_in_run(const struct target *target)
{
    CLEANUP(profile_free) struct profile profile;
    profile_init(&profile, SUBJECT_CONTAINER);
    cgroup_read_processor(&target->container->cgroup, &profile);
    double period_ms = profile.figures.of[FIGURE_CPU_PERIOD_US] / 1e3;
    return fmax(0, container_uptime_ms(target->container, target->now_ns) / period_ms);
}

/* With the lock held. A container that has none yet starts from zeroes. */
static struct kept_tally *tally_of(struct throttling *state, const struct container *container)
{
    struct kept_tally *kept = &state->kept[container->slot];
    if (kept->copies[kept->current].serial < container->serial) {
        kept->shown = (struct quota_counts){0};
        kept->copies[!kept->current] = (struct tally){.serial = container->serial};
        kept->current = !kept->current;
    }
    return kept->copies[kept->current].serial == container->serial ? kept : NULL;
}

/* Moves its base up to now. Nothing is added for the time before a run that was seen to start. */
static void advance(const struct target *target, bool starting)
{
    struct throttling *state = model_state(target->model, &throttling_module);
    const struct container *container = target->container;
    struct reading now;
    if (!take_reading(target, &now))
        return;
    double most_periods = starting && container->found_running ? periods_in_run(target) : 0;

    LOCKED(&state->lock);
    struct kept_tally *kept = tally_of(state, container);
    if (!kept)
        return;
    const struct tally *last = &kept->copies[kept->current];
    if (!starting || last->started_ns == container->started_ns)
        most_periods = INFINITY;
    kept->copies[!kept->current] = (struct tally){
        container->serial, container->started_ns, now,
        sum_of(last->added, share_since(&now, &last->base, most_periods)),
        starting ? (struct quota_counts){0} : most_above(&now.above, &last->base.above)};
    kept->current = !kept->current;
}

static void on_sampled(struct model *model, const struct change *change)
{
    (void)model;
    if (change->target->container)
        advance(change->target, false);
}

static void on_run_changed(struct model *model, const struct change *change)
{
    advance(&(struct target){model, SUBJECT_CONTAINER, change->container, NULL, boot_ns(), 0,
                             .reader = TENANT_ROOT},
            change->kind == CHANGE_STARTED);
}

static struct quota_counts total_at(const struct target *target, const struct reading *now)
{
    struct throttling *state = model_state(target->model, &throttling_module);
    LOCKED(&state->lock);
    struct kept_tally *kept = tally_of(state, target->container);
    if (!kept)
        return (struct quota_counts){UNMEASURED, UNMEASURED, UNMEASURED};
    const struct tally *last = &kept->copies[kept->current];
    struct quota_counts total = sum_of(now->own, last->added);
    bool same_run = !last->started_ns || last->started_ns == target->container->started_ns;
    if (target->container->running && same_run)
        total = sum_of(total, share_since(now, &last->base, INFINITY));
    if (!isnan(now->held_us))
        total.throttled_us = fmax(now->own.throttled_us, now->held_us);
    return kept->shown = highest_of(kept->shown, total);
}

struct quota_counts throttling_above(struct model *model, const struct container *container)
{
    struct throttling *state = model_state(model, &throttling_module);
    LOCKED(&state->lock);
    const struct kept_tally *kept = &state->kept[container->slot];
    const struct tally *last = &kept->copies[kept->current];
    bool current = container->running && last->serial == container->serial;
    return current ? last->above : (struct quota_counts){0};
}

bool throttling_is_below_quota(struct model *model, const struct container *container)
{
    struct throttling *state = model_state(model, &throttling_module);
    LOCKED(&state->lock);
    const struct kept_tally *kept = &state->kept[container->slot];
    return kept->copies[kept->current].serial == container->serial;
}

static void fill(const struct target *target, source_set sources, struct profile *profile)
{
    (void)sources;
    if (target->kind != SUBJECT_CONTAINER)
        return;
    struct reading now;
    struct quota_counts total = take_reading(target, &now)
                                    ? total_at(target, &now)
                                    : cgroup_read_own_quota(&target->container->cgroup);
    profile->figures.of[FIGURE_CPU_PERIODS] = total.periods;
    profile->figures.of[FIGURE_CPU_THROTTLED_PERIODS] = total.throttled_periods;
    profile->figures.of[FIGURE_CPU_THROTTLED_US] = total.throttled_us;
}

static void stop(struct model *model)
{
    struct throttling *state = model_state(model, &throttling_module);
    cgroup_cache_free(&state->cache);
}

const struct module throttling_module = {
    .state_size = sizeof(struct throttling),
    .region_name = "throttling",
    .region_size = CONTAINER_SLOTS * sizeof(struct kept_tally),
    .stop = stop,
    .sources = SOURCE_LIST(SOURCE_THROTTLING),
    .fill = fill,
    .on[CHANGE_STARTED] = on_run_changed,
    .on[CHANGE_ENDING] = on_run_changed,
    .on[CHANGE_SAMPLED] = on_sampled,
};
