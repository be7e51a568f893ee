/* An earlier run may have had the same name, so exited/ is read only once it agrees with this. */
#include "fs/run/summary.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "fs/run/run_cgroup.h"
#include "profilefs/base/scan.h"

#define FILE_LIMIT ((size_t)1 << 20)
#define START_TIMEOUT_NS (2 * NS_PER_SECOND)
#define END_TIMEOUT_NS (10 * NS_PER_SECOND)
#define RETRY_US 5000
#define KB_PER_MB 1024.0

struct value {
    char text[PATH_MAX];
};

static int read_file(const struct listed_run *run, const char *folder, const char *name,
                     const char *file, struct buffer *text)
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof(path), "%s/%s/%s/%s", run->mount, folder, name, file);
    return buffer_read_file(text, AT_FDCWD, path, FILE_LIMIT);
}

/* The rest of the line that starts with `key`, or "". */
static struct value value_in(const struct buffer *text, const char *key)
{
    struct value value = {""};
    for (struct slice rest = slice_of_buffer(text), line; scan_until(&rest, '\n', &line);) {
        if (slice_drop_prefix(&line, key) && slice_drop_prefix(&line, " "))
            SLICE_COPY(value.text, line);
    }
    return value;
}

static bool is_running(const struct buffer *info)
{
    return strcmp(value_in(info, "state").text, "running") == 0;
}

/* -EAGAIN if it is listed but has not been seen to start. */
static int look_for_run(struct listed_run *run, pid_t pid, const char *name)
{
    char number[16], directory[NAME_SIZE + 32];
    snprintf(number, sizeof(number), "%d", pid);
    snprintf(directory, sizeof(directory), "/" RUN_CGROUP_PREFIX "%s", name);

    CLEANUP(buffer_free) struct buffer task = {0};
    CLEANUP(buffer_free) struct buffer info = {0};
    read_file(run, "tasks", number, "info", &task);
    TEXT_COPY(run->name, value_in(&task, "container").text);
    if (!run->name[0] || read_file(run, "containers", run->name, "info", &info) < 0)
        return -ENOENT;

    struct value cgroup = value_in(&info, "cgroup");
    const char *last = strrchr(cgroup.text, '/');
    if (!last || strcmp(last, directory) != 0)
        return -ENOENT;
    return is_running(&info) ? 0 : -EAGAIN;
}

int summary_find_run(struct listed_run *run, pid_t pid, const char *name, struct error *error)
{
    CLEANUP(buffer_free) struct buffer status = {0};
    int result = read_file(run, ".", ".", "status", &status);
    if (result < 0)
        return error_set(error, result, "profilefs does not answer at %s: %s", run->mount,
                         result == -ENOENT ? "it is not mounted" : strerror(-result));

    uint64_t deadline_ns = boot_ns() + START_TIMEOUT_NS;
    while ((result = look_for_run(run, pid, name)) == -EAGAIN && boot_ns() < deadline_ns)
        usleep(RETRY_US);
    if (result < 0)
        return error_set(error, result, "%s does not show this run; is it outside --cgroup-root?",
                         run->mount);
    return 0;
}

/* What tells a run from others of its name. `since` alone is only good to a second. */
static bool identify(const struct listed_run *run, const char *folder, struct buffer *identity)
{
    CLEANUP(buffer_free) struct buffer info = {0};
    if (read_file(run, folder, run->name, "info", &info) < 0 || is_running(&info))
        return false;
    buffer_printf(identity, "%s %s ", value_in(&info, "cgroup").text,
                  value_in(&info, "since").text);
    read_file(run, folder, run->name, "restarts", identity);
    return !identity->failed;
}

static bool is_recorded(const struct listed_run *run)
{
    CLEANUP(buffer_free) struct buffer live = {0};
    CLEANUP(buffer_free) struct buffer finished = {0};
    return identify(run, "containers", &live) && identify(run, "exited", &finished) &&
           strcmp(live.data, finished.data) == 0;
}

int summary_print(const struct listed_run *run, struct error *error)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    for (uint64_t deadline_ns = boot_ns() + END_TIMEOUT_NS; !is_recorded(run); usleep(RETRY_US)) {
        text.length = 0;
        if (boot_ns() > deadline_ns || read_file(run, "containers", run->name, "info", &text) < 0)
            return error_set(error, -ENOENT, "the run did not appear in %s/exited", run->mount);
    }
    text.length = 0;
    int result = read_file(run, "exited", run->name, "summary", &text);
    if (result < 0)
        return error_set(error, result, "cannot read %s/exited/%s/summary: %s", run->mount,
                         run->name, strerror(-result));
    fputs(text.data, stderr);
    return 0;
}

static double seconds(struct timeval time)
{
    return (double)time.tv_sec + (double)time.tv_usec / 1e6;
}

void summary_print_usage(const struct command *command, const char *name, const char *why)
{
    const struct rusage *usage = &command->usage;
    fprintf(stderr,
            "%s: %.2f s elapsed, %.2f s user, %.2f s system, largest process %.0f MB\n"
            "Not measured: latency, where the time went, and the diagnosis.\n"
            "Cause: %s\n",
            name, (double)(command->ended_ns - command->started_ns) / (double)NS_PER_SECOND,
            seconds(usage->ru_utime), seconds(usage->ru_stime),
            (double)usage->ru_maxrss / KB_PER_MB, why);
}

void summary_print_memory(const struct command *command)
{
    fprintf(stderr, "Its cgroup had no memory controller; its largest process took %.0f MB.\n",
            (double)command->usage.ru_maxrss / KB_PER_MB);
}
