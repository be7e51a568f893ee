#include "fs/record/sizing/memory_watch.h"

#define NEARLY_FULL 0.9
#define THRASHING 0.01 /* of its limit, read again each second */

/* Of the last windows, so many have had a rise, which add up to so much and to such a share. */
#define GROWTH_WINDOWS 16
#define GROWTH_RISES 4
#define GROWTH_BYTES BYTES_PER_MB
#define GROWTH_SHARE 0.01

struct memory_watch memory_watch_make(bool new_cgroup, uint64_t now_ns)
{
    double count = new_cgroup ? 0 : UNMEASURED;
    return (struct memory_watch){count, count, count, .read_ns = now_ns};
}

static double advance(double *last, double now)
{
    double rise = now - *last;
    *last = isnan(now) ? *last : now;
    return rise;
}

double memory_limit_of(const struct figures *figures)
{
    return fmin(figures->of[FIGURE_MEMORY_LIMIT_BYTES], figures->of[FIGURE_MEMORY_HIGH_BYTES]);
}

double memory_watch_need(struct memory_watch *watch, const struct figures *figures)
{
    const double *of = figures->of;
    double bytes = of[FIGURE_MEMORY_WORKING_SET_BYTES];
    double inactive_bytes = of[FIGURE_MEMORY_USAGE_BYTES] - bytes;
    if (isnan(bytes))
        return UNMEASURED;

    /* A mapped page stays inactive, however much it is used, until memory is short. */
    watch->besides_bytes = fmin(inactive_bytes, fmax(0, of[FIGURE_MEMORY_FILE_MAPPED_BYTES])) +
                           fmax(0, of[FIGURE_MEMORY_SWAP_BYTES]);
    if (advance(&watch->peak_bytes, of[FIGURE_MEMORY_PEAK_BYTES]) > 0)
        bytes = fmax(bytes, watch->peak_bytes - inactive_bytes);
    return bytes + watch->besides_bytes;
}

bool memory_watch_starved(struct memory_watch *watch, const struct figures *figures,
                          uint64_t now_ns)
{
    const double *of = figures->of;
    double seconds = fmax(1, ((double)now_ns - (double)watch->read_ns) / NS_PER_SECOND);
    double limit = memory_limit_of(figures);
    bool killed = advance(&watch->oom_kills, of[FIGURE_MEMORY_OOM_KILLS]) > 0;
    if (isnan(of[FIGURE_MEMORY_OOM_KILLS])) /* its cgroup has gone */
        killed = of[FIGURE_MEMORY_LAST_OOM_KILL] >= floor(unix_seconds_at(watch->read_ns));
    double refault_bytes = advance(&watch->refault_bytes, of[FIGURE_MEMORY_REFAULT_BYTES]);
    watch->read_ns = now_ns;
    return killed || (of[FIGURE_MEMORY_USAGE_BYTES] >= NEARLY_FULL * limit &&
                      refault_bytes > THRASHING * limit * seconds);
}

void memory_watch_note_highest(struct memory_watch *watch, double bytes)
{
    double rise = watch->highest_bytes > 0 ? fmax(0, bytes - watch->highest_bytes) : 0;
    watch->highest_bytes = bytes;
    watch->rises = (uint16_t)(watch->rises << 1 | (rise > 0));

    /* One leap, such as its start, is no growth. */
    rise = fmin(rise, fmax(GROWTH_BYTES, GROWTH_SHARE * bytes) / 2);
    watch->risen_bytes += (float)rise - watch->risen_bytes / GROWTH_WINDOWS;
}

bool memory_watch_is_growing(const struct memory_watch *watch)
{
    return __builtin_popcount(watch->rises) >= GROWTH_RISES &&
           watch->risen_bytes > fmax(GROWTH_BYTES, GROWTH_SHARE * watch->highest_bytes);
}
