/* The times of at/. From any thread that may wait; the first two from the one that reviews. */
#pragma once

#include "profilefs/model/module.h"

/* Before the subjects of a review. Gives whether past_repeat may serve in it. */
bool past_begin_review(struct model *model, const struct review *review);

/*
 * For a container that is still at rest, in place of reviewing it: its record of this minute's
 * first window is to answer for this one too. False if it has had a finding, or stirred, since
 * then.
 */
bool past_repeat(struct model *model, const struct container *container,
                 const struct review *review);

/* What that is likely to give for the window that ends then. */
bool past_may_repeat(struct model *model, const struct container *container, uint64_t to_ns);

/* This node at the time that a name stands for. -ENOENT unless some node may have recorded it. */
int past_find(struct model *model, const char *name, struct subject *node);

/* How much `history` and how many events a moment has before it. */
#define PAST_PLOT_SECONDS 86400.0

/* By how many whole seconds the wall clock was ahead of the store's, at a local subject's time. */
int past_skew(struct model *model, const struct subject *subject, double *skew);
