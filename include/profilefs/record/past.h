/* The times of at/. From any thread that may wait. */
#pragma once

#include "profilefs/model/model.h"

/* This node at the time that a name stands for. -ENOENT unless some node may have recorded it. */
int past_find(struct model *model, const char *name, struct subject *node);

/* How much `history` and how many events a moment has before it. */
#define PAST_PLOT_SECONDS 86400.0

/* By how many whole seconds the wall clock was ahead of the store's, at a local subject's time. */
int past_skew(struct model *model, const struct subject *subject, double *skew);
