/*
 * Most of a sample's cost is in reading cgroup files. Those of a container that the tracer shows to
 * be at rest say what they said before, so where there are many they are read in turns.
 */
#pragma once

#include "profilefs/model/module.h"

extern const struct module rest_module;

/*
 * As measure_fill, for a running container, and gives whether it is at rest. Only the thread that
 * ends windows calls.
 */
bool rest_measure(struct target *target, source_set sources, struct profile *profile);

/* From any thread: whether it was at its last sample, and that its next must read its cgroup. */
bool rest_is_resting(struct model *model, const struct container *container);
void rest_stir(struct model *model, uint32_t slot);
