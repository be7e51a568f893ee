#include "profilefs/base/moment.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#define DAY_SECONDS 86400
#define DIGITS_MAX 12
#define NO_ZONE INT64_MAX

/* A fraction, if there is one, in thousandths. */
static int64_t scan_fraction(const char **text)
{
    int64_t thousandths = 0;
    if (**text != '.' || !isdigit((unsigned char)(*text)[1]))
        return 0;
    for (int64_t unit = 100; isdigit((unsigned char)*++*text); unit /= 10)
        thousandths += unit * (**text - '0');
    return thousandths;
}

/* In thousandths, or negative. */
static int64_t scan_decimal(const char **text)
{
    size_t digits = strspn(*text, "0123456789");
    if (digits == 0 || digits > DIGITS_MAX)
        return -1;
    int64_t whole = strtoll(*text, NULL, 10);
    *text += digits;
    return 1000 * whole + scan_fraction(text);
}

/* Such as 1h30m-ago. Negative for anything else. */
static int64_t parse_ago(const char *text)
{
    static const struct {
        const char *name;
        int seconds;
    } units[] = {{"s", 1}, {"min", 60}, {"m", 60}, {"h", 3600}, {"d", DAY_SECONDS}};
    double ms = 0;
    do {
        int64_t amount = scan_decimal(&text);
        size_t unit = 0;
        while (unit < COUNT_OF(units) &&
               strncmp(text, units[unit].name, strlen(units[unit].name)) != 0)
            unit++;
        if (amount < 0 || unit == COUNT_OF(units))
            return -1;
        text += strlen(units[unit].name);
        ms += (double)amount * units[unit].seconds;
    } while (strcmp(text, "-ago") != 0);
    return ms < 0x1p50 ? (int64_t)ms : -1;
}

struct time_of_day {
    int64_t ms, zone_seconds;
};

static bool parse_time_of_day(const char *text, struct time_of_day *time)
{
    struct tm parts = {0};
    const char *rest = isdigit((unsigned char)*text) ? strptime(text, "%H:%M", &parts) : NULL;
    /* 3:5 may be meant as 03:05 or as 03:50. */
    if (!rest || rest[-3] != ':' || !isdigit((unsigned char)rest[-2]))
        return false;
    int64_t ms = 0;
    if (*rest == ':') {
        const char *first = ++rest;
        if ((ms = scan_decimal(&rest)) < 0 || ms >= 60000 || strspn(first, "0123456789") != 2)
            return false;
    }
    *time =
        (struct time_of_day){ms + 60000 * (int64_t)(60 * parts.tm_hour + parts.tm_min), NO_ZONE};
    if (!*rest)
        return true;
    rest = strptime(strcmp(rest, "z") == 0 ? "Z" : rest, "%z", &parts);
    time->zone_seconds = parts.tm_gmtoff;
    return rest && !*rest;
}

static int64_t zone_at(time_t when)
{
    struct tm parts;
    return localtime_r(&when, &parts) ? parts.tm_gmtoff : 0;
}

/* When the clock showed that time on the day that begins at `midnight` in UTC: up to twice. */
static size_t find_instants(time_t midnight, const struct time_of_day *time, int64_t ms[static 2])
{
    if (time->zone_seconds != NO_ZONE) {
        ms[0] = (midnight - time->zone_seconds) * 1000 + time->ms;
        return 1;
    }
    time_t shown = midnight + time->ms / 1000;
    int64_t before = zone_at(shown - DAY_SECONDS), after = zone_at(shown + DAY_SECONDS);
    size_t count = 0;
    if (zone_at(shown - before) == before)
        ms[count++] = (midnight - before) * 1000 + time->ms;
    if (after != before && zone_at(shown - after) == after)
        ms[count++] = (midnight - after) * 1000 + time->ms;
    return count;
}

static struct moment parse_latest(const char *text, int64_t now_ms)
{
    struct time_of_day time;
    struct moment moment = {MOMENT_LATEST, -1, INT64_MAX};
    int64_t instants[2];
    if (!parse_time_of_day(text, &time))
        return moment;
    time_t today = now_ms / 1000 / DAY_SECONDS * DAY_SECONDS;
    for (time_t day = -3; day <= 3; day++) {
        for (size_t i = find_instants(today + day * DAY_SECONDS, &time, instants); i-- > 0;) {
            if (instants[i] <= now_ms)
                moment.ms = MAX(moment.ms, instants[i]);
            else
                moment.next_ms = MIN(moment.next_ms, instants[i]);
        }
    }
    return moment;
}

static int64_t parse_dated(const char *text, int64_t now_ms)
{
    if (*text == '@') {
        text++;
        int64_t ms = scan_decimal(&text);
        return *text ? -1 : ms;
    }
    struct tm parts = {0};
    struct time_of_day time;
    const char *rest = strptime(text, "%Y-%m-%d", &parts);
    int day = parts.tm_mday;
    if (!rest || !*rest || !strchr("Tt ", *rest) || !parse_time_of_day(rest + 1, &time))
        return -1;
    int64_t instants[2];
    size_t count = find_instants(timegm(&parts), &time, instants);
    if (count == 2 && instants[1] > now_ms)
        count = 1;
    return count == 1 && parts.tm_mday == day ? instants[0] : -1;
}

int moment_parse(const char *text, int64_t now_ms, struct moment *moment)
{
    tzset();
    *moment = (struct moment){MOMENT_AGO, parse_ago(text), 0};
    if (moment->ms < 0)
        *moment = parse_latest(text, now_ms);
    if (moment->ms < 0)
        *moment = (struct moment){MOMENT_DATED, parse_dated(text, now_ms), 0};
    return moment->ms < 0 || moment->ms > now_ms ? -ENOENT : 0;
}
