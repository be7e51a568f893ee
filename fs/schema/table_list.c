/* Expands the declarations of the tables. */
#include "profilefs/schema/profile.h"

#define AT(row, member) offsetof(struct row##_row, member), sizeof(((struct row##_row *)0)->member)

static const struct column history_columns[1 + RECORDED_COUNT + 2] = {
    {"time", AT(history, time), .decimals = POINT_IN_TIME, .width = -20},
#define RECORDED(id, name, place, ...)                                                             \
    [1 + (place)] = {name, AT(history, values[place]), .figure = __VA_ARGS__},
#include "profilefs/schema/all.def"
    [1 + RECORDED_COUNT] = {"diagnosis", AT(history, diagnosis), .type = TYPE_WORD},
};
const struct column *const recorded_columns = history_columns + 1;

/* NOLINTBEGIN(bugprone-sizeof-expression): a cell may be a pointer */
#define CELL(row, name, c_type, ...) {#name, AT(row, name), .type = __VA_ARGS__},
#define STRING CELL
#define NUMBER(row, name, ...) CELL(row, name, double, TYPE_NUMBER, __VA_ARGS__)
#define ROW(row, ...)                                                                              \
    static const struct column row##_columns[] = {__VA_ARGS__{0}};                                 \
    _Static_assert(COUNT_OF(row##_columns) <= COLUMNS_MAX, "too many columns");                    \
    _Static_assert(sizeof(struct row##_row) <= ROW_SIZE_MAX, "too large a row");
#include "profilefs/schema/all.def"
/* NOLINTEND(bugprone-sizeof-expression) */

const struct table schema_tables[TABLE_COUNT] = {
#define FIXED_TABLE(key, name, ...) {#name, .cut = CUT_NEVER, .id = TABLE_##key, __VA_ARGS__},
#define TABLE(id, member, row, ...)                                                                \
    {#member,    row##_columns, offsetof(struct profile, member), sizeof(struct row##_row),        \
     TABLE_##id, __VA_ARGS__},
#include "profilefs/schema/all.def"
};
