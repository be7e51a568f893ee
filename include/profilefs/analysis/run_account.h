/* What profilefs-run measures of a command by itself, as its parent, and tells the daemon. */
#pragma once

#include "profilefs/base/scan.h"
#include "profilefs/schema/profile.h"

#define READY_MAX 256

struct run_account {
    double wait_status, elapsed_ms;
    double user_us, system_us;
    double peak_bytes, major_faults;
    double read_bytes, write_bytes;
    double crowded_ms; /* in which a ready thread shared its CPU with another, summed over those */
    double others_ms;  /* of CPU time that other work had on its CPUs */
    double ready_ms[READY_MAX + 1]; /* in which so many threads ran, or were ready to */
};

/* Nothing is measured. */
struct run_account run_account_empty(void);

/* Lines of "KEY NUMBER" and "ready_ms THREADS NUMBER". */
void run_account_format(const struct run_account *account, struct buffer *out);
int run_account_parse_line(struct slice line, struct run_account *account);

/* Sets whatever a finished run's profile lacks. `whatif_cpus` needs its count of CPUs. */
void run_account_complete(const struct run_account *account, struct profile *profile);
