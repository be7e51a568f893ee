/* Keeps the account of a share of this node. */
#pragma once

#include "fs/jobs/share.h"
#include "profilefs/model/container.h"

/* What a member must have been measured for. */
source_set account_sources(void);

/* Takes in a member whose digest has just been renewed. */
void share_account_member(struct model *model, struct share *share, struct share_member *member,
                          const struct container *container);

/* Sums the members up, as of the share's `age_ms`. */
void share_account_update(struct share *share);

/* Appends its line of the account log, with what the rules make of it. */
int share_write_line(struct model *model, const struct share *share, struct buffer *out);
