/* Finds a container's need for memory in its figures, from one reading to the next. */
#pragma once

#include "profilefs/schema/figures.h"

struct memory_watch {
    double peak_bytes, oom_kills, refault_bytes; /* the kernel's counts at the last reading */
    double besides_bytes;                        /* what it needed then beyond its working set */
    uint64_t read_ns;

    double highest_bytes; /* at the end of the last window, or 0 */
    float risen_bytes;    /* how far that has lately risen */
    uint16_t rises;       /* a bit for each of the last windows in which it did */
};

/* Unless it is a `new_cgroup`, what it has counted so far may be of any time, and is passed over.
 */
struct memory_watch memory_watch_make(bool new_cgroup, uint64_t now_ns);

/* The most that it has held since the last call, as far as these figures tell; or UNMEASURED. */
double memory_watch_need(struct memory_watch *watch, const struct figures *figures);

/* Whether it has lost a process, or much of its pages, for lack of memory since the last call. */
bool memory_watch_starved(struct memory_watch *watch, const struct figures *figures,
                          uint64_t now_ns);

/* After each window, with the most that it has ever held. */
void memory_watch_note_highest(struct memory_watch *watch, double bytes);

/* Whether that keeps rising, so fast that it will soon be past any limit that it suggests. */
bool memory_watch_is_growing(const struct memory_watch *watch);

/* The lower of its two. */
double memory_limit_of(const struct figures *figures);
