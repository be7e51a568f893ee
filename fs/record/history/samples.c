#include "fs/record/history/samples.h"

#include "fs/record/store/clock.h"

#define FIELDS (1 + RECORDED_COUNT)
#define VALUE_MAX (INT64_C(1) << 50)

/* Store format 1 had these, and counts them from 0. A row without a later one has it unmeasured. */
#define FIRST_COLUMNS 4

#define NUMBER_BITS 56 /* so that no sum of a few numbers overflows */
_Static_assert(FIELDS <= NUMBER_BITS, "each field needs a bit");

struct sample_cursor sample_cursor_at(int64_t time)
{
    struct sample_cursor cursor = {.last.time = time};
    for (size_t i = FIRST_COLUMNS; i < RECORDED_COUNT; i++)
        cursor.last.values[i] = SAMPLE_UNMEASURED;
    return cursor;
}

struct sample sample_of(int64_t time, const struct figures *figures)
{
    struct sample sample = {.time = time};
    for (size_t i = 0; i < RECORDED_COUNT; i++) {
        double value = figures->of[recorded_columns[i].figure] * recorded_columns[i].scale;
        sample.values[i] = value >= 0 && value < VALUE_MAX ? llrint(value) : SAMPLE_UNMEASURED;
    }
    return sample;
}

double sample_value(const struct sample *sample, size_t column)
{
    double value = (double)sample->values[column];
    return value < 0 ? UNMEASURED : value / recorded_columns[column].scale;
}

static void leb128_append(struct buffer *bytes, uint64_t number)
{
    unsigned char encoded[10];
    size_t length = 0;
    for (; number >= 0x80; number >>= 7)
        encoded[length++] = (unsigned char)(number | 0x80);
    encoded[length++] = (unsigned char)number;
    buffer_append(bytes, encoded, length);
}

void number_append(struct buffer *bytes, int64_t number)
{
    leb128_append(bytes, number < 0 ? ~((uint64_t)number << 1) : (uint64_t)number << 1);
}

struct byte_reader byte_reader_of(const void *bytes, size_t length)
{
    const unsigned char *first = bytes;
    return (struct byte_reader){first, length ? first + length : first};
}

static bool leb128_next(struct byte_reader *reader, uint64_t *number)
{
    *number = 0;
    for (unsigned shift = 0; shift < NUMBER_BITS && reader->next != reader->end; shift += 7) {
        unsigned char byte = *reader->next++;
        *number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

bool number_next(struct byte_reader *reader, int64_t *number)
{
    uint64_t zigzag;
    if (!leb128_next(reader, &zigzag))
        return false;
    *number = zigzag & 1 ? -(int64_t)(zigzag >> 1) - 1 : (int64_t)(zigzag >> 1);
    return true;
}

void samples_append(struct buffer *bytes, struct sample_cursor *cursor, const struct sample *sample)
{
    int64_t step = sample->time - cursor->last.time;
    int64_t differences[FIELDS] = {step - cursor->step};
    for (size_t i = 0; i < RECORDED_COUNT; i++)
        differences[1 + i] = sample->values[i] - cursor->last.values[i];

    uint64_t changed = 0;
    for (unsigned i = 0; i < FIELDS; i++)
        changed |= (uint64_t)(differences[i] != 0) << i;
    leb128_append(bytes, changed);
    for (unsigned i = 0; i < FIELDS; i++) {
        if (differences[i])
            number_append(bytes, differences[i]);
    }
    *cursor = (struct sample_cursor){*sample, step};
}

static bool is_sane(int64_t value)
{
    return value >= SAMPLE_UNMEASURED && value <= VALUE_MAX;
}

bool samples_next(struct byte_reader *reader, struct sample_cursor *cursor)
{
    uint64_t changed;
    if (!is_sane(cursor->last.time) || !leb128_next(reader, &changed))
        return false;

    /* A later version may have written more columns. */
    int64_t differences[NUMBER_BITS] = {0};
    for (unsigned i = 0; changed >> i; i++) {
        if (changed >> i & 1 && !number_next(reader, &differences[i]))
            return false;
    }
    cursor->step += differences[0];
    cursor->last.time += cursor->step;
    bool sane = cursor->step >= 0 && is_sane(cursor->last.time);
    for (size_t i = 0; i < RECORDED_COUNT; i++) {
        cursor->last.values[i] += differences[1 + i];
        sane &= is_sane(cursor->last.values[i]);
    }
    return sane;
}

static struct sample summarize(const struct minute *minute)
{
    struct sample sample = {.time = minute->time};
    for (size_t i = 0; i < RECORDED_COUNT; i++) {
        unsigned divisor = recorded_columns[i].highest ? 1 : minute->counts[i];
        sample.values[i] =
            minute->counts[i] ? llrint(minute->values[i] / divisor) : SAMPLE_UNMEASURED;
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
    minute->rows++;
    for (size_t i = 0; i < RECORDED_COUNT; i++) {
        double value = (double)sample->values[i];
        if (value < 0)
            continue;
        minute->values[i] = recorded_columns[i].highest ? fmax(minute->values[i], value)
                                                        : minute->values[i] + value;
        minute->counts[i]++;
    }
    return finishes;
}
