#include "rows.h"

#include <string.h>

static const char *const counter_kinds[] = {
    [COUNTER_TOTAL] = "total",
    [COUNTER_GAUGE] = "gauge",
    [COUNTER_TIMER] = "timer",
};

double number_from_json(const json_t *json, enum value_type type, int decimals)
{
    double number = codec_to_number(json);
    if (decimals == POINT_IN_TIME)
        return number >= 0 && number <= POINT_IN_TIME_MAX ? number : UNMEASURED;
    bool no_limit = json_is_string(json) && strcmp(json_string_value(json), "max") == 0;
    return no_limit && type == TYPE_LIMIT ? NO_LIMIT : number;
}

/* A name, or two with a slash between them. */
static void peer_from_json(const json_t *json, char *text, size_t size)
{
    codec_to_text(json, text, size);
    char *slash = strchr(text, '/');
    bool two = slash && text + strspn(text, ".") < slash && slash[1 + strspn(slash + 1, ".")];
    codec_to_name(json, text, size);
    if (two)
        *slash = '/';
}

void string_from_json(const json_t *json, enum value_type type, char *text, size_t size)
{
    if (type == TYPE_PEER)
        peer_from_json(json, text, size);
    else
        (type == TYPE_WORD || type >= TYPE_NAME ? codec_to_name : codec_to_text)(json, text, size);
}

static json_t *cell_to_json(const struct column *column, const char *row)
{
    const void *cell = row + column->offset;
    if (column->type >= TYPE_TEXT)
        return *(const char *)cell ? codec_from_text(cell) : json_null();
    switch (column->type) {
    case TYPE_LETTER:
        return codec_from_text((char[]){*(const char *)cell, '\0'});
    case TYPE_COUNTER_KIND:
        return json_string(counter_kinds[*(const enum counter_kind *)cell]);
    case TYPE_HISTOGRAM: {
        const struct histogram *histogram = *(struct histogram *const *)cell;
        return histogram ? histogram_to_json(histogram) : json_null();
    }
    default:
        return codec_from_number(cell_number(column, row));
    }
}

static enum counter_kind counter_kind_named(const char *name)
{
    for (size_t kind = 0; name && kind < COUNT_OF(counter_kinds); kind++) {
        if (strcmp(name, counter_kinds[kind]) == 0)
            return (enum counter_kind)kind;
    }
    return COUNTER_GAUGE;
}

static int new_histogram(const json_t *json, struct histogram **histogram)
{
    struct histogram read;
    if (histogram_from_json(json, &read) < 0)
        return 0;
    *histogram = malloc(sizeof(read));
    if (!*histogram)
        return -ENOMEM;
    **histogram = read;
    return 0;
}

static int cell_from_json(const struct column *column, const json_t *json, void *cell)
{
    double number = number_from_json(json, column->type, column->decimals);
    char letter[2];
    switch (column->type) {
    case TYPE_NUMBER:
    case TYPE_LIMIT:
        *(double *)cell = number;
        break;
    case TYPE_PID:
    case TYPE_USER:
        *(uint32_t *)cell = number >= 0 && number <= UINT32_MAX ? (uint32_t)number : 0;
        break;
    case TYPE_LETTER:
        codec_to_name(json, letter, sizeof(letter));
        *(char *)cell = (char)(letter[0] ? letter[0] : '?');
        break;
    case TYPE_COUNTER_KIND:
        *(enum counter_kind *)cell = counter_kind_named(json_string_value(json));
        break;
    case TYPE_HISTOGRAM:
        return json ? new_histogram(json, cell) : 0;
    default:
        string_from_json(json, column->type, cell, column->size);
    }
    return 0;
}

static json_t *table_to_json(const struct table *table, const struct rows *list)
{
    json_auto_t *names = json_array();
    json_auto_t *rows = json_array();
    int failed = 0;
    COLUMN_EACH(column, table)
        failed |= json_array_append_new(names, json_string(column->name));

    ROW_EACH(row, table, list) {
        if (json_array_size(rows) == table->rows_max)
            break;
        json_t *cells = json_array();
        COLUMN_EACH(column, table)
            failed |= json_array_append_new(cells, cell_to_json(column, row));
        /* A cell that is missing is unmeasured too. */
        while (json_is_null(json_array_get(cells, json_array_size(cells) - 1)))
            json_array_remove(cells, json_array_size(cells) - 1);
        failed |= json_array_append_new(rows, cells);
    }
    return failed ? NULL : json_pack("{sOsO}", "columns", names, "rows", rows);
}

int tables_to_json(const struct profile *profile, json_t *object)
{
    TABLE_EACH(table) {
        if (table->columns && profile->measured[table->id] &&
            json_object_set_new(object, table->name,
                                table_to_json(table, profile_rows(profile, table))) < 0)
            return -ENOMEM;
    }
    return 0;
}

/* Past the end of any row if the sender has no such column. */
static size_t position_of(const json_t *names, const char *wanted)
{
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (name && strcmp(name, wanted) == 0)
            return i;
    }
    return SIZE_MAX;
}

static int table_from_json(const struct table *table, const json_t *names, const json_t *rows,
                           struct rows *list)
{
    size_t positions[COLUMNS_MAX] = {0};
    COLUMN_EACH(column, table)
        positions[column - table->columns] = position_of(names, column->name);

    for (size_t i = 0; i < json_array_size(rows) && i < table->rows_max; i++) {
        const json_t *cells = json_array_get(rows, i);
        if (!json_is_array(cells))
            continue;
        char *row = list_add_item(&list->items, &list->count, &list->capacity, table->row_size);
        if (!row)
            return -ENOMEM;
        COLUMN_EACH(column, table) {
            const json_t *cell = json_array_get(cells, positions[column - table->columns]);
            int result = cell_from_json(column, cell, row + column->offset);
            if (result < 0)
                return result;
        }
    }
    return 0;
}

/* Whatever the sender said, each timer has a histogram and no other counter does. */
static int match_histograms_to_timers(counter_rows *counters)
{
    LIST_EACH(counter, counters) {
        if (counter->kind != COUNTER_TIMER) {
            free(counter->times);
            counter->times = NULL;
        } else if (!counter->times && !(counter->times = calloc(1, sizeof(*counter->times)))) {
            return -ENOMEM;
        }
    }
    return 0;
}

int tables_from_json(const json_t *object, struct profile *profile)
{
    TABLE_EACH(table) {
        const json_t *json = json_object_get(object, table->name);
        const json_t *names = json_object_get(json, "columns");
        const json_t *rows = json_object_get(json, "rows");
        if (!table->columns || !json_is_array(names) || !json_is_array(rows))
            continue;
        int result = table_from_json(table, names, rows, profile_rows(profile, table));
        if (result < 0)
            return result;
        profile->measured[table->id] = true;
    }
    return match_histograms_to_timers(&profile->counters);
}
