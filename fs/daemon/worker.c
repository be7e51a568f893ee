/* The worker: starts the model, joins the mount, and reads requests on several threads. */
#include <fcntl.h>
#include <linux/fuse.h>
#include <malloc.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/param.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "fs/daemon/heap.h"
#include "fs/daemon/link.h"
#include "fs/daemon/modules.h"
#include "fs/daemon/worker_process.h"
#include "profilefs/base/status.h"
#include "profilefs/fuse/filesystem.h"
#include "profilefs/record/store.h"

#define FEWEST_SERVERS 4
#define MOST_SERVERS 16
#define MALLOC_ARENAS 4
#define WAKE_SIGNAL SIGURG
#define WATCH_NS (50 * NS_PER_US)
#define LATE_WATCH_NS (4 * WATCH_NS)
#define LATE_PAUSES 50

struct server {
    pthread_t thread;
    struct worker *worker;
    void *buffer;
    pthread_mutex_t lock;
    bool waiting, made_progress;
    atomic_bool finished;
};

struct worker {
    struct settings settings;
    struct filesystem *fs;
    int device; /* the descriptor of /dev/fuse that `fs` answers on */
    pthread_mutex_t start_gate;
    atomic_bool stopping;
    _Atomic uint64_t next_watch_ns; /* UINT64_MAX during one */
    size_t server_count;
    struct server servers[MOST_SERVERS];
};

/* One for the process, like the kept descriptors that it reports. */
static int supervisor_link;

static int tell_supervisor(const char *name, int fd)
{
    return link_send(supervisor_link, LINK_KEEP, name, fd);
}

static void set_waiting(struct server *server, bool waiting)
{
    LOCKED(&server->lock);
    server->waiting = waiting;
    server->made_progress = true;
}

/* False if every thread has been on one request since the last call. */
static bool takes_requests(struct worker *worker)
{
    bool any = false;
    for (size_t i = 0; i < worker->server_count; i++) {
        LOCKED(&worker->servers[i].lock);
        any |= worker->servers[i].waiting || worker->servers[i].made_progress;
        worker->servers[i].made_progress = false;
    }
    return any;
}

/*
 * A reader's next request follows a lookup, an open or a read at once. For a CPU to go idle and be
 * woken takes longer than to watch for it. The reader may be waiting for this very CPU. If other
 * work is, a watch comes back late, and then there is none for a while.
 */
static void watch_for_next(struct worker *worker, uint32_t last_opcode)
{
    uint64_t began_ns = boot_ns(), due_ns = worker->next_watch_ns;
    if ((last_opcode != FUSE_LOOKUP && last_opcode != FUSE_OPEN && last_opcode != FUSE_READ) ||
        began_ns < due_ns ||
        !atomic_compare_exchange_strong(&worker->next_watch_ns, &due_ns, UINT64_MAX))
        return;
    struct pollfd device = {.fd = worker->device, .events = POLLIN};
    while (poll(&device, 1, 0) == 0 && boot_ns() < began_ns + WATCH_NS)
        sched_yield();
    uint64_t took_ns = boot_ns() - began_ns;
    worker->next_watch_ns =
        took_ns < LATE_WATCH_NS ? 0 : began_ns + MIN(LATE_PAUSES * took_ns, NS_PER_SECOND);
}

/* libfuse's own loop drops a request that it reads while stopping, which would fail a reader. */
static void *serve(void *context)
{
    struct server *server = context;
    struct worker *worker = server->worker;
    pthread_mutex_lock(&worker->start_gate);
    pthread_mutex_unlock(&worker->start_gate);
    while (!worker->stopping) {
        set_waiting(server, true);
        ssize_t length = read(worker->device, server->buffer, REQUEST_BUFFER_SIZE);
        set_waiting(server, false);
        if (length > 0) {
            uint32_t opcode = ((const struct fuse_in_header *)server->buffer)->opcode;
            filesystem_process(worker->fs, server->buffer, (size_t)length);
            watch_for_next(worker, opcode);
        } else if (errno != EINTR && errno != ENOENT) {
            if (errno != ENODEV && errno != ECONNABORTED)
                log_line("cannot read a request: %s", strerror(errno));
            kill(getpid(), SIGTERM);
            break;
        }
    }
    server->finished = true;
    return NULL;
}

static void wake(int signal)
{
    (void)signal;
}

static int send_heartbeat(void)
{
    return link_send(supervisor_link, LINK_READY, "", -1);
}

/*
 * No request is taken before the first heartbeat. Until that, the supervisor takes a hang for a
 * slow start and a death for settings that do not work.
 */
static int start_servers(struct worker *worker, struct error *error)
{
    LOCKED(&worker->start_gate);
    long cpus = sysconf(_SC_NPROCESSORS_ONLN);
    size_t count = (size_t)MIN(MAX(cpus, FEWEST_SERVERS), MOST_SERVERS);
    char *buffer = channel_map_buffers(count);
    if (!buffer)
        return error_set(error, -errno, "cannot make shared memory: %s", strerror(errno));
    for (; worker->server_count < count; buffer += REQUEST_BUFFER_SIZE) {
        struct server *server = &worker->servers[worker->server_count];
        *server = (struct server){.worker = worker, .buffer = buffer, .made_progress = true};
        int failure = pthread_create(&server->thread, NULL, serve, server);
        if (failure)
            return error_set(error, -failure, "cannot start a thread: %s", strerror(failure));
        pthread_setname_np(server->thread, "serve");
        worker->server_count++;
    }
    send_heartbeat();
    return 0;
}

/* Interrupts a thread that waits for a request. One that is serving must not meet an EINTR. */
static bool interrupt_if_waiting(struct server *server)
{
    LOCKED(&server->lock);
    if (server->waiting)
        pthread_kill(server->thread, WAKE_SIGNAL);
    return server->finished;
}

static void stop_servers(struct worker *worker)
{
    sigaction(WAKE_SIGNAL, &(struct sigaction){.sa_handler = wake}, NULL);
    worker->stopping = true;
    for (bool busy = true; busy; usleep(200)) {
        busy = false;
        for (size_t i = 0; i < worker->server_count; i++)
            busy |= !interrupt_if_waiting(&worker->servers[i]);
    }
    for (size_t i = 0; i < worker->server_count; i++)
        pthread_join(worker->servers[i].thread, NULL);
}

/*
 * Every worker answers the saved INIT, and the kernel ignores all but the first. That answer must
 * go to the descriptor that INIT came from, so a clone takes its place only afterwards.
 */
static int join_mount(struct worker *worker, const struct mount *mount, struct error *error)
{
    struct mount_record *record = mount->record;
    if (!filesystem_process(worker->fs, record->init, record->init_length))
        return error_set(error, -EPROTO, "libfuse cannot agree on a protocol with the kernel");

    status_set("crash_recovery", "%s", channel_can_resend(record) ? "resend" : "clone");
    if (channel_can_resend(record))
        return 0;
    CLEANUP(close_fd) int clone = channel_clone(mount->fd);
    if (clone >= 0 && dup3(clone, worker->device, O_CLOEXEC) >= 0)
        return 0;
    int result = clone < 0 ? clone : -errno;
    return error_set(error, result, "cannot clone /dev/fuse: %s", strerror(-result));
}

/* Gives whether the supervisor has said that another worker follows. */
static bool send_heartbeats(struct worker *worker)
{
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGTERM);
    CLEANUP(close_fd) int signals = signalfd(-1, &stops, SFD_CLOEXEC | SFD_NONBLOCK);
    struct pollfd sources[] = {{supervisor_link, POLLIN, 0}, {signals, POLLIN, 0}};
    while (poll(sources, COUNT_OF(sources), HEARTBEAT_MS) <= 0)
        if (takes_requests(worker) && send_heartbeat() < 0)
            return false;
    struct signalfd_siginfo stop;
    return read(signals, &stop, sizeof(stop)) == sizeof(stop) && stop.ssi_int;
}

static int serve_mount(struct worker *worker, struct model *model, const struct mount *mount,
                       struct error *error)
{
    worker->device = fcntl(mount->fd, F_DUPFD_CLOEXEC, 0);
    int result = filesystem_start(model, worker->device, &worker->fs, error);
    if (result < 0)
        return result;

    result = join_mount(worker, mount, error);
    if (result == 0)
        result = start_servers(worker, error);
    if (result == 0)
        store_note_serving(store_of(model));
    if (result == 0 && send_heartbeats(worker))
        store_hand_over(store_of(model));
    stop_servers(worker);
    filesystem_stop(worker->fs);
    return result;
}

/* Rules that another build accepted must not stop a recovery. */
static int check_settings(struct settings *settings, bool known_good, struct error *error)
{
    settings->rules_kept = known_good;
    int result = model_check(all_modules, settings, error);
    if (result == 0 || !known_good)
        return result;
    log_line("site rules are off: %s", error->text);
    status_set("site_rules", "off: %s", error->text);
    settings->rules_dir = NULL;
    settings->rules_dir_given = settings->rules_kept = false;
    return model_check(all_modules, settings, error);
}

_Noreturn void worker_run(const struct settings *settings, bool known_good,
                          const struct mount *mount, int link)
{
    /* glibc would make eight arenas a CPU, and each holds on to what was freed in it. */
    mallopt(M_ARENA_MAX, MALLOC_ARENAS);
    supervisor_link = link;
    keep_set_holder(tell_supervisor);
    status_set("version", "%s", PROFILEFS_VERSION);
    pid_t supervisor = getppid();
    status_set("pid", "%d", supervisor);
    status_set("worker_pid", "%d", getpid());

    struct worker worker = {.settings = *settings};
    struct error error = {0};
    int result = check_settings(&worker.settings, known_good, &error);
    heap_prepare();
    struct model *model = model_new(all_modules, &worker.settings);
    if (result == 0)
        result = model ? model_start(model, &error) : -ENOMEM;
    if (result == 0) {
        result = serve_mount(&worker, model, mount, &error);
        model_stop(model);
    }
    model_free(model);
    if (getppid() != supervisor)
        store_shelve_unwritten();
    if (result < 0)
        link_send(link, LINK_FAILED, error.text[0] ? error.text : strerror(-result), -1);
    exit(result < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}
