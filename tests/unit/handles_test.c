#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fs/fuse/accounts.h"
#include "fs/fuse/handles.h"
#include "profilefs/base/keep.h"

enum {
    FILES = 16,
    KILLS = 150,
    MEGABYTE = 1 << 20,
};

/* What the kernel would remember. */
struct kernel {
    _Atomic uint64_t requests;
    _Atomic uint64_t handles[FILES];
    _Atomic uint64_t opening[FILES], closing[FILES];
};

static struct handles handles;

static int keep_everything(const char *name, int fd)
{
    (void)name, (void)fd;
    return 0;
}

static void stop_handles(void)
{
    handles_stop(&handles);
    handles = (struct handles){0};
}

static int start(void **state)
{
    (void)state;
    keep_set_holder(keep_everything);
    return handles_start(&handles);
}

static int stop(void **state)
{
    (void)state;
    stop_handles();
    keep_drop_all();
    return 0;
}

static uint64_t open_as(uid_t uid, pid_t thread, uint64_t request, bool resent)
{
    struct open_info info = {.reader = {.uid = uid, .thread = thread}};
    uint64_t id;
    return handle_open(&handles, &info, request, resent, &id) < 0 ? 0 : id;
}

static int fill(uint64_t id, char byte, size_t length)
{
    CLEANUP(free_pointer) char *bytes = malloc(length + 1);
    assert_non_null(bytes);
    memset(bytes, byte, length);
    return handle_set_snapshot(&handles, id, &(struct buffer){.data = bytes, .length = length},
                               (struct progress){0});
}

/* A file's snapshots are made of its own letter, in lengths that tell them apart. */
static void change(struct kernel *kernel, unsigned file, bool resent)
{
    if (kernel->closing[file]) {
        kernel->handles[file] = 0;
        handle_close(&handles, kernel->closing[file]);
        kernel->closing[file] = 0;
    }
    if (kernel->opening[file]) {
        kernel->handles[file] = open_as(1, 1, kernel->opening[file], resent);
        kernel->opening[file] = 0;
    }
}

static void serve_until_killed(struct kernel *kernel)
{
    for (;;) {
        uint64_t request = ++kernel->requests;
        unsigned file = (unsigned)(request * 7 % FILES);
        if (!kernel->handles[file])
            kernel->opening[file] = request;
        else if (request % 3 == 0)
            kernel->closing[file] = kernel->handles[file];
        else
            fill(kernel->handles[file], (char)('a' + file), request % 23 * 100);
        change(kernel, file, false);
    }
}

static void check_snapshot(uint64_t id, unsigned file)
{
    CLEANUP(buffer_free) struct buffer content = {0};
    int result = handle_read_snapshot(&handles, id, 1, 0, MEGABYTE, &content);
    assert_true(result == 0 || result == -ENODATA);
    assert_int_equal(content.length % 100, 0);
    for (size_t i = 0; i < content.length; i++)
        assert_int_equal(content.data[i], 'a' + file);
}

/* How many bytes a user may still hold, to the nearest 64. */
static size_t room(uid_t uid)
{
    size_t bytes = 0;
    for (size_t step = MEGABYTE; step >= 64; step /= 2)
        while (accounts_allow(&handles.accounts, &(struct reader){.uid = uid, .thread = (pid_t)uid},
                              bytes + step))
            bytes += step;
    return bytes;
}

static void a_kill_at_any_moment_spoils_and_leaks_nothing(void **state)
{
    (void)state;
    struct kernel *kernel =
        mmap(NULL, sizeof(*kernel), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (int round = 0; round < KILLS; round++) {
        uint64_t enough = kernel->requests + 50;
        pid_t worker = fork();
        assert_true(worker >= 0);
        if (worker == 0)
            serve_until_killed(kernel);
        while (kernel->requests < enough)
            usleep(50);
        kill(worker, SIGKILL);
        waitpid(worker, NULL, 0);

        stop_handles();
        assert_int_equal(handles_start(&handles), 0);
        for (unsigned file = 0; file < FILES; file++) {
            change(kernel, file, true);
            if (kernel->handles[file])
                check_snapshot(kernel->handles[file], file);
        }
    }
    assert_true(room(1) < room(2));
    for (unsigned file = 0; file < FILES; file++)
        handle_close(&handles, kernel->handles[file]);
    assert_int_equal(room(1), room(2));
}

static void a_closed_handle_never_names_another(void **state)
{
    (void)state;
    uint64_t closed = open_as(1, 1, 2, false);
    handle_close(&handles, closed);
    uint64_t next = open_as(1, 1, 4, false);
    handle_close(&handles, closed);
    assert_int_equal(fill(closed, 'a', 1), -EBADF);
    assert_int_equal(fill(next, 'a', 1), 0);
}

static void empty_handles_count_towards_the_limit(void **state)
{
    (void)state;
    uint64_t count = 0;
    while (open_as(1, (pid_t)(count % 4), 2 * count + 2, false))
        count++;
    assert_in_range(count * sizeof(struct open_info), ACCOUNT_LIMIT_BYTES / 2, ACCOUNT_LIMIT_BYTES);
    assert_true(open_as(2, 9, 1, false));
}

static void many_users_together_leave_room_for_a_modest_one(void **state)
{
    (void)state;
    for (uid_t uid = 1; uid <= 10; uid++)
        accounts_add(&handles.accounts, &(struct reader){.uid = uid, .thread = (pid_t)uid},
                     55LL * MEGABYTE);
    uint64_t id = open_as(11, 11, 2, false);
    assert_int_equal(fill(id, 'a', (size_t)2 * MEGABYTE), -ENOMEM);
    assert_int_equal(fill(id, 'a', 4096), 0);
}

static void any_number_of_users_leave_room_for_root(void **state)
{
    (void)state;
    slab_mark(&handles.slots, 0, handles.slots.capacity / 4 * 3 - 1);
    slab_mark(&handles.blocks, 0, handles.blocks.capacity / 4 * 3);
    uint64_t last = open_as(1, 1, 2, false), roots;
    assert_int_equal(fill(last, 'a', 1), -ENOMEM);
    assert_false(open_as(2, 2, 4, false));
    struct open_info info = {.reader.role = READER_SEES_ALL};
    assert_int_equal(handle_open(&handles, &info, 6, false, &roots), 0);
    assert_int_equal(fill(roots, 'a', MEGABYTE), 0);
}

static uint64_t next_unheld(uint32_t *slot)
{
    struct open_info info;
    struct progress progress;
    uint64_t id;
    while ((id = handle_next(&handles, slot)) && handle_get(&handles, id, &info, &progress) == 0 &&
           !info.unheld)
        continue;
    return id;
}

static void the_next_worker_finds_what_the_kernel_does_not_hold(void **state)
{
    (void)state;
    uint64_t stale = open_as(1, 1, 2, false);
    handle_close(&handles, stale);
    uint64_t held = open_as(1, 1, 4, false), released = open_as(1, 1, 6, false);
    uint64_t unanswered = open_as(1, 1, 8, false);
    handle_set_held(&handles, held, true);
    handle_set_held(&handles, released, true);
    stop_handles();
    handle_note_released(stale);
    handle_note_released(released);
    keep_drop_worker_state();

    uint32_t slot = 0;
    assert_int_equal(handles_start(&handles), 0);
    assert_int_equal(next_unheld(&slot), released);
    assert_int_equal(next_unheld(&slot), unanswered);
    assert_int_equal(next_unheld(&slot), 0);
}

static void an_upgrade_keeps_a_handle_but_nothing_that_points_into_a_worker(void **state)
{
    (void)state;
    struct open_info info = {.writable = true, .reader = {.container = "web", .own = "web"}};
    info.reader.container_mark = info.reader.own_mark = (struct container_mark){7, 1};
    uint64_t id;
    assert_int_equal(handle_open(&handles, &info, 2, false, &id), 0);
    assert_int_equal(fill(id, 'a', 100), 0);
    handle_write_state(&handles, id)->session.words[0] = 7;

    for (int upgraded = 0; upgraded < 2; upgraded++) {
        stop_handles();
        if (upgraded)
            keep_drop_worker_state();
        assert_int_equal(handles_start(&handles), 0);
        struct progress progress;
        assert_int_equal(handle_get(&handles, id, &info, &progress), 0);
        assert_int_equal(progress.length, 100);
        assert_string_equal(info.reader.container, "web");
        assert_int_equal(info.reader.container_mark.serial, upgraded ? 0 : 7);
        assert_int_equal(info.reader.own_mark.serial, upgraded ? 0 : 7);
        assert_int_equal(handle_write_state(&handles, id)->session.words[0], upgraded ? 0 : 7);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_kill_at_any_moment_spoils_and_leaks_nothing, start, stop),
        cmocka_unit_test_setup_teardown(a_closed_handle_never_names_another, start, stop),
        cmocka_unit_test_setup_teardown(empty_handles_count_towards_the_limit, start, stop),
        cmocka_unit_test_setup_teardown(many_users_together_leave_room_for_a_modest_one, start,
                                        stop),
        cmocka_unit_test_setup_teardown(any_number_of_users_leave_room_for_root, start, stop),
        cmocka_unit_test_setup_teardown(the_next_worker_finds_what_the_kernel_does_not_hold, start,
                                        stop),
        cmocka_unit_test_setup_teardown(
            an_upgrade_keeps_a_handle_but_nothing_that_points_into_a_worker, start, stop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
