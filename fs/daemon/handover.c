/* The environment variables here are a contract between releases. */
#include "fs/daemon/handover.h"

#include <fcntl.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "fs/daemon/keeper_client.h"
#include "profilefs/base/keep.h"

#define ENV_KEPT "PROFILEFS_HANDOVER_KEPT" /* FD:NAME:FD:NAME... */
#define ENV_PROGRAM "PROFILEFS_HANDOVER_PROGRAM"
#define ENV_DIRECTORY "PROFILEFS_HANDOVER_DIRECTORY"
#define ENV_PREVIOUS "PROFILEFS_HANDOVER_PREVIOUS"
#define ENV_FAILURE "PROFILEFS_HANDOVER_FAILURE"
#define ENV_DRY_RUN "PROFILEFS_HANDOVER_TRIAL"
#define ENV_BACKGROUND "PROFILEFS_HANDOVER_BACKGROUND"

/* Set by the unit. systemd does not say whether it has a store before version 254. */
#define ENV_STORE "PROFILEFS_FD_STORE"

#define KEPT_CONFIG "daemon-config"

bool handover_has_store(void)
{
    return getenv("NOTIFY_SOCKET") && getenv(ENV_STORE);
}

static int tell_holders(const char *name, int fd)
{
    keeper_note_change();
    if (!handover_has_store())
        return 0;
    if (sd_notifyf(0, "FDSTOREREMOVE=1\nFDNAME=%s", name) < 0 || fd < 0)
        return 0;

    /* systemd would poll a BPF map, see an error and drop it. */
    char message[KEEP_NAME_SIZE + 32];
    snprintf(message, sizeof(message), "FDSTORE=1\nFDPOLL=0\nFDNAME=%s", name);
    int result = sd_pid_notify_with_fds(0, 0, message, &fd, 1);
    if (result < 0)
        log_line("systemd will not keep %s: %s", name, strerror(-result));
    return 0;
}

static void adopt_from_systemd(void)
{
    char **names = NULL;
    int count = sd_listen_fds_with_names(1, &names);
    for (int i = 0; i < count; i++) {
        keep_adopt(names[i], SD_LISTEN_FDS_START + i);
        free(names[i]);
    }
    free(names);
}

static void adopt_list(char *list)
{
    while (list && *list) {
        int fd = (int)strtol(strsep(&list, ":"), NULL, 10);
        if (list)
            keep_adopt(strsep(&list, ":"), fd);
    }
}

static char *take_variable(const char *name)
{
    const char *value = getenv(name);
    char *copy = value ? strdup(value) : NULL;
    unsetenv(name);
    return copy;
}

int handover_receive(int argc, char **argv, struct origin *origin)
{
    CLEANUP(free_pointer) char *kept = take_variable(ENV_KEPT);
    CLEANUP(free_pointer) char *previous = take_variable(ENV_PREVIOUS);
    *origin = (struct origin){
        .directory = take_variable(ENV_DIRECTORY),
        .program = take_variable(ENV_PROGRAM),
        .failed_upgrade = take_variable(ENV_FAILURE),
        .previous_binary = previous ? (int)strtol(previous, NULL, 10) : -1,
        .executed = kept != NULL,
        .in_background = getenv(ENV_BACKGROUND) != NULL,
        .is_dry_run = getenv(ENV_DRY_RUN) != NULL,
    };
    if (previous)
        fcntl(origin->previous_binary, F_SETFD, FD_CLOEXEC);
    adopt_list(kept);
    adopt_from_systemd();
    keep_set_holder(tell_holders);

    if (!origin->directory)
        origin->directory = getcwd(NULL, 0);
    if (!origin->directory)
        origin->directory = strdup("/");
    origin->invocation = (struct invocation){argc, argv, origin->directory};

    /* Not /proc/self/exe, which would miss an upgrade that moves a symbolic link. */
    const char *executed = (const char *)getauxval(AT_EXECFN);
    if (!origin->program && origin->directory)
        origin->program = path_absolute(origin->directory, executed ? executed : argv[0]);
    return origin->program ? 0 : -ENOMEM;
}

void origin_free(struct origin *origin)
{
    free(origin->directory);
    free(origin->program);
    free(origin->failed_upgrade);
    close_fd(&origin->previous_binary);
}

static void pass_on(const char *name, int fd, void *list)
{
    fcntl(fd, F_SETFD, 0);
    buffer_printf(list, "%d:%s:", fd, name);
}

static void take_back(const char *name, int fd, void *context)
{
    (void)name, (void)context;
    fcntl(fd, F_SETFD, FD_CLOEXEC);
}

static int execute(const struct origin *origin, int binary)
{
    if (setenv(ENV_PROGRAM, origin->program, 1) == 0 &&
        setenv(ENV_DIRECTORY, origin->directory, 1) == 0)
        fexecve(binary, origin->invocation.argv, environ);
    return -errno;
}

int handover_execute(const struct origin *origin, int binary, const char *failed_upgrade)
{
    CLEANUP(close_fd) int own = failed_upgrade ? -1 : open("/proc/self/exe", O_PATH);
    char number[16];
    snprintf(number, sizeof(number), "%d", own);
    if (own >= 0)
        setenv(ENV_PREVIOUS, number, 1);
    if (origin->in_background)
        setenv(ENV_BACKGROUND, "1", 1);
    if (failed_upgrade)
        setenv(ENV_FAILURE, failed_upgrade, 1);

    CLEANUP(buffer_free) struct buffer list = {0};
    keep_each(pass_on, &list);
    int result = -ENOMEM;
    if (!list.failed && setenv(ENV_KEPT, list.data, 1) == 0)
        result = execute(origin, binary);

    keep_each(take_back, NULL);
    unsetenv(ENV_KEPT);
    unsetenv(ENV_PREVIOUS);
    unsetenv(ENV_FAILURE);
    return result;
}

int handover_execute_dry_run(const struct origin *origin, int binary)
{
    unsetenv("NOTIFY_SOCKET");
    return setenv(ENV_DRY_RUN, "1", 1) < 0 ? -errno : execute(origin, binary);
}

void handover_save_config(const struct buffer *text)
{
    keep_put_bytes(KEPT_CONFIG, text);
}

int handover_saved_config(struct buffer *text)
{
    return keep_get_bytes(KEPT_CONFIG, CONFIG_LIMIT, text);
}
