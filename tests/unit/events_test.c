/* The log of events in a real store, and how findings become events. */
#include "fs/record/store/clock.h"
#include "tests/unit/checks.h"

#include "fs/record/events/episodes.h"
#include "fs/record/events/log.h"
#include "temporary_store.h"

static struct event_log the_log;
static const struct event_selection everything = {.kind = SUBJECT_NODE};

static void open_log(void)
{
    the_log = (struct event_log){0};
    assert_int_equal(log_open(&the_log, store_of(store_model), NULL, NULL), 0);
}

static void reopen_log(void)
{
    log_close(&the_log);
    assert_int_equal(restart_store(), 0);
    open_log();
}

/* Its message is `count`, and its name tells its payer. */
static void add(uid_t payer, unsigned count, const char *cgroup)
{
    char name[16], message[16];
    (void)snprintf(name, sizeof(name), "c%u", payer);
    (void)snprintf(message, sizeof(message), "%u", count);
    struct logged_event event = {
        .owner = payer, .name = name, .job = "", .cgroup = cgroup, .message = message};
    assert_int_equal(log_add(&the_log, payer, &event), 0);
}

typedef LIST_OF(unsigned) counts;

static void gather(const struct event_selection *selection, uint64_t *cursor, counts *found)
{
    CLEANUP(buffer_free) struct buffer events = {0};
    assert_int_equal(log_gather(&the_log, selection, NULL, cursor, &events), 0);
    struct slice rest = slice_of_buffer(&events);
    for (struct logged_event event; event_take(&rest, &event);)
        LIST_APPEND(found, (unsigned)strtoul(event.message, NULL, 10));
    assert_int_equal(rest.length, 0);
}

TEST(a_range_has_the_latest_events_before_its_end_and_few_others)
{
    enum {
        EVENTS = 6000,
        UNTIL = 5000,
        LATEST = 700
    };
    open_log();
    double first = store_clock(the_log.store)->time_at_boot + (double)boot_ns() / NS_PER_SECOND;
    double skew = (double)store_clock_skew(store_clock(the_log.store));
    for (unsigned count = 0; count < EVENTS; count++) {
        char message[16];
        (void)snprintf(message, sizeof(message), "%u", count);
        struct logged_event event = {.time = floor(first) + skew + (count >= UNTIL),
                                     .name = "c",
                                     .job = "",
                                     .cgroup = "/c",
                                     .message = message};
        assert_int_equal(log_add(&the_log, count % 3, &event), 0);
    }
    reopen_log();

    CLEANUP(buffer_free) struct buffer events = {0};
    struct event_range range = {first - 1, floor(first) + 0.5, LATEST};
    assert_int_equal(log_gather(&the_log, &everything, &range, &(uint64_t){0}, &events), 0);
    CLEANUP(list_free) counts found = {0};
    struct slice rest = slice_of_buffer(&events);
    for (struct logged_event event; event_take(&rest, &event);)
        LIST_APPEND(&found, (unsigned)strtoul(event.message, NULL, 10));
    assert_in_range(found.count, LATEST, UNTIL / 2);
    for (unsigned i = 1; i <= LATEST; i++)
        assert_int_equal(found.items[found.count - i], UNTIL - i);
    log_close(&the_log);
}

TEST(readers_at_any_pace_get_each_event_once_and_in_order)
{
    enum {
        EVENTS = 4000
    };
    struct {
        struct event_selection selection;
        unsigned one_in;
        uint64_t cursor;
        counts found;
    } readers[] = {{everything, .one_in = 3},
                   {everything, .one_in = 900},
                   {{SUBJECT_CONTAINER, 2, "c2", ""}, .one_in = 40},
                   {{SUBJECT_CONTAINER, 2, "c2", ""}, .one_in = 1500}};
    CLEANUP(list_free) counts of_two = {0};
    unsigned seed = 15;
    open_log();
    for (unsigned count = 0; count < EVENTS; count++) {
        uid_t payer = (uid_t)(rand_r(&seed) % 4 ? rand_r(&seed) % 3 : rand_r(&seed) % 200);
        add(payer, count, "/c");
        if (payer == 2)
            LIST_APPEND(&of_two, count);
        if (count % 1300 == 1299)
            reopen_log();
        for (size_t i = 0; i < COUNT_OF(readers); i++) {
            if ((unsigned)rand_r(&seed) % readers[i].one_in && count < EVENTS - 1)
                continue;
            if (log_peek(&the_log, &readers[i].selection, &readers[i].cursor) != NEWS_NONE)
                gather(&readers[i].selection, &readers[i].cursor, &readers[i].found);
        }
    }
    for (size_t i = 0; i < COUNT_OF(readers); i++) {
        bool all = readers[i].selection.kind == SUBJECT_NODE;
        assert_int_equal(readers[i].found.count, all ? EVENTS : of_two.count);
        for (size_t place = 0; place < readers[i].found.count; place++)
            assert_int_equal(readers[i].found.items[place], all ? place : of_two.items[place]);
        LIST_FREE(&readers[i].found);
    }
    log_close(&the_log);
}

static counts events_of(uid_t payer)
{
    struct event_selection selection = {.kind = SUBJECT_CONTAINER, .owner = payer};
    (void)snprintf(selection.name, sizeof(selection.name), "c%u", payer);
    counts found = {0};
    gather(&selection, &(uint64_t){0}, &found);
    return found;
}

TEST(a_flood_pushes_out_only_its_own_oldest)
{
    static char long_path[PATH_MAX];
    memset(long_path, '/', sizeof(long_path) - 1); /* so that each event takes a chunk */
    open_log();
    for (unsigned count = 0; count < 10; count++) {
        add(0, count, long_path);
        add(1, count, long_path);
    }
    for (unsigned count = 0; count < CHUNKS_MAX + 100; count++) {
        add(2, count, long_path);
        if (count % 1024 == 0)
            assert_int_equal(store_sync(store_of(store_model), COLLECTION_EVENTS, 60000), 0);
    }
    reopen_log();
    CLEANUP(list_free) counts roots = events_of(0);
    CLEANUP(list_free) counts quiet = events_of(1);
    CLEANUP(list_free) counts flood = events_of(2);
    assert_int_equal(roots.count, 10);
    assert_int_equal(quiet.count, 10);
    assert_int_equal(flood.count, CHUNKS_MAX - 20);
    assert_int_equal(flood.items[flood.count - 1], CHUNKS_MAX + 99);
    log_close(&the_log);
}

static bool selects(uid_t owner, const char *name, const char *cgroup, uid_t its_owner)
{
    struct event_selection web = {SUBJECT_CONTAINER, owner, "web", "/a/web"};
    struct logged_event event = {.owner = its_owner, .name = name, .job = "", .cgroup = cgroup};
    struct event_filter filter = {0};
    assert_false(event_filter_may_have(&filter, &web));
    event_filter_add(&filter, &event);
    bool selected = event_is_selected(&web, &event);
    assert_true(!selected || event_filter_may_have(&filter, &web));
    return selected;
}

TEST(a_container_has_its_name_its_cgroup_and_what_is_inside)
{
    assert_true(selects(0, "web", "/elsewhere", 0));
    assert_true(selects(0, "0123456789ab", "/a/web", 0));
    assert_true(selects(0, "inner", "/a/web/inner", 1000));
    assert_false(selects(0, "web2", "/a/web2", 0));
    assert_false(selects(0, "web", "", 0)); /* a node of that name */
    assert_false(selects(0, "web", "/a/web", 1000));
    assert_false(selects(1000, "inner", "/a/web/inner", 1001));
}

/*
 * Each character is a review: '.' for no finding, or its severity in tenths, with 'X' for 1. In the
 * result 'F' is a finding and 'C' a clearing.
 */
static const char *told_of(const char *reviews)
{
    static char told[128];
    CLEANUP(list_free) episode_list all = {0};
    size_t at = 0;
    for (; reviews[at]; at++) {
        struct rule_episodes *rule = episodes_of_rule(&all, "rule");
        struct finding_row finding = {.severity =
                                          reviews[at] == 'X' ? 1 : (reviews[at] - '0') / 10.0,
                                      .audiences = AUDIENCE_EVERYONE};
        unsigned news = reviews[at] == '.' ? 0 : episodes_see(rule, &finding);
        episodes_note_told(rule, news, finding.severity);
        told[at] = (char)(episodes_end_review(rule, false) ? 'C' : news ? 'F' : '.');
        episodes_tidy(&all);
    }
    told[at] = '\0';
    return told;
}

TEST(a_finding_is_told_once_however_it_hovers)
{
    assert_string_equal(told_of("888......."), "F.......C.");
    assert_string_equal(told_of("3889......"), ".F.......C");
    assert_string_equal(told_of("1........."), "..........");
    assert_string_equal(told_of("1.1..1.1......"), "..F..........C");
    assert_string_equal(told_of("54545454......"), "F............C");
}

TEST(a_mild_finding_is_told_again_when_it_grows_severe)
{
    assert_string_equal(told_of("2227722777"), ".F..F.....");
    assert_string_equal(told_of("22X2X"), ".FF..");
}

TEST(a_finding_that_came_back_must_stay_away_for_longer)
{
    assert_string_equal(told_of("8.....8.........8.................."),
                        "F.................................C");
    assert_string_equal(told_of("8........8........8........8"), "F.....C..F..................");
}

TEST(each_audience_has_its_own_episode)
{
    struct rule_episodes rule = {0};
    struct finding_row for_root = {.severity = 0.8, .audiences = AUDIENCE_ROOT};
    struct finding_row for_all = {.severity = 0.8, .audiences = AUDIENCE_EVERYONE};
    episodes_note_told(&rule, episodes_see(&rule, &for_root), 0.8);
    assert_int_equal(episodes_end_review(&rule, false), 0);
    unsigned others = episodes_see(&rule, &for_all), cleared = 0;
    assert_int_equal(others, AUDIENCE_EVERYONE & ~AUDIENCE_ROOT);
    episodes_note_told(&rule, others, 0.8);
    for (unsigned review = 0; review <= SHORTEST_HOLD; review++) {
        assert_int_equal(episodes_see(&rule, &for_root), 0);
        cleared |= episodes_end_review(&rule, false);
    }
    assert_int_equal(cleared, others);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(readers_at_any_pace_get_each_event_once_and_in_order),
        STORE_TEST(a_range_has_the_latest_events_before_its_end_and_few_others),
        STORE_TEST(a_flood_pushes_out_only_its_own_oldest),
        cmocka_unit_test(a_container_has_its_name_its_cgroup_and_what_is_inside),
        cmocka_unit_test(a_finding_is_told_once_however_it_hovers),
        cmocka_unit_test(a_mild_finding_is_told_again_when_it_grows_severe),
        cmocka_unit_test(a_finding_that_came_back_must_stay_away_for_longer),
        cmocka_unit_test(each_audience_has_its_own_episode),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
