/* The limits and records that the scheduler's BPF programs share with the tracer's callers. */
#pragma once

#include "profilefs/schema/thread_state.h"

#define THREAD_SLOTS 49152
#define PROCESS_SLOTS 20480
#define CSET_SLOTS 17408
#define NESTING_MAX 8 /* levels of containers that the programs tell apart */
#define TASK_NAME_SIZE 16

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long s64;

enum pool {
    POOL_THREADS,
    POOL_PROCESSES,
    POOL_CSETS,
    POOL_COUNT
};

/* What found no room in a map. */
enum drop {
    DROP_THREADS = POOL_THREADS,
    DROP_PROCESSES = POOL_PROCESSES,
    DROP_CSETS = POOL_CSETS,
    DROP_EXITS,
    DROP_BLAME,
    DROP_POLLS,
    DROP_COUNT
};

/* What a subject's figures lack because of that. */
enum loss {
    LOSS_THREADS,
    LOSS_EXITS,
    LOSS_BLAME,
    LOSS_COUNT
};

/* The maps are shared out between accounts, which the caller gives to tenants. */
#define ACCOUNTS CSET_SLOTS
#define HOST_ACCOUNT 0           /* for all that is outside containers */
#define ACCOUNT_CONFINED 0x8000U /* added to one in which user 0 is not root */

/* The last ones are the users'. */
#define USER_ACCOUNTS 1021
#define USER_ACCOUNT(uid) (ACCOUNTS - 1 - (uid) % USER_ACCOUNTS)

struct process_identity {
    u32 pid, parent, uid;
    u32 namespace_init;
    u64 start_ns, parent_start_ns;
    u64 tag;
    char command[TASK_NAME_SIZE];
};

/* A process in a cgroup set that has waited for a CPU, and the cgroup set that held the CPU. */
struct blame_key {
    u32 cset, pid;
    u32 culprit;
};

struct exit_event {
    struct process_identity identity;
    u64 end_ns;
    u64 state_ns[STATE_COUNT];
    u64 busiest_ns, requeued_ns;
    u64 cset_serial;
    u64 parent_serial; /* 0 if that is not traced */
    u32 parent_slot;
    u32 cset;
    int wait_status;
    u16 cpus; /* that its last thread might use */
    u8 oom_killed, outlived_child;
    u32 peak_pages; /* resident; 0 if it stayed below what it had before its latest exec */
};

/* A `polling` wait from before the latest window has ended, and is now counted as `state`. */
struct poll_event {
    u64 start_ns, end_ns;
    u32 cset, pid;
    u32 state;
};
