#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <signal.h>
#include <sys/wait.h>

#include "fs/record/runs/exit_info.h"
#include "fs/record/runs/recorder.h"
#include "profilefs/base/keep.h"
#include "temporary_store.h"

#define EXITED(status) W_EXITCODE(status, 0)
#define LIFE(from_ms, to_ms) .start_ns = (from_ms)*NS_PER_MS, .end_ns = (to_ms)*NS_PER_MS

static void a_run_ends_for_the_reason_of_its_main_process(void **state)
{
    (void)state;
    static const struct {
        const char *reason;
        enum runtime runtime;
        struct process_record processes[3];
    } cases[] = {
        {"unknown", RUNTIME_NONE, {{0}}},
        /* The last process was moved out long after a child had exited. */
        {"unknown", RUNTIME_NONE, {{LIFE(1, 20), .wait_status = EXITED(1)}}},
        /* A service fails, and its manager ends the workers. */
        {"exit:3",
         RUNTIME_NONE,
         {{LIFE(1, 9900), .wait_status = EXITED(3)}, {LIFE(5, 9990), .wait_status = SIGTERM}}},
        /* A daemon's launcher. */
        {"signal:11",
         RUNTIME_NONE,
         {{LIFE(1, 20)}, {LIFE(5, 9990), .wait_status = SIGSEGV | WCOREFLAG}}},
        /* The same, heard of in the wrong order. */
        {"signal:9", RUNTIME_NONE, {{LIFE(5, 9990), .wait_status = SIGKILL}, {LIFE(1, 20)}}},
        /* With the host's PID namespace, the runtime's stages are older than the command. */
        {"exit:3",
         RUNTIME_DOCKER,
         {{LIFE(9900, 9910), .command = "runc:[1:CHILD]"},
          {LIFE(9905, 9990), .wait_status = EXITED(3)}}},
        {"signal:9",
         RUNTIME_DOCKER,
         {{LIFE(1, 9980)}, {LIFE(5, 9990), .wait_status = SIGKILL, .namespace_init = true}}},
        /* Slurm ends its extern step after the script. */
        {"exit:0",
         RUNTIME_SLURM,
         {{LIFE(5, 9900)}, {LIFE(1, 9990), .wait_status = SIGKILL, .command = "sleep"}}},
        /* A sandbox in a service. */
        {"exit:2",
         RUNTIME_NONE,
         {{LIFE(5, 9980), .namespace_init = true}, {LIFE(1, 9990), .wait_status = EXITED(2)}}},
        {"oom",
         RUNTIME_DOCKER,
         {{LIFE(5, 9980), .wait_status = SIGKILL, .oom_killed = true},
          {LIFE(1, 9990), .wait_status = EXITED(137), .namespace_init = true}}},
        /* It outlived the kill of a child. */
        {"signal:9",
         RUNTIME_NONE,
         {{LIFE(5, 2000), .wait_status = SIGKILL, .oom_killed = true},
          {LIFE(1, 9990), .wait_status = SIGKILL}}},
        {"exit:0",
         RUNTIME_NONE,
         {{LIFE(5, 9980), .wait_status = SIGKILL, .oom_killed = true}, {LIFE(1, 9990)}}},
    };
    struct exit_info info;
    exit_info_reset(&info, 1, true);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        for (const struct process_record *process = cases[i].processes; process->end_ns; process++)
            exit_info_note_process(&info, process, cases[i].runtime);
        struct profile last;
        struct run_row run;
        profile_init(&last, SUBJECT_CONTAINER);
        exit_info_conclude(&info, 10 * NS_PER_SECOND, &last, &run);
        assert_string_equal(run.reason, cases[i].reason);
    }
}

static double cpu_at_end(struct exit_info *info, double running_ms)
{
    struct profile last;
    profile_init(&last, SUBJECT_CONTAINER);
    last.measured[TABLE_BLOCKED] = true;
    last.blocked.total_ms[STATE_RUNNING] = running_ms;
    exit_info_conclude(info, 1, &last, &(struct run_row){0});
    return last.figures.of[FIGURE_CPU_USAGE_US];
}

static void traced_time_stands_in_for_a_cgroup_that_has_gone(void **state)
{
    (void)state;
    struct exit_info info;
    exit_info_reset(&info, 1, true);
    assert_true(cpu_at_end(&info, 40) == 40000);

    /* One that is older than the mount used time that was never traced. */
    exit_info_reset(&info, 2, false);
    assert_true(isnan(cpu_at_end(&info, 40)));
    struct profile sample;
    profile_init(&sample, SUBJECT_CONTAINER);
    sample.measured[TABLE_BLOCKED] = true;
    sample.blocked.total_ms[STATE_RUNNING] = 30;
    sample.figures.of[FIGURE_CPU_USAGE_US] = 5e6;
    exit_info_note_sample(&info, &sample, 1);
    assert_true(cpu_at_end(&info, 40) == 5.01e6);
}

static void a_kill_that_a_sample_counts_just_before_the_end_is_its_reason(void **state)
{
    (void)state;
    for (uint64_t sampled_s = 90; sampled_s <= 100; sampled_s += 10) {
        struct exit_info info;
        struct profile sample;
        struct run_row run;
        exit_info_reset(&info, 1, true);
        profile_init(&sample, SUBJECT_CONTAINER);
        sample.figures.of[FIGURE_MEMORY_OOM_KILLS] = 1;
        exit_info_note_sample(&info, &sample, sampled_s * NS_PER_SECOND);
        exit_info_conclude(&info, 100 * NS_PER_SECOND + NS_PER_MS, &sample, &run);
        assert_string_equal(run.reason, sampled_s == 100 ? "oom" : "unknown");
    }
}

static void the_queue_holds_as_much_wherever_it_starts(void **state)
{
    (void)state;
    struct queue queue = {0};
    assert_int_equal(queue_open(&queue), 0);
    static char bytes[700001];
    const struct buffer profile = {bytes, sizeof(bytes)};

    struct event head = {0};
    uint64_t stamp = 0;
    for (uint32_t popped = 0; popped < 40; popped++) {
        int result = 0;
        while (memset(bytes, (int)head.slot, sizeof(bytes)),
               (result = queue_push(&queue, &head, "/a", &profile)) == 0)
            head.slot++;
        assert_int_equal(result, -ENOSPC);
        assert_int_equal(head.slot - popped, QUEUE_BYTES / sizeof(bytes));

        const struct event *oldest = queue_peek(&queue, 0);
        assert_int_equal(oldest->slot, popped);
        assert_true(oldest->stamp > stamp);
        memset(bytes, (int)popped, sizeof(bytes));
        assert_memory_equal(oldest->path + sizeof("/a"), bytes, sizeof(bytes));
        stamp = oldest->stamp;
        queue_drop(&queue, oldest->size);
    }
}

static void a_short_queue_keeps_its_order_as_it_moves_back(void **state)
{
    (void)state;
    struct queue queue = {0};
    assert_int_equal(queue_open(&queue), 0);
    for (uint32_t pushed = 0; pushed < 3000; pushed++) {
        assert_int_equal(
            queue_push(&queue, &(struct event){.slot = pushed}, "/a", &(struct buffer){0}), 0);
        if (pushed < 100)
            continue;
        const struct event *oldest = queue_peek(&queue, 0);
        assert_int_equal(oldest->slot, pushed - 100);
        queue_drop(&queue, oldest->size);
    }
}

static struct recorder recorder;

static void start_recorder(void)
{
    memset(&recorder, 0, sizeof(recorder));
    assert_int_equal(recorder_start(&recorder, store_model), 0);
}

static void replace_worker(void)
{
    recorder_stop(&recorder);
    assert_int_equal(restart_store(), 0);
    recorder.state.store = store_of(store_model); /* which has no task, so posts stay queued */
}

static void post(enum change_kind kind, const char *name, uint64_t serial)
{
    struct event event = {.kind = kind,
                          .serial = serial,
                          .instance = 77,
                          .started_ns = 5,
                          .ended_ns = kind == CHANGE_ENDED ? 9 : 0,
                          .running = kind == CHANGE_STARTED || kind == CHANGE_RENAMED,
                          .run.reason = "exit:3"};
    TEXT_COPY(event.name, name);
    recorder_post(&recorder, &event, "/a", &(struct buffer){"{}", 2});
}

static void announce_running(uint64_t serial)
{
    post(CHANGE_ADDED, "web", serial);
    post(CHANGE_STARTED, "web", serial);
    post(EVENT_READY, NODE_NAME, 1);
}

static void assert_runs(const char *name, int64_t starts, int64_t finished)
{
    assert_true(queue_await_empty(&recorder.queue, 60000));
    CLEANUP(list_free) struct run_log log;
    assert_int_equal(run_log_load(store_of(store_model), name, 0, &log), 0);
    assert_int_equal(log.starts, starts);
    assert_int_equal(log.finished, finished);
}

static double shown_restarts(uint64_t serial)
{
    struct container container = {
        .serial = serial, .name = "web", .running = true, .started_ns = 5};
    CLEANUP(profile_free) struct profile profile;
    profile_init(&profile, SUBJECT_CONTAINER);
    restarts_fill(&recorder.state.restarts, &(struct target){.container = &container},
                  SOURCES(SOURCE_RESTARTS), &profile);
    return profile.figures.of[FIGURE_RESTARTS];
}

/* Nothing is kept here, as after an upgrade, and the container gets a new serial each time. */
static void an_upgrade_neither_ends_a_run_nor_counts_it_twice(void **state)
{
    (void)state;
    for (uint64_t upgrades = 1; upgrades <= 3; upgrades++) {
        uint64_t serial = upgrades << 60 | 7;
        start_recorder();
        announce_running(serial);
        assert_runs("web", 1, 0);
        assert_true(shown_restarts(serial) == 0 && isnan(shown_restarts(7)));
        replace_worker();
    }
    start_recorder();
    announce_running(8);
    post(CHANGE_ENDED, "web", 8);
    post(CHANGE_ENDED, "web", 8);
    assert_runs("web", 1, 1);
    recorder_stop(&recorder);
}

static void a_rename_during_the_start_ends_no_run(void **state)
{
    (void)state;
    start_recorder();
    announce_running(1);
    post(CHANGE_RENAMED, "late", 1);
    assert_runs("late", 1, 0);
    assert_runs("web", 0, 0);
    recorder_stop(&recorder);
}

static int hold(const char *name, int fd)
{
    (void)name, (void)fd;
    return 0;
}

static void what_a_killed_worker_left_in_the_queue_is_recorded_once(void **state)
{
    (void)state;
    keep_set_holder(hold);
    start_recorder();
    announce_running(1);
    replace_worker();

    post(EVENT_READY, NODE_NAME, 1);
    start_recorder();
    announce_running(1);
    assert_runs("web", 1, 0);
    replace_worker();

    post(CHANGE_ENDED, "web", 1);
    start_recorder();
    post(EVENT_READY, NODE_NAME, 1);
    assert_runs("web", 1, 1);
    assert_string_equal(recorder.state.restarts.by_slot[0].recent_runs.items[0].reason, "exit:3");
    recorder_stop(&recorder);
    keep_drop_all();
    keep_set_holder(NULL);
}

static struct exited exited;

static void finish(const char *name, uid_t owner)
{
    assert_int_equal(exited_put(&exited, name, owner, "{}", 2), 0);
    exited_publish(&exited);
}

static bool is_listed(const char *name, uid_t owner)
{
    listing entries = {0};
    assert_int_equal(exited_list(&exited, &entries), 0);
    assert_in_range(entries.count, 1, EXITED_MAX);
    bool found = false;
    LIST_EACH(entry, &entries)
        found |= strcmp(entry->name, name) == 0 && entry->owner == owner;
    LIST_FREE(&entries);
    return found;
}

static void no_user_pushes_out_or_replaces_the_runs_of_another(void **state)
{
    (void)state;
    exited.store = store_of(store_model);
    finish("web", 1000);
    finish("web", 0);
    finish("web", 1001);
    for (int i = 0; i < EXITED_MAX + 100; i++) {
        char name[16];
        snprintf(name, sizeof(name), "flood%d", i);
        finish(name, 2000);
    }
    for (int round = 0; round < 2; round++) {
        assert_true(is_listed("web", 0) && is_listed("web@1000", 1000) &&
                    is_listed("web@1001", 1001));
        assert_true(is_listed("flood103", 2000) && !is_listed("flood102", 2000));
        assert_int_equal(restart_store(), 0);
        exited.store = store_of(store_model);
        assert_int_equal(exited_load(&exited), 0);
    }
    exited_free(&exited);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_run_ends_for_the_reason_of_its_main_process),
        cmocka_unit_test(traced_time_stands_in_for_a_cgroup_that_has_gone),
        cmocka_unit_test(a_kill_that_a_sample_counts_just_before_the_end_is_its_reason),
        cmocka_unit_test(the_queue_holds_as_much_wherever_it_starts),
        cmocka_unit_test(a_short_queue_keeps_its_order_as_it_moves_back),
        STORE_TEST(an_upgrade_neither_ends_a_run_nor_counts_it_twice),
        STORE_TEST(a_rename_during_the_start_ends_no_run),
        STORE_TEST(what_a_killed_worker_left_in_the_queue_is_recorded_once),
        STORE_TEST(no_user_pushes_out_or_replaces_the_runs_of_another),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
