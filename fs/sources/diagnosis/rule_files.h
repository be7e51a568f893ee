/* Finds the rule files. */
#pragma once

#include "profilefs/analysis/rules.h"

/* The built-in rules, changed by each *.ini in `folder` in the order of their names. */
int rules_load(const char *folder, bool must_exist, struct rules **rules, struct error *error);
