/* The advice of `sizing`, as a subject's runtime takes it. */
#pragma once

#include "profilefs/schema/profile.h"

/* Appends whole lines that need no escaping; none if there is no advice. */
void put_advice(const struct profile *profile, struct buffer *out);
