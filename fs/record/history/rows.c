#include "fs/record/history/rows.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "fs/record/history/tally.h"
#include "fs/record/store/clock.h"
#include "profilefs/base/hash.h"
#include "profilefs/base/keep.h"
#include "profilefs/model/job_members.h"
#include "profilefs/model/rest.h"
#include "profilefs/sources/run_memory.h"

#define METERS_BYTES ((CONTAINER_SLOTS + 1) * sizeof(struct meter))
#define OPEN_ROWS_MAX 4096 /* past it, the oldest are written before their windows end */
#define KEPT_BYTES (OPEN_ROWS_MAX * sizeof(struct kept_row))

/* The kernel charges a running thread once a tick, so a shorter row is left to the next. */
#define SHORTEST_SPAN_NS (100 * NS_PER_MS)

struct open_row {
    UT_hash_handle hh;
    struct row_id {
        uint64_t to_ns;
        struct series_key key;
    } id;
    struct tally tally;
    struct kept_row *kept; /* or NULL */
};

/* An open row with a run that has ended, as it stands. The next worker could not make it again. */
struct kept_row {
    _Atomic uint64_t to_ns; /* 0 in a free one; stored last */
    struct series_key key;
    struct sample sample;
};

static uint64_t window_start_ns(const struct row_maker *maker, uint64_t at_ns)
{
    uint64_t since_ns = model_since_ns(maker->model);
    return at_ns > since_ns ? at_ns - (at_ns - since_ns) % maker->window_ns : since_ns;
}

static int64_t time_at(const struct row_maker *maker, uint64_t at_ns)
{
    return store_clock_at(maker->series->clock, at_ns);
}

static void close_row(struct row_maker *maker, struct open_row *row)
{
    struct sample sample = tally_finish(&row->tally, time_at(maker, row->id.to_ns));
    if (row->kept)
        row->kept->to_ns = 0;
    unjudged_add(&maker->unjudged, &row->id.key, row->id.to_ns, &sample);
    HASH_DEL(maker->open, row);
    free(row);
}

static struct sample sample_so_far(const struct tally *tally)
{
    struct tally copy = *tally;
    copy.uses = (__typeof__(copy.uses)){0};
    copy.peak_changes = (__typeof__(copy.peak_changes)){0};
    LIST_EACH(use, &tally->uses)
        copy.use_unknown |= LIST_APPEND(&copy.uses, *use) < 0;
    LIST_EACH(change, &tally->peak_changes)
        copy.peak_unknown |= LIST_APPEND(&copy.peak_changes, *change) < 0;
    return tally_finish(&copy, 0);
}

static void keep_open_row(struct row_maker *maker, struct open_row *row)
{
    for (size_t i = 0; !row->kept && i < OPEN_ROWS_MAX; i++)
        row->kept = maker->kept[i].to_ns ? NULL : &maker->kept[i];
    if (!row->kept)
        return;
    row->kept->key = row->id.key;
    row->kept->sample = sample_so_far(&row->tally);
    row->kept->to_ns = row->id.to_ns;
}

static void close_kept_rows(struct row_maker *maker)
{
    /* Untouched pages are free, and rows are taken from the front. */
    for (size_t i = 0; i < OPEN_ROWS_MAX && *maker->kept[i].key.name; i++) {
        struct kept_row *kept = &maker->kept[i];
        uint64_t to_ns = atomic_exchange(&kept->to_ns, 0);
        kept->sample.time = time_at(maker, to_ns);
        if (to_ns)
            series_append(maker->series, &kept->key, &kept->sample);
    }
}

static void close_rows_until(struct row_maker *maker, uint64_t until_ns)
{
    for (struct open_row *row = maker->open, *next; row && maker->open; row = next) {
        next = row->hh.next;
        if (row->id.to_ns <= until_ns)
            close_row(maker, row);
    }
}

/* NULL without memory. */
static struct open_row *row_for(struct row_maker *maker, const struct series_key *key,
                                uint64_t to_ns)
{
    struct row_id id = {.to_ns = to_ns, .key.owner = key->owner};
    TEXT_COPY(id.key.name, key->name);
    unsigned length = (unsigned)(offsetof(struct row_id, key.name) + strlen(id.key.name));
    struct open_row *row;
    HASH_FIND(hh, maker->open, &id, length, row);
    if (!row && HASH_COUNT(maker->open) >= OPEN_ROWS_MAX)
        close_row(maker, maker->open);
    if (row || !(row = malloc(sizeof(*row))))
        return row;
    *row = (struct open_row){.id = id, .tally.to_ns = to_ns};
    HASH_ADD(hh, maker->open, id, length, row);
    if (HASH_WAS_ADDED(row))
        return row;
    free(row);
    return NULL;
}

/* Adds what the subject has used to its row that ends at `to_ns`, and to its job's. */
static void add_use(struct row_maker *maker, struct meter *meter, const struct container *container,
                    const struct profile *profile, uint64_t now_ns, uint64_t to_ns)
{
    uint64_t from_ns = meter->row_ns;
    meter->row_ns = to_ns;
    meter->running = !container || container->running;
    struct use use;
    bool resting = container && container->running && rest_is_resting(maker->model, container);
    meter_read(meter, maker->peaks, container, resting, profile, now_ns, &use);

    struct series_key key = series_key_of(SUBJECT_NODE, "", 0);
    if (container) {
        char name[NAME_SIZE];
        tenures_note_row(maker->tenures, container, time_at(maker, to_ns), name);
        key = series_key_of(SUBJECT_CONTAINER, name, container->owner);
    }
    struct open_row *row = row_for(maker, &key, to_ns);
    if (row)
        tally_add(&row->tally, &use, from_ns, container);
    if (row && meter->running)
        close_row(maker, row);
    else if (row)
        keep_open_row(maker, row);

    if (!container || !container_is_job_member(maker->model, container))
        return;
    key = series_key_of(SUBJECT_JOB, container->job, 0);
    if ((row = row_for(maker, &key, to_ns)))
        tally_add(&row->tally, &use, from_ns, container);
    if (row && !meter->running)
        keep_open_row(maker, row);
}

/* NULL unless it is following that very run. */
static struct meter *meter_of(struct row_maker *maker, const struct container *container)
{
    struct meter *meter = &maker->meters[container ? container->slot : NODE_SLOT];
    bool same = !container ||
                (meter->serial == container->serial && meter->started_ns == container->started_ns);
    return same && meter->running ? meter : NULL;
}

void rows_run_started(struct row_maker *maker, const struct container *container)
{
    struct earlier_use earlier = meter_earlier_use(maker->model, container);
    LOCKED(&maker->mutex);
    uint64_t row_ns = window_start_ns(maker, container ? container->started_ns : 0);
    meter_begin(&maker->meters[container ? container->slot : NODE_SLOT], maker->peaks, container,
                MAX(row_ns, maker->closed_ns), &earlier);
}

void rows_run_ended(struct row_maker *maker, const struct container *container,
                    const struct profile *last)
{
    LOCKED(&maker->mutex);
    struct meter *meter = meter_of(maker, container);
    if (!meter)
        return;
    uint64_t start_ns = MAX(meter->row_ns, maker->closed_ns);
    uint64_t to_ns = MAX(window_start_ns(maker, start_ns) + maker->window_ns,
                         window_start_ns(maker, container->ended_ns));
    add_use(maker, meter, container, last, boot_ns(), to_ns);
}

void rows_window_ending(struct row_maker *maker)
{
    LOCKED(&maker->mutex);
    if (maker->peaks)
        peaks_survey(maker->peaks, maker->window_ns);
}

void rows_sampled(struct row_maker *maker, const struct target *target,
                  const struct profile *sample)
{
    LOCKED(&maker->mutex);
    struct meter *meter = meter_of(maker, target->container);
    uint64_t to_ns = window_start_ns(maker, target->batch_ns);
    if (meter && meter->row_ns < to_ns && meter->read_ns + SHORTEST_SPAN_NS <= target->now_ns)
        add_use(maker, meter, target->container, sample, target->now_ns, to_ns);
    if (target->kind == SUBJECT_NODE) /* which comes last */
        close_rows_until(maker, maker->closed_ns = to_ns);
}

void rows_reviewed(struct row_maker *maker, const struct container *container, uint64_t to_ns,
                   double severity, int64_t rule)
{
    struct series_key key =
        container ? series_key_of(SUBJECT_CONTAINER, container->name, container->owner)
                  : series_key_of(SUBJECT_NODE, "", 0);
    LOCKED(&maker->mutex);
    unjudged_tell(&maker->unjudged, &key, window_start_ns(maker, to_ns), severity, rule);
    if (!container || !container_is_job_member(maker->model, container))
        return;
    key = series_key_of(SUBJECT_JOB, container->job, 0);
    unjudged_tell(&maker->unjudged, &key, window_start_ns(maker, to_ns), severity, rule);
}

int rows_start(struct row_maker *maker, struct model *model, struct series_table *series,
               struct tenures *tenures)
{
    *maker = (struct row_maker){.model = model,
                                .series = series,
                                .tenures = tenures,
                                .window_ns = model_settings(model)->window_seconds * NS_PER_SECOND,
                                .meters = keep_region("history_meters", METERS_BYTES),
                                .kept = keep_region("history_open_rows", KEPT_BYTES)};
    if (!maker->meters || !maker->kept || unjudged_start(&maker->unjudged, series) < 0)
        return -errno;
    close_kept_rows(maker);
    maker->peaks = peaks_of(model);
    rows_run_started(maker, NULL);
    return 0;
}

void rows_stop(struct row_maker *maker)
{
    LOCKED(&maker->mutex);
    close_rows_until(maker, UINT64_MAX);
    unjudged_stop(&maker->unjudged);
    munmap(maker->meters, METERS_BYTES);
    munmap(maker->kept, KEPT_BYTES);
}
