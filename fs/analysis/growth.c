/* Steady growth. */
#include "profilefs/analysis/growth.h"

#include <string.h>

#define WINDOWS_IN_SLOW_SAMPLE 60
#define THIRD (GROWTH_SAMPLES / 3)

static void push(struct growth_series *series, struct growth_sample sample)
{
    memmove(series->samples, series->samples + 1, sizeof(series->samples) - sizeof(sample));
    series->samples[GROWTH_SAMPLES - 1] = sample;
}

void growth_add(struct growth *growth, uint64_t at_ns, double amount)
{
    push(&growth->quick, (struct growth_sample){at_ns, amount});
    growth->lowest = growth->windows++ ? fmin(growth->lowest, amount) : amount;
    if (growth->windows >= WINDOWS_IN_SLOW_SAMPLE) {
        push(&growth->slow, (struct growth_sample){at_ns, growth->lowest});
        growth->windows = 0;
    }
}

static double seconds_between(const struct growth_sample *first, const struct growth_sample *last)
{
    return (double)(last->at_ns - first->at_ns) / NS_PER_SECOND;
}

static double steady_rate(const struct growth_series *series)
{
    double rate = INFINITY;
    for (size_t i = 0; i + THIRD < GROWTH_SAMPLES; i += THIRD) {
        const struct growth_sample *first = &series->samples[i], *last = first + THIRD;
        if (!first->at_ns || last->at_ns <= first->at_ns)
            return 0;
        rate = fmin(rate, (last->amount - first->amount) / seconds_between(first, last));
    }
    return fmax(rate, 0);
}

static double span_seconds(const struct growth_series *series)
{
    return seconds_between(series->samples, &series->samples[GROWTH_SAMPLES - 1]);
}

bool growth_measure(const struct growth *growth, double *rate, double *span_ms)
{
    if (!growth->quick.samples[0].at_ns)
        return false;
    const struct growth_series *quick = &growth->quick, *slow = &growth->slow;
    bool slow_gained_more =
        steady_rate(slow) * span_seconds(slow) > steady_rate(quick) * span_seconds(quick);
    *rate = steady_rate(slow_gained_more ? slow : quick);
    *span_ms = span_seconds(slow_gained_more ? slow : quick) * 1000;
    return true;
}
