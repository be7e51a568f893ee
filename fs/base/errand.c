#include "profilefs/base/errand.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>
#include <utlist.h>

#include "profilefs/base/cost.h"
#include "profilefs/base/status.h"

#define FIRST_LOOK_NS (2 * NS_PER_MS)
#define LONGEST_LOOK_NS (32 * NS_PER_MS)

struct run {
    struct run *prev, *next; /* in `late` */
    struct errand errand;
    pthread_cond_t finished;
    _Atomic pid_t thread;
    uint64_t cost_ns;
    bool done, is_late;
    max_align_t data[];
};

/* Static, because a stuck thread belongs to the process, and may outlive any context. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static struct run *late;

/* To start a thread costs more than most errands do, so one that is done waits for the next. */
static struct spare {
    pthread_cond_t called;
    enum {
        SPARE_NONE,
        SPARE_WAITING,
        SPARE_CALLED
    } state;
    struct run *run;
} spare;

static void forget_parents_threads(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    late = NULL;
    spare = (struct spare){0};
}

static void follow_forks(void)
{
    pthread_atfork(NULL, NULL, forget_parents_threads);
}

static bool may_begin(const struct errand *errand)
{
    unsigned of_tenant = 0, of_tenants = 0;
    LOCKED(&lock);
    for (const struct run *run = late; run; run = run->next) {
        if (run->errand.work != errand->work)
            continue;
        if (run->errand.resource == errand->resource)
            return false;
        of_tenant += run->errand.tenant == errand->tenant;
        of_tenants += run->errand.tenant != TENANT_ROOT;
    }
    return of_tenant < errand->late_max &&
           (errand->tenant == TENANT_ROOT || of_tenants < STUCK_OF_TENANTS_MAX);
}

bool errand_is_late(void (*work)(void *data), uint64_t resource)
{
    LOCKED(&lock);
    const struct run *run = late;
    while (run && (run->errand.work != work || run->errand.resource != resource))
        run = run->next;
    return run;
}

/* True if nobody waits for it any more. Sets whether this thread is now the spare one. */
static bool finish(struct run *run, bool *is_spare)
{
    LOCKED(&lock);
    run->done = true;
    pthread_cond_signal(&run->finished);
    if (run->is_late)
        DL_DELETE(late, run);
    *is_spare = run->errand.tidy && !run->is_late && spare.state == SPARE_NONE;
    if (*is_spare)
        spare.state = SPARE_WAITING;
    return run->is_late;
}

static struct run *await_call(void)
{
    LOCKED(&lock);
    while (spare.state != SPARE_CALLED)
        pthread_cond_wait(&spare.called, &lock);
    spare.state = SPARE_NONE;
    return spare.run;
}

static bool call_spare(struct run *run)
{
    LOCKED(&lock);
    if (!run->errand.tidy || spare.state != SPARE_WAITING)
        return false;
    spare.state = SPARE_CALLED;
    spare.run = run;
    pthread_cond_signal(&spare.called);
    return true;
}

static void *perform(void *context)
{
    pid_t thread = gettid();
    uint64_t spent_ns = 0;
    for (struct run *run = context; run;) {
        run->thread = thread;
        run->errand.work(run->data);
        run->cost_ns = cost_so_far_ns() - spent_ns;
        spent_ns += run->cost_ns;
        bool is_spare;
        if (finish(run, &is_spare)) {
            if (run->errand.discard)
                run->errand.discard(run->data);
            free(run);
        }
        run = is_spare ? await_call() : NULL;
    }
    return NULL;
}

static bool is_asleep(pid_t thread)
{
    char path[48];
    CLEANUP(buffer_free) struct buffer stat = {0};
    snprintf(path, sizeof(path), "/proc/self/task/%d/stat", thread);
    return thread &&
           (buffer_read_file(&stat, AT_FDCWD, path, 4096) < 0 || !strstr(stat.data, ") R "));
}

static bool is_done_within(struct run *run, uint64_t ns)
{
    struct timespec deadline = monotonic_deadline(ns);
    LOCKED(&lock);
    while (!run->done && condition_wait_until(&run->finished, &lock, &deadline))
        continue;
    return run->done;
}

/* If it gives true, the run belongs to its thread. */
static bool leave_behind(struct run *run)
{
    LOCKED(&lock);
    run->is_late = !run->done;
    if (run->is_late)
        DL_APPEND(late, run);
    return run->is_late;
}

int errand_run(struct errand *errand, void *data, size_t size)
{
    assert_may_wait("an errand"); /* not under the lock, as its log line is an errand too */
    pthread_once(&once, follow_forks);
    errand->asleep_ns = 0;
    if (!may_begin(errand))
        return -EBUSY;
    struct run *run = malloc(sizeof(*run) + size);
    if (!run)
        return -ENOMEM;
    *run = (struct run){.errand = *errand};
    memcpy(run->data, data, size);
    pthread_t thread = {0};
    bool called = call_spare(run);
    if (!called && pthread_create(&thread, NULL, perform, run) != 0) {
        free(run);
        return -EAGAIN;
    }
    if (!called && errand->tidy)
        pthread_detach(thread);

    for (uint64_t ns = FIRST_LOOK_NS; !is_done_within(run, ns); ns = MIN(2 * ns, LONGEST_LOOK_NS)) {
        errand->asleep_ns += is_asleep(run->thread) ? ns : 0;
        if (errand->asleep_ns > errand->patience_ns && leave_behind(run)) {
            if (!errand->tidy)
                pthread_detach(thread);
            if (errand->timeouts)
                status_count(errand->timeouts, 1);
            return -ETIMEDOUT;
        }
    }
    if (!errand->tidy)
        pthread_join(thread, NULL);
    cost_add(run->cost_ns);
    memcpy(data, run->data, size);
    free(run);
    return 0;
}
