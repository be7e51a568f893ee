/* The module behind disks, disk_stat and disk_neighbors. */
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "fs/sources/disks/counted.h"
#include "fs/sources/disks/show.h"
#include "fs/sources/disks/waits.h"
#include "profilefs/base/random.h"
#include "profilefs/base/status.h"
#include "profilefs/base/waker.h"
#include "profilefs/model/rest.h"

#define FRESH_NS (20 * NS_PER_MS)
#define KEPT_NS (30 * NS_PER_SECOND) /* a tally with nothing recent in it, */
#define CROWD 2048                   /* unless there are this many */
#define STACKS_FRESH_NS NS_PER_SECOND
#define NEGLIGIBLE_SHARE 0.1 /* when all others together caused less, nobody is to blame */

/* Limits let I/O go on timer ticks, so samples come at uneven times. */
#define SAMPLE_NS (10 * NS_PER_MS)
#define SAMPLE_COST_FACTOR 200

/* A limit's first waits may be noticed a tenth of a window late, within these bounds. */
#define UNWATCHED_MIN_NS (200 * NS_PER_MS)
#define UNWATCHED_MAX_NS NS_PER_SECOND

_Static_assert((int)LIMIT_WBPS == IO_WRITE_BYTES && (int)LIMIT_RIOPS == IO_READ_OPS, "one order");

struct disks {
    struct queue_tracer *tracer;
    pthread_t sampler;
    struct waker waker;
    uint64_t unwatched_ns;

    pthread_mutex_t lock; /* for the next two */
    struct recent_io recent;
    bool complete;

    struct disk_stacks stacks;
    struct counted_io counted;
};
extern const struct module disks_module;

static uint64_t thread_cpu_ns(void)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (uint64_t)used.tv_sec * NS_PER_SECOND + (uint64_t)used.tv_nsec;
}

static void *sample_limits(void *context)
{
    pthread_setname_np(pthread_self(), "disk-limits");
    struct disks *state = context;
    uint64_t last_ns = boot_ns(), pause_ns = UNWATCHED_MIN_NS;
    for (bool watched = false; waker_sleep(&state->waker, pause_ns);) {
        uint64_t now_ns = boot_ns(), used_ns = thread_cpu_ns();
        watched = queue_tracer_sample(state->tracer, watched ? now_ns - last_ns : SAMPLE_NS);
        last_ns = now_ns;
        pause_ns = watched ? SAMPLE_NS / 2 + random_id() % SAMPLE_NS +
                                 (thread_cpu_ns() - used_ns) * SAMPLE_COST_FACTOR
                           : state->unwatched_ns;
    }
    return NULL;
}

static void find_holders(struct model *model, struct recent_io *recent)
{
    uint64_t generation = containers_generation(model) + 1;
    LIST_EACH(tally, &recent->tallies) {
        if (tally->kind == TALLY_DELAY || tally->generation == generation)
            continue;
        struct holders holders = owner_holders(model, &tally->tally.owner);
        if (holders.count >= tally->holders.count)
            tally->holders = holders;
        tally->generation = generation;
    }
}

/* With the lock held. */
static void refresh(struct model *model, struct disks *state, bool rolls)
{
    struct recent_io *recent = &state->recent;
    CLEANUP(list_free) keyed_tallies read = {0};
    int result = queue_tracer_read(state->tracer, &read) ?: recent_update(recent, &read, boot_ns());
    if (result == 0 && rolls)
        recent_roll(recent);
    find_holders(model, recent);
    /* I/O that was refused an account may be anyone's, and may have been ahead of anyone's. */
    state->complete = result == 0 && recent_split_holds(recent) == 0 &&
                      queue_tracer_losses(state->tracer).refused_ns <= recent->older_ns;
}

static void end_window(struct model *model, const struct change *change)
{
    (void)change;
    struct disks *state = model_state(model, &disks_module);
    if (!state->tracer)
        return;
    queue_tracer_sweep(state->tracer);
    LOCKED(&state->lock);
    refresh(model, state, true);
    uint64_t kept_ns = state->recent.tallies.count < CROWD ? KEPT_NS : 0;
    LIST_EACH(tally, &state->recent.tallies) {
        if (tally->changed_ns + kept_ns < state->recent.older_ns)
            queue_tracer_forget(state->tracer, tally->kind, tally->key);
        bool has_moved = tally->changed_ns > state->recent.older_ns; /* as by writeback */
        for (unsigned i = 0; has_moved && i < tally->holders.count; i++)
            rest_stir(model, tally->holders.slots[i]);
    }
}

struct asking {
    struct disks *state;
    const struct target *target;
};

static bool joins(uint32_t one, uint32_t other, void *context)
{
    const struct asking *asking = context;
    return disk_stacks_join(&asking->state->stacks, asking->target->now_ns - STACKS_FRESH_NS,
                            device_number(one), device_number(other));
}

static bool task_uses(uint32_t device, void *context)
{
    const struct asking *asking = context;
    return queue_tracer_saw(asking->state->tracer, asking->target->task->pid, device,
                            asking->state->recent.older_ns);
}

static const char *owner_of_limit(const struct target *target, uint64_t cgroup)
{
    const struct hierarchies *all = model_hierarchies(target->model);
    uint64_t ids[HIERARCHY_MAX] = {0};
    if (!target->container || all->io < 0)
        return NULL;
    ids[all->io] = cgroup;
    struct holders holders;
    containers_holding(target->model, ids, &holders);
    if (!holders_include(&holders, target->container->serial))
        return "ancestor";
    return holders.serials[0] == target->container->serial ? "own" : "inner";
}

static struct shown_device shown_of(const struct device_use *use, double seconds)
{
    return (struct shown_device){.device = device_number(use->device),
                                 .per_second = {use->bytes[0] / seconds, use->bytes[1] / seconds,
                                                use->ops[0] / seconds, use->ops[1] / seconds},
                                 .wait_ms = use->wait_ms,
                                 .limit = use->limit.per_second,
                                 .limited = (enum io_count)use->limit.kind};
}

static void show_devices(const struct target *target, const struct disk_waits *waits,
                         double seconds, struct profile *profile)
{
    double *figures = profile->figures.of;
    figures[FIGURE_DISK_WINDOW_MS] = seconds * 1000;
    figures[FIGURE_DISK_WAIT_MS] = waits->wait_ms;
    figures[FIGURE_DISK_DEVICE_MS] = waits->device_ms;
    figures[FIGURE_DISK_LIMIT_PERCENT] = waits->limit_share * 100;
    figures[FIGURE_DISK_NEIGHBOR_PERCENT] = waits->neighbor_share * 100;
    int result = 0;
    LIST_EACH(use, &waits->devices) {
        struct shown_device shown = shown_of(use, seconds);
        if (use == waits->worst) {
            shown.limit_owner = shown.limit > 0 ? owner_of_limit(target, use->limit.cgroup) : NULL;
            show_worst_device(&shown, profile);
        }
        if (result == 0 && !target->task)
            result = show_device(&shown, profile);
    }
    profile->measured[TABLE_DISKS] = result == 0 && !target->task;
}

/* A container that has restarted has a new serial and its old name. */
static struct disk_neighbor_row *row_for(struct model *model, const struct culprit *culprit,
                                         disk_neighbor_rows *rows)
{
    struct disk_neighbor_row fresh = {.name = HOST_NEIGHBOR};
    if (culprit->unknown ||
        (culprit->mark.serial && model_name_of(model, &culprit->mark, fresh.name) < 0))
        TEXT_COPY(fresh.name, HIDDEN_NAME);
    LIST_EACH(row, rows) {
        if (strcmp(row->name, fresh.name) == 0)
            return row;
    }
    return LIST_APPEND(rows, fresh) == 0 ? &rows->items[rows->count - 1] : NULL;
}

static void show_neighbors(const struct target *target, const struct disk_waits *waits,
                           double blocked_ns, struct profile *profile)
{
    profile->measured[TABLE_DISK_NEIGHBORS] = true;
    if (!(waits->neighbor_share > NEGLIGIBLE_SHARE))
        return;
    double all_ns = 0;
    LIST_EACH(culprit, &waits->culprits)
        all_ns += culprit->ns;
    double delay_ns = target->task ? blocked_ns * waits->neighbor_share : all_ns;
    LIST_EACH(culprit, &waits->culprits) {
        struct disk_neighbor_row *row = row_for(target->model, culprit, &profile->disk_neighbors);
        if (row) {
            row->delay_ms += delay_ns * culprit->ns / all_ns / NS_PER_MS;
            row->percent += 100 * culprit->ns / all_ns;
        }
    }
    const struct table *table = &schema_tables[TABLE_DISK_NEIGHBORS];
    rows_sort(table, profile_rows(profile, table));
}

/* Gives the span that it covers, or 0. */
static double explain(struct disks *state, const struct target *target, double blocked_threads,
                      struct disk_waits *waits)
{
    LOCKED(&state->lock);
    if (state->recent.read_ns + FRESH_NS < (target->batch_ns ?: target->now_ns))
        refresh(target->model, state, false);
    const struct container *container = target->container;
    uint64_t since_ns = state->recent.older_ns;
    if (container && container->since_ns > since_ns)
        since_ns = container->since_ns;
    double span_ns = (double)state->recent.read_ns - (double)since_ns;
    struct wait_subject subject = {container ? container->serial : 0, blocked_threads * span_ns,
                                   joins, target->task ? task_uses : NULL,
                                   &(struct asking){state, target}};
    if (span_ns <= 0 || !state->complete || disk_waits_explain(&state->recent, &subject, waits) < 0)
        return 0;
    return span_ns;
}

static void fill_traced(struct disks *state, const struct target *target, source_set sources,
                        struct profile *profile)
{
    double threads = profile->measured[TABLE_BLOCKED]
                         ? profile->blocked.recent_ms[STATE_DISK] / profile->blocked.window_ms
                         : UNMEASURED;
    if (target->task && !(threads > 0)) {
        profile->measured[TABLE_DISK_NEIGHBORS] = threads == 0;
        if (profile->measured[TABLE_BLOCKED] && WANTS(sources, SOURCE_DISKS))
            profile->figures.of[FIGURE_DISK_WINDOW_MS] = profile->blocked.window_ms;
        return;
    }
    CLEANUP(disk_waits_free) struct disk_waits waits = {0};
    double span_ns = explain(state, target, threads, &waits);
    if (span_ns > 0 && WANTS(sources, SOURCE_DISKS))
        show_devices(target, &waits, span_ns / NS_PER_SECOND, profile);
    if (span_ns > 0 && WANTS(sources, SOURCE_DISK_NEIGHBORS))
        show_neighbors(target, &waits, threads * span_ns, profile);
}

static void fill(const struct target *target, source_set sources, struct profile *profile)
{
    struct disks *state = model_state(target->model, &disks_module);
    if (state->tracer && target->kind != SUBJECT_NODE)
        fill_traced(state, target, sources, profile);
    else if (target->kind != SUBJECT_TASK && WANTS(sources, SOURCE_DISKS))
        counted_fill(&state->counted, target, profile);
}

static source_set needs(struct model *model, enum subject_kind kind, source_set sources)
{
    const struct disks *state = model_state(model, &disks_module);
    if ((kind != SUBJECT_CONTAINER && kind != SUBJECT_TASK) ||
        !WANTS(sources, SOURCE_DISKS, SOURCE_DISK_NEIGHBORS))
        return NO_SOURCES;
    return SOURCES(state->tracer ? SOURCE_BLOCKED : SOURCE_IO);
}

static void roll_counted(struct model *model, const struct change *change)
{
    struct disks *state = model_state(model, &disks_module);
    if (!state->tracer || change->target->kind == SUBJECT_NODE)
        counted_roll(&state->counted, change->target);
}

static void forget(struct model *model, const struct change *change)
{
    struct disks *state = model_state(model, &disks_module);
    counted_forget(&state->counted, change->container->slot);
}

static void report(struct model *model)
{
    const struct disks *state = model_state(model, &disks_module);
    if (!state->tracer)
        return;
    struct queue_losses losses = queue_tracer_losses(state->tracer);
    status_set("disk_dropped_ops", "%" PRIu64, (uint64_t)losses.refused);
    status_set("disk_untimed_ops", "%" PRIu64, (uint64_t)losses.untimed);
}

static void close_tracer(struct disks *state)
{
    queue_tracer_close(state->tracer);
    state->tracer = NULL;
}

static int start(struct model *model, struct error *error)
{
    (void)error;
    struct disks *state = model_state(model, &disks_module);
    struct error why = {"--no-bpf"};
    if (model_settings(model)->no_bpf)
        queue_tracer_discard();
    else
        state->tracer = queue_tracer_open(&why);
    uint64_t tenth_ns = model_settings(model)->window_seconds * NS_PER_SECOND / 10;
    state->unwatched_ns = MIN(MAX(tenth_ns, UNWATCHED_MIN_NS), UNWATCHED_MAX_NS);
    if (state->tracer && pthread_create(&state->sampler, NULL, sample_limits, state) != 0) {
        TEXT_COPY(why.text, "cannot start a thread");
        close_tracer(state);
    }
    if (state->tracer)
        status_set("disk_waits", "on");
    else
        status_set("disk_waits", "off: %s", why.text);
    counted_roll(&state->counted, &(struct target){.model = model, .kind = SUBJECT_NODE});
    return 0;
}

static void ready(struct model *model)
{
    struct disks *state = model_state(model, &disks_module);
    LOCKED(&state->lock);
    if (state->tracer)
        refresh(model, state, false);
}

static void stop(struct model *model)
{
    struct disks *state = model_state(model, &disks_module);
    waker_stop(&state->waker);
    if (state->tracer)
        pthread_join(state->sampler, NULL);
    close_tracer(state);
    recent_free(&state->recent);
    disk_stacks_free(&state->stacks);
    counted_free(&state->counted);
}

const struct module disks_module = {
    .state_size = sizeof(struct disks),
    .start = start,
    .ready = ready,
    .stop = stop,
    .status = report,
    .needs = needs,
    .sources = SOURCE_LIST(SOURCE_DISKS, SOURCE_DISK_NEIGHBORS),
    .fill = fill,
    .on[CHANGE_WINDOW_ENDING] = end_window,
    .on[CHANGE_SAMPLED] = roll_counted,
    .on[CHANGE_REMOVED] = forget,
};
