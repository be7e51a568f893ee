#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>

#include "fs/record/history/series.h"
#include "fs/record/history/tally.h"
#include "fs/record/history/tenures.h"
#include "fs/record/store/clock.h"
#include "profilefs/analysis/merge.h"
#include "profilefs/record/history.h"
#include "profilefs/schema/codec.h"
#include "temporary_store.h"

#define WINDOW 10
#define CLOCK store_clock(store_of(store_model))
#define SERIES model_state(store_model, &history_module)

extern const struct module history_module;

static const struct series_key web = {0, "container/web"};

/* The latency is high once a minute, and the memory counts the minutes. */
static void run_windows(int64_t from, int64_t until, int64_t window)
{
    for (int64_t time = from; time < until; time += window) {
        int64_t latency = time % MINUTE == 20 ? 9000 : 1000;
        series_append(SERIES, &web,
                      &(struct sample){time,
                                       {latency, time % MINUTE * 10, time / MINUTE % 1000 * 1000,
                                        SAMPLE_UNMEASURED}});
        series_maintain(SERIES, time);
    }
}

static void read_history(uid_t owner, struct profile *profile)
{
    profile_init(profile, SUBJECT_CONTAINER);
    history_fill(store_model, &(struct history_key){SUBJECT_CONTAINER, "web", owner},
                 SOURCES(SOURCE_HISTORY), 0, INFINITY, profile);
    assert_true(profile->measured[TABLE_HISTORY]);
}

static void check_week(int64_t end)
{
    int64_t before = store_clock_now(CLOCK);
    CLEANUP(profile_free) struct profile profile;
    read_history(0, &profile);
    int64_t after = store_clock_now(CLOCK);

    int64_t time = (int64_t)profile.history.items[0].time - store_clock_skew(CLOCK);
    assert_in_range(time, before - 7 * DAY, after - 7 * DAY + MINUTE);
    LIST_EACH(row, &profile.history) {
        assert_int_equal((int64_t)row->time - store_clock_skew(CLOCK), time);
        assert_int_equal(row->values[RECORDED_MEMORY_MB], time / MINUTE % 1000);
        assert_true(isnan(row->values[RECORDED_CPU_PERCENT]));
        bool whole_minute = time % MINUTE == 0 && row->values[RECORDED_LATENCY] == 9;
        assert_true(whole_minute ? time < after - HOUR : time >= before - HOUR - MINUTE);
        assert_true(row->values[RECORDED_QUEUE_SIZE] ==
                    (whole_minute ? 2.5F : (float)(time % MINUTE) / 10));
        time += whole_minute ? MINUTE : WINDOW;
    }
    assert_int_equal(time, end);
}

static void eight_days_become_seven_of_minutes_and_an_hour_of_windows(void **state)
{
    (void)state;
    int64_t end = store_clock_now(CLOCK) / MINUTE * MINUTE;
    series_start(SERIES, store_of(store_model), end - 8 * DAY, WINDOW);
    store_begin(store_of(store_model));
    run_windows(end - 8 * DAY, end, WINDOW);
    store_end(store_of(store_model));
    check_week(end);

    series_stop(SERIES, end);
    assert_int_equal(restart_store(), 0);
    series_start(SERIES, store_of(store_model), end, WINDOW);
    check_week(end);

    CLEANUP(profile_free) struct profile other;
    read_history(1000, &other);
    assert_int_equal(other.history.count, 0);
    series_stop(SERIES, end);
}

static int note_part(const struct store_record *record, void *latest)
{
    *(int64_t *)latest = record->key.part;
    return 0;
}

static int first_part(const struct store_record *record, void *first)
{
    *(int64_t *)first = record->key.part;
    return 1;
}

static void an_unwritten_journal_is_forgotten_once_it_is_archived(void **state)
{
    (void)state;
    struct store *store = store_of(store_model);
    int64_t end = store_clock_now(CLOCK), first = 0;
    store_begin(store); /* which keeps the writes from the disk */
    series_start(SERIES, store, end - 5 * HOUR, WINDOW);
    run_windows(end - 5 * HOUR, end, WINDOW);
    store_each_part(store, &(struct store_key){COLLECTION_JOURNAL, "", 0, 0}, first_part, &first);
    store_end(store);
    series_stop(SERIES, end);
    assert_in_range(first, end - 2 * HOUR - MINUTE, end - HOUR + MINUTE);
}

static void drafts_that_fill_the_spool_become_a_journal(void **state)
{
    (void)state;
    struct store *store = store_of(store_model);
    int64_t now = store_clock_now(CLOCK), first = 0;
    CLEANUP(buffer_free) struct buffer rows = {0};
    CLEANUP(buffer_free) struct buffer draft = {0};
    struct sample_cursor cursor = sample_cursor_at(0);
    for (int64_t time = now - HOUR; time < now; time++)
        samples_append(&rows, &cursor, &(struct sample){time, {time, time}});
    number_append(&draft, store_clock_epoch(CLOCK));
    number_append(&draft, web.owner);
    counted_append(&draft, web.name, strlen(web.name));
    counted_append(&draft, rows.data, rows.length);
    size_t room = (16 << 20) - rows.length * 3 / 2;
    void *ballast = calloc(1, room);
    store_put_draft(store, &(struct store_key){COLLECTION_JOURNAL, "", 0, 1}, ballast, room);
    free(ballast);
    store_put_draft(store, &(struct store_key){COLLECTION_JOURNAL, "", 0, 2}, draft.data,
                    draft.length);

    series_start(SERIES, store, now, WINDOW);
    series_stop(SERIES, now);
    store_each_part(store, &(struct store_key){COLLECTION_JOURNAL, "", 0, 0}, first_part, &first);
    assert_int_equal(first, now + 1);
}

static void no_row_stays_out_of_the_journal_for_a_minute(void **state)
{
    (void)state;
    int64_t time = store_clock_now(CLOCK);
    for (int64_t window = 1; window <= 300; window++) {
        series_start(SERIES, store_of(store_model), time, (unsigned)window);
        struct store_key journal = {COLLECTION_JOURNAL, "", 0, time};
        for (int64_t end = time + 2 * MINUTE + window; time < end; time += window) {
            run_windows(time, time + 1, window);
            store_each_part(store_of(store_model), &journal, note_part, &journal.part);
            /* If it is killed just before the next window ends, how old is the oldest loss? */
            if (journal.part <= time)
                assert_in_range(time - (journal.part - 1), 1, MINUTE / 2);
        }
        series_stop(SERIES, time);
        time += 3 * HOUR;
    }
}

static void a_stopped_subject_leaves_memory_and_keeps_its_rows(void **state)
{
    (void)state;
    int64_t end = store_clock_now(CLOCK) / MINUTE * MINUTE;
    series_start(SERIES, store_of(store_model), end - 30 * MINUTE, WINDOW);
    run_windows(end - 30 * MINUTE, end - 25 * MINUTE, WINDOW);
    series_maintain(SERIES, end - 10 * MINUTE);

    struct profile profile;
    profile_init(&profile, SUBJECT_CONTAINER);
    history_fill(store_model, &(struct history_key){SUBJECT_CONTAINER, "web", 0},
                 SOURCES(SOURCE_RECENT_HISTORY), 0, INFINITY, &profile);
    assert_int_equal(profile.history.count, 0);

    run_windows(end - 5 * MINUTE, end, WINDOW);
    for (int round = 0; round < 2; round++) {
        read_history(0, &profile);
        assert_int_equal(profile.history.count, 10 * MINUTE / WINDOW);
        profile_free(&profile);
        series_stop(SERIES, end);
        if (round == 0)
            series_start(SERIES, store_of(store_model), end, WINDOW);
    }
}

static void rows_are_compact_and_damaged_ones_end_the_reading(void **state)
{
    (void)state;
    CLEANUP(buffer_free) struct buffer bytes = {0};
    struct sample_cursor cursor = {0};
    struct sample sample = {0, {123456, SAMPLE_UNMEASURED, 4096, 0}};
    for (; sample.time < HOUR; sample.time += WINDOW)
        samples_append(&bytes, &cursor, &sample);
    assert_in_range(bytes.length, 360, 375);

    struct byte_reader cut = byte_reader_of(bytes.data, 3);
    assert_false(samples_next(&cut, &(struct sample_cursor){0}));
    struct byte_reader endless = byte_reader_of("\x02\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", 11);
    assert_false(samples_next(&endless, &(struct sample_cursor){0}));
    struct byte_reader backwards = byte_reader_of("\x01\x01", 2);
    assert_false(samples_next(&backwards, &(struct sample_cursor){.last.time = 9}));

    cursor = (struct sample_cursor){0};
    struct byte_reader newer = byte_reader_of("\x22\x04\x7e\x02\x02", 5);
    assert_true(samples_next(&newer, &cursor) && samples_next(&newer, &cursor));
    assert_int_equal(cursor.last.values[RECORDED_LATENCY], 3);
    struct byte_reader wider = byte_reader_of("\x82\x80\x80\x80\x40\x04\x7e", 7);
    assert_true(samples_next(&wider, &cursor) && wider.next == wider.end);
    assert_int_equal(cursor.last.values[RECORDED_LATENCY], 5);
}

static struct sample minute_of(const struct sample *rows, size_t count)
{
    struct minute minute = {0};
    struct sample whole;
    for (size_t i = 0; i < count; i++)
        assert_false(minute_add(&minute, &rows[i], &whole));
    assert_true(minute_add(&minute, NULL, &whole));
    return whole;
}

static void a_minute_has_the_cpu_time_of_its_rows(void **state)
{
    (void)state;
    struct sample rows[] = {{70, {5, 60, 400, 300, 900}, 10}, {90, {2, 0, 100, 900, 100}, 20}};
    assert_memory_equal(minute_of(rows, 2).values,
                        ((int64_t[RECORDED_COUNT]){5, 20, 200, 700, 900}), sizeof(rows->values));

    /* 21 seconds of CPU time, and the run was over for the other half of the minute. */
    rows[1].partial = true;
    struct sample whole = minute_of(rows, 2);
    assert_memory_equal(whole.values, ((int64_t[RECORDED_COUNT]){5, 10, 200, 350, 900}),
                        sizeof(whole.values));
    assert_memory_equal(minute_of(&whole, 1).values, whole.values, sizeof(whole.values));

    struct sample long_window = {70, {0, 0, 0, 1000, 0}, 300, true};
    assert_int_equal(minute_of(&long_window, 1).values[RECORDED_CPU_PERCENT], 1000);
}

static void a_joint_peak_adds_up_only_runs_that_overlapped(void **state)
{
    (void)state;
    static const struct {
        uint64_t started, ended;
        double peak_mb;
    } runs[] = {{11, 13, 100}, {13, 16, 70}, {15, 17, 50}, {1, 0, 7}};
    struct tally tally = {.to_ns = 20 * NS_PER_SECOND};
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        struct container member = {.running = !runs[i].ended,
                                   .started_ns = runs[i].started * NS_PER_SECOND,
                                   .ended_ns = runs[i].ended * NS_PER_SECOND};
        struct use use = {10 * NS_PER_SECOND, tally.to_ns, .cpu_ms = 500,
                          .memory_bytes = BYTES_PER_MB / 4,
                          .peak_bytes = runs[i].peak_mb * BYTES_PER_MB};
        tally_add(&tally, &use, use.from_ns, &member);
    }
    assert_memory_equal(tally_finish(&tally, 0).values, ((int64_t[]){0, 0, 250, 200, 127000}),
                        5 * sizeof(int64_t));
}

/* Both use a whole CPU. One started too late in the last window to have a row there. */
static void a_late_starter_does_not_stretch_the_row_of_its_job(void **state)
{
    (void)state;
    static const struct {
        uint64_t started_ms, row_ms;
        double cpu_ms;
    } runs[] = {{1000, 20000, 10000}, {19950, 10000, 10050}};
    for (size_t first = 0; first < 2; first++) {
        struct tally tally = {.to_ns = 30 * NS_PER_SECOND};
        for (size_t i = first; i < first + 2; i++) {
            struct container member = {.running = true,
                                       .started_ns = runs[i % 2].started_ms * NS_PER_MS};
            struct use use = {runs[i % 2].row_ms * NS_PER_MS, tally.to_ns,
                              .cpu_ms = runs[i % 2].cpu_ms};
            tally_add(&tally, &use, use.from_ns, &member);
        }
        struct sample row = tally_finish(&tally, 0);
        assert_int_equal(row.values[RECORDED_CPU_PERCENT], 2000);
        assert_int_equal(row.seconds, WINDOW);
    }
}

/* A server, and a member that serves nothing and ran for half of the window. */
static void a_jobs_row_sums_rates_and_has_the_worst_response_time(void **state)
{
    (void)state;
    struct tally tally = {.to_ns = 20 * NS_PER_SECOND};
    struct use server = {
        10 * NS_PER_SECOND, tally.to_ns, .response_ms = 7.5,
        .amounts = {250, 10 * BYTES_PER_MB, 0, [AMOUNT_STATE_MS + STATE_DISK] = 15000}};
    struct use batch = {
        10 * NS_PER_SECOND, tally.to_ns, .response_ms = UNMEASURED,
        .amounts = {0, 5 * BYTES_PER_MB, UNMEASURED, [AMOUNT_STATE_MS + STATE_DISK] = 5000}};
    tally_add(&tally, &server, server.from_ns, &(struct container){.running = true});
    tally_add(&tally, &batch, batch.from_ns, &(struct container){.ended_ns = 15 * NS_PER_SECOND});
    struct sample row = tally_finish(&tally, 0);
    assert_true(sample_value(&row, RECORDED_RESPONSE_TIME) == 7.5);
    assert_true(sample_value(&row, RECORDED_REQUESTS_PER_S) == 25);
    assert_true(sample_value(&row, RECORDED_READ_MB_S) == 1.5);
    assert_true(isnan(sample_value(&row, RECORDED_WRITE_MB_S)));
    assert_true(sample_value(&row, RECORDED_DISK_PERCENT) == 200);
    for (size_t i = 0; i < STATE_COUNT; i++) {
        const char *column = recorded_columns[RECORDED_RUNNING_PERCENT + i].name;
        assert_memory_equal(column, thread_state_names[i], strlen(thread_state_names[i]));
    }
}

static void a_long_poll_is_in_each_row_once(void **state)
{
    (void)state;
    struct meter meter = {0};
    struct use use;
    CLEANUP(profile_free) struct profile profile;
    profile_init(&profile, SUBJECT_CONTAINER);
    profile.blocked = (struct blocked_times){10000, {[STATE_POLLING] = 10000}};
    meter_read(&meter, NULL, NULL, false, &profile, 10 * NS_PER_SECOND, &use);
    assert_true(use.amounts[AMOUNT_STATE_MS + STATE_POLLING] == 10000);

    profile.blocked =
        (struct blocked_times){10000, {[STATE_NETWORK] = 4000}, {[STATE_NETWORK] = 14000}};
    meter_read(&meter, NULL, NULL, false, &profile, 20 * NS_PER_SECOND, &use);
    assert_true(use.amounts[AMOUNT_STATE_MS + STATE_POLLING] == 0);
    assert_true(use.amounts[AMOUNT_STATE_MS + STATE_NETWORK] == 4000);
}

static void a_busy_week_fits_in_a_message_with_all_its_rows(void **state)
{
    (void)state;
    CLEANUP(profile_free) struct profile profile;
    profile_init(&profile, SUBJECT_CONTAINER);
    profile.measured[TABLE_HISTORY] = true;
    for (int minute = 0; minute < 10400; minute++) {
        struct history_row *row = LIST_ADD(&profile.history);
        row->time = 2e9 + 60 * minute;
        for (size_t i = 0; i < RECORDED_COUNT; i++)
            row->values[i] = 123.4;
    }
    for (int result = -EMSGSIZE; result != 0;) {
        CLEANUP(buffer_free) struct buffer text = {0};
        json_auto_t *json = profile_to_json(&profile);
        result = codec_dump_within(json, CODEC_BYTES_MAX, &text);
        assert_true(result == 0 || profile_shorten(&profile));
    }
    assert_int_equal(profile.history.count, 10400);
    assert_true(profile.history.items[0].values[RECORDED_MEMORY_PEAK_MB] == 123.4);
    assert_true(profile.history.items[8000].values[RECORDED_IDLE_PERCENT] == 123.4);
}

static void a_name_that_is_taken_back_brings_no_rows_of_another(void **state)
{
    (void)state;
    struct tenures tenures;
    struct container container = {.name = "web", .cgroup.path = "/a"};
    char name[NAME_SIZE];
    tenures_start(&tenures, store_of(store_model), 0);
    tenures_note_row(&tenures, &container, 100, name);
    TEXT_COPY(container.name, "aside");
    tenures_note_name(&tenures, &container, 110);
    TEXT_COPY(container.name, "web");
    tenures_note_name(&tenures, &container, 290);
    tenures_stop(&tenures);

    tenures_start(&tenures, store_of(store_model), 295);
    tenures_note_row(&tenures, &container, 300, name);
    TEXT_COPY(container.name, "last");
    tenures_note_name(&tenures, &container, 310);
    CLEANUP(list_free) stretches history = {0};
    assert_int_equal(tenures_apply(&tenures, "last", 0, 400, &history), 0);
    assert_int_equal(history.count, 2);
    LIST_EACH(stretch, &history)
        assert_int_equal(stretch->from, stretch->until);
    tenures_stop(&tenures);
}

static void a_coarse_row_has_the_cpu_time_of_its_rows(void **state)
{
    (void)state;
    struct history_row fine[] = {{130, {1, 4, 30, 100, 90}, 10},
                                 {160, {1, 4, 30, 100, 30}, 10},
                                 {170, {2, 0, 10, 50, 40}, 10}};
    CLEANUP(list_free) history_rows coarse = {0};
    assert_int_equal(history_coarsen(&(history_rows){fine, COUNT_OF(fine), 0}, 40, &coarse), 0);
    const struct history_row expected[] = {{120, {1, 1, 30, 25, 90}}, {160, {2, 2, 20, 75, 40}}};
    assert_int_equal(coarse.count, 2);
    assert_memory_equal(coarse.items, expected, sizeof(expected));
}

int main(void)
{
    store_modules[1] = &history_module;
    store_settings.window_seconds = WINDOW;
    const struct CMUnitTest tests[] = {
        STORE_TEST(eight_days_become_seven_of_minutes_and_an_hour_of_windows),
        STORE_TEST(an_unwritten_journal_is_forgotten_once_it_is_archived),
        STORE_TEST(drafts_that_fill_the_spool_become_a_journal),
        STORE_TEST(no_row_stays_out_of_the_journal_for_a_minute),
        STORE_TEST(a_stopped_subject_leaves_memory_and_keeps_its_rows),
        cmocka_unit_test(a_minute_has_the_cpu_time_of_its_rows),
        cmocka_unit_test(a_joint_peak_adds_up_only_runs_that_overlapped),
        cmocka_unit_test(a_late_starter_does_not_stretch_the_row_of_its_job),
        cmocka_unit_test(a_jobs_row_sums_rates_and_has_the_worst_response_time),
        cmocka_unit_test(a_long_poll_is_in_each_row_once),
        cmocka_unit_test(a_busy_week_fits_in_a_message_with_all_its_rows),
        STORE_TEST(a_name_that_is_taken_back_brings_no_rows_of_another),
        cmocka_unit_test(a_coarse_row_has_the_cpu_time_of_its_rows),
        cmocka_unit_test(rows_are_compact_and_damaged_ones_end_the_reading),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
