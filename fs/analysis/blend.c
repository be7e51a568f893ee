/* Until the end a mean is kept as a sum, of each value times its weight. */
#include "profilefs/analysis/blend.h"

#include <string.h>

void blend_init(struct blend *blend, enum subject_kind kind)
{
    profile_init(&blend->profile, kind);
    memset(blend->weights, 0, sizeof(*blend) - offsetof(struct blend, weights));
}

void blend_free(struct blend *blend)
{
    profile_free(&blend->profile);
}

/* A record reaches a little into the next window, whose record has that time too. */
static double own_part(const struct profile *window, enum source source, double span_ms)
{
    static const enum figure spans[SOURCE_COUNT] = {[SOURCE_CPU] = FIGURE_CPU_WINDOW_MS,
                                                    [SOURCE_LATENCY] = FIGURE_LATENCY_WINDOW_MS,
                                                    [SOURCE_RESPONSES] = FIGURE_RESPONSE_WINDOW_MS,
                                                    [SOURCE_PEERS] = FIGURE_RESPONSE_WINDOW_MS,
                                                    [SOURCE_DISKS] = FIGURE_DISK_WINDOW_MS,
                                                    [SOURCE_DISK_NEIGHBORS] =
                                                        FIGURE_DISK_WINDOW_MS};
    double covered_ms =
        spans[source] ? window->figures.of[spans[source]] : window->blocked.window_ms;
    return covered_ms > span_ms ? span_ms / covered_ms : 1;
}

static double combine(enum over_time how, double so_far, double value, double weight)
{
    if (how == AS_PEAK)
        return fmax(so_far, value);
    if (how != AS_SUM && how != AS_MEAN && how != AS_WEIGHTED)
        return isnan(value) ? so_far : value;
    value *= weight;
    return isnan(so_far) ? value : isnan(value) ? so_far : so_far + value;
}

static void add_figures(struct blend *blend, const struct profile *window, double span_ms)
{
    const double *figures = window->figures.of;
    double *sums = blend->profile.figures.of;
    for (size_t i = 0; i < FIGURE_COUNT; i++) {
        const struct field *field = &figure_fields[i];
        double value = figures[i == FIGURE_CPU_PEAK_PERCENT ? FIGURE_CPU_PERCENT : i];
        if (isnan(value) || field->source == SOURCE_SLOW_PEER)
            continue;
        double weight = field->over_time == AS_WEIGHTED ? fmax(figures[field->weight], 0)
                        : field->over_time == AS_SUM    ? own_part(window, field->source, span_ms)
                                                        : span_ms;
        sums[i] = combine(field->over_time, sums[i], value, weight);
        blend->weights[i] += weight;
    }
    for (enum text text = 0; text < TEXT_COUNT; text++) {
        const char *value = window->texts[text];
        if (value && text_fields[text].source != SOURCE_SLOW_PEER &&
            strcmp(value, blend->profile.texts[text] ?: "") != 0)
            profile_set_text(&blend->profile, text, value);
    }
}

static void add_blocked(struct blocked_times *sum, const struct blocked_times *times, double part)
{
    sum->window_ms = combine(AS_SUM, sum->window_ms, times->window_ms, part);
    for (size_t state = 0; state < STATE_COUNT; state++) {
        sum->recent_ms[state] =
            combine(AS_SUM, sum->recent_ms[state], times->recent_ms[state], part);
        sum->total_ms[state] = times->total_ms[state];
    }
}

static double weight_of(const struct table *table, const char *row, double span_ms, double part)
{
    double weight = 0;
    COLUMN_EACH(column, table) {
        if (column->roles & WEIGHS)
            weight +=
                fmax(cell_number(column, row), 0) * (column->over_time == AS_MEAN ? span_ms : part);
    }
    return weight;
}

static int add_row(const struct table *table, struct rows *rows, const char *row, double span_ms,
                   double part)
{
    char *sum = NULL;
    ROW_EACH(other, table, rows) {
        if (!sum && rows_have_one_key(table, other, row))
            sum = other;
    }
    bool first = !sum;
    if (first && !(sum = rows_add(table, rows, row)))
        return -ENOMEM;
    double weight = weight_of(table, row, span_ms, part);
    COLUMN_EACH(column, table) {
        double *cell = (double *)(sum + column->offset);
        if (column->type > TYPE_LIMIT)
            memcpy(sum + column->offset, row + column->offset, column->size);
        else
            *cell = combine(column->over_time, first ? UNMEASURED : *cell, cell_number(column, row),
                            column->over_time == AS_WEIGHTED ? weight
                            : column->over_time == AS_SUM    ? part
                                                             : span_ms);
    }
    return 0;
}

/* It is worked out from a row, since the last rows may not have been recorded. */
static double whole_of(const struct table *table, const struct rows *rows)
{
    COLUMN_EACH(column, table) {
        if (column->over_time == AS_SHARE && rows->count && cell_number(column, rows->items) > 0)
            return 100 * cell_number(column_with_role(table, ORDERS), rows->items) /
                   cell_number(column, rows->items);
    }
    return 0;
}

static double severity_of(const finding_rows *findings, const char *rule)
{
    double severity = 0;
    LIST_EACH(finding, findings) {
        if (!rule || strcmp(finding->rule, rule) == 0)
            severity = fmax(severity, finding->severity);
    }
    return severity;
}

static void take_blame(struct profile *profile, const struct profile *window)
{
    for (size_t i = 0; i < FIGURE_COUNT; i++) {
        if (figure_fields[i].source == SOURCE_SLOW_PEER)
            profile->figures.of[i] = window->figures.of[i];
    }
    for (enum text text = 0; text < TEXT_COUNT; text++) {
        if (text_fields[text].source == SOURCE_SLOW_PEER)
            profile_set_text(profile, text, window->texts[text]);
    }
}

/* Each rule stays as it was in its worst window, for every audience. */
static int add_findings(struct profile *profile, const struct profile *window)
{
    CLEANUP(list_free) finding_rows kept = {0};
    const finding_rows *old = &profile->findings, *new = &window->findings;
    int result = 0;
    if (severity_of(new, PEER_RULE) > severity_of(old, PEER_RULE))
        take_blame(profile, window);
    LIST_EACH(finding, old) {
        if (severity_of(old, finding->rule) >= severity_of(new, finding->rule))
            result = result ?: LIST_APPEND(&kept, *finding);
    }
    LIST_EACH(finding, new) {
        if (severity_of(old, finding->rule) < severity_of(new, finding->rule))
            result = result ?: LIST_APPEND(&kept, *finding);
    }
    finding_rows replaced = profile->findings;
    profile->findings = kept;
    kept = replaced;
    return result;
}

int blend_add(struct blend *blend, const struct profile *window, double span_ms)
{
    struct profile *profile = &blend->profile;
    add_figures(blend, window, span_ms);
    if (window->measured[TABLE_BLOCKED])
        add_blocked(&profile->blocked, &window->blocked, own_part(window, SOURCE_BLOCKED, span_ms));

    /* What fixing it would gain goes with the worst finding. */
    double severity = severity_of(&window->findings, NULL);
    bool worst = severity > blend->worst;
    blend->worst = fmax(blend->worst, severity);
    int result = window->findings.count ? add_findings(profile, window) : 0;
    TABLE_EACH(table) {
        if (table->id == TABLE_WHATIF && worst)
            profile_clear_table(profile, table);
        if (!window->measured[table->id] || (table->id == TABLE_WHATIF && !worst))
            continue;
        profile->measured[table->id] = true;
        if (!table->columns || table->id == TABLE_FINDINGS)
            continue;
        const struct rows *rows = profile_rows(window, table);
        blend->table_ms[table->id] += span_ms;
        double part = own_part(window, table->source, span_ms);
        blend->wholes[table->id] += part * whole_of(table, rows);
        ROW_EACH(row, table, rows)
            result = result ?: add_row(table, profile_rows(profile, table), row, span_ms, part);
    }
    return result;
}

static double mean_of(double sum, double weight)
{
    return weight > 0 ? sum / weight : UNMEASURED;
}

static void finish_row(const struct blend *blend, const struct table *table, char *row)
{
    double weight = weight_of(table, row, 1, 1);
    COLUMN_EACH(column, table) {
        double *cell = (double *)(row + column->offset);
        if (column->over_time == AS_MEAN)
            *cell = mean_of(*cell, blend->table_ms[table->id]);
        else if (column->over_time == AS_WEIGHTED)
            *cell = mean_of(*cell, weight);
        else if (column->over_time == AS_SHARE)
            *cell = fmin(100, mean_of(100 * cell_number(column_with_role(table, ORDERS), row),
                                      blend->wholes[table->id]));
    }
}

void blend_finish(struct blend *blend)
{
    struct profile *profile = &blend->profile;
    for (size_t i = 0; i < FIGURE_COUNT; i++) {
        if (figure_fields[i].over_time == AS_MEAN || figure_fields[i].over_time == AS_WEIGHTED)
            profile->figures.of[i] = mean_of(profile->figures.of[i], blend->weights[i]);
    }
    TABLE_EACH(table) {
        if (!table->columns || !profile_rows(profile, table)->count)
            continue;
        ROW_EACH(row, table, profile_rows(profile, table))
            finish_row(blend, table, row);
        rows_sort(table, profile_rows(profile, table));
    }
}
