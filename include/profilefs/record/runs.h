/* What other modules may know of finished runs. */
#pragma once

#include "profilefs/model/module.h"

/*
 * Sets why a container's latest run ended, and its cgroup's CPU time by then, even if that has
 * gone. For a later module, as it hears of CHANGE_ENDED.
 */
void runs_set_reason(struct model *model, const struct container *container,
                     struct profile *profile);
