/*
 * Starting and waiting. Both processes are being profiled, so each waits in a way that names no
 * false cause: the new one for a signal, which is `sleep`, and this one in waitid, which is
 * `child`.
 */
#include "fs/run/command.h"

#include <string.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXIT_CANNOT_EXECUTE 126
#define EXIT_NOT_FOUND 127
#define EXIT_SIGNAL_BASE 128
#define GO_SIGNAL SIGRTMIN

static pid_t command_pid; /* for the signal handler */

void command_hold_signals(struct command *command)
{
    /* Job control stops and continues the whole process group, this process included. */
    static const int untouched[] = {SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT, SIGCHLD,
                                    SIGSEGV, SIGBUS,  SIGFPE,  SIGILL};
    sigfillset(&command->held);
    for (size_t i = 0; i < COUNT_OF(untouched); i++)
        sigdelset(&command->held, untouched[i]);
    sigprocmask(SIG_BLOCK, &command->held, &command->original_mask);
    command->original_child_handler = signal(SIGCHLD, SIG_DFL);
}

static sigset_t set_of(int number)
{
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    return only;
}

static bool wait_for_go(pid_t parent)
{
    sigset_t go = set_of(GO_SIGNAL);
    int number;
    return prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent &&
           sigwait(&go, &number) == 0 && prctl(PR_SET_PDEATHSIG, 0) == 0;
}

static int become_command(const struct command *command, pid_t parent, char **argv)
{
    if (!wait_for_go(parent))
        return EXIT_CANNOT_START;
    signal(SIGCHLD, command->original_child_handler);
    sigprocmask(SIG_SETMASK, &command->original_mask, NULL);
    execvp(argv[0], argv);

    int failure = errno;
    log_line("cannot run %s: %s", argv[0], strerror(failure));
    eventfd_write(command->failures, 1);
    return failure == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
}

int command_fork(struct command *command, char **argv)
{
    pid_t parent = getpid();
    command->failures = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    command->pid = command->failures < 0 ? -1 : fork();
    if (command->pid == 0)
        _exit(become_command(command, parent, argv));
    if (command->pid < 0)
        close_fd(&command->failures);
    return command->pid < 0 ? -errno : 0;
}

/* A terminal's signals reach the command too, except SIGHUP, which a session leader gets alone. */
static void pass_on(int number, siginfo_t *info, void *context)
{
    (void)context;
    int saved = errno;
    if (info->si_code == SI_KERNEL
            ? number == SIGALRM || (number == SIGHUP && getsid(0) == getpid())
            : info->si_pid != command_pid && info->si_pid != getpid())
        kill(command_pid, number);
    errno = saved;
}

void command_run(struct command *command)
{
    const struct sigaction action = {.sa_sigaction = pass_on, .sa_flags = SA_SIGINFO | SA_RESTART};
    command_pid = command->pid;
    for (int number = 1; number < NSIG; number++) {
        if (sigismember(&command->held, number) == 1)
            sigaction(number, &action, NULL);
    }
    command->started_ns = boot_ns();
    kill(command->pid, GO_SIGNAL);

    /* It is reaped only once no handler can run, as its ID may then become another's. */
    siginfo_t ended;
    sigprocmask(SIG_UNBLOCK, &command->held, NULL);
    TEMP_FAILURE_RETRY(waitid(P_PID, (id_t)command->pid, &ended, WEXITED | WNOWAIT));
    sigprocmask(SIG_BLOCK, &command->held, NULL);
    wait4(command->pid, &command->wait_status, 0, &command->usage);
    command->ended_ns = boot_ns();

    eventfd_t count;
    command->executed = eventfd_read(command->failures, &count) < 0;
    close_fd(&command->failures);
}

int command_pass_on_status(const struct command *command)
{
    if (WIFEXITED(command->wait_status))
        return WEXITSTATUS(command->wait_status);

    int number = WTERMSIG(command->wait_status);
    sigset_t only = set_of(number);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    signal(number, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    raise(number);
    return EXIT_SIGNAL_BASE + number;
}
