#include "fs/stacks/sampler/parsers.h"

#include <fcntl.h>
#include <poll.h>
#include <search.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fs/stacks/launch.h"

#define RUNNING_MAX 64
#define FAILURES_PER_ROOT 16
#define ANSWER_DEADLINE_NS (10 * NS_PER_SECOND)
#define ROUND_PATIENCE_NS (50 * NS_PER_MS)
#define QUESTION_PATIENCE_MS 5
#define KEPT_BYTES_MAX ((size_t)64 << 20)
#define MEMORY_OF_ALL_BYTES (384ULL << 20)
#define WEIGHING_NS (100 * NS_PER_MS)

/* Only as much of the name as is used is allocated. */
struct kept_answer {
    struct stretch {
        uint64_t first, last;
    } stretch;
    struct code_answer answer;
};

static const struct code_answer no_answer;

/* The daemon lacks CAP_KILL, so this thread alone takes the parser's user for a moment. */
static void kill_parser(pid_t parser)
{
    kill(parser, SIGKILL); /* it may not have become that user yet */
    syscall(SYS_setresuid, PARSER_USER, -1, -1);
    kill(parser, SIGKILL);
    syscall(SYS_setresuid, geteuid(), -1, -1);
}

static void stop_parser(struct parsers *parsers, struct code_file *file)
{
    LIST_EACH(running, &parsers->running) {
        if (*running != file)
            continue;
        *running = parsers->running.items[--parsers->running.count];
        kill_parser(file->parser);
        close_fd(&file->socket);
        file->parser = 0;
        file->asked_ns = 0;
        return;
    }
}

static void fail(struct parsers *parsers, struct code_file *file)
{
    stop_parser(parsers, file);
    file->has_failed = true;
    file->root->failures++;
}

/* Ends the idle parser that was used longest ago, if there must be room. */
static bool make_room(struct parsers *parsers)
{
    if (parsers->running.count < RUNNING_MAX)
        return true;
    struct code_file *oldest = NULL;
    LIST_EACH(running, &parsers->running) {
        if (!(*running)->asked_ns && (!oldest || (*running)->used_ns < oldest->used_ns))
            oldest = *running;
    }
    if (oldest)
        stop_parser(parsers, oldest);
    return oldest;
}

static int spawn(struct code_file *file, int socket)
{
    /* Out of the way of the numbers that they are to have. */
    CLEANUP(close_fd) int own = fcntl(file->fd, F_DUPFD_CLOEXEC, PARSER_ROOT_FD + 1);
    CLEANUP(close_fd) int root = fcntl(file->root->fd, F_DUPFD_CLOEXEC, PARSER_ROOT_FD + 1);
    posix_spawn_file_actions_t actions;
    int result = posix_spawn_file_actions_init(&actions);
    if (result != 0)
        return -result;
    result = posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO)
                 ?: posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO)
                 ?: posix_spawn_file_actions_adddup2(&actions, own, PARSER_FILE_FD)
                 ?: posix_spawn_file_actions_adddup2(&actions, root, PARSER_ROOT_FD)
                 ?: posix_spawn(&file->parser, HELPER_PROGRAM, &actions, NULL,
                                (char *[]){PARSER_NAME, NULL}, helper_environment().variables);
    posix_spawn_file_actions_destroy(&actions);
    return -result;
}

static int start_parser(struct parsers *parsers, struct code_file *file)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    CLEANUP(close_fd) int theirs = ends[1];
    int result = send(ends[0], &file->job, sizeof(file->job), MSG_NOSIGNAL) < 0 ? -errno : 0;
    result = result ?: LIST_APPEND(&parsers->running, file);
    if (result == 0 && (result = spawn(file, theirs)) < 0)
        parsers->running.count--;
    if (result < 0)
        close(ends[0]);
    else
        file->socket = ends[0];
    return result;
}

/* Those that overlap are equal. */
static int compare_stretches(const void *left, const void *right)
{
    const struct stretch *a = left, *b = right;
    return a->last < b->first ? -1 : a->first > b->last;
}

static const struct code_answer *recall(const struct code_file *file, uint64_t address)
{
    struct kept_answer **found =
        tfind(&(struct stretch){address, address}, &file->answers, compare_stretches);
    return found ? &(*found)->answer : NULL;
}

/* One that overlaps an earlier answer is kept for its own address alone. */
static int keep(struct parsers *parsers, struct code_file *file, const struct code_answer *answer)
{
    if (!file->has_answered && LIST_APPEND(&parsers->answered, file) < 0)
        return -ENOMEM;
    file->has_answered = true;
    uint64_t address = file->question;
    struct stretch stretch = {address - MIN(answer->before, address),
                              address + MIN(answer->after, UINT64_MAX - address)};
    if (tfind(&stretch, &file->answers, compare_stretches))
        stretch = (struct stretch){address, address};

    size_t size = offsetof(struct kept_answer, answer.name) + strlen(answer->name) + 1;
    void *kept = malloc(size);
    if (!kept)
        return -ENOMEM;
    memcpy(kept, &(struct kept_answer){stretch, *answer}, size);
    void **place = tsearch(kept, &file->answers, compare_stretches);
    if (!place || *place != kept) {
        free(kept);
        return -ENOMEM;
    }
    file->kept_bytes += size;
    parsers->kept_bytes += size;
    return 0;
}

static void collect(struct parsers *parsers, struct code_file *file)
{
    struct code_answer answer = {0};
    ssize_t size = recv(file->socket, &answer, sizeof(answer), MSG_DONTWAIT);
    if (size < 0 && errno == EAGAIN && boot_ns() - file->asked_ns < ANSWER_DEADLINE_NS)
        return;
    answer.name[sizeof(answer.name) - 1] = '\0';
    file->asked_ns = 0;
    if (size <= 0 || keep(parsers, file, &answer) < 0)
        fail(parsers, file);
}

static void ask(struct parsers *parsers, struct code_file *file, uint64_t address)
{
    bool is_new = !file->parser;
    if ((is_new && start_parser(parsers, file) < 0) ||
        send(file->socket, &address, sizeof(address), MSG_DONTWAIT | MSG_NOSIGNAL) < 0) {
        fail(parsers, file);
        return;
    }
    uint64_t now_ns = boot_ns();
    file->question = address;
    file->asked_ns = file->used_ns = now_ns;
    if (is_new || !parsers->patience_ns)
        return;
    poll(&(struct pollfd){.fd = file->socket, .events = POLLIN}, 1, QUESTION_PATIENCE_MS);
    collect(parsers, file);
    parsers->patience_ns -= MIN(parsers->patience_ns, boot_ns() - now_ns);
}

const struct code_answer *parsers_ask(struct parsers *parsers, struct code_file *file,
                                      uint64_t address)
{
    if (!file || file->fd < 0)
        return &no_answer;
    const struct code_answer *answer = recall(file, address);
    if (answer)
        return answer;
    if (!file->parser && file->root->failures >= FAILURES_PER_ROOT)
        file->has_failed = true;
    if (!file->has_failed && !file->asked_ns && (file->parser || make_room(parsers)))
        ask(parsers, file, address);
    return recall(file, address) ?: file->has_failed ? &no_answer : NULL;
}

void parsers_forget(struct parsers *parsers, struct code_file *file, bool is_replaced)
{
    tdestroy(file->answers, free);
    file->answers = NULL;
    parsers->kept_bytes -= file->kept_bytes;
    file->kept_bytes = 0;
    if (is_replaced)
        stop_parser(parsers, file);
}

/* What it has allocated, which leaves out the files that it maps. */
static uint64_t memory_of(pid_t parser)
{
    char path[32];
    snprintf(path, sizeof(path), "/proc/%d/statm", parser);
    CLEANUP(buffer_free) struct buffer text = {0};
    unsigned long long resident, shared;
    if (buffer_read_file(&text, AT_FDCWD, path, 256) < 0 || !text.data ||
        sscanf(text.data, "%*u %llu %llu", &resident, &shared) != 2 || shared > resident)
        return 0;
    return (uint64_t)(resident - shared) * (uint64_t)getpagesize();
}

static void limit_memory(struct parsers *parsers)
{
    for (;;) {
        struct code_file *largest = NULL;
        uint64_t sum = 0, most = 0;
        LIST_EACH(running, &parsers->running) {
            uint64_t bytes = memory_of((*running)->parser);
            sum += bytes;
            largest = bytes > most ? *running : largest;
            most = MAX(most, bytes);
        }
        if (!largest || sum <= MEMORY_OF_ALL_BYTES)
            return;
        fail(parsers, largest);
    }
}

void parsers_begin_round(struct parsers *parsers)
{
    if (parsers->kept_bytes > KEPT_BYTES_MAX) {
        LIST_EACH(file, &parsers->answered)
            parsers_forget(parsers, *file, false);
    }
    bool has_worked = false;
    for (size_t i = parsers->running.count; i-- > 0;) {
        struct code_file *file = parsers->running.items[i];
        has_worked |= file->asked_ns;
        if (file->asked_ns)
            collect(parsers, file);
    }
    if (has_worked && boot_ns() - parsers->weighed_ns > WEIGHING_NS) {
        limit_memory(parsers);
        parsers->weighed_ns = boot_ns();
    }

    /* Only one that has been stopped is reaped, so that no ID in use here can be another's. */
    for (siginfo_t ended = {0};
         waitid(P_ALL, 0, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 && ended.si_pid;) {
        for (size_t i = parsers->running.count; i-- > 0;) {
            if (parsers->running.items[i]->parser == ended.si_pid)
                fail(parsers, parsers->running.items[i]);
        }
        waitpid(ended.si_pid, NULL, 0);
    }
    parsers->patience_ns = ROUND_PATIENCE_NS;
}

void parsers_stop(struct parsers *parsers)
{
    while (parsers->running.count)
        stop_parser(parsers, parsers->running.items[0]);
    while (wait(NULL) > 0)
        continue;
}
