/* Names the peers in a slice as `peers` does. The sampler knows only addresses and cgroup sets. */
#pragma once

#include "profilefs/model/model.h"
#include "profilefs/stacks/call_tree.h"

/* All but the first two start as zeroes. */
struct peer_names {
    struct model *model;
    const struct subject *subject;
    bool is_measured;
    struct profile profile;
    char text[FRAME_TEXT_SIZE];
};

/* Its context is one of those. */
frame_renamer with_peer_name;
void peer_names_free(struct peer_names *names);
