/* A run's time on other numbers of CPUs, from how many of its threads were ready. */
#include "tests/unit/checks.h"

#include "profilefs/analysis/run_account.h"

/* It slept for 1 s, worked alone for 2, and then had 8 s of work for four threads. */
static struct run_account recorded(double alone_ms, double together_ms, double cpus)
{
    struct run_account account = run_account_empty();
    account.elapsed_ms = 1000 + alone_ms + together_ms;
    account.user_us = 10e6;
    account.system_us = 0;
    account.ready_ms[0] = 1000;
    account.ready_ms[1] = alone_ms;
    account.ready_ms[4] = together_ms;
    account.crowded_ms = together_ms * fmax(4 - cpus, 0);
    return account;
}

/* Beyond the last row there is nothing to gain. */
static double predicted_ms(const struct run_account *account, double had, double limit, double cpus)
{
    CLEANUP(profile_free) struct profile profile;
    profile_init(&profile, SUBJECT_EXITED);
    profile.figures.of[FIGURE_CPU_COUNT] = had;
    profile.figures.of[FIGURE_CPU_LIMIT] = limit;
    run_account_complete(account, &profile);
    double ms = UNMEASURED;
    LIST_EACH(row, &profile.whatif_cpus)
        ms = row->cpus <= cpus ? row->predicted_ms : ms;
    return ms;
}

TEST(the_answer_does_not_depend_on_what_the_run_had)
{
    static const struct {
        double cpus, limit, alone_ms, together_ms;
    } ways[] = {{1, NO_LIMIT, 2000, 8000},
                {2, NO_LIMIT, 2000, 4000},
                {16, NO_LIMIT, 2000, 2000},
                {16, 2, 2000, 4000},
                {2, 0.5, 4000, 16000}};
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        struct run_account account = recorded(ways[i].alone_ms, ways[i].together_ms, ways[i].cpus);
        assert_number(predicted_ms(&account, ways[i].cpus, ways[i].limit, 0.5), 21000);
        assert_number(predicted_ms(&account, ways[i].cpus, ways[i].limit, 1), 11000);
        assert_number(predicted_ms(&account, ways[i].cpus, ways[i].limit, 2), 7000);
        assert_number(predicted_ms(&account, ways[i].cpus, ways[i].limit, 64), 5000);
    }
}

TEST(a_quota_that_cannot_be_seen_gives_no_answer)
{
    struct run_account account = recorded(4000, 16000, 2);
    assert_true(isnan(predicted_ms(&account, 2, UNMEASURED, 1)));
    account = recorded(2000, 4000, 2);
    assert_number(predicted_ms(&account, 2, UNMEASURED, 1), 11000);
}

TEST(work_that_the_samples_missed_is_not_taken_for_sleep)
{
    struct run_account account = recorded(0, 0, 2);
    account.ready_ms[0] = account.ready_ms[1] = 5000;
    account.elapsed_ms = 10000;
    assert_number(predicted_ms(&account, 2, NO_LIMIT, 1), 10000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_answer_does_not_depend_on_what_the_run_had),
        cmocka_unit_test(a_quota_that_cannot_be_seen_gives_no_answer),
        cmocka_unit_test(work_that_the_samples_missed_is_not_taken_for_sleep),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
