/* The modules of the model, in the order in which they start and fill a profile. */
#pragma once

#include "profilefs/model/module.h"

extern const struct module *const all_modules[];
