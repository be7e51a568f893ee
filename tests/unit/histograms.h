/* Fills histograms as the tracer does. */
#pragma once

#include "profilefs/schema/histogram.h"

static inline void add_wait(struct histogram *histogram, uint64_t ns, uint64_t times)
{
    struct histogram one = {.sum_ns = ns * times};
    one.counts[histogram_bucket(ns)] = times;
    histogram_add(histogram, &one);
}
