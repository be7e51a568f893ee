/* The feeds' contents, and their readers' side. */
#include "fs/cluster/network/feeds.h"

#include <string.h>
#include <sys/param.h>

#include "profilefs/base/status.h"

#define LOOKUP_WAIT_NS (500 * NS_PER_MS)
#define READ_WAIT_NS (1200 * NS_PER_MS)

/* The model does not tell its modules who is reading. */
static _Thread_local tenant_id reading_tenant;

void feeds_act_for(tenant_id tenant)
{
    reading_tenant = tenant;
}

pthread_mutex_t *feeds_lock(struct feeds *feeds)
{
    return &feeds->lock;
}

void feeds_set_hearer(struct feeds *feeds, void (*hear)(void *context), void *context)
{
    LOCKED(&feeds->lock);
    feeds->hear = hear;
    feeds->hearer = context;
}

void feed_note_change(struct feeds *feeds, struct feed *feed)
{
    if (!feed->type || !feed->type->followed)
        return;
    feed->changed_ns = MAX(boot_ns(), feed->changed_ns + 1);
    if (feeds->hear)
        feeds->hear(feeds->hearer);
}

static struct feed *find_feed(struct feeds *feeds, const struct topic *pattern)
{
    for (struct feed *feed = feeds->slots; feed < feeds->slots + FEEDS_MAX; feed++) {
        if (feed->type && strcmp(feed->pattern.text, pattern->text) == 0)
            return feed;
    }
    return NULL;
}

struct feed_entry *feed_entry_of(const struct feed *feed, const char *subject)
{
    struct feed_entry *entry = NULL;
    if (feed)
        HASH_FIND_STR(feed->entries, subject, entry);
    return entry;
}

static void drop_entry(struct feeds *feeds, struct feed *feed, struct feed_entry *entry)
{
    HASH_DEL(feed->entries, entry);
    feeds->bytes_held -= entry->bytes;
    feed->bytes -= entry->bytes;
    struct index *held = &feed->bytes_by_sender;
    index_set(held, entry->sender, index_get(held, entry->sender) - entry->bytes);
    message_free(feed->type, entry->value);
    free(entry);
}

void feed_clear(struct feeds *feeds, struct feed *feed)
{
    while (feed->entries)
        drop_entry(feeds, feed, feed->entries);
    buffer_free(&feed->load.subjects);
    *feed = (struct feed){0};
}

/* Entries are in the order of their arrival, which is nearly that of their age. */
void feed_expire(struct feeds *feeds, struct feed *feed)
{
    int64_t oldest_ns = (int64_t)(boot_ns() - stream_layouts[feed->type->stream].lifetime_ns);
    while (feed->entries && feed->entries->heard_ns < oldest_ns)
        drop_entry(feeds, feed, feed->entries);
}

static void evict(struct feeds *feeds, struct feed *feed)
{
    status_count("cluster_feeds_evicted", 1);
    feed_clear(feeds, feed);
    pthread_cond_broadcast(&feeds->changed);
}

static bool make_room(struct feeds *feeds, struct feed *growing, uint64_t sender, size_t bytes)
{
    struct feed *other;
    while ((other = feed_in_the_way(feeds, growing, sender, bytes)) && other != growing)
        evict(feeds, other);
    return !other;
}

static bool add_entry(struct feeds *feeds, struct feed *feed, struct feed_entry *entry)
{
    struct index *held = &feed->bytes_by_sender;
    HASH_ADD_KEYPTR(hh, feed->entries, entry->subject, (unsigned)strlen(entry->subject), entry);
    if (!HASH_WAS_ADDED(entry))
        return false;
    if (index_set(held, entry->sender, index_get(held, entry->sender) + entry->bytes) < 0) {
        HASH_DEL(feed->entries, entry);
        return false;
    }
    feeds->bytes_held += entry->bytes;
    feed->bytes += entry->bytes;
    return true;
}

void feed_put(struct feeds *feeds, struct feed *feed, const char *subject, int64_t heard_ns,
              void *value)
{
    const struct message_type *type = feed->type;
    uint64_t sender = message_sender(type, subject);
    struct topic key = type->one_a_name ? topic_of(type->base, value) : topic_of(subject, NULL);
    struct feed_entry *entry = feed_entry_of(feed, key.text);
    if (entry && entry->heard_ns > heard_ns) {
        message_free(type, value);
        return;
    }
    if (!entry && HASH_COUNT(feed->entries) >= type->most_kept) {
        entry = feed_entry_to_replace(feed);
        status_count("cluster_dropped_messages", 1);
    }
    if (entry)
        drop_entry(feeds, feed, entry);

    size_t length = strlen(key.text), size = sizeof(*entry) + length + 1;
    size_t bytes = size + type->size + (type->owned_bytes ? type->owned_bytes(value) : 0);
    entry = make_room(feeds, feed, sender, bytes) ? malloc(size) : NULL;
    if (entry) {
        *entry = (struct feed_entry){
            .heard_ns = heard_ns, .value = value, .bytes = bytes, .sender = sender};
        memcpy(entry->subject, key.text, length + 1);
    }
    if (entry && add_entry(feeds, feed, entry)) {
        feed_note_change(feeds, feed);
        return;
    }
    feed->refused++;
    status_count("cluster_dropped_messages", 1);
    message_free(type, value);
    free(entry);
}

static struct feed *open_feed(struct feeds *feeds, const struct message_type *type,
                              const struct topic *pattern)
{
    struct feed *feed = feed_to_replace(feeds);
    if (feed->type)
        evict(feeds, feed);
    *feed = (struct feed){type, *pattern, ++feeds->last_id, .created_ns = boot_ns(),
                          .owner = reading_tenant};
    waker_wake(&feeds->client->waker);
    return feed;
}

/* A feed that several read is root's if root is among them, and else the first reader's. */
static void renew(struct feed *feed, uint64_t now_ns)
{
    if (reading_tenant == TENANT_ROOT || now_ns - feed->owner_used_ns > FEED_LEASE_NS)
        feed->owner = reading_tenant;
    if (feed->owner == reading_tenant)
        feed->owner_used_ns = now_ns;
    feed->used_ns = now_ns;
}

static enum feed_state state_of(const struct feed *feed)
{
    if (!feed || feed->refused || (!feed->complete && feed->load.answered))
        return FEED_LOADING;
    return feed->complete ? FEED_COMPLETE : FEED_UNREACHABLE;
}

enum feed_state feed_state_of(struct feeds *feeds, const struct message_type *type,
                              const char *name)
{
    struct topic pattern = pattern_below(type->base, name);
    return feeds->client->options ? state_of(find_feed(feeds, &pattern)) : FEED_COMPLETE;
}

uint64_t feed_changed_ns(struct feeds *feeds, const struct message_type *type, const char *name)
{
    struct topic pattern = pattern_below(type->base, name);
    const struct feed *feed = find_feed(feeds, &pattern);
    return feed ? feed->changed_ns : 0;
}

static enum feed_state use_pattern(struct feeds *feeds, const struct message_type *type,
                                   const struct topic *pattern, enum feed_wait wait,
                                   uint64_t began_ns)
{
    if (!feeds->client->options)
        return FEED_COMPLETE;
    CLEANUP(session_release) struct session *session = client_session(feeds->client);

    LOCKED(&feeds->lock);
    struct feed *feed = find_feed(feeds, pattern);
    if (!feed)
        feed = open_feed(feeds, type, pattern);
    uint64_t now_ns = boot_ns();
    renew(feed, now_ns);
    uint64_t until_ns = wait == WAIT_FOR_READ     ? began_ns + READ_WAIT_NS
                        : wait == WAIT_FOR_LOOKUP ? feed->created_ns + LOOKUP_WAIT_NS
                                                  : 0;
    uintptr_t id = feed->id;
    struct timespec deadline = monotonic_deadline(until_ns > now_ns ? until_ns - now_ns : 0);
    while (session && until_ns > now_ns && feed->id == id && !feed->complete && !feed->failed &&
           condition_wait_until(&feeds->changed, &feeds->lock, &deadline))
        continue;
    return state_of(feed->id == id ? feed : NULL);
}

enum feed_state feed_use(struct feeds *feeds, const struct message_type *type, const char *name,
                         enum feed_wait wait, uint64_t began_ns)
{
    struct topic pattern = pattern_below(type->base, name);
    return use_pattern(feeds, type, &pattern, wait, began_ns);
}

const struct feed_entry *feed_first(struct feeds *feeds, const struct message_type *type,
                                    const char *name)
{
    struct topic pattern = pattern_below(type->base, name);
    const struct feed *feed = find_feed(feeds, &pattern);
    return feed ? feed->entries : NULL;
}

int feed_list(struct feeds *feeds, const struct message_type *type,
              int (*visit)(const void *value, void *context), void *context)
{
    feed_use(feeds, type, NULL, WAIT_FOR_READ, boot_ns());
    CLEANUP(session_release) struct session *session = client_session(feeds->client);
    struct topic pattern = pattern_below(type->base, NULL);
    LOCKED(&feeds->lock);
    /* Once loaded it is listed even if it has refused some, which any one node can bring about. */
    const struct feed *feed = find_feed(feeds, &pattern);
    if (session && streams_are_ready(feeds->streams, session) && !(feed && feed->complete))
        return -ENODATA;
    int result = 0;
    FEED_EACH(entry, feeds, type, NULL) {
        if (result == 0)
            result = visit(entry->value, context);
    }
    return result;
}

bool feed_entry_is_stale(const struct feed_entry *entry, unsigned window_seconds)
{
    int64_t silence_ns = (int64_t)boot_ns() - entry->heard_ns;
    return silence_ns > (int64_t)(NS_PER_SECOND * SILENT_WINDOWS * window_seconds);
}

static bool feed_has(struct feeds *feeds, const struct topic *pattern, const struct topic *subject)
{
    LOCKED(&feeds->lock);
    return feed_entry_of(find_feed(feeds, pattern), subject->text);
}

int feed_look_up(struct feeds *feeds, const struct message_type *type, const char *name,
                 void (*visit)(const struct feed_entry *entry, void *context), void *context)
{
    struct topic all = pattern_below(type->base, NULL), subject = topic_of(type->base, name);
    if (!feed_has(feeds, &all, &subject))
        use_pattern(feeds, type, &subject, WAIT_FOR_LOOKUP, 0);

    /* Both the feed of all names and the feed of this one may have it. */
    LOCKED(&feeds->lock);
    const struct feed_entry *latest = feed_entry_of(find_feed(feeds, &all), subject.text);
    const struct feed_entry *own = feed_entry_of(find_feed(feeds, &subject), subject.text);
    if (!latest || (own && own->heard_ns > latest->heard_ns))
        latest = own;
    if (latest && visit)
        visit(latest, context);
    return latest ? 0 : -ENOENT;
}

bool feed_has_name(struct feeds *feeds, const struct message_type *type, const char *name)
{
    struct topic all = pattern_below(type->notice->base, NULL);
    struct topic notice = topic_of(type->notice->base, name);
    if (feed_has(feeds, &all, &notice))
        return true;
    feed_use(feeds, type, name, WAIT_FOR_LOOKUP, 0);
    LOCKED(&feeds->lock);
    return feed_first(feeds, type, name);
}
