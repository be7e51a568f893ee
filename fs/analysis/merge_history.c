/* One history for a job, from those of its nodes. */
#include "profilefs/analysis/merge.h"

static int compare_times(const void *left, const void *right)
{
    double a = ((const struct history_row *)left)->time;
    double b = ((const struct history_row *)right)->time;
    return (a > b) - (a < b);
}

static double step_of(const struct history_row *row, double step)
{
    return floor(row->time / step) * step;
}

/* `known` is how much of the step is past, and so idle unless a row covers it. */
static double over_time(const struct history_row *rows, size_t count, size_t column, double known)
{
    double highest = UNMEASURED, sum = 0, weight = 0;
    bool timed = true;
    for (const struct history_row *row = rows; row < rows + count; row++) {
        highest = fmax(highest, row->values[column]);
        sum += row->values[column] * fmax(row->seconds, 1);
        weight += fmax(row->seconds, 1);
        timed &= row->seconds > 0;
    }
    enum recorded_kind kind = recorded_columns[column].kind;
    if (kind == KIND_PEAK || kind == KIND_QUANTILE)
        return highest;
    double window = rows[0].seconds;
    if (kind == KIND_RATE && timed && known > weight)
        weight += floor((known - weight) / window) * window;
    return sum / weight;
}

static double over_nodes(const struct history_row *rows, size_t count, size_t column, double known)
{
    (void)known;
    double all = rows[0].values[column];
    for (const struct history_row *row = rows + 1; row < rows + count; row++)
        all = recorded_columns[column].kind == KIND_QUANTILE ? fmax(all, row->values[column])
                                                             : all + row->values[column];
    return all;
}

/* Appends one row for each run of rows in the same step. */
static int fold(const history_rows *rows, double step,
                double (*combine)(const struct history_row *, size_t, size_t, double),
                history_rows *folded)
{
    for (size_t first = 0, count; first < rows->count; first += count) {
        const struct history_row *run = &rows->items[first];
        struct history_row row = {.time = step_of(run, step)};
        for (count = 1; first + count < rows->count && step_of(&run[count], step) == row.time;)
            count++;
        bool last = first + count == rows->count;
        double known = last ? run[count - 1].time - row.time + run[0].seconds : step;
        for (size_t i = 0; i < RECORDED_COUNT; i++) /* more digits would only lengthen messages */
            row.values[i] = round(combine(run, count, i, fmin(known, step)) * 1e3) / 1e3;
        const struct history_row *worst = run;
        for (size_t i = 1; i < count; i++) {
            if (fmax(run[i].values[RECORDED_SEVERITY], -1) >
                fmax(worst->values[RECORDED_SEVERITY], -1))
                worst = &run[i];
        }
        if (!isnan(row.values[RECORDED_SEVERITY]))
            TEXT_COPY(row.diagnosis, worst->diagnosis);
        if (isfinite(row.time) && LIST_APPEND(folded, row) < 0)
            return -ENOMEM;
    }
    return 0;
}

int history_coarsen(const history_rows *rows, double step, history_rows *coarse)
{
    return fold(rows, step, over_time, coarse);
}

/* A window that ends near the edge of a step may fall in the next, and leave this one empty. */
static int bridge_gaps(history_rows *rows, size_t first, double step)
{
    for (size_t i = first, end = rows->count; i + 1 < end; i++) {
        if (rows->items[i + 1].time - rows->items[i].time != 2 * step)
            continue;
        struct history_row *bridge = LIST_ADD(rows);
        if (!bridge)
            return -ENOMEM;
        *bridge = rows->items[i];
        bridge->time += step;
    }
    return 0;
}

int merge_histories(const struct series *series, size_t count, history_rows *merged)
{
    double step = 1;
    for (size_t i = 0; i < count; i++)
        step = fmax(step, series[i].step);

    CLEANUP(list_free) history_rows all = {0};
    int result = 0;
    for (size_t i = 0; i < count && result == 0; i++) {
        size_t first = all.count;
        result = history_coarsen(series[i].rows, step, &all);
        if (result == 0)
            result = bridge_gaps(&all, first, step);
    }
    LIST_SORT(&all, compare_times);
    if (result == 0)
        result = fold(&all, step, over_nodes, merged);
    return result;
}
