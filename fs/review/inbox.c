#include "fs/review/inbox.h"

#include <string.h>

#include "profilefs/record/past.h"
#include "profilefs/schema/packed.h"

/* Of one thread's time. */
#define BUSY_SHARE 0.01
#define CHANGED_SHARE 0.0004

#define WAITING_STATES                                                                             \
    (QUEUE_STATES | STATE_BIT(THROTTLED) | STATE_BIT(DISK) | STATE_BIT(NETWORK) |                  \
     STATE_BIT(MEMORY) | STATE_BIT(LOCK))

static bool is_of_run(const struct sample_note *note, const struct container *container)
{
    return note->serial == container->serial && note->started_ns == container->started_ns;
}

static bool is_busy(const struct profile *sample)
{
    const struct blocked_times *times = &sample->blocked;
    double share = fmax(sample->figures.of[FIGURE_CPU_PERCENT] / 100, 0);
    for (size_t state = 0; state < STATE_COUNT; state++)
        share +=
            WAITING_STATES & 1U << state ? fmax(times->recent_ms[state] / times->window_ms, 0) : 0;
    return share >= BUSY_SHARE || sample->peers.count;
}

void inbox_init(struct inbox *inbox)
{
    inbox->sources = sources_covered(sources_common(sample_sources(), sources_recorded()));
}

/* A wait for work moves among these as it lasts and ends. */
static void count_threads(const struct blocked_times *times, float threads[STATE_COUNT])
{
    memset(threads, 0, STATE_COUNT * sizeof(*threads));
    for (size_t state = 0; state < STATE_COUNT; state++)
        threads[state == STATE_POLLING || state == STATE_SLEEP ? STATE_IDLE : state] +=
            (float)fmax(times->recent_ms[state] / times->window_ms, 0);
}

static enum activity activity_of(const struct sample_note *last, const struct profile *window,
                                 bool resting, const float threads[STATE_COUNT])
{
    if (is_busy(window))
        return ACTIVITY_BUSY;
    if (!resting)
        return ACTIVITY_QUIET;
    for (size_t state = 0; state < STATE_COUNT; state++) {
        double most = state == STATE_IDLE ? BUSY_SHARE : CHANGED_SHARE;
        if (fabsf(threads[state] - last->threads[state]) > most)
            return ACTIVITY_RESTING;
    }
    return ACTIVITY_AS_IT_WAS;
}

void inbox_add_sample(struct inbox *inbox, const struct change *sample)
{
    const struct target *target = sample->target;
    const struct container *container = target->container;
    LOCKED(&inbox->lock);
    struct sample_note *note = &inbox->samples[container->slot];

    /* It borrows the tables and texts. A sample's CPU use is that of two windows. */
    struct profile window = *sample->profile;
    double *figures = window.figures.of, span_ms = age_ms(note->read_ns, target->now_ns);
    if (is_of_run(note, container) && span_ms < figures[FIGURE_CPU_WINDOW_MS] && span_ms > 0 &&
        figures[FIGURE_CPU_USAGE_US] >= note->usage_us) {
        figures[FIGURE_CPU_PERCENT] =
            (figures[FIGURE_CPU_USAGE_US] - note->usage_us) / 10 / span_ms;
        figures[FIGURE_CPU_WINDOW_MS] = span_ms;
    }
    float threads[STATE_COUNT];
    count_threads(&window.blocked, threads);
    note->serial = container->serial;
    note->started_ns = container->started_ns;
    note->batch_ns = target->batch_ns;
    note->read_ns = target->now_ns;
    note->usage_us = figures[FIGURE_CPU_USAGE_US];
    note->activity = activity_of(note, &window, sample->resting, threads);
    note->packed.length = 0;
    if (note->activity == ACTIVITY_AS_IT_WAS &&
        past_may_repeat(target->model, container, target->batch_ns))
        return;

    memcpy(note->threads, threads, sizeof(threads));
    profile_pack(&window, NULL, &note->packed);
    if (note->packed.failed) {
        buffer_free(&note->packed);
        *note = (struct sample_note){0};
    }
}

enum activity inbox_activity(struct inbox *inbox, const struct container *container,
                             uint64_t batch_ns)
{
    LOCKED(&inbox->lock);
    const struct sample_note *note = &inbox->samples[container->slot];
    return is_of_run(note, container) && note->batch_ns == batch_ns ? note->activity
                                                                    : ACTIVITY_BUSY;
}

source_set inbox_read_sample(struct inbox *inbox, const struct container *container,
                             uint64_t batch_ns, struct profile *profile)
{
    LOCKED(&inbox->lock);
    const struct sample_note *note = &inbox->samples[container->slot];
    if (!is_of_run(note, container) || note->batch_ns != batch_ns ||
        profile_unpack(layout_of_this_release(),
                       byte_reader_of(note->packed.data, note->packed.length), NULL, profile) < 0) {
        profile_free(profile);
        return NO_SOURCES;
    }
    /* The rules need more of its peers than is recorded. */
    if (!profile->peers.count)
        return inbox->sources;
    profile_clear_table(profile, &schema_tables[TABLE_PEERS]);
    return sources_without(inbox->sources, SOURCES(SOURCE_PEERS));
}

void inbox_forget(struct inbox *inbox, uint32_t slot)
{
    LOCKED(&inbox->lock);
    buffer_free(&inbox->samples[slot].packed);
    inbox->samples[slot] = (struct sample_note){0};
}

void inbox_free(struct inbox *inbox)
{
    for (size_t slot = 0; slot < CONTAINER_SLOTS; slot++)
        free(inbox->samples[slot].packed.data);
}
