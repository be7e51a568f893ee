/* What the tracer's files share. */
#pragma once

#include "probes/bpf/loader.h"
#include "probes/sched/layout.h"

#define TRACER_OBJECT "sched"

/* Memory that the programs may be writing. */
#define PEEK(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)

/* After a plain copy of such memory. ThreadSanitizer refuses fences, and sees no BPF program. */
#ifdef __SANITIZE_THREAD__
#define READ_FENCE() __atomic_signal_fence(__ATOMIC_ACQUIRE)
#else
#define READ_FENCE() __atomic_thread_fence(__ATOMIC_ACQUIRE)
#endif

/* Slots sorted into groups, each a doubly linked list. Group 0 is none. */
struct grouping {
    uint16_t first[PROCESS_SLOTS];
    struct {
        uint16_t group, previous, next;
    } of[THREAD_SLOTS];
};

#define CHUNKS_MAX 68

/* As of the last update, the slots that may be in use are up to `last`, and from `first_spilled`.
 */
struct slot_array {
    uint32_t last, first_spilled;
    int spill;
    char *chunks[CHUNKS_MAX];
    char *copies[CHUNKS_MAX]; /* of records that have spilled */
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
    int store_spilled; /* or negative, where nothing can spill */
    struct control *control;
    struct accounts *accounts;
    const struct traced_cpu *cpus;
    unsigned cpu_count;
    struct ring_buffer *exit_ring, *poll_ring;
    uint64_t drops_retried;
    struct exit_waits *exit_waits;  /* the latest, by PID; NULL until there is one */
    struct use_cursor *use_cursors; /* for each CPU */
    uint64_t uses_dropped;

    /* Where the rings' events go, during a call that takes them. */
    void *exit_list, *poll_context;
    void (*visit_poll)(const struct poll_event *event, void *context);

    struct slot_array arrays[POOL_COUNT];
    struct grouping members[POOL_COUNT]; /* threads, by process and by cgroup set */
    struct grouping ids[POOL_COUNT];     /* threads and processes, by a hash of their IDs */
    uint32_t change_slot;                /* where the search for changed cgroup sets goes on */
};

/* What each system call of this architecture waits for. */
extern const u8 call_kinds[SYSCALL_NUMBERS];

uint32_t pool_slots(enum pool pool);

/* Clears every account's count for a table that is no longer crowded. */
void shares_forget(struct tracer *tracer, enum drop table);

/* Reading begins with what is logged from now on. */
int uses_open(struct tracer *tracer);

/* Gives new pools their first room, and says so in `control`. */
int pools_create(const struct loaded_object *object, struct control *control);
int pools_open(struct tracer *tracer);
void pools_close(struct tracer *tracer);
int pool_extend(struct tracer *tracer, enum pool pool);

int slots_open(struct tracer *tracer);

/* Brings `members` and `ids` up to date, at a cost that depends on what has changed. */
void slots_update(struct tracer *tracer);

static inline void *record_in_chunk(const struct tracer *tracer, enum pool pool, uint32_t slot)
{
    char *const *chunks = tracer->arrays[pool].chunks;
    if (pool == POOL_THREADS)
        return (struct traced_thread *)chunks[slot / THREAD_CHUNK] + slot % THREAD_CHUNK;
    if (pool == POOL_PROCESSES)
        return (struct traced_process *)chunks[slot / PROCESS_CHUNK] + slot % PROCESS_CHUNK;
    return (struct traced_cset *)chunks[slot / CSET_CHUNK] + slot % CSET_CHUNK;
}
void *record_beyond_last(struct tracer *tracer, enum pool pool, uint32_t slot);

/*
 * A traced_thread, traced_process or traced_cset; for a slot that was never used, the scratch one.
 * For one that has spilled it is a copy, which the next call for that slot brings up to date.
 */
static inline void *slot_record(struct tracer *tracer, enum pool pool, uint32_t slot)
{
    return slot <= tracer->arrays[pool].last ? record_in_chunk(tracer, pool, slot)
                                             : record_beyond_last(tracer, pool, slot);
}

/* Passes on what has been written to a thread's or a cgroup set's record, if that was a copy. */
void slot_publish(struct tracer *tracer, enum pool pool, uint32_t slot, const void *record,
                  const void *field, size_t size);
void slot_return(struct tracer *tracer, enum pool pool, uint32_t slot);

/* The next slot that may be in use, or 0. */
static inline uint32_t next_slot(const struct tracer *tracer, enum pool pool, uint32_t after)
{
    const struct slot_array *array = &tracer->arrays[pool];
    if (after < array->last)
        return after + 1;
    uint32_t next = after < array->first_spilled ? array->first_spilled : after + 1;
    return next < pool_slots(pool) ? next : 0;
}

/* The thread after `thread` in a process or cgroup set, or with POOL_THREADS anywhere; or 0. */
static inline uint32_t next_member(const struct tracer *tracer, enum pool pool, uint32_t group,
                                   uint32_t thread)
{
    if (pool == POOL_THREADS)
        return next_slot(tracer, pool, thread);
    return thread ? tracer->members[pool].of[thread].next : tracer->members[pool].first[group];
}
