/*
 * The watched cgroups: one node for each path, and under it one directory for each hierarchy that
 * has the path. Only the watcher changes the tree, under `lock`; other threads read it under that.
 */
#pragma once

#include <sys/stat.h>

#include "fs/model/discovery/tenancy.h"
#include "profilefs/model/container.h"

/* Why a directory has children that the tree lacks. */
enum omission {
    OMITS_NOTHING,
    OMITS_FOR_GOOD, /* they are too deep, or their paths too long */
    OMITS_FOR_ROOM,
};

struct tree_directory {
    uint64_t key; /* see tree_key */
    struct tree_node *node;
    unsigned hierarchy;
    uid_t uid;
    bool shared;         /* others than its owner may make cgroups in it */
    bool scanned;        /* at least once */
    bool muted;          /* its watch hears only of children coming and going, so it is polled */
    bool seen;           /* in the listing of its parent that is being taken in */
    _Atomic bool unread; /* it waits for a scan */
    _Atomic enum omission omits;
    unsigned hints; /* for its node, after that scan */
    struct watch {
        int queue, number; /* inotify's number, or -1 */
    } watch, events_watch;
    uint64_t removed_ns;
    struct tree_directory *prev, *next; /* among the unscanned, or the removed */
    UT_hash_handle hh, watch_hh;
};

/* Why a node must be looked at. */
enum tree_hint {
    HINT_CHECK = 1 << 0,
    HINT_CREATED = 1 << 1,  /* made while we watched */
    HINT_JOINED = 1 << 2,   /* something was written to one of its lists of members */
    HINT_REFILL = 1 << 3,   /* it may have emptied and filled again unseen */
    HINT_ADJUSTED = 1 << 4, /* its freezer or a limit may have changed, but not its run */
};

struct tree_node {
    struct tree_node *parent, *children, *prev, *next;
    struct tree_directory *directories[HIERARCHY_MAX];
    uint32_t present;
    unsigned references; /* its directories and children, removed ones included */

    struct tenancy *tenancy; /* of whoever can act in it */
    unsigned depth;          /* below the first cgroup of that tenancy on its path */
    int held[STOCK_COUNT];   /* its part of what the tenancy holds */

    enum runtime runtime;
    bool watched;   /* below --cgroup-root, and not on the way there */
    bool enclosed;  /* inside a recognised container */
    bool in_helper; /* a runtime's own cgroup, or inside one */
    bool listable;  /* it is a container, or becomes one when it holds a thread */
    bool relative;  /* it is a container only at the path that counts its memory */
    bool confined;  /* a container runtime's cgroup, or inside one */

    uint32_t slot; /* NO_SLOT unless it is listed */
    uint64_t serial;
    _Atomic bool refused; /* there was no room to list it */

    unsigned hints;         /* not 0 while it is queued */
    struct tenancy *looker; /* whose queue that is */
    struct tree_node *prev_queued, *next_queued;
    UT_hash_handle hh;
    char path[];
};

struct tree {
    pthread_mutex_t lock;
    const struct hierarchies *hierarchies;
    const char *watched_root; /* --cgroup-root, or "" for "/" */
    size_t watched_root_length;
    _Atomic uint64_t generation;
    _Atomic uint64_t freezer_changes;
    _Atomic bool incomplete; /* some directory omits children, or a slow tenant's is unread */
    struct tree_node *by_path;
    struct tree_directory *by_key, *removed;
    struct tenancies tenancies;

    /* For cgroups that it lacks: the key of the nearest that it had above. See membership.c. */
    struct stand_in {
        uint64_t key, above;
    } stand_ins[8191];
};

void tree_prepare(struct tree *tree, const struct hierarchies *hierarchies,
                  const char *cgroup_root);
void tree_clear(struct tree *tree);
struct tree_node *tree_find(const struct tree *tree, const char *path);

/* Whether a path is below --cgroup-root. */
bool tree_watches(const struct tree *tree, const char *path);

/* The node after `node` in a walk of `top` and all below it, parents first; NULL at the end. */
struct tree_node *tree_next(const struct tree_node *top, const struct tree_node *node);

/* Tells a cgroup from every other, in any hierarchy, until the next boot. */
uint64_t tree_key(const struct tree *tree, unsigned hierarchy, uint64_t inode);
struct tree_directory *tree_find_key(const struct tree *tree, uint64_t key);

/* Whether a tenant's limits keep out a new cgroup that belongs to `uid`. */
enum omission tree_refuses(struct tree *tree, const struct tree_node *parent, unsigned hierarchy,
                           uid_t uid);

/* `parent` is NULL for "/". Gives NULL without memory. */
struct tree_directory *tree_add(struct tree *tree, struct tree_node *parent, const char *path,
                                unsigned hierarchy, const struct stat *status);

/* For a directory that may have been given to another. */
void tree_update(struct tree *tree, struct tree_directory *directory, const struct stat *status);

/* More is known of the threads in or below it. That matters only if it lies in a container. */
void tree_note_placing(struct tree *tree, const struct tree_node *node);

void tree_count(struct tree *tree, struct tree_node *node, enum stock stock, int change);

/* Its node goes with its last directory. Both stay readable until a tree_expire. */
void tree_remove(struct tree *tree, struct tree_directory *directory);
void tree_expire(struct tree *tree, uint64_t now_ns);

void tree_set_container(struct tree *tree, struct tree_node *node, uint32_t slot, uint64_t serial);

/* The first user but root who could have made it or a cgroup above it, or 0. */
uid_t tree_owner(const struct tree_node *node);

/* The outermost container runtime's cgroup that is watched and that it is or lies in, or NULL. */
struct tree_node *tree_outermost(struct tree_node *node);

/* Whether it lies inside a container runtime's container. */
bool tree_is_nested(struct tree_node *node);

/* Each tenancy's queue of nodes to look at, oldest first. Take only while one is `queued`. */
void tree_hint(struct tree *tree, struct tree_node *node, unsigned hints);
struct tree_node *tree_take_hinted(struct tenancy *tenancy, unsigned *hints);

/* For a change in `inner`, whose tenant pays for the look. */
void tree_hint_outer(struct tree *tree, struct tree_node *outer, const struct tree_node *inner,
                     unsigned hints);

/* And its queue of directories to scan. Take only while one is `unscanned`. */
void tree_ask_scan(struct tree *tree, struct tree_directory *directory, unsigned hints);
struct tree_directory *tree_take_unscanned(struct tenancy *tenancy, unsigned *hints);

/* Whether cgroups directly below it may be missing from the tree. */
static inline bool tree_may_omit(const struct tree_directory *directory)
{
    return directory->omits || directory->unread;
}

/* Says that a freezer in it may have changed. */
void tree_note_freezer(struct tree *tree, struct tenancy *tenancy);

/* The key of the cgroup that is at a path now, or 0 if there is none. */
uint64_t tree_stat(const struct tree *tree, const char *path, unsigned hierarchy,
                   struct stat *status);

/* Opens a file in one of its directories, or that directory if `file` is ".". */
int tree_open(const struct tree *tree, const struct tree_node *node, unsigned hierarchy,
              const char *file);
void tree_cgroup(const struct tree *tree, const struct tree_node *node, struct cgroup *cgroup);
