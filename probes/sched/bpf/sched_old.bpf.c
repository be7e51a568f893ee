/* The variant for Linux 5.14 to 6.0. */
#define OLD_KERNEL
#include "sched.bpf.c" // NOLINT(bugprone-suspicious-include)
