#pragma once

#include "profilefs/schema/profile.h"

/* For people: how long a run would take with a few other numbers of CPUs. Nothing if unknown. */
void draw_cpu_choices(const struct profile *profile, struct buffer *out);
