/* Makes file names from untrusted text. Users script against the results, so they never change. */
#pragma once

#include "profilefs/base/support.h"

/*
 * Writes controls, spaces, backslashes, slashes and whatever is not UTF-8 as \xHH, like the dots of
 * "." and "..", and appends `suffix`. What would be too long is cut, and ends in a hash.
 */
void name_from_text(const char *text, const char *suffix, char name[NAME_SIZE]);

/* The name of one who lost `wanted` to another: that, `@`, and a hash of `path` and `attempt`. */
void name_after_clash(const char *wanted, const char *path, unsigned attempt, char name[NAME_SIZE]);
