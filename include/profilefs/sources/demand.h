/* What the module behind `whatif_cpus` offers to the one behind `sizing`. */
#pragma once

#include "profilefs/analysis/sizing.h"
#include "profilefs/model/module.h"

/*
 * For a later module, as it hears of CHANGE_SAMPLED or CHANGE_ENDING: sets what that window or the
 * end of that run needed of the CPUs, if it is known. The caller frees its `periods`.
 */
void demand_take_needs(struct model *model, const struct container *container,
                       struct window_needs *needs);
