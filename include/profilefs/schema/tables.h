/* The rows of a profile's tables, and what general code needs to know of them, from all.def. */
#pragma once

#include "profilefs/schema/figures.h"
#include "profilefs/schema/histogram.h"
#include "profilefs/schema/subject.h"

#define COMMAND_SIZE 64 /* the kernel's name for a thread, not its command line */
#define COUNTER_NAME_SIZE 256
#define RULE_NAME_SIZE 48
#define USER_NAME_SIZE 40
#define ADDRESS_SIZE 56 /* as long as "[IPv6]:PORT" */
#define PEER_NAME_SIZE (NODE_NAME_SIZE + NAME_SIZE)
#define REST_NAME "(rest)" /* a last row, for all that had no room */

enum counter_kind {
    COUNTER_TOTAL,
    COUNTER_GAUGE,
    COUNTER_TIMER,
};

/* NOLINTBEGIN(bugprone-macro-parentheses): these are declarations */
enum recorded {
#define RECORDED(id, name, place, ...) RECORDED_##id = (place),
#include "profilefs/schema/all.def"
    RECORDED_COUNT = 0
#define RECORDED(...) +1
#include "profilefs/schema/all.def"
};

struct history_row {
    double time; /* seconds since 1970 */
    double values[RECORDED_COUNT];
    double seconds; /* that it covers, or 0 if that is not known, as on another node */
    char diagnosis[RULE_NAME_SIZE];
};

/* How a column of `history` combines. */
enum recorded_kind {
    KIND_LEVEL,    /* the mean over time, and the sum over nodes */
    KIND_RATE,     /* the same, and it is zero while the subject does not run */
    KIND_PEAK,     /* the highest over time, and the sum over nodes */
    KIND_QUANTILE, /* the highest over both */
};
#define NO_FIGURE FIGURE_COUNT

/* ROW(mount, ...) makes struct mount_row, and its TABLE makes the list type mount_rows. */
#define NUMBER(row, name, ...) double name;
#define STRING(row, name, size, ...) char name[size];
#define CELL(row, name, c_type, ...) c_type name;
#define ROW(row, ...)                                                                              \
    struct row##_row {                                                                             \
        __VA_ARGS__                                                                                \
    };
#define TABLE(id, member, row, ...) typedef LIST_OF(struct row##_row) row##_rows;
#include "profilefs/schema/all.def"
/* NOLINTEND(bugprone-macro-parentheses) */

enum column_role {
    IDENTIFIES = 1 << 0, /* names the row: in a metric's label, and in rules if there are `keys` */
    ORDERS = 1 << 1,     /* rows go by it, highest first */
    RANKS = 1 << 2,      /* rules see the row in which it is highest, as TABLE.COLUMN */

    /* When rows are folded into one. A cell with none of these roles is then unmeasured. */
    ADDS_UP = 1 << 3,
    GROUPS = 1 << 4, /* rows that differ in it stay apart */
    AVERAGES = 1 << 5,
    WEIGHS = 1 << 6, /* in those averages */
    KEEPS_HIGHEST = 1 << 7,
    KEEPS_LOWEST = 1 << 8,
};

struct column {
    const char *name; /* NULL ends a list of columns */
    size_t offset, size;
    enum value_type type;
    int decimals;
    int width; /* in plain text, at least; negative aligns to the left */
    unsigned roles;
    enum over_time over_time;
    struct metric metric;

    /* For a column of `history`. */
    enum figure figure;
    enum recorded_kind kind;
    double scale; /* it is stored as a whole number of 1/scale */
};
#define COLUMNS_MAX 32
#define ROW_SIZE_MAX 2048

/* By enum recorded. */
extern const struct column *const recorded_columns;

enum table_id {
#define TABLE(id, ...) TABLE_##id,
#define FIXED_TABLE TABLE
#include "profilefs/schema/all.def"
    TABLE_COUNT
};

/* The order in which tables give way when a profile is too large to store or send. */
enum cut {
    CUT_FIRST,
    CUT_SECOND,
    CUT_THIRD,
    CUT_NEVER,
};

struct table {
    const char *name;             /* in rules, the store and messages */
    const struct column *columns; /* NULL for a fixed table */
    size_t offset, row_size;      /* of its list in struct profile, and of an item in that */
    enum table_id id;
    enum source source;
    size_t rows_max;      /* stored or sent */
    size_t rows_recorded; /* for at/, if any */
    enum cut cut;
    enum merge merge;
    const char *keys;     /* the rows that rules may name, as TABLE.KEY.COLUMN */
    bool oldest_first;    /* so a cut takes the first rows, not the last */
    bool stored_apart;    /* from the profile of a finished run */
    bool ended_processes; /* its PIDs may be gone, so the TYPE_USER cell decides who sees a row */
};
extern const struct table schema_tables[TABLE_COUNT];

/* NOLINTBEGIN(bugprone-macro-parentheses): `item` is a name that is being declared */
#define TABLE_EACH(item)                                                                           \
    for (const struct table *item = schema_tables; item < schema_tables + TABLE_COUNT; item++)
#define COLUMN_EACH(item, table)                                                                   \
    for (const struct column *item = (table)->columns; item && item->name; item++)

/* What the list of any table looks like. */
struct __attribute__((may_alias)) rows {
    char *items;
    size_t count, capacity;
};
#define ROW_EACH(item, table, rows)                                                                \
    for (char *item = (rows)->items;                                                               \
         item && item < (rows)->items + (rows)->count * (table)->row_size;                         \
         item += (table)->row_size)
/* NOLINTEND(bugprone-macro-parentheses) */

/* The first such column, or NULL. */
const struct column *column_named(const struct table *table, const char *name);
const struct column *column_of_type(const struct table *table, enum value_type type);
const struct column *column_with_role(const struct table *table, enum column_role role);

/* UNMEASURED for a cell that holds no number. */
double cell_number(const struct column *column, const void *row);

/* Whether the table has cells that are AS_KEY, and these rows agree in them. */
bool rows_have_one_key(const struct table *table, const void *left, const void *right);

/* Appends a copy of `row`, which owns no histogram. Gives the copy, or NULL without memory. */
void *rows_add(const struct table *table, struct rows *rows, const void *row);

/* By the column that ORDERS, if there is one. A peer named REST_NAME stays last. */
void rows_sort(const struct table *table, struct rows *rows);

/* Folds `row` into `sum`, by the roles of the columns. Its texts stay as they are. */
void row_fold(const struct table *table, void *sum, const void *row);

/*
 * Folds together the rows of a group that have the same name in this column, and sorts what is
 * left. With `name`, only those that have that one.
 */
void rows_fold(const struct table *table, struct rows *rows, const struct column *column,
               const char *name);
