#include "profilefs/analysis/quota.h"

/* The kernel looks at a running thread's quota once a tick, so it overruns by half of one. */
#define OVERRUN_MS 2.0

/* A CPU keeps this much of its slice when it goes idle. */
#define KEPT_MS 1.0

#define NEGLIGIBLE_MS 1e-6

struct quota quota_make(double cpus, double period_ms)
{
    return (struct quota){.allowed_ms = cpus * period_ms, .period_ms = period_ms};
}

static bool is_spent(const struct quota *quota)
{
    return quota->used_ms >= quota->allowed_ms + OVERRUN_MS - NEGLIGIBLE_MS;
}

/* The timer that counts periods stops after one in which nothing was drawn. */
static void end_period(struct quota *quota)
{
    bool throttled = quota->used_ms > quota->allowed_ms + NEGLIGIBLE_MS;
    quota->periods += quota->drawn || quota->ticking || throttled;
    quota->throttled_periods += throttled;
    quota->ticking = quota->drawn || throttled;
    quota->drawn = throttled; /* to pay its debt, even if it has no more work */
    quota->used_ms = fmax(0, quota->used_ms - quota->allowed_ms);
    quota->into_ms = 0;
}

void quota_idle(struct quota *quota, double ms)
{
    while (quota->into_ms + ms >= quota->period_ms) {
        ms -= quota->period_ms - quota->into_ms;
        end_period(quota);
        if (!quota->ticking)
            ms = fmod(ms, quota->period_ms);
    }
    quota->into_ms += ms;
}

double quota_wait(struct quota *quota)
{
    double waited_ms = 0;
    while (is_spent(quota)) {
        waited_ms += quota->period_ms - quota->into_ms;
        end_period(quota);
    }
    quota->held_ms += waited_ms;
    return waited_ms;
}

double quota_run(struct quota *quota, double cpus, double ms)
{
    ms = fmin(ms, quota->period_ms - quota->into_ms);
    ms = fmin(ms, (quota->allowed_ms + OVERRUN_MS - quota->used_ms) / cpus);
    quota->used_ms += ms * cpus;
    quota->into_ms += ms;
    quota->unclaimed_ms -= ms * cpus;
    if (quota->unclaimed_ms < 0) {
        quota->unclaimed_ms = KEPT_MS;
        quota->drawn = true;
    }
    if (quota->into_ms >= quota->period_ms - NEGLIGIBLE_MS)
        end_period(quota);
    return ms;
}

void quota_work(struct quota *quota, double cpus, double ms)
{
    while (ms > NEGLIGIBLE_MS) {
        quota_wait(quota);
        ms -= quota_run(quota, cpus, ms);
    }
}

double quota_throttled_percent(const struct quota *quota)
{
    return quota->periods > 0 ? 100 * quota->throttled_periods / quota->periods : 0;
}
