#include "fs/record/history/tally.h"

#include <sys/param.h>

/* The row begins where the last one ended. A run's first row may reach further back than that. */
static void note_start(struct tally *tally, uint64_t row_ns, bool began)
{
    if (began && tally->continues)
        return;
    tally->from_ns = began || tally->continues ? MAX(tally->from_ns, row_ns) : row_ns;
    tally->continues = !began;
}

void tally_add(struct tally *tally, const struct use *use, uint64_t row_ns,
               const struct container *container)
{
    bool running = !container || container->running;
    bool began = container && !container->found_running && container->started_ns >= row_ns;
    note_start(tally, row_ns, began);
    tally->partial |= began || !running;

    /* Readings come a moment after a window's end, and not always the same moment. */
    double stretch =
        running ? (double)(tally->to_ns - row_ns) / (double)(use->to_ns - use->from_ns) : 1;
    struct run_use own = {use->cpu_ms * stretch, use->queued_ms * stretch,
                          age_ms(began ? container->started_ns : row_ns,
                                 running ? tally->to_ns : MIN(container->ended_ns, tally->to_ns)),
                          .response_ms = use->response_ms};
    for (size_t i = 0; i < AMOUNT_COUNT; i++)
        own.amounts[i] = use->amounts[i] * stretch;
    tally->use_unknown |= LIST_APPEND(&tally->uses, own) < 0;
    histogram_add(&tally->waits, &use->waits);
    if (isnan(use->waiting_ms) || use->waiting_ms > tally->waiting_ms)
        tally->waiting_ms = use->waiting_ms;

    tally->running += running;
    if (running)
        tally->running_bytes += use->memory_bytes;
    else
        tally->ended_bytes = use->memory_bytes;

    struct peak_change rise = {began ? container->started_ns : 0, use->peak_bytes};
    struct peak_change fall = {running ? UINT64_MAX : MAX(container->ended_ns, rise.at_ns + 1),
                               -use->peak_bytes};
    tally->peak_unknown |= isnan(use->peak_bytes) || LIST_APPEND(&tally->peak_changes, rise) < 0 ||
                           LIST_APPEND(&tally->peak_changes, fall) < 0;
}

static int compare_changes(const void *left, const void *right)
{
    const struct peak_change *a = left, *b = right;
    return COMPARE(a->at_ns, b->at_ns) ?: COMPARE(a->bytes, b->bytes);
}

/* Peaks add up only among runs that overlapped. */
static double joint_peak_bytes(struct tally *tally)
{
    double sum = 0, highest = 0;
    LIST_SORT(&tally->peak_changes, compare_changes);
    LIST_EACH(change, &tally->peak_changes)
        highest = fmax(highest, sum += change->bytes);
    return tally->peak_unknown ? UNMEASURED : highest;
}

/* An amount in a millisecond, in the unit of its column. */
static double unit_of(size_t amount)
{
    return amount == AMOUNT_REQUESTS ? 1e3 : amount < AMOUNT_STATE_MS ? 1e3 / BYTES_PER_MB : 100;
}

struct sample tally_finish(struct tally *tally, int64_t time)
{
    double span_ms = age_ms(tally->from_ns, tally->to_ns);
    double values[RECORDED_COUNT] = {
        [RECORDED_RESPONSE_TIME] = UNMEASURED, [RECORDED_SEVERITY] = UNMEASURED};
    /* A run whose use is from a longer time than the row's adds its rate over that time. */
    LIST_EACH(use, &tally->uses) {
        double over_ms = fmax(use->span_ms, span_ms);
        values[RECORDED_CPU_PERCENT] += 100 * use->cpu_ms / over_ms;
        values[RECORDED_QUEUE_SIZE] += use->queued_ms / over_ms;
        values[RECORDED_RESPONSE_TIME] = fmax(values[RECORDED_RESPONSE_TIME], use->response_ms);
        for (size_t i = 0; i < AMOUNT_COUNT; i++)
            values[RECORDED_REQUESTS_PER_S + i] += unit_of(i) * use->amounts[i] / over_ms;
    }
    for (size_t i = 0; tally->use_unknown && i < RECORDED_COUNT; i++)
        values[i] = UNMEASURED;

    double p99_ms = histogram_quantile_ns(&tally->waits, 0.99) / NS_PER_MS;
    values[RECORDED_LATENCY] =
        isnan(p99_ms) || isnan(tally->waiting_ms) ? tally->waiting_ms : p99_ms;
    values[RECORDED_MEMORY_MB] =
        (tally->running ? tally->running_bytes : tally->ended_bytes) / BYTES_PER_MB;
    values[RECORDED_MEMORY_PEAK_MB] = joint_peak_bytes(tally) / BYTES_PER_MB;
    struct sample sample = sample_of(time, values);
    sample.seconds = llround(span_ms / 1e3);
    sample.partial = tally->partial;
    LIST_FREE(&tally->uses);
    LIST_FREE(&tally->peak_changes);
    return sample;
}
