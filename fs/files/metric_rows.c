#include "fs/files/metric_rows.h"

#include <string.h>

#include "profilefs/base/scan.h"

#define SECONDS_DECIMALS 6

static void emit_figures(struct samples *samples, const struct profile *profile)
{
    for (enum figure i = samples->family->first; i <= samples->family->last; i++) {
        const struct metric *metric = &figure_fields[i].metric;
        double value = profile->figures.of[i];
        if (!metric->name || !isfinite(value) || strcmp(metric->name, samples->family->name) != 0)
            continue;
        sample_begin(samples, "");
        sample_label(samples, metric->label.name, metric->label.value, 0);
        sample_end(samples, value / metric->per_unit, SECONDS_DECIMALS);
    }
}

static void emit_info(struct samples *samples, const struct profile *profile)
{
    char *const *texts = profile->texts;
    if (profile->kind == SUBJECT_EXITED)
        return;
    sample_begin(samples, "");
    if (profile->kind == SUBJECT_NODE) {
        sample_label(samples, "node", texts[TEXT_NAME], 0);
    } else {
        sample_label(samples, "runtime", texts[TEXT_RUNTIME], 0);
        sample_label(samples, "id", texts[TEXT_ID], 0);
        sample_label(samples, "parent", texts[TEXT_PARENT], 0);
        sample_label(samples, "job_name", texts[TEXT_JOB], 0);
    }
    sample_label(samples, "latency_source", texts[TEXT_LATENCY_SOURCE], 0);
    sample_end(samples, 1, 0);
}

static void emit_sum_and_count(struct samples *samples, double seconds, double count)
{
    sample_begin(samples, "_sum");
    sample_end(samples, seconds, SECONDS_DECIMALS);
    sample_begin(samples, "_count");
    sample_end(samples, round(count), 0);
}

/* Powers of two in nanoseconds are ends of our own buckets, so the counts up to them are exact. */
static void emit_buckets(struct samples *samples, const struct histogram *times,
                         const unsigned *powers, size_t power_count)
{
    static const char *const seconds[] = {
        [14] = "1.6384e-05",   [16] = "6.5536e-05",  [18] = "0.000262144", [20] = "0.001048576",
        [21] = "0.002097152",  [22] = "0.004194304", [23] = "0.008388608", [24] = "0.016777216",
        [25] = "0.033554432",  [26] = "0.067108864", [27] = "0.134217728", [28] = "0.268435456",
        [29] = "0.536870912",  [30] = "1.073741824", [32] = "4.294967296", [34] = "17.179869184",
        [36] = "68.719476736", [64] = "+Inf",
    };
    uint64_t count = 0;
    unsigned bucket = 0;
    for (size_t i = 0; i < power_count; i++) {
        unsigned last = (powers[i] - HISTOGRAM_FIRST_POWER) * HISTOGRAM_STEPS;
        for (; bucket <= last && bucket < HISTOGRAM_BUCKETS; bucket++)
            count += times->counts[bucket];
        sample_begin(samples, "_bucket");
        sample_label(samples, "le", seconds[powers[i]], 0);
        sample_end(samples, (double)count, 0);
    }
    emit_sum_and_count(samples, (double)times->sum_ns / NS_PER_SECOND, (double)count);
}

static void emit_wait_buckets(struct samples *samples, const struct profile *profile)
{
    static const unsigned powers[] = {14, 16, 18, 20, 21, 22, 23, 24, 25, 26, 27, 28, 30, 64};
    if (profile->measured[TABLE_WAITS])
        emit_buckets(samples, &profile->total_waits, powers, COUNT_OF(powers));
}

static void emit_response_buckets(struct samples *samples, const struct profile *profile)
{
    static const unsigned powers[] = {18, 20, 21, 22, 23, 24, 25, 26,
                                      27, 28, 29, 30, 32, 34, 36, 64};
    if (profile->responses.count && profile->responses.items[0].total)
        emit_buckets(samples, profile->responses.items[0].total, powers, COUNT_OF(powers));
}

static void emit_labelled(struct samples *samples, const char *label_value, double value,
                          int decimals)
{
    if (!isfinite(value))
        return;
    sample_begin(samples, "");
    sample_label(samples, samples->family->label, label_value, ESCAPE_BACKSLASH);
    sample_end(samples, value, decimals);
}

static void emit_states(struct samples *samples, const struct profile *profile)
{
    for (size_t state = 0; profile->measured[TABLE_BLOCKED] && state < STATE_COUNT; state++)
        emit_labelled(samples, thread_state_names[state], profile->blocked.total_ms[state] / 1e3,
                      SECONDS_DECIMALS);
}

static void emit_column(struct samples *samples, const struct profile *profile)
{
    const struct table *table = samples->family->table;
    const struct column *column = samples->family->column;
    const struct column *key = column_with_role(table, IDENTIFIES);
    double per_unit = column->metric.per_unit;
    ROW_EACH(row, table, profile_rows(profile, table))
        emit_labelled(samples, row + key->offset, cell_number(column, row) / per_unit,
                      per_unit == 1 ? column->decimals : SECONDS_DECIMALS);
}

static void emit_counters_of(struct samples *samples, const struct profile *profile,
                             enum counter_kind kind)
{
    LIST_EACH(counter, &profile->counters) {
        if (counter->kind == kind)
            emit_labelled(samples, counter->name, counter->value, ANY_DECIMALS);
    }
}

static void emit_totals(struct samples *samples, const struct profile *profile)
{
    emit_counters_of(samples, profile, COUNTER_TOTAL);
}

static void emit_gauges(struct samples *samples, const struct profile *profile)
{
    emit_counters_of(samples, profile, COUNTER_GAUGE);
}

static void emit_timer_quantile(struct samples *samples, const struct counter_row *timer,
                                const char *label_value, double quantile)
{
    double ms = timer_quantile_ms(timer, quantile);
    if (!isfinite(ms))
        return;
    sample_begin(samples, "");
    sample_label(samples, "quantile", label_value, 0);
    sample_end(samples, ms / 1e3, SECONDS_DECIMALS);
}

static void emit_timers(struct samples *samples, const struct profile *profile)
{
    /* A timer's samples share their labels, which are escaped once. */
    CLEANUP(buffer_free) struct buffer labels = {0};
    struct samples of_timer = *samples;
    of_timer.subject = &labels;
    LIST_EACH(timer, &profile->counters) {
        if (timer->kind != COUNTER_TIMER)
            continue;
        labels.length = 0;
        buffer_append(&labels, samples->subject->data, samples->subject->length);
        sample_label(&(struct samples){.out = &labels, .labelled = labels.length > 0}, "name",
                     timer->name, ESCAPE_BACKSLASH);
        emit_timer_quantile(&of_timer, timer, "0.5", 0.5);
        emit_timer_quantile(&of_timer, timer, "0.99", 0.99);
        emit_sum_and_count(&of_timer, timer->sum_ms / 1e3, timer->value);
    }
    samples->out->failed |= labels.failed;
}

/* Those that are more than a figure or a column. */
static const struct family composed[] = {
    {"info", "gauge", "What it is, in labels; always 1.", NULL, SOURCE_INFO, .emit = emit_info},
    {"latency_seconds", "histogram", "Waits from runnable to running.", NULL, SOURCE_LATENCY,
     .emit = emit_wait_buckets},
    {"response_seconds", "histogram", "The requests that it served.", NULL, SOURCE_RESPONSES,
     .emit = emit_response_buckets},
    {"thread_seconds_total", "counter", "Time that its threads spent in each state.", "state",
     SOURCE_BLOCKED, .emit = emit_states},
    {"statsd_total", "counter", "The application's StatsD counters.", "name", SOURCE_COUNTERS,
     .emit = emit_totals},
    {"statsd_value", "gauge", "The application's StatsD gauges.", "name", SOURCE_COUNTERS,
     .emit = emit_gauges},
    {"statsd_timer_seconds", "summary", "The application's StatsD timers.", NULL, SOURCE_COUNTERS,
     .emit = emit_timers},
};

/* Adds the family, or extends the one that has its name. False without memory. */
static bool add_family(family_list *families, const struct metric *metric, struct family family)
{
    LIST_EACH(earlier, families) {
        if (strcmp(earlier->name, metric->name) == 0) {
            earlier->last = family.last;
            return true;
        }
    }
    struct slice name = slice_of(metric->name);
    family.name = metric->name;
    family.type = family.type ?: slice_drop_suffix(&name, "_total") ? "counter" : "gauge";
    family.help = metric->help;
    return LIST_APPEND(families, family) == 0;
}

int families_list(family_list *families)
{
    bool added = true;
    for (const struct family *family = composed; family < composed + COUNT_OF(composed); family++)
        added &=
            add_family(families, &(struct metric){family->name, .help = family->help}, *family);
    for (enum figure i = 0; i < FIGURE_COUNT; i++) {
        const struct field *field = &figure_fields[i];
        if (field->metric.name)
            added &= add_family(families, &field->metric,
                                (struct family){.label = field->metric.label.name,
                                                field->source,
                                                emit_figures,
                                                .first = i,
                                                .last = i});
    }
    TABLE_EACH(table) {
        COLUMN_EACH(column, table) {
            if (column->metric.name)
                added &=
                    add_family(families, &column->metric,
                               (struct family){.label = column_with_role(table, IDENTIFIES)->name,
                                               table->source,
                                               emit_column,
                                               .table = table,
                                               .column = column});
        }
    }
    return added ? 0 : -ENOMEM;
}
