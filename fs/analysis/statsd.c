/* The StatsD line protocol. */
#include "profilefs/analysis/statsd.h"

#include <string.h>

#define LOWEST_RATE 1e-9

/* strtod alone would also take spaces, hexadecimal, "inf" and "nan". */
static int parse_number(const char *text, double *number)
{
    if (!*text || text[strspn(text, "0123456789+-.eE")])
        return -EINVAL;
    char *end;
    *number = strtod(text, &end);
    return *end || !isfinite(*number) ? -EINVAL : 0;
}

static int parse_kind(const char *type, enum counter_kind *kind)
{
    static const struct {
        const char *type;
        enum counter_kind kind;
    } types[] = {
        {"c", COUNTER_TOTAL}, {"g", COUNTER_GAUGE}, {"ms", COUNTER_TIMER},
        {"h", COUNTER_TIMER}, {"d", COUNTER_TIMER},
    };
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (strcmp(type, types[i].type) == 0) {
            *kind = types[i].kind;
            return 0;
        }
    }
    return -EINVAL;
}

/* Tags, a timestamp, a container ID, and other fields of the form KEY:VALUE. */
static bool is_annotation(const char *field)
{
    size_t key_length = strspn(field, "abcdefghijklmnopqrstuvwxyz");
    if (field[0] == 'T')
        return field[1] && !field[1 + strspn(field + 1, "0123456789")];
    return field[0] == '#' || (key_length > 0 && field[key_length] == ':');
}

static int parse_options(char *fields, struct statsd_sample *sample)
{
    bool rated = false;
    sample->weight = 1;
    for (const char *field; (field = strsep(&fields, "|"));) {
        if (is_annotation(field))
            continue;
        double rate;
        if (field[0] != '@' || rated || parse_number(field + 1, &rate) < 0 || rate < LOWEST_RATE ||
            rate > 1)
            return -EINVAL;
        sample->weight = 1 / rate;
        rated = true;
    }
    return 0;
}

static int parse_line(char *line, statsd_visitor *visit, void *context)
{
    struct statsd_sample sample;
    char *values = strsep(&line, "|");
    const char *type = strsep(&line, "|");
    const char *name = strsep(&values, ":");
    if (!type || !values || !*name || strlen(name) >= sizeof(sample.name) ||
        parse_kind(type, &sample.kind) < 0 || parse_options(line, &sample) < 0)
        return -EINVAL;
    TEXT_COPY(sample.name, name);

    for (const char *value; (value = strsep(&values, ":"));) {
        if (parse_number(value, &sample.value) < 0 ||
            (sample.kind == COUNTER_TIMER && sample.value < 0))
            return -EINVAL;
        sample.relative = sample.kind == COUNTER_GAUGE && (*value == '+' || *value == '-');
        int result = visit(&sample, context);
        if (result != 0)
            return result;
    }
    return 0;
}

int statsd_parse(const char *lines, size_t length, statsd_visitor *visit, void *context)
{
    for (size_t at = 0; at < length;) {
        const char *start = lines + at;
        const char *newline = memchr(start, '\n', length - at);
        size_t size = newline ? (size_t)(newline - start) : length - at;
        at += size + 1;
        if (size > 0 && start[size - 1] == '\r')
            size--;
        if (size > STATSD_LINE_MAX || memchr(start, '\0', size))
            return -EINVAL;

        char line[STATSD_LINE_MAX + 1];
        memcpy(line, start, size);
        line[size] = '\0';
        int result = size > 0 ? parse_line(line, visit, context) : 0;
        if (result != 0)
            return result;
    }
    return 0;
}
