/* What the tracer's files share. */
#pragma once

#include "probes/bpf/loader.h"
#include "probes/sched/layout.h"

/* Memory that the programs may be writing. */
#define PEEK(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)

/* Slots sorted into groups, each a doubly linked list. Group 0 is none. */
struct grouping {
    uint16_t first[PROCESS_SLOTS];
    struct {
        uint16_t group, previous, next;
    } of[THREAD_SLOTS];
};

/* Mapped pages all count as resident, so an array is mapped only as far as it is used. */
struct slot_array {
    char *base;
    size_t mapped;
    uint32_t last; /* the highest slot that may be in use, as of the last update */
};

/* How far a CPU's log of uses has been read. */
struct use_cursor {
    uint64_t count;
    uint64_t turn_ns, given_ns; /* a turn that was in progress, and up to when it has been given */
};

struct tracer {
    struct loaded_object object;
    int settle;        /* the program that charges a wait in progress */
    int check_freezer; /* the one that looks at a thread's v1 freezer, or -1 if there is none */
    struct control *control;
    struct accounts *accounts;
    const struct traced_cpu *cpus;
    unsigned cpu_count;
    struct ring_buffer *exit_ring, *poll_ring;
    uint64_t drops_retried;
    struct use_cursor *use_cursors; /* for each CPU */
    uint64_t uses_dropped;

    /* Where the rings' events go, during a call that takes them. */
    void *exit_list, *poll_context;
    void (*visit_poll)(const struct poll_event *event, void *context);

    struct slot_array arrays[POOL_COUNT];
    struct grouping members[POOL_COUNT]; /* threads, by process and by cgroup set */
    struct grouping ids[POOL_COUNT];     /* threads and processes, by a hash of their IDs */
    uint32_t change_word;                /* where the search for changed cgroup sets goes on */
};

/* What each system call of this architecture waits for. */
extern const u8 call_kinds[SYSCALL_NUMBERS];

uint32_t pool_slots(enum pool pool);

/* Clears every account's count for a table that is no longer crowded. */
void shares_forget(struct tracer *tracer, enum drop table);

/* Reading begins with what is logged from now on. */
int uses_open(struct tracer *tracer);

int slots_open(struct tracer *tracer);
void slots_close(struct tracer *tracer);

/* Brings `members` and `ids` up to date, at a cost that depends on what has changed. */
void slots_update(struct tracer *tracer);

/* A traced_thread, traced_process or traced_cset. Beyond the last slot, the scratch record. */
void *slot_record(struct tracer *tracer, enum pool pool, uint32_t slot);

/* The thread after `thread` in a process or cgroup set, or with POOL_THREADS anywhere; or 0. */
static inline uint32_t next_member(const struct tracer *tracer, enum pool pool, uint32_t group,
                                   uint32_t thread)
{
    if (pool == POOL_THREADS)
        return thread < tracer->arrays[POOL_THREADS].last ? thread + 1 : 0;
    return thread ? tracer->members[pool].of[thread].next : tracer->members[pool].first[group];
}
