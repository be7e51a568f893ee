/* What the tracer tells of one container on one CPU, from which its demand is worked out. */
#pragma once

#include <stdint.h>

struct cpu_use {
    uint64_t start_ns; /* on the boot clock */
    uint32_t length_us;
    uint16_t cpu;
    uint16_t share; /* of that time in which it ran, or CPU_HELD */
};
#define CPU_WHOLE_SHARE 32768

/* A thread waited throughout, in a group that has a quota. */
#define CPU_HELD UINT16_MAX
