#include "profilefs/schema/tables.h"

#include <string.h>

const struct column *column_named(const struct table *table, const char *name)
{
    COLUMN_EACH(column, table) {
        if (strcmp(column->name, name) == 0)
            return column;
    }
    return NULL;
}

const struct column *column_of_type(const struct table *table, enum value_type type)
{
    COLUMN_EACH(column, table) {
        if (column->type == type)
            return column;
    }
    return NULL;
}

const struct column *column_with_role(const struct table *table, enum column_role role)
{
    COLUMN_EACH(column, table) {
        if (column->roles & role)
            return column;
    }
    return NULL;
}

double cell_number(const struct column *column, const void *row)
{
    const void *cell = (const char *)row + column->offset;
    switch (column->type) {
    case TYPE_NUMBER:
    case TYPE_LIMIT:
        return *(const double *)cell;
    case TYPE_PID:
    case TYPE_USER:
        return *(const uint32_t *)cell;
    default:
        return UNMEASURED;
    }
}

bool rows_have_one_key(const struct table *table, const void *left, const void *right)
{
    bool keyed = false;
    COLUMN_EACH(column, table) {
        if (column->over_time != AS_KEY)
            continue;
        const char *a = (const char *)left + column->offset;
        const char *b = (const char *)right + column->offset;
        if ((column->type >= TYPE_TEXT ? strcmp(a, b) : memcmp(a, b, column->size)) != 0)
            return false;
        keyed = true;
    }
    return keyed;
}

void *rows_add(const struct table *table, struct rows *rows, const void *row)
{
    void *copy = list_add_item(&rows->items, &rows->count, &rows->capacity, table->row_size);
    return copy ? memcpy(copy, row, table->row_size) : NULL;
}

struct order {
    const struct column *number, *peer;
};

static bool is_rest(const struct order *order, const char *row)
{
    return order->peer && strcmp(row + order->peer->offset, REST_NAME) == 0;
}

static int highest_first(const void *left, const void *right, void *context)
{
    const struct order *order = context;
    double a = fmax(cell_number(order->number, left), -INFINITY);
    double b = fmax(cell_number(order->number, right), -INFINITY);
    return COMPARE(is_rest(order, left), is_rest(order, right)) ?: COMPARE(b, a);
}

void rows_sort(const struct table *table, struct rows *rows)
{
    struct order order = {column_with_role(table, ORDERS), column_of_type(table, TYPE_PEER)};
    if (order.number && rows->count)
        qsort_r(rows->items, rows->count, table->row_size, highest_first, &order);
}

static double fold_cell(unsigned roles, double a, double b, double a_weight, double b_weight)
{
    if (roles & ADDS_UP)
        return a + b;
    if (roles & (KEEPS_HIGHEST | KEEPS_LOWEST))
        return roles & KEEPS_HIGHEST ? fmax(a, b) : fmin(a, b);
    if (a_weight == 0 || b_weight == 0)
        return a_weight == 0 ? b : a;
    return roles & AVERAGES ? (a * a_weight + b * b_weight) / (a_weight + b_weight) : UNMEASURED;
}

void row_fold(const struct table *table, void *sum, const void *row)
{
    const struct column *weight = column_with_role(table, WEIGHS);
    double sum_weight = weight ? cell_number(weight, sum) : 1;
    double row_weight = weight ? cell_number(weight, row) : 1;
    COLUMN_EACH(column, table) {
        if (column->type <= TYPE_LIMIT)
            *(double *)((char *)sum + column->offset) =
                fold_cell(column->roles, cell_number(column, sum), cell_number(column, row),
                          sum_weight, row_weight);
    }
}

static bool in_one_group(const struct table *table, const char *left, const char *right)
{
    COLUMN_EACH(column, table) {
        if (column->roles & GROUPS && strcmp(left + column->offset, right + column->offset) != 0)
            return false;
    }
    return true;
}

void rows_fold(const struct table *table, struct rows *rows, const struct column *column,
               const char *name)
{
    struct rows kept = {.items = rows->items};
    ROW_EACH(row, table, rows) {
        char *sum = NULL;
        if (!name || strcmp(row + column->offset, name) == 0) {
            ROW_EACH(earlier, table, &kept) {
                if (strcmp(earlier + column->offset, row + column->offset) == 0 &&
                    in_one_group(table, earlier, row))
                    sum = earlier;
            }
        }
        if (sum)
            row_fold(table, sum, row);
        else
            memmove(kept.items + kept.count++ * table->row_size, row, table->row_size);
    }
    rows->count = kept.count;
    rows_sort(table, rows);
}
