#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>

#include "fs/fuse/nodes.h"

static struct nodes nodes;

static int start(void **state)
{
    (void)state;
    return nodes_start(&nodes, &(struct place){.kind = PLACE_ROOT});
}

static int stop(void **state)
{
    (void)state;
    nodes_stop(&nodes);
    return 0;
}

static uint64_t add_task(pid_t pid, uint64_t start_ticks)
{
    struct place place = {.kind = PLACE_PROFILE,
                          .subject = {SUBJECT_TASK, pid, start_ticks, "", ""}};
    return nodes_add(&nodes, ROOT_NODE, &place);
}

static pid_t pid_of(uint64_t node)
{
    struct place place;
    return nodes_get(&nodes, node, &place) < 0 ? -ENOENT : place.subject.pid;
}

static bool is_even(struct model *model, const struct subject *subject)
{
    (void)model;
    return subject->pid % 2 == 0;
}

static void an_id_stands_for_one_subject_and_comes_back_with_it(void **state)
{
    (void)state;
    uint64_t odd = add_task(7, 100), even = add_task(8, 100);
    assert_int_not_equal(add_task(7, 101), odd);
    assert_int_equal(pid_of(node_of_file(odd, 255, NONCE_MAX)), 7);
    assert_int_equal(node_file_number(node_of_file(odd, 255, NONCE_MAX)), 255);

    nodes_sweep(&nodes, NULL, is_even);
    assert_int_equal(pid_of(odd), -ENOENT);
    assert_int_equal(pid_of(even), 8);
    assert_int_equal(add_task(7, 100), odd);
}

static void places_with_the_same_hash_get_their_own_ids(void **state)
{
    (void)state;
    struct place first = {.kind = PLACE_PROFILE}, second = {.kind = PLACE_COLLECTION}, found;
    assert_int_equal(nodes_usual_id(ROOT_NODE, &first), nodes_usual_id(ROOT_NODE, &second));
    uint64_t ids[] = {nodes_add(&nodes, ROOT_NODE, &first), nodes_add(&nodes, ROOT_NODE, &second)};
    assert_int_equal(nodes_get(&nodes, ids[0], &found), 0);
    assert_int_equal(found.kind, PLACE_PROFILE);
    assert_int_equal(nodes_get(&nodes, ids[1], &found), 0);
    assert_int_equal(found.kind, PLACE_COLLECTION);
}

static void a_full_table_keeps_what_is_fixed_or_in_use(void **state)
{
    (void)state;
    uint64_t fixed =
        nodes_add(&nodes, ROOT_NODE, &(struct place){.kind = PLACE_PROFILE, .under_self = 1});
    uint64_t idle = add_task(1, 0), busy = 0;
    for (pid_t pid = 2; pid < 150000; pid++) {
        uint64_t node = add_task(pid, 0);
        assert_int_equal(pid_of(node), pid);
        busy = pid == 70000 ? node : busy;
        assert_true(!busy || pid_of(busy) == 70000);
    }
    assert_int_equal(pid_of(fixed), 0);
    assert_int_equal(pid_of(ROOT_NODE), 0);
    assert_int_equal(pid_of(idle), -ENOENT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(an_id_stands_for_one_subject_and_comes_back_with_it, start,
                                        stop),
        cmocka_unit_test_setup_teardown(places_with_the_same_hash_get_their_own_ids, start, stop),
        cmocka_unit_test_setup_teardown(a_full_table_keeps_what_is_fixed_or_in_use, start, stop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
