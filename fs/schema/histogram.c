#include "profilefs/schema/histogram.h"

#define DOUBLINGS (HISTOGRAM_BUCKETS / HISTOGRAM_STEPS)
_Static_assert(HISTOGRAM_STEPS == 8, "histogram_quantiles_ns adds eight");

static unsigned coarse_bucket(unsigned bucket)
{
    unsigned even = bucket + bucket % 2;
    return even < HISTOGRAM_BUCKETS ? even : HISTOGRAM_BUCKETS - 2;
}

void histogram_add(struct histogram *restrict sum, const struct histogram *restrict other)
{
    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++)
        sum->counts[i] += other->counts[i];
    sum->sum_ns += other->sum_ns;

    sum->partial |= other->partial;
    sum->coarse |= other->coarse;
    for (unsigned odd = 1; sum->coarse && odd < HISTOGRAM_BUCKETS; odd += 2) {
        sum->counts[coarse_bucket(odd)] += sum->counts[odd];
        sum->counts[odd] = 0;
    }
}

uint64_t histogram_count(const struct histogram *histogram)
{
    uint64_t count = 0;
    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++)
        count += histogram->counts[i];
    return count;
}

double histogram_upper_ns(unsigned bucket)
{
    return exp2(HISTOGRAM_FIRST_POWER + (double)bucket / HISTOGRAM_STEPS);
}

static double find_quantile_ns(const struct histogram *histogram, const uint64_t *doublings,
                               uint64_t count, double quantile)
{
    double rank = fmax(1, ceil(quantile * (double)count - 1e-9));
    unsigned bucket = 0;
    uint64_t seen = 0;
    for (size_t i = 0; i + 1 < DOUBLINGS && (double)(seen + doublings[i]) < rank; i++) {
        seen += doublings[i];
        bucket += HISTOGRAM_STEPS;
    }
    for (seen += histogram->counts[bucket]; (double)seen < rank && bucket + 1 < HISTOGRAM_BUCKETS;)
        seen += histogram->counts[++bucket];

    /* The harmonic mean of the bucket's ends is equally far, in proportion, from both. */
    double upper = histogram_upper_ns(bucket);
    return 2 * upper / (1 + exp2((histogram->coarse ? 2.0 : 1.0) / HISTOGRAM_STEPS));
}

uint64_t histogram_quantiles_ns(const struct histogram *histogram, double *quantiles, size_t wanted)
{
    /* By doublings first, which is several times as fast as a bucket at a time. */
    uint64_t doublings[DOUBLINGS], count = 0;
    for (size_t i = 0; i < DOUBLINGS; i++) {
        const uint64_t *own = &histogram->counts[i * HISTOGRAM_STEPS];
        doublings[i] = own[0] + own[1] + own[2] + own[3] + own[4] + own[5] + own[6] + own[7];
        count += doublings[i];
    }
    for (size_t i = 0; i < wanted; i++)
        quantiles[i] = count == 0 || histogram->partial
                           ? UNMEASURED
                           : find_quantile_ns(histogram, doublings, count, quantiles[i]);
    return count;
}

double histogram_quantile_ns(const struct histogram *histogram, double quantile)
{
    histogram_quantiles_ns(histogram, &quantile, 1);
    return quantile;
}
