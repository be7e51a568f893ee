/*
 * Asks parsers about the code in files, and remembers their answers. Each file has a parser of its
 * own, and nothing waits long for one, so a file that is malformed or endless harms no other.
 */
#pragma once

#include "fs/stacks/parser/job.h"

/* The root directory of some processes. */
struct code_root {
    int fd;
    unsigned failures; /* of parsers, for its files */
};

/* A binary or a perf map. It lasts as long as the sampler. */
struct code_file {
    int fd; /* for its path only; -1 while it has not been found */
    struct code_root *root;
    struct parser_job job;

    void *answers; /* a tree, by the addresses that each holds for */
    bool has_answered, has_failed;
    size_t kept_bytes, parked_bytes;

    pid_t parser; /* or 0 */
    int socket;
    uint64_t question, asked_ns; /* 0 unless it has yet to answer */
    uint64_t used_ns;
};

/* All zeroes has none. */
struct parsers {
    LIST_OF(struct code_file *) running;
    LIST_OF(struct code_file *) answered;
    size_t kept_bytes;
    uint64_t patience_ns; /* how much longer this round may wait for answers */
    uint64_t weighed_ns;
};

/*
 * NULL if the answer has yet to come. A file that has no parser gets an empty one. It is valid
 * until the next round, or parsers_forget.
 */
const struct code_answer *parsers_ask(struct parsers *parsers, struct code_file *file,
                                      uint64_t address);

/* Takes the answers that have come, and ends the parsers that are late or too large. */
void parsers_begin_round(struct parsers *parsers);

/* For a file that has changed. With `is_replaced`, its descriptor is a new one. */
void parsers_forget(struct parsers *parsers, struct code_file *file, bool is_replaced);

/* Ends them all, and returns when they are gone. */
void parsers_stop(struct parsers *parsers);
