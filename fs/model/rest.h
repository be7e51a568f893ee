/*
 * Most of a sample's cost is in reading cgroup files. Those of a container that the tracer shows to
 * be at rest say what they said before, so where there are many they are read in turns.
 */
#pragma once

#include "profilefs/model/module.h"

extern const struct module rest_module;

/* As measure_fill, for a running container. Only the thread that ends windows calls. */
void rest_measure(struct target *target, source_set sources, struct profile *profile);
