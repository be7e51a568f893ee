/* Whose finished tasks a slot holds. */
#include "tests/unit/checks.h"

#include "fs/sources/replay/task_pool.h"

#define SLOT 5
#define SERIAL ((1ULL << 61) + 7)

static struct task_pool pool;
static struct container container;

static int begin_run(void **state)
{
    (void)state;
    pool = (struct task_pool){0};
    container = (struct container){.slot = SLOT, .serial = SERIAL, .started_ns = 1};
    assert_int_equal(task_pool_open(&pool), 0);
    task_pool_begin_run(&pool, &container, 1);
    return 0;
}

static void end_process(uint64_t serial, pid_t pid, pid_t parent)
{
    const struct process_record process = {.pid = pid,
                                           .parent = parent,
                                           .start_ns = (uint64_t)pid,
                                           .parent_start_ns = (uint64_t)parent,
                                           .end_ns = NS_PER_SECOND,
                                           .ended = true};
    task_pool_add(&pool, SLOT, serial, &process);
}

static int count_tasks(void)
{
    child_tasks tasks = {0};
    struct stragglers stragglers;
    int count = task_pool_read(&pool, &container, &tasks, &stragglers) ?: (int)tasks.count;
    LIST_FREE(&tasks);
    return count;
}

TEST(a_parent_takes_the_place_of_its_children)
{
    end_process(SERIAL, 11, 10);
    end_process(SERIAL, 12, 10);
    assert_int_equal(count_tasks(), 2);
    end_process(SERIAL, 10, 1);
    assert_int_equal(count_tasks(), 1);
    task_pool_close(&pool);
}

TEST(serials_that_differ_only_in_their_high_bits_are_two_containers)
{
    end_process((uint32_t)SERIAL, 11, 10);
    assert_int_equal(count_tasks(), 0);
    container.serial = (uint32_t)SERIAL;
    assert_int_equal(count_tasks(), -ENODATA);
    task_pool_close(&pool);
}

TEST(an_exit_that_comes_after_closing_is_left_out)
{
    end_process(SERIAL, 11, 10);
    task_pool_close(&pool);
    end_process(SERIAL, 12, 10);
    assert_int_equal(pool.held[SLOT].count, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_parent_takes_the_place_of_its_children, begin_run),
        cmocka_unit_test_setup(serials_that_differ_only_in_their_high_bits_are_two_containers,
                               begin_run),
        cmocka_unit_test_setup(an_exit_that_comes_after_closing_is_left_out, begin_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
