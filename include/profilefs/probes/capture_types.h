/* The sample that the stack programs share with their callers. */
#pragma once

#include "profilefs/probes/sockets_types.h"

/* Registers go by their DWARF numbers. The last is the program counter. */
#if defined(__TARGET_ARCH_arm64) || defined(__aarch64__)
#define REGISTER_FP 29
#define REGISTER_SP 31
#define REGISTERS 33
#else
#define REGISTER_FP 6
#define REGISTER_SP 7
#define REGISTERS 17
#endif
#define REGISTER_PC (REGISTERS - 1)

#define KERNEL_FRAMES_MAX 64
#define STACK_PAGE 4096
#define STACK_PAGES_MAX 32

enum user_side {
    USER_NONE, /* a kernel thread, or a process that is in exec or exit */
    USER_NATIVE,
    USER_FOREIGN, /* a 32-bit program */
};

/* One thread at one moment, and the time that this stands for. The copy of its stack follows. */
struct stack_sample {
    u64 time_ns; /* on the boot clock */
    u64 state_ns[STATE_COUNT];
    u64 registers[REGISTERS];
    u64 stack_start; /* pages that were not in memory are zeroes */
    u64 peer_cset;   /* for `network`: a PLACE, or 0 */
    struct socket_address peer;
    u32 pid, tid;
    u32 slot, arrivals; /* for capture_has_stood_still */
    u32 stack_size;
    u16 kernel_frames;
    u16 user_side;
    char command[TASK_NAME_SIZE];
    u64 kernel[KERNEL_FRAMES_MAX]; /* innermost first */
};

/* Whose threads are sampled. All zeroes is the whole node. */
struct capture_scope {
    u32 pid;         /* one process, */
    u32 uid;         /* with `keeps_user` only while it is this user's, */
    u64 start_ns;    /* which began no later than this; */
    u16 descendants; /* of that process, in its place */
    u8 keeps_user;
    u8 only_dumpable; /* what a debugger of that user's may look into */
    u32 cgroup_count; /* or what is in or below any of these */
    struct scope_cgroup {
        u64 hierarchy, id;
    } cgroups[16];
};

/* The samples that were due but could not be taken, and their time. */
struct capture_losses {
    u64 samples;
    u64 state_ns[STATE_COUNT];
};
