/*
 * The module that gives `sizing`. A container's needs belong to its name and owner, as its history
 * does. The store's thread adds those of the past to them, and from then on they are saved.
 */
#include "profilefs/analysis/sizing.h"

#include <string.h>
#include <unistd.h>

#include "fs/record/sizing/memory_watch.h"
#include "profilefs/model/measure.h"
#include "profilefs/probes/reserved.h"
#include "profilefs/record/history.h"
#include "profilefs/record/runs.h"
#include "profilefs/record/store.h"
#include "profilefs/sources/demand.h"
#include "profilefs/sources/run_memory.h"

/* It is saved when this share of what was observed is new, or else after so long. */
#define UNSAVED_SHARE 0.25
#define UNSAVED_MS_MAX (30 * 60e3) /* history has its peaks at hand for an hour */
#define NOTABLE_RISE 1.05          /* or when its advice has risen so much */
#define CHECKED_WINDOWS 6          /* which is looked at so often, if it works */
#define WORKING_CPUS 0.01

/* Removed containers that wait for a store that does not answer. */
#define LEAVING_MAX 1024

struct sized {
    uint64_t serial;
    uid_t owner;
    tenant_id tenant;
    bool batch, loaded, due;
    unsigned unchecked_windows;
    uint64_t counted_ns; /* up to when it has been observed, or 0 while it does not run */
    double peaks_read;   /* up to when history's have been, in seconds since 1970 */
    double unsaved_ms;
    float saved_cpus, saved_bytes; /* the limits that were advised then */
    struct memory_watch memory;
    struct needs needs;
    char *name;
};

struct sizing {
    pthread_mutex_t lock;
    double cpus;
    uint32_t slots_used;
    LIST_OF(struct sized *) leaving; /* oldest first */
    struct sized *of[CONTAINER_SLOTS];
};
extern const struct module sizing_module;

static struct sizing *sizing_of(struct model *model)
{
    return model_state(model, &sizing_module);
}

static double now_seconds(void)
{
    return unix_seconds_at(boot_ns());
}

static void free_sized(struct sized *sized)
{
    if (!sized)
        return;
    needs_free(&sized->needs);
    free(sized->name);
    free(sized);
}

/* These need the lock, down to `load`. */
static struct sized *find(struct sizing *sizing, const struct container *container)
{
    struct sized *sized = sizing->of[container->slot];
    return sized && sized->serial == container->serial ? sized : NULL;
}

static struct figures advice_of(const struct sizing *sizing, const struct sized *sized)
{
    struct figures figures;
    figures_clear(&figures);
    sizing_advise(&sized->needs, sized->batch, sizing->cpus, &figures);
    return figures;
}

static void save(struct model *model, struct sized *sized)
{
    const struct week_needs *weeks = sized->needs.weeks;
    if (!sized->loaded || weeks[0].windows + weeks[1].windows == 0)
        return;
    CLEANUP(buffer_free) struct buffer bytes = {0};
    needs_encode(&sized->needs, &bytes);
    struct store *store = store_of(model);
    store_begin(store);
    store_charge(store, sized->tenant);
    store_defer(store);
    if (!bytes.failed)
        store_put(store, &(struct store_key){COLLECTION_SIZING, sized->name, sized->owner, 0},
                  bytes.data, bytes.length);
    store_end(store);

    struct figures advice = advice_of(sizing_of(model), sized);
    sized->saved_cpus = (float)fmax(0, advice.of[FIGURE_ADVISED_CPU_LIMIT]);
    sized->saved_bytes = (float)fmax(0, advice.of[FIGURE_ADVISED_MEMORY_LIMIT]);
    sized->unsaved_ms = 0;
    sized->due = false;
}

static bool is_due(const struct sizing *sizing, struct sized *sized, bool worked)
{
    const struct week_needs *weeks = sized->needs.weeks;
    if (sized->due || sized->unsaved_ms >= UNSAVED_MS_MAX)
        return true;
    if (weeks[0].windows + weeks[1].windows < SIZING_WINDOWS)
        return false;
    if (sized->unsaved_ms >= UNSAVED_SHARE * (weeks[0].observed_ms + weeks[1].observed_ms))
        return true;
    if (!worked || ++sized->unchecked_windows % CHECKED_WINDOWS)
        return false;
    struct figures advice = advice_of(sizing, sized);
    return advice.of[FIGURE_ADVISED_CPU_LIMIT] > NOTABLE_RISE * sized->saved_cpus ||
           advice.of[FIGURE_ADVISED_MEMORY_LIMIT] > NOTABLE_RISE * sized->saved_bytes;
}

/* History has the peaks between readings, even those that stay below an earlier one. */
static void add_peaks(struct model *model, struct sized *sized)
{
    CLEANUP(profile_free) struct profile profile;
    profile_init(&profile, SUBJECT_CONTAINER);
    history_fill(model, &(struct history_key){SUBJECT_CONTAINER, sized->name, sized->owner},
                 SOURCES(SOURCE_RECENT_HISTORY), sized->peaks_read, INFINITY, &profile);
    LIST_EACH(row, &profile.history) {
        needs_add_memory(&sized->needs, row->values[RECORDED_MEMORY_PEAK_MB] * BYTES_PER_MB +
                                            sized->memory.besides_bytes);
        sized->peaks_read = row->time;
    }
}

/* One that has been removed goes first, for the next of its name to find what it added. */
static struct sized *next_to_load(struct sizing *sizing, uint32_t *slot)
{
    if (sizing->leaving.count > 0)
        return sizing->leaving.items[0];
    for (; *slot < sizing->slots_used; ++*slot) {
        if (sizing->of[*slot] && !sizing->of[*slot]->loaded)
            return sizing->of[*slot];
    }
    return NULL;
}

static void add_stored(struct model *model, struct sized *sized, const struct buffer *bytes)
{
    struct sizing *sizing = sizing_of(model);
    CLEANUP(needs_free) struct needs stored = {0};
    if (needs_decode(byte_reader_of(bytes->data, bytes->length), &stored) == 0) {
        needs_age(&stored, now_seconds());
        needs_age(&sized->needs, now_seconds());
        needs_add_earlier(&sized->needs, &stored);
    }
    sized->loaded = true;
    if (sized->due)
        save(model, sized);
    if (sizing->leaving.count > 0 && sized == sizing->leaving.items[0]) {
        memmove(sizing->leaving.items, sizing->leaving.items + 1,
                --sizing->leaving.count * LIST_ITEM_SIZE(&sizing->leaving));
        free_sized(sized);
    }
}

/* The store's task. What it has lost, or cannot make sense of, begins anew. */
static void load(void *context)
{
    struct model *model = context;
    struct sizing *sizing = sizing_of(model);
    for (uint32_t slot = 0;;) {
        char name[NAME_SIZE];
        struct store_key key = {COLLECTION_SIZING, name, 0, 0};
        {
            LOCKED(&sizing->lock);
            const struct sized *sized = next_to_load(sizing, &slot);
            if (!sized)
                return;
            TEXT_COPY(name, sized->name);
            key.owner = sized->owner;
        }
        CLEANUP(buffer_free) struct buffer bytes = {0};
        int result = store_get(store_of(model), &key, &bytes);
        bool lost = result == -ENODATA && store_is_readable(store_of(model));
        if (result < 0 && result != -ENOENT && !lost)
            return;
        LOCKED(&sizing->lock);
        struct sized *sized = next_to_load(sizing, &slot);
        if (sized && sized->owner == key.owner && strcmp(sized->name, name) == 0)
            add_stored(model, sized, &bytes);
    }
}

/* With the lock held. */
static void retire(struct model *model, struct sized *sized)
{
    struct sizing *sizing = sizing_of(model);
    if (sized && sized->due)
        save(model, sized);
    const struct week_needs *weeks = sized ? sized->needs.weeks : NULL;
    if (!sized || sized->loaded || weeks[0].windows + weeks[1].windows == 0 ||
        sizing->leaving.count >= LEAVING_MAX || LIST_APPEND(&sizing->leaving, sized) < 0)
        free_sized(sized);
    else
        sized->due = true;
}

static void on_added(struct model *model, const struct change *change)
{
    const struct container *container = change->container;
    struct sizing *sizing = sizing_of(model);
    struct sized *sized = malloc(sizeof(*sized));
    if (!sized)
        return;
    bool is_new = container->started_ns == 0 && container->base == BASE_ZERO;
    *sized = (struct sized){.serial = container->serial,
                            .owner = container->owner,
                            .tenant = container->tenant,
                            .peaks_read = now_seconds(),
                            .memory = memory_watch_make(is_new, boot_ns()),
                            .name = strdup(container->name)};
    LOCKED(&sizing->lock);
    retire(model, sizing->of[container->slot]);
    sizing->of[container->slot] = sized->name ? sized : (free_sized(sized), NULL);
    if (container->slot >= sizing->slots_used)
        sizing->slots_used = container->slot + 1;
    store_wake(store_of(model));
}

static void on_removed(struct model *model, const struct change *change)
{
    struct sizing *sizing = sizing_of(model);
    LOCKED(&sizing->lock);
    retire(model, sizing->of[change->container->slot]);
    sizing->of[change->container->slot] = NULL;
}

/* Its past goes with it, and that of its new name is added. The old name keeps what it had. */
static void on_renamed(struct model *model, const struct change *change)
{
    struct sizing *sizing = sizing_of(model);
    LOCKED(&sizing->lock);
    struct sized *sized = find(sizing, change->container);
    bool differs = sized && strcmp(sized->name, change->container->name) != 0;
    char *name = differs ? strdup(change->container->name) : NULL;
    if (!name)
        return;
    free(sized->name);
    sized->name = name;
    sized->batch = change->container->batch;
    sized->loaded = false;
    sized->due = true;
    store_wake(store_of(model));
}

static void on_started(struct model *model, const struct change *change)
{
    struct sizing *sizing = sizing_of(model);
    LOCKED(&sizing->lock);
    struct sized *sized = find(sizing, change->container);
    if (!sized)
        return;
    sized->batch = change->container->batch;
    sized->counted_ns = boot_ns();
    if (change->container->found_running)
        sized->memory = memory_watch_make(false, sized->counted_ns);
}

/* The end of a window, or of its run. */
static void observe(struct model *model, const struct container *container,
                    const struct figures *figures)
{
    struct sizing *sizing = sizing_of(model);
    struct window_needs window;
    demand_take_needs(model, container, &window);
    CLEANUP(free_pointer) __attribute__((unused)) struct cpu_bin *owned = window.periods.items;
    LOCKED(&sizing->lock);
    struct sized *sized = find(sizing, container);
    if (!sized || !sized->counted_ns)
        return;
    uint64_t now_ns = boot_ns();
    window.span_ms = (double)(now_ns - sized->counted_ns) / NS_PER_MS;
    window.whole = container->running;
    sized->counted_ns = now_ns;
    sized->unsaved_ms += window.span_ms;

    struct needs *needs = &sized->needs;
    needs_age(needs, unix_seconds_at(now_ns));
    needs_add_window(needs, &window);
    double before_bytes = needs->weeks[0].memory_bytes;
    needs_add_memory(needs, memory_watch_need(&sized->memory, figures));
    memory_watch_note_highest(&sized->memory,
                              fmax(needs->weeks[0].memory_bytes, needs->weeks[1].memory_bytes));
    bool starved = memory_watch_starved(&sized->memory, figures, now_ns);
    sized->due |= !container->running || (starved && needs->weeks[0].starved_bytes == 0);
    needs_add_memory_limit(needs, memory_limit_of(figures), starved);

    bool worked = window.cpus > WORKING_CPUS || needs->weeks[0].memory_bytes > before_bytes;
    if (!is_due(sizing, sized, worked))
        return;
    add_peaks(model, sized);
    sized->due = true;
    save(model, sized);
}

static void on_sampled(struct model *model, const struct change *change)
{
    if (change->target->container)
        observe(model, change->target->container, &change->profile->figures);
}

static void on_ending(struct model *model, const struct change *change)
{
    const struct container *container = change->container;
    CLEANUP(profile_free) struct profile last;
    measure_fill(&(struct target){model, SUBJECT_CONTAINER, container, .reader = TENANT_ROOT},
                 SOURCES(SOURCE_MEMORY, SOURCE_OOM_KILLS), &last);

    /* A runtime may have removed the cgroup, and with it the last window's peak. */
    double *figures = last.figures.of;
    if (isnan(figures[FIGURE_MEMORY_USAGE_BYTES])) {
        figures[FIGURE_MEMORY_PEAK_BYTES] = UNMEASURED; /* that has the cache in it */
        figures[FIGURE_MEMORY_USAGE_BYTES] = figures[FIGURE_MEMORY_WORKING_SET_BYTES] =
            run_memory_peak(model, container, &last.figures);
    }
    observe(model, container, &last.figures);
}

static void fill_current(const struct target *target, struct profile *profile)
{
    const struct container *container = target->container;
    double *figures = profile->figures.of;
    source_set known = {0};
    sources_add(&known, isnan(figures[FIGURE_CPUS_ONLINE]) ? SOURCE_NONE : SOURCE_PROCESSOR);
    sources_add(&known, isnan(figures[FIGURE_MEMORY_LIMIT_BYTES]) ? SOURCE_NONE : SOURCE_MEMORY);
    measure_more(target, SOURCES(SOURCE_PROCESSOR, SOURCE_MEMORY), &known, profile);

    figures[FIGURE_CURRENT_CPU_LIMIT] = figures[FIGURE_CPU_LIMIT];
    figures[FIGURE_CURRENT_MEMORY_LIMIT] = figures[FIGURE_MEMORY_LIMIT_BYTES];
    figures[FIGURE_CURRENT_MEMORY_REQUEST] = cgroup_read_memory_request(&container->cgroup);
    figures[FIGURE_CURRENT_CPU_REQUEST] =
        container->runtime == RUNTIME_SLURM
            ? figures[FIGURE_CPU_COUNT]
            : cgroup_read_cpu_request(&container->cgroup, runtime_confines(container->runtime));
}

/* Batch work that has run to its end has shown all that it needs. */
static bool has_completed(const char *reason)
{
    return reason && strcmp(reason, "exit:0") == 0;
}

static bool has_failed(const struct target *target)
{
    CLEANUP(profile_free) struct profile end;
    profile_init(&end, SUBJECT_EXITED);
    runs_set_reason(target->model, target->container, &end);
    return end.texts[TEXT_EXIT_REASON] && !has_completed(end.texts[TEXT_EXIT_REASON]);
}

/* A run's last profile is measured before its reason is known, and is narrowed after. */
static void narrow_to_run(struct model *model, const struct container *container,
                          struct profile *profile)
{
    struct sizing *sizing = sizing_of(model);
    LOCKED(&sizing->lock);
    const struct sized *sized = find(sizing, container);
    if (!sized || has_completed(profile->texts[TEXT_EXIT_REASON]) ||
        !memory_watch_is_growing(&sized->memory))
        return;
    sizing_withhold_memory(profile);
}

/* A pass over all containers gets the advice alone, as of the last window. */
static void fill(const struct target *target, source_set sources, struct profile *profile)
{
    (void)sources;
    if (target->kind != SUBJECT_CONTAINER)
        return;
    if (!target->batch_ns)
        fill_current(target, profile);
    bool may_be_complete = !target->container->running && !has_failed(target);

    struct sizing *sizing = sizing_of(target->model);
    LOCKED(&sizing->lock);
    struct sized *sized = find(sizing, target->container);
    if (sized) {
        needs_age(&sized->needs, now_seconds());
        if (!target->batch_ns) {
            add_peaks(target->model, sized);
            if (target->container->running)
                needs_add_memory(&sized->needs,
                                 memory_watch_need(&sized->memory, &profile->figures));
        }
        sizing_advise(&sized->needs, sized->batch, sizing->cpus, &profile->figures);
        if (!(sized->batch && may_be_complete) && memory_watch_is_growing(&sized->memory))
            sizing_withhold_memory(profile);
    }
    if (!target->batch_ns)
        sizing_share(profile);
}

static int start(struct model *model, struct error *error)
{
    (void)error;
    sizing_of(model)->cpus = (double)sysconf(_SC_NPROCESSORS_ONLN);
    store_set_task(store_of(model), COLLECTION_SIZING, load, model);
    return 0;
}

static void stop(struct model *model)
{
    struct sizing *sizing = sizing_of(model);
    store_set_task(store_of(model), COLLECTION_SIZING, NULL, NULL);
    for (uint32_t slot = 0; slot < sizing->slots_used; slot++) {
        struct sized *sized = sizing->of[slot];
        if (sized && (sized->due || sized->unsaved_ms > 0)) {
            add_peaks(model, sized);
            save(model, sized);
        }
        free_sized(sized);
    }
    LIST_EACH(sized, &sizing->leaving)
        free_sized(*sized);
    LIST_FREE(&sizing->leaving);
}

const struct module sizing_module = {
    .state_size = sizeof(struct sizing),
    .start = start,
    .stop = stop,
    .sources = SOURCE_LIST(SOURCE_SIZING),
    .fill = fill,
    .narrow_to_run = narrow_to_run,
    .on[CHANGE_ADDED] = on_added,
    .on[CHANGE_STARTED] = on_started,
    .on[CHANGE_RENAMED] = on_renamed,
    .on[CHANGE_ENDING] = on_ending,
    .on[CHANGE_REMOVED] = on_removed,
    .on[CHANGE_SAMPLED] = on_sampled,
};
