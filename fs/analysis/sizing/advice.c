/* The requests and limits that a container's needs call for. */
#include "profilefs/analysis/sizing.h"

/* The share of its work that a limit may put off. A service's p99 must not meet that. */
#define SERVICE_PUT_OFF 0.005
#define BATCH_PUT_OFF 0.03
#define SERVICE_HEADROOM 1.15

#define REQUEST_QUANTILE 0.9
#define LEAST_REQUEST 0.01
#define LEAST_LIMIT 0.1 /* the kernel hands a quota to each CPU 5 ms at a time */
#define BISECTIONS 24

/* The second is for its programs' pages, which may be charged to another cgroup today. */
#define MEMORY_HEADROOM 1.25
#define MEMORY_LEAST_HEADROOM (32 * BYTES_PER_MB)

/* NOLINTBEGIN(bugprone-macro-parentheses): `week` is a name that is being declared */
#define WEEK_EACH(week, needs)                                                                     \
    for (const struct week_needs *week = (needs)->weeks; (week) < (needs)->weeks + 2; (week)++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Over the bins of the kinds from `first` to `last`. */
struct beyond {
    double count, cpus;
};
static struct beyond sum_beyond(const struct needs *needs, size_t first, size_t last, double cpus)
{
    struct beyond sum = {0};
    WEEK_EACH(week, needs)
    {
        for (size_t kind = first; kind <= last; kind++) {
            LIST_EACH(bin, &week->bins[kind]) {
                double excess = bin->cpus - cpus * bin->count;
                sum.count += excess >= 0 ? bin->count : 0;
                sum.cpus += fmax(0, excess);
            }
        }
    }
    return sum;
}

/* The least CPUs beyond which lies no more than a share of the count, or else of the work. */
static double least_cpus(const struct needs *needs, size_t first, size_t last, double share,
                         bool by_count, double most)
{
    struct beyond all = sum_beyond(needs, first, last, 0);
    double low = 0, high = most;
    for (int i = 0; i < BISECTIONS; i++) {
        double cpus = (low + high) / 2;
        struct beyond part = sum_beyond(needs, first, last, cpus);
        bool enough = by_count ? part.count <= share * all.count : part.cpus <= share * all.cpus;
        *(enough ? &high : &low) = cpus;
    }
    return low;
}

/* To two digits, and no finer than a hundredth. */
static double round_up(double cpus)
{
    double steps_a_cpu = cpus < 1 ? 100 : cpus < 10 ? 10 : 1;
    return ceil(cpus * steps_a_cpu) / steps_a_cpu;
}

static void advise_cpus(const struct needs *needs, bool batch, bool serves, double cpus,
                        double *figures)
{
    /* A server's start is no part of what its requests need. */
    double limit = least_cpus(needs, BINS_SERVING, serves ? BINS_SERVING : BINS_OTHER,
                              batch ? BATCH_PUT_OFF : SERVICE_PUT_OFF, false, cpus);
    limit = fmin(cpus, fmax(LEAST_LIMIT, round_up(limit * (batch ? 1 : SERVICE_HEADROOM))));
    double request =
        least_cpus(needs, BINS_WINDOWS, BINS_WINDOWS, 1 - REQUEST_QUANTILE, true, cpus);
    figures[FIGURE_ADVISED_CPU_LIMIT] = limit;
    figures[FIGURE_ADVISED_CPU_REQUEST] = fmin(limit, fmax(LEAST_REQUEST, round_up(request)));
}

static double whole_megabytes(double bytes)
{
    return ceil(bytes / BYTES_PER_MB) * BYTES_PER_MB;
}

void sizing_advise(const struct needs *needs, bool batch, double cpus, struct figures *figures)
{
    struct week_needs sum = {0};
    bool starved = false;
    WEEK_EACH(week, needs)
    {
        sum.observed_ms += week->observed_ms;
        sum.windows += week->windows;
        sum.traced_windows += week->traced_windows;
        sum.serving_windows += week->serving_windows;
        sum.memory_bytes = fmax(sum.memory_bytes, fmax(week->memory_bytes, week->starved_bytes));
        starved |= week->starved_bytes > 0 && week->fed_windows < SIZING_WINDOWS;
    }
    figures->of[FIGURE_SIZING_OBSERVED_MS] = round(sum.observed_ms);
    if (sum.traced_windows >= SIZING_WINDOWS)
        advise_cpus(needs, batch, !batch && sum.serving_windows >= SIZING_WINDOWS, cpus,
                    figures->of);

    /* What it would have taken, had it been let, is not known. */
    if (sum.windows < SIZING_WINDOWS || sum.memory_bytes == 0 || starved)
        return;
    figures->of[FIGURE_ADVISED_MEMORY_REQUEST] = whole_megabytes(sum.memory_bytes);
    figures->of[FIGURE_ADVISED_MEMORY_LIMIT] = whole_megabytes(
        fmax(sum.memory_bytes * MEMORY_HEADROOM, sum.memory_bytes + MEMORY_LEAST_HEADROOM));
}
