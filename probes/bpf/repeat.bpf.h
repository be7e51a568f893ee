/*
 * Loops whose body the verifier checks only once. A body is a static function of the step's number
 * and a pointer to the caller's stack, and gives 1 to stop or 0 to go on. REPEATABLE follows it.
 *
 * Linux 5.14 and 5.15 call the wrong function once they have dropped a body as dead code. So a test
 * for what the kernel has belongs in the body or in the count, and never around a REPEAT.
 */
#pragma once

#ifndef OLD_KERNEL

#define REPEATABLE(body) _Static_assert(sizeof(&(body)), "")
#define REPEAT(count, body, context) bpf_loop(count, body, context, 0)
#define REPEAT_LONG REPEAT

#else /* bpf_loop is from Linux 5.17, but a walk over an array will do */

#pragma GCC poison bpf_loop

#define STEPS 16384
#define ROUNDS 64

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, 1);
    __uint(max_entries, STEPS);
} steps SEC(".maps");

struct repetition {
    void *context;
    __u64 left; /* 0 once the body has stopped it */
};

#define REPEATABLE(body)                                                                           \
    static long body##_step(void *map, const __u32 *step, void *value, struct repetition *loop)    \
    {                                                                                              \
        (void)map, (void)value;                                                                    \
        if (*step < loop->left && !body(*step, loop->context))                                     \
            return 0;                                                                              \
        loop->left = 0;                                                                            \
        return 1;                                                                                  \
    }                                                                                              \
    _Static_assert(sizeof(&(body)), "")

/* For up to STEPS. */
#define REPEAT(count, body, context)                                                               \
    bpf_for_each_map_elem(&steps, body##_step, &(struct repetition){context, count}, 0)

/* For up to STEPS * ROUNDS, with a body that has no use for the step's number. */
#define REPEAT_LONG(count, body, context)                                                          \
    do {                                                                                           \
        struct repetition loop = {context, count};                                                 \
        _Pragma("nounroll") for (int round = 0; round < ROUNDS; round++, loop.left -= STEPS)       \
        {                                                                                          \
            bpf_for_each_map_elem(&steps, body##_step, &loop, 0);                                  \
            if (loop.left <= STEPS)                                                                \
                break;                                                                             \
        }                                                                                          \
    } while (0)

#endif
