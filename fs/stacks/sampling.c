/* The thread that runs one sampler, has it cut where recordings begin and end, and fills them. */
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>
#include <utlist.h>

#include "fs/stacks/peer_names.h"
#include "fs/stacks/state.h"
#include "profilefs/base/status.h"
#include "profilefs/base/subprocess.h"

#define LOOK_NS (100 * NS_PER_MS)
#define BETWEEN_CUTS_NS (50 * NS_PER_MS)
#define ANSWER_NS (60 * NS_PER_SECOND)
#define EXIT_MS 1000
#define TREE_BYTES_MAX ((size_t)64 << 20)
#define SHORTEST_LIFE_NS NS_PER_SECOND /* so that starting and leaving cannot be done in a rush */

struct driver {
    struct sampling *sampling;
    struct subprocess sampler;
    int socket;
    uint64_t began_ns;
    uint64_t cuts_asked, cuts_made, slices; /* the first cut comes unasked */
    uint64_t asked_ns;                      /* for the latest cut */
};

static void become_sampler(const void *environment, int input, int output)
{
    if (dup2(input, STDIN_FILENO) >= 0 && dup2(output, STDOUT_FILENO) >= 0)
        execve(HELPER_PROGRAM, (char *[]){SAMPLER_NAME, NULL}, environment);
}

static int start_sampler(struct driver *driver)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    CLEANUP(close_fd) int theirs = ends[1];
    driver->socket = ends[0];
    const struct sampler_job *job = &driver->sampling->job;
    if (send(driver->socket, job, sizeof(*job), MSG_NOSIGNAL) < 0)
        return -errno;
    struct helper_environment environment = helper_environment();
    driver->sampler = (struct subprocess){become_sampler, environment.variables, theirs,
                                          .tenant = driver->sampling->tenant};
    return subprocess_start(&driver->sampler);
}

static void tell_listener(struct stacks *stacks)
{
    LOCKED(&stacks->listener_lock);
    if (stacks->changed)
        stacks->changed(stacks->context);
}

static bool is_unfinished(const struct recording *recording)
{
    return recording->stage == RECORDING_STARTING || recording->stage == RECORDING_RUNNING;
}

/* One that was left early stays in its tenant's count for a while, as it has cost a cut. */
static void drop_unwanted(struct sampling *sampling, uint64_t now_ns)
{
    struct recording *recording, *next;
    DL_FOREACH_SAFE(sampling->recordings, recording, next) {
        bool is_forced = sampling->stacks->is_stopping;
        if (!is_forced && (recording->users || now_ns < recording->kept_until_ns))
            continue;
        if (is_unfinished(recording))
            recording->stage = -ECANCELED;
        if (!is_forced && now_ns < recording->asked_ns + SHORTEST_LIFE_NS)
            continue;
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a list with this in it has a head */
        DL_DELETE(sampling->recordings, recording);
        call_tree_free(&recording->tree);
        LIST_FREE(&recording->readers);
        free(recording);
    }
}

/* When it wants its next cut. */
static uint64_t cut_due_ns(const struct recording *recording)
{
    if (!is_unfinished(recording) || recording->last_cut != NO_CUT)
        return UINT64_MAX;
    if (recording->first_cut == NO_CUT || recording->is_ending)
        return 0;
    return recording->started_ns && recording->seconds != UNTIL_READ
               ? recording->started_ns + recording->seconds * NS_PER_SECOND
               : UINT64_MAX;
}

/* Gives how long it may sleep, or -1 once nothing is being recorded. */
static int plan(struct driver *driver)
{
    struct sampling *sampling = driver->sampling;
    LOCKED(&sampling->stacks->lock);
    uint64_t now_ns = boot_ns(), next_ns = now_ns + LOOK_NS;
    drop_unwanted(sampling, now_ns);
    uint64_t allowed_ns =
        driver->cuts_made < driver->cuts_asked ? UINT64_MAX : driver->asked_ns + BETWEEN_CUTS_NS;
    bool is_wanted = false, cuts = false;
    struct recording *recording;
    DL_FOREACH(sampling->recordings, recording) {
        is_wanted |= is_unfinished(recording);
        if (!driver->cuts_made)
            recording->first_cut = 0;
        uint64_t due_ns = MAX(cut_due_ns(recording), allowed_ns);
        if (due_ns > now_ns) {
            next_ns = MIN(next_ns, due_ns);
            continue;
        }
        *(recording->first_cut == NO_CUT ? &recording->first_cut : &recording->last_cut) =
            driver->cuts_asked;
        cuts = true;
    }
    if (cuts) {
        send(driver->socket, "", 1,
             MSG_DONTWAIT | MSG_NOSIGNAL); /* a failure shows in its output */
        driver->cuts_asked++;
        driver->asked_ns = now_ns;
    }
    sampling->is_closed = !is_wanted;
    return is_wanted ? (int)((next_ns - now_ns) / NS_PER_MS) + 1 : -1;
}

static void note_cut(struct driver *driver)
{
    LOCKED(&driver->sampling->stacks->lock);
    struct recording *recording;
    DL_FOREACH(driver->sampling->recordings, recording) {
        if (recording->stage == RECORDING_STARTING &&
            (!driver->cuts_made || recording->first_cut == driver->cuts_made)) {
            recording->first_cut = driver->cuts_made;
            recording->stage = RECORDING_RUNNING;
            recording->started_ns = boot_ns();
        }
    }
    driver->cuts_made++;
}

/* The first after `after`, or of all, that the slice belongs to. Only this thread removes any. */
static struct recording *next_taker(const struct driver *driver, const struct recording *after)
{
    LOCKED(&driver->sampling->stacks->lock);
    struct recording *recording = after ? after->next : driver->sampling->recordings;
    while (recording &&
           (recording->stage != RECORDING_RUNNING || recording->first_cut >= driver->slices))
        recording = recording->next;
    return recording;
}

static int add_slice(struct driver *driver, const char *bytes, size_t length)
{
    struct stacks *stacks = driver->sampling->stacks;
    CLEANUP(call_tree_free) struct call_tree slice;
    CLEANUP(peer_names_free)
    struct peer_names names = {.model = stacks->model, .subject = &driver->sampling->subject};
    int result = call_tree_init(&slice) ?: call_tree_decode(&slice, bytes, length);
    for (struct recording *recording = NULL;
         result == 0 && (recording = next_taker(driver, recording));) {
        result = call_tree_add(&recording->tree, &slice, with_peer_name, &names);
        LOCKED(&stacks->lock);
        if (result == 0 && recording->last_cut == driver->slices) {
            recording->stage = RECORDING_FINISHED;
            recording->kept_until_ns = boot_ns() + REOPENING_NS;
        }
    }
    driver->slices++;
    return result;
}

static int receive(struct driver *driver, struct error *error)
{
    struct sampler_answer answer;
    uint64_t deadline_ns = boot_ns() + 5 * NS_PER_SECOND;
    if (subprocess_receive(&driver->sampler, &answer, sizeof(answer), deadline_ns) < 0 ||
        answer.tree_bytes > TREE_BYTES_MAX)
        return error_set(error, -EIO, "the sampler has ended");
    if (answer.result < 0) {
        *error = answer.error;
        return -EIO;
    }
    if (!answer.tree_bytes) {
        note_cut(driver);
        return 0;
    }
    CLEANUP(free_pointer) char *bytes = malloc(answer.tree_bytes);
    int result = bytes ? subprocess_receive(&driver->sampler, bytes, answer.tree_bytes, deadline_ns)
                       : -ENOMEM;
    result = result ?: add_slice(driver, bytes, answer.tree_bytes);
    return result < 0 ? error_set(error, -EIO, "cannot take the stacks: %s", strerror(-result)) : 0;
}

static bool sleep_or_hear(const struct driver *driver, int fd, int timeout_ms)
{
    struct pollfd sources[] = {{driver->sampling->doorbell, POLLIN, 0}, {fd, POLLIN, 0}};
    poll(sources, COUNT_OF(sources), timeout_ms);
    eventfd_read(driver->sampling->doorbell, &(eventfd_t){0});
    return sources[1].revents;
}

static int record(struct driver *driver, struct error *error)
{
    for (int timeout_ms; (timeout_ms = plan(driver)) >= 0;) {
        if (sleep_or_hear(driver, driver->sampler.output, timeout_ms)) {
            int result = receive(driver, error);
            if (result < 0)
                return result;
            tell_listener(driver->sampling->stacks);
        } else if (driver->slices < driver->cuts_asked &&
                   boot_ns() > driver->asked_ns + ANSWER_NS) {
            return error_set(error, -ETIMEDOUT, "the sampler has not answered");
        }
    }
    return 0;
}

static void fail_recordings(struct sampling *sampling, int result)
{
    LOCKED(&sampling->stacks->lock);
    sampling->is_closed = true;
    struct recording *recording;
    DL_FOREACH(sampling->recordings, recording) {
        if (is_unfinished(recording))
            recording->stage = result;
    }
}

/* It is given time to end its parsers, which the daemon may not kill. */
static void stop_sampler(struct driver *driver)
{
    shutdown(driver->socket, SHUT_RDWR);
    if (driver->sampler.child <= 0)
        return;
    poll(&(struct pollfd){.fd = driver->sampler.output}, 1, EXIT_MS);
    subprocess_end(&driver->sampler, 0);
}

/* True once the sampling is out of the list. A parser that is stuck keeps it in its tenant's count.
 */
static bool wind_down(struct driver *driver)
{
    struct sampling *sampling = driver->sampling;
    struct stacks *stacks = sampling->stacks;
    subprocess_reap();
    pid_t group = driver->sampler.child;
    bool is_gone = group <= 0 || (kill(-group, 0) < 0 && errno == ESRCH);
    LOCKED(&stacks->lock);
    uint64_t now_ns = boot_ns();
    sampling->is_over |= is_gone && (sampling->tenant == TENANT_ROOT ||
                                     now_ns > driver->began_ns + SHORTEST_LIFE_NS);
    drop_unwanted(sampling, now_ns);
    if (!stacks->is_stopping && (sampling->recordings || !sampling->is_over))
        return false;
    DL_DELETE(stacks->samplings, sampling);
    pthread_cond_broadcast(&stacks->sampling_gone);
    return true;
}

static void *drive(void *context)
{
    struct sampling *sampling = context;
    pthread_setname_np(pthread_self(), "stacks");
    struct driver driver = {sampling, .socket = -1, .began_ns = boot_ns(), .cuts_asked = 1,
                            .asked_ns = boot_ns()};
    struct error error;
    int result = start_sampler(&driver);
    if (result < 0)
        error_set(&error, result, "cannot start a sampler: %s", strerror(-result));
    else
        result = record(&driver, &error);
    if (result < 0) {
        log_line("stacks: %s", error.text);
        status_set("stacks", "failed: %s", error.text);
        fail_recordings(sampling, result);
        tell_listener(sampling->stacks);
    } else {
        status_set("stacks", "on");
    }
    stop_sampler(&driver);
    close_fd(&driver.socket);
    while (!wind_down(&driver))
        sleep_or_hear(&driver, -1, LOOK_NS / NS_PER_MS);
    close(sampling->doorbell);
    free(sampling);
    return NULL;
}

int sampling_start(struct sampling *sampling)
{
    pthread_t thread;
    int result = pthread_create(&thread, NULL, drive, sampling);
    if (result == 0)
        pthread_detach(thread);
    return -result;
}
