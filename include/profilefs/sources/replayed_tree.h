/* The replay of a tree of processes that is no container. From any thread. */
#pragma once

#include "profilefs/model/module.h"

#define TREE_SLOTS 1024

struct replayed_tree {
    uint32_t slot;   /* below TREE_SLOTS */
    uint64_t serial; /* never reused, and not 0 */
    tenant_id tenant;
    uint64_t started_ns;
};

/* In place of whichever had that slot. */
void replay_tree_begin(struct model *model, const struct replayed_tree *tree);
void replay_tree_add(struct model *model, const struct replayed_tree *tree,
                     const struct process_record *ended);
void replay_tree_forget(struct model *model, const struct replayed_tree *tree);

/* Fills `whatif` and `stragglers`, for the profile's CPUs, unless tasks were lost. */
void replay_tree_predict(struct model *model, const struct replayed_tree *tree,
                         const process_records *live, struct profile *profile);
