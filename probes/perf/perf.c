/* The subjects whose counters are open, and the budget of descriptors that they share. */
#include "profilefs/probes/perf.h"

#include <sys/resource.h>
#include <utlist.h>

#include "probes/cgroup/files.h"
#include "probes/perf/placement.h"
#include "profilefs/base/status.h"

#define FIRST_SPAN_NS (100 * NS_PER_MS)
#define UNREAD_WINDOWS 6
#define BUDGET_MAX 8192
#define DAEMON_DESCRIPTORS 256 /* what the rest of the daemon holds all the time */
#define WATCHES_MAX 256

/* One subject's counters. */
struct perf_watch {
    struct perf_table *table;
    uint64_t key;
    pid_t pid;

    /* Under the table's lock. The table counts as a user, and the last user frees the watch. */
    struct perf_watch *prev, *next;
    _Atomic bool listed;
    unsigned users;
    size_t descriptors;
    uint64_t read_ns;

    /* Under `busy`, which is taken before the table's lock, as opening and closing are slow. */
    pthread_mutex_t busy;
    struct counters counters;
    uint64_t opened_ns;
    struct cgroup followed; /* a container that is counted thread by thread, if `present` */
    uint64_t threads_hash;
};

static void release(struct perf_watch **held)
{
    struct perf_watch *watch = *held;
    if (!watch)
        return;
    pthread_mutex_lock(&watch->table->lock);
    bool last = --watch->users == 0;
    watch->table->descriptors -= last ? watch->descriptors : 0;
    pthread_mutex_unlock(&watch->table->lock);
    if (last) {
        counters_close(&watch->counters);
        free(watch);
    }
}

/* The table's reference to the watch passes to the caller. */
static void take_out(struct perf_table *table, struct perf_watch *watch)
{
    if (table->watches)
        DL_DELETE(table->watches, watch);
    watch->listed = false;
    table->watch_count--;
}

/* The caller is a user too, so this never frees it. */
static void unlist(struct perf_watch *watch)
{
    LOCKED(&watch->table->lock);
    if (watch->listed) {
        take_out(watch->table, watch);
        watch->users--;
    }
}

/* With `reading`, it makes the watch if there is none, and notes it as the latest to be read. */
static struct perf_watch *acquire(struct perf_table *table, const struct perf_subject *subject,
                                  bool reading)
{
    LOCKED(&table->lock);
    struct perf_watch *watch = table->watches;
    while (watch && (watch->key != subject->key || watch->pid != subject->pid))
        watch = watch->next;
    if (watch && reading) {
        DL_DELETE(table->watches, watch);
    } else if (reading && (watch = malloc(sizeof(*watch)))) {
        *watch = (struct perf_watch){table, subject->key, subject->pid, .listed = true, .users = 1};
        table->watch_count++;
    }
    if (watch && reading) {
        watch->read_ns = boot_ns();
        DL_APPEND(table->watches, watch);
    }
    if (watch)
        watch->users++;
    return watch;
}

/* Takes `needed` descriptors from the budget, and may close idle watches to make room. */
static int reserve(struct perf_watch *watch, size_t needed, bool may_evict)
{
    struct perf_table *table = watch->table;
    for (;;) {
        CLEANUP(release) struct perf_watch *victim = NULL; /* released after the lock is */
        LOCKED(&table->lock);
        size_t total = table->descriptors - watch->descriptors + needed;
        if (total <= table->support.budget && table->watch_count <= WATCHES_MAX) {
            table->descriptors = total;
            watch->descriptors = needed;
            return 0;
        }
        if (may_evict)
            DL_SEARCH_SCALAR(table->watches, victim, users, 1);
        if (!victim)
            return -EMFILE;
        take_out(table, victim);
        status_count("perf_evictions", 1);
    }
}

static uint64_t hash_places(const pid_list *places)
{
    return hash_bytes(places->items, places->count * sizeof(*places->items));
}

static int open_counters(struct perf_watch *watch, const struct perf_subject *subject,
                         bool may_evict)
{
    CLEANUP(placement_free) struct placement placement;
    int result = placement_choose(&watch->table->support, subject, &placement);
    if (result == 0)
        result = reserve(watch, placement_descriptors(&placement), may_evict);
    if (result == 0)
        result = counters_open(&watch->counters, &placement);
    if (result == -EMFILE && may_evict)
        status_count("perf_over_budget", 1);
    if (result < 0) {
        counters_close(&watch->counters);
        unlist(watch);
        return result;
    }

    watch->threads_hash = hash_places(&placement.places);
    if (placement.kind == ON_THREADS_AND_CHILDREN && !watch->followed.present)
        cgroup_copy(&watch->followed, subject->cgroup);
    return 0;
}

/* Gives the time at which the counters were opened, or 0. */
static uint64_t ensure_open(struct perf_watch *watch, const struct perf_subject *subject,
                            bool may_evict)
{
    LOCKED(&watch->busy);
    if (!watch->opened_ns && open_counters(watch, subject, may_evict) == 0)
        watch->opened_ns = boot_ns();
    return watch->opened_ns;
}

int perf_open(struct perf_table *table, const struct perf_subject *subject)
{
    CLEANUP(release) struct perf_watch *watch = acquire(table, subject, true);
    return watch && ensure_open(watch, subject, false) ? 0 : -ENODATA;
}

int perf_read(struct perf_table *table, const struct perf_subject *subject, bool may_open,
              struct figures *figures)
{
    CLEANUP(release) struct perf_watch *watch = acquire(table, subject, may_open);
    uint64_t opened_ns = watch && may_open ? ensure_open(watch, subject, true) : 0;
    if (!watch || (may_open && !opened_ns))
        return -ENODATA;
    if (may_open)
        sleep_until_boot_ns(opened_ns + FIRST_SPAN_NS);

    LOCKED(&watch->busy);
    if (watch->counters.open.count == 0 || boot_ns() < watch->opened_ns + FIRST_SPAN_NS)
        return -ENODATA;
    counters_read(&watch->counters, figures);
    return 0;
}

/* Children inherit their parents' counters, but a process that is moved in has none. */
static void follow_threads(struct perf_watch *watch)
{
    CLEANUP(list_free) pid_list threads = {0};
    if (cgroup_list_threads(&watch->followed, &threads) < 0 ||
        hash_places(&threads) == watch->threads_hash)
        return;
    counters_suspend(&watch->counters);
    open_counters(watch, &(struct perf_subject){.cgroup = &watch->followed}, false);
}

static void advance(struct perf_watch *watch)
{
    LOCKED(&watch->busy);
    if (!watch->listed || watch->counters.open.count == 0)
        return;
    counters_advance(&watch->counters);
    if (watch->followed.present)
        follow_threads(watch);
}

/* Closes the watches that were last read before `limit_ns`, and moves the others on. */
static void sweep(struct perf_table *table, uint64_t limit_ns)
{
    CLEANUP(list_free) LIST_OF(struct perf_watch *) held = {0};
    pthread_mutex_lock(&table->lock);
    for (struct perf_watch *watch = table->watches; watch && LIST_ADD(&held); watch = watch->next)
        held.items[held.count - 1] = watch;
    LIST_EACH(watch, &held) {
        if ((*watch)->read_ns < limit_ns)
            take_out(table, *watch);
        else
            (*watch)->users++;
    }
    pthread_mutex_unlock(&table->lock);

    LIST_EACH(watch, &held) {
        advance(*watch);
        release(watch);
    }
}

void perf_tick(struct perf_table *table)
{
    uint64_t now = boot_ns();
    sweep(table, now > table->unread_ns ? now - table->unread_ns : 0);
}

void perf_forget(struct perf_table *table, const struct perf_subject *subject)
{
    CLEANUP(release) struct perf_watch *watch = acquire(table, subject, false);
    if (watch)
        unlist(watch);
}

void perf_start(struct perf_table *table, unsigned window_seconds)
{
    struct rlimit files = {.rlim_cur = 1024};
    getrlimit(RLIMIT_NOFILE, &files);
    rlim_t spare = files.rlim_cur > DAEMON_DESCRIPTORS ? files.rlim_cur - DAEMON_DESCRIPTORS : 0;
    table->support.budget = spare / 2 < BUDGET_MAX ? spare / 2 : BUDGET_MAX;
    table->unread_ns = UNREAD_WINDOWS * NS_PER_SECOND * window_seconds;
    placement_probe(&table->support);
    status_set("perf_descriptor_budget", "%zu", table->support.budget);
    status_count("perf_over_budget", 0);
}

void perf_stop(struct perf_table *table)
{
    sweep(table, UINT64_MAX);
}
