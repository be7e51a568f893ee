#include "fs/run/watch.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "fs/run/family.h"
#include "profilefs/probes/proc.h"

#define SHORTEST_PAUSE_NS (10 * NS_PER_MS)
#define LONGEST_PAUSE_NS (100 * NS_PER_MS)
#define SAMPLES_ENOUGH 1000               /* after so many, the pauses grow with the run */
#define COST_FACTOR 100                   /* a pause lasts so many times the CPU time before it */
#define LATENESS_MAX_NS (250 * NS_PER_MS) /* beyond a quota's period, this process was stopped */
#define STOP_PATIENCE_SECONDS 1           /* a process that is stuck can hold up a read of procfs */
#define NOTABLE_GROWTH 1.03

struct watch {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t stopping;
    bool is_stopping;

    /* The thread's own. */
    struct family family;
    bool weighs_memory;
    uint64_t weigh_after_ns;
    struct run_account found; /* its totals are those of the processes that remain */
};

/* The threads that run or are ready to, at one moment. */
struct readiness {
    unsigned threads;
    cpu_set_t used, allowed;
};

static uint64_t own_cpu_ns(void)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (uint64_t)used.tv_sec * NS_PER_SECOND + (uint64_t)used.tv_nsec;
}

static void note_thread(const struct member *thread, struct readiness *ready)
{
    cpu_set_t allowed;
    if (thread->state != 'R')
        return;
    ready->threads++;
    CPU_SET(thread->cpu, &ready->used);
    if (sched_getaffinity(thread->pid, sizeof(allowed), &allowed) < 0)
        memset(&allowed, 0xff, sizeof(allowed));
    CPU_OR(&ready->allowed, &ready->allowed, &allowed);
}

static void note_process(const struct member *process, struct readiness *ready)
{
    CLEANUP(list_free) pid_list threads = {0};
    if (process->threads <= 1)
        note_thread(process, ready);
    else
        process_list_threads(process->pid, &threads);
    LIST_EACH(id, &threads) {
        struct member thread;
        if (member_read(process->pid, *id, &thread))
            note_thread(&thread, ready);
    }
}

/* Threads that the command has pinned would gain nothing from more CPUs. */
static void count_ready(struct watch *watch, double ms)
{
    struct readiness ready = {0};
    LIST_EACH(process, &watch->family.members)
        note_process(process, &ready);
    cpu_set_t given;
    unsigned useful = MIN(ready.threads, READY_MAX);
    if (sched_getaffinity(0, sizeof(given), &given) == 0 &&
        CPU_COUNT(&ready.allowed) < CPU_COUNT(&given))
        useful = MIN(useful, (unsigned)CPU_COUNT(&ready.allowed));
    watch->found.ready_ms[useful] += ms;
    watch->found.crowded_ms += ms * (ready.threads - (unsigned)CPU_COUNT(&ready.used));
}

static double read_key(pid_t pid, const char *file, const char *key)
{
    char path[48];
    snprintf(path, sizeof(path), "/proc/%d/%s", pid, file);
    CLEANUP(buffer_free) struct buffer text = {0};
    double value;
    buffer_read_file(&text, AT_FDCWD, path, 65536);
    scan_keyed(slice_of_buffer(&text), &(struct wanted_key){key, &value}, 1);
    return value;
}

/* Until it executes, the child of a vfork shows its parent's memory as its own. */
static bool borrows_memory(const struct family *family, const struct member *process)
{
    const struct member *parent = family_find(family, process->parent);
    return parent && parent->mapped_bytes == process->mapped_bytes &&
           parent->resident_bytes == process->resident_bytes;
}

/* Shared pages count once. One that has let go of its own meanwhile has left them to the others. */
static double weigh(const struct family *family)
{
    CLEANUP(list_free) LIST_OF(double) shares = {0};
    LIST_EACH(process, &family->members) {
        double bytes = 1024 * read_key(process->pid, "smaps_rollup", "Pss");
        if (LIST_APPEND(&shares, isnan(bytes) ? (double)process->resident_bytes : bytes) < 0)
            return 0;
    }
    double sum = 0;
    for (size_t i = 0; i < shares.count; i++) {
        const struct member *then = &family->members.items[i];
        struct member now;
        if (!borrows_memory(family, then) && member_read(then->pid, 0, &now) &&
            now.resident_bytes >= then->resident_bytes / 2)
            sum += shares.items[i];
    }
    return sum;
}

/* That walks their page tables, so it is done only when it could give a new peak. */
static void find_peak(struct watch *watch)
{
    double sum = 0, largest = 0, *peak = &watch->found.peak_bytes;
    LIST_EACH(process, &watch->family.members) {
        sum += (double)process->resident_bytes;
        largest = fmax(largest, (double)process->resident_bytes);
    }
    *peak = fmax(*peak, largest);
    if (sum <= NOTABLE_GROWTH * *peak || boot_ns() < watch->weigh_after_ns)
        return;
    uint64_t before_ns = own_cpu_ns();
    *peak = fmax(*peak, weigh(&watch->family));
    watch->weigh_after_ns = boot_ns() + COST_FACTOR * (own_cpu_ns() - before_ns);
}

static void add_remaining(struct watch *watch)
{
    struct run_account *found = &watch->found;
    family_update(&watch->family);
    LIST_EACH(process, &watch->family.members) {
        found->user_us += (double)process->user_us;
        found->system_us += (double)process->system_us;
        found->major_faults += (double)process->major_faults;
        found->read_bytes += fmax(read_key(process->pid, "io", "read_bytes"), 0);
        found->write_bytes += fmax(read_key(process->pid, "io", "write_bytes"), 0);
    }
    if (watch->weighs_memory)
        find_peak(watch);
}

static bool pause_for(struct watch *watch, uint64_t ns)
{
    struct timespec deadline = monotonic_deadline(ns);
    LOCKED(&watch->lock);
    while (!watch->is_stopping && condition_wait_until(&watch->stopping, &watch->lock, &deadline))
        continue;
    return !watch->is_stopping;
}

/* The pauses vary, so that no rhythm of the command's is favoured. */
static void *keep_watch(void *context)
{
    struct watch *watch = context;
    uint64_t began_ns = boot_ns(), last_ns = began_ns, cost_ns = 0;
    for (unsigned short seed[3] = {1, 2, 3};;) {
        uint64_t pause_ns = MIN((last_ns - began_ns) / SAMPLES_ENOUGH, LONGEST_PAUSE_NS);
        pause_ns = MAX(MAX(pause_ns, SHORTEST_PAUSE_NS), COST_FACTOR * cost_ns);
        pause_ns = (uint64_t)((double)pause_ns * (0.5 + erand48(seed)));
        if (!pause_for(watch, pause_ns))
            break;
        uint64_t now_ns = boot_ns(), before_ns = own_cpu_ns();
        family_update(&watch->family);
        count_ready(watch, (double)MIN(now_ns - last_ns, pause_ns + LATENESS_MAX_NS) / NS_PER_MS);
        cost_ns = own_cpu_ns() - before_ns;
        last_ns = now_ns;
        if (watch->weighs_memory)
            find_peak(watch);
    }
    add_remaining(watch);
    return NULL;
}

struct watch *watch_start(pid_t first, bool weighs_memory)
{
    static struct watch watch; /* its thread may be left behind */
    watch.weighs_memory = weighs_memory;
    return family_start(&watch.family, first) &&
                   pthread_create(&watch.thread, NULL, keep_watch, &watch) == 0
               ? &watch
               : NULL;
}

static void ask_to_stop(struct watch *watch)
{
    LOCKED(&watch->lock);
    watch->is_stopping = true;
    pthread_cond_signal(&watch->stopping);
}

void watch_stop(struct watch *watch, struct run_account *account)
{
    if (!watch)
        return;
    ask_to_stop(watch);
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += STOP_PATIENCE_SECONDS;
    if (pthread_timedjoin_np(watch->thread, NULL, &deadline) != 0)
        return;
    const struct run_account *found = &watch->found;
    account->user_us += found->user_us;
    account->system_us += found->system_us;
    account->major_faults += found->major_faults;
    account->read_bytes += found->read_bytes;
    account->write_bytes += found->write_bytes;
    account->peak_bytes = fmax(account->peak_bytes, found->peak_bytes);
    account->crowded_ms = found->crowded_ms;
    memcpy(account->ready_ms, found->ready_ms, sizeof(found->ready_ms));
}
