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

static void submit(fuse_req_t request, uid_t uid, pid_t task, int (*answer)(struct call *call))
{
    struct call call = {.fs = &fs, .request = request};
    call.target.reader.uid = uid;
    call.target.location.place.subject = (struct subject){.kind = SUBJECT_TASK, .pid = task};
    call_run(&call, CALL_SLOW, answer);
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
    static struct fuse_req one_subject[STUCK_CALLS], one_user[STUCK_CALLS], others[4];
    sem_init(&gate, 0, 0);
    assert_int_equal(pool_start(&fs.pool), 0);
    uint64_t start_ns = boot_ns();
    for (pid_t i = 0; i < STUCK_CALLS; i++) {
        submit(&one_subject[i], 1, 1, hang);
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
        assert_int_equal(reply_to(&one_user[i]), ETIMEDOUT);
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
        assert_int_equal(one_subject[i].replies + one_user[i].replies, 2);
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
        cmocka_unit_test(a_call_that_only_needs_the_cpu_is_given_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
