/* A layout's text has a line for each slot, "n NAME DECIMALS" or "s NAME", and "t NAME" for a
 * table. */
#include "profilefs/schema/layout.h"

#include <string.h>

#define DECIMALS_MAX 9
#define BLOCKED_DECIMALS 3

static bool is_recorded(const struct field *field)
{
    return source_infos[field->source].recorded && field->over_time != AS_NOTHING;
}

static void describe_value(const char *name, enum value_type type, int decimals,
                           struct buffer *text)
{
    if (type >= TYPE_TEXT)
        buffer_printf(text, "s %s\n", name);
    else
        buffer_printf(text, "n %s %d\n", name, decimals);
}

static void describe_schema(struct buffer *text)
{
    for (size_t i = 0; i < TEXT_COUNT + FIGURE_COUNT; i++) {
        const struct field *field =
            i < TEXT_COUNT ? &text_fields[i] : &figure_fields[i - TEXT_COUNT];
        if (is_recorded(field))
            describe_value(field->name, field->type, field->decimals, text);
    }
    buffer_printf(text, "n blocked.window_ms %d\n", BLOCKED_DECIMALS);
    for (size_t i = 0; i < 2 * (size_t)STATE_COUNT; i++)
        buffer_printf(text, "n blocked.%s.%s %d\n", i < STATE_COUNT ? "recent_ms" : "total_ms",
                      thread_state_names[i % STATE_COUNT], BLOCKED_DECIMALS);
    TABLE_EACH(table) {
        if (!table->rows_recorded)
            continue;
        buffer_printf(text, "t %s\n", table->name);
        COLUMN_EACH(column, table) {
            if (column->over_time != AS_NOTHING)
                describe_value(column->name, column->type, column->decimals, text);
        }
    }
}

/* Its offset in a profile, or 0. */
static size_t find_number(const char *name)
{
    int figure = figure_find(name);
    if (figure >= 0)
        return offsetof(struct profile, figures) + (size_t)figure * sizeof(double);
    if (strcmp(name, "blocked.window_ms") == 0)
        return offsetof(struct profile, blocked.window_ms);
    for (size_t state = 0; state < STATE_COUNT; state++) {
        char recent[64], total[64];
        (void)snprintf(recent, sizeof(recent), "blocked.recent_ms.%s", thread_state_names[state]);
        (void)snprintf(total, sizeof(total), "blocked.total_ms.%s", thread_state_names[state]);
        if (strcmp(name, recent) == 0)
            return offsetof(struct profile, blocked.recent_ms) + state * sizeof(double);
        if (strcmp(name, total) == 0)
            return offsetof(struct profile, blocked.total_ms) + state * sizeof(double);
    }
    return 0;
}

static struct slot own_slot(const char *name, bool is_string)
{
    int text = is_string ? text_find(name) : -ENOENT;
    size_t offset = !is_string ? find_number(name)
                    : text < 0 ? 0
                               : offsetof(struct profile, texts) + (size_t)text * sizeof(char *);
    return (struct slot){is_string ? SLOT_TEXT : SLOT_NUMBER, (uint32_t)offset,
                         offset ? sizeof(double) : 0, 0};
}

static struct slot cell_slot(const struct table *table, const char *name, bool is_string)
{
    const struct column *column = table ? column_named(table, name) : NULL;
    struct slot slot = {.kind = is_string ? SLOT_STRING : SLOT_NUMBER};
    if (!column || (is_string ? column->type < TYPE_TEXT : column->type > TYPE_LETTER))
        return slot;
    if (column->type > TYPE_LIMIT && !is_string)
        slot.kind = column->type == TYPE_LETTER ? SLOT_LETTER : SLOT_ID;
    slot.offset = (uint32_t)column->offset;
    slot.size = (uint32_t)column->size;
    return slot;
}

static bool add_table(struct layout *layout, const char *name)
{
    if (layout->group_count == LAYOUT_GROUPS_MAX)
        return false;
    struct slot_group *group = &layout->groups[layout->group_count++];
    group->slots = &layout->slots[layout->slot_count];
    TABLE_EACH(table) {
        if (table->rows_recorded && strcmp(table->name, name) == 0)
            group->table = table;
    }
    return true;
}

static bool add_line(struct layout *layout, char *line)
{
    const char *kind = strsep(&line, " "), *name = strsep(&line, " ");
    if (name && strcmp(kind, "t") == 0)
        return add_table(layout, name);
    bool is_string = strcmp(kind, "s") == 0;
    long decimals = line ? strtol(line, NULL, 10) : 0;
    if (!name || (!is_string && strcmp(kind, "n") != 0) || decimals < POINT_IN_TIME ||
        decimals > DECIMALS_MAX || layout->slot_count == LAYOUT_SLOTS_MAX)
        return false;
    struct slot_group *group = &layout->groups[layout->group_count - 1];
    struct slot slot = group == layout->groups ? own_slot(name, is_string)
                                               : cell_slot(group->table, name, is_string);
    slot.scale = decimals == POINT_IN_TIME ? 0 : pow(10, (double)decimals);
    layout->slots[layout->slot_count++] = slot;
    group->count++;
    return true;
}

struct layout *layout_parse(const char *text, size_t length)
{
    CLEANUP(free_pointer) char *lines = length < LAYOUT_TEXT_SIZE ? strndup(text, length) : NULL;
    struct layout *layout = lines ? calloc(1, sizeof(*layout)) : NULL;
    if (!layout)
        return NULL;
    TEXT_COPY(layout->text, lines);
    layout->id = (int64_t)(hash_text(lines) >> 32);
    layout->groups[layout->group_count++].slots = layout->slots;
    for (char *rest = lines, *line; (line = strsep(&rest, "\n"));) {
        if (*line && !add_line(layout, line)) {
            free(layout);
            return NULL;
        }
    }
    return layout;
}

static const struct layout *own_layout;

static void make_own_layout(void)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    describe_schema(&text);
    own_layout = text.failed ? NULL : layout_parse(text.data, text.length);
}

const struct layout *layout_of_this_release(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_own_layout);
    return own_layout;
}

const char *layout_text(const struct layout *layout)
{
    return layout->text;
}

int64_t layout_id(const struct layout *layout)
{
    return layout->id;
}
