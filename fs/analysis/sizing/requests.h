/* The requests that would explain a server's steps. */
#pragma once

#include "profilefs/analysis/whatif_cpus.h"

struct request {
    double at_ms, work_ms;
};
typedef LIST_OF(struct request) requests;

/* The steps tell when work was done. Where it had to wait, they do not tell when it came. */
struct arrival_guess {
    double randomness; /* within a burst that a quota held: from 0, evenly, to 1, by chance */
    double earliness;  /* from 0, just in time, to 1, all at the start of their burst */
};

/*
 * Replaces the list, and stops after a burst that brings it to `enough`. Each has about `work_ms`,
 * and stands for `group` real ones.
 */
int requests_find(const demand_steps *steps, double work_ms, double group,
                  struct arrival_guess guess, size_t enough, requests *found);
