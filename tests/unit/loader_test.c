/* BPF objects in the running kernel: each is inherited whole or not at all, and fails alone. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#include <bpf/bpf.h>
#include <cmocka.h>
#include <counter.skel.h>

#include "probes/bpf/loader.h"

#define STEP 1000

/* The name of the object that fails is the beginning of the other's. */
#define HEALTHY "tcp_times"
#define FAILING "tcp"

static const char *refused_name;

static int hold(const char *name, int fd)
{
    return fd >= 0 && refused_name && strstr(name, refused_name) ? -EMFILE : 0;
}

static int add_program(struct bpf_object *object, void *name)
{
    return name ? bpf_program__set_autoload(bpf_object__find_program_by_name(object, name), true)
                : 0;
}

static int set_step(const struct loaded_object *loaded, void *unused)
{
    (void)unused;
    return bpf_map_update_elem(loader_fd(loaded, "counter"), &(uint32_t){0}, (uint64_t[]){0, STEP},
                               BPF_ANY);
}

static int refuse(const struct loaded_object *loaded, void *unused)
{
    (void)loaded, (void)unused;
    return -E2BIG;
}

static struct object_spec spec_of(const char *name, const char *extra_program)
{
    struct object_spec spec = {.name = name,
                               .needs = "Linux 5.5",
                               .events = "an event",
                               .prepare = add_program,
                               .configure = set_step,
                               .context = (void *)extra_program};
    spec.bytes = counter_bpf__elf_bytes(&spec.size);
    return spec;
}

static void open_or_skip(struct loaded_object *loaded, const char *name)
{
    struct error error;
    struct object_spec spec = spec_of(name, NULL);
    int result = loader_open(loaded, &spec, &error);
    if (result == -EPERM || (result < 0 && access("/sys/kernel/btf/vmlinux", F_OK) < 0)) {
        print_message("no BPF: %s\n", error.text);
        skip();
    }
    assert_int_equal(result, 0);
}

static uint64_t count_in(int map)
{
    uint64_t values[2];
    assert_int_equal(bpf_map_lookup_elem(map, &(uint32_t){0}, values), 0);
    return values[0];
}

static void assert_counts(int map)
{
    uint64_t before = count_in(map);
    for (int tries = 0; tries < 1000 && count_in(map) == before; tries++)
        usleep(1000);
    assert_true(count_in(map) >= before + STEP);
}

static uint32_t map_id(const struct loaded_object *loaded)
{
    struct bpf_map_info info = {0};
    uint32_t size = sizeof(info);
    assert_int_equal(bpf_obj_get_info_by_fd(loader_fd(loaded, "counter"), &info, &size), 0);
    return info.id;
}

/* Kept descriptors are open ones too. */
static unsigned open_descriptors(void)
{
    CLEANUP(close_dir) DIR *directory = opendir("/proc/self/fd");
    unsigned count = 0;
    while (directory && readdir(directory))
        count++;
    return count;
}

static void assert_fails(struct object_spec spec, const char *reason)
{
    struct loaded_object loaded;
    struct error error;
    unsigned before = open_descriptors();
    assert_true(loader_open(&loaded, &spec, &error) < 0);
    assert_memory_equal(error.text, reason, strlen(reason));
    assert_int_equal(open_descriptors(), before);
    assert_int_equal(keep_get("bpf." FAILING ".counter"), -ENOENT);
}

static void one_object_fails_while_the_other_runs_on(void **unused)
{
    (void)unused;
    struct loaded_object healthy;
    open_or_skip(&healthy, HEALTHY);
    uint32_t id = map_id(&healthy);

    struct object_spec truncated = spec_of(FAILING, NULL), unfilled = truncated;
    truncated.size = 16;
    unfilled.configure = refuse;
    assert_fails(truncated, "cannot open the programs: ");
    assert_fails(spec_of(FAILING, "cannot_load"), "cannot load the programs (they need Linux 5.5): "
                                                  "the kernel has no trace event no_such_event");
    assert_fails(unfilled, "cannot fill the maps: Argument list too long");
    assert_fails(spec_of(FAILING, "cannot_attach"),
                 "cannot attach to an event: the kernel has no trace event no_such_event");
    assert_fails(spec_of(FAILING, "lacks_field"),
                 "cannot load the programs (they need Linux 5.5): "
                 "the kernel has no struct task_struct.no_such_field");
    refused_name = "bpf." FAILING ".on_switch";
    assert_fails(spec_of(FAILING, NULL), "cannot keep the maps: Too many open files");
    refused_name = NULL;
    assert_fails(spec_of("a_name_so_long_that_it_leaves_no_room_for_those_of_its_parts", NULL),
                 "cannot open the programs: File name too long");

    assert_counts(loader_fd(&healthy, "counter"));
    loader_close(&healthy);
    open_or_skip(&healthy, HEALTHY);
    assert_int_equal(map_id(&healthy), id);
    loader_close(&healthy);
}

static void an_object_runs_without_its_optional_events(void **unused)
{
    (void)unused;
    struct loaded_object loaded;
    open_or_skip(&loaded, HEALTHY);
    loader_close(&loaded);

    struct error error;
    struct object_spec spec = spec_of("partial", "cannot_attach");
    spec.optional_events = "no_such";
    assert_int_equal(loader_open(&loaded, &spec, &error), 0);
    assert_counts(loader_fd(&loaded, "counter"));
    loader_close(&loaded);
    loader_discard("partial");
}

static void an_object_runs_between_workers_and_is_inherited(void **unused)
{
    (void)unused;
    struct loaded_object loaded;
    open_or_skip(&loaded, HEALTHY);
    uint32_t id = map_id(&loaded);
    loader_close(&loaded);
    int kept = keep_get("bpf." HEALTHY ".counter");
    assert_counts(kept);

    uint64_t before = count_in(kept);
    open_or_skip(&loaded, HEALTHY);
    assert_int_equal(map_id(&loaded), id);
    assert_true(count_in(kept) >= before);
    assert_true(loader_map_bytes() > 0);
    assert_int_equal(loader_fd(&loaded, "cannot_load"), -ENOENT);
    loader_close(&loaded);
}

static void half_an_object_is_not_inherited(void **unused)
{
    (void)unused;
    struct loaded_object loaded;
    kernel_is_old(); /* whose answer is kept */
    unsigned descriptors = open_descriptors();
    open_or_skip(&loaded, HEALTHY);
    uint32_t id = map_id(&loaded);
    loader_close(&loaded);

    keep_drop("bpf." HEALTHY ".on_switch");
    open_or_skip(&loaded, HEALTHY);
    assert_int_not_equal(map_id(&loaded), id);
    assert_counts(loader_fd(&loaded, "counter"));
    loader_close(&loaded);
    loader_discard(HEALTHY);
    assert_int_equal(open_descriptors(), descriptors);
}

static int drop_kept(void **unused)
{
    (void)unused;
    keep_drop_all();
    return 0;
}

int main(void)
{
    keep_set_holder(hold);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(one_object_fails_while_the_other_runs_on, drop_kept),
        cmocka_unit_test_teardown(an_object_runs_between_workers_and_is_inherited, drop_kept),
        cmocka_unit_test_teardown(an_object_runs_without_its_optional_events, drop_kept),
        cmocka_unit_test_teardown(half_an_object_is_not_inherited, drop_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
