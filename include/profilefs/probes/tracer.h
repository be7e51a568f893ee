/*
 * What BPF programs on the scheduler's trace events know about every thread. Threads are added up
 * by process and by cgroup set ("cset"): the threads that share a cgroup in every hierarchy. Each
 * has a slot in its pool. Slots are reused; slot 0 is none, and a serial tells owners apart.
 *
 * The caller makes one call at a time, but for tracer_retry, tracer_make_room and the two functions
 * about exits.
 */
#pragma once

#include "profilefs/probes/cgroup.h"
#include "profilefs/probes/tracer_types.h"
#include "profilefs/schema/cpu_use.h"

struct tracer;

/* Takes over what an earlier worker left, or starts afresh. On failure `*opened` is NULL. */
int tracer_open(struct tracer **opened, const struct hierarchies *hierarchies, struct error *error);

/* Tracing goes on for the next worker, until tracer_discard. */
void tracer_close(struct tracer *tracer);
void tracer_discard(void);

uint64_t tracer_started_ns(const struct tracer *tracer);

void tracer_begin_window(struct tracer *tracer, uint64_t now_ns);

/* Takes in threads that found no room before, and notes the loss of those that still find none. */
void tracer_retry(struct tracer *tracer);

/*
 * Adds a chunk to each pool that is short of room, and gives how many. It may take tens of
 * milliseconds. One call at a time, but it may overlap the others.
 */
int tracer_make_room(struct tracer *tracer);

/* Tells the programs what each account holds of any pool that is crowded. False if none is. */
bool tracer_count_shares(struct tracer *tracer);

/* When something last found no room, or up to a second later; or 0. */
struct losses {
    uint64_t at_ns[LOSS_COUNT];
};

/* Raises `losses` to a cgroup set's, to a process's of blame, or with POOL_THREADS the node's. */
void tracer_losses(struct tracer *tracer, enum pool pool, uint32_t slot, struct losses *losses);

/* The same if an account has been refused a cgroup set since: it may be any of its containers'. */
void tracer_stray_losses(struct tracer *tracer, uint16_t account, uint64_t after_ns,
                         struct losses *losses);

struct tracer_usage {
    uint64_t map_bytes;
    uint64_t traced[POOL_COUNT];
    uint64_t drops[DROP_COUNT];
    uint64_t uses_dropped;
    uint64_t late_events;
};
void tracer_read_usage(struct tracer *tracer, struct tracer_usage *usage);

/* How often a thread or cgroup set has found no room. */
uint64_t tracer_overflows(const struct tracer *tracer);

/* The slot of the thread or process with this ID, or 0. */
uint32_t tracer_find(struct tracer *tracer, enum pool pool, pid_t id);

/* The next slot that may be in use: give 0 for the first, and get 0 after the last. */
uint32_t tracer_next(struct tracer *tracer, enum pool pool, uint32_t after);

/* Where threads' time has gone, waits in progress included. It is passed in with no times. */
struct times {
    uint64_t now_ns, window_start_ns; /* given */
    uint64_t state_ns[STATE_COUNT];
    uint64_t polled_earlier_ns; /* the part of `polling` before the window */
    uint64_t busiest_ns;        /* for a process: the most that one of its threads has run */
    uint64_t requeued_ns;       /* the queue_other that followed on from being throttled */
    uint64_t awake_ns;          /* and when its last thread went to sleep, or now */
    unsigned queued;            /* threads that wait for a CPU */
};
void tracer_node_times(struct tracer *tracer, struct times *times);
void tracer_process_times(struct tracer *tracer, uint32_t slot, struct times *times);

/* Adds to `times`. Waits behind its container at `level`, 0 the outermost, are queue_self. */
void tracer_cset_times(struct tracer *tracer, uint32_t slot, unsigned level, struct times *times);

/* Gives when its times began, which tells it from others in that slot, or 0 if it has gone. */
uint64_t tracer_thread_times(struct tracer *tracer, uint32_t slot, struct times *times);

/* Whether one of its first descriptors is a listening socket. */
bool tracer_thread_listens(struct tracer *tracer, uint32_t slot);

/* The threads that wait for a CPU now. */
struct queue {
    uint64_t size;
    uint64_t oldest_ns; /* when the longest of those waits began, or 0 */
};

/* These two add the figures of a process or cgroup set; with POOL_THREADS, the whole node's. */
void tracer_queue(struct tracer *tracer, enum pool pool, uint32_t slot, struct queue *queue);
void tracer_waits(struct tracer *tracer, enum pool pool, uint32_t slot, struct histogram *waits);

/* Cheaper than tracer_queue, which looks at every thread. */
uint64_t tracer_node_queue_size(const struct tracer *tracer);

struct cset_info {
    uint64_t serial, born_ns;
    uint64_t filled_ns, emptied_ns; /* the latest of each, or 0 */
    unsigned threads;
    uint64_t cgroups[HIERARCHY_MAX]; /* their IDs, by hierarchy */
};
int tracer_cset(struct tracer *tracer, uint32_t slot, struct cset_info *info);

/* A cgroup set that has appeared or emptied since it was last given, or 0. At first, all have. */
uint32_t tracer_changed_cset(struct tracer *tracer);

/* Says which containers it lies in, outermost first; with `outside`, that it is surely in none. */
void tracer_label_cset(struct tracer *tracer, uint32_t slot, const uint16_t *containers,
                       unsigned depth, bool outside);
void tracer_set_account(struct tracer *tracer, uint32_t slot, uint16_t account);

/* Closing stops threads from joining it. It may be freed if it is still empty a while later. */
void tracer_close_cset(struct tracer *tracer, uint32_t slot);
void tracer_free_cset(struct tracer *tracer, uint32_t slot);

/* Appends the slot of the process of each of its threads. */
int tracer_cset_processes(struct tracer *tracer, uint32_t slot, pid_list *process_slots);

struct process_info {
    uint64_t serial;
    uint64_t born_ns;   /* when its times began */
    bool partial;       /* some of its threads found no room */
    bool lost_children; /* the exit of one of them did */
    struct process_identity identity;
};
int tracer_process(struct tracer *tracer, uint32_t slot, struct process_info *info);

/* Gives the tag that it had. The final times of a thread that was ever tagged stay for a while. */
uint64_t tracer_tag_thread(struct tracer *tracer, uint32_t slot, uint64_t tag);
int tracer_exited_times(struct tracer *tracer, pid_t thread, uint64_t state_ns[STATE_COUNT]);

/* Empties the map of who has waited behind whom, and gives how full it was, from 0 to 1. */
typedef void blame_visitor(const struct blame_key *key, uint64_t ns, void *context);
double tracer_take_blame(struct tracer *tracer, blame_visitor *visit, void *context);
double tracer_blame_fullness(const struct tracer *tracer);

typedef void poll_visitor(const struct poll_event *event, void *context);
void tracer_take_polls(struct tracer *tracer, poll_visitor *visit, void *context);

/*
 * Gives the uses of a CPU that have been logged since the last call, and turns in progress as far
 * as they have come. If `visit` gives false, the rest of that CPU's are left for the next call.
 * So are those of the last 10 ms, which may yet grow. The result is how full the fullest log was,
 * from 0 to 1.
 */
typedef bool use_visitor(uint32_t cset, const struct cpu_use *use, void *context);
double tracer_take_uses(struct tracer *tracer, use_visitor *visit, void *context);

/* Readable when a process has ended, a cgroup set has changed, or a pool is short of room. */
int tracer_exits_fd(const struct tracer *tracer);

/* Appends the processes that have ended. One call at a time, but it may overlap the others. */
typedef LIST_OF(struct exit_event) exit_events;
void tracer_take_exits(struct tracer *tracer, exit_events *events);

/* Adds the waits of a tagged process that was among those last taken. Called in turn with that. */
int tracer_exited_waits(const struct tracer *tracer, pid_t pid, uint64_t start_ns,
                        struct histogram *waits);
