/* How the helpers are started, and what the worker and the sampler say to each other. */
#pragma once

#include "profilefs/probes/capture.h"

#define HELPER_PROGRAM "/proc/self/exe"
#define SAMPLER_NAME "profilefs-stacks"
#define PARSER_NAME "profilefs-parser"

/*
 * The sampler reads this from its standard input, and then one byte for each cut. The first cut
 * comes unasked. It answers each with no tree when it is made, and later with the slice before it.
 */
struct sampler_job {
    struct capture_loans loans;
    struct capture_scope scope;
};

struct sampler_answer {
    int result;
    struct error error;
    uint64_t tree_bytes; /* that follow */
};

/* None of the daemon's, which may hold secrets, but where its libraries are. */
struct helper_environment {
    char *variables[2];
};
struct helper_environment helper_environment(void);
