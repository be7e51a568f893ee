/*
 * Preloaded into the daemon, it reports whatever can keep a request thread waiting, and needs no
 * help from the code: a request thread is any but the first that reads /dev/fuse.
 *
 * A mutex counts too, if a request thread locks it and any thread holds it during a wait. The two
 * need not meet. With WAITS_PLANT=NAME, opening a file of that name makes the thread sleep.
 */
#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define REAL(name)                                                                                 \
    ({                                                                                             \
        static __typeof__(name) *_Atomic real;                                                     \
        if (!real)                                                                                 \
            real = dlsym(RTLD_NEXT, #name);                                                        \
        atomic_load(&real);                                                                        \
    })
#define FUSE_DEVICE makedev(10, 229)
#define REPORTS_MAX 20

/* Reading these takes a task's exec or mmap lock, or leads into its mounts. */
static const char *const task_files[] = {
    "stat",  "io",          "cmdline", "environ", "*maps*", "mem",    "exe",
    "stack", "personality", "syscall", "wchan",   "root",   "root/*", "cwd",
};

static struct mutex {
    _Atomic uintptr_t address;
    atomic_bool requested;           /* a request thread has locked it */
    const char *_Atomic held_during; /* a wait */
} mutexes[1 << 16];

static _Thread_local bool serves;
static _Thread_local struct mutex *held[32];
static _Thread_local size_t held_count;
static atomic_int reports;

static void report(const char *how, const char *what)
{
    void *frames[24];
    bool served = serves;
    if (reports++ >= REPORTS_MAX)
        return;
    serves = false;
    dprintf(STDERR_FILENO, "bug: a request thread waits for %s%s\n", how, what);
    backtrace_symbols_fd(frames, backtrace(frames, COUNT_OF(frames)), STDERR_FILENO);
    serves = served;
}

/* Collisions only lose what was known of the other. */
static struct mutex *mutex_at(const void *address)
{
    struct mutex *mutex = &mutexes[(uintptr_t)address * 0x9e3779b97f4a7c15 >> 48];
    if (atomic_exchange(&mutex->address, (uintptr_t)address) != (uintptr_t)address) {
        mutex->requested = false;
        mutex->held_during = NULL;
    }
    return mutex;
}

/* `released` is the mutex of a wait on a condition. */
static void note_wait(const char *what, const void *released)
{
    if (serves)
        report("", what);
    for (size_t i = 0; i < held_count; i++) {
        if (held[i]->address != (uintptr_t)released &&
            !atomic_exchange(&held[i]->held_during, what) && held[i]->requested)
            report("a mutex that is held during ", what);
    }
}

static int note_lock(int result, const void *address)
{
    if (result == 0 && held_count < COUNT_OF(held))
        held[held_count++] = mutex_at(address);
    return result;
}

static void note_open(int fd)
{
    char link[32], path[256] = "";
    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    if (fd < 0 || !(serves || held_count) || readlink(link, path, sizeof(path) - 1) < 0)
        return;
    const char *planted = getenv("WAITS_PLANT"), *name = strrchr(path, '/');
    if (planted && name && strcmp(name + 1, planted) == 0)
        usleep(1);
    if (strncmp(path, "/proc", 5) != 0 && strncmp(path, "/sys/", 5) != 0 && path[0] == '/')
        note_wait("a file on a disk", NULL);
    long pid = strncmp(path, "/proc/", 6) == 0 ? strtol(path + 6, NULL, 10) : 0;
    for (size_t i = 0; name && pid && pid != getpid() && i < COUNT_OF(task_files); i++) {
        if (fnmatch(task_files[i], name + 1, 0) == 0)
            note_wait("a task's lock", NULL);
    }
}

/* The parameters cannot have the names that the C library's headers give them. */
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses)
int pthread_mutex_lock(pthread_mutex_t *address)
{
    struct mutex *mutex = mutex_at(address);
    const char *what = serves && !atomic_exchange(&mutex->requested, true) ? mutex->held_during : 0;
    if (what)
        report("a mutex that is held during ", what);
    return note_lock(REAL(pthread_mutex_lock)(address), address);
}

int pthread_mutex_trylock(pthread_mutex_t *address)
{
    return note_lock(REAL(pthread_mutex_trylock)(address), address);
}

int pthread_mutex_unlock(pthread_mutex_t *address)
{
    for (size_t i = held_count; i-- > 0;) {
        if (held[i] == mutex_at(address)) {
            held[i] = held[--held_count];
            break;
        }
    }
    return REAL(pthread_mutex_unlock)(address);
}

ssize_t read(int fd, void *bytes, size_t size)
{
    struct stat file;
    if (!serves && size > 1 << 20 && gettid() != getpid() && fstat(fd, &file) == 0)
        serves = file.st_rdev == FUSE_DEVICE;
    return REAL(read)(fd, bytes, size);
}

#define OPENS(name, arguments, ...)                                                                \
    int name(__VA_ARGS__, int flags, ...)                                                          \
    {                                                                                              \
        va_list rest;                                                                              \
        va_start(rest, flags);                                                                     \
        mode_t mode = va_arg(rest, mode_t);                                                        \
        va_end(rest);                                                                              \
        int fd = REAL(name) arguments;                                                             \
        note_open(fd);                                                                             \
        return fd;                                                                                 \
    }
OPENS(open64, (path, flags, mode), const char *path)
OPENS(openat64, (folder, path, flags, mode), int folder, const char *path)

long syscall(long number, ...)
{
    long words[6];
    va_list rest;
    va_start(rest, number);
    for (size_t i = 0; i < COUNT_OF(words); i++)
        words[i] = va_arg(rest, long);
    va_end(rest);
    if (number == SYS_perf_event_open || number == SYS_openat2)
        note_wait(number == SYS_openat2 ? "openat2" : "perf_event_open", NULL);
    return REAL(syscall)(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}

#define WAITS(type, name, parameters, arguments, released)                                         \
    type name parameters                                                                           \
    {                                                                                              \
        note_wait(#name, released);                                                                \
        return REAL(name) arguments;                                                               \
    }
typedef const struct timespec *when;
WAITS(int, pthread_cond_wait, (pthread_cond_t * c, pthread_mutex_t *m), (c, m), m)
WAITS(int, pthread_cond_timedwait, (pthread_cond_t * c, pthread_mutex_t *m, when t), (c, m, t), m)
WAITS(int, pthread_cond_clockwait, (pthread_cond_t * c, pthread_mutex_t *m, clockid_t k, when t),
      (c, m, k, t), m)
WAITS(int, pthread_mutex_timedlock, (pthread_mutex_t * m, when t), (m, t), NULL)
WAITS(int, pthread_join, (pthread_t thread, void **result), (thread, result), NULL)
WAITS(int, sem_wait, (sem_t * semaphore), (semaphore), NULL)
WAITS(int, usleep, (useconds_t us), (us), NULL)
WAITS(int, nanosleep, (when t, struct timespec *left), (t, left), NULL)
WAITS(int, clock_nanosleep, (clockid_t k, int how, when t, struct timespec *left),
      (k, how, t, left), NULL)
WAITS(pid_t, waitpid, (pid_t pid, int *status, int flags), (pid, status, flags), NULL)
WAITS(int, socket, (int domain, int type, int protocol), (domain, type, protocol), NULL)
WAITS(ssize_t, send, (int fd, const void *bytes, size_t size, int flags), (fd, bytes, size, flags),
      NULL)
WAITS(ssize_t, recvmsg, (int fd, struct msghdr *message, int flags), (fd, message, flags), NULL)
WAITS(int, setns, (int fd, int type), (fd, type), NULL)
WAITS(int, statfs64, (const char *path, struct statfs64 *out), (path, out), NULL)
WAITS(int, fstatfs64, (int fd, struct statfs64 *out), (fd, out), NULL)
WAITS(int, fstatvfs64, (int fd, struct statvfs64 *out), (fd, out), NULL)
WAITS(int, flock, (int fd, int how), (fd, how), NULL)
WAITS(int, fsync, (int fd), (fd), NULL)
WAITS(int, fdatasync, (int fd), (fd), NULL)

/* The libraries that wait by other means. */
int sqlite3_step(void *statement);
int natsConnection_Publish(void *connection, const char *subject, const void *data, int length);
WAITS(int, sqlite3_step, (void *statement), (statement), NULL)
WAITS(int, natsConnection_Publish, (void *c, const char *subject, const void *data, int length),
      (c, subject, data, length), NULL)
// NOLINTEND(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses)

/* The linter wants libc's names for these. */
int poll(struct pollfd fds[], nfds_t nfds, int timeout)
{
    if (timeout != 0)
        note_wait("poll", NULL);
    return REAL(poll)(fds, nfds, timeout);
}
