#include "fs/daemon/child.h"

#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int child_wait(pid_t child, unsigned timeout_ms)
{
    uint64_t deadline_ns = boot_ns() + timeout_ms * NS_PER_MS;
    for (int status; boot_ns() < deadline_ns; usleep(1000)) {
        pid_t ended = waitpid(child, &status, WNOHANG);
        if (ended != 0)
            return ended < 0 ? -errno : status;
    }
    kill(child, SIGKILL);
    return -ETIMEDOUT;
}

void child_describe(int wait_status, char *text, size_t size)
{
    if (WIFSIGNALED(wait_status))
        snprintf(text, size, "ended on signal %d (%s)", WTERMSIG(wait_status),
                 strsignal(WTERMSIG(wait_status)));
    else
        snprintf(text, size, "exited with status %d", WEXITSTATUS(wait_status));
}
