#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <unistd.h>

#include "fs/fuse/operations.h"

enum {
    STUCK_CALLS = 200,
    STUCK_TASKS = 24, /* more than a lane runs at once; if each took a thread, it would have more */
};

struct fuse_req {
    atomic_int replies;
    atomic_int error;
};

static struct filesystem fs;
static sem_t gate;
static atomic_int entered, left;

/* Stands in for libfuse's. */
int fuse_reply_err(fuse_req_t req, int err)
{
    req->error = err;
    req->replies++;
    return 0;
}

static int hang(struct call *call)
{
    (void)call;
    entered++;
    sem_wait(&gate);
    left++;
    return -EIO;
}

static int succeed(struct call *call)
{
    (void)call;
    return 0;
}

static void submit_for(fuse_req_t request, uid_t uid, struct subject subject, const char *file,
                       int (*answer)(struct call *call))
{
    struct call call = {.fs = &fs, .request = request};
    call.target.reader.uid = uid;
    call.target.location.place.subject = subject;
    call.target.number = files_find(IN_CONTAINER, file)->number;
    call_run(&call, CALL_RENDER, answer);
}

static void submit(fuse_req_t request, uid_t uid, pid_t task, int (*answer)(struct call *call))
{
    submit_for(request, uid, (struct subject){.kind = SUBJECT_TASK, .pid = task}, "info", answer);
}

static int reply_to(fuse_req_t request)
{
    for (int waited_ms = 0; !request->replies; waited_ms++) {
        assert_true(waited_ms < 20000);
        usleep(1000);
    }
    return request->error;
}

static void stuck_calls_fail_at_their_deadline_and_hold_up_no_others(void **state)
{
    (void)state;
    static struct fuse_req one_subject[STUCK_CALLS], one_user[STUCK_TASKS], others[4];
    sem_init(&gate, 0, 0);
    assert_int_equal(pool_start(&fs.pool), 0);
    uint64_t start_ns = boot_ns();
    for (pid_t i = 0; i < STUCK_CALLS; i++) {
        submit(&one_subject[i], 1, 1, hang);
        if (i < STUCK_TASKS)
            submit(&one_user[i], 2, 100 + i, hang);
    }

    /* Had either waited its turn, it would have timed out or come after the first timeout. */
    submit(&others[0], 1, 2, succeed);
    submit(&others[1], 3, 2, succeed);
    assert_int_equal(reply_to(&others[0]), 0);
    assert_int_equal(reply_to(&others[1]), 0);
    assert_int_equal(one_subject[0].replies, 0);

    for (size_t i = 0; i < STUCK_CALLS; i++) {
        assert_int_equal(reply_to(&one_subject[i]), ETIMEDOUT);
        assert_int_equal(reply_to(&one_user[i % STUCK_TASKS]), ETIMEDOUT);
    }
    assert_true(boot_ns() - start_ns > NS_PER_SECOND);
    submit(&others[2], 2, 2, succeed);
    assert_int_equal(reply_to(&others[2]), 0);

    for (int i = 0; i < 2 * STUCK_CALLS; i++)
        sem_post(&gate);
    for (int tries = 0; tries == 0 || reply_to(&others[3]) == ETIMEDOUT; tries++) {
        assert_true(tries < 10000);
        usleep(1000);
        others[3].replies = 0;
        submit(&others[3], 1, 1, succeed);
    }
    assert_int_equal(others[3].error, 0);
    while (left < entered)
        usleep(1000);
    pool_stop(&fs.pool);
    for (size_t i = 0; i < STUCK_CALLS; i++)
        assert_int_equal(one_subject[i].replies + one_user[i % STUCK_TASKS].replies, 2);
}

/* The subjects differ only in their number, which is enough to make each a resource of its own. */
static void the_store_the_network_and_tenants_leave_threads_for_roots_live_files(void **state)
{
    (void)state;
    static struct fuse_req stuck[STUCK_CALLS][3], live[2];
    while (sem_trywait(&gate) == 0)
        continue;
    fs.pool = (struct pool){0};
    assert_int_equal(pool_start(&fs.pool), 0);
    for (pid_t i = 0; i < STUCK_CALLS; i++) {
        struct subject local = {.kind = SUBJECT_CONTAINER, .pid = i}, remote = local;
        TEXT_COPY(remote.node, "far");
        submit_for(&stuck[i][0], 0, local, "history", hang);
        submit_for(&stuck[i][1], 0, remote, "memory_mb", hang);
        submit_for(&stuck[i][2], (uid_t)i + 1, local_container("web"), "top", hang);
    }
    for (size_t i = 0; i < STUCK_CALLS; i++) {
        for (size_t kind = 0; kind < 3; kind++)
            assert_int_equal(reply_to(&stuck[i][kind]), ETIMEDOUT);
    }
    submit_for(&live[0], 0, local_container("web"), "top", succeed);
    submit_for(&live[1], 0, local_container("web"), "cpu_percent", succeed);
    assert_int_equal(reply_to(&live[0]) + reply_to(&live[1]), 0);

    for (int i = 0; i < 3 * STUCK_CALLS; i++)
        sem_post(&gate);
    while (left < entered)
        usleep(1000);
    pool_stop(&fs.pool);
}

static int spin(struct call *call)
{
    (void)call;
    for (uint64_t end_ns = boot_ns() + 2200 * NS_PER_MS; boot_ns() < end_ns;)
        sched_yield();
    return 0;
}

static void a_call_that_only_needs_the_cpu_is_given_time(void **state)
{
    (void)state;
    static struct fuse_req request;
    fs.pool = (struct pool){0};
    assert_int_equal(pool_start(&fs.pool), 0);
    submit(&request, 1, 1, spin);
    assert_int_equal(reply_to(&request), 0);
    pool_stop(&fs.pool);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(stuck_calls_fail_at_their_deadline_and_hold_up_no_others),
        cmocka_unit_test(the_store_the_network_and_tenants_leave_threads_for_roots_live_files),
        cmocka_unit_test(a_call_that_only_needs_the_cpu_is_given_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
