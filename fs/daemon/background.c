/* The parent reads one message from a pipe: a NUL for success, or what went wrong. */
#include "fs/daemon/background.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "profilefs/base/support.h"

/* A process has one parent, and a signal handler has no context. */
static int to_parent = -1;
static pid_t daemon_pid;

static void pass_on(int signal)
{
    kill(daemon_pid, signal);
}

static int wait_for_outcome(int from_child)
{
    /* An interrupted start leaves nothing mounted. */
    const struct sigaction forward = {.sa_handler = pass_on, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &forward, NULL);
    sigaction(SIGTERM, &forward, NULL);

    struct error error = {0};
    ssize_t length = read(from_child, error.text, sizeof(error.text) - 1);
    if (length > 0 && !error.text[0])
        return EXIT_SUCCESS;
    waitpid(daemon_pid, NULL, 0);
    log_line("%s", length > 0 ? error.text : "stopped before the mount answered");
    return EXIT_FAILURE;
}

int background_enter(void)
{
    /* Whoever reads a pipe that it was given by mistake would wait for ever. */
    close_range(STDERR_FILENO + 1, ~0U, 0);

    int ends[2];
    CLEANUP(close_fd) int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (null < 0 || pipe2(ends, O_CLOEXEC) < 0 || (daemon_pid = fork()) < 0)
        return -errno;
    if (daemon_pid > 0) {
        close(ends[1]);
        _exit(wait_for_outcome(ends[0]));
    }
    close(ends[0]);
    to_parent = ends[1];
    setsid();
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(null, fd);
    return 0;
}

void background_report(const char *failure)
{
    if (failure && to_parent >= 0 && write(to_parent, failure, strlen(failure) + 1) < 0 &&
        errno != EPIPE)
        log_line("cannot report how the start went: %s", strerror(errno));
    close_fd(&to_parent);
}
