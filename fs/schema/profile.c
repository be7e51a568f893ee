#include "profilefs/schema/profile.h"

#include <string.h>

const char *const thread_state_names[STATE_COUNT] = {
    [STATE_RUNNING] = "running",
    [STATE_QUEUE_SELF] = "queue_self",
    [STATE_QUEUE_OTHER] = "queue_other",
    [STATE_THROTTLED] = "throttled",
    [STATE_DISK] = "disk",
    [STATE_NETWORK] = "network",
    [STATE_MEMORY] = "memory",
    [STATE_LOCK] = "lock",
    [STATE_PIPE] = "pipe",
    [STATE_CHILD] = "child",
    [STATE_SLEEP] = "sleep",
    [STATE_POLLING] = "polling",
    [STATE_OTHER] = "other",
    [STATE_IDLE] = "idle",
};

static void clear_blocked(struct blocked_times *blocked)
{
    blocked->window_ms = UNMEASURED;
    for (size_t state = 0; state < STATE_COUNT; state++)
        blocked->recent_ms[state] = blocked->total_ms[state] = UNMEASURED;
}

void profile_init(struct profile *profile, enum subject_kind kind)
{
    *profile = (struct profile){.kind = kind};
    figures_clear(&profile->figures);
    clear_blocked(&profile->blocked);
}

static void free_rows(const struct table *table, struct rows *rows)
{
    if (!rows->items)
        return;
    COLUMN_EACH(column, table) {
        if (column->type != TYPE_HISTOGRAM)
            continue;
        ROW_EACH(row, table, rows)
            free_pointer(row + column->offset);
    }
    LIST_FREE(rows);
}

void profile_clear_table(struct profile *profile, const struct table *table)
{
    profile->measured[table->id] = false;
    if (table->id == TABLE_WAITS)
        profile->recent_waits = profile->total_waits = (struct histogram){0};
    else if (table->id == TABLE_BLOCKED)
        clear_blocked(&profile->blocked);
    else
        free_rows(table, profile_rows(profile, table));
}

void profile_free(struct profile *profile)
{
    for (size_t i = 0; i < TEXT_COUNT; i++)
        free(profile->texts[i]);
    TABLE_EACH(table) {
        if (table->columns)
            free_rows(table, profile_rows(profile, table));
    }
    profile_init(profile, profile->kind);
}

static int copy_rows(const struct table *table, const struct rows *rows, struct rows *copy)
{
    const struct column *first = column_of_type(table, TYPE_HISTOGRAM);
    int result = 0;
    ROW_EACH(row, table, rows) {
        char *added = rows_add(table, copy, row);
        if (!added)
            return -ENOMEM;
        for (const struct column *column = first; column && column->name; column++) {
            struct histogram **cell = (struct histogram **)(added + column->offset);
            const struct histogram *shared = column->type == TYPE_HISTOGRAM ? *cell : NULL;
            if (shared && (*cell = malloc(sizeof(*shared))))
                **cell = *shared;
            else if (shared)
                result = -ENOMEM;
        }
    }
    return result;
}

int profile_copy(const struct profile *profile, struct profile *copy)
{
    int result = 0;
    *copy = *profile;
    for (size_t i = 0; i < TEXT_COUNT; i++) {
        if (profile->texts[i] && !(copy->texts[i] = strdup(profile->texts[i])))
            result = -ENOMEM;
    }
    TABLE_EACH(table) {
        if (!table->columns)
            continue;
        *profile_rows(copy, table) = (struct rows){0};
        result =
            result ?: copy_rows(table, profile_rows(profile, table), profile_rows(copy, table));
    }
    return result;
}

static bool omit_from(struct profile *profile, enum cut cut)
{
    bool omitted = false;
    for (; !omitted && cut < CUT_NEVER; cut++) {
        TABLE_EACH(table) {
            omitted |= table->cut == cut && profile->measured[table->id];
            profile->measured[table->id] &= table->cut != cut;
        }
    }
    return omitted;
}

bool profile_omit_tables(struct profile *profile)
{
    return omit_from(profile, CUT_FIRST);
}

/* Another quarter of the rows, the oldest that have more, are left with their first columns. */
static bool narrow_history(history_rows *history)
{
    size_t left = history->count / 4;
    for (size_t row = 0; left > 0 && row < history->count; row++) {
        bool wide = false;
        for (size_t i = RECORDED_RESPONSE_TIME; i < RECORDED_COUNT; i++) {
            wide |= !isnan(history->items[row].values[i]);
            history->items[row].values[i] = UNMEASURED;
        }
        *history->items[row].diagnosis = '\0';
        left -= wide;
    }
    return left < history->count / 4;
}

bool profile_shorten(struct profile *profile)
{
    if (narrow_history(&profile->history))
        return true;
    bool shortened = false;
    TABLE_EACH(table) {
        if (table->cut != CUT_FIRST)
            continue;
        struct rows *rows = profile_rows(profile, table);
        size_t quarter = rows->count / 4;
        rows->count -= quarter;
        if (quarter && table->oldest_first)
            memmove(rows->items, rows->items + quarter * table->row_size,
                    rows->count * table->row_size);
        shortened |= quarter > 0;
    }
    return shortened || omit_from(profile, CUT_SECOND);
}

void profile_set_text(struct profile *profile, enum text text, const char *value)
{
    char *copy = value && *value ? strdup(value) : NULL;
    free(profile->texts[text]);
    profile->texts[text] = copy;
}

void profile_summarize_waits(struct profile *profile)
{
    static const enum figure shown[] = {FIGURE_LATENCY_P50_US, FIGURE_LATENCY_P90_US,
                                        FIGURE_LATENCY_P99_US, FIGURE_LATENCY_P999_US,
                                        FIGURE_LATENCY_MAX_US};
    double quantiles[COUNT_OF(shown)] = {0.5, 0.9, 0.99, 0.999, 1};
    const struct histogram *recent = &profile->recent_waits;
    double *figures = profile->figures.of;
    uint64_t count = histogram_quantiles_ns(recent, quantiles, COUNT_OF(shown));

    for (size_t i = 0; i < COUNT_OF(shown); i++)
        figures[shown[i]] = quantiles[i] / 1e3;
    figures[FIGURE_LATENCY] = count ? figures[FIGURE_LATENCY_P99_US] / 1e3 : 0;
    figures[FIGURE_LATENCY_COUNT] = (double)count;
    figures[FIGURE_LATENCY_MEAN_US] =
        count ? (double)recent->sum_ns / (double)count / 1e3 : UNMEASURED;
    figures[FIGURE_LATENCY_TOTAL_COUNT] = (double)histogram_count(&profile->total_waits);
    figures[FIGURE_LATENCY_TOTAL_US] = (double)profile->total_waits.sum_ns / 1e3;
    profile->measured[TABLE_WAITS] = true;
}

double timer_quantile_ms(const struct counter_row *timer, double quantile)
{
    if (timer->value == 1)
        return timer->sum_ms;
    double ns = timer->times ? histogram_quantile_ns(timer->times, quantile) : UNMEASURED;
    /* The last bucket has no end, so a time in it could be of any length. */
    return ns > histogram_upper_ns(HISTOGRAM_BUCKETS - 2) ? UNMEASURED : ns / NS_PER_MS;
}

bool profile_in_state(const struct profile *profile, const char *state)
{
    return profile->texts[TEXT_STATE] && strcmp(profile->texts[TEXT_STATE], state) == 0;
}
