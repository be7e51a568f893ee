/*
 * What is recorded of a profile, in a few bytes: how it differs from an earlier one, its base.
 * Numbers keep the decimals that their files show. profilefs-store(5) has the format.
 */
#pragma once

#include "profilefs/base/bytes.h"
#include "profilefs/schema/layout.h"

/* `base` is optional, and must be as profile_unpack gave it. */
void profile_pack(const struct profile *profile, const struct profile *base, struct buffer *bytes);

/* Adds to a profile fresh from profile_init, which is to be freed whatever the result. */
int profile_unpack(const struct layout *layout, struct byte_reader bytes,
                   const struct profile *base, struct profile *profile);
