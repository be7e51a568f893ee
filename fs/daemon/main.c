/* profilefs: mounts, or takes up a mount that it was handed, and supervises it. */
#include <fcntl.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "fs/daemon/background.h"
#include "fs/daemon/dry_run.h"
#include "fs/daemon/keeper.h"
#include "fs/daemon/keeper_client.h"
#include "fs/daemon/modules.h"
#include "fs/daemon/privileges.h"
#include "fs/daemon/supervisor.h"
#include "profilefs/stacks/helper.h"

#define EXIT_USAGE 2

/* If any is closed, the next descriptor to be opened would be taken for it. */
static void open_standard_streams(void)
{
    int fd;
    do
        fd = open("/dev/null", O_RDWR);
    while (fd >= 0 && fd <= STDERR_FILENO);
    close_fd(&fd);
}

static int run_action(const struct options *options, struct error *error)
{
    if (options->action == ACTION_CHECK)
        return model_check(all_modules, &options->settings, error);
    if (options->action == ACTION_KEEP)
        return privileges_drop(&(struct settings){0}, error) ?: keeper_run(options->keeper, error);
    if (options->action == ACTION_HELP)
        options_print_help(stdout);
    else
        puts("profilefs " PROFILEFS_VERSION);
    return fflush(stdout) ? error_set(error, -errno, "cannot write: %s", strerror(errno)) : 0;
}

/* Bad settings are no reason to take a mount away from its containers. */
static int resume(struct origin *origin, const struct mount *mount, struct options *options,
                  const struct error *options_error, struct error *error)
{
    supervisor_block_signals();
    log_without_waiting();
    if (origin->in_background)
        log_to_syslog();
    int result = privileges_drop(&options->settings, error);
    return result < 0 ? result : supervisor_run(origin, mount, options, options_error, error);
}

static int mount_afresh(struct origin *origin, struct options *options, struct error *error)
{
    supervisor_block_signals();
    log_without_waiting();

    struct mount mount = {.fd = -1};
    int result = mount_create(&mount, options->settings.mountpoint, error);
    if (result == 0)
        result = privileges_drop(&options->settings, error);
    if (result == 0) {
        result = supervisor_run(origin, &mount, options, NULL, error);
    } else {
        mount_remove(&mount);
        keep_drop_all();
    }
    if (result < 0 && mount.made_directory)
        rmdir(mount.record->path);
    return result;
}

static int start(struct origin *origin, struct options *options, struct error *error)
{
    origin->in_background = !options->foreground;
    if (origin->in_background) {
        int result = background_enter();
        if (result < 0)
            return error_set(error, result, "cannot go into the background: %s", strerror(-result));
        log_to_syslog();
    }
    int result = options->keeper ? keeper_fetch(options->keeper, error) : 0;
    if (result < 0)
        return result;
    struct mount mount;
    return mount_resume(&mount) ? resume(origin, &mount, options, NULL, error)
                                : mount_afresh(origin, options, error);
}

static int run(struct origin *origin, struct error *error)
{
    CLEANUP(options_free) struct options options;
    struct error options_error;
    bool usable = options_load(&origin->invocation, NULL, &options, &options_error) == 0;
    struct mount mount;
    if (mount_resume(&mount))
        return resume(origin, &mount, &options, usable ? NULL : &options_error, error) < 0;
    if (origin->executed)
        return EXIT_SUCCESS; /* it was unmounted during the upgrade */

    if (!usable) {
        *error = options_error;
        return EXIT_USAGE;
    }
    if (origin->is_dry_run)
        return dry_run_check(&options.settings);
    if (options.notice.text[0])
        log_line("%s", options.notice.text);
    if (options.action != ACTION_MOUNT)
        return run_action(&options, error) < 0;
    return start(origin, &options, error) < 0;
}

int main(int argc, char **argv)
{
    open_standard_streams();
    stacks_run_helper(argc, argv);
    /* An upgrade executes a descriptor, after whose number older kernels name the process. */
    prctl(PR_SET_NAME, program_invocation_short_name);

    CLEANUP(origin_free) struct origin origin;
    struct error error = {0};
    int status = EXIT_FAILURE;
    if (handover_receive(argc, argv, &origin) < 0)
        error_set(&error, -ENOMEM, "out of memory");
    else if (chdir("/") < 0)
        error_set(&error, -errno, "cannot enter /: %s", strerror(errno));
    else
        status = run(&origin, &error);

    if (status != EXIT_SUCCESS && error.text[0]) {
        log_line("%s", error.text);
        background_report(error.text);
    }
    return status;
}
