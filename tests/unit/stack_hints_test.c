/* Which findings point to which file of stacks. */
#include "tests/unit/checks.h"

#include "fs/sources/diagnosis/rule_files.h"

#define WINDOW_MS 10000
#define CPU_HINT "; stacks/10/cpu.folded shows which code runs"
#define BLOCKED_HINT "; stacks/10/blocked.folded shows which code waits"

static const struct trouble {
    const char *rule, *hint;
    double threads[STATE_COUNT];
    bool hangs;
} troubles[] = {
    {"cpu_throttled", CPU_HINT, {[STATE_RUNNING] = 0.5, [STATE_THROTTLED] = 0.5}},
    {"serial_on_many_cores", CPU_HINT, {[STATE_RUNNING] = 1}},
    {"network_bound", BLOCKED_HINT, {[STATE_RUNNING] = 0.1, [STATE_NETWORK] = 0.9}},
    {"disk_bound", BLOCKED_HINT, {[STATE_RUNNING] = 0.1, [STATE_DISK] = 0.9}},
    {"no_answer", CPU_HINT, {[STATE_RUNNING] = 1}, .hangs = true},
    {"no_answer", BLOCKED_HINT, {[STATE_LOCK] = 1}, .hangs = true},
    {"noisy_neighbor", NULL, {[STATE_RUNNING] = 0.5, [STATE_QUEUE_OTHER] = 0.5}},
};

static void make_profile(const struct trouble *trouble, struct profile *profile)
{
    profile_init(profile, SUBJECT_CONTAINER);
    profile_set_text(profile, TEXT_STATE, "running");
    double *figures = profile->figures.of;
    figures[FIGURE_UPTIME] = 100 * WINDOW_MS;
    figures[FIGURE_BATCH] = !trouble->hangs;
    figures[FIGURE_CPU_COUNT] = 4;
    figures[FIGURE_CPU_LIMIT] = NO_LIMIT;
    profile->measured[TABLE_BLOCKED] = true;
    profile->blocked = (struct blocked_times){.window_ms = WINDOW_MS};
    for (size_t state = 0; state < STATE_COUNT; state++)
        profile->blocked.recent_ms[state] = trouble->threads[state] * WINDOW_MS;
    if (trouble->hangs)
        figures[FIGURE_UNANSWERED_MS] = figures[FIGURE_UNREAD_MS] = 3 * WINDOW_MS;
}

/* From the hint on, or "" for none; NULL if the rule finds nothing. */
static const char *hint_of(const char *rule, struct profile *profile)
{
    struct rules *rules;
    struct error error;
    assert_int_equal(rules_load(&(struct settings){0}, false, &rules, &error), 0);
    LIST_FREE(&profile->findings);
    struct evidence evidence = {.profile = profile, .window_ms = WINDOW_MS, .now = 1e9};
    assert_int_equal(rules_judge(rules, &evidence, &profile->findings), 0);
    rules_free(rules);
    LIST_EACH(finding, &profile->findings) {
        if (strcmp(finding->rule, rule) == 0)
            return strstr(finding->message, "; stacks/") ?: "";
    }
    return NULL;
}

TEST(a_finding_points_to_the_stacks_that_explain_it_while_there_are_any)
{
    for (const struct trouble *each = troubles; each < troubles + COUNT_OF(troubles); each++) {
        CLEANUP(profile_free) struct profile profile;
        make_profile(each, &profile);
        assert_string_equal(hint_of(each->rule, &profile) ?: each->rule, each->hint ?: "");

        profile.kind = SUBJECT_JOB;
        assert_string_equal(hint_of(each->rule, &profile) ?: "", "");
        profile.kind = SUBJECT_EXITED;
        memcpy(profile.blocked.total_ms, profile.blocked.recent_ms, sizeof(each->threads));
        profile.figures.of[FIGURE_UPTIME] = WINDOW_MS;
        assert_string_equal(hint_of(each->rule, &profile) ?: "", "");

        profile.kind = SUBJECT_CONTAINER; /* without BPF */
        profile.blocked.recent_ms[STATE_QUEUE_SELF] = UNMEASURED;
        assert_string_equal(hint_of(each->rule, &profile) ?: "", "");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_finding_points_to_the_stacks_that_explain_it_while_there_are_any),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
