/*
 * One thread and one loop. Events only change the state; `advance` then takes the next step. A
 * reload goes: dry run, stop the worker, (execute the new binary,) start a worker. Requests wait
 * in the kernel meanwhile. If that worker cannot start, the last settings or binary come back.
 */
#include "fs/daemon/supervisor.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "fs/daemon/background.h"
#include "fs/daemon/dry_run.h"
#include "fs/daemon/keeper_client.h"
#include "fs/daemon/report.h"
#include "fs/daemon/worker_process.h"
#include "profilefs/record/store.h"

#define INSPECTION_MS 1000
#define RESTART_SIGNAL SIGUSR1 /* the unit's RestartKillSignal */

enum goal {
    GOAL_SERVE,
    GOAL_LEAVE_MOUNT, /* to the next supervisor that systemd starts */
    GOAL_LEAVE_TO_KEEPER,
    GOAL_STOP,
};

struct supervisor {
    struct origin *origin;
    const struct mount *mount;
    struct report *report;
    struct worker_process worker;
    struct dry_run dry_run;
    enum goal goal;

    struct options options;
    struct options candidate; /* in a dry run */
    bool known_good;          /* a worker has served with `options` */
    bool follows_other_build;
    bool wants_reload, wants_upgrade;
    int next_binary;     /* has passed its dry run, or -1 */
    const char *success; /* to report when the next worker is ready, or NULL */

    int result;
    struct error *error;
};

static sigset_t taken_signals(void)
{
    static const int numbers[] = {SIGTERM, SIGINT, SIGHUP, SIGUSR2, RESTART_SIGNAL, SIGCHLD};
    sigset_t signals;
    sigemptyset(&signals);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        sigaddset(&signals, numbers[i]);
    return signals;
}

void supervisor_block_signals(void)
{
    sigset_t signals = taken_signals();
    sigprocmask(SIG_SETMASK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
}

static void move_options(struct options *to, struct options *from)
{
    options_free(to);
    *to = *from;
    *from = (struct options){0};
}

static void give_up(struct supervisor *self, const char *why)
{
    self->result = error_set(self->error, -EIO, "%s", why);
    self->goal = GOAL_STOP;
}

/* Goes back to the binary or the settings that last served. A first start has neither. */
static void fall_back(struct supervisor *self, const char *why)
{
    const struct origin *origin = self->origin;
    if (origin->previous_binary >= 0) {
        if (self->follows_other_build) /* release 0.1.0 would not drop this build's state */
            keep_drop_worker_state();
        handover_execute(origin, origin->previous_binary, why);
    }

    CLEANUP(buffer_free) struct buffer text = {0};
    struct error ignored;
    options_free(&self->options);
    if (handover_saved_config(&text) < 0 ||
        options_load(&origin->invocation, &text, &self->options, &ignored) < 0) {
        give_up(self, why);
        return;
    }
    self->known_good = true;
    self->success = NULL;
    report_reload(self->report, "failed: %s", why);
}

static void on_worker_ready(struct supervisor *self)
{
    if (self->worker.asked_to_stop)
        return;
    if (!self->known_good)
        handover_save_config(&self->options.config_text);
    self->known_good = true;
    close_fd(&self->origin->previous_binary);
    if (self->success)
        report_reload(self->report, "ok: %s", self->success);
    self->success = NULL;
    sd_notify(0, "READY=1");
    background_report("");
}

static void on_worker_gone(struct supervisor *self, int wait_status)
{
    struct worker_process *worker = &self->worker;
    if (worker_listen(worker))
        on_worker_ready(self);
    worker_clean_up(worker, wait_status, self->mount);
    if (!channel_is_connected(self->mount->fd))
        self->goal = GOAL_STOP;

    bool expected = worker->asked_to_stop || self->goal != GOAL_SERVE;
    if (expected && wait_status == 0)
        return;
    if (self->goal != GOAL_SERVE && worker->ready) {
        self->result = error_set(self->error, -EIO, "%s", worker->failure.text);
    } else if (!expected && !self->known_good) {
        fall_back(self, worker->failure.text);
    } else if (self->goal == GOAL_SERVE) {
        log_line("%s; starting another%s", worker->failure.text,
                 worker_is_backing_off(worker) ? " after a pause" : "");
        report_worker_lost(self->report, worker->failure.text);
    }
}

static void on_dry_run_over(struct supervisor *self, int wait_status)
{
    struct error error;
    if (dry_run_result(&self->dry_run, wait_status, &error) < 0) {
        report_reload(self->report, "failed: %s", error.text);
        close_fd(&self->dry_run.binary);
        return;
    }
    self->next_binary = self->dry_run.binary;
    if (self->next_binary < 0) {
        move_options(&self->options, &self->candidate);
        self->known_good = false;
        self->success = "settings";
    }
    worker_ask_to_stop(&self->worker, true);
    self->worker.crashes = 0;
    self->worker.next_start_ns = 0;
}

static void reap(struct supervisor *self)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (pid == self->worker.pid)
            on_worker_gone(self, status);
        else if (pid == self->dry_run.pid)
            on_dry_run_over(self, status);
    }
}

static void take_signals(struct supervisor *self, int signals)
{
    for (struct signalfd_siginfo info; read(signals, &info, sizeof(info)) == sizeof(info);) {
        uint32_t number = info.ssi_signo;
        if ((number == SIGTERM || number == SIGINT) && self->goal != GOAL_STOP)
            self->goal =
                keeper_update(self->options.keeper, true) ? GOAL_LEAVE_TO_KEEPER : GOAL_STOP;
        if (number == RESTART_SIGNAL && handover_has_store() && self->goal == GOAL_SERVE)
            self->goal = GOAL_LEAVE_MOUNT;
        self->wants_reload |= number == SIGHUP;
        self->wants_upgrade |= number == SIGUSR2;
    }
}

static int check_same_mountpoint(const struct supervisor *self, const struct options *options,
                                 struct error *error)
{
    const struct mount_record *record = self->mount->record;
    if (strcmp(options->settings.mountpoint, record->given_path) == 0)
        return 0;
    return error_set(error, -EINVAL, "to move the mount from %s to %s, stop profilefs first",
                     record->given_path, options->settings.mountpoint);
}

/* A new binary reads the settings for itself, as they may have keys that this one lacks. */
static void start_dry_run(struct supervisor *self)
{
    struct error error;
    int result;
    if (self->wants_upgrade) {
        self->wants_upgrade = false;
        result = dry_run_start_binary(&self->dry_run, self->origin, &error);
    } else {
        self->wants_reload = false;
        options_free(&self->candidate);
        result = options_load(&self->origin->invocation, NULL, &self->candidate, &error);
        if (result == 0)
            result = check_same_mountpoint(self, &self->candidate, &error);
        if (result == 0)
            result = dry_run_start_settings(&self->dry_run, &self->candidate.settings, &error);
    }
    if (result < 0)
        report_reload(self->report, "failed: %s", error.text);
}

/* Signals that are still to be acted on are sent again, as a pending one survives the exec. */
static void upgrade(struct supervisor *self)
{
    if (self->wants_reload)
        kill(getpid(), SIGHUP);
    if (self->wants_upgrade)
        kill(getpid(), SIGUSR2);
    int result = handover_execute(self->origin, self->next_binary, NULL);
    report_reload(self->report, "failed: cannot execute %s: %s", self->origin->program,
                  strerror(-result));
    close_fd(&self->next_binary);
}

static void advance(struct supervisor *self)
{
    struct worker_process *worker = &self->worker;
    keeper_update(self->options.keeper, false);
    if (!worker->pid && self->next_binary >= 0)
        upgrade(self);
    if (!worker->pid && boot_ns() >= worker->next_start_ns &&
        worker_spawn(worker, &self->options.settings, self->known_good, self->mount) < 0)
        on_worker_gone(self, W_EXITCODE(EXIT_FAILURE, 0));

    bool settled = self->known_good && !self->dry_run.pid && self->next_binary < 0;
    if (settled && (self->wants_reload || self->wants_upgrade))
        start_dry_run(self);
}

static int timeout_ms(const struct supervisor *self)
{
    uint64_t now_ns = boot_ns(), due_ns = self->worker.next_start_ns;
    if (self->worker.pid || due_ns > now_ns + INSPECTION_MS * NS_PER_MS)
        return INSPECTION_MS;
    return due_ns > now_ns ? (int)((due_ns - now_ns) / NS_PER_MS) + 1 : 0;
}

static void wait_for_events(struct supervisor *self, int signals, int mount_table)
{
    struct worker_process *worker = &self->worker;
    struct pollfd sources[] = {
        {self->mount->fd, worker_is_backing_off(worker) ? POLLIN : 0, 0},
        {mount_table, POLLPRI, 0},
        {signals, POLLIN, 0},
        {worker->link, POLLIN, 0},
    };
    /* Polling the device would make the kernel wake this process for every request. */
    if (worker->pid)
        sources[0].fd = -1;
    poll(sources, COUNT_OF(sources), timeout_ms(self));

    if ((sources[0].revents & POLLERR) || (sources[1].revents && !mount_is_attached(self->mount)))
        self->goal = GOAL_STOP;
    else if (sources[0].revents & POLLIN)
        channel_refuse_requests(self->mount->fd);
    take_signals(self, signals);
    if (worker_listen(worker))
        on_worker_ready(self);
    reap(self);
    if (worker_inspect(worker))
        on_worker_gone(self, SIGKILL);
    if (self->dry_run.pid && boot_ns() > self->dry_run.deadline_ns)
        kill(self->dry_run.pid, SIGKILL);
}

static void begin(struct supervisor *self, const struct error *options_error)
{
    const struct origin *origin = self->origin;
    struct error error;
    if (origin->failed_upgrade)
        fall_back(self, origin->failed_upgrade);
    else if (options_error)
        fall_back(self, options_error->text);
    else if (check_same_mountpoint(self, &self->options, &error) < 0)
        fall_back(self, error.text);
    else if (origin->executed)
        self->success = "upgraded to " PROFILEFS_VERSION;

    self->follows_other_build = keep_has_stale_state();
    if (self->follows_other_build)
        keep_drop_worker_state();
}

int supervisor_run(struct origin *origin, const struct mount *mount, struct options *options,
                   const struct error *options_error, struct error *error)
{
    struct supervisor self = {
        .origin = origin, .mount = mount, .worker.link = -1, .next_binary = -1, .error = error};
    move_options(&self.options, options);
    sigset_t taken = taken_signals();
    CLEANUP(close_fd) int signals = signalfd(-1, &taken, SFD_CLOEXEC | SFD_NONBLOCK);
    CLEANUP(close_fd) int mount_table = open("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC);
    if (signals < 0 || mount_table < 0 || !(self.report = report_open()))
        give_up(&self, strerror(errno));
    else
        begin(&self, options_error);

    while (self.goal == GOAL_SERVE) {
        advance(&self);
        wait_for_events(&self, signals, mount_table);
    }

    sd_notify(0, "STOPPING=1");
    if (self.dry_run.pid)
        kill(self.dry_run.pid, SIGKILL);
    for (worker_ask_to_stop(&self.worker, self.goal != GOAL_STOP); self.worker.pid;)
        wait_for_events(&self, signals, mount_table);
    if (self.goal == GOAL_LEAVE_TO_KEEPER && !keeper_update(self.options.keeper, true))
        self.goal = GOAL_STOP;
    if (self.goal == GOAL_STOP) {
        store_shelve_unwritten();
        mount_remove(mount);
        keep_drop_all();
        keeper_update(self.options.keeper, true);
    }
    options_free(&self.options);
    options_free(&self.candidate);
    return self.result;
}
