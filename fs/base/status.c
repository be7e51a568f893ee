/* The lines of /profile/status. */
#include "profilefs/base/status.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "profilefs/base/keep.h"

struct counters {
    _Atomic size_t count; /* stored last, so a killed worker leaves no half-made entry */
    struct {
        char key[48];
        uint64_t value;
    } items[128];
};

/* Like the log, they are one for the process, so that any layer can report. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static status_lines states;
static struct counters *counters;

static struct counters *kept_counters(void)
{
    static struct counters unkept;
    if (!counters)
        counters = keep_region("status", sizeof(*counters));
    if (!counters)
        counters = &unkept;
    return counters;
}

static struct status_line *state_line(const char *key)
{
    LIST_EACH(line, &states) {
        if (strcmp(line->key, key) == 0)
            return line;
    }
    struct status_line *line = LIST_ADD(&states);
    if (line)
        TEXT_COPY(line->key, key);
    return line;
}

void status_set(const char *key, const char *format, ...)
{
    LOCKED(&lock);
    struct status_line *line = state_line(key);
    if (!line)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line->value, sizeof(line->value), format, arguments);
    va_end(arguments);
}

void status_count(const char *key, uint64_t amount)
{
    LOCKED(&lock);
    struct counters *kept = kept_counters();
    size_t count = kept->count;
    for (size_t i = 0; i < count; i++) {
        if (strcmp(kept->items[i].key, key) == 0) {
            kept->items[i].value += amount;
            return;
        }
    }
    if (count == COUNT_OF(kept->items))
        return;
    TEXT_COPY(kept->items[count].key, key);
    kept->items[count].value = amount;
    kept->count = count + 1;
}

int status_list(status_lines *lines)
{
    LOCKED(&lock);
    const struct counters *kept = kept_counters();
    for (size_t i = 0; i < states.count + kept->count; i++) {
        struct status_line *line = LIST_ADD(lines);
        if (!line)
            return -ENOMEM;
        if (i < states.count) {
            *line = states.items[i];
            continue;
        }
        TEXT_COPY(line->key, kept->items[i - states.count].key);
        snprintf(line->value, sizeof(line->value), "%" PRIu64, kept->items[i - states.count].value);
    }
    return 0;
}
