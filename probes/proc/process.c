/* One process, from procfs. */
#include "probes/proc/process.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "probes/proc/sysroot.h"
#include "profilefs/probes/guard.h"

/* How many threads in a row may exit under a reader. */
#define STAND_INS_MAX 64

int process_error(int code)
{
    return code == -ENOENT ? -ESRCH : code;
}

struct stat_read {
    struct guarded_read guard;
    pid_t thread;
    struct process_stat stat;
};

static int read_stat_now(struct guarded_read *guard)
{
    struct stat_read *read = (struct stat_read *)guard;
    pid_t pid = guard->pid, thread = read->thread;
    /* The directory keeps its owner when the process stops being dumpable; its files do not. */
    CLEANUP(close_fd)
    int directory = thread ? sysroot_open(O_PATH, "/proc/%d/task/%d", pid, thread)
                           : sysroot_open(O_PATH, "/proc/%d", pid);
    if (directory < 0)
        return process_error(directory);
    struct stat status;
    struct record record;
    if (fstat(directory, &status) < 0)
        return -ESRCH;
    int result = record_read(&record, directory, "stat");
    if (result < 0)
        return process_error(result);
    result = parse_process_stat(record.text, &read->stat);
    read->stat.uid = status.st_uid;
    return result;
}

static int read_stat(pid_t pid, pid_t thread, struct process_stat *stat)
{
    assert_may_wait("a task's exec lock");
    struct stat_read read = {.guard = {.read = read_stat_now, .pid = pid, .size = sizeof(read)},
                             .thread = thread};
    int result = guard_read(&read.guard);
    if (result >= 0)
        *stat = read.stat;
    return result;
}

static int open_threads(pid_t pid)
{
    return process_error(sysroot_open(O_RDONLY | O_DIRECTORY, "/proc/%d/task", pid));
}

/* Takes over `fd`, which may be an error. */
static DIR *open_directory(int fd)
{
    DIR *directory = fd < 0 ? NULL : fdopendir(fd);
    if (!directory)
        close_fd(&fd);
    return directory;
}

/* The next entry that is a number, or 0 at the end. */
static pid_t next_number(DIR *directory)
{
    for (const struct dirent *entry; (entry = readdir(directory));) {
        struct slice name = slice_of(entry->d_name);
        uint64_t number;
        if (scan_integer(&name, &number))
            return (pid_t)number;
    }
    return 0;
}

static bool is_live(pid_t pid, pid_t thread)
{
    struct process_stat stat = {0};
    return read_stat(pid, thread, &stat) == 0 && !stat.exiting;
}

/* The oldest other thread that lives, or 0. `passed` tells one set of dead threads from another. */
static pid_t oldest_other_thread(pid_t pid, uint64_t *passed)
{
    CLEANUP(close_dir) DIR *threads = open_directory(open_threads(pid));
    for (pid_t thread; threads && (thread = next_number(threads));) {
        if (thread == pid)
            continue;
        if (is_live(pid, thread))
            return thread;
        *passed += (uint64_t)thread;
    }
    return 0;
}

/* A thread may start another and exit during a search, so it takes two to say that none lives. */
static pid_t find_stand_in(pid_t pid)
{
    uint64_t passed_before = 0;
    for (unsigned tries = 0; tries < STAND_INS_MAX; tries++) {
        uint64_t passed = 0;
        pid_t thread = oldest_other_thread(pid, &passed);
        if (thread)
            return thread;
        if (passed ? passed == passed_before : process_count_threads(pid) < 2)
            break;
        passed_before = passed;
    }
    return pid;
}

static _Thread_local pid_t vouched_for;

void process_vouch_for(pid_t thread)
{
    vouched_for = thread;
}

int process_read_live(pid_t pid, thread_reader *reader, void *context)
{
    if (pid == vouched_for)
        return reader(pid, context);
    if (guard_is_stuck(pid))
        return -ETIMEDOUT;
    pid_t thread = pid;
    for (unsigned tries = 0; tries < STAND_INS_MAX; tries++) {
        int result = reader(thread, context);
        struct process_stat stat;
        bool gone = read_stat(pid, thread, &stat) < 0;
        if (gone ? thread == pid : !stat.exiting)
            return result;

        /* A thread that calls exec takes over `pid`, which then lives again. */
        pid_t next = find_stand_in(pid);
        if (next == pid && thread == pid && !is_live(pid, pid))
            return result;
        thread = next;
    }
    return -EAGAIN;
}

static int take_live_stat(pid_t thread, void *context)
{
    struct process_stat *process = context, live;
    int result = read_stat(process->pid, thread, &live);
    if (result < 0)
        return result;
    process->state = live.state;
    process->exiting = live.exiting;
    process->resident_bytes = live.resident_bytes;
    process->uid = live.uid;
    return 0;
}

int process_read_stat(pid_t pid, pid_t thread, struct process_stat *stat)
{
    int result = read_stat(pid, thread, stat);
    if (result == 0 && !thread && stat->exiting && stat->threads > 1)
        return process_read_live(pid, take_live_stat, stat);
    return result;
}

struct file_request {
    struct buffer *text;
    const char *file;
};

static int read_thread_file(pid_t thread, void *context)
{
    const struct file_request *request = context;
    buffer_free(request->text);
    return process_error(sysroot_read(request->text, "/proc/%d/%s", thread, request->file));
}

int process_read_file(struct buffer *text, pid_t pid, const char *file)
{
    return process_read_live(pid, read_thread_file, &(struct file_request){text, file});
}

int process_of_thread(pid_t thread, pid_t *pid)
{
    CLEANUP(buffer_free) struct buffer status = {0};
    int result = read_thread_file(thread, &(struct file_request){&status, "status"});
    if (result < 0)
        return result;
    double group;
    scan_keyed(slice_of_buffer(&status), &(struct wanted_key){"Tgid", &group}, 1);
    if (!(group >= 1 && group <= INT_MAX))
        return -ESRCH;
    *pid = (pid_t)group;
    return 0;
}

/* Takes over `fd`, which may be an error. */
static int list_numbers(int fd, pid_list *pids)
{
    CLEANUP(close_dir) DIR *directory = open_directory(fd);
    if (!directory)
        return fd < 0 ? fd : -ENOMEM;
    for (pid_t number; (number = next_number(directory));) {
        if (LIST_APPEND(pids, number) < 0)
            return -ENOMEM;
    }
    pid_list_sort_unique(pids);
    return 0;
}

int process_list_all(pid_list *pids)
{
    return list_numbers(sysroot_open(O_RDONLY | O_DIRECTORY, "/proc"), pids);
}

int process_list_threads(pid_t pid, pid_list *tids)
{
    return list_numbers(open_threads(pid), tids);
}

size_t process_count_threads(pid_t pid)
{
    struct stat status;
    CLEANUP(close_fd) int fd = open_threads(pid);
    return fd >= 0 && fstat(fd, &status) == 0 && status.st_nlink > 2 ? status.st_nlink - 2 : 0;
}

/* procfs counts in hundredths of a second; the process's CPU clock is exact. */
static double exact_cpu_us(pid_t pid)
{
    clockid_t clock;
    struct timespec used;
    if (!sysroot_is_real() || clock_getcpuclockid(pid, &clock) != 0 ||
        clock_gettime(clock, &used) < 0)
        return UNMEASURED;
    return (double)used.tv_sec * 1e6 + floor((double)used.tv_nsec / 1e3);
}

int process_read_cpu(pid_t pid, struct figures *figures)
{
    struct process_stat stat;
    int result = process_read_stat(pid, 0, &stat);
    if (result < 0)
        return result;
    figures->of[FIGURE_CPU_USER_US] = (double)stat.user_us;
    figures->of[FIGURE_CPU_SYSTEM_US] = (double)stat.system_us;
    figures->of[FIGURE_CPU_USAGE_US] =
        fmax(exact_cpu_us(pid), (double)(stat.user_us + stat.system_us));
    return 0;
}

int process_read_memory(pid_t pid, struct figures *figures)
{
    struct process_stat stat;
    CLEANUP(buffer_free) struct buffer status = {0};
    int result = process_read_stat(pid, 0, &stat);
    if (result == 0)
        result = process_read_file(&status, pid, "status");
    if (result < 0)
        return result;

    parse_process_memory(slice_of_buffer(&status), figures);
    figures->of[FIGURE_MEMORY_MAJOR_FAULTS] = (double)stat.major_faults;
    if (isnan(figures->of[FIGURE_MEMORY_MB]) && (stat.kernel_thread || stat.state == 'Z'))
        set_memory_usage(figures, 0, 0);
    return 0;
}

struct io_read {
    struct guarded_read guard;
    double read_bytes, write_bytes;
};

static int read_io_now(struct guarded_read *guard)
{
    struct io_read *read = (struct io_read *)guard;
    CLEANUP(buffer_free) struct buffer text = {0};
    int result = process_read_file(&text, guard->pid, "io");
    const struct wanted_key keys[] = {{"read_bytes", &read->read_bytes},
                                      {"write_bytes", &read->write_bytes}};
    scan_keyed(slice_of_buffer(&text), keys, COUNT_OF(keys));
    return result;
}

/* The kernel counts a process's system calls, not its block operations, so those are left out. */
int process_read_io(pid_t pid, struct figures *figures)
{
    struct io_read read = {.guard = {.read = read_io_now, .pid = pid, .size = sizeof(read)}};
    int result = guard_read(&read.guard);
    if (result < 0)
        return result;
    figures->of[FIGURE_IO_READ_BYTES] = read.read_bytes;
    figures->of[FIGURE_IO_WRITE_BYTES] = read.write_bytes;
    return 0;
}

int process_read_processor(struct topology_cache *cache, pid_t pid, struct profile *profile)
{
    CLEANUP(buffer_free) struct buffer status = {0};
    int result = process_read_file(&status, pid, "status");
    if (result < 0)
        return result;
    for (struct slice rest = slice_of_buffer(&status), line; scan_until(&rest, '\n', &line);) {
        if (slice_drop_prefix(&line, "Cpus_allowed_list:"))
            return narrow_to_online_cpus(cache, line, profile);
    }
    return -ENODATA;
}

struct namespace_request {
    const char *kind;
    uint64_t *inode;
};

struct namespace_read {
    struct guarded_read guard;
    const char *kind;
    uint64_t inode;
};

static int read_namespace_now(struct guarded_read *guard)
{
    struct namespace_read *read = (struct namespace_read *)guard;
    struct stat status;
    CLEANUP(close_fd) int fd = sysroot_open(O_PATH, "/proc/%d/ns/%s", guard->pid, read->kind);
    if (fd < 0)
        return process_error(fd);
    if (fstat(fd, &status) < 0)
        return -errno;
    read->inode = status.st_ino;
    return 0;
}

static int read_namespace(pid_t thread, void *context)
{
    const struct namespace_request *request = context;
    struct namespace_read read = {
        .guard = {.read = read_namespace_now, .pid = thread, .size = sizeof(read)},
        .kind = request->kind};
    int result = guard_read(&read.guard);
    if (result == 0)
        *request->inode = read.inode;
    return result;
}

int process_namespace(pid_t pid, const char *kind, uint64_t *inode)
{
    /* A thread that has ended gives no namespace rather than a wrong one. */
    struct namespace_request request = {kind, inode};
    return read_namespace(pid, &request) == 0 ? 0
                                              : process_read_live(pid, read_namespace, &request);
}

pid_t process_on_host(void)
{
    uint64_t inode;
    return process_namespace(1, "mnt", &inode) == 0 ? 1 : getpid();
}
