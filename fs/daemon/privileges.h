/* What root's daemon gives up once it has mounted. */
#pragma once

#include "profilefs/base/settings.h"

/* For this process, its children and whatever it executes. Does nothing for other users. */
int privileges_drop(const struct settings *settings, struct error *error);
