/* How busy each CPU is. */
#pragma once

#include "profilefs/base/scan.h"

/* Since boot. Work at a lowered priority gives way, so it is not in `busy`. */
struct cpu_ticks {
    double busy, all;
};
typedef LIST_OF(struct cpu_ticks) ticks_by_cpu;

/* Fills an empty list. A CPU that is offline has zeroes. */
int node_read_ticks(ticks_by_cpu *ticks);
int parse_ticks(struct slice stat, ticks_by_cpu *ticks);

/* The part of the time between two readings in which a CPU was busy. */
double cpu_busy_share(const ticks_by_cpu *now, const ticks_by_cpu *before, unsigned cpu);

/* Appends the CPUs in a list such as 0-3,8, in rising order. */
typedef LIST_OF(unsigned) cpu_numbers;
int cpus_in(const char *list, cpu_numbers *cpus);
