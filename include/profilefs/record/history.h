/* History for subjects that the model does not sample itself, such as jobs. From any thread. */
#pragma once

#include "profilefs/model/model.h"

/* A container's history belongs to its name and owner; a finished run shares it. */
struct history_key {
    enum subject_kind kind;
    const char *name;
    uid_t owner;
};

/* Adds a row for now. Call it once a window; it never waits for the disk. */
void history_append(struct model *model, const struct history_key *key,
                    const struct figures *figures);

/*
 * Sets the profile's history, if `sources` asks for it, to the rows between two points in time
 * (seconds since 1970; 0 and INFINITY for all).
 */
void history_fill(struct model *model, const struct history_key *key, source_set sources,
                  double from, double until, struct profile *profile);
