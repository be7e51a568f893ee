/* Sums of processes by command. No I/O. */
#pragma once

#include "profilefs/schema/profile.h"

#define MANY_USERS ((uid_t)-1)

/* Adds a row to a sum, which belongs to MANY_USERS if their users differ. */
void command_add(struct command_row *sum, const struct command_row *row);

/*
 * Folds the rows of one command, and with `by_user` of one user too, and sorts them by CPU time.
 * All beyond `most` rows go in a last one, REST_NAME.
 */
void commands_fold(command_rows *rows, bool by_user, size_t most);

/* Adds one profile's to another's, whose rows then number no more than `most`. */
int commands_merge(const struct profile *from, size_t most, struct profile *to);
