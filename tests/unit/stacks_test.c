#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "fs/files/stacks/shown.h"
#include "fs/stacks/parser/perf_map.h"
#include "fs/stacks/parser/sandbox.h"

static uint64_t sum_of_lines(const char *text, const char *ending)
{
    uint64_t sum = 0;
    for (const char *end; (end = strchr(text, '\n')); text = end + 1) {
        const char *space = memrchr(text, ' ', (size_t)(end - text));
        if (strncmp(space - strlen(ending), ending, strlen(ending)) == 0)
            sum += strtoull(space, NULL, 10);
    }
    return sum;
}

static void too_many_stacks_keep_their_time_and_their_states(void **state)
{
    (void)state;
    enum {
        STACKS = 10 * CALL_NODES_MAX / 100,
        DEPTH = 100
    };
    CLEANUP(call_tree_free) struct call_tree tree;
    assert_int_equal(call_tree_init(&tree), 0);
    unsigned seed = 1;
    for (int stack = 0; stack < STACKS; stack++) {
        uint32_t node = call_tree_enter(&tree, ROOT_BLOCKED, (struct frame){FRAME_COMMAND, "a"});
        for (int depth = 0; depth < DEPTH; depth++) {
            char name[FRAME_TEXT_SIZE];
            snprintf(name, sizeof(name), "%0300d", rand_r(&seed) % 4);
            node = call_tree_enter(&tree, node, (struct frame){FRAME_USER, name});
        }
        struct frame cause =
            stack % 2 ? (struct frame){FRAME_STATE, "lock"} : (struct frame){FRAME_PEER, " db"};
        node = call_tree_enter(&tree, node, cause);
        tree.nodes.items[node].ns += NS_PER_MS;
    }
    assert_in_range(tree.nodes.count, CALL_NODES_MAX, CALL_NODES_MAX + 3 * STACKS);

    struct file_request request = {.subject = &(struct subject){.kind = SUBJECT_TASK},
                                   .stacks = &tree};
    CLEANUP(buffer_free) struct buffer text = {0};
    assert_int_equal(render_blocked_folded(NULL, &request, &text), 0);
    assert_in_range(text.length, 1000, SHOWN_BYTES_MAX);
    assert_int_equal(sum_of_lines(text.data, "]"), STACKS * 1000);
    assert_int_equal(sum_of_lines(text.data, ";[lock]"), STACKS / 2 * 1000);
    assert_non_null(strstr(text.data, ";[rest];[network db] "));
    text.length = 0;
    assert_int_equal(render_flame_graph(NULL, &request, &text), 0);
    assert_in_range(text.length, 1000, SHOWN_BYTES_MAX);
}

static const char *name_at(struct perf_map *map, uint64_t address)
{
    static struct code_answer answer;
    answer = (struct code_answer){0};
    perf_map_look_up(map, address, &answer);
    return answer.name;
}

static void a_perf_map_names_only_the_code_that_is_there_now(void **state)
{
    (void)state;
    CLEANUP(close_fd) int fd = memfd_create("map", 0);
    CLEANUP(perf_map_forget) struct perf_map map = {.file = fd, .sampled = (double)time(NULL)};
    dprintf(fd, "100 100 old\n200 10 kept\n180 10 ne");
    assert_string_equal(name_at(&map, 0x185), "old");
    dprintf(fd, "w one\n");
    assert_string_equal(name_at(&map, 0x185), "new one");
    assert_string_equal(name_at(&map, 0x100), "");
    assert_string_equal(name_at(&map, 0x20f), "kept");
    assert_string_equal(name_at(&map, 0x210), "");

    lseek(fd, 0, SEEK_SET);
    dprintf(fd, "0x0000000000000300 0x0000000000000010 dumped\n");
    assert_string_equal(name_at(&map, 0x200), "");
    assert_string_equal(name_at(&map, 0x300), "dumped");
    struct timespec earlier = {time(NULL) - DUMP_AGE_MAX_SECONDS - 2, 0};
    assert_int_equal(futimens(fd, (struct timespec[]){earlier, earlier}), 0);
    assert_string_equal(name_at(&map, 0x300), "");
}

/* Gives the number of the first thing that it could still do, or 0. */
static int try_the_sandbox(void)
{
    uint64_t how[3] = {O_RDONLY};
    if (sandbox_enter() < 0 || syscall(SYS_openat2, AT_FDCWD, "/", how, sizeof(how)) < 0 ||
        sandbox_forbid_opening() < 0)
        return 1;
    int private = PROT_READ | PROT_WRITE, anonymous = MAP_PRIVATE | MAP_ANONYMOUS;
    long results[] = {
        syscall(SYS_openat2, AT_FDCWD, "/", how, sizeof(how)),
        syscall(SYS_openat, AT_FDCWD, "/", O_RDONLY),
        syscall(SYS_socket, AF_UNIX, SOCK_STREAM, 0),
        syscall(SYS_kill, 0, 0),
        syscall(SYS_setuid, 0),
        syscall(SYS_mmap, NULL, 2 * PARSER_MEMORY_BYTES, private, anonymous, -1, 0),
        syscall(SYS_mmap, NULL, 4096, private, MAP_SHARED | MAP_ANONYMOUS, -1, 0),
    };
    for (size_t i = 0; i < COUNT_OF(results); i++) {
        if (results[i] != -1)
            return 2 + (int)i;
    }
    return 0;
}

static void a_parser_can_reach_nothing(void **state)
{
    (void)state;
    if (geteuid() != 0) {
        print_message("only root can take the parser's user\n");
        skip();
    }
    pid_t child = fork();
    if (child == 0)
        syscall(SYS_exit_group, try_the_sandbox());
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(too_many_stacks_keep_their_time_and_their_states),
        cmocka_unit_test(a_perf_map_names_only_the_code_that_is_there_now),
        cmocka_unit_test(a_parser_can_reach_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
