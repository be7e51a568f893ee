/* A source is what must be read to know a figure or a table. A read collects only its file's. */
#pragma once

#include "profilefs/base/support.h"

enum source {
    SOURCE_NONE,
#define SOURCE(id, ...) SOURCE_##id,
#include "profilefs/schema/sources.def"
#undef SOURCE
    SOURCE_COUNT
};

struct source_info {
    const char *name;
    bool waits;          /* on a task, a disk or a timer, so the end of a run goes without it */
    bool costly;         /* too much work to do for each window */
    bool per_reader;     /* made for each reader from the rest, so never stored or sent */
    bool recorded;       /* measured for each window, and its figures kept for at/ */
    enum source covers;  /* another source, whose figures this one gives too */
    enum source instead; /* gives its figures without waiting, to rules and profile.json */
};
extern const struct source_info source_infos[SOURCE_COUNT];

/* All zeroes is empty. It grows with the list. */
typedef struct {
    uint64_t words[(SOURCE_COUNT + 63) / 64];
} source_set;

/* A list suits a static declaration, and a set anything else. */
#define SOURCE_LIST(...) ((const enum source[]){__VA_ARGS__, SOURCE_NONE})
#define SOURCES(...) sources_listed(SOURCE_LIST(__VA_ARGS__))
#define NO_SOURCES ((source_set){0})

/* Whether the set has any of these. */
#define WANTS(set, ...) (!sources_empty(sources_common(set, SOURCES(__VA_ARGS__))))

static inline void sources_add(source_set *set, enum source source)
{
    set->words[source / 64] |= (uint64_t)(source != SOURCE_NONE) << source % 64;
}

/* NULL is an empty list. */
static inline source_set sources_listed(const enum source *list)
{
    source_set set = {0};
    for (; list && *list; list++)
        sources_add(&set, *list);
    return set;
}

static inline source_set sources_union(source_set set, source_set other)
{
    for (size_t i = 0; i < COUNT_OF(set.words); i++)
        set.words[i] |= other.words[i];
    return set;
}

static inline source_set sources_without(source_set set, source_set other)
{
    for (size_t i = 0; i < COUNT_OF(set.words); i++)
        set.words[i] &= ~other.words[i];
    return set;
}

static inline source_set sources_common(source_set set, source_set other)
{
    return sources_without(set, sources_without(set, other));
}

static inline bool sources_empty(source_set set)
{
    uint64_t any = 0;
    for (size_t i = 0; i < COUNT_OF(set.words); i++)
        any |= set.words[i];
    return !any;
}

source_set sources_all(void);
source_set sources_recorded(void);

/* The set, and the sources that its members cover. */
source_set sources_covered(source_set set);

/* The set, with each member replaced by its `instead` if it has one. */
source_set sources_at_once(source_set set);

/* SOURCE_NONE for an unknown name, or for NULL. */
enum source source_named(const char *name);
