/* Replays a run: its steps follow one another as they did, less the time in which it was held. */
#include "profilefs/analysis/whatif_cpus.h"

#define NEARLY 0.9
#define LEAST_COVERED 0.5
#define NOTABLE_SAVING 0.02

const double cpu_limits[CPU_LIMIT_COUNT] = {0.05, 0.1,  0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.75,
                                            1,    1.25, 1.5,  2,   3,    4,   6,   8,   12,  16,
                                            24,   32,   48,   64,  96,   128, 192, 256};

size_t cpu_limits_up_to(double cpus)
{
    size_t count = 1;
    while (count < CPU_LIMIT_COUNT && cpu_limits[count - 1] < cpus)
        count++;
    return count;
}

static double cpus_of(const struct demand_step *step)
{
    return step->ms > 0 ? step->work_ms / step->ms : 0;
}

/* A limit that nothing has reached yet has been the same as none, so it begins as a copy. */
static int add_limits(struct run_replay *run, const struct demand_step *step)
{
    bool same_period = run->unlimited.into_ms + step->idle_ms < PERIOD_MS;
    double most_ms =
        (same_period ? run->unlimited.used_ms : 0) + fmin(step->work_ms, cpus_of(step) * PERIOD_MS);
    while (run->limited.count < CPU_LIMIT_COUNT &&
           cpu_limits[run->limited.count] * PERIOD_MS < most_ms) {
        struct quota quota = run->unlimited;
        quota.allowed_ms = cpu_limits[run->limited.count] * PERIOD_MS;
        if (LIST_APPEND(&run->limited, quota) < 0)
            return -ENOMEM;
    }
    return 0;
}

static void take_step(struct quota *quota, const struct demand_step *step)
{
    quota_idle(quota, step->idle_ms);
    if (step->work_ms > 0)
        quota_work(quota, cpus_of(step), step->ms);
}

/* Threads that queue while it has all its CPUs would have run on further ones. */
static int add_savings(struct run_replay *run, const demand_steps *steps, double queued_ms,
                       double cpus)
{
    double full_ms = 0;
    LIST_EACH(step, steps)
        full_ms += cpus_of(step) >= NEARLY * cpus ? step->ms : 0;
    if (!(full_ms > 0 && queued_ms > 0))
        return 0;
    double threads = cpus + queued_ms / full_ms;
    for (size_t i = 0; i < cpu_limits_up_to(threads); i++) {
        if (i == run->saved_ms.count && !LIST_ADD(&run->saved_ms))
            return -ENOMEM;
    }
    for (size_t i = 0; i < run->saved_ms.count; i++)
        run->saved_ms.items[i] += full_ms * fmax(0, 1 - cpus / fmin(threads, cpu_limits[i]));
    return 0;
}

int run_replay_add(struct run_replay *run, const demand_steps *steps, double queued_ms, double cpus)
{
    LIST_EACH(given, steps) {
        struct demand_step step = *given;
        if (run->unlimited.period_ms == 0) {
            run->unlimited = quota_make(NO_LIMIT, PERIOD_MS);
            quota_idle(&run->unlimited, PERIOD_MS / 2); /* on average, it begins midway */
            step.idle_ms = 0;
        }
        if (add_limits(run, &step) < 0)
            return -ENOMEM;
        take_step(&run->unlimited, &step);
        LIST_EACH(quota, &run->limited)
            take_step(quota, &step);
        run->span_ms += step_span_ms(&step);
        run->held_ms += step.held_ms;
        run->busy_ms += step.ms;
        run->work_ms += step.work_ms;
    }
    /* What a limit saves beyond the last is what that does, so a new one must begin with it. */
    size_t known = run->saved_ms.count;
    double last_ms = known ? run->saved_ms.items[known - 1] : 0;
    int result = add_savings(run, steps, queued_ms, cpus);
    for (size_t i = known; i < run->saved_ms.count; i++)
        run->saved_ms.items[i] += last_ms;
    return result;
}

void run_replay_free(struct run_replay *run)
{
    LIST_FREE(&run->limited);
    LIST_FREE(&run->saved_ms);
    *run = (struct run_replay){0};
}

static double saved_ms(const struct run_replay *run, size_t index)
{
    size_t count = run->saved_ms.count;
    return count ? run->saved_ms.items[index < count ? index : count - 1] : 0;
}

int run_replay_predict(const struct run_replay *run, double elapsed_ms, double work_ms, double cpus,
                       cpu_choice_rows *rows)
{
    if (!(run->work_ms > 0))
        return 0;
    bool covered = run->work_ms >= LEAST_COVERED * work_ms && elapsed_ms > 0;
    double scale = covered ? fmax(1, work_ms / run->work_ms) : 1;
    double base_ms = covered ? elapsed_ms : run->span_ms;

    /* The part that was not seen may have been held for less. It still had its work to do. */
    double unheld_ms = fmax(base_ms - scale * run->held_ms, fmin(base_ms, scale * run->busy_ms));

    size_t count = cpu_limits_up_to(cpus);
    while (count < run->saved_ms.count &&
           scale * (saved_ms(run, count) - saved_ms(run, count - 1)) > NOTABLE_SAVING * base_ms)
        count++;
    for (size_t i = 0; i < count; i++) {
        struct quota quota = i < run->limited.count ? run->limited.items[i] : run->unlimited;
        quota_idle(&quota, 3 * PERIOD_MS); /* the kernel counts on until its timer stops */
        double ms = unheld_ms + scale * (quota.held_ms - saved_ms(run, i));
        ms = fmax(ms, scale * run->work_ms / cpu_limits[i] - PERIOD_MS);
        struct cpu_choice_row row = {
            .cpus = cpu_limits[i],
            .throttled_percent = quota_throttled_percent(&quota),
            .predicted_ms = covered && ms > 0 ? ms : UNMEASURED,
            .speedup = ms > 0 ? base_ms / ms : UNMEASURED,
            .periods_per_s = 1e3 * quota.periods / (run->span_ms - run->held_ms + quota.held_ms),
            .requests_per_s = UNMEASURED,
        };
        if (LIST_APPEND(rows, row) < 0)
            return -ENOMEM;
    }
    return 0;
}
