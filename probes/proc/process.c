/* One process, from procfs. */
#include "probes/proc/process.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "probes/proc/sysroot.h"

int process_error(int code)
{
    return code == -ENOENT ? -ESRCH : code;
}

static int read_file(struct buffer *buffer, pid_t pid, const char *file)
{
    return process_error(sysroot_read(buffer, "/proc/%d/%s", pid, file));
}

int process_read_stat(pid_t pid, pid_t thread, struct process_stat *stat)
{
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
    result = parse_process_stat(record.text, stat);
    stat->uid = status.st_uid;
    return result;
}

int process_of_thread(pid_t thread, pid_t *pid)
{
    CLEANUP(buffer_free) struct buffer status = {0};
    int result = read_file(&status, thread, "status");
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
    if (fd < 0)
        return fd;
    CLEANUP(close_dir) DIR *directory = fdopendir(fd);
    if (!directory) {
        close_fd(&fd);
        return -errno;
    }
    for (const struct dirent *entry; (entry = readdir(directory));) {
        struct slice name = slice_of(entry->d_name);
        uint64_t number;
        if (scan_integer(&name, &number) && LIST_APPEND(pids, (pid_t)number) < 0)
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
    int fd = sysroot_open(O_RDONLY | O_DIRECTORY, "/proc/%d/task", pid);
    return process_error(list_numbers(fd, tids));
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

/* Once the first thread has exited, only the others show the memory and namespaces they share. */
static pid_t live_thread(pid_t pid)
{
    CLEANUP(list_free) pid_list threads = {0};
    process_list_threads(pid, &threads);
    LIST_EACH(thread, &threads) {
        if (*thread != pid)
            return *thread;
    }
    return pid;
}

int process_read_memory(pid_t pid, struct figures *figures)
{
    struct process_stat stat;
    CLEANUP(buffer_free) struct buffer status = {0};
    int result = process_read_stat(pid, 0, &stat);
    if (result == 0)
        result = read_file(&status, stat.state == 'Z' ? live_thread(pid) : pid, "status");
    if (result < 0)
        return result;

    parse_process_memory(slice_of_buffer(&status), figures);
    figures->of[FIGURE_MEMORY_MAJOR_FAULTS] = (double)stat.major_faults;
    if (isnan(figures->of[FIGURE_MEMORY_MB]) && (stat.kernel_thread || stat.state == 'Z'))
        set_memory_usage(figures, 0, 0);
    return 0;
}

/* The kernel counts a process's system calls, not its block operations, so those are left out. */
int process_read_io(pid_t pid, struct figures *figures)
{
    struct record record;
    int result = sysroot_read_record(&record, "/proc/%d/io", pid);
    if (result < 0)
        return process_error(result);
    const struct wanted_key keys[] = {{"read_bytes", &figures->of[FIGURE_IO_READ_BYTES]},
                                      {"write_bytes", &figures->of[FIGURE_IO_WRITE_BYTES]}};
    scan_keyed(record.text, keys, COUNT_OF(keys));
    return 0;
}

int process_read_processor(struct topology_cache *cache, pid_t pid, struct profile *profile)
{
    CLEANUP(buffer_free) struct buffer status = {0};
    int result = read_file(&status, pid, "status");
    if (result < 0)
        return result;
    for (struct slice rest = slice_of_buffer(&status), line; scan_until(&rest, '\n', &line);) {
        if (slice_drop_prefix(&line, "Cpus_allowed_list:"))
            return narrow_to_online_cpus(cache, line, profile);
    }
    return -ENODATA;
}

static int namespace_of_thread(pid_t thread, const char *kind, uint64_t *inode)
{
    struct stat status;
    CLEANUP(close_fd) int fd = sysroot_open(O_PATH, "/proc/%d/ns/%s", thread, kind);
    if (fd < 0)
        return process_error(fd);
    if (fstat(fd, &status) < 0)
        return -errno;
    *inode = status.st_ino;
    return 0;
}

int process_namespace(pid_t pid, const char *kind, uint64_t *inode)
{
    int result = namespace_of_thread(pid, kind, inode);
    return result == -ESRCH ? namespace_of_thread(live_thread(pid), kind, inode) : result;
}

int process_read_net(pid_t pid, struct figures *figures)
{
    CLEANUP(buffer_free) struct buffer devices = {0};
    int result = read_file(&devices, pid, "net/dev");
    if (result == -ESRCH)
        result = read_file(&devices, live_thread(pid), "net/dev");
    return result < 0 ? result : parse_net_dev(slice_of_buffer(&devices), figures);
}

pid_t process_on_host(void)
{
    uint64_t inode;
    return process_namespace(1, "mnt", &inode) == 0 ? 1 : getpid();
}
