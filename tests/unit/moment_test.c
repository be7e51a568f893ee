/* The names of times in at/. */
#include <time.h>

#include "profilefs/base/moment.h"
#include "tests/unit/checks.h"

/* Berlin's. In 2026 its clocks skip an hour at SPRING, and repeat one at AUTUMN. */
#define ZONE "CET-1CEST,M3.5.0,M10.5.0/3"
#define SPRING 1774746000
#define AUTUMN 1792890000
#define JULY 1783000800 /* 2026-07-02T14:00:00Z */

static int64_t ms_of(const char *text, int64_t now)
{
    struct moment moment;
    return moment_parse(text, now * 1000, &moment) ?: moment.ms;
}

TEST(each_form_names_its_time)
{
    static const char *const names[] = {"2026-07-02T12:00:00Z",
                                        "2026-07-02t12:00:00z",
                                        "2026-07-02T17:45:00+05:45",
                                        "2026-07-02T08:00-0400",
                                        "2026-07-02 14:00",
                                        "2026-07-02T14:00:00.000",
                                        "14:00",
                                        "14:00:00",
                                        "12:00Z",
                                        "@1782993600"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        assert_int_equal(ms_of(names[i], JULY), (JULY - 7200) * 1000LL);
    assert_int_equal(ms_of("3:00", JULY), (JULY - 13 * 3600) * 1000LL);
    assert_int_equal(ms_of("16:00", JULY), JULY * 1000LL);
    assert_int_equal(ms_of("16:01", JULY), (JULY - 86340) * 1000LL);
    assert_int_equal(ms_of("@5.2509", JULY), 5250);
    assert_int_equal(ms_of("10m-ago", JULY), 600000);
    assert_int_equal(ms_of("1d2h30min5s-ago", JULY), 95405000);
    assert_int_equal(ms_of("1.5h-ago", JULY), 5400000);
}

TEST(anything_else_names_none)
{
    static const char *const names[] = {"",
                                        "now",
                                        "3",
                                        "3:5",
                                        "24:00",
                                        "03:60",
                                        "03:00:60",
                                        "03:00:5",
                                        "03:00pm",
                                        "03:00+",
                                        " 03:00",
                                        "@",
                                        "@-1",
                                        "@1e9",
                                        "@1783000801",
                                        "-ago",
                                        "m-ago",
                                        "10-ago",
                                        "10ms-ago",
                                        "-1m-ago",
                                        "10m",
                                        "10m-ago-ago",
                                        "99999999999999999999d-ago",
                                        "999999999999d-ago",
                                        "2026-07-02",
                                        "2026-07-02T",
                                        "2026-02-30T03:00",
                                        "2026-13-01T03:00",
                                        "2026-07-02T16:01",
                                        "1969-12-31T00:00Z"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (ms_of(names[i], JULY) != -ENOENT)
            fail_msg("\"%s\" was taken", names[i]);
    }
}

TEST(daylight_saving_never_gives_another_hour)
{
    assert_int_equal(ms_of("2026-03-29T02:30", JULY), -ENOENT);
    assert_int_equal(ms_of("2026-03-29T03:00", JULY), SPRING * 1000LL);
    assert_int_equal(ms_of("02:30", SPRING + 3600), (SPRING + 1800 - 86400) * 1000LL);

    assert_int_equal(ms_of("2026-10-25T02:30", AUTUMN), (AUTUMN - 1800) * 1000LL);
    assert_int_equal(ms_of("2026-10-25T02:30", AUTUMN + 3600), -ENOENT);
    assert_int_equal(ms_of("2026-10-25T02:30+02:00", AUTUMN + 3600), (AUTUMN - 1800) * 1000LL);
    assert_int_equal(ms_of("02:30", AUTUMN), (AUTUMN - 1800) * 1000LL);
    assert_int_equal(ms_of("02:30", AUTUMN + 3600), (AUTUMN + 1800) * 1000LL);
}

TEST(what_the_clock_showed_names_that_time_unless_it_showed_it_twice)
{
    srand48(15);
    for (int i = 0; i < 2000; i++) {
        time_t when = (i % 2 ? SPRING : AUTUMN) + lrand48() % 200000 - 100000;
        struct tm parts;
        char dated[32], latest[16];
        strftime(dated, sizeof(dated), "%FT%T", localtime_r(&when, &parts));
        strftime(latest, sizeof(latest), "%T", &parts);
        bool twice = when >= AUTUMN - 3600 && when < AUTUMN + 3600;
        assert_int_equal(ms_of(dated, AUTUMN + 200000), twice ? -ENOENT : when * 1000);
        assert_int_equal(ms_of(latest, when + lrand48() % 3600), when * 1000);
    }
}

int main(void)
{
    setenv("TZ", ZONE, true);
    tzset();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_form_names_its_time),
        cmocka_unit_test(anything_else_names_none),
        cmocka_unit_test(daylight_saving_never_gives_another_hour),
        cmocka_unit_test(what_the_clock_showed_names_that_time_unless_it_showed_it_twice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
