/* Points in time, as people name them in at/. */
#pragma once

#include "profilefs/base/support.h"

struct moment {
    enum {
        MOMENT_DATED,
        MOMENT_LATEST, /* a time of day, which means the last that the clock showed */
        MOMENT_AGO,
    } kind;
    int64_t ms;      /* since 1970, or else ago */
    int64_t next_ms; /* for a time of day: when the clock will next show it */
};

/*
 * -ENOENT for text that names no time up to now, or two: a date whose hour the end of daylight
 * saving repeated. With no zone it is in this process's.
 */
int moment_parse(const char *text, int64_t now_ms, struct moment *moment);
