/* The kernel's CPU quota, as a replay meets it. */
#pragma once

#include "profilefs/base/support.h"

/* The period of every runtime's limit, unless it is told otherwise. */
#define PERIOD_MS 100.0

struct quota {
    double allowed_ms, period_ms; /* NO_LIMIT allows any amount */
    double into_ms, used_ms;      /* of the period in progress; the use includes a debt */
    double unclaimed_ms;          /* what it may use before the kernel's timer notices */
    bool drawn, ticking;          /* it has drawn on this period's quota, or on the last one's */

    double periods, throttled_periods; /* as cpu.stat counts them */
    double held_ms;
};

struct quota quota_make(double cpus, double period_ms);

void quota_idle(struct quota *quota, double ms);

/* For work that is ready: waits until it may run, and gives how long that took. */
double quota_wait(struct quota *quota);

/* After that, runs on so many CPUs for up to `ms`. Gives how long it could, within this period. */
double quota_run(struct quota *quota, double cpus, double ms);

/* Both, until it has run for all of `ms`. */
void quota_work(struct quota *quota, double cpus, double ms);

double quota_throttled_percent(const struct quota *quota);
