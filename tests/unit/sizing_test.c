/* Demand, its replay and the advice, on loads whose answers can be worked out by hand. */
#include "tests/unit/checks.h"

#include "fs/files/advice.h"
#include "fs/record/sizing/memory_watch.h"
#include "fs/sources/demand/recent.h"
#include "profilefs/analysis/sizing.h"

#define MB BYTES_PER_MB
#define assert_near(actual, expected, error) assert_float_equal(actual, expected, error)

static void use(struct demand_log *log, unsigned cpu, double from_ms, double to_ms, uint16_t share)
{
    demand_log_add(log,
                   &(struct cpu_use){(uint64_t)((1000 + from_ms) * 1e6),
                                     (uint32_t)((to_ms - from_ms) * 1e3), (uint16_t)cpu, share},
                   0);
}

static struct demand_step sum_of(const demand_steps *steps)
{
    struct demand_step sum = {0};
    LIST_EACH(step, steps) {
        sum.idle_ms += step->idle_ms;
        sum.held_ms += step->held_ms;
        sum.ms += step->ms;
        sum.work_ms += step->work_ms;
    }
    return sum;
}

static demand_steps repeated(size_t count, struct demand_step step)
{
    demand_steps steps = {0};
    while (steps.count < count)
        assert_int_equal(LIST_APPEND(&steps, step), 0);
    return steps;
}

static const struct cpu_choice_row *row_for(const cpu_choice_rows *rows, double cpus)
{
    static const struct cpu_choice_row none;
    LIST_EACH(row, rows) {
        if (row->cpus == cpus)
            return row;
    }
    fail_msg("no row for %g CPUs", cpus);
    return &none;
}

TEST(a_quota_that_runs_out_cpu_by_cpu_hides_no_width)
{
    CLEANUP(demand_log_free) struct demand_log log = {0};
    use(&log, 1, 0, 30, CPU_WHOLE_SHARE);
    use(&log, 0, 0, 20, CPU_WHOLE_SHARE);
    use(&log, 1, 5, 25, CPU_HELD); /* behind its own thread */
    use(&log, 0, 20, 100, CPU_HELD);
    use(&log, 0, 100, 110, CPU_WHOLE_SHARE);
    use(&log, 0, 150, 158, CPU_WHOLE_SHARE / 2);
    CLEANUP(list_free) demand_steps steps = {0};
    assert_int_equal(demand_log_take(&log, UINT64_MAX, &steps), 0);
    struct demand_step sum = sum_of(&steps);
    assert_near(sum.work_ms, 64, 0.01);
    assert_near(sum.ms, 25 + 10 + 8, 0.01);
    assert_near(sum.held_ms, 75, 0.01);
    assert_near(sum.idle_ms, 40, 0.01);
}

TEST(no_work_or_time_is_lost_wherever_the_steps_are_taken)
{
    unsigned short seed[3] = {7, 8, 9};
    CLEANUP(demand_log_free) struct demand_log log = {0};
    CLEANUP(list_free) demand_steps steps = {0};
    double at_ms[3] = {0}, work_ms = 0;
    for (int i = 0; i < 6000; i++) {
        unsigned cpu = (unsigned)i % 3;
        double ms = 1 + floor(20 * erand48(seed));
        bool runs = i < 3 || erand48(seed) < 0.5;
        use(&log, cpu, at_ms[cpu], at_ms[cpu] + ms, runs ? CPU_WHOLE_SHARE : CPU_HELD);
        work_ms += runs ? ms : 0;
        at_ms[cpu] += ms + (i < 5997 ? floor(30 * erand48(seed)) : 0);
        double settled_ms = fmin(at_ms[0], fmin(at_ms[1], at_ms[2])) - 3;
        if (erand48(seed) < 0.01)
            assert_int_equal(demand_log_take(&log, (uint64_t)((1000 + settled_ms) * 1e6), &steps),
                             0);
    }
    assert_int_equal(demand_log_take(&log, UINT64_MAX, &steps), 0);
    struct demand_step sum = sum_of(&steps);
    assert_near(sum.work_ms, work_ms, 1);
    assert_near(step_span_ms(&sum), fmax(at_ms[0], fmax(at_ms[1], at_ms[2])), 1);
}

static cpu_choice_rows predict_run(demand_steps steps, double queued_ms, double cpus, double seen)
{
    CLEANUP(run_replay_free) struct run_replay run = {0};
    cpu_choice_rows rows = {0};
    struct demand_step sum = sum_of(&steps);
    assert_int_equal(run_replay_add(&run, &steps, queued_ms, cpus), 0);
    assert_int_equal(
        run_replay_predict(&run, step_span_ms(&sum) / seen, sum.work_ms / seen, cpus, &rows), 0);
    LIST_FREE(&steps);
    return rows;
}

TEST(a_run_is_replayed_alike_whatever_limit_it_was_recorded_under)
{
    const struct demand_step periods[] = {{0, 0, 25, 100}, {0, 75, 25, 100}};
    for (size_t i = 0; i < COUNT_OF(periods); i++) {
        CLEANUP(list_free) cpu_choice_rows rows = predict_run(repeated(400, periods[i]), 0, 4, 1);
        assert_near(row_for(&rows, 0.5)->predicted_ms, 80000, 100);
        assert_near(row_for(&rows, 2)->predicted_ms, 20000, 100);
        assert_near(row_for(&rows, 2)->throttled_percent, 99, 1);
        assert_near(row_for(&rows, 4)->predicted_ms, 10000, 1);
        assert_near(row_for(&rows, 4)->throttled_percent, 0, 0);
        assert_near(row_for(&rows, 4)->speedup, i ? 4 : 1, 0.01);
        assert_number(rows.items[rows.count - 1].cpus, 4);
    }
}

TEST(threads_that_queue_would_use_more_cpus_but_no_more_than_their_number)
{
    CLEANUP(list_free)
    cpu_choice_rows rows =
        predict_run(repeated(100, (struct demand_step){0, 0, 100, 100}), 30000, 1, 1);
    assert_near(row_for(&rows, 1)->predicted_ms, 10000, 1);
    assert_near(row_for(&rows, 2)->predicted_ms, 5000, 1);
    assert_near(row_for(&rows, 4)->predicted_ms, 2500, 1);
    assert_number(rows.items[rows.count - 1].cpus, 4);
}

TEST(a_run_that_was_mostly_unseen_has_no_time)
{
    struct demand_step step = {0, 0, 100, 100};
    CLEANUP(list_free) cpu_choice_rows most = predict_run(repeated(80, step), 0, 1, 0.8);
    CLEANUP(list_free) cpu_choice_rows little = predict_run(repeated(80, step), 0, 1, 0.1);
    assert_near(row_for(&most, 0.5)->predicted_ms, 20000, 150);
    assert_number(row_for(&little, 0.5)->predicted_ms, UNMEASURED);
    assert_near(row_for(&little, 0.5)->speedup, 0.5, 0.01);
}

TEST(no_limit_makes_a_run_shorter_than_its_work)
{
    CLEANUP(run_replay_free) struct run_replay run = {0};
    CLEANUP(list_free) demand_steps steps = repeated(20, (struct demand_step){0, 90, 10, 10});
    CLEANUP(list_free) cpu_choice_rows rows = {0};
    assert_int_equal(run_replay_add(&run, &steps, 0, 1), 0);
    assert_int_equal(run_replay_predict(&run, 2020, 220, 1, &rows), 0);
    assert_near(row_for(&rows, 1)->predicted_ms, 220, 1);
}

static cpu_choice_rows predict_load(struct served_load load, demand_steps steps)
{
    cpu_choice_rows rows = {0};
    load.crowding = 1;
    load.cpus = 2;
    load.period_ms = PERIOD_MS;
    assert_int_equal(served_load_predict(&load, &steps, &rows), 0);
    LIST_FREE(&steps);
    return rows;
}

/* Bursts of 12 that a neighbour drew out by a fifth. In turn they take 35 ms, and together 60. */
TEST(waiting_behind_others_is_not_multiplied_by_a_quota)
{
    struct served_load alone = {10, 35, 10, 12, .limit_cpus = NO_LIMIT}, displaced = alone;
    displaced.response_ms = 42;
    displaced.displaced = 1 / 6.0;
    struct demand_step burst = {770, 0, 60, 120};
    CLEANUP(list_free) cpu_choice_rows before = predict_load(alone, repeated(25, burst));
    CLEANUP(list_free) cpu_choice_rows after = predict_load(displaced, repeated(25, burst));
    assert_near(row_for(&after, 0.25)->predicted_ms - row_for(&before, 0.25)->predicted_ms, 7, 2);
}

/* Four clients cannot be served more often than the limit allows: 4 x 5 ms / limit, less 40. */
TEST(clients_that_wait_for_answers_slow_down)
{
    struct served_load free = {5, 5, 5, 1, .clients = 4, .pause_ms = 40, .limit_cpus = NO_LIMIT};
    CLEANUP(list_free)
    cpu_choice_rows rows = predict_load(free, repeated(800, (struct demand_step){6.25F, 0, 5, 5}));
    assert_near(row_for(&rows, 0.1)->predicted_ms, 160, 8);
    assert_near(row_for(&rows, 0.2)->predicted_ms, 60, 3);
    assert_near(row_for(&rows, 1)->predicted_ms, 5, 0.01);

    struct served_load held = {5, 60, 6, 4, .clients = 4, .pause_ms = 40, .limit_cpus = 0.2};
    CLEANUP(list_free)
    cpu_choice_rows lifted = predict_load(held, repeated(200, (struct demand_step){0, 80, 20, 20}));
    assert_near(row_for(&lifted, 1)->predicted_ms, 5.5, 1);
}

/* A request of 60 ms each second, which also waits 30 ms for a peer. */
TEST(requests_that_come_regardless_have_no_time_under_a_limit_that_they_swamp)
{
    struct served_load load = {60, 90, 90, 1, .limit_cpus = NO_LIMIT};
    CLEANUP(list_free)
    cpu_choice_rows rows = predict_load(load, repeated(60, (struct demand_step){947, 0, 60, 60}));
    assert_number(row_for(&rows, 0.05)->predicted_ms, UNMEASURED);
    assert_near(row_for(&rows, 0.1)->predicted_ms, 30 + 450, 20);
    assert_near(row_for(&rows, 0.75)->predicted_ms, 90, 0.01);
    assert_near(row_for(&rows, 0.75)->throttled_percent, 0, 0);
}

TEST(a_quota_that_others_use_up_gives_no_prediction)
{
    struct served_load load = {5, 55, 5, 1, .limit_cpus = 1};
    CLEANUP(list_free)
    cpu_choice_rows rows = predict_load(load, repeated(200, (struct demand_step){45, 50, 5, 5}));
    assert_int_equal(rows.count, 0);
}

TEST(set_pauses_tell_clients_that_wait_from_requests_that_come_by_chance)
{
    struct served_window windows[8];
    struct served_load load;
    for (int by_chance = 0; by_chance < 2; by_chance++) {
        for (size_t i = 0; i < COUNT_OF(windows); i++)
            windows[i] = (struct served_window){1000, 100, 500, 450, 0, 4, 35, 3};
        for (size_t i = 0; by_chance && i < COUNT_OF(windows); i++)
            windows[i].pause_ms += 3 * (double)i;
        assert_true(served_load_of(windows, COUNT_OF(windows), &load));
        assert_number(load.clients, by_chance ? 0 : 4);
        assert_number(load.work_ms, 4.5);
    }
}

TEST(a_server_keeps_a_minute_and_forgets_it_when_the_requests_stop)
{
    CLEANUP(recent_clear) struct recent recent = {0};
    CLEANUP(list_free) demand_steps steps = repeated(10, (struct demand_step){995, 0, 5, 5});
    struct served_window busy = {10000, 10, 50, 50, .most_open = 1}, quiet = {.span_ms = 10000};
    for (int i = 0; i < 21; i++) /* a request need not come in every window */
        assert_int_equal(recent_add(&recent, i % 2 ? &quiet : &busy, &steps, 1000), 0);
    assert_in_range(recent.windows.count, 5, 6);
    assert_in_range(recent.steps.count, 50, 61);
    assert_int_equal(recent_add(&recent, &busy, &steps, 15), 0);
    assert_int_equal(recent.steps.count, 15);
    assert_int_equal(recent.windows.count, 2);
    for (int i = 0; i < 8; i++)
        assert_int_equal(recent_add(&recent, &quiet, &steps, 1000), 0);
    assert_int_equal(recent.windows.count + recent.steps.count, 0);
}

static void add_windows(struct needs *needs, int count, struct demand_step step, bool served)
{
    struct period_meter meter = {0};
    CLEANUP(list_free) demand_steps steps = repeated(1, step);
    for (int i = 0; i < count; i++) {
        struct window_needs window = {step_span_ms(&step), true, true, served,
                                      .cpus = step.work_ms / step_span_ms(&step)};
        assert_int_equal(period_meter_add(&meter, &steps, 1, &window.periods), 0);
        assert_int_equal(needs_add_window(needs, &window), 0);
        LIST_FREE(&window.periods);
    }
}

static double advised(const struct needs *needs, bool batch, enum figure figure)
{
    struct figures figures;
    figures_clear(&figures);
    sizing_advise(needs, batch, 16, &figures);
    return figures.of[figure];
}

static const struct demand_step burst = {980, 0, 20, 80};

TEST(the_limit_holds_a_burst_and_the_request_its_average)
{
    CLEANUP(needs_free) struct needs needs = {0};
    add_windows(&needs, 2, (struct demand_step){0, 0, 1000, 8000}, false); /* its start */
    add_windows(&needs, SIZING_WINDOWS - 3, burst, true);
    assert_number(advised(&needs, false, FIGURE_ADVISED_CPU_LIMIT), UNMEASURED);
    add_windows(&needs, 1, burst, true);
    assert_near(advised(&needs, false, FIGURE_ADVISED_CPU_LIMIT), 9.2, 0.1);
    add_windows(&needs, 2, burst, true);
    assert_number(advised(&needs, false, FIGURE_ADVISED_CPU_LIMIT), 0.92);
    assert_number(advised(&needs, false, FIGURE_ADVISED_CPU_REQUEST), 0.08);
    assert_number(advised(&needs, false, FIGURE_SIZING_OBSERVED_MS), 32000);
}

TEST(batch_work_gets_no_headroom_and_nobody_more_than_the_machine)
{
    CLEANUP(needs_free) struct needs needs = {0};
    add_windows(&needs, SIZING_WINDOWS, (struct demand_step){0, 0, 1000, 15000}, false);
    assert_number(advised(&needs, true, FIGURE_ADVISED_CPU_LIMIT), 15);
    assert_number(advised(&needs, false, FIGURE_ADVISED_CPU_LIMIT), 16);
}

TEST(needs_survive_the_store_and_are_forgotten_after_the_next_week)
{
    CLEANUP(needs_free) struct needs needs = {0};
    CLEANUP(needs_free) struct needs stored = {0};
    CLEANUP(needs_free) struct needs next = {0};
    CLEANUP(buffer_free) struct buffer bytes = {0};
    needs_age(&needs, 100.5 * WEEK_SECONDS);
    add_windows(&needs, 20, burst, true);
    needs_add_memory(&needs, 400 * MB);
    needs_encode(&needs, &bytes);
    for (size_t length = 0; length < bytes.length; length++) {
        assert_int_equal(needs_decode(byte_reader_of(bytes.data, length), &stored), -EBADMSG);
        needs_free(&stored);
    }
    assert_int_equal(needs_decode(byte_reader_of(bytes.data, bytes.length), &stored), 0);

    needs_age(&stored, 101.9 * WEEK_SECONDS);
    needs_age(&next, 101.9 * WEEK_SECONDS);
    add_windows(&next, 10, (struct demand_step){990, 0, 10, 10}, true);
    assert_int_equal(needs_add_earlier(&next, &stored), 0);
    assert_number(advised(&next, false, FIGURE_ADVISED_CPU_LIMIT), 0.92);
    assert_number(advised(&next, false, FIGURE_ADVISED_MEMORY_REQUEST), 400 * MB);
    assert_number(advised(&next, false, FIGURE_ADVISED_MEMORY_LIMIT), 500 * MB);
    needs_age(&next, 102.1 * WEEK_SECONDS);
    assert_number(advised(&next, false, FIGURE_SIZING_OBSERVED_MS), 10000);
}

TEST(after_a_lack_of_memory_there_is_no_advice_until_it_has_run_with_more)
{
    CLEANUP(needs_free) struct needs needs = {0};
    add_windows(&needs, SIZING_WINDOWS, burst, true);
    needs_add_memory(&needs, 50 * MB);
    needs_add_memory_limit(&needs, 200 * MB, true);
    for (int i = 0; i < 3 * SIZING_WINDOWS; i++) {
        assert_number(advised(&needs, false, FIGURE_ADVISED_MEMORY_LIMIT), UNMEASURED);
        needs_add_memory_limit(&needs, i < 2 * SIZING_WINDOWS ? 200 * MB : NO_LIMIT, false);
    }
    assert_number(advised(&needs, false, FIGURE_ADVISED_MEMORY_LIMIT), 250 * MB);
}

TEST(mapped_files_and_swap_are_needed_and_other_cache_is_not)
{
    struct memory_watch watch = memory_watch_make(false, 0);
    struct figures figures;
    figures_clear(&figures);
    double *of = figures.of;
    of[FIGURE_MEMORY_USAGE_BYTES] = of[FIGURE_MEMORY_LIMIT_BYTES] = 1000;
    of[FIGURE_MEMORY_PEAK_BYTES] = 5000;
    of[FIGURE_MEMORY_WORKING_SET_BYTES] = 100;
    of[FIGURE_MEMORY_FILE_MAPPED_BYTES] = 300;
    of[FIGURE_MEMORY_SWAP_BYTES] = of[FIGURE_MEMORY_OOM_KILLS] = 7;
    of[FIGURE_MEMORY_REFAULT_BYTES] = 0;
    assert_number(memory_watch_need(&watch, &figures), 407);
    assert_false(memory_watch_starved(&watch, &figures, NS_PER_SECOND));
    of[FIGURE_MEMORY_REFAULT_BYTES] = 500;
    assert_true(memory_watch_starved(&watch, &figures, 2 * NS_PER_SECOND));
    assert_false(memory_watch_starved(&watch, &figures, 3 * NS_PER_SECOND));
    of[FIGURE_MEMORY_OOM_KILLS]++;
    assert_true(memory_watch_starved(&watch, &figures, 4 * NS_PER_SECOND));
}

TEST(memory_that_keeps_rising_is_growing_and_a_leap_or_a_trickle_is_not)
{
    struct memory_watch steady = memory_watch_make(true, 0), leap = steady;
    for (int i = 0; i < SIZING_WINDOWS; i++) {
        memory_watch_note_highest(&steady, (40 + 0.3 * i) * MB);
        memory_watch_note_highest(&leap, (i < 25 ? 40 : 400) * MB + 4096 * i);
        assert_false(memory_watch_is_growing(&leap));
    }
    assert_true(memory_watch_is_growing(&steady));
    for (int i = 0; i < 16; i++)
        memory_watch_note_highest(&steady, steady.highest_bytes);
    assert_false(memory_watch_is_growing(&steady));
}

TEST(a_job_ends_with_its_last_member_and_needs_what_its_largest_does)
{
    struct profile wide, narrow, job;
    struct profile *const all[] = {&wide, &narrow, &job};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        profile_init(all[i], SUBJECT_CONTAINER);
    wide.whatif_cpus = predict_run(repeated(40, (struct demand_step){0, 0, 100, 400}), 0, 4, 1);
    narrow.whatif_cpus = predict_run(repeated(100, (struct demand_step){0, 0, 100, 100}), 0, 1, 1);
    wide.measured[TABLE_WHATIF_CPUS] = narrow.measured[TABLE_WHATIF_CPUS] = true;
    wide.figures.of[FIGURE_ADVISED_CPU_LIMIT] = 4;
    narrow.figures.of[FIGURE_ADVISED_CPU_LIMIT] = 1;
    wide.figures.of[FIGURE_ADVISED_MEMORY_LIMIT] = MB;
    assert_int_equal(sizing_share(&wide) + sizing_share(&narrow), 0);

    struct member members[] = {{"a", "c", MEMBER_EXITED, .profile = &wide, .lag_ms = 6000},
                               {"b", "c", MEMBER_EXITED, .profile = &narrow}};
    const member_list list = {members, 2, 2};
    assert_int_equal(merge_members(&list, SOURCES(SOURCE_WHATIF_CPUS, SOURCE_SIZING), &job), 0);
    assert_near(row_for(&job.whatif_cpus, 1)->predicted_ms, 16000, 100);
    assert_near(row_for(&job.whatif_cpus, 2)->predicted_ms, 10000, 1);
    assert_near(row_for(&job.whatif_cpus, 4)->speedup, 1, 0.001);
    assert_number(job.figures.of[FIGURE_ADVISED_CPU_LIMIT], 4);
    assert_number(job.figures.of[FIGURE_ADVISED_MEMORY_LIMIT], UNMEASURED);

    members[1].state = MEMBER_DOWN;
    assert_int_equal(merge_whatif_cpus(&list, &job), 0);
    assert_false(job.measured[TABLE_WHATIF_CPUS]);
    for (size_t i = 0; i < COUNT_OF(all); i++)
        profile_free(all[i]);
}

static void assert_advice(const char *runtime, double cpus, double megabytes, const char *expected)
{
    CLEANUP(profile_free) struct profile profile;
    profile_init(&profile, SUBJECT_CONTAINER);
    profile_set_text(&profile, TEXT_RUNTIME, runtime);
    profile.figures.of[FIGURE_CGROUP_VERSION] = 2;
    profile.figures.of[FIGURE_ADVISED_CPU_LIMIT] = cpus;
    profile.figures.of[FIGURE_ADVISED_CPU_REQUEST] = cpus / 10;
    profile.figures.of[FIGURE_ADVISED_MEMORY_LIMIT] = megabytes * MB;
    profile.figures.of[FIGURE_ADVISED_MEMORY_REQUEST] = megabytes * MB / 2;
    CLEANUP(buffer_free) struct buffer out = {0};
    put_advice(&profile, &out);
    assert_string_equal(out.data ?: "", expected);
}

TEST(each_runtime_gets_its_own_words)
{
    assert_advice("docker", 1.1, 200, "--cpus=1.1 --memory=200m --memory-reservation=100m\n");
    assert_advice("podman", 1.1, NAN, "--cpus=1.1\n");
    assert_advice("kubernetes", 1.1, 200,
                  "resources:\n  requests: {cpu: 110m, memory: 100Mi}\n"
                  "  limits: {cpu: 1100m, memory: 200Mi}\n");
    assert_advice("kubernetes", 1.1, NAN,
                  "resources:\n  requests: {cpu: 110m}\n  limits: {cpu: 1100m}\n");
    assert_advice("systemd", 1.1, 200, "CPUQuota=110%\nMemoryMax=200M\nMemoryLow=100M\n");
    assert_advice("slurm", NAN, 200, "#SBATCH --mem=200M\n");
    assert_advice("cgroup", 0.3, 200, "cpu.max='30000 100000' memory.max=200M\n");
    assert_advice("docker", NAN, NAN, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_quota_that_runs_out_cpu_by_cpu_hides_no_width),
        cmocka_unit_test(no_work_or_time_is_lost_wherever_the_steps_are_taken),
        cmocka_unit_test(a_run_is_replayed_alike_whatever_limit_it_was_recorded_under),
        cmocka_unit_test(threads_that_queue_would_use_more_cpus_but_no_more_than_their_number),
        cmocka_unit_test(a_run_that_was_mostly_unseen_has_no_time),
        cmocka_unit_test(no_limit_makes_a_run_shorter_than_its_work),
        cmocka_unit_test(waiting_behind_others_is_not_multiplied_by_a_quota),
        cmocka_unit_test(clients_that_wait_for_answers_slow_down),
        cmocka_unit_test(requests_that_come_regardless_have_no_time_under_a_limit_that_they_swamp),
        cmocka_unit_test(a_quota_that_others_use_up_gives_no_prediction),
        cmocka_unit_test(set_pauses_tell_clients_that_wait_from_requests_that_come_by_chance),
        cmocka_unit_test(a_server_keeps_a_minute_and_forgets_it_when_the_requests_stop),
        cmocka_unit_test(the_limit_holds_a_burst_and_the_request_its_average),
        cmocka_unit_test(batch_work_gets_no_headroom_and_nobody_more_than_the_machine),
        cmocka_unit_test(needs_survive_the_store_and_are_forgotten_after_the_next_week),
        cmocka_unit_test(after_a_lack_of_memory_there_is_no_advice_until_it_has_run_with_more),
        cmocka_unit_test(mapped_files_and_swap_are_needed_and_other_cache_is_not),
        cmocka_unit_test(memory_that_keeps_rising_is_growing_and_a_leap_or_a_trickle_is_not),
        cmocka_unit_test(a_job_ends_with_its_last_member_and_needs_what_its_largest_does),
        cmocka_unit_test(each_runtime_gets_its_own_words),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
