/* Joins what the spool has with what the clerk reads from the disk. */
#include "profilefs/record/store.h"

#include <string.h>

#include "fs/record/salvage/row.h"
#include "fs/record/store/writer.h"
#include "profilefs/base/waits.h"
#include "profilefs/model/module.h"

#define RECORDS_A_READ 64

static struct group *own_group(struct store *store)
{
    LIST_EACH(group, &store->groups) {
        if (pthread_equal(group->thread, pthread_self()))
            return group;
    }
    return NULL;
}

static int submit(struct store *store, const struct store_record *record, enum entry_action action,
                  bool draft)
{
    enum collection collection = record->key.collection;
    draft |= store->drafting[collection];
    CLEANUP(entry_release)
    struct entry *entry = (draft ? entry_new_draft : entry_new)(record, action);
    if (!entry)
        return -ENOMEM;
    LOCKED(&store->mutex);
    struct group *group = own_group(store);
    entry->tenant = group && group->tenant ? group->tenant : tenant_of(record->key.owner, 0);
    uint64_t requested = store->requested;
    int result = writer_add(store, entry);
    if (group && group->deferred)
        store->requested = requested;
    if (result == 0 && (!group || entries_add(&group->writes, entry) < 0))
        writer_keep(store, &(entries){&entry, 1, 1});
    return result;
}

int store_put(struct store *store, const struct store_key *key, const void *value, size_t length)
{
    return submit(store, &(struct store_record){*key, value, length}, ENTRY_PUT, false);
}

int store_put_pinned(struct store *store, const struct store_key *key, const void *value,
                     size_t length)
{
    return submit(store, &(struct store_record){*key, value, length}, ENTRY_PIN, false);
}

int store_remove(struct store *store, const struct store_key *key)
{
    return submit(store, &(struct store_record){.key = *key}, ENTRY_REMOVE, false);
}

void store_forget_before(struct store *store, enum collection collection, int64_t part)
{
    CLEANUP(entries_free) entries writes = {0};
    pthread_mutex_lock(&store->mutex);
    pending_list(&store->spool.unwritten, collection, NULL, false, &writes);
    pthread_mutex_unlock(&store->mutex);
    LIST_EACH(item, &writes) {
        if ((*item)->record.key.part < part)
            submit(store, &(struct store_record){.key = (*item)->record.key}, ENTRY_FORGET, false);
    }
}

void store_begin(struct store *store)
{
    LOCKED(&store->mutex);
    struct group *group = own_group(store) ?: LIST_ADD(&store->groups);
    if (!group)
        return;
    group->thread = pthread_self();
    group->depth++;
}

void store_charge(struct store *store, tenant_id tenant)
{
    LOCKED(&store->mutex);
    struct group *group = own_group(store);
    if (group)
        group->tenant = tenant;
}

void store_defer(struct store *store)
{
    LOCKED(&store->mutex);
    struct group *group = own_group(store);
    if (group)
        group->deferred = true;
}

void store_end(struct store *store)
{
    LOCKED(&store->mutex);
    struct group *group = own_group(store);
    if (!group || --group->depth)
        return;
    CLEANUP(entries_free) entries writes = group->writes;
    *group = store->groups.items[--store->groups.count];
    writer_keep(store, &writes);
}

int store_sync(struct store *store, enum collection collection, unsigned timeout_ms)
{
    struct timespec deadline = monotonic_deadline(timeout_ms * NS_PER_MS);
    LOCKED(&store->mutex);
    uint64_t wanted = store->latest_write[collection];
    if (writer_stalled_ns(store))
        return -EIO;
    while (writer_can_commit(store) && store->spool.file.head.written < wanted) {
        if (!condition_wait_until(&store->done, &store->mutex, &deadline))
            return -ETIMEDOUT;
    }
    return writer_can_commit(store) ? 0 : -EIO;
}

void store_commit(struct store *store)
{
    LOCKED(&store->mutex);
    uint64_t wanted = store->requested, began_ns = boot_ns();
    while (writer_can_commit(store) && store->spool.file.head.written < wanted &&
           writer_await(store, began_ns, store->patience_ns))
        continue;
}

uint64_t store_losses(struct store *store, enum collection collection)
{
    LOCKED(&store->mutex);
    return store->losses[collection];
}

bool store_is_readable(struct store *store)
{
    LOCKED(&store->mutex);
    return writer_can_read(store);
}

bool store_knows(struct store *store, enum collection collection)
{
    LOCKED(&store->mutex);
    bool in_doubt = store->counts_in_doubt && collection_counts(collection);
    return (writer_can_read(store) && !in_doubt) || spool_is_complete(&store->spool, collection);
}

bool store_has_counts(struct store *store)
{
    LOCKED(&store->mutex);
    return writer_can_read(store) && !store->counts_in_doubt;
}

/* After losses that a salvage could not name, a key that is not listed gives -ENODATA. */
static bool lists_every_key(struct store *store, enum collection collection)
{
    CLEANUP(entries_free) entries none = {0};
    return !collection_counts(collection) ||
           writer_read(store, &(struct store_key){collection, "", 0, 0}, 1, &none) == 0;
}

/* A `count` of 0 asks for the keys of the whole collection. */
static int read_disk(struct store *store, const struct store_key *first, int count, entries *found)
{
    assert_may_wait("the store");
    LOCKED(&store->mutex);
    for (uint64_t began_ns = boot_ns();
         store->ready && !store->answered && writer_await(store, began_ns, store->patience_ns);)
        continue;
    if (!writer_can_read(store))
        return store->answered && store->state == DISK_FORBIDDEN ? -ENODATA : -ETIMEDOUT;

    uint64_t changes = store->changes[first->collection];
    int result = writer_read(store, first, count, found);
    if (result == -EUCLEAN) /* the damage has been dealt with */
        result = writer_read(store, first, count, found);
    if (result == -EUCLEAN && collection_counts(first->collection)) {
        store->counts_in_doubt = true;
        return -ETIMEDOUT;
    }
    if (result == 0 && (count || lists_every_key(store, first->collection)) &&
        changes == store->changes[first->collection])
        spool_note_read(&store->spool, first->collection, found, count == 0);
    return result;
}

/* The latest write of that record, or else with `copies` the disk's. Borrowed, or NULL. */
static struct entry *find_in_memory(struct store *store, const struct store_key *key, bool copies)
{
    const struct store_record record = {.key = *key};
    CLEANUP(entry_release) struct entry *like = entry_new(&record, ENTRY_PUT);
    CLEANUP(entry_release)
    struct entry *draft =
        store->drafting[key->collection] ? entry_new_draft(&record, ENTRY_PUT) : NULL;
    struct entry *found = draft ? pending_find(&store->spool.unwritten, draft) : NULL;
    if (!found && like)
        found = pending_find(&store->spool.unwritten, like);
    return !found && like && copies ? pending_find(&store->spool.copies, like) : found;
}

/* False if only the disk can tell. Copies stand in for a disk that has failed or stalled. */
static bool get_from_memory(struct store *store, const struct store_key *key, bool disk_failed,
                            entries *found, int *result)
{
    LOCKED(&store->mutex);
    bool copies = disk_failed || writer_stalled_ns(store);
    struct entry *entry = find_in_memory(store, key, copies);
    if (entry ? entry->action == ENTRY_KEY
              : !copies || !spool_is_complete(&store->spool, key->collection))
        return false;
    *result = entry ? entries_add(found, entry) : 0;
    return true;
}

/* An entry leaves memory only once it is on the disk, so memory is always looked at first. */
int store_get(struct store *store, const struct store_key *key, struct buffer *value)
{
    CLEANUP(entries_free) entries found = {0};
    int result = 0;
    if (!get_from_memory(store, key, false, &found, &result))
        result = read_disk(store, key, 1, &found);
    if (result == -ETIMEDOUT)
        get_from_memory(store, key, true, &found, &result);
    if (result < 0)
        return result == -ETIMEDOUT && store->drafting[key->collection] ? -ENODATA : result;
    const struct entry *entry = found.count ? found.items[0] : NULL;
    if (!entry || entry->action == ENTRY_REMOVE || entry->record.key.part != key->part)
        return -ENOENT;
    buffer_append(value, entry->record.value, entry->record.length);
    return value->failed ? -ENOMEM : 0;
}

/* What find_in_memory gives for each key of a name (NULL for all), oldest first. */
static int list_memory(struct store *store, enum collection collection, const char *name,
                       bool copies, entries *list)
{
    CLEANUP(entries_free) entries all = {0};
    LOCKED(&store->mutex);
    const struct spool *spool = &store->spool;
    int result = copies ? pending_list(&spool->copies, collection, name, false, &all) : 0;
    if (result == 0)
        result = pending_list(&spool->unwritten, collection, name, false, &all);
    if (result == 0 && store->drafting[collection])
        result = pending_list(&spool->unwritten, collection, name, true, &all);
    LIST_EACH(item, &all) {
        if (result == 0 && find_in_memory(store, &(*item)->record.key, copies) == *item)
            result = entries_add(list, *item);
    }
    return result;
}

static int compare_keys(const void *left, const void *right)
{
    const struct store_key *a = &(*(struct entry *const *)left)->record.key;
    const struct store_key *b = &(*(struct entry *const *)right)->record.key;
    if (a->part != b->part)
        return a->part < b->part ? -1 : 1;
    if (a->owner != b->owner)
        return a->owner < b->owner ? -1 : 1;
    return strcmp(a->name, b->name);
}

struct walk {
    struct store_key first;
    store_visitor *visit;
    void *context;
    entries pending; /* sorted */
    size_t next;
};

static int visit_pending_until(struct walk *walk, int64_t part)
{
    int result = 0;
    for (; result == 0 && walk->next < walk->pending.count; walk->next++) {
        const struct entry *entry = walk->pending.items[walk->next];
        const struct store_key *key = &entry->record.key;
        if (key->part > part)
            break;
        if (entry->action != ENTRY_REMOVE && key->owner == walk->first.owner &&
            key->part >= walk->first.part)
            result = walk->visit(&entry->record, walk->context);
    }
    return result;
}

static bool is_superseded(struct entry *const *stored, const entries *sorted)
{
    return sorted->count &&
           bsearch(stored, sorted->items, sorted->count, sizeof(struct entry *), compare_keys);
}

int store_each_part(struct store *store, const struct store_key *first, store_visitor *visit,
                    void *context)
{
    CLEANUP(entries_free) entries pending = {0};
    if (list_memory(store, first->collection, first->name, false, &pending) < 0)
        return -ENOMEM;
    LIST_SORT(&pending, compare_keys);
    struct walk walk = {*first, visit, context, pending, 0};

    for (struct store_key from = *first;; from.part++) {
        CLEANUP(entries_free) entries stored = {0};
        int result = read_disk(store, &from, RECORDS_A_READ, &stored);
        if (result < 0 && result != -ENODATA)
            return result;
        LIST_EACH(item, &stored) {
            from.part = (*item)->record.key.part;
            result = visit_pending_until(&walk, from.part);
            if (result == 0 && !is_superseded(item, &pending))
                result = visit(&(*item)->record, context);
            if (result != 0)
                return result;
        }
        if (stored.count == 0 || from.part == INT64_MAX)
            return visit_pending_until(&walk, INT64_MAX);
    }
}

int store_each_key(struct store *store, enum collection collection, store_visitor *visit,
                   void *context)
{
    CLEANUP(entries_free) entries pending = {0};
    CLEANUP(entries_free) entries sorted = {0};
    CLEANUP(entries_free) entries stored = {0};
    int result = list_memory(store, collection, NULL, false, &pending);
    if (result == 0)
        result = read_disk(store, &(struct store_key){collection, "", 0, 0}, 0, &stored);
    int shortfall = 0;
    if (result == -ETIMEDOUT) {
        LOCKED(&store->mutex);
        shortfall = spool_is_complete(&store->spool, collection) ? 0 : result;
    }
    if (result == -ETIMEDOUT || result == -ENODATA) {
        entries_free(&pending);
        result = list_memory(store, collection, NULL, result == -ETIMEDOUT, &pending);
    }
    for (size_t i = 0; result == 0 && i < pending.count; i++)
        result = entries_add(&sorted, pending.items[i]);
    LIST_SORT(&sorted, compare_keys);

    for (size_t i = 0; result == 0 && i < stored.count; i++) {
        if (!is_superseded(&stored.items[i], &sorted))
            result = visit(&stored.items[i]->record, context);
    }
    for (size_t i = 0; result == 0 && i < pending.count; i++) {
        if (pending.items[i]->action != ENTRY_REMOVE)
            result = visit(&(struct store_record){.key = pending.items[i]->record.key}, context);
    }
    return result ?: shortfall;
}

int store_put_draft(struct store *store, const struct store_key *key, const void *value,
                    size_t length)
{
    return submit(store, &(struct store_record){*key, value, length}, ENTRY_PUT, true);
}

void store_drop_draft(struct store *store, const struct store_key *key)
{
    submit(store, &(struct store_record){.key = *key}, ENTRY_FORGET, true);
}

static int list_drafts(struct store *store, enum collection collection, entries *list)
{
    LOCKED(&store->mutex);
    return pending_list(&store->spool.unwritten, collection, NULL, true, list);
}

int store_each_draft(struct store *store, enum collection collection, store_visitor *visit,
                     void *context)
{
    CLEANUP(entries_free) entries drafts = {0};
    int result = list_drafts(store, collection, &drafts);
    for (size_t i = 0; result == 0 && i < drafts.count; i++) {
        if (drafts.items[i]->action != ENTRY_REMOVE)
            result = visit(&drafts.items[i]->record, context);
    }
    return result;
}

void store_start_drafts(struct store *store, enum collection collection)
{
    store->drafting[collection] = true;
}

void store_drop_drafts(struct store *store, enum collection collection)
{
    CLEANUP(entries_free) entries drafts = {0};
    store->drafting[collection] = false;
    list_drafts(store, collection, &drafts);
    LIST_EACH(item, &drafts)
        store_drop_draft(store, &(*item)->record.key);
}

void store_wake(struct store *store)
{
    LOCKED(&store->mutex);
    writer_wake_task(store);
}

void store_set_task(struct store *store, enum collection collection, void (*task)(void *context),
                    void *context)
{
    LOCKED(&store->mutex);
    store->tasks[collection] = (struct task){task, context};
    while (store->in_task[collection] && !task)
        pthread_cond_wait(&store->done, &store->mutex);
    writer_wake_task(store);
}

/* Releases the mutex while it runs. */
static void run_task(struct store *store, size_t index)
{
    struct task task = store->tasks[index];
    store->in_task[index] = true;
    pthread_mutex_unlock(&store->mutex);
    task.run(task.context);
    pthread_mutex_lock(&store->mutex);
    store->in_task[index] = false;
    pthread_cond_broadcast(&store->done);
}

static void *run_tasks(void *context)
{
    struct store *store = context;
    LOCKED(&store->mutex);
    while (!store->stopping) {
        if (!store->task_due) {
            pthread_cond_wait(&store->task_work, &store->mutex);
            continue;
        }
        store->task_due = false;
        for (size_t i = 0; i < COUNT_OF(store->tasks); i++) {
            if (store->tasks[i].run)
                run_task(store, i);
        }
    }
    return NULL;
}

void store_note_serving(struct store *store)
{
    LOCKED(&store->mutex);
    store->serving = true;
    pthread_cond_signal(&store->work);
}

void store_hand_over(struct store *store)
{
    writer_hand_over(store);
}

void store_shelve_unwritten(void)
{
    spool_file_shelve();
}

static int start(struct model *model, struct error *error)
{
    struct store *store = store_of(model);
    int result = writer_start(store, model_settings(model));
    if (result == 0 && (result = -pthread_create(&store->task_thread, NULL, run_tasks, store)) < 0)
        writer_stop(store);
    if (result < 0)
        return error_set(error, result, "cannot start the store: %s", strerror(-result));
    pthread_setname_np(store->task_thread, "store-task");
    return 0;
}

static void ready(struct model *model)
{
    struct store *store = store_of(model);
    LOCKED(&store->mutex);
    store->ready = true;
    pthread_cond_signal(&store->work);
}

static void stop(struct model *model)
{
    struct store *store = store_of(model);
    writer_stop(store);
    pthread_join(store->task_thread, NULL);
    LIST_FREE(&store->groups);
}

static void status(struct model *model)
{
    writer_report(store_of(model));
}

const struct module store_module = {.state_size = sizeof(struct store),
                                    .start = start,
                                    .ready = ready,
                                    .stop = stop,
                                    .status = status};

struct store *store_of(struct model *model)
{
    return model_state(model, &store_module);
}
