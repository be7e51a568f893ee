/* Whose turn it is with the PMU. The functions of probes/perf.h here stand in for one. */
#include "checks.h"

#include "fs/sources/trends/trends.h"

#define CONTAINERS 7

static struct bench {
    struct container containers[CONTAINERS];
    struct pmu_sample samples[CONTAINERS];
    double cpu_percents[CONTAINERS];
    bool open[CONTAINERS];
    unsigned turns[CONTAINERS];
    struct perf_table perf;
    struct pmu_sampler sampler;
    double instructions;
} bench;

static size_t index_of(const struct perf_subject *subject)
{
    size_t index = (uint8_t)subject->key - 1U;
    assert_in_range(index, 0, CONTAINERS - 1);
    assert_int_not_equal(subject->key, bench.containers[index].serial); /* a reader's counters */
    return index;
}

int perf_open(struct perf_table *table, const struct perf_subject *subject)
{
    assert_ptr_equal(table, &bench.perf);
    bench.open[index_of(subject)] = true;
    bench.turns[index_of(subject)]++;
    return 0;
}

/* Container N completes N + 1 instructions a cycle. */
int perf_read(struct perf_table *table, const struct perf_subject *subject, bool may_open,
              struct figures *figures)
{
    assert_ptr_equal(table, &bench.perf);
    assert_true(bench.open[index_of(subject)] && !may_open);
    figures->of[FIGURE_PERF_INSTRUCTIONS] = bench.instructions;
    figures->of[FIGURE_PERF_IPC] = (double)index_of(subject) + 1;
    figures->of[FIGURE_PERF_CACHE_MISSES] = bench.instructions / 50;
    return 0;
}

void perf_forget(struct perf_table *table, const struct perf_subject *subject)
{
    assert_ptr_equal(table, &bench.perf);
    bench.open[index_of(subject)] = false;
}

static int start_busy(void **state)
{
    (void)state;
    bench = (struct bench){
        .perf.support.has_pmu = true, .sampler.perf = &bench.perf, .instructions = 1e9};
    for (uint32_t i = 0; i < CONTAINERS; i++) {
        bench.containers[i] = (struct container){.slot = 3 * i, .serial = (1ULL << 61) + i + 1};
        bench.samples[i] = (struct pmu_sample){.ipc = UNMEASURED, .misses_per_1000 = UNMEASURED};
        bench.cpu_percents[i] = 100;
    }
    return 0;
}

static void pass_windows(unsigned count)
{
    while (count--) {
        unsigned open = 0;
        for (size_t i = 0; i < CONTAINERS; i++) {
            pmu_sampler_visit(&bench.sampler, &bench.containers[i], bench.cpu_percents[i],
                              &bench.samples[i]);
            open += bench.open[i];
        }
        pmu_sampler_end_window(&bench.sampler);
        assert_in_range(open, 0, 2);
    }
}

TEST(busy_containers_take_equal_turns_and_keep_their_own_readings)
{
    bench.cpu_percents[2] = 10;
    bench.cpu_percents[5] = UNMEASURED;
    pass_windows(30);
    for (size_t i = 0; i < CONTAINERS; i++) {
        bool busy = i != 2 && i != 5;
        assert_int_equal(bench.turns[i], busy ? 10 : 0);
        assert_number(bench.samples[i].ipc, busy ? (double)i + 1 : UNMEASURED);
        assert_number(bench.samples[i].misses_per_1000, busy ? 20 : UNMEASURED);
    }
}

TEST(a_container_that_goes_quiet_or_away_gives_up_its_turn)
{
    pass_windows(1);
    assert_true(bench.open[0] && bench.open[1]);
    pmu_sampler_forget(&bench.sampler, &bench.containers[0]);
    assert_false(bench.open[0]);
    bench.samples[0].counting = false;

    bench.cpu_percents[1] = 0;
    pass_windows(1);
    assert_false(bench.open[1]);
    assert_number(bench.samples[1].ipc, UNMEASURED);
}

TEST(too_few_instructions_make_no_sample)
{
    bench.instructions = 1000;
    pass_windows(2);
    assert_int_equal(bench.turns[0], 1);
    assert_number(bench.samples[0].ipc, UNMEASURED);
}

TEST(without_a_pmu_nothing_is_opened)
{
    bench.perf.support.has_pmu = false;
    pass_windows(3);
    for (size_t i = 0; i < CONTAINERS; i++)
        assert_int_equal(bench.turns[i], 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(busy_containers_take_equal_turns_and_keep_their_own_readings,
                               start_busy),
        cmocka_unit_test_setup(a_container_that_goes_quiet_or_away_gives_up_its_turn, start_busy),
        cmocka_unit_test_setup(too_few_instructions_make_no_sample, start_busy),
        cmocka_unit_test_setup(without_a_pmu_nothing_is_opened, start_busy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
