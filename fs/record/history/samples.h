/*
 * Rows of history in a few bytes each, as they are in memory and in the store. A row is a LEB128
 * number with a bit for each field that differs from the row before, then each such difference as
 * a zigzag LEB128 number. profilefs-store(5) lists the fields.
 */
#pragma once

#include "profilefs/base/bytes.h"
#include "profilefs/schema/profile.h"

#define SAMPLE_UNMEASURED (-1)

struct sample {
    int64_t time; /* on the store's clock */
    int64_t values[RECORDED_COUNT];
    int64_t seconds; /* that it covers; 0 in rows that were stored without */
    bool partial;    /* a run began or ended in it, so windows beside it with no row were idle */
    int64_t rule;    /* that of the worst finding, as in rule_names.h, or 0 */
};

struct sample sample_of(int64_t time, const double values[RECORDED_COUNT]);
double sample_value(const struct sample *sample, size_t column);

/* Where writing or reading has got to. */
struct sample_cursor {
    struct sample last;
    int64_t step;
};

/* Before the first row, with `time` as the time that rows count from. */
struct sample_cursor sample_cursor_at(int64_t time);

void samples_append(struct buffer *bytes, struct sample_cursor *cursor,
                    const struct sample *sample);

/* Reads a row into `cursor->last`. False at the end, or where the bytes make no sense. */
bool samples_next(struct byte_reader *reader, struct sample_cursor *cursor);

/* Gathers the rows of one minute: the mean of each column, or its highest. */
struct minute {
    int64_t time;
    unsigned rows;
    int64_t seconds, window; /* that its rows cover, and the least that one does */
    bool partial;
    int64_t rule;
    double values[RECORDED_COUNT], weights[RECORDED_COUNT];
};

/* True, and the minute so far is in `finished`, if `sample` is in another or is NULL. */
bool minute_add(struct minute *minute, const struct sample *sample, struct sample *finished);
