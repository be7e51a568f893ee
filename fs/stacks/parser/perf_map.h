/* The list of its compiled code that a runtime keeps in /tmp/perf-PID.map. */
#pragma once

#include "fs/stacks/parser/answer.h"

#define PERF_MAP_BYTES_MAX ((off_t)256 << 20)

/* The JVM writes its whole map when asked, and says nothing of the code that it then replaces. */
#define DUMP_AGE_MAX_SECONDS 60

/* All but the first three start as zeroes. */
struct perf_map {
    int file;
    double born, sampled; /* as in a parser_job */

    void *ranges;
    off_t size, used; /* of the file when it was last read, and of the whole lines in it */
    double modified;
    char tail[64]; /* of those lines */
    bool is_dump;
};

/* Reads what the file has gained first. `answer` starts as zeroes. */
void perf_map_look_up(struct perf_map *map, uint64_t address, struct code_answer *answer);
void perf_map_forget(struct perf_map *map);
