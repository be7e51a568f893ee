/*
 * A feed holds the latest message on each subject that a pattern matches. It exists only while
 * somebody reads it, so a node receives only what is being read there. It loads what a stream has
 * kept, and listens for what comes after. On a standalone node every feed is complete and empty.
 */
#pragma once

#include "profilefs/base/hash.h"
#include "profilefs/base/tenant.h"
#include "profilefs/cluster/messages.h"
#include "profilefs/model/model.h"

/* For the modules that start after remote_module. */
struct feeds *feeds_of(struct model *model);

/* Whose the feeds are that this thread uses from now on. At first they are root's. */
void feeds_act_for(tenant_id tenant);
#define FOR_NO_READER TENANT_IS_CONTAINER /* no container has the serial 0 */

/* It is called, with the lock held, when a feed of a type that is followed changes. NULL is none.
 */
void feeds_set_hearer(struct feeds *feeds, void (*hear)(void *context), void *context);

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
    uint64_t sender; /* as from message_sender */
    char subject[];
};

/*
 * Starts the feed of the subjects below BASE.NAME, or below BASE if `name` is NULL, or renews its
 * lease. The wait for a read is counted from `began_ns`.
 */
enum feed_state feed_use(struct feeds *feeds, const struct message_type *type, const char *name,
                         enum feed_wait wait, uint64_t began_ns);

/*
 * Uses the feed of all names and calls `visit` on each value, with the lock held, until it fails.
 * -ENODATA if the server has more. Without a server, it gives what was heard earlier.
 */
int feed_list(struct feeds *feeds, const struct message_type *type,
              int (*visit)(const void *value, void *context), void *context);

/* Entries last while this is held. Call nothing that waits meanwhile. */
pthread_mutex_t *feeds_lock(struct feeds *feeds);

/* With the lock held. A feed may have been dropped for room since feed_use. */
enum feed_state feed_state_of(struct feeds *feeds, const struct message_type *type,
                              const char *name);

/* For a type that is followed: when its feed last gained a message or was loaded, or 0. */
uint64_t feed_changed_ns(struct feeds *feeds, const struct message_type *type, const char *name);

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

/* Whether there is a message below BASE.NAME. The feed of all its notices may say so at once. */
bool feed_has_name(struct feeds *feeds, const struct message_type *type, const char *name);
