/* The OOM kills of each name and owner, in memory and in the store. The caller does the locking. */
#pragma once

#include "profilefs/base/hash.h"
#include "profilefs/model/container.h"
#include "profilefs/probes/oom.h"

struct ledger {
    struct ledger_key {
        uid_t owner;
        char name[NAME_SIZE];
    } key;
    victim_rows rows; /* the latest, oldest first */
    double total;     /* UNMEASURED for good, if a record of it was lost */
    double changed;   /* seconds since 1970 */
    bool in_pod;      /* its latest container was Kubernetes's */

    /* Of the latest cgroup to bear the name, or of the node's latest boot. */
    uint64_t instance;
    double own;     /* its part of `total` */
    double counted; /* how much of the kernel's count for it is accounted for */

    tenant_id tenant;     /* its latest container's; after loading, its owner */
    double entered_until; /* if the cursor was lost: kills up to this time are in it already */
    bool unsaved;
    UT_hash_handle hh;
};

struct ledgers {
    struct model *model;
    struct ledger *named; /* from the least to the most recently changed */
    struct ledger node;
    struct oom_cursor cursor; /* stored with the node's, so that no kill is entered twice */
    double first_total;       /* of a name with no ledger: 0, unless any may have been lost */
    bool loaded;
};

/* If the store cannot be read, they are empty and not `loaded`, and none is ever saved. */
void ledgers_load(struct ledgers *ledgers, struct model *model);
void ledgers_free(struct ledgers *ledgers);

/* Stores those that have changed, all or none. */
void ledgers_save(struct ledgers *ledgers);

/* NULL if its name has had no kill. */
const struct ledger *ledgers_find(struct ledgers *ledgers, const struct container *container);

/* What the ledger has accounted for of this very cgroup's count. */
double ledgers_counted(struct ledgers *ledgers, const struct container *container);

/* For a change. NULL without memory. */
struct ledger *ledgers_open(struct ledgers *ledgers, const struct container *container);

/* The kills in its present cgroup go with it. */
void ledgers_rename(struct ledgers *ledgers, const struct container *container,
                    const char *old_name);

/* Enters `count` victims like `row`. One with no time goes before those that are after `since`. */
void ledger_add(struct ledger *ledger, const struct victim_row *row, double count, double since);
