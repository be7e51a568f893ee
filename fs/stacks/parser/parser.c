#include "fs/stacks/parser/parser.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fs/stacks/parser/binary.h"
#include "fs/stacks/parser/job.h"
#include "fs/stacks/parser/perf_map.h"
#include "fs/stacks/parser/sandbox.h"

#define TEXT_OF(number) #number
#define PATH_OF(fd) "/proc/self/fd/" TEXT_OF(fd)

static bool is_unchanged(int file, const struct parser_job *job)
{
    struct stat status;
    return fstat(file, &status) == 0 &&
           seconds_of(status.st_mtim.tv_sec, status.st_mtim.tv_nsec) == job->modified;
}

int parser_run(void)
{
    struct parser_job job;
    if (recv(STDIN_FILENO, &job, sizeof(job), 0) != sizeof(job))
        return -EINVAL;
    int file = open(PATH_OF(PARSER_FILE_FD), O_RDONLY | O_NONBLOCK);
    int roots[] = {PARSER_ROOT_FD, open("/", O_PATH)};
    if (file < 0 || sandbox_enter() < 0)
        return -EPERM;

    struct perf_map map = {.file = file, .born = job.born, .sampled = job.sampled};
    struct binary *binary = job.is_perf_map ? NULL : binary_open(file);
    if (binary)
        binary_find_debug_file(binary, roots, COUNT_OF(roots));
    close(roots[0]);
    close(roots[1]);
    if (sandbox_forbid_opening() < 0)
        return -EPERM;

    for (uint64_t address; recv(STDIN_FILENO, &address, sizeof(address), 0) == sizeof(address);) {
        struct code_answer answer = {0};
        if (job.is_perf_map)
            perf_map_look_up(&map, address, &answer);
        else if (binary)
            binary_look_up(binary, address, &answer);
        if (!job.is_perf_map && !is_unchanged(file, &job))
            answer = (struct code_answer){0};
        size_t size = offsetof(struct code_answer, name) + strlen(answer.name);
        if (send(STDIN_FILENO, &answer, size, 0) < 0)
            break;
    }
    return 0;
}
