#include "profilefs/analysis/commands.h"

#include <string.h>

void command_add(struct command_row *sum, const struct command_row *row)
{
    if (sum->uid != row->uid)
        sum->uid = MANY_USERS;
    row_fold(&schema_tables[TABLE_COMMANDS], sum, row);
}

static bool is_rest(const struct command_row *row)
{
    return strcmp(row->command, REST_NAME) == 0;
}

static int by_name(const void *left, const void *right)
{
    const struct command_row *a = left, *b = right;
    return strcmp(a->command, b->command) ?: COMPARE(a->uid, b->uid);
}

static int busiest_first(const void *left, const void *right)
{
    const struct command_row *a = left, *b = right;
    return COMPARE(is_rest(a), is_rest(b))
               ?: COMPARE(fmax(b->cpu_ms, -1), fmax(a->cpu_ms, -1)) ?: by_name(a, b);
}

void commands_fold(command_rows *rows, bool by_user, size_t most)
{
    size_t kept = 0;
    LIST_SORT(rows, by_name);
    LIST_EACH(row, rows) {
        struct command_row *last = kept ? &rows->items[kept - 1] : NULL;
        if (last && strcmp(last->command, row->command) == 0 && (!by_user || last->uid == row->uid))
            command_add(last, row);
        else
            rows->items[kept++] = *row;
    }
    rows->count = kept;
    LIST_SORT(rows, busiest_first);
    if (kept <= most)
        return;
    for (size_t i = most; i < kept; i++)
        command_add(&rows->items[most - 1], &rows->items[i]);
    TEXT_COPY(rows->items[most - 1].command, REST_NAME);
    rows->count = most;
}

int commands_merge(const struct profile *from, size_t most, struct profile *to)
{
    to->measured[TABLE_COMMANDS] |= from->measured[TABLE_COMMANDS];
    LIST_EACH(row, &from->commands) {
        if (LIST_APPEND(&to->commands, *row) < 0)
            return -ENOMEM;
    }
    commands_fold(&to->commands, true, most);
    return 0;
}
