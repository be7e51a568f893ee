/* Keeps count of what a container has needed. */
#include <string.h>

#include "profilefs/analysis/quota.h"
#include "profilefs/analysis/sizing.h"

#define BINS_A_DOUBLING 8
#define LEAST_CPUS 0.01
#define BIN_INDEX_MAX 128 /* 65,536 CPUs */
#define FORMAT 1
#define STORED_UNITS 1000.0 /* of a CPU, in one */

enum {
    QUARTERS = COUNT_OF(((struct period_meter *)NULL)->quarters_ms)
};
#define QUARTER_MS (PERIOD_MS / QUARTERS)

static int add_bin(cpu_bins *bins, struct cpu_bin more)
{
    size_t at = 0;
    while (at < bins->count && bins->items[at].index < more.index)
        at++;
    if (at == bins->count || bins->items[at].index != more.index) {
        /* Most containers have a few, so there is no room to spare. */
        struct cpu_bin *items = reallocarray(bins->items, bins->count + 1, sizeof(*items));
        if (!items)
            return -ENOMEM;
        memmove(items + at + 1, items + at, (bins->count - at) * sizeof(*items));
        items[at] = (struct cpu_bin){more.index, 0, 0};
        *bins = (cpu_bins){items, bins->count + 1, bins->count + 1};
    }
    bins->items[at].count += more.count;
    bins->items[at].cpus += more.cpus;
    return 0;
}

static int add_bins(cpu_bins *bins, const cpu_bins *more)
{
    int result = 0;
    LIST_EACH(bin, more)
        result = result ?: add_bin(bins, *bin);
    return result;
}

static int count_cpus(cpu_bins *bins, double cpus)
{
    double index = fmin(BIN_INDEX_MAX, round(BINS_A_DOUBLING * log2(fmax(cpus, LEAST_CPUS))));
    return add_bin(bins, (struct cpu_bin){(int16_t)index, 1, (float)cpus});
}

/* Where periods begin is chance, so one is counted as ending with each quarter. */
static int advance(struct period_meter *meter, double ms, double cpus, cpu_bins *periods)
{
    float *quarters = meter->quarters_ms;
    while (meter->into_ms + ms >= QUARTER_MS) {
        double part_ms = QUARTER_MS - meter->into_ms, sum_ms = 0;
        quarters[0] += (float)(part_ms * cpus);
        for (size_t i = 0; i < QUARTERS; i++)
            sum_ms += quarters[i];
        if (sum_ms >= LEAST_CPUS * PERIOD_MS && count_cpus(periods, sum_ms / PERIOD_MS) < 0)
            return -ENOMEM;
        memmove(quarters + 1, quarters, (QUARTERS - 1) * sizeof(*quarters));
        quarters[0] = meter->into_ms = 0;
        ms -= part_ms;
        if (cpus == 0 && sum_ms == 0)
            ms = fmod(ms, QUARTER_MS);
    }
    quarters[0] += (float)(ms * cpus);
    meter->into_ms += (float)ms;
    return 0;
}

int period_meter_add(struct period_meter *meter, const demand_steps *steps, double scale,
                     cpu_bins *periods)
{
    int result = 0;
    LIST_EACH(step, steps) {
        double cpus = step->ms > 0 ? scale * step->work_ms / step->ms : 0;
        result = result ?: advance(meter, step->idle_ms, 0, periods);
        result = result ?: advance(meter, step->ms, cpus, periods);
    }
    return result;
}

static void clear_week(struct week_needs *week)
{
    for (size_t i = 0; i < BINS_COUNT; i++)
        LIST_FREE(&week->bins[i]);
    *week = (struct week_needs){0};
}

void needs_free(struct needs *needs)
{
    clear_week(&needs->weeks[0]);
    clear_week(&needs->weeks[1]);
}

/* A clock that is set back forgets nothing. */
void needs_age(struct needs *needs, double seconds)
{
    uint32_t week = (uint32_t)fmax(0, seconds / WEEK_SECONDS);
    for (uint32_t i = 0; i < COUNT_OF(needs->weeks) && needs->week + i < week; i++) {
        clear_week(&needs->weeks[1]);
        needs->weeks[1] = needs->weeks[0];
        needs->weeks[0] = (struct week_needs){0};
    }
    needs->week = week;
}

int needs_add_window(struct needs *needs, const struct window_needs *window)
{
    struct week_needs *week = needs->weeks;
    bool counts = window->whole && window->traced;
    week->observed_ms += window->span_ms;
    week->windows += window->whole;
    week->traced_windows += counts;
    week->serving_windows += counts && window->served;
    if (counts && count_cpus(&week->bins[BINS_WINDOWS], window->cpus) < 0)
        return -ENOMEM;
    return add_bins(&week->bins[window->served ? BINS_SERVING : BINS_OTHER], &window->periods);
}

void needs_add_memory(struct needs *needs, double bytes)
{
    needs->weeks[0].memory_bytes = fmax(needs->weeks[0].memory_bytes, bytes);
}

void needs_add_memory_limit(struct needs *needs, double limit_bytes, bool starved)
{
    for (struct week_needs *week = needs->weeks; week < needs->weeks + 2; week++)
        week->fed_windows += week->starved_bytes > 0 && limit_bytes > week->starved_bytes;
    struct week_needs *week = needs->weeks;
    if (starved) {
        /* With no limit it was the machine that ran out. */
        double had_bytes = isfinite(limit_bytes) ? limit_bytes : week->memory_bytes;
        week->starved_bytes = fmax(week->starved_bytes, fmax(1, had_bytes));
        week->fed_windows = 0;
    }
}

int needs_add_earlier(struct needs *needs, const struct needs *earlier)
{
    int result = 0;
    for (size_t i = 0; i < COUNT_OF(needs->weeks); i++) {
        struct week_needs *week = &needs->weeks[i];
        const struct week_needs *more = &earlier->weeks[i];
        week->observed_ms += more->observed_ms;
        week->memory_bytes = fmax(week->memory_bytes, more->memory_bytes);
        week->windows += more->windows;
        week->traced_windows += more->traced_windows;
        week->serving_windows += more->serving_windows;
        if (week->starved_bytes == 0)
            week->fed_windows = more->fed_windows;
        week->starved_bytes = fmax(week->starved_bytes, more->starved_bytes);
        for (size_t kind = 0; kind < BINS_COUNT; kind++)
            result = result ?: add_bins(&week->bins[kind], &more->bins[kind]);
    }
    return result;
}

static void put(struct buffer *bytes, double number)
{
    leb128_append(bytes, (uint64_t)fmin(round(number), 0x1p55));
}

void needs_encode(const struct needs *needs, struct buffer *bytes)
{
    put(bytes, FORMAT);
    put(bytes, needs->week);
    for (const struct week_needs *week = needs->weeks; week < needs->weeks + 2; week++) {
        const double numbers[] = {week->observed_ms, week->memory_bytes,   week->starved_bytes,
                                  week->windows,     week->traced_windows, week->serving_windows,
                                  week->fed_windows};
        for (size_t i = 0; i < COUNT_OF(numbers); i++)
            put(bytes, numbers[i]);
        for (size_t kind = 0; kind < BINS_COUNT; kind++) {
            put(bytes, (double)week->bins[kind].count);
            LIST_EACH(bin, &week->bins[kind]) {
                put(bytes, bin->index + BIN_INDEX_MAX);
                put(bytes, bin->count);
                put(bytes, bin->cpus * STORED_UNITS);
            }
        }
    }
}

static int decode_bins(struct byte_reader *bytes, cpu_bins *bins)
{
    uint64_t left, index, count, cpus;
    if (!leb128_next(bytes, 14, &left) || left > 2 * BIN_INDEX_MAX + 1)
        return -EBADMSG;
    for (; left > 0; left--) {
        if (!leb128_next(bytes, 14, &index) || index > 2UL * BIN_INDEX_MAX ||
            !leb128_next(bytes, NUMBER_BITS, &count) || count == 0 ||
            !leb128_next(bytes, NUMBER_BITS, &cpus))
            return -EBADMSG;
        if (add_bin(bins, (struct cpu_bin){(int16_t)((int)index - BIN_INDEX_MAX), (float)count,
                                           (float)((double)cpus / STORED_UNITS)}) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int decode_week(struct byte_reader *bytes, struct week_needs *week)
{
    double *const amounts[] = {&week->observed_ms, &week->memory_bytes, &week->starved_bytes};
    uint32_t *const counts[] = {&week->windows, &week->traced_windows, &week->serving_windows,
                                &week->fed_windows};
    uint64_t number;
    for (size_t i = 0; i < COUNT_OF(amounts); i++) {
        if (!leb128_next(bytes, NUMBER_BITS, &number))
            return -EBADMSG;
        *amounts[i] = (double)number;
    }
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        if (!leb128_next(bytes, 28, &number))
            return -EBADMSG;
        *counts[i] = (uint32_t)number;
    }
    int result = 0;
    for (size_t kind = 0; kind < BINS_COUNT; kind++)
        result = result ?: decode_bins(bytes, &week->bins[kind]);
    return result;
}

/* A later release may add more at the end. */
int needs_decode(struct byte_reader bytes, struct needs *needs)
{
    uint64_t format, week;
    if (!leb128_next(&bytes, 7, &format) || format != FORMAT || !leb128_next(&bytes, 28, &week))
        return -EBADMSG;
    needs->week = (uint32_t)week;
    return decode_week(&bytes, &needs->weeks[0]) ?: decode_week(&bytes, &needs->weeks[1]);
}
