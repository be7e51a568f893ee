#include "fs/daemon/worker_process.h"

#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "fs/daemon/background.h"
#include "fs/daemon/child.h"
#include "fs/daemon/handover.h"
#include "fs/daemon/keeper_client.h"
#include "fs/daemon/link.h"
#include "profilefs/probes/proc.h"

#define START_TIMEOUT_NS (120 * NS_PER_SECOND)
#define STOP_TIMEOUT_NS (15 * NS_PER_SECOND)
#define SILENCE_MAX_NS (20 * NS_PER_SECOND)
#define STUCK_AFTER_NS (2 * NS_PER_SECOND)
#define HEALTHY_AFTER_NS (10 * NS_PER_SECOND)
#define SHORTEST_CYCLE_NS (50 * NS_PER_MS)
#define CRASHES_BEFORE_BACKOFF 3
#define FIRST_BACKOFF_NS (500 * NS_PER_MS)
#define BACKOFF_DOUBLINGS 6

int worker_spawn(struct worker_process *worker, const struct settings *settings, bool known_good,
                 const struct mount *mount)
{
    *worker =
        (struct worker_process){.link = -1, .started_ns = boot_ns(), .crashes = worker->crashes};
    int ends[2] = {-1, -1};
    pid_t pid = link_open(ends) < 0 ? -1 : fork();
    if (pid == 0) {
        close(ends[0]);
        /* The next supervisor would get this worker's state, and not wait for it to end. */
        if (handover_has_store() || keeper_is_wanted())
            prctl(PR_SET_PDEATHSIG, SIGKILL);
        background_report(NULL);
        worker_run(settings, known_good, mount, ends[1]);
    }
    close_fd(&ends[1]);
    if (pid < 0) {
        close_fd(&ends[0]);
        return error_set(&worker->failure, -errno, "cannot start a worker: %s", strerror(errno));
    }
    worker->pid = pid;
    worker->link = ends[0];
    worker->deadline_ns = worker->started_ns + START_TIMEOUT_NS;
    return 0;
}

static void keep_for_worker(const char *name, int fd)
{
    int result = fd < 0 ? 0 : keep_put(name, fd);
    if (result < 0)
        log_line("cannot keep %s: %s", name, strerror(-result));
    if (fd < 0 || result < 0)
        keep_drop(name);
}

static void on_heartbeat(struct worker_process *worker)
{
    worker->ready = true;
    worker->silence_ns = 0;
    worker->inspected_ns = boot_ns();
}

bool worker_listen(struct worker_process *worker)
{
    bool was_ready = worker->ready;
    while (worker->link >= 0) {
        struct link_message message;
        CLEANUP(close_fd) int fd = -1;
        int result = link_receive(worker->link, &message, &fd);
        if (result == -EAGAIN)
            break;
        if (result < 0)
            close_fd(&worker->link);
        else if (message.type == LINK_KEEP)
            keep_for_worker(message.text, fd);
        else if (message.type == LINK_FAILED)
            TEXT_COPY(worker->failure.text, message.text);
        else
            on_heartbeat(worker);
    }
    if (worker->ready && !worker->asked_to_stop)
        worker->deadline_ns = 0;
    return worker->ready && !was_ready;
}

void worker_ask_to_stop(struct worker_process *worker, bool has_successor)
{
    if (!worker->pid || worker->asked_to_stop)
        return;
    sigqueue(worker->pid, SIGTERM, (union sigval){.sival_int = has_successor});
    kill(worker->pid, SIGCONT);
    worker->asked_to_stop = true;
    worker->deadline_ns = boot_ns() + STOP_TIMEOUT_NS;
}

/* A long gap between two looks means that the supervisor stood still too, as in a suspend. */
static bool has_fallen_silent(struct worker_process *worker)
{
    uint64_t now_ns = boot_ns(), gap_ns = now_ns - worker->inspected_ns;
    worker->inspected_ns = now_ns;
    worker->silence_ns += MIN(gap_ns, 2 * NS_PER_SECOND);
    return worker->silence_ns > SILENCE_MAX_NS;
}

bool worker_inspect(struct worker_process *worker)
{
    if (!worker->pid)
        return false;
    if (worker->deadline_ns && boot_ns() > worker->deadline_ns) {
        error_set(&worker->failure, 0, "the worker took too long to %s",
                  worker->asked_to_stop ? "stop" : "start");
        kill(worker->pid, SIGKILL);
    } else if (!worker->deadline_ns && has_fallen_silent(worker)) {
        error_set(&worker->failure, 0, "the worker stopped taking requests");
        kill(worker->pid, SIGKILL);
    }

    /* A thread that is stuck in the kernel, as on a hung mount, holds back SIGCHLD for as long as
     * it stays there. It will never run the worker's code again, so a new worker is safe. */
    struct process_stat stat;
    bool overdue =
        worker->deadline_ns || worker->silence_ns > (HEARTBEAT_MS + HEARTBEAT_MS / 4) * NS_PER_MS;
    if (overdue && !worker->dead_since_ns &&
        process_read_stat(worker->pid, worker->pid, &stat) == 0 && stat.state == 'Z')
        worker->dead_since_ns = boot_ns();
    return worker->dead_since_ns && boot_ns() > worker->dead_since_ns + STUCK_AFTER_NS;
}

static void schedule_restart(struct worker_process *worker, int wait_status)
{
    uint64_t now_ns = boot_ns();
    /* An operator's kill says nothing about the worker's health. */
    bool ended_from_outside = worker->ready && (wait_status == 0 || wait_status == SIGKILL);
    if (ended_from_outside || (worker->ready && now_ns - worker->started_ns > HEALTHY_AFTER_NS))
        worker->crashes = 0;
    if (!ended_from_outside)
        worker->crashes++;

    worker->next_start_ns = worker->started_ns + SHORTEST_CYCLE_NS;
    if (worker->crashes > CRASHES_BEFORE_BACKOFF) {
        unsigned doublings = worker->crashes - CRASHES_BEFORE_BACKOFF - 1;
        worker->next_start_ns = now_ns + (FIRST_BACKOFF_NS << MIN(doublings, BACKOFF_DOUBLINGS));
    }
}

void worker_clean_up(struct worker_process *worker, int wait_status, const struct mount *mount)
{
    close_fd(&worker->link);
    worker->pid = 0;
    channel_resend(mount);

    char how[64];
    child_describe(wait_status, how, sizeof(how));
    if (!worker->failure.text[0])
        error_set(&worker->failure, 0, "the worker %s", how);
    schedule_restart(worker, wait_status);
}

bool worker_is_backing_off(const struct worker_process *worker)
{
    return !worker->pid && worker->crashes > CRASHES_BEFORE_BACKOFF;
}
