#include "fs/run/stacks.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "fs/run/mount.h"
#include "profilefs/base/scan.h"

static const struct {
    const char *ending, *format;
} formats[] = {
    {".svg", "flamegraph.svg"},
    {".pb.gz", "profile.pb.gz"},
    {"blocked.folded", "blocked.folded"},
    {".folded", "cpu.folded"},
};

int stacks_want(struct run_stacks *stacks, const char *path, struct error *error)
{
    if (stacks->count == COUNT_OF(stacks->files))
        return error_set(error, -EINVAL, "--stacks: at most %zu files", COUNT_OF(stacks->files));
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        struct slice name = slice_of(path);
        if (slice_drop_suffix(&name, formats[i].ending)) {
            stacks->files[stacks->count++] = (struct stacks_file){path, formats[i].format, -1, -1};
            return 0;
        }
    }
    return error_set(error, -EINVAL,
                     "--stacks: '%.200s' must end in .svg, .pb.gz, .folded or blocked.folded",
                     path);
}

static const char *explain(int code)
{
    if (code == ENODATA)
        return "the mount has no BPF";
    return code == EAGAIN ? "too many samplings are under way" : strerror(code);
}

static int open_source(const struct listed_run *run, const char *format)
{
    char path[2 * PATH_MAX];
    if (!*run->name) {
        snprintf(path, sizeof(path), "tasks/%d/stacks/until-read/%s", getpid(), format);
        return mount_open_own(run->mount, path, O_RDONLY);
    }
    snprintf(path, sizeof(path), "%s/containers/%s/stacks/until-read/%s", run->mount, run->name,
             format);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

int stacks_begin(struct run_stacks *stacks, const struct listed_run *run, const char *why,
                 struct error *error)
{
    for (; !why && stacks->opened < stacks->count; stacks->opened++) {
        struct stacks_file *file = &stacks->files[stacks->opened];
        if ((file->source = open_source(run, file->format)) < 0) {
            why = explain(-file->source);
            break;
        }
        if ((file->target = open(file->path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) < 0)
            return error_set(error, -errno, "--stacks: cannot write %.200s: %s", file->path,
                             strerror(errno));
    }
    if (stacks->opened < stacks->count)
        log_line("no stacks: %s", why);
    return 0;
}

static int copy(int source, int target)
{
    char piece[65536];
    for (ssize_t length; (length = read(source, piece, sizeof(piece)));) {
        if (length < 0)
            return -errno;
        for (ssize_t done = 0, written; done < length; done += written) {
            if ((written = write(target, piece + done, (size_t)(length - done))) < 0)
                return -errno;
        }
    }
    return 0;
}

void stacks_save(struct run_stacks *stacks)
{
    for (struct stacks_file *file = stacks->files; file < stacks->files + stacks->opened; file++) {
        int result = copy(file->source, file->target);
        if (close(file->target) < 0 && result == 0)
            result = -errno;
        close(file->source);
        if (result < 0)
            log_line("no stacks in %s: %s", file->path, strerror(-result));
        else
            fprintf(stderr, "Stacks: %s\n", file->path);
    }
    stacks->opened = 0;
}
