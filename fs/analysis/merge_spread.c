/* How the members of a job or of the cluster differ: `quantiles` and `stragglers`. */
#include "profilefs/analysis/merge.h"

#include <string.h>

#include "profilefs/analysis/replay.h"

#define STRAGGLER_EXCESS_MIN_MS 100

static const struct measure {
    const char *name;
    enum figure figure; /* unless there are `states` */
    unsigned states;
    double scale;
    bool recent;
} metrics[] = {
    {"latency", FIGURE_LATENCY, 0, 1, true},
    {"queue_size", FIGURE_QUEUE_SIZE, 0, 1, true},
    {"memory_mb", FIGURE_MEMORY_MB, 0, 1, true},
    {"cpu_percent", FIGURE_CPU_PERCENT, 0, 1, true},
    {"uptime", FIGURE_UPTIME, 0, 1, false},
    {"cpu_time_ms", FIGURE_CPU_USAGE_US, 0, 1e-3, false},
    {"queue_ms", FIGURE_COUNT, QUEUE_STATES, 1, false},
    {"disk_ms", FIGURE_COUNT, STATE_BIT(DISK), 1, false},
    {"network_ms", FIGURE_COUNT, STATE_BIT(NETWORK), 1, false},
};

static bool is_known(const struct member *member)
{
    return member->state == MEMBER_RUNNING || member->state == MEMBER_EXITED;
}

static double total_ms(const struct profile *profile, unsigned states)
{
    double sum = 0;
    for (unsigned state = 0; state < STATE_COUNT; state++)
        sum += states & 1U << state ? profile->blocked.total_ms[state] : 0;
    return sum;
}

/* A byte of a number's bits, which for numbers that are not negative sort as the numbers do. */
static size_t byte_of(double number, unsigned shift)
{
    uint64_t bits;
    memcpy(&bits, &number, sizeof(bits));
    return bits >> shift & UINT8_MAX;
}

/* A radix sort, so that time grows only as the cluster does. `spare` is as long as `values`. */
static void sort_numbers(double *values, double *spare, size_t count)
{
    for (unsigned shift = 0; shift < 64; shift += 8) {
        size_t starts[UINT8_MAX + 2] = {0};
        for (size_t i = 0; i < count; i++)
            starts[byte_of(values[i], shift) + 1]++;
        for (size_t byte = 0; byte <= UINT8_MAX; byte++)
            starts[byte + 1] += starts[byte];
        for (size_t i = 0; i < count; i++)
            spare[starts[byte_of(values[i], shift)]++] = values[i];
        memcpy(values, spare, count * sizeof(*values));
    }
}

static bool is_sortable(double number)
{
    return isfinite(number) && !signbit(number);
}

/* Nearest rank, as for latency. */
static double decile(const double *sorted, size_t count, size_t tenths)
{
    size_t rank = (count * tenths + 9) / 10;
    return count ? sorted[rank ? rank - 1 : 0] : UNMEASURED;
}

double member_figure(const struct member *member, enum figure figure)
{
    const struct profile *profile = member->profile;
    const double *own = profile->figures.of;
    if (!member->job_is_over)
        return member->current ? own[figure] : UNMEASURED;
    double uptime_ms = own[FIGURE_UPTIME] > 0 ? own[FIGURE_UPTIME] : UNMEASURED;
    switch (figure) {
    case FIGURE_LATENCY:
        return histogram_count(&profile->total_waits)
                   ? histogram_quantile_ns(&profile->total_waits, 0.99) / NS_PER_MS
                   : UNMEASURED;
    case FIGURE_QUEUE_SIZE:
        return total_ms(profile, QUEUE_STATES | STATE_BIT(THROTTLED)) / uptime_ms;
    case FIGURE_MEMORY_MB:
        return own[FIGURE_WORKING_SET_PEAK] / BYTES_PER_MB;
    default:
        return own[FIGURE_CPU_USAGE_US] / 10 / uptime_ms;
    }
}

static double value_of(const struct member *member, const struct measure *metric)
{
    if (!is_known(member))
        return UNMEASURED;
    if (metric->recent)
        return member_figure(member, metric->figure);
    return metric->states ? total_ms(member->profile, metric->states)
                          : member->profile->figures.of[metric->figure] * metric->scale;
}

static void spread(double *values, double *spare, size_t count, struct quantile_row *row)
{
    double sum = 0;
    sort_numbers(values, spare, count);
    for (size_t i = 0; i < count; i++)
        sum += values[i];
    row->count = (double)count;
    row->mean = count ? sum / (double)count : UNMEASURED;
    double *deciles[] = {&row->min, &row->p10, &row->p20, &row->p30, &row->p40, &row->p50,
                         &row->p60, &row->p70, &row->p80, &row->p90, &row->max};
    for (size_t tenths = 0; tenths < COUNT_OF(deciles); tenths++)
        *deciles[tenths] = decile(values, count, tenths);
}

int merge_quantiles(const member_list *members, struct profile *merged)
{
    /* A column for each metric, and a spare one. */
    size_t height = members->count + 1, counts[COUNT_OF(metrics)] = {0};
    CLEANUP(free_pointer)
    double *columns = calloc(COUNT_OF(metrics) + 1, height * sizeof(*columns));
    if (!columns)
        return -ENOMEM;
    LIST_EACH(member, members) {
        for (size_t i = 0; i < COUNT_OF(metrics); i++) {
            double value = value_of(member, &metrics[i]);
            if (is_sortable(value))
                columns[i * height + counts[i]++] = value;
        }
    }
    for (size_t i = 0; i < COUNT_OF(metrics); i++) {
        struct quantile_row *row = LIST_ADD(&merged->quantiles);
        if (!row)
            return -ENOMEM;
        TEXT_COPY(row->metric, metrics[i].name);
        bool over = members->count && members->items[0].job_is_over;
        TEXT_COPY(row->span, metrics[i].recent && !over ? "recent" : "total");
        spread(columns + i * height, columns + COUNT_OF(metrics) * height, counts[i], row);
    }
    merged->measured[TABLE_QUANTILES] = true;
    return 0;
}

/* Its threads' time is scaled to its lifetime. Waiting for a child or for work is no work. */
static double duration_without(const struct profile *profile, unsigned states)
{
    double duration = profile->figures.of[FIGURE_UPTIME];
    if (!states)
        return duration;
    double all = fmax(total_ms(profile, STATE_BIT(MEMORY)), 0) +
                 total_ms(profile, ~(STATE_BIT(MEMORY) | STATE_BIT(CHILD) | STATE_BIT(POLLING) |
                                     STATE_BIT(IDLE)));
    return all > 0 ? duration * (1 - total_ms(profile, states) / all) : UNMEASURED;
}

/* `values` has room for two numbers a member. */
static double median_without(const member_list *members, unsigned states, double *values)
{
    size_t count = 0;
    LIST_EACH(member, members) {
        double duration = duration_without(member->profile, states);
        if (is_known(member) && is_sortable(duration))
            values[count++] = duration;
    }
    sort_numbers(values, values + members->count, count);
    return count >= FEWEST_PEERS ? decile(values, count, 5) : UNMEASURED;
}

/* The cause whose removal from every member brings this one closest to ordinary, if any does. */
static const char *cause_of(const struct profile *profile, const double *medians)
{
    const char *best = "unknown";
    double best_ratio = STRAGGLER_RATIO;
    for (enum scenario i = WITHOUT_NONE + 1; i < WITHOUT_STRAGGLERS; i++) {
        double ratio = duration_without(profile, scenario_states[i]) / medians[i];
        if (ratio < best_ratio) {
            best = scenario_names[i];
            best_ratio = ratio;
        }
    }
    return best;
}

/* Until most have ended, the median says nothing about how long the work takes. */
static bool most_have_ended(const member_list *members)
{
    size_t known = 0, ended = 0;
    LIST_EACH(member, members) {
        known += is_known(member);
        ended += member->state == MEMBER_EXITED;
    }
    return 2 * ended > known;
}

/* Its members are then the script, which outlasts the rest, and steps of any length. */
static bool is_scripted(const member_list *members)
{
    LIST_EACH(member, members) {
        if (member->has_script)
            return true;
    }
    return false;
}

int merge_slow_members(const member_list *members, struct profile *merged)
{
    merged->measured[TABLE_STRAGGLERS] = true;
    if (!most_have_ended(members) || is_scripted(members))
        return 0;
    CLEANUP(free_pointer) double *values = calloc(2 * members->count + 1, sizeof(*values));
    if (!values)
        return -ENOMEM;
    double median = median_without(members, 0, values), medians[SCENARIO_COUNT];
    for (enum scenario i = WITHOUT_NONE + 1; i < WITHOUT_STRAGGLERS; i++)
        medians[i] = median_without(members, scenario_states[i], values);

    LIST_EACH(member, members) {
        double duration = duration_without(member->profile, 0);
        if (!is_known(member) || !(median > 0) || !(duration >= STRAGGLER_RATIO * median) ||
            duration - median < STRAGGLER_EXCESS_MIN_MS)
            continue;
        struct straggler_row *row = LIST_ADD(&merged->stragglers);
        if (!row)
            return -ENOMEM;
        row->duration_ms = duration;
        row->times_median = duration / median;
        TEXT_COPY(row->cause, cause_of(member->profile, medians));
        TEXT_COPY(row->command, member->container);
        TEXT_COPY(row->node, member->node);
    }
    return 0;
}
