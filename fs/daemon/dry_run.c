/* Exiting with 0 is not enough to pass, or any program would. */
#include "fs/daemon/dry_run.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fs/daemon/child.h"
#include "fs/daemon/modules.h"
#include "profilefs/base/keep.h"

#define TIMEOUT_NS (15 * NS_PER_SECOND)
#define LOG_PREFIX "profilefs: "

int dry_run_check(const struct settings *settings)
{
    struct error error;
    bool passed = model_check(all_modules, settings, &error) == 0;
    dprintf(STDOUT_FILENO, "%s\n", passed ? HANDOVER_PROTOCOL : error.text);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* Returns in both processes; `pid` is 0 in the child, whose output is caught. */
static int fork_dry_run(struct dry_run *dry_run, int binary, struct error *error)
{
    int output = memfd_create("dry-run", MFD_CLOEXEC);
    pid_t pid = output < 0 ? -1 : fork();
    if (pid < 0) {
        close_fd(&output);
        close_fd(&binary);
        return error_set(error, -errno, "cannot start a process: %s", strerror(errno));
    }
    *dry_run = (struct dry_run){pid, boot_ns() + TIMEOUT_NS, output, binary};
    if (pid == 0) {
        keep_set_holder(NULL);
        keep_drop_all();
        dup2(output, STDOUT_FILENO);
        dup2(output, STDERR_FILENO);
    }
    return 0;
}

int dry_run_start_settings(struct dry_run *dry_run, const struct settings *settings,
                           struct error *error)
{
    int result = fork_dry_run(dry_run, -1, error);
    if (result == 0 && dry_run->pid == 0)
        _exit(dry_run_check(settings));
    return result;
}

int dry_run_start_binary(struct dry_run *dry_run, const struct origin *origin, struct error *error)
{
    /* By descriptor, so that the file that passed is the one that runs. */
    int binary = open(origin->program, O_PATH | O_CLOEXEC);
    if (binary < 0)
        return error_set(error, -errno, "cannot open %s: %s", origin->program, strerror(errno));
    int result = fork_dry_run(dry_run, binary, error);
    if (result == 0 && dry_run->pid == 0) {
        int failure = -handover_execute_dry_run(origin, binary);
        /* The file is open, so what is missing is its interpreter, or a script's way back to it. */
        dprintf(STDOUT_FILENO, "cannot execute %s: %s\n", origin->program,
                strerror(failure == ENOENT ? ENOEXEC : failure));
        _exit(EXIT_FAILURE);
    }
    return result;
}

int dry_run_result(struct dry_run *dry_run, int wait_status, struct error *error)
{
    char output[4096] = "";
    bool silent = pread(dry_run->output, output, sizeof(output) - 1, 0) <= 0;
    close_fd(&dry_run->output);
    dry_run->pid = 0;

    if (wait_status == 0 && strstr(output, HANDOVER_PROTOCOL "\n"))
        return 0;
    if (wait_status == 0)
        return error_set(error, -ENOEXEC, "the new binary is not a profilefs that can take over");
    if (!silent) {
        const char *line = output;
        if (strncmp(line, LOG_PREFIX, strlen(LOG_PREFIX)) == 0)
            line += strlen(LOG_PREFIX);
        return error_set(error, -EINVAL, "%.*s", (int)strcspn(line, "\n"), line);
    }
    char how[64];
    child_describe(wait_status, how, sizeof(how));
    return error_set(error, -EINVAL, "%s %s",
                     dry_run->binary >= 0 ? "the new binary" : "the check of the settings", how);
}
