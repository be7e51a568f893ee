/* An earlier run may have had the same name, so exited/ is read only once it agrees with this. */
#include "fs/run/listed_run.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "profilefs/base/scan.h"

#define FILE_LIMIT ((size_t)1 << 20)
#define START_TIMEOUT_NS (2 * NS_PER_SECOND)
#define END_TIMEOUT_NS (10 * NS_PER_SECOND)
#define RETRY_US 5000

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

void listed_run_free(struct listed_run *run)
{
    buffer_free(&run->runs_before);
}

/* The length of the container's path if it is empty and that path ends in `cgroup`, or 0. */
static size_t match(const struct listed_run *run, const char *name, const char *cgroup)
{
    CLEANUP(buffer_free) struct buffer info = {0};
    read_file(run, "containers", name, "info", &info);
    struct value value = value_in(&info, "cgroup");
    struct slice path = slice_of(value.text);
    size_t length = path.length;

    /* The mount escapes some bytes of a path, so only what follows the last of them is compared. */
    const char *tail = cgroup;
    for (const char *at = cgroup; *at; at++)
        tail = *at == '\\' || !isgraph((unsigned char)*at) ? at + 1 : tail;
    bool empty = strcmp(value_in(&info, "state").text, "empty") == 0;
    return empty && slice_drop_suffix(&path, tail) ? length : 0;
}

/* It goes by NAME or NAME@SUFFIX. From a cgroup namespace, only the end of its path is known. */
static void look_for_run(struct listed_run *run, const char *cgroup, const char *name)
{
    size_t shortest = match(run, name, cgroup);
    TEXT_COPY(run->name, shortest ? name : "");
    if (shortest == strlen(cgroup))
        return;

    char path[2 * PATH_MAX];
    snprintf(path, sizeof(path), "%s/containers", run->mount);
    CLEANUP(close_dir) DIR *containers = opendir(path);
    for (const struct dirent *entry; containers && (entry = readdir(containers));) {
        struct slice rest = slice_of(entry->d_name);
        bool named = slice_drop_prefix(&rest, name) && slice_drop_prefix(&rest, "@");
        size_t length = named ? match(run, entry->d_name, cgroup) : 0;
        if (length && (!shortest || length < shortest)) {
            shortest = length;
            TEXT_COPY(run->name, entry->d_name);
        }
    }
}

/* What changes with each run of a name that ends. A slow disk holds it back for a moment. */
static bool read_runs(const struct listed_run *run, const char *folder, struct buffer *text)
{
    CLEANUP(buffer_free) struct buffer count = {0};
    text->length = 0;
    if (read_file(run, folder, run->name, "restarts", &count) < 0 ||
        read_file(run, folder, run->name, "restart_history", text) < 0)
        return false;
    buffer_append(text, count.data, count.length);
    return !text->failed;
}

bool listed_run_find(struct listed_run *run, const char *cgroup, const char *name)
{
    look_for_run(run, cgroup, name);
    uint64_t deadline_ns = boot_ns() + START_TIMEOUT_NS;
    for (; *run->name && !read_runs(run, "containers", &run->runs_before); usleep(RETRY_US)) {
        if (boot_ns() > deadline_ns)
            return false;
    }
    return *run->name;
}

bool mount_shows_exited(const char *mount)
{
    char path[PATH_MAX + 16];
    snprintf(path, sizeof(path), "%s/node/info", mount);
    return access(path, R_OK) == 0;
}

static bool is_recorded(const struct listed_run *run)
{
    CLEANUP(buffer_free) struct buffer live = {0};
    CLEANUP(buffer_free) struct buffer finished = {0};
    return read_runs(run, "containers", &live) && strcmp(live.data, run->runs_before.data) != 0 &&
           read_runs(run, "exited", &finished) && strcmp(live.data, finished.data) == 0;
}

int listed_run_await(const struct listed_run *run, struct error *error)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    for (uint64_t deadline_ns = boot_ns() + END_TIMEOUT_NS; !is_recorded(run); usleep(RETRY_US)) {
        text.length = 0;
        if (boot_ns() > deadline_ns || read_file(run, "containers", run->name, "info", &text) < 0)
            return error_set(error, -ENOENT, "the run did not appear in %s/exited", run->mount);
    }
    return 0;
}
