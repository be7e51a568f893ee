/*
 * A feed holds the latest message on each subject that a pattern matches. It exists only while
 * somebody reads it, so a node receives only what is being read there. It loads what a stream has
 * kept, and listens for what comes after. On a standalone node every feed is complete and empty.
 */
#pragma once

#include "profilefs/base/hash.h"
#include "profilefs/cluster/messages.h"
#include "profilefs/model/model.h"

/* For the modules that start after remote_module. */
struct feeds *feeds_of(struct model *model);

enum feed_state {
    FEED_COMPLETE,
    FEED_UNREACHABLE, /* it has only what was heard earlier */
    FEED_LOADING,     /* more is arriving now */
};

enum feed_wait {
    WAIT_NOT_AT_ALL,
    WAIT_FOR_LOOKUP, /* briefly, and only while the feed is new */
    WAIT_FOR_READ,
};

struct feed_entry {
    UT_hash_handle hh;
    int64_t heard_ns; /* when the server took it, on our boot clock */
    void *value;
    size_t bytes;
    char subject[];
};

/*
 * Starts the feed of the subjects below BASE.NAME, or below BASE if `name` is NULL, or renews its
 * lease. The wait for a read is counted from `began_ns`.
 */
enum feed_state feed_use(struct feeds *feeds, const struct message_type *type, const char *name,
                         enum feed_wait wait, uint64_t began_ns);

/* Entries last while this is held. Call nothing that waits meanwhile. */
pthread_mutex_t *feeds_lock(struct feeds *feeds);

const struct feed_entry *feed_first(struct feeds *feeds, const struct message_type *type,
                                    const char *name);
/* NOLINTBEGIN(bugprone-macro-parentheses): `entry` is being declared */
#define FEED_EACH(entry, feeds, type, name)                                                        \
    for (const struct feed_entry *entry = feed_first(feeds, type, name); entry;                    \
         entry = entry->hh.next)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Whether its sender has said nothing for three of its windows. */
bool feed_entry_is_stale(const struct feed_entry *entry, unsigned window_seconds);

/*
 * Calls `visit` (optional) on the message at BASE.NAME, with the lock held, or gives -ENOENT. It
 * uses the feed of all names if there is one, but does not renew that.
 */
int feed_look_up(struct feeds *feeds, const struct message_type *type, const char *name,
                 void (*visit)(const struct feed_entry *entry, void *context), void *context);
