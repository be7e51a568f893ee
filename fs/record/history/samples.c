#include "fs/record/history/samples.h"

#include <sys/param.h>

#include "fs/record/store/clock.h"

/* Stored memory is whole MB, as store format 1 had it, and a later field has the rest. */
enum field_index {
    FIELD_STEP,
    FIELD_COLUMNS, /* the first five */
    FIELD_MEMORY_REST = FIELD_COLUMNS + 5,
    FIELD_SPAN, /* twice the seconds, and one more if it is partial */
    FIELD_RULE = RECORDED_SEVERITY + 4,
    FIELDS = RECORDED_COUNT + 4
};

#define MEMORY_SCALE 1000
#define VALUE_MAX (INT64_C(1) << 50)

/* Store format 1 had these, and counts them from 0. A row without a later one has it unmeasured. */
#define FIRST_COLUMNS 4

_Static_assert(FIELDS <= NUMBER_BITS, "each field needs a bit");

struct sample_cursor sample_cursor_at(int64_t time)
{
    struct sample_cursor cursor = {.last.time = time};
    for (size_t i = FIRST_COLUMNS; i < RECORDED_COUNT; i++)
        cursor.last.values[i] = SAMPLE_UNMEASURED;
    return cursor;
}

struct sample sample_of(int64_t time, const double values[RECORDED_COUNT])
{
    struct sample sample = {.time = time};
    for (size_t i = 0; i < RECORDED_COUNT; i++) {
        double value = values[i] * recorded_columns[i].scale;
        sample.values[i] = value >= 0 && value < VALUE_MAX ? llrint(value) : SAMPLE_UNMEASURED;
    }
    return sample;
}

double sample_value(const struct sample *sample, size_t column)
{
    double value = (double)sample->values[column];
    return value < 0 ? UNMEASURED : value / recorded_columns[column].scale;
}

static size_t field_of(size_t column)
{
    if (FIELD_COLUMNS + column < FIELD_MEMORY_REST)
        return FIELD_COLUMNS + column;
    return column + 3 < FIELD_RULE ? column + 3 : column + 4;
}

static void split_into_fields(const struct sample_cursor *row, int64_t fields[FIELDS])
{
    fields[FIELD_STEP] = row->step;
    for (size_t i = 0; i < RECORDED_COUNT; i++)
        fields[field_of(i)] = row->last.values[i];
    int64_t *memory = &fields[field_of(RECORDED_MEMORY_MB)];
    int64_t whole = *memory < 0 ? SAMPLE_UNMEASURED : (*memory + MEMORY_SCALE / 2) / MEMORY_SCALE;
    fields[FIELD_MEMORY_REST] = *memory < 0 ? 0 : *memory - whole * MEMORY_SCALE;
    *memory = whole;
    fields[FIELD_SPAN] = 2 * row->last.seconds + row->last.partial;
    fields[FIELD_RULE] = row->last.rule;
}

void samples_append(struct buffer *bytes, struct sample_cursor *cursor, const struct sample *sample)
{
    int64_t before[FIELDS], differences[FIELDS];
    split_into_fields(cursor, before);
    *cursor = (struct sample_cursor){*sample, sample->time - cursor->last.time};
    split_into_fields(cursor, differences);
    for (size_t i = 0; i < FIELDS; i++)
        differences[i] -= before[i];

    uint64_t changed = 0;
    for (unsigned i = 0; i < FIELDS; i++)
        changed |= (uint64_t)(differences[i] != 0) << i;
    leb128_append(bytes, changed);
    for (unsigned i = 0; i < FIELDS; i++) {
        if (differences[i])
            number_append(bytes, differences[i]);
    }
}

static bool is_sane(int64_t value)
{
    return value >= SAMPLE_UNMEASURED && value <= VALUE_MAX;
}

/* False if they make no sense. */
static bool join_fields(const int64_t fields[FIELDS], struct sample_cursor *row)
{
    row->step = fields[FIELD_STEP];
    row->last.time += row->step;
    row->last.seconds = fields[FIELD_SPAN] / 2;
    row->last.partial = fields[FIELD_SPAN] % 2;
    row->last.rule = fields[FIELD_RULE];
    for (size_t i = 0; i < RECORDED_COUNT; i++)
        row->last.values[i] = fields[field_of(i)];
    int64_t *memory = &row->last.values[RECORDED_MEMORY_MB];
    if (*memory >= 0 && is_sane(*memory))
        *memory = *memory * MEMORY_SCALE + fields[FIELD_MEMORY_REST];

    bool sane = row->step >= 0 && is_sane(row->last.time) && fields[FIELD_SPAN] >= 0 &&
                fields[FIELD_SPAN] <= INT32_MAX && is_sane(row->last.rule);
    for (size_t i = 0; i < RECORDED_COUNT; i++)
        sane &= is_sane(row->last.values[i]);
    return sane;
}

bool samples_next(struct byte_reader *reader, struct sample_cursor *cursor)
{
    uint64_t changed;
    if (!is_sane(cursor->last.time) || !leb128_next(reader, NUMBER_BITS, &changed))
        return false;

    /* A later version may have written more columns. */
    int64_t fields[NUMBER_BITS] = {0};
    split_into_fields(cursor, fields);
    for (unsigned i = 0; changed >> i; i++) {
        int64_t difference = 0;
        if (changed >> i & 1 && !number_next(reader, &difference))
            return false;
        fields[i] += difference;
    }
    return join_fields(fields, cursor);
}

static bool keeps_highest(size_t column)
{
    return recorded_columns[column].kind == KIND_PEAK ||
           recorded_columns[column].kind == KIND_QUANTILE;
}

static struct sample summarize(const struct minute *minute)
{
    /* Elsewhere a window with no row is one in which no daemon ran, and nothing is known of it. */
    int64_t idle = 0;
    if (minute->partial && minute->window && minute->seconds < MINUTE)
        idle = (MINUTE - minute->seconds) / minute->window * minute->window;

    struct sample sample = {
        .time = minute->time, .rule = minute->rule, .seconds = minute->seconds + idle};
    for (size_t i = 0; i < RECORDED_COUNT; i++) {
        double weight = minute->weights[i];
        double divisor = keeps_highest(i)                        ? 1
                         : recorded_columns[i].kind == KIND_RATE ? weight + (double)idle
                                                                 : weight;
        sample.values[i] = weight > 0 ? llrint(minute->values[i] / divisor) : SAMPLE_UNMEASURED;
    }
    return sample;
}

bool minute_add(struct minute *minute, const struct sample *sample, struct sample *finished)
{
    int64_t time = sample ? sample->time - sample->time % MINUTE : 0;
    bool finishes = minute->rows && (!sample || time != minute->time);
    if (finishes) {
        *finished = summarize(minute);
        *minute = (struct minute){0};
    }
    if (!sample)
        return finishes;

    minute->time = time;
    minute->window = minute->rows++ ? MIN(minute->window, sample->seconds) : sample->seconds;
    minute->seconds += sample->seconds;
    minute->partial |= sample->partial;
    if ((double)sample->values[RECORDED_SEVERITY] > minute->values[RECORDED_SEVERITY])
        minute->rule = sample->rule;
    double weight = (double)MAX(sample->seconds, 1);
    for (size_t i = 0; i < RECORDED_COUNT; i++) {
        double value = (double)sample->values[i];
        if (value < 0)
            continue;
        minute->values[i] =
            keeps_highest(i) ? fmax(minute->values[i], value) : minute->values[i] + value * weight;
        minute->weights[i] += weight;
    }
    return finishes;
}
