/* Parses StatsD lines, with DogStatsD's additions: NAME:VALUE[:VALUE...]|TYPE[|@RATE][|#TAGS]. */
#pragma once

#include "profilefs/schema/profile.h"

#define STATSD_LINE_MAX 1024 /* without its line ending */

struct statsd_sample {
    char name[COUNTER_NAME_SIZE];
    enum counter_kind kind;
    double value;
    double weight; /* how many events it stands for: 1 over the sample rate */
    bool relative; /* a gauge's value has a sign, and so is a change */
};

typedef int statsd_visitor(const struct statsd_sample *sample, void *context);

/*
 * Visits each sample in turn. It stops at the first bad line with -EINVAL, or at the first result
 * other than 0. The last line needs no newline, and empty lines are skipped.
 */
int statsd_parse(const char *lines, size_t length, statsd_visitor *visit, void *context);
