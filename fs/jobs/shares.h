/* This node's shares of jobs: the running ones in memory, and an index of the stored ones. */
#pragma once

#include "fs/jobs/local_job.h"

void shares_start(struct shares *shares);

/* Loads the jobs once the store can be read, and then forgets those that it drops. */
void shares_follow_store(struct shares *shares);

/* Registers the outbox that tells the cluster how they stand. */
int share_sender_start(struct shares *shares);

/* The module's hooks. */
void shares_ready(struct model *model);
void shares_stop(struct model *model);
void shares_container_runs(struct model *model, const struct change *change);
void shares_container_ended(struct model *model, const struct change *change);
void shares_sampled(struct model *model, const struct change *change);
void shares_end_window(struct model *model, const struct change *change);
void shares_end_review(struct model *model, const struct change *change);

/* Whether the job is known here. `ended` is optional. */
bool shares_find(struct shares *shares, const char *name, struct stored_runs *ended);
int shares_list(struct shares *shares, bool running_only, listing *entries);

/* A copy of the running share as of now, to be freed whatever the result, or -ENOENT. */
int shares_copy_running(struct shares *shares, const char *name, struct share *copy);

/* Measures the running members of such a copy now, for `sources`. */
void share_measure(struct model *model, struct share *copy, source_set sources);

/* The lines of the running shares, measured now or as last sampled. They are to be freed. */
int shares_running_page(struct shares *shares, bool now, struct page *page);

/* Lists up to `most` running shares that are due a durable message, and counts them as sent. */
int shares_take_unannounced(struct shares *shares, size_t most, listing *entries);
void shares_announce_again(struct shares *shares);
