/* The cluster's `jobs`, `users` and `arrays`. */
#pragma once

#include "fs/jobs/shares.h"
#include "fs/jobs/user_names.h"

int job_tables_fill(struct shares *shares, struct user_names *names, source_set sources,
                    struct profile *profile);
