#include "profilefs/probes/guard.h"

#include <string.h>

#include "probes/proc/sysroot.h"
#include "profilefs/base/errand.h"
#include "profilefs/base/pace.h"

#define PATIENCE_NS (100 * NS_PER_MS)
#define LEAST_PATIENCE_NS (10 * NS_PER_MS)
#define LATE_MAX 256

static const struct pace_rule waiting_rule = {20, 0, 4 * NS_PER_SECOND, 2 * NS_PER_SECOND};

static _Thread_local bool guarded;
static _Thread_local struct pace waiting;

void guard_this_thread(void)
{
    guarded = true;
}

static void perform(void *data)
{
    struct guarded_read *read = data;
    read->result = read->read(read);
}

static void discard(void *data)
{
    struct guarded_read *read = data;
    if (read->discard)
        read->discard(read);
}

bool guard_is_stuck(pid_t pid)
{
    return errand_is_late(perform, (uint64_t)pid);
}

/* `status` needs no lock. */
static bool may_be_stuck(pid_t pid)
{
    CLEANUP(buffer_free) struct buffer status = {0};
    return pid < 0 || (sysroot_read(&status, "/proc/%d/status", pid) == 0 &&
                       strstr(status.data, "\nState:\tD"));
}

int guard_read(struct guarded_read *read)
{
    if (guard_is_stuck(read->pid))
        return -ETIMEDOUT;
    if (!guarded)
        return read->read(read);

    uint64_t began_ns = boot_ns();
    struct errand errand = {.work = perform,
                            .discard = discard,
                            .tidy = true,
                            .patience_ns = pace_wait_ns(&waiting, &waiting_rule, began_ns)
                                               ? LEAST_PATIENCE_NS
                                               : PATIENCE_NS,
                            .timeouts = "process_timeouts",
                            .resource = (uint64_t)read->pid,
                            .late_max = LATE_MAX};
    int result = errand_run(&errand, read, read->size);
    pace_charge(&waiting, &waiting_rule, began_ns, errand.asleep_ns);
    if (result == 0)
        return read->result;
    /* With no thread to spare, other processes must not go unread. */
    return result == -ETIMEDOUT || may_be_stuck(read->pid) ? -ETIMEDOUT : read->read(read);
}
