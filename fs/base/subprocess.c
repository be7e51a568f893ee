/* Child processes with a deadline. */
#include "profilefs/base/subprocess.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "profilefs/base/errand.h"
#include "profilefs/base/status.h"

#define STUCK_PER_TENANT_MAX 8
#define EXIT_TIMEOUT_MS 100

struct stuck_child {
    pid_t pid;
    tenant_id tenant;
    uint64_t resource;
};

/* Children that have survived SIGKILL. Static, because only this process can reap them. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_OF(struct stuck_child) stuck;

static bool has_room(tenant_id tenant, unsigned parts)
{
    unsigned of_tenant = 0, of_tenants = 0;
    LIST_EACH(child, &stuck) {
        of_tenant += child->tenant == tenant;
        of_tenants += child->tenant != TENANT_ROOT;
    }
    return of_tenant < STUCK_PER_TENANT_MAX / parts &&
           (tenant == TENANT_ROOT || of_tenants < STUCK_OF_TENANTS_MAX / parts);
}

bool subprocess_may_try(tenant_id tenant, uint64_t resource, bool risky)
{
    LOCKED(&lock);
    LIST_EACH(child, &stuck) {
        if (child->tenant == tenant && child->resource == resource)
            return false;
    }
    return !risky || has_room(tenant, 2);
}

void subprocess_reap(void)
{
    LOCKED(&lock);
    for (size_t i = stuck.count; i-- > 0;) {
        if (waitpid(stuck.items[i].pid, NULL, WNOHANG) != 0)
            stuck.items[i] = stuck.items[--stuck.count];
    }
}

static bool may_start(tenant_id tenant)
{
    subprocess_reap();
    LOCKED(&lock);
    return has_room(tenant, 1);
}

static void close_between(int first, int last)
{
    struct rlimit limit;
    if (first > last || syscall(SYS_close_range, first, last, 0) == 0 ||
        getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return;
    for (int fd = first; fd <= last && (rlim_t)fd < limit.rlim_cur; fd++)
        close(fd);
}

/* A child that kept /dev/fuse or a lock open would outlive the daemon with it. */
static _Noreturn void run_child(const struct subprocess *subprocess, int output)
{
    int low = subprocess->input < output ? subprocess->input : output;
    int high = subprocess->input < output ? output : subprocess->input;
    close_between(0, low - 1);
    close_between(low + 1, high - 1);
    close_between(high + 1, INT_MAX);
    prctl(PR_SET_NAME, "profilefs-probe");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    subprocess->work(subprocess->context, subprocess->input, output);
    _exit(0);
}

/* vfork stops its caller until the child has gone, so that is a thread of its own. */
static void *lend_memory(void *own_copy)
{
    CLEANUP(free_pointer) struct subprocess *subprocess = own_copy;
    /* NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork): the child
     * makes only system calls */
    if (vfork() == 0) {
        subprocess_send(subprocess->output, &(pid_t){getpid()}, sizeof(pid_t));
        run_child(subprocess, subprocess->output);
    }
    /* NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    close(subprocess->output);
    return NULL;
}

/* As fork does for the parent. It takes over the pipe's writing end. */
static pid_t start_sharing(const struct subprocess *subprocess, int ends[2])
{
    struct subprocess *copy = malloc(sizeof(*copy));
    pthread_t thread;
    pid_t child;
    if (!copy)
        return -1;
    *copy = *subprocess;
    copy->output = ends[1];
    if ((errno = pthread_create(&thread, NULL, lend_memory, copy))) {
        free(copy);
        return -1;
    }
    pthread_detach(thread);
    ends[1] = -1;
    if (TEMP_FAILURE_RETRY(read(ends[0], &child, sizeof(child))) == sizeof(child))
        return child;
    errno = EAGAIN;
    return -1;
}

int subprocess_start(struct subprocess *subprocess)
{
    int ends[2];
    if (!may_start(subprocess->tenant))
        return -ETIMEDOUT;
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -errno;

    subprocess->child = subprocess->shares_memory ? start_sharing(subprocess, ends) : fork();
    if (subprocess->child == 0)
        run_child(subprocess, ends[1]);
    close_fd(&ends[1]);
    if (subprocess->child < 0) {
        close_fd(&ends[0]);
        return -errno;
    }
    subprocess->output = ends[0];
    return 0;
}

int subprocess_receive(struct subprocess *subprocess, void *bytes, size_t size,
                       uint64_t deadline_ns)
{
    for (size_t done = 0; done < size;) {
        uint64_t now = boot_ns();
        int wait_ms = now < deadline_ns ? (int)((deadline_ns - now) / NS_PER_MS) + 1 : 0;
        int ready = poll(&(struct pollfd){.fd = subprocess->output, .events = POLLIN}, 1, wait_ms);
        if (ready == 0) {
            status_count("filesystem_timeouts", 1);
            return -ETIMEDOUT;
        }
        ssize_t got = ready < 0 ? -1 : read(subprocess->output, (char *)bytes + done, size - done);
        if (got == 0 || (got < 0 && errno != EINTR))
            return -EPIPE;
        done += got > 0 ? (size_t)got : 0;
    }
    return 0;
}

static bool await_exit(pid_t child)
{
    CLEANUP(close_fd) int watch = (int)syscall(SYS_pidfd_open, child, 0);
    if (watch >= 0)
        poll(&(struct pollfd){.fd = watch, .events = POLLIN}, 1, EXIT_TIMEOUT_MS);
    return waitpid(child, NULL, WNOHANG) != 0;
}

void subprocess_end(struct subprocess *subprocess, uint64_t resource)
{
    close_fd(&subprocess->output);
    if (waitpid(subprocess->child, NULL, WNOHANG) != 0)
        return;
    kill(subprocess->child, SIGKILL);
    if (await_exit(subprocess->child))
        return;

    LOCKED(&lock);
    LIST_APPEND(&stuck, (struct stuck_child){subprocess->child, subprocess->tenant, resource});
}

void subprocess_send(int output, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t sent = write(output, (const char *)bytes + done, size - done);
        if (sent < 0 && errno != EINTR)
            _exit(1);
        done += sent > 0 ? (size_t)sent : 0;
    }
}
