#include "profilefs/analysis/run_account.h"

#include <sys/wait.h>

#include "profilefs/analysis/whatif_cpus.h"

#define NUMBER_MAX 1e18
#define LEAST_SAMPLED_MS 100
#define NOTABLE_GAIN 0.02

/* A run that got less of the CPUs that it was ready for may have had a quota. */
#define UNHINDERED 0.7

static const struct key {
    const char *name;
    size_t offset;
    enum figure figure;
} keys[] = {
#define KEY(name, figure)                                                                          \
    {                                                                                              \
#name, offsetof(struct run_account, name), figure                                          \
    }
    KEY(wait_status, FIGURE_COUNT),
    KEY(elapsed_ms, FIGURE_UPTIME),
    KEY(user_us, FIGURE_CPU_USER_US),
    KEY(system_us, FIGURE_CPU_SYSTEM_US),
    KEY(peak_bytes, FIGURE_MEMORY_PEAK_BYTES),
    KEY(major_faults, FIGURE_MEMORY_MAJOR_FAULTS),
    KEY(read_bytes, FIGURE_IO_READ_BYTES),
    KEY(write_bytes, FIGURE_IO_WRITE_BYTES),
    KEY(crowded_ms, FIGURE_COUNT),
    KEY(others_ms, FIGURE_COUNT),
};
#define KEY_EACH for (const struct key *key = keys; key < keys + COUNT_OF(keys); key++)

static double *value_of(const struct run_account *account, const struct key *key)
{
    return (double *)((char *)account + key->offset);
}

struct run_account run_account_empty(void)
{
    struct run_account account = {0};
    KEY_EACH
    *value_of(&account, key) = UNMEASURED;
    return account;
}

void run_account_format(const struct run_account *account, struct buffer *out)
{
    KEY_EACH
    {
        if (!isnan(*value_of(account, key)))
            buffer_printf(out, "%s %.3f\n", key->name, *value_of(account, key));
    }
    for (size_t threads = 0; threads <= READY_MAX; threads++) {
        if (account->ready_ms[threads] > 0)
            buffer_printf(out, "ready_ms %zu %.3f\n", threads, account->ready_ms[threads]);
    }
}

int run_account_parse_line(struct slice line, struct run_account *account)
{
    struct slice name = scan_word(&line);
    double *place = NULL;
    uint64_t threads;
    KEY_EACH
    place = slice_is(name, key->name) ? value_of(account, key) : place;
    if (slice_is(name, "ready_ms") && scan_integer(&line, &threads) && threads <= READY_MAX)
        place = &account->ready_ms[threads];
    double value = scan_number(&line);
    if (!place || !(value <= (place == &account->wait_status ? UINT16_MAX : NUMBER_MAX)) ||
        scan_word(&line).length)
        return -EINVAL;
    *place = value;
    return 0;
}

/* The CPUs that a run had, and how its work was spread over the time in which it was ready. */
struct supply {
    double cpus, limit;
    double spread;     /* of the CPUs that several threads could have been on, those they were on */
    double efficiency; /* the CPU time that it got, of all that those could have given it */
};

static double cpus_taken(const struct supply *supply, double threads)
{
    double cpus = fmin(threads, supply->cpus);
    return fmin(fmin(cpus, 1) + fmax(cpus - 1, 0) * supply->spread, supply->limit);
}

static double spread_of(const struct run_account *account, double cpus)
{
    double further_ms = 0, unused_ms = account->crowded_ms;
    for (size_t threads = 2; threads <= READY_MAX; threads++) {
        further_ms += account->ready_ms[threads] * (fmin((double)threads, cpus) - 1);
        unused_ms -= account->ready_ms[threads] * fmax((double)threads - cpus, 0);
    }
    return further_ms > 0 && unused_ms > 0 ? fmax(0, 1 - unused_ms / further_ms) : 1;
}

/*
 * The time with so many threads ready shrinks with the CPUs that they gain, and grows once their
 * work no longer fits. What a quota took from it is given back, and what neighbours took is not.
 */
static double stretch_ms(const struct supply *supply, double threads, double ms, double cpus)
{
    double had = fmin(threads, supply->cpus), allowed = fmin(had, supply->limit);
    double work_ms = ms * cpus_taken(supply, threads) * supply->efficiency;
    double free_ms = fmin(ms, fmax(ms * allowed, work_ms) / had);
    double shared_ms = free_ms * had / fmin(threads, fmax(cpus, supply->cpus));
    return cpus >= threads ? shared_ms : fmax(shared_ms, work_ms / cpus);
}

static double predicted_ms(const struct run_account *account, const struct supply *supply,
                           double cpus)
{
    double ms = account->elapsed_ms;
    for (size_t threads = 1; threads <= READY_MAX; threads++) {
        double took_ms = account->ready_ms[threads];
        ms += stretch_ms(supply, (double)threads, took_ms, cpus) - took_ms;
    }
    return ms;
}

/* Work that the samples leave no room for was that of processes which lived too briefly. */
static void add_unseen(struct run_account *account, double work_ms, struct supply supply)
{
    supply.limit = NO_LIMIT;
    for (size_t threads = 1; threads <= READY_MAX; threads++)
        work_ms -= account->ready_ms[threads] * cpus_taken(&supply, (double)threads);
    double ms = fmax(0, fmin(work_ms, account->ready_ms[0]));
    account->ready_ms[0] -= ms;
    account->ready_ms[1] += ms;
}

static void predict(struct run_account *account, struct profile *profile)
{
    const double *figures = profile->figures.of;
    struct supply supply = {figures[FIGURE_CPU_COUNT], fmin(figures[FIGURE_CPU_LIMIT], NO_LIMIT),
                            spread_of(account, figures[FIGURE_CPU_COUNT]), 0};
    double work_ms = (account->user_us + account->system_us) / 1e3;
    add_unseen(account, work_ms, supply);
    double sampled_ms = 0, offered_ms = 0;
    for (size_t threads = 0; threads <= READY_MAX; threads++) {
        sampled_ms += account->ready_ms[threads];
        offered_ms += account->ready_ms[threads] * cpus_taken(&supply, (double)threads);
    }
    supply.efficiency = offered_ms > 0 ? work_ms / offered_ms : 1;
    if (!(supply.cpus >= 1 && work_ms >= 0 && sampled_ms >= LEAST_SAMPLED_MS &&
          sampled_ms <= account->elapsed_ms + LEAST_SAMPLED_MS) ||
        (isnan(figures[FIGURE_CPU_LIMIT]) && supply.efficiency < UNHINDERED))
        return;

    double best_ms = predicted_ms(account, &supply, READY_MAX), last_ms = INFINITY;
    for (size_t i = 0; i < CPU_LIMIT_COUNT; i++) {
        if (i >= cpu_limits_up_to(supply.cpus) && last_ms <= best_ms * (1 + NOTABLE_GAIN))
            break;
        double ms = last_ms = fmax(predicted_ms(account, &supply, cpu_limits[i]),
                                   work_ms / cpu_limits[i] - PERIOD_MS);
        LIST_APPEND(&profile->whatif_cpus,
                    (struct cpu_choice_row){.cpus = cpu_limits[i],
                                            .throttled_percent = UNMEASURED,
                                            .predicted_ms = ms,
                                            .speedup = ms > 0 ? account->elapsed_ms / ms : 1,
                                            .periods_per_s = UNMEASURED,
                                            .requests_per_s = UNMEASURED});
    }
    profile->measured[TABLE_WHATIF_CPUS] = true;
}

static void set_reason(int status, struct profile *profile)
{
    char reason[32];
    snprintf(reason, sizeof(reason), WIFSIGNALED(status) ? "signal:%d" : "exit:%d",
             WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status));
    profile_set_text(profile, TEXT_EXIT_REASON, reason);
}

void run_account_complete(const struct run_account *account, struct profile *profile)
{
    double *figures = profile->figures.of;
    KEY_EACH
    {
        if (key->figure != FIGURE_COUNT && isnan(figures[key->figure]))
            figures[key->figure] = round(*value_of(account, key));
    }
    if (isnan(figures[FIGURE_CPU_USAGE_US]))
        figures[FIGURE_CPU_USAGE_US] = round(account->user_us + account->system_us);
    if (!isnan(account->wait_status) &&
        slice_is(slice_of(profile->texts[TEXT_EXIT_REASON] ?: "unknown"), "unknown"))
        set_reason((int)account->wait_status, profile);
    struct run_account samples = *account;
    if (!profile->whatif_cpus.count)
        predict(&samples, profile);
}
