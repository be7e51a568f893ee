/* Follows a subject's waits from peer to peer, to the one at the root and its own cause. */
#pragma once

#include "profilefs/model/module.h"

/* One read's walk. It examines each peer once, however many subjects call it. */
struct chain {
    const struct read_context *context;
    const char *node; /* this one's name */

    /* As model_measure_peer, with all that `judge` needs. */
    int (*measure)(const struct chain *chain, const struct subject *subject, unsigned timeout_ms,
                   struct profile *profile);
    void (*judge)(const struct chain *chain, struct profile *profile);

    struct verdict *verdicts;
    bool has_partial;
    unsigned repeated;
    uint64_t waited_ns; /* for other nodes */
};

/* Sets the fields of the file slow_peer, with only what the reader's view shows. */
void chain_follow(struct chain *chain, const struct subject *subject, struct profile *profile);

void chain_release(struct chain *chain);

/* Empties `slow_peer`. */
void chain_forget(struct profile *profile);
