#include "profilefs/analysis/begin_time.h"

#define IDLE_WAIT_MS 0.015
#define LEAST_SHARE 0.01

/* The kernel's defaults for one CPU. It scales them up with the CPUs, as far as eight. */
#define SLICE_MS 0.75
#define CFS_PERIOD_MS 6.0

/* Fitted to measurements. */
#define EEVDF_SHARE_AHEAD (1.0 / 3)
#define EEVDF_KNEE_THREADS 8.0
#define CFS_SHARE_OF_PERIOD 0.6

/* The mean number of threads in each state, recently. */
struct load {
    double running, behind_own, behind_others, throttled;
};

static double mean_threads(const struct profile *profile, enum thread_state state, double otherwise)
{
    double mean = profile->blocked.recent_ms[state] / profile->blocked.window_ms;
    return profile->measured[TABLE_BLOCKED] && isfinite(mean) ? mean : otherwise;
}

static struct load load_of(const struct profile *profile)
{
    const double *figures = profile->figures.of;
    struct load load = {
        .running = mean_threads(profile, STATE_RUNNING, figures[FIGURE_CPU_PERCENT] / 100),
        .behind_own = mean_threads(profile, STATE_QUEUE_SELF, UNMEASURED),
        .behind_others = mean_threads(profile, STATE_QUEUE_OTHER, 0),
        .throttled = mean_threads(profile, STATE_THROTTLED, 0),
    };
    /* Without BPF, nothing tells whom they wait for. */
    if (isnan(load.behind_own)) {
        load.behind_own = mean_threads(profile, STATE_QUEUE_OTHER, figures[FIGURE_QUEUE_SIZE]);
        load.behind_others = 0;
    }
    if (profile->kind == SUBJECT_NODE)
        return (struct load){load.running, load.behind_own + load.behind_others, 0, 0};
    return load;
}

/* Behind this many runnable threads of its own group, on a CPU that the group has to itself. */
static double wait_behind(double threads, double cpus_online, const struct scheduler *scheduler)
{
    double scale = 1 + floor(log2(fmax(1, fmin(cpus_online, 8))));
    if (!scheduler->by_deadline)
        return scale * (CFS_SHARE_OF_PERIOD * CFS_PERIOD_MS + threads * SLICE_MS);

    /* A newcomer has an early deadline. Only threads that are owed much time go before it. */
    double turn_ms = ceil(scale * SLICE_MS / scheduler->tick_ms) * scheduler->tick_ms;
    double knee = EEVDF_KNEE_THREADS / threads;
    return turn_ms * threads * EEVDF_SHARE_AHEAD / (1 + knee * knee);
}

static double queue_wait(const struct profile *profile, const struct load *load,
                         const struct scheduler *scheduler)
{
    const double *figures = profile->figures.of;
    if (load->running <= 0)
        return 0;
    double own = load->running + load->behind_own;
    double all = own + load->behind_others + load->throttled;
    double threads_a_cpu = fmin(own / load->running, 1 + figures[FIGURE_QUEUE_SIZE]);
    double share = fmax(own / (own + load->behind_others), LEAST_SHARE);

    /* Threads that queue behind each other have no idle CPU to go to, whatever the CPU set says. */
    double cpus_held = load->running * all / own;
    double crowded = figures[FIGURE_QUEUE_SIZE] > 0 ? all / own * load->behind_own : 0;
    double none_idle = fmin(1, fmax(crowded, cpus_held - (figures[FIGURE_CPU_COUNT] - 1)));
    return none_idle * wait_behind(threads_a_cpu, figures[FIGURE_CPUS_ONLINE], scheduler) / share;
}

/* The chance of arriving while the quota is spent, times half of how long that lasts. */
static double quota_wait(const struct profile *profile, const struct load *load)
{
    double period_ms = profile->figures.of[FIGURE_CPU_PERIOD_US] / 1e3;
    if (load->throttled <= 0 || !isfinite(period_ms))
        return 0;
    double runnable = load->running + load->behind_own + load->behind_others + load->throttled;
    double spent = load->throttled / fmax(runnable, 1);
    return spent * spent * period_ms / 2;
}

double begin_time_ms(const struct profile *profile, const struct scheduler *scheduler)
{
    const double *figures = profile->figures.of;
    struct load load = load_of(profile);
    if (isnan(figures[FIGURE_QUEUE_SIZE]) || isnan(figures[FIGURE_CPU_COUNT]) ||
        isnan(load.running))
        return UNMEASURED;
    return IDLE_WAIT_MS + queue_wait(profile, &load, scheduler) + quota_wait(profile, &load);
}
