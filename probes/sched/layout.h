/*
 * The memory that the BPF programs share with the daemon. Threads, processes and cgroup sets each
 * have a pool of slots. Slot 0 of each is a scratch record that stands for "none".
 */
#pragma once

#include "profilefs/probes/tracer_types.h"
#include "profilefs/schema/histogram_bucket.h"

#define BLAME_ENTRIES 16384
#define EXIT_RING_BYTES (1 << 21)
#define POLL_RING_BYTES (1 << 19)
#define LOSS_STEP_NS 1000000000ULL /* the time of a loss is rounded up to a count of these */
#define THREAD_HINTS 65536         /* a power of two */

#define TRACED_HIERARCHIES 16
#define TURNS 64 /* a power of two */
#define SYSCALL_NUMBERS 512
#define SHORT_WAITS 4096
#define SHORT_WAIT_NS 8
#define WATCHED_WORDS 4

/* A `polling` wait that has lasted so long is counted as what it seems to be, before it ends. */
#define LONG_WAIT_NS 500000000ULL

/* What a thread that blocks in a system call is waiting for. */
enum call_kind {
    CALL_OTHER,
    CALL_DESCRIPTOR, /* depends on the descriptor in the first argument */
    CALL_READ,       /* likewise, and is for input */
    CALL_SENDFILE,   /* and in the second */
    CALL_SPLICE,     /* and in the third */
    CALL_PATH,
    CALL_DISK,
    CALL_NETWORK,
    CALL_ACCEPT,
    CALL_LOCK,
    CALL_FCNTL,
    CALL_FUTEX,
    CALL_CHILD,
    CALL_CLONE,
    CALL_SLEEP,
    CALL_SUSPEND,
    CALL_POLL,
    CALL_SELECT,
    CALL_EPOLL,
    CALL_AIO,
    CALL_RING,
};

/* What is known of the end of a `polling` wait. */
enum wakeup_kind {
    WAKEUP_PLAIN,
    WAKEUP_TIMER,
    WAKEUP_UNSEEN, /* so a timer would have gone unseen too */
};

/*
 * A mark says which state a thread is in and since when. Whoever replaces it owns the time between
 * the two marks and adds that to `state_ns`, so no writer ever waits for another. A reading is
 * consistent when the states add up to the time from `born_ns` to the mark.
 */
#define MARK(ns, state) ((u64)(ns) << 4 | (state))
#define MARK_NS(mark) ((mark) >> 4)
#define MARK_STATE(mark) ((u32)((mark)&15))

/* In a mark: runnable. Which of the three kinds of queueing it was is decided afterwards. */
#define STATE_WAITING STATE_QUEUE_OTHER

/* A `polling` wait for io_uring or AIO. */
struct async_wait {
    u64 context;     /* the ring or the AIO context */
    u64 polled_file; /* of that context's newest poll */
    u32 state;       /* of that file, or of a request that another thread has completed */
};

/* How a thread takes turns with others. Times are in ticks of about a microsecond, and wrap. */
#define TICKS(ns) ((u32)((ns) >> 10))
#define TICKS_NS(ticks) ((u64)(u32)(ticks) << 10)
struct handoffs {
    u32 busy_since;          /* when it was last idle */
    u32 woken_at;            /* when another thread last ended a wait of its */
    u32 disk_then, run_then; /* and its `disk` and `running` times at that point */
    u32 word;                /* the futex on which it was last woken */
    u16 waited, made;        /* how long it has lately waited for its like, and they for it */
    u16 beside;              /* and how long it has run beside them */
    u16 tried, tried_word;   /* its latest run of timeouts on one futex */
    u16 fed_word;            /* the futex on which a thread of another kind last woke it */
    u16 last_wait;           /* the length of the wait that `disk_share` is of */
    u16 waker;               /* the slot of the thread that is waking it */
    u8 disk_share;           /* of its last wait, if that was for a lock, in 255ths */
    u8 contended;            /* `word` was a lock */
    u8 bare;                 /* its futex call was not that of a condition variable */
    u8 brief;                /* the wait for it was short */
};

/* What was so when a `polling` wait began, and what has been found since. */
enum wait_flag {
    WAIT_TIMED = 1,
    WAIT_CALLING = 2, /* its process had a call open */
    WAIT_SERVING = 4, /* or a request */
    WAIT_CROWDED = 8, /* or several that no call explains */
    WAIT_LONG = 16,   /* part of it has been charged */
    WAIT_PARKED = 32, /* as idle, which readers take the rest for too */
    WAIT_PIPE = 64,   /* it reads a pipe */
    WAIT_STAGE = 128, /* it reads or polls its standard input */
};

struct traced_thread {
    u64 mark; /* 0 in a free slot */
    u64 born_ns;
    u64 queued_ns;    /* when its wait for a CPU began */
    u64 throttled_ns; /* its group's throttling clock at the mark */
    u64 delayed_ns;   /* the kernel's run_delay + 1 when it last blocked, or 0 */
    u32 cset;
    u32 process;
    u32 tid;
    u32 unblamed_ns; /* waiting that has yet to reach BLAME_QUANTUM_NS */
    u16 cpu;
    u8 call;      /* the call_kind of a `polling` wait */
    u8 wakeup;    /* its wakeup_kind */
    u8 flags;     /* and its wait_flags */
    u8 polled_as; /* the state that the last one joined, if that was in the same kind of call */
    u8 tagged;    /* its times go to the `exited_threads` map when it exits */
    u8 arrivals;  /* the kernel's count of its turns on a CPU, when it last left one */
    u64 state_ns[STATE_COUNT];
    struct handoffs handoffs;
    u64 task;
    u64 tag;
    union {
        u64 watched[WATCHED_WORDS]; /* a bit for each low descriptor that it polls */
        struct async_wait async;
        u64 file; /* that it reads */
        u32 word; /* its futex */
    };
    int descriptor;  /* an epoll descriptor, or a polled one beyond `watched` */
    u32 stalled_at;  /* when it last waited for a page of its working set */
    u64 frozen_mark; /* when it was found frozen in its sleep, and the state that it had */
};

/* Whether a thread in this state is off the run queues, and said to wait for something. */
static inline _Bool is_blamed_sleep(u32 state)
{
    return state >= STATE_DISK && state != STATE_SLEEP && state != STATE_OTHER;
}

static inline _Bool was_found_frozen(const struct traced_thread *thread, u64 mark)
{
    return mark == MARK(MARK_NS(thread->frozen_mark), STATE_OTHER);
}

/* What processes and cgroup sets both have. Counts that wrap go on in the `carries` map. */
struct counters {
    u64 serial; /* 0 in a free slot */
    u64 born_ns;
    u32 threads;
    u8 carried;
    u8 partial, lost_children; /* a process: some of its threads, or their exits, went untraced */
    u8 outlived_child;
    u64 waited_ns;
    u64 left_ns[STATE_COUNT]; /* the times of the threads that have left it */
};
#define CARRY_KEY(serial, index) ((serial)*HISTOGRAM_BUCKETS + (index))

/* A stretch in which, more often than not, a thread of a process has waited for a contender. */
struct contention {
    u32 since, seen_at; /* in ticks, as is this: */
    u32 credit;         /* how long it lasts beyond `seen_at` with no more evidence */
    u32 word, score;    /* a futex that all waiters share, and the handoffs that bear that out */
};

struct traced_process {
    struct counters counters;
    struct process_identity identity;
    u64 busiest_ns;    /* the most that a thread which has left it had run */
    u64 requeued_ns;   /* the queue_other of waits that began as throttled */
    int open_requests; /* that have reached it on a socket, and have no answer yet */
    int open_calls;    /* that it has sent, likewise */
    u32 served_at;     /* in ticks: when it was last seen to have a request open */
    u32 earlier_pages; /* the peak of resident memory before its latest exec */
    u32 launcher;      /* see is_launcher */
    struct contention contention;
    u32 waits[HISTOGRAM_BUCKETS / 2];
};

/* In the ring of exits, before the event of a process that carries a tag. Its size tells it apart.
 */
struct exit_waits {
    u64 pid, start_ns;
    u64 waited_ns;
    u32 waits[HISTOGRAM_BUCKETS / 2];
};

/* The threads that are in the same cgroup in every hierarchy. */
struct traced_cset {
    struct counters counters;
    u64 brought_ns[STATE_COUNT]; /* the times that threads had when they moved in */
    u64 key;
    u64 cgroups[TRACED_HIERARCHIES];
    u64 thawed_ns;             /* when it was last seen not to be frozen by cgroup v1 */
    u64 filled_ns, emptied_ns; /* when it last gained a first thread, and lost a last one */

    /* Written by the daemon: the containers that it lies in, outermost first. */
    u16 containers[NESTING_MAX];
    u8 depth;
    u8 outside;  /* known to lie in none */
    u16 account; /* until then, that of the set from which its first thread came */

    u32 lost_at[LOSS_COUNT];

    /* [i]: the part of queue_other spent behind threads that share only the outer i + 1. */
    u64 behind_sibling_ns[NESTING_MAX];
    u32 waits[HISTOGRAM_BUCKETS];
};

/* An interval in which one cgroup set held a CPU; outside containers, one process. */
#define IDLE_CSET 0xffffffffU
struct turn {
    u64 start_ns;
    u32 cset, process;
};

/*
 * A CPU's log of the use that containers made of it, which the daemon reads at least once a second.
 * A cgroup set's turns that end within USE_TICKS of a record's start are added to that record.
 */
#define USE_RECORDS 4096
#define USE_HINTS 128
#define USE_TICKS 8192
#define USE_HELD 0x80000000U /* added to `cset`: a thread waited, in a group that has a quota */
struct use_record {
    u32 start, end, ran; /* in ticks */
    u32 cset;
};

struct use_log {
    u64 count;
    u16 latest[USE_HINTS]; /* the record that was last begun for such a `cset` */
    struct use_record records[USE_RECORDS];
};

struct traced_cpu {
    s64 waiting; /* waits begun here less waits ended here */
    u64 waited_ns;
    u64 latest_turn;
    u64 compared_at;  /* the run queue's clock when it was last compared with the boot clock */
    u64 clock_lag_ns; /* how far behind it was */
    u64 turn_logged;  /* the latest turn may be a container's */
    u64 woken_clock;  /* and what it read at the latest wake-up */
    u32 tid, slot;    /* of the thread that last got it */
    struct turn turns[TURNS];
    u64 waits[HISTOGRAM_BUCKETS];
    struct use_log uses;
};

/*
 * The low slots of a pool lie in chunks: arrays that the daemon adds ahead of need, and maps. If it
 * falls behind or is dead, records spill into a hash map, which takes slots from the top down. The
 * programs can allocate those themselves, a group at a time, but the daemon has to ask for copies.
 */
#define THREAD_CHUNK 1024 /* each a power of two */
#define PROCESS_CHUNK 512
#define CSET_CHUNK 256
#define SPILL_BYTES 4000                    /* with its header, an entry fills a page */
typedef u8 spilled_group[SPILL_BYTES + 16]; /* the rest lets the verifier bound a store */

struct pool_extent {
    u64 used;     /* the highest slot in a chunk that was ever taken */
    u64 supplied; /* the slots in chunks */
    u64 claims;   /* those, and any chunk on its way; and in the same word, the spilled ones */
};
#define CLAIMED(claims) ((u32)(claims))
#define SPILLED(claims) ((u32)((claims) >> 32))
#define ONE_SPILLED (1ULL << 32)

/* The slots between the two ends. A spill that came too late for the last one is counted too. */
static inline u32 unclaimed(u64 claims, u32 slots)
{
    u32 both = CLAIMED(claims) + SPILLED(claims);
    return both < slots ? slots - both : 0;
}

static inline _Bool wants_chunk(const struct pool_extent *extent, u32 slots, u32 chunk_slots)
{
    u64 claims = *(const volatile u64 *)&extent->claims, supplied = extent->supplied;
    return *(const volatile u64 *)&extent->used + chunk_slots / 2 >= supplied &&
           (CLAIMED(claims) != supplied || unclaimed(claims, slots) >= chunk_slots);
}

/* The arguments of the program that writes up to two words to a group that has spilled. */
enum {
    STORE_POOL,
    STORE_GROUP,
    STORE_OFFSET,
    STORE_SIZE,
    STORE_WORDS
};

/* What each account holds of a table that is crowded is a u32 in a group of the `holdings` map. */
#define GROUP_HOLDINGS (SPILL_BYTES / sizeof(u32))
#define HOLDING_GROUPS ((ACCOUNTS - 1) / GROUP_HOLDINGS + 1) /* for each table */
#define HOLDING_KEY(table, account) ((u32)((table)*HOLDING_GROUPS + (account) / GROUP_HOLDINGS))

struct accounts {
    u32 strayed_at[ACCOUNTS]; /* when one last found no room for a cgroup set */
};

struct control {
    /* Written by the daemon. */
    u8 calls[SYSCALL_NUMBERS];
    u8 short_buckets[SHORT_WAITS]; /* the bucket of a wait of so many SHORT_WAIT_NS */
    int hierarchy_ids[TRACED_HIERARCHIES];
    u32 hierarchies;
    u32 adopted;   /* the threads that are older than the programs are traced too */
    u64 supplying; /* it adds chunks while it has threads adopted, so that may pause for them */
    u64 window_start_ns;
    u64 started_ns;

    struct pool_extent pools[POOL_COUNT];
    u32 taken[POOL_COUNT];
    u32 crowded[DROP_COUNT]; /* it has `holdings` */
    u32 lost_at[LOSS_COUNT];
    u64 registers_offset; /* from the start of any task's kernel stack */
    u64 serial;
    u64 drops[DROP_COUNT];
    u64 late_events;
    s64 waiting; /* waits begun or ended away from a CPU's own count */
    u64 blamed;  /* entries added to the `blame` map since it was last emptied */
    u64 left_ns[STATE_COUNT];

    /* A bit for each slot whose owner or membership has changed; the daemon clears them. */
    u64 changed[POOL_COUNT][THREAD_SLOTS / 64];
};
