#include "fs/record/events/event_filter.h"

#include <string.h>

#define BITS (8 * sizeof(struct event_filter))
#define BITS_A_KEY 3

static size_t bit_of(uint64_t hash, unsigned which)
{
    /* FNV's low bits hardly depend on a key's early bytes. */
    return (hash * 0x9e3779b97f4a7c15 >> (52 - 12 * which)) % BITS;
}

static void add_key(struct event_filter *filter, const char *key, size_t length)
{
    uint64_t hash = hash_bytes(key, length);
    for (unsigned i = 0; i < BITS_A_KEY; i++)
        filter->words[bit_of(hash, i) / 64] |= UINT64_C(1) << bit_of(hash, i) % 64;
}

static bool has_key(const struct event_filter *filter, const char *key)
{
    uint64_t hash = hash_bytes(key, strlen(key));
    for (unsigned i = 0; i < BITS_A_KEY; i++) {
        if (!(filter->words[bit_of(hash, i) / 64] >> bit_of(hash, i) % 64 & 1))
            return false;
    }
    return true;
}

void event_filter_add(struct event_filter *filter, const struct logged_event *event)
{
    add_key(filter, event->name, strlen(event->name));
    add_key(filter, event->job, strlen(event->job));
    const char *path = event->cgroup;
    for (size_t end = 1; end < SELECTED_PATH_SIZE && path[end - 1]; end++) {
        if (path[end] == '/' || !path[end])
            add_key(filter, path, end);
    }
}

bool event_filter_may_have(const struct event_filter *filter,
                           const struct event_selection *selection)
{
    if (selection->kind != SUBJECT_CONTAINER && selection->kind != SUBJECT_JOB)
        return true;
    return has_key(filter, selection->name) ||
           (*selection->cgroup && has_key(filter, selection->cgroup));
}
