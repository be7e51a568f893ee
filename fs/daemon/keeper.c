/* The keeper touches the mount only while it has the daemons' lock, so never under a live one. */
#include "fs/daemon/keeper.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>

#include "fs/daemon/mount.h"
#include "fs/daemon/parcel.h"
#include "profilefs/record/store.h"

#define INSPECTION_MS 1000
#define READERS_WAIT_SECONDS 30
#define LEAVING_DAEMON_MS 1000

struct keeper {
    int lock;
    int listener;   /* -1 once a successor has taken over */
    int connection; /* left open, so that the daemon learns of this process's end */
    uint64_t daemon_seen_ns, place_checked_ns;
    bool refusing;
};

static void hang_up(struct keeper *self)
{
    close_fd(&self->listener);
    close_fd(&self->connection);
}

static void answer(struct keeper *self)
{
    char word[KEEP_NAME_SIZE];
    int caller = parcel_accept(self->listener);
    int result = caller < 0 ? caller : parcel_hear(caller, word);
    if (result == -EPIPE) { /* check_place has no more to ask */
        result = 0;
    } else if (result == 0 && strcmp(word, PARCEL_PUT) == 0) {
        result = parcel_receive(caller, true);
        if (result == 0) {
            close_fd(&self->connection);
            self->connection = caller;
            return;
        }
    } else if (result == 0 && strcmp(word, PARCEL_GET) == 0) {
        result = parcel_send(caller);
    } else if (result == 0 && strcmp(word, PARCEL_TAKE) == 0) {
        /* It stays until it is stopped: if it ended, it would be restarted and take all back. */
        result = parcel_send(caller);
        hang_up(self);
        keep_drop_all();
        log_line("another keeper has taken over");
    } else if (result == 0) {
        result = -EPROTO;
    }
    if (result < 0)
        log_line("cannot answer a caller: %s", strerror(-result));
    close_fd(&caller);
}

/* Readers wait for the next daemon, but not for ever. Gives the device to watch for more, or -1. */
static int look_after_readers(struct keeper *self)
{
    struct mount_record record;
    struct mount mount;
    if (!mount_peek(&mount, &record) || !parcel_lock(self->lock, 0)) {
        self->daemon_seen_ns = boot_ns();
        self->refusing = false;
        return -1;
    }
    if (!channel_is_connected(mount.fd)) {
        keep_drop_all();
        self->refusing = false;
    } else if (self->refusing) {
        channel_refuse_requests(mount.fd);
    } else if (boot_ns() - self->daemon_seen_ns > READERS_WAIT_SECONDS * NS_PER_SECOND) {
        log_line("no daemon for %d s; reads fail until one comes", READERS_WAIT_SECONDS);
        channel_resend(&mount);
        self->refusing = true;
    }
    parcel_unlock(self->lock);
    return self->refusing ? mount.fd : -1;
}

static int take_place(struct keeper *self, const char *path, struct error *error)
{
    CLEANUP(close_fd) int predecessor = parcel_connect(path);
    self->listener = parcel_listen(path);
    if (self->listener < 0)
        return error_set(error, self->listener, "cannot listen at %s: %s", path,
                         strerror(-self->listener));
    int result = predecessor < 0
                     ? 0
                     : parcel_say(predecessor, PARCEL_TAKE) ?: parcel_receive(predecessor, false);
    if (result < 0)
        log_line("cannot take over from the last keeper: %s", strerror(-result));
    return 0;
}

/* A successor may die for good, and Kubernetes would see nothing wrong with this pod. */
static void check_place(struct keeper *self, const char *path)
{
    if (boot_ns() < self->place_checked_ns + INSPECTION_MS * NS_PER_MS)
        return;
    self->place_checked_ns = boot_ns();
    CLEANUP(close_fd) int holder = parcel_connect(path);
    if (holder != -ECONNREFUSED)
        return;
    struct error error;
    hang_up(self);
    log_line("%s", take_place(self, path, &error) < 0 ? error.text : "the other keeper has gone");
}

static void leave(struct keeper *self)
{
    struct mount_record record;
    struct mount mount;
    hang_up(self);
    if (mount_peek(&mount, &record) && parcel_lock(self->lock, LEAVING_DAEMON_MS)) {
        store_shelve_unwritten();
        mount_remove(&mount);
    }
    keep_drop_all();
}

int keeper_run(const char *path, struct error *error)
{
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGINT);
    sigprocmask(SIG_BLOCK, &stops, NULL);
    CLEANUP(close_fd) int signals = signalfd(-1, &stops, SFD_CLOEXEC);
    if (signals < 0)
        return error_set(error, -errno, "cannot wait for signals: %s", strerror(errno));

    CLEANUP(close_fd) int lock = parcel_open_lock(path, error);
    struct keeper self = {.lock = lock, .connection = -1, .daemon_seen_ns = boot_ns()};
    int result = lock < 0 ? lock : take_place(&self, path, error);
    if (result < 0)
        return result;

    for (bool stopped = false; !stopped;) {
        check_place(&self, path);
        struct pollfd sources[] = {{signals, POLLIN, 0},
                                   {self.listener, POLLIN, 0},
                                   {look_after_readers(&self), POLLIN, 0}};
        poll(sources, COUNT_OF(sources), INSPECTION_MS);
        if (sources[1].revents)
            answer(&self);
        stopped = sources[0].revents;
    }
    leave(&self);
    return 0;
}
