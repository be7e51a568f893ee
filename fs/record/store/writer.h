/* The store's state, and the thread that takes the spool to the clerk and follows how that fares.
 */
#pragma once

#include "fs/record/store/clerk.h"
#include "fs/record/store/clock.h"
#include "fs/record/store/spool.h"

/* A thread's writes since store_begin. */
struct group {
    pthread_t thread;
    unsigned depth;
    tenant_id tenant;
    bool deferred;
    entries writes;
};

struct task {
    void (*run)(void *context);
    void *context;
};

struct store {
    const char *folder;
    struct clerk clerk;
    pthread_t writer, task_thread;
    struct store_clock first_clock, found_clock;
    const struct store_clock *_Atomic clock;
    atomic_bool drafting[COLLECTION_COUNT];

    pthread_mutex_t mutex; /* guards what follows, and is never held while the clerk is asked */
    pthread_cond_t work, task_work, done;
    struct spool spool;
    LIST_OF(struct group) groups;
    uint64_t requested; /* the sequence number of the latest write that the disk should have */
    uint64_t latest_write[COLLECTION_COUNT], losses[COLLECTION_COUNT];
    uint64_t changes[COLLECTION_COUNT]; /* rises when the disk's records do */

    enum disk_state state;
    struct disk_report report;
    uint64_t read_errors;
    bool answered, opened; /* the clerk has tried to open the store, and has done so */
    const char *fault;     /* why only a new worker can go on with the store, or NULL */
    bool counts_in_doubt;  /* until a salvage, which a commit waits for too */
    bool reading, has_chores, commit_due;
    uint64_t busy_ns;  /* since when the writer has waited for the clerk, or 0 */
    uint64_t blind_ns; /* when a read began that has had no answer in time, or 0 */
    uint64_t patience_ns, started_ns, retry_ms, retry_at_ns;

    struct task tasks[COLLECTION_COUNT];
    bool task_due, in_task[COLLECTION_COUNT];
    bool ready, serving, has_successor, stopping, closing, finished;
};

/* Each waits for the disk only briefly. */
int writer_start(struct store *store, const struct settings *settings);
void writer_stop(struct store *store);

/* As store_hand_over. */
void writer_hand_over(struct store *store);

/* Sets the lines of `status`. */
void writer_report(struct store *store);

/* The rest need the mutex. These two are as spool_add and spool_keep. */
int writer_add(struct store *store, struct entry *entry);
void writer_keep(struct store *store, const entries *writes);

bool writer_can_read(const struct store *store);
bool writer_can_commit(const struct store *store);
void writer_wake_task(struct store *store);

/* How long the disk has owed an answer, if that is too long, or else 0. */
uint64_t writer_stalled_ns(const struct store *store);

/* Waits for a change. False once `limit_ns` have passed since `began_ns` or an earlier question. */
bool writer_await(struct store *store, uint64_t began_ns, uint64_t limit_ns);

/* As disk_read, with a `count` of 0 for keys. It releases the mutex meanwhile. */
int writer_read(struct store *store, const struct store_key *first, int count, entries *found);
