#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <semaphore.h>
#include <unistd.h>

#include "profilefs/base/cost.h"
#include "profilefs/base/errand.h"
#include "profilefs/base/support.h"
#include "profilefs/base/waits.h"

#define LATE_MAX 2
#define WORK_NS (20 * NS_PER_MS)

static sem_t released, discarded;

static void hang_if_asked(void *data)
{
    if (*(bool *)data)
        sem_wait(&released);
}

static void note_discard(void *data)
{
    (void)data;
    sem_post(&discarded);
}

static int run(tenant_id tenant, uint64_t resource, bool hangs)
{
    struct errand errand = {.work = hang_if_asked,
                            .discard = note_discard,
                            .patience_ns = hangs ? 0 : 60 * NS_PER_SECOND,
                            .resource = resource,
                            .tenant = tenant,
                            .late_max = LATE_MAX};
    return errand_run(&errand, &hangs, sizeof(hangs));
}

static void release(unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        sem_post(&released);
        sem_wait(&discarded);
    }
}

static void what_is_stuck_counts_against_its_resource_and_its_tenant(void **state)
{
    (void)state;
    assert_int_equal(run(1, 10, true), -ETIMEDOUT);
    assert_int_equal(run(2, 10, false), -EBUSY);
    assert_int_equal(run(1, 11, true), -ETIMEDOUT);
    assert_int_equal(run(1, 12, false), -EBUSY);
    assert_int_equal(run(2, 12, false), 0);
    release(LATE_MAX);
    assert_int_equal(run(1, 10, false), 0);
}

static void many_tenants_leave_root_its_own(void **state)
{
    (void)state;
    for (tenant_id tenant = 1; tenant <= STUCK_OF_TENANTS_MAX; tenant++)
        assert_int_equal(run(tenant, tenant, true), -ETIMEDOUT);
    assert_int_equal(run(9999, 9999, false), -EBUSY);
    assert_int_equal(run(TENANT_ROOT, 9999, false), 0);
    release(STUCK_OF_TENANTS_MAX);
}

static void compute(void *data)
{
    while (cost_so_far_ns() < WORK_NS)
        continue;
    *(int *)data = 7;
}

static void work_is_waited_for_and_charged(void **state)
{
    (void)state;
    int result = 0;
    uint64_t before_ns = cost_so_far_ns();
    struct errand errand = {.work = compute, .patience_ns = NS_PER_SECOND, .late_max = 1};
    assert_int_equal(errand_run(&errand, &result, sizeof(result)), 0);
    assert_int_equal(result, 7);
    assert_true(cost_so_far_ns() - before_ns >= WORK_NS);
}

static void one_on_a_request_thread_is_reported_without_a_deadlock(void **state)
{
    log_without_waiting();
    waits_forbid();
    alarm(60);
    work_is_waited_for_and_charged(state);
    alarm(0);
    waits_allow();
}

static void note_thread(void *data)
{
    *(pid_t *)data = gettid();
}

static pid_t thread_of(bool tidy)
{
    pid_t thread = 0;
    struct errand errand = {
        .work = note_thread, .tidy = tidy, .patience_ns = 60 * NS_PER_SECOND, .late_max = 1};
    assert_int_equal(errand_run(&errand, &thread, sizeof(thread)), 0);
    return thread;
}

static void only_tidy_ones_share_a_thread_and_none_waits_for_a_stuck_one(void **state)
{
    (void)state;
    pid_t first = thread_of(true);
    assert_int_not_equal(thread_of(false), first);
    assert_int_equal(thread_of(true), first);

    bool hangs = true;
    struct errand errand = {
        .work = hang_if_asked, .discard = note_discard, .tidy = true, .late_max = 1};
    assert_int_equal(errand_run(&errand, &hangs, sizeof(hangs)), -ETIMEDOUT);
    pid_t second = thread_of(true);
    assert_int_not_equal(second, first);
    release(1);
    assert_int_equal(thread_of(true), second);
}

int main(void)
{
    sem_init(&released, 0, 0);
    sem_init(&discarded, 0, 0);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_is_stuck_counts_against_its_resource_and_its_tenant),
        cmocka_unit_test(many_tenants_leave_root_its_own),
        cmocka_unit_test(work_is_waited_for_and_charged),
        cmocka_unit_test(only_tidy_ones_share_a_thread_and_none_waits_for_a_stuck_one),
        cmocka_unit_test(one_on_a_request_thread_is_reported_without_a_deadlock),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
