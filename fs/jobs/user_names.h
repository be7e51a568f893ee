/* Users' names, from a directory service that may be slow or down. Any thread that may wait. */
#pragma once

#include "profilefs/base/hash.h"
#include "profilefs/schema/tables.h"

/* All zeroes is empty. */
struct user_names {
    pthread_mutex_t lock;
    struct user_name *known;
};

/* The number stands in for a name that is not known by `deadline_ns`, and "" for no user. */
void user_name_of(struct user_names *names, double uid, uint64_t deadline_ns,
                  char name[USER_NAME_SIZE]);
void user_names_free(struct user_names *names);
