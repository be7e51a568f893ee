/* Joins what is pending in memory with what is on the disk, and runs the thread between them. */
#include "profilefs/record/store.h"

#include <string.h>

#include "fs/record/store/clock.h"
#include "fs/record/store/disk.h"
#include "profilefs/base/status.h"
#include "profilefs/model/module.h"

#define PENDING_BYTES_MAX ((size_t)16 << 20)
#define MEMORY_ONLY_BYTES_MAX ((size_t)8 << 20)
#define FIRST_RETRY_MS 250
#define LONGEST_RETRY_MS 16000
#define RECORDS_A_READ 64

static const struct store_key clock_key = {.collection = COLLECTION_MARKS, .name = "clock"};

struct store {
    struct disk disk;
    struct store_clock clock;
    pthread_t writer;

    pthread_mutex_t mutex; /* guards what follows, and is never held while the disk is used */
    pthread_cond_t work, done;
    struct pending pending;
    enum disk_state state;
    uint64_t retry_ms, retry_at_ns; /* while the disk is unwritable */
    uint64_t requested, committed;  /* counts of writes */
    uint64_t latest_write[COLLECTION_COUNT], losses[COLLECTION_COUNT];
    unsigned open_groups;
    void (*task)(void *context);
    void *task_context;
    bool task_due, in_task, stopping;
};

static void request_commit(struct store *store)
{
    store->requested++;
    if (store->state == DISK_WRITABLE && !store->open_groups)
        pthread_cond_signal(&store->work);
}

/* Gives the sum of `lost`. */
static uint64_t add_losses(struct store *store, const uint64_t lost[COLLECTION_COUNT])
{
    uint64_t total = 0;
    for (size_t collection = 0; collection < COLLECTION_COUNT; collection++) {
        store->losses[collection] += lost[collection];
        total += lost[collection];
    }
    if (total) {
        store->task_due = true;
        pthread_cond_signal(&store->work);
    }
    return total;
}

static int submit(struct store *store, const struct store_record *record, enum entry_action action)
{
    CLEANUP(entry_release) struct entry *entry = entry_new(record, action);
    LOCKED(&store->mutex);
    if (!entry || pending_add(&store->pending, entry) < 0)
        return -ENOMEM;
    if (action == ENTRY_REMOVE && store->state == DISK_FORBIDDEN)
        pending_forget(&store->pending, entry);
    request_commit(store);
    store->latest_write[record->key.collection] = store->requested;

    uint64_t lost[COLLECTION_COUNT] = {0};
    pending_trim(&store->pending,
                 store->state == DISK_WRITABLE ? PENDING_BYTES_MAX : MEMORY_ONLY_BYTES_MAX, lost);
    uint64_t dropped = add_losses(store, lost);
    if (dropped)
        status_count("store_dropped_records", dropped);
    return 0;
}

int store_put(struct store *store, const struct store_key *key, const void *value, size_t length)
{
    return submit(store, &(struct store_record){*key, value, length}, ENTRY_PUT);
}

int store_put_pinned(struct store *store, const struct store_key *key, const void *value,
                     size_t length)
{
    return submit(store, &(struct store_record){*key, value, length}, ENTRY_PIN);
}

int store_remove(struct store *store, const struct store_key *key)
{
    return submit(store, &(struct store_record){.key = *key}, ENTRY_REMOVE);
}

void store_begin(struct store *store)
{
    LOCKED(&store->mutex);
    store->open_groups++;
}

void store_end(struct store *store)
{
    LOCKED(&store->mutex);
    if (--store->open_groups == 0)
        pthread_cond_signal(&store->work);
}

int store_sync(struct store *store, enum collection collection, unsigned timeout_ms)
{
    struct timespec deadline = monotonic_deadline(timeout_ms * NS_PER_MS);
    LOCKED(&store->mutex);
    uint64_t wanted = store->latest_write[collection];
    while (store->state == DISK_WRITABLE && store->committed < wanted) {
        if (!condition_wait_until(&store->done, &store->mutex, &deadline))
            return -ETIMEDOUT;
    }
    return store->state == DISK_WRITABLE ? 0 : -EIO;
}

uint64_t store_losses(struct store *store, enum collection collection)
{
    LOCKED(&store->mutex);
    return store->losses[collection];
}

/* If the read finds damage, it asks for a commit, which sets the store aside. */
static int read_disk(struct store *store, const struct store_key *first, int count, entries *found)
{
    int result = disk_read(&store->disk, first, count, found);
    if (result == -EUCLEAN) {
        LOCKED(&store->mutex);
        request_commit(store);
    }
    return result;
}

/* An entry leaves memory only once it is on the disk, so memory is always looked at first. */
int store_get(struct store *store, const struct store_key *key, struct buffer *value)
{
    CLEANUP(entries_free) entries found = {0};
    CLEANUP(entry_release)
    struct entry *like = entry_new(&(struct store_record){.key = *key}, ENTRY_PUT);
    if (!like)
        return -ENOMEM;
    pthread_mutex_lock(&store->mutex);
    struct entry *pending = pending_find(&store->pending, like);
    int result = pending ? entries_add(&found, pending) : 0;
    pthread_mutex_unlock(&store->mutex);

    if (!pending)
        result = read_disk(store, key, 1, &found);
    if (result < 0)
        return result;
    const struct entry *entry = found.count ? found.items[0] : NULL;
    if (!entry || entry->action == ENTRY_REMOVE || entry->record.key.part != key->part)
        return -ENOENT;
    buffer_append(value, entry->record.value, entry->record.length);
    return value->failed ? -ENOMEM : 0;
}

static int list_pending(struct store *store, enum collection collection, const char *name,
                        entries *list)
{
    LOCKED(&store->mutex);
    return pending_list(&store->pending, collection, name, list);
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
    if (list_pending(store, first->collection, first->name, &pending) < 0)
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
    int result = list_pending(store, collection, NULL, &pending);
    for (size_t i = 0; result == 0 && i < pending.count; i++)
        result = entries_add(&sorted, pending.items[i]);
    LIST_SORT(&sorted, compare_keys);
    if (result == 0)
        result = read_disk(store, &(struct store_key){.collection = collection}, 0, &stored);
    if (result == -ENODATA)
        result = 0;

    for (size_t i = 0; result == 0 && i < stored.count; i++) {
        if (!is_superseded(&stored.items[i], &sorted))
            result = visit(&stored.items[i]->record, context);
    }
    for (size_t i = 0; result == 0 && i < pending.count; i++) {
        if (pending.items[i]->action != ENTRY_REMOVE)
            result = visit(&(struct store_record){.key = pending.items[i]->record.key}, context);
    }
    return result;
}

static void set_state(struct store *store, enum disk_state state)
{
    if (state != DISK_UNWRITABLE || store->state != DISK_UNWRITABLE)
        store->retry_ms = FIRST_RETRY_MS;
    else if (store->retry_ms < LONGEST_RETRY_MS)
        store->retry_ms *= 2;
    store->retry_at_ns = boot_ns() + store->retry_ms * NS_PER_MS;
    store->state = state;
}

/* Releases the mutex while it writes. */
static void commit_pending(struct store *store, bool last)
{
    while (store->open_groups)
        pthread_cond_wait(&store->work, &store->mutex);
    CLEANUP(entries_free) entries batch = {0};
    CLEANUP(buffer_free) struct buffer mark = {0};
    uint64_t requested = store->requested;
    uint64_t lost[COLLECTION_COUNT] = {0};
    int result = pending_list(&store->pending, COLLECTION_COUNT, NULL, &batch);

    pthread_mutex_unlock(&store->mutex);
    enum disk_state state = DISK_UNWRITABLE;
    if (result == 0 && store_clock_mark(&store->clock, last, &mark) == 0 &&
        entries_add_new(&batch, &(struct store_record){clock_key, mark.data, mark.length},
                        ENTRY_PIN) == 0)
        state = disk_commit(&store->disk, &batch, store_clock_now(&store->clock), lost);
    pthread_mutex_lock(&store->mutex);

    set_state(store, state);
    if (state == DISK_WRITABLE) {
        store->committed = requested;
        LIST_EACH(item, &batch)
            pending_forget(&store->pending, *item);
    }
    add_losses(store, lost);
    pthread_cond_broadcast(&store->done);
}

static bool is_commit_due(const struct store *store, uint64_t now_ns)
{
    if (store->state == DISK_WRITABLE)
        return store->committed != store->requested;
    return store->state == DISK_UNWRITABLE && now_ns >= store->retry_at_ns;
}

void store_commit(struct store *store)
{
    LOCKED(&store->mutex);
    if (store->state == DISK_WRITABLE && store->committed != store->requested)
        commit_pending(store, false);
}

void store_wake(struct store *store)
{
    LOCKED(&store->mutex);
    store->task_due = true;
    pthread_cond_signal(&store->work);
}

void store_set_task(struct store *store, void (*task)(void *context), void *context)
{
    LOCKED(&store->mutex);
    store->task = task;
    store->task_context = context;
    while (store->in_task && !task)
        pthread_cond_wait(&store->done, &store->mutex);
}

static void await_work(struct store *store)
{
    for (uint64_t now = boot_ns();
         !store->stopping && !store->task_due && !is_commit_due(store, now); now = boot_ns()) {
        struct timespec retry = monotonic_deadline(store->retry_at_ns - now);
        if (store->state == DISK_UNWRITABLE)
            condition_wait_until(&store->work, &store->mutex, &retry);
        else
            pthread_cond_wait(&store->work, &store->mutex);
    }
}

/* Releases the mutex while the task runs. */
static void run_task(struct store *store)
{
    void (*task)(void *) = store->task;
    void *context = store->task_context;
    store->in_task = true;
    pthread_mutex_unlock(&store->mutex);
    task(context);
    pthread_mutex_lock(&store->mutex);
    store->in_task = false;
    pthread_cond_broadcast(&store->done);
}

static void *run_writer(void *context)
{
    struct store *store = context;
    LOCKED(&store->mutex);
    for (bool last = false; !last;) {
        await_work(store);
        store->task_due = false;
        if (store->task)
            run_task(store);
        last = store->stopping;
        if (last ? store->state != DISK_FORBIDDEN : is_commit_due(store, boot_ns()))
            commit_pending(store, last);
    }
    return NULL;
}

static int start(struct model *model, struct error *error)
{
    struct store *store = store_of(model);
    const struct settings *settings = model_settings(model);
    set_state(store, disk_open(&store->disk, settings->state_dir, settings->store_limit_bytes));
    status_count("store_dropped_records", 0);

    CLEANUP(buffer_free) struct buffer mark = {0};
    (void)store_get(store, &clock_key, &mark);
    store_clock_start(&store->clock, &mark);

    int code = pthread_create(&store->writer, NULL, run_writer, store);
    if (code != 0) {
        disk_close(&store->disk);
        return error_set(error, -code, "cannot start the store's thread: %s", strerror(code));
    }
    pthread_setname_np(store->writer, "store");
    return 0;
}

static void stop(struct model *model)
{
    struct store *store = store_of(model);
    pthread_mutex_lock(&store->mutex);
    store->stopping = true;
    pthread_cond_signal(&store->work);
    pthread_mutex_unlock(&store->mutex);
    pthread_join(store->writer, NULL);
    disk_close(&store->disk);
    pending_clear(&store->pending);
}

const struct module store_module = {
    .state_size = sizeof(struct store), .start = start, .stop = stop};

struct store *store_of(struct model *model)
{
    return model_state(model, &store_module);
}

const struct store_clock *store_clock(const struct store *store)
{
    return &store->clock;
}
