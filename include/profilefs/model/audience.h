/*
 * A recorded message cannot be made again for each reader, so it is made beforehand for each kind
 * of reader. A row that has one says in its `audiences` which kinds it is for.
 */
#pragma once

#include "profilefs/model/model.h"

/* The store and other nodes have these bits, so they never change. */
enum audience {
    AUDIENCE_NONE = 0,
    AUDIENCE_ROOT = 1 << 0,
    AUDIENCE_HOST = 1 << 1,   /* another user on the host, who is told no addresses */
    AUDIENCE_OWNER = 1 << 2,  /* the one who owns the container */
    AUDIENCE_INSIDE = 1 << 3, /* confined to the container, or to one round it */
    AUDIENCE_STRICT = 1 << 4, /* told of no other container, no address and no process */
    AUDIENCE_EVERYONE = (1 << 5) - 1,
};

/* What decides who may see the past of a container, whether or not it still exists. */
struct origin {
    const char *cgroup; /* its path; NULL for a node or a job */
    uid_t owner;
    bool remote;
};

/* It points into the profile, which has SOURCE_INFO. */
static inline struct origin origin_of(const struct subject *subject, const struct profile *profile)
{
    double owner = profile->figures.of[FIGURE_UID];
    return (struct origin){subject->kind == SUBJECT_NODE ? NULL : profile->texts[TEXT_CGROUP],
                           owner >= 0 && owner < (uid_t)-1 ? (uid_t)owner : (uid_t)-1,
                           *subject->node};
}

/* AUDIENCE_NONE if the reader is to be told nothing of it. */
static inline enum audience view_audience(const struct view *view, const struct origin *origin)
{
    return view ? view->audience(view, origin) : AUDIENCE_ROOT;
}

static inline bool is_for_audience(double audiences, enum audience audience)
{
    return audiences >= 0 && audiences <= AUDIENCE_EVERYONE && (unsigned)audiences & audience;
}
