/* A Kubernetes container's name is NAMESPACE_POD_CONTAINER, and no part can have an underscore. */
#pragma once

#include "profilefs/base/support.h"

struct pod_name {
    char namespace[NAME_SIZE], pod[NAME_SIZE]; /* "" for a part that the name does not have whole */
};
void pod_name_split(const char *name, struct pod_name *parts);

/*
 * A pattern has all three parts, and `*` in the last two. Its namespace is spelt out, because that
 * is the one part which whoever may make a pod cannot choose.
 */
bool pod_pattern_is_valid(const char *pattern);

/* False for a pattern that is not valid. `*` never stands for an underscore. */
bool pod_pattern_matches(const char *pattern, const char *name);
