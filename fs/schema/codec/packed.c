/* A group of values is a bit for each that differs from the base, and then each such difference. */
#include "profilefs/schema/packed.h"

#include <string.h>
#include <sys/param.h>

#define WHOLE_MAX 0x1p61

/* A number that is not negative comes after these. */
enum {
    CODE_UNMEASURED,
    CODE_NO_LIMIT,
    CODE_ZERO
};

/* Without a scale it is a point in time, of which files show the whole seconds. */
static int64_t code_of(const struct slot *slot, const char *values)
{
    const void *value = values + slot->offset;
    if (slot->kind != SLOT_NUMBER)
        return slot->kind == SLOT_ID ? *(const uint32_t *)value : *(const unsigned char *)value;
    double number = *(const double *)value;
    double whole = slot->scale > 0 ? number * slot->scale + copysign(0.5, number) : number;
    if (!(fabs(whole) < WHOLE_MAX))
        return number == NO_LIMIT ? CODE_NO_LIMIT : CODE_UNMEASURED;
    return (int64_t)whole < 0 ? (int64_t)whole : (int64_t)whole + CODE_ZERO;
}

static void set_code(const struct slot *slot, char *values, int64_t code)
{
    void *value = values + slot->offset;
    if (slot->kind == SLOT_ID)
        *(uint32_t *)value = (uint32_t)code;
    else if (slot->kind == SLOT_LETTER)
        *(unsigned char *)value = (unsigned char)code;
    else if (code == CODE_UNMEASURED || code == CODE_NO_LIMIT)
        *(double *)value = code == CODE_NO_LIMIT ? NO_LIMIT : UNMEASURED;
    else
        *(double *)value = (double)(code < 0 ? code : code - CODE_ZERO) / MAX(slot->scale, 1);
}

static const char *string_of(const struct slot *slot, const char *values)
{
    const char *value = values + slot->offset;
    return slot->kind == SLOT_STRING ? value : *(const char *const *)value ?: "";
}

static bool pack_value(const struct slot *slot, const char *values, const char *base,
                       struct buffer *bytes)
{
    if (slot->kind >= SLOT_STRING) {
        const char *string = string_of(slot, values);
        bool differs = strcmp(string, string_of(slot, base)) != 0;
        if (differs)
            counted_append(bytes, string, strlen(string));
        return differs;
    }
    if (slot->kind == SLOT_NUMBER &&
        memcmp(values + slot->offset, base + slot->offset, sizeof(double)) == 0)
        return false;
    int64_t difference = code_of(slot, values) - code_of(slot, base);
    if (difference)
        number_append(bytes, difference);
    return difference;
}

static void pack_group(const struct slot_group *group, const void *values, const void *base,
                       struct buffer *bytes)
{
    static const char no_bits[LAYOUT_SLOTS_MAX / 8];
    size_t bits_at = bytes->length;
    buffer_append(bytes, no_bits, howmany(group->count, 8));
    for (size_t i = 0; i < group->count; i++) {
        if (pack_value(&group->slots[i], values, base, bytes) && !bytes->failed)
            ((unsigned char *)bytes->data)[bits_at + i / 8] |= (unsigned char)(1U << i % 8);
    }
}

static int unpack_value(const struct slot *slot, struct byte_reader *bytes, char *values)
{
    int64_t difference = 0;
    struct byte_reader string;
    if (slot->kind < SLOT_STRING ? !wide_number_next(bytes, &difference)
                                 : !counted_next(bytes, &string))
        return -EBADMSG;
    if (!slot->size)
        return 0;
    char *value = values + slot->offset;
    if (slot->kind < SLOT_STRING) {
        set_code(slot, values, (int64_t)((uint64_t)code_of(slot, values) + (uint64_t)difference));
    } else if (slot->kind == SLOT_STRING) {
        size_t length = MIN(bytes_left(string), slot->size - 1);
        memcpy(value, string.next, length);
        value[length] = '\0';
    } else {
        char **text = (char **)value;
        free_pointer(text);
        *text = bytes_left(string) ? strndup((const char *)string.next, bytes_left(string)) : NULL;
        return *text || !bytes_left(string) ? 0 : -ENOMEM;
    }
    return 0;
}

/* `values` are those of the base at first. */
static int unpack_group(const struct slot_group *group, struct byte_reader *bytes, void *values)
{
    const unsigned char *bits = bytes->next;
    if (bytes_left(*bytes) < howmany(group->count, 8))
        return -EBADMSG;
    bytes->next += howmany(group->count, 8);
    int result = 0;
    for (size_t first = 0; first < group->count; first += 8) {
        for (unsigned left = bits[first / 8]; result == 0 && left; left &= left - 1) {
            size_t i = first + (size_t)__builtin_ctz(left);
            result = i < group->count ? unpack_value(&group->slots[i], bytes, values) : -EBADMSG;
        }
    }
    return result;
}

struct any_row {
    _Alignas(double) char cells[ROW_SIZE_MAX];
};

static void *clear_row(const struct table *table, struct any_row *row)
{
    memset(row, 0, table->row_size);
    COLUMN_EACH(column, table) {
        if (column->type <= TYPE_LIMIT)
            *(double *)(row->cells + column->offset) = UNMEASURED;
    }
    return row;
}

/* One more than the number of rows, or 0; then for each, which row is its base, from 1, or 0. */
static void pack_table(const struct slot_group *group, const struct profile *profile,
                       const struct profile *base, struct buffer *bytes)
{
    const struct table *table = group->table;
    const struct rows *rows = profile_rows(profile, table), *earlier = profile_rows(base, table);
    size_t count = profile->measured[table->id] ? MIN(rows->count, table->rows_recorded) : 0;
    number_append(bytes, profile->measured[table->id] ? (int64_t)count + 1 : 0);
    for (size_t i = 0, first = table->oldest_first ? rows->count - count : 0; i < count; i++) {
        const char *row = rows->items + (first + i) * table->row_size;
        size_t like = earlier->count;
        while (like &&
               !rows_have_one_key(table, row, earlier->items + (like - 1) * table->row_size))
            like--;
        struct any_row blank;
        number_append(bytes, (int64_t)like);
        pack_group(group, row,
                   like ? earlier->items + (like - 1) * table->row_size : clear_row(table, &blank),
                   bytes);
    }
}

static int unpack_row(const struct slot_group *group, struct byte_reader *bytes,
                      const struct profile *base, struct profile *profile)
{
    const struct table *table = group->table;
    int64_t like = 0;
    if (!number_next(bytes, &like) || like < 0)
        return -EBADMSG;
    struct any_row blank;
    if (!table)
        return unpack_group(group, bytes, &blank);
    const struct rows *earlier = profile_rows(base, table);
    struct rows *rows = profile_rows(profile, table);
    if ((size_t)like > earlier->count || rows->count == table->rows_max)
        return -EBADMSG;
    void *row = rows_add(table, rows,
                         like ? earlier->items + (size_t)(like - 1) * table->row_size
                              : clear_row(table, &blank));
    return row ? unpack_group(group, bytes, row) : -ENOMEM;
}

static int unpack_table(const struct slot_group *group, struct byte_reader *bytes,
                        const struct profile *base, struct profile *profile)
{
    int64_t count = 0;
    int result = number_next(bytes, &count) ? 0 : -EBADMSG;
    if (group->table)
        profile->measured[group->table->id] = count > 0;
    for (; result == 0 && count > 1; count--)
        result = unpack_row(group, bytes, base, profile);
    return result;
}

void profile_pack(const struct profile *profile, const struct profile *base, struct buffer *bytes)
{
    const struct layout *layout = layout_of_this_release();
    struct profile blank;
    if (!base)
        profile_init(&blank, profile->kind);
    bytes->failed |= !layout;
    if (layout)
        pack_group(layout->groups, profile, base ?: &blank, bytes);
    for (size_t i = 1; layout && i < layout->group_count; i++)
        pack_table(&layout->groups[i], profile, base ?: &blank, bytes);
}

int profile_unpack(const struct layout *layout, struct byte_reader bytes,
                   const struct profile *base, struct profile *profile)
{
    static const struct profile no_rows;
    if (base) {
        profile->figures = base->figures;
        profile->blocked = base->blocked;
        for (enum text text = 0; text < TEXT_COUNT; text++)
            profile_set_text(profile, text, base->texts[text]);
    }
    int result = unpack_group(layout->groups, &bytes, profile);
    for (size_t i = 1; result == 0 && i < layout->group_count; i++)
        result = unpack_table(&layout->groups[i], &bytes, base ?: &no_rows, profile);

    const struct blocked_times *times = &profile->blocked;
    for (size_t state = 0; state < STATE_COUNT; state++)
        profile->measured[TABLE_BLOCKED] |=
            !isnan(times->recent_ms[state]) || !isnan(times->total_ms[state]);
    return result;
}
