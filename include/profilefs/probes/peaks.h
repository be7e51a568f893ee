/* The highest memory use between two readings, from BPF programs. Any thread may call. */
#pragma once

#include "profilefs/probes/cgroup.h"

struct peaks;

/* The programs run on for the next worker, until peaks_discard. */
int peaks_open(struct peaks **peaks, struct error *error);
void peaks_close(struct peaks *peaks);
void peaks_discard(void);

/* What tells a cgroup's peak from others, even once it is removed; 0 if it counts no memory. */
uint64_t peaks_key(const struct cgroup *cgroup);

/* In bytes. Either is UNMEASURED if it could not be read. */
struct memory_level {
    double working_set, inactive_file;
};

/*
 * Each gives the highest working set since it was last called, in bytes, and begins anew.
 * `then` and `now` are from the two ends of that time.
 */
double peaks_take(struct peaks *peaks, uint64_t key, struct memory_level then,
                  struct memory_level now);
double peaks_take_node(struct peaks *peaks, struct memory_level then, struct memory_level now);

/* The same for a cgroup without beginning anew, and the highest use with all cache. */
struct memory_peak {
    double working_set, usage;
};
struct memory_peak peaks_look(const struct peaks *peaks, uint64_t key, struct memory_level then,
                              struct memory_level now);

/*
 * Once a window, before the peaks are taken. It forgets those that nobody takes: of cgroups that
 * are gone or not listed. These two need the caller's lock.
 */
void peaks_survey(struct peaks *peaks, uint64_t window_ns);

/* Whether that found nothing for peaks_take to take, which saves its system call. */
bool peaks_was_untouched(const struct peaks *peaks, uint64_t key);
