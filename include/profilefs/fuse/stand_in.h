/* A reader who is not there, for making messages before anyone asks. */
#pragma once

#include "profilefs/model/audience.h"

/*
 * The view of AUDIENCE_HOST, AUDIENCE_INSIDE or AUDIENCE_STRICT on a local container, or with NULL
 * on the node. Only the second depends on which container. One to free, or NULL.
 */
struct view *stand_in_view(struct model *model, enum audience audience, const char *container);
