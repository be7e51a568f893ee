/*
 * Starting and waiting. The new process enters its cgroup just before it becomes the command, so
 * that the run holds nothing else. This one waits in waitid, which is `child`, and so no false
 * cause. It adopts the command's orphans, so that they are still found, and their totals too.
 */
#include "fs/run/command.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fs/run/family.h"
#include "fs/run/watch.h"

#define EXIT_CANNOT_EXECUTE 126
#define EXIT_NOT_FOUND 127
#define EXIT_SIGNAL_BASE 128
#define BLOCK_BYTES 512
#define STAT_BYTES_MAX ((size_t)4 << 20)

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

/* What the new process tells this one, in shared memory. */
struct failures {
    int entry, execution;
};

static int become_command(const struct command *command, char **argv,
                          const struct run_cgroup *cgroup, struct failures *failures)
{
    signal(SIGCHLD, command->original_child_handler);
    failures->entry = -run_cgroup_enter(cgroup);
    sigprocmask(SIG_SETMASK, &command->original_mask, NULL);
    execvp(argv[0], argv);

    failures->execution = errno;
    log_line("cannot run %s: %s", argv[0], strerror(failures->execution));
    return failures->execution == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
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

static double microseconds(struct timeval time)
{
    return (double)time.tv_sec * 1e6 + (double)time.tv_usec;
}

/* A shell may have left this process a child of its own, which is older than the command. */
static int reap(struct command *command, pid_t child, uint64_t start_ticks)
{
    struct member member;
    bool is_older = member_read(child, 0, &member) && member.start_ticks < start_ticks;
    struct rusage usage;
    int status = 0;
    if (wait4(child, &status, 0, &usage) < 0 || is_older)
        return status;
    struct run_account *account = &command->account;
    account->user_us += microseconds(usage.ru_utime);
    account->system_us += microseconds(usage.ru_stime);
    account->major_faults += (double)usage.ru_majflt;
    account->read_bytes += (double)usage.ru_inblock * BLOCK_BYTES;
    account->write_bytes += (double)usage.ru_oublock * BLOCK_BYTES;
    command->largest_bytes = fmax(command->largest_bytes, (double)usage.ru_maxrss * 1024);
    account->peak_bytes = command->largest_bytes;
    return status;
}

static void await_end(struct command *command)
{
    const struct sigaction action = {.sa_sigaction = pass_on, .sa_flags = SA_SIGINFO | SA_RESTART};
    command_pid = command->pid;
    for (int number = 1; number < NSIG; number++) {
        if (sigismember(&command->held, number) == 1)
            sigaction(number, &action, NULL);
    }

    /* It is reaped only once no handler can run, as its ID may then become another's. */
    struct member first = {0};
    member_read(command->pid, 0, &first);
    siginfo_t ended;
    sigprocmask(SIG_UNBLOCK, &command->held, NULL);
    while (TEMP_FAILURE_RETRY(waitid(P_ALL, 0, &ended, WEXITED | WNOWAIT)) == 0 &&
           ended.si_pid != command->pid)
        reap(command, ended.si_pid, first.start_ticks);
    sigprocmask(SIG_BLOCK, &command->held, NULL);
    command->wait_status = reap(command, command->pid, 0);
}

/* On the boot clock, less the time in which each of its CPUs was idle. lxcfs would tell otherwise.
 */
static double busy_ms(void)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    struct statfs status;
    cpu_set_t cpus;
    if (statfs("/proc/stat", &status) < 0 || status.f_type != PROC_SUPER_MAGIC ||
        sched_getaffinity(0, sizeof(cpus), &cpus) < 0 ||
        buffer_read_file(&text, AT_FDCWD, "/proc/stat", STAT_BYTES_MAX) < 0)
        return UNMEASURED;
    double ms = 0, now_ms = (double)boot_ns() / NS_PER_MS;
    for (struct slice rest = slice_of_buffer(&text), line; scan_until(&rest, '\n', &line);) {
        struct slice name = scan_word(&line);
        uint64_t cpu;
        if (!slice_drop_prefix(&name, "cpu") || !scan_integer(&name, &cpu) ||
            !CPU_ISSET(cpu, &cpus))
            continue;
        scan_skip_words(&line, 3);
        double idle = scan_number(&line), awaiting_io = scan_number(&line);
        ms += now_ms - (idle + awaiting_io) * 1e3 / (double)sysconf(_SC_CLK_TCK);
    }
    return ms;
}

/* The watch's thread begins with the signals held, and so never takes one. */
static void measure(struct command *command, uint64_t started_ns, bool weighs_memory)
{
    struct run_account *account = &command->account;
    *account = (struct run_account){.crowded_ms = UNMEASURED};
    struct watch *watch = watch_start(command->pid, weighs_memory);
    await_end(command);
    uint64_t ended_ns = boot_ns();
    watch_stop(watch, account);
    account->wait_status = command->wait_status;
    account->elapsed_ms = (double)(ended_ns - started_ns) / NS_PER_MS;
}

int command_run(struct command *command, char **argv, const struct run_cgroup *cgroup)
{
    struct failures *failures =
        mmap(NULL, sizeof(*failures), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (failures == MAP_FAILED)
        return -errno;
    bool weighs_memory = !run_cgroup_counts_memory(cgroup);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    double busy_before_ms = busy_ms();
    uint64_t started_ns = boot_ns();
    command->pid = fork();
    if (command->pid == 0)
        _exit(become_command(command, argv, cgroup, failures));
    int result = command->pid < 0 ? -errno : 0;
    if (result == 0)
        measure(command, started_ns, weighs_memory);
    struct run_account *account = &command->account;
    double others_ms = busy_ms() - busy_before_ms - (account->user_us + account->system_us) / 1e3;
    account->others_ms = others_ms < 0 ? 0 : others_ms;
    command->executed = !failures->execution;
    command->entry_failure = failures->entry;
    munmap(failures, sizeof(*failures));
    return result;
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
