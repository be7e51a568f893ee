/* Tells steady growth from a step or a sawtooth, in a fixed number of samples. */
#pragma once

#include "profilefs/schema/figures.h"

#define GROWTH_SAMPLES 7

/* All zeroes is empty. */
struct growth_series {
    struct growth_sample {
        uint64_t at_ns;
        double amount;
    } samples[GROWTH_SAMPLES]; /* the newest is last */
};

/* Quick growth shows in each window's sample; slow growth in the lowest of many windows'. */
struct growth {
    struct growth_series quick, slow;
    double lowest;
    uint32_t windows; /* that `lowest` covers */
};

void growth_add(struct growth *growth, uint64_t at_ns, double amount);

/* The least rate in any third of the span, a second; 0 if it fell. False with too few samples. */
bool growth_measure(const struct growth *growth, double *rate, double *span_ms);
