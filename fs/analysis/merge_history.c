/* One history for a job, from those of its nodes. */
#include "profilefs/analysis/merge.h"

static int compare_times(const void *left, const void *right)
{
    double a = ((const struct history_row *)left)->time;
    double b = ((const struct history_row *)right)->time;
    return (a > b) - (a < b);
}

/* Appends one row for each run of rows in the same step. */
static int fold(const history_rows *rows, double step, bool mean, history_rows *folded)
{
    struct history_row *sum = NULL;
    float count = 0;
    LIST_EACH(row, rows) {
        if (!isfinite(row->time))
            continue;
        double time = floor(row->time / step) * step;
        if (!sum || sum->time != time) {
            if (!(sum = LIST_ADD(folded)))
                return -ENOMEM;
            *sum = *row;
            sum->time = time;
            count = 1;
            continue;
        }
        count++;
        float old_weight = mean ? (count - 1) / count : 1, new_weight = mean ? 1 / count : 1;
        for (size_t i = 0; i < RECORDED_COUNT; i++)
            sum->values[i] = recorded_columns[i].highest
                                 ? fmaxf(sum->values[i], row->values[i])
                                 : sum->values[i] * old_weight + row->values[i] * new_weight;
    }
    return 0;
}

int history_coarsen(const history_rows *rows, double step, history_rows *coarse)
{
    return fold(rows, step, true, coarse);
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
        result = fold(&all, step, false, merged);
    return result;
}
