/* The few numbers that say what one node gave to one run of a job, and what came of it. No I/O. */
#pragma once

#include "profilefs/base/scan.h"

/* The store and other nodes have these numbers. Those that end a run go from best to worst. */
enum outcome {
    OUTCOME_EXITED, /* nobody saw how */
    OUTCOME_COMPLETED,
    OUTCOME_INTERRUPTED,
    OUTCOME_TERMINATED,
    OUTCOME_FAILED,
    OUTCOME_KILLED,
    OUTCOME_OOM,
    OUTCOME_DOWN,
    OUTCOME_FROZEN,
    OUTCOME_RUNNING,
    OUTCOME_COUNT
};
extern const char *const outcome_names[OUTCOME_COUNT];

enum account_flag {
    ACCOUNT_BATCH = 1 << 0,
    ACCOUNT_SLURM = 1 << 1,      /* the job holds the node's CPUs even while nothing runs there */
    ACCOUNT_HAS_SCRIPT = 1 << 2, /* as in struct allocation */
    ACCOUNT_STAYS_HERE = 1 << 3,
};

/* Any but the first four may be UNMEASURED. */
struct account {
    enum outcome outcome;
    unsigned flags;
    double began_ms, elapsed_ms;
    double uid;
    double cpus; /* on average */
    double cpu_used_ms, cpu_wait_ms;
    double memory_bytes, peak_bytes;
    double claimed_nodes, claimed_cpus, claimed_memory_bytes; /* of the whole job */
    double array_job, array_task;
    double frozen_ms; /* in which it was suspended, and so held no CPU */
};

/* One that knows nothing yet. */
struct account account_new(void);

static inline double account_until_ms(const struct account *account)
{
    return account->began_ms + account->elapsed_ms;
}

/* As words. Later releases may add some, which are ignored. */
void account_write(const struct account *account, struct buffer *out);
bool account_parse(struct slice text, struct account *account);

/* A line of the account log. Its names are slices of that line. */
struct account_line {
    struct slice job;
    uint32_t run;          /* the low bits of the share's */
    struct slice rule;     /* the worst finding, if the job ran on this node alone */
    struct slice own_rule; /* and otherwise, when its efficiency cannot be judged here */
    double own_severity;
    struct account account;
};
void account_line_write(const struct account_line *entry, struct buffer *out);
bool account_line_parse(struct slice line, struct account_line *entry);
