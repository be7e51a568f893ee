/* The rules, for a profile that the model did not make. */
#pragma once

#include "profilefs/analysis/rules.h"
#include "profilefs/model/model.h"

/* The name lasts until the modules stop. */
struct worst_finding diagnosis_worst(struct model *model, const struct profile *profile);
