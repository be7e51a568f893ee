/* A past diagnosis is not made again. It was recorded for every audience. */
#pragma once

#include "profilefs/model/model.h"

/* Leaves the findings that are for this reader, worst first, and what it may see of `slow_peer`. */
void recorded_choose(const struct view *view, const struct subject *subject,
                     struct profile *profile);
