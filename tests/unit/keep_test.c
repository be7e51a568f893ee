/* Kept descriptors and regions. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "profilefs/base/keep.h"
#include "profilefs/base/support.h"

static int holder_result;

static int holder(const char *name, int fd)
{
    (void)name, (void)fd;
    return holder_result;
}

static void nothing_is_kept_without_a_holder(void **state)
{
    (void)state;
    keep_set_holder(NULL);
    assert_int_equal(keep_put("a", STDERR_FILENO), 0);
    assert_int_equal(keep_get("a"), -ENOENT);
}

static void a_region_returns_only_with_its_size(void **state)
{
    (void)state;
    keep_set_holder(holder);
    static const struct {
        unsigned size;
        bool fresh;
    } turns[] = {{100, true}, {100, false}, {101, true}, {101, false}};
    for (size_t i = 0; i < sizeof(turns) / sizeof(turns[0]); i++) {
        char *region = keep_region("r", turns[i].size);
        assert_int_equal(region[99], turns[i].fresh ? 0 : 7);
        region[99] = 7;
    }
    keep_drop("r");
    assert_int_equal(keep_get("r"), -ENOENT);
}

static void what_the_holder_lacks_is_not_kept(void **state)
{
    (void)state;
    keep_set_holder(holder);
    assert_int_equal(keep_put("a:b", STDERR_FILENO), -EINVAL);
    holder_result = -EPIPE;
    assert_null(keep_region("lost", 100));
    assert_int_equal(errno, EPIPE);
    assert_int_equal(keep_get("lost"), -ENOENT);
}

/* Stands in for systemd's store. It hears nothing once the supervisor has been "killed". */
static struct store {
    char names[16][KEEP_NAME_SIZE];
    size_t count;
    unsigned messages_left;
} store;

static int tell_store(const char *name, int fd)
{
    if (!store.messages_left)
        return 0;
    store.messages_left--;
    for (size_t i = 0; i < store.count; i++) {
        if (strcmp(store.names[i], name) == 0)
            memmove(store.names[i], store.names[--store.count], KEEP_NAME_SIZE);
    }
    if (fd >= 0)
        text_copy(store.names[store.count++], KEEP_NAME_SIZE, name);
    return 0;
}

static void start_supervisor(void)
{
    keep_set_holder(NULL);
    keep_drop_all();
    for (size_t i = 0; i < store.count; i++)
        assert_int_equal(keep_adopt(store.names[i], dup(STDERR_FILENO)), 0);
    store.messages_left = 1000;
    keep_set_holder(tell_store);
}

static void keep_a_mount_and_a_worker(void)
{
    store = (struct store){0};
    start_supervisor();
    static const char *const names[] = {"containers", "daemon-fuse", "counters", "fuse-handles"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        assert_int_equal(keep_put(names[i], STDERR_FILENO), 0);
}

static void the_same_build_finds_all_that_it_kept(void **state)
{
    (void)state;
    keep_a_mount_and_a_worker();
    start_supervisor();
    assert_false(keep_has_stale_state());
    assert_true(keep_get("containers") >= 0 && keep_get("daemon-fuse") >= 0);
}

static void another_builds_state_is_never_seen_and_takes_ours_with_it(void **state)
{
    (void)state;
    static const char *const left[] = {"bpf_link@0123456789abcdef", "bpf_link" /* by 0.1.0 */};
    for (size_t i = 0; i < COUNT_OF(left); i++) {
        keep_a_mount_and_a_worker();
        tell_store(left[i], STDERR_FILENO);
        start_supervisor();
        assert_int_equal(keep_get("bpf_link"), -ENOENT);
        assert_true(keep_has_stale_state());

        int containers = keep_get("containers");
        keep_drop_worker_state();
        assert_false(keep_has_stale_state());
        assert_int_equal(fcntl(containers, F_GETFD), -1);
        assert_int_equal(store.count, 2);
        assert_true(keep_get("daemon-fuse") >= 0 && keep_get("fuse-handles") >= 0);
    }
}

/* As when another build is killed while it drops this one's state, and this one comes back. */
static void a_drop_that_is_cut_short_leaves_all_or_nothing(void **state)
{
    (void)state;
    for (unsigned heard = 0; heard < 6; heard++) {
        keep_a_mount_and_a_worker();
        store.messages_left = heard;
        keep_drop_worker_state();

        start_supervisor();
        if (keep_has_stale_state())
            keep_drop_worker_state();
        assert_int_equal(keep_get("containers") >= 0, heard == 0);
        assert_int_equal(keep_get("counters") >= 0, heard == 0);
        assert_int_equal(store.count, heard == 0 ? 4 : 2);
    }
}

static void the_mounts_regions_are_labelled_as_the_first_release_had_them(void **state)
{
    (void)state;
    const uint64_t label[] = {3, 100};
    int released = memfd_create("released", 0);
    assert_int_equal(pwrite(released, "x", 1, 99), 1);
    assert_int_equal(pwrite(released, label, sizeof(label), getpagesize()), sizeof(label));
    assert_int_equal(keep_adopt("fuse-handles", released), 0);
    assert_int_equal(((char *)keep_region("fuse-handles", 100))[99], 'x');

    uint64_t found[2];
    assert_non_null(keep_region("fuse-snapshots", 100));
    assert_int_equal(pread(keep_get("fuse-snapshots"), found, 16, getpagesize()), 16);
    assert_memory_equal(found, label, sizeof(label));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_is_kept_without_a_holder),
        cmocka_unit_test(a_region_returns_only_with_its_size),
        cmocka_unit_test(what_the_holder_lacks_is_not_kept),
        cmocka_unit_test(the_same_build_finds_all_that_it_kept),
        cmocka_unit_test(another_builds_state_is_never_seen_and_takes_ours_with_it),
        cmocka_unit_test(a_drop_that_is_cut_short_leaves_all_or_nothing),
        cmocka_unit_test(the_mounts_regions_are_labelled_as_the_first_release_had_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
