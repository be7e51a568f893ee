/* The times of at/. From any thread that may wait. */
#pragma once

#include "profilefs/model/model.h"

/* This node at the time that a name stands for. -ENOENT unless some node may have recorded it. */
int past_find(struct model *model, const char *name, struct subject *node);
