/* Distributions of durations. They merge exactly, so quantiles are never averaged. */
#pragma once

#include "profilefs/base/support.h"
#include "profilefs/schema/histogram_bucket.h"

/* All zeroes is empty. */
struct histogram {
    uint64_t counts[HISTOGRAM_BUCKETS];
    uint64_t sum_ns;
    bool coarse;  /* only even buckets are used, and each covers the odd one before it too */
    bool partial; /* some durations were left out for room, so it has no quantiles */
};

void histogram_add(struct histogram *restrict sum, const struct histogram *restrict other);

uint64_t histogram_count(const struct histogram *histogram);
double histogram_upper_ns(unsigned bucket);

/* The nearest-rank quantile (0 to 1), within 4.4%, or 8.7% if coarse. NAN if not known. */
double histogram_quantile_ns(const struct histogram *histogram, double quantile);

/* Replaces each of several quantiles with that. Gives the count. */
uint64_t histogram_quantiles_ns(const struct histogram *histogram, double *quantiles,
                                size_t wanted);
