/*
 * A snapshot of one subject, the same whether it is live, finished, remote or merged. Whatever was
 * not asked for, or cannot be measured, is UNMEASURED, NULL, or false in `measured`. Text is raw
 * and untrusted, and the writers escape it; only container, job and node names come ready, as the
 * file names that they are (with \xHH for control bytes, spaces, backslashes and slashes).
 */
#pragma once

#include "profilefs/schema/tables.h"
#include "profilefs/schema/thread_state.h"

#define HOST_NEIGHBOR "(host)"
#define HIDDEN_NAME "(other)"
#define PEER_RULE "slow_peer" /* the finding that the file of that name explains */

extern const char *const thread_state_names[STATE_COUNT];

struct blocked_times {
    double window_ms; /* the span of recent_ms */
    double recent_ms[STATE_COUNT];
    double total_ms[STATE_COUNT];
};

/* Tables are in the order in which they are shown. */
struct profile {
    enum subject_kind kind;
    bool measured[TABLE_COUNT]; /* an empty table may be */
    bool counters_cut;          /* it had counters, for which a message or record had no room */
    bool found_nothing; /* the rules have passed it as it stands, and need not be applied again */
    struct figures figures;
    char *texts[TEXT_COUNT];

    struct histogram recent_waits, total_waits; /* TABLE_WAITS */
    struct blocked_times blocked;
#define TABLE(id, member, row, ...) row##_rows member;
#include "profilefs/schema/all.def"
};

void profile_init(struct profile *profile, enum subject_kind kind);

/* Leaves it as profile_init does. Also accepts one that is all zeroes. */
void profile_free(struct profile *profile);

/* `copy` needs no setting up, and is to be freed whatever the result. */
int profile_copy(const struct profile *profile, struct profile *copy);

/* Copies `value`; NULL or "" leaves the text out. */
void profile_set_text(struct profile *profile, enum text text, const char *value);

/* The list of a table that is not fixed. Like strchr, it serves for a const profile too. */
static inline struct rows *profile_rows(const struct profile *profile, const struct table *table)
{
    return (struct rows *)((char *)profile + table->offset);
}

/* Empties a table, and makes it unmeasured. */
void profile_clear_table(struct profile *profile, const struct table *table);

/*
 * For a profile that is too large to encode. The first marks the next tables to go as unmeasured.
 * The second takes a quarter of the rows of those that are CUT_FIRST, for as long as it can, before
 * it does the same. Neither frees anything. Both give false if nothing is left to cut.
 */
bool profile_omit_tables(struct profile *profile);
bool profile_shorten(struct profile *profile);

/* Sets `latency` and the counts and quantiles of latency_stat from the two histograms. */
void profile_summarize_waits(struct profile *profile);

/* NAN where it is not known. */
double timer_quantile_ms(const struct counter_row *timer, double quantile);

/* Whether it is a record from at/. */
static inline bool profile_is_past(const struct profile *profile)
{
    return !isnan(profile->figures.of[FIGURE_TIME]);
}

/* Whether `state` in its `info` is this. */
bool profile_in_state(const struct profile *profile, const char *state);
