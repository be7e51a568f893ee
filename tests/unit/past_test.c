/* Recording, merging and finding the past, in a real store but with made-up clocks. */
#include "fs/record/past/merger.h"
#include "fs/record/past/scene.h"
#include "profilefs/model/audience.h"
#include "tests/unit/checks.h"
#include "tests/unit/temporary_store.h"

#define WINDOW_MS INT64_C(10000)
#define A_MINUTE 6 /* windows */
#define AN_HOUR (60 * A_MINUTE)
#define USER 1000

static struct clocks clocks = {"0123456789abcdef", INT64_C(1800000000000), 0};
static struct recorder recorder;
static struct merger merger;

static void add_finding(struct profile *profile, const char *rule, double severity)
{
    struct finding_row finding = {severity, .audiences = AUDIENCE_EVERYONE};
    TEXT_COPY(finding.rule, rule);
    snprintf(finding.message, sizeof(finding.message), "at %.2f", severity);
    LIST_APPEND(&profile->findings, finding);
}

static void record(uid_t payer, const char *name, int window, void (*vary)(int, struct profile *))
{
    CLEANUP(profile_free) struct profile profile;
    profile_init(&profile, SUBJECT_CONTAINER);
    profile_set_text(&profile, TEXT_CGROUP, name);
    profile.figures.of[FIGURE_UPTIME] = window;
    profile.measured[TABLE_FINDINGS] = true;
    if (vary)
        vary(window, &profile);
    recorder_add(&recorder, payer, name, profile_in_state(&profile, "exited"), &profile);
}

/* As the daemon does, with a new worker at the start. */
static void run_windows(int first, int end, void (*each)(int window))
{
    struct store *store = store_of(store_model);
    recorder = (struct recorder){.store = store};
    merger = (struct merger){.store = store};
    for (int window = first; window < end; window++) {
        struct window_span span = {window * WINDOW_MS, (window + 1) * WINDOW_MS};
        bool new_minute = recorder_begin(&recorder, &clocks, span);
        record(0, NODE_ENTRY, window, NULL);
        each(window);
        recorder_end(&recorder);
        while (new_minute && merger_run(&merger, &clocks, span.to, 3))
            continue;
        if (window % (10 * A_MINUTE) == 0 || window + 1 == end) {
            store_put(store, &(struct store_key){COLLECTION_MARKS, "test", 0, 0}, "", 0);
            assert_int_equal(store_sync(store, COLLECTION_MARKS, 60000), 0);
        }
    }
    recorder_free(&recorder);
    merger_free(&merger);
}

static int read_at(const char *name, int window, struct profile *profile)
{
    struct scenes scenes = {.store = store_of(store_model)};
    struct subject subject = {.at_ms = (uint64_t)(clocks.wall_offset_ms + window * WINDOW_MS + 1)};
    struct scene *scene = NULL;
    profile_init(profile, SUBJECT_CONTAINER);
    int result = scene_open(&scenes, &subject, &scene) ?: scene_profile(scene, name, profile);
    scene_close(&scene);
    scenes_drop(&scenes, UINT64_MAX);
    return result;
}

/* How many the record that answers is of, or 0. */
static int windows_at(const char *name, int window)
{
    CLEANUP(profile_free) struct profile profile;
    if (read_at(name, window, &profile) < 0)
        return 0;
    const double *figures = profile.figures.of;
    assert_true(figures[FIGURE_TIME] * 1e3 ==
                (double)clocks.wall_offset_ms + (figures[FIGURE_UPTIME] + 1) * WINDOW_MS);
    assert_in_range(figures[FIGURE_UPTIME], window, window + A_MINUTE - 1);
    return (int)(figures[FIGURE_WINDOW_MS] / WINDOW_MS);
}

static void with_a_spike(int window, struct profile *profile)
{
    bool spike = window % A_MINUTE == 2;
    double *figures = profile->figures.of;
    figures[FIGURE_MEMORY_MB] = figures[FIGURE_LATENCY] = spike ? 900 : 10;
    figures[FIGURE_CPU_PERCENT] = spike ? 130 : 10;
    figures[FIGURE_RESPONSE_COUNT] = spike ? 50 : 10;
    figures[FIGURE_RESPONSE_MEAN_US] = spike ? 3000 : 1000;
    /* The last is reviewed late, and has more than its window. */
    bool late = window % A_MINUTE == 5;
    profile->blocked.window_ms = late ? 1.5 * WINDOW_MS : WINDOW_MS;
    profile->blocked.recent_ms[STATE_DISK] = late ? 150 : 100;
    profile->blocked.total_ms[STATE_DISK] = 100 * (window + 1);
    profile->measured[TABLE_BLOCKED] = profile->measured[TABLE_NEIGHBORS] = true;
    profile->measured[TABLE_DISKS] = profile->measured[TABLE_PEERS] = true;
    LIST_APPEND(&profile->neighbors,
                spike ? (struct neighbor_row){950, 100, "hog"}
                      : (struct neighbor_row){late ? 15 : 10, 100, HOST_NEIGHBOR});
    LIST_APPEND(&profile->peers, (struct peer_row){"out", spike ? 50 : 10, spike ? 3 : 1,
                                                   spike ? 9 : 2, .name = "db"});
    if (spike) {
        LIST_APPEND(&profile->disks,
                    (struct device_row){.read_iops = 60, .wait_ms = 4, .name = "sda"});
        profile_set_text(profile, TEXT_ROOT, "db");
    }
    add_finding(profile, PEER_RULE, spike ? 0.4 : 0.1);
    if (window % A_MINUTE == 4)
        add_finding(profile, "disk_bound", 0.2);
}

static void a_spiky_server(int window)
{
    record(0, "web", window, with_a_spike);
}

TEST(a_minute_keeps_sums_peaks_and_the_worst_findings)
{
    run_windows(0, AN_HOUR + 20 * A_MINUTE + 1, a_spiky_server);
    for (int window = 0; window < 22 * A_MINUTE; window += 5)
        assert_int_equal(windows_at("web", window), window < 20 * A_MINUTE ? A_MINUTE : 1);

    CLEANUP(profile_free) struct profile profile;
    assert_int_equal(read_at("web", 3 * A_MINUTE, &profile), 0);
    const double *figures = profile.figures.of;
    assert_true(figures[FIGURE_MEMORY_MB] == 900 && figures[FIGURE_LATENCY] == 900);
    assert_true(figures[FIGURE_CPU_PERCENT] == 30 && figures[FIGURE_CPU_PEAK_PERCENT] == 130);
    assert_true(figures[FIGURE_RESPONSE_COUNT] == 100 && figures[FIGURE_RESPONSE_MEAN_US] == 2000);
    assert_true(isnan(figures[FIGURE_QUEUE_SIZE]));
    assert_true(profile.blocked.recent_ms[STATE_DISK] == 600 &&
                profile.blocked.total_ms[STATE_DISK] == 2400);

    const struct neighbor_row *neighbors = profile.neighbors.items;
    assert_string_equal(neighbors[0].name, "hog");
    assert_true(neighbors[0].percent == 95 && neighbors[1].percent == 5 &&
                neighbors[1].delay_ms == 50);
    const struct peer_row *peer = profile.peers.items;
    assert_true(profile.peers.count == 1 && peer->count == 100 && peer->mean_ms == 2 &&
                peer->p99_ms == 9);
    assert_true(profile.disks.items->read_iops == 10 && profile.disks.items->wait_ms == 4);
    assert_int_equal(profile.findings.count, 2);
    assert_string_equal(profile.findings.items[0].message, "at 0.40");
    assert_string_equal(profile.findings.items[1].rule, "disk_bound");
    assert_string_equal(profile.texts[TEXT_ROOT], "db");
}

/* Serious in minute 10, and then mild until minute 13. The mild one alone comes back at 25. */
static void with_an_incident(int window, struct profile *profile)
{
    int minute = window / A_MINUTE;
    if ((minute >= 10 && minute <= 13) || minute == 25)
        add_finding(profile, "noisy_neighbor", minute == 10 ? 0.5 : 0.3);
    profile->measured[TABLE_NEIGHBORS] = true;
    LIST_APPEND(&profile->neighbors, (struct neighbor_row){1, 100, "hog"});
}

static void with_a_kill(int window, struct profile *profile)
{
    if (window >= 20 * A_MINUTE)
        profile->figures.of[FIGURE_MEMORY_LAST_OOM_KILL] =
            (double)clocks.wall_offset_ms / 1e3 + 20 * 60 + 3;
}

static void as_long_dead(int window, struct profile *profile)
{
    (void)window;
    profile_set_text(profile, TEXT_STATE, "empty");
    add_finding(profile, "killed", 0.98);
}

static void an_incident_and_a_kill(int window)
{
    record(0, "web", window, with_an_incident);
    record(0, "hog", window, NULL);
    record(0, "bystander", window, as_long_dead);
    record(USER, "greedy", window, with_a_kill);
}

TEST(every_window_stays_from_five_minutes_before_an_incident_until_it_clears)
{
    run_windows(0, 30 * A_MINUTE, an_incident_and_a_kill);
    assert_int_equal(restart_store(), 0);
    run_windows(48 * AN_HOUR, 48 * AN_HOUR + 1, an_incident_and_a_kill);
    for (int minute = 0; minute < 30; minute++) {
        int window = minute * A_MINUTE + minute % A_MINUTE;
        int around_incident = minute >= 4 && minute <= 13 ? 1 : A_MINUTE;
        assert_int_equal(windows_at("web", window), around_incident);
        assert_int_equal(windows_at("hog", window), around_incident);
        assert_int_equal(windows_at(NODE_ENTRY, window), around_incident);
        assert_int_equal(windows_at("bystander", window), A_MINUTE);
        assert_int_equal(windows_at("greedy", window), minute >= 14 && minute <= 20 ? 1 : A_MINUTE);
    }
}

static void as_finished(int window, struct profile *profile)
{
    (void)window;
    profile_set_text(profile, TEXT_STATE, "exited");
}

static void in_another_cgroup(int window, struct profile *profile)
{
    profile_set_text(profile, TEXT_CGROUP, window < 4 ? "/first" : "/second");
}

static void comings_and_goings(int window)
{
    if (window >= 1 && window <= 3)
        record(0, "brief", window, window == 3 ? as_finished : NULL);
    record(0, "reused", window, in_another_cgroup);
}

TEST(a_minute_answers_only_for_the_windows_and_the_container_that_it_is_of)
{
    run_windows(0, 8, comings_and_goings);
    run_windows(10, 12, comings_and_goings);
    run_windows(2 * AN_HOUR, 2 * AN_HOUR + 1, comings_and_goings);
    static const int brief[13] = {0, 2, 2, 1}, reused[13] = {4, 4, 4, 4, 2, 2, 2, 2, 0, 0, 2, 2};
    for (int window = 0; window < 13; window++) {
        assert_int_equal(windows_at("brief", window), brief[window]);
        assert_int_equal(windows_at("reused", window), reused[window]);
    }
}

static void with_noise(int window, struct profile *profile)
{
    for (size_t i = FIGURE_CPU_USAGE_US; i <= FIGURE_IO_WRITE_OPS; i++)
        profile->figures.of[i] = (double)(lrand48() + window);
}

static void a_crowd_beside_one(int window)
{
    char name[] = "crowd-a";
    record(USER + 1, "modest", window, NULL);
    for (; name[6] < 'k'; name[6]++)
        record(USER, name, window, with_noise);
}

TEST(past_the_limit_whoever_has_most_loses_the_oldest)
{
    store_settings.store_limit_bytes = 2 << 20;
    assert_int_equal(restart_store(), 0);
    int end = 10 * AN_HOUR;
    run_windows(0, end, a_crowd_beside_one);
    assert_int_equal(windows_at("crowd-a", 0), 0);
    assert_int_equal(windows_at("crowd-a", end - 1), 1);
    for (int window = 0; window < end; window += AN_HOUR)
        assert_true(windows_at("modest", window) && windows_at(NODE_ENTRY, window));
}

static void ending_in_the_minute(int window, struct profile *profile)
{
    profile_set_text(profile, TEXT_STATE, window % A_MINUTE < 2 ? "running" : "empty");
}

static void a_short_job(int window)
{
    record(0, "job", window, ending_in_the_minute);
}

TEST(the_time_in_which_it_ran_is_not_merged_with_the_time_after)
{
    run_windows(0, AN_HOUR + 2 * A_MINUTE + 1, a_short_job);
    assert_int_equal(windows_at("job", 0), 2);
    assert_int_equal(windows_at("job", 3), 4);
    CLEANUP(profile_free) struct profile profile;
    assert_int_equal(read_at("job", 1, &profile), 0);
    assert_true(profile_in_state(&profile, "running"));
}

static void as_troubled(int window, struct profile *profile)
{
    if (window == 5)
        add_finding(profile, "frozen", 0.9);
}

static void at_rest_until(int window, int stirs, const char *name,
                          void (*vary)(int, struct profile *))
{
    bool rests = window % A_MINUTE < stirs;
    assert_int_equal(rests && recorder_repeat(&recorder, 0, name), rests && window % A_MINUTE);
    if (!rests || window % A_MINUTE == 0)
        record(0, name, window, vary);
}

static void some_at_rest(int window)
{
    at_rest_until(window, A_MINUTE, "still", NULL);
    at_rest_until(window, 3, "stirring", NULL);
    at_rest_until(window, 3, "troubled", as_troubled);
    assert_false(recorder_repeat(&recorder, 0, "unknown"));
}

/* The record that answers ends with window `last`, and says so. */
static void assert_answer(const char *name, int window, int last, int windows)
{
    CLEANUP(profile_free) struct profile profile;
    assert_int_equal(read_at(name, window, &profile), 0);
    const double *figures = profile.figures.of;
    assert_int_equal(figures[FIGURE_UPTIME], last);
    assert_int_equal(figures[FIGURE_TIME] * 1e3, clocks.wall_offset_ms + (last + 1) * WINDOW_MS);
    assert_int_equal(figures[FIGURE_WINDOW_MS], windows * WINDOW_MS);
}

TEST(a_record_that_stands_for_later_windows_keeps_its_own_time)
{
    run_windows(0, 2 * A_MINUTE, some_at_rest);
    for (int merged = 0; merged < 2; merged++) {
        for (int window = 0; window < A_MINUTE; window++) {
            assert_answer("still", window, 0, 1);
            assert_answer("still", A_MINUTE + window, A_MINUTE, 1);
            assert_answer("troubled", window, window < 3 ? 0 : window, 1);
            if (window < 3)
                assert_answer("stirring", window, 0, 1);
            else
                assert_answer("stirring", window, merged ? 5 : window, merged ? 3 : 1);
        }
        if (!merged)
            run_windows(2 * AN_HOUR, 2 * AN_HOUR + 1, some_at_rest);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(a_minute_keeps_sums_peaks_and_the_worst_findings),
        STORE_TEST(every_window_stays_from_five_minutes_before_an_incident_until_it_clears),
        STORE_TEST(a_minute_answers_only_for_the_windows_and_the_container_that_it_is_of),
        STORE_TEST(the_time_in_which_it_ran_is_not_merged_with_the_time_after),
        STORE_TEST(a_record_that_stands_for_later_windows_keeps_its_own_time),
        STORE_TEST(past_the_limit_whoever_has_most_loses_the_oldest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
