/*
 * A parser is a process that reads one tenant's file, with no privileges. Its standard input is a
 * socket, which brings a parser_job and then addresses, and takes a code_answer for each.
 */
#pragma once

#include "fs/stacks/parser/answer.h"

/* Descriptors that it is started with, both for paths only. */
#define PARSER_FILE_FD 3
#define PARSER_ROOT_FD 4 /* the root directory of the file's process */

/* No account has this ID. */
#define PARSER_USER ((uid_t)-2)

struct parser_job {
    bool is_perf_map;
    double modified; /* a binary's time of last change; one that differs is another program */
    double born;     /* a perf map's process; like that, in seconds since 1970 */
    double sampled;  /* and when the sampling began */
};

static inline double seconds_of(int64_t seconds, int64_t ns)
{
    return (double)seconds + (double)ns / NS_PER_SECOND;
}
