/* Has the modules fill a profile. */
#pragma once

#include "profilefs/model/module.h"

/* `sources`, and all that they need. */
source_set measure_needs(struct model *model, enum subject_kind kind, source_set sources);

/* Sets the target's time to now, initializes `profile`, and fills it with just `sources`. */
void measure_fill(struct target *target, source_set sources, struct profile *profile);

/* Adds to a profile those of `sources`, and of all that they need, that are not yet `measured`. */
void measure_more(const struct target *target, source_set sources, source_set *measured,
                  struct profile *profile);

/* Relates a measured profile to others, applies the context's view, and then the rules. */
void measure_conclude(struct read_context *context, const struct subject *subject,
                      source_set sources, struct profile *profile);
void read_context_release(struct read_context *context);
