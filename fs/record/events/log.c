#include "fs/record/events/log.h"

#include <inttypes.h>
#include <string.h>

#include "fs/record/store/clock.h"
#include "profilefs/base/status.h"

#define US_PER_SECOND UINT64_C(1000000)
#define LIFETIME_US (7 * DAY * US_PER_SECOND)
#define CHUNK_SPAN_US (DAY * US_PER_SECOND) /* a chunk lasts for as long as its latest event */
#define OPEN_CHUNKS_MAX 128
#define LATE_SECONDS                                                                               \
    (11 * MINUTE) /* a finding is logged after the longest window and its review                   \
                   */

/* Open files have cursors, so numbers must go on rising even if the store's clock is guessed. */
static const struct store_key last_key = {.collection = COLLECTION_MARKS, .name = "events"};

static struct store_key chunk_key(uid_t payer, uint64_t part)
{
    return (struct store_key){COLLECTION_EVENTS, CHUNK_NAME, payer, (int64_t)part};
}

static uint64_t clock_us(const struct event_log *log)
{
    double seconds = store_clock(log->store)->time_at_boot + (double)boot_ns() / NS_PER_SECOND;
    return (uint64_t)(fmax(seconds, 1) * US_PER_SECOND);
}

static uint64_t expired_until(const struct event_log *log)
{
    return MAX(clock_us(log), LIFETIME_US) - LIFETIME_US;
}

struct payer *log_payer(struct event_log *log, uid_t id)
{
    LIST_EACH(payer, &log->payers) {
        if (payer->id == id)
            return payer;
    }
    struct payer *payer = LIST_ADD(&log->payers);
    if (payer)
        payer->id = id;
    return payer;
}

static int compare_parts(const void *left, const void *right)
{
    return COMPARE(((const struct chunk *)left)->part, ((const struct chunk *)right)->part);
}

static struct chunk *find_chunk(const struct payer *payer, uint64_t part)
{
    return payer->chunks.count ? bsearch(&(struct chunk){.part = part}, payer->chunks.items,
                                         payer->chunks.count, sizeof(struct chunk), compare_parts)
                               : NULL;
}

static int add_chunk(struct payer *payer, struct chunk chunk)
{
    if (find_chunk(payer, chunk.part))
        return 0;
    struct chunk *place = LIST_ADD(&payer->chunks);
    if (!place)
        return -ENOMEM;
    for (; place > payer->chunks.items && place[-1].part > chunk.part; place--)
        *place = place[-1];
    *place = chunk;
    return 0;
}

struct key_walk {
    struct event_log *log;
    store_visitor *visit; /* optional */
    void *context;
};

static int note_key(const struct store_record *record, void *context)
{
    const struct key_walk *walk = context;
    if (strcmp(record->key.name, CHUNK_NAME) != 0)
        return walk->visit ? walk->visit(record, walk->context) : 0;
    LOCKED(&walk->log->lock);
    struct payer *payer = log_payer(walk->log, record->key.owner);
    uint64_t part = (uint64_t)record->key.part;
    if (!payer)
        return -ENOMEM;
    payer->last = MAX(payer->last, part + CHUNK_SPAN_US);
    return add_chunk(payer, (struct chunk){.part = part});
}

static int list_chunks(struct event_log *log, store_visitor *visit, void *context)
{
    int result = store_each_key(log->store, COLLECTION_EVENTS, note_key,
                                &(struct key_walk){log, visit, context});
    LOCKED(&log->lock);
    log->listed |= result == 0;
    return result;
}

static void save_last(const struct event_log *log)
{
    char text[24];
    int length = snprintf(text, sizeof(text), "%" PRIu64, log->last);
    store_put_pinned(log->store, &last_key, text, (size_t)length);
}

int log_open(struct event_log *log, struct store *store, store_visitor *visit, void *context)
{
    log->store = store;
    CLEANUP(buffer_free) struct buffer last = {0};
    bool known = store_get(store, &last_key, &last) == 0 && last.length;
    log->last = log->floor = known ? strtoull(last.data, NULL, 10) : clock_us(log);
    int result = list_chunks(log, visit, context);
    if (known)
        return result;
    LIST_EACH(payer, &log->payers)
        log->last = log->floor = MAX(log->last, payer->last);
    save_last(log); /* a cursor may be given out before the first event */
    return result;
}

static void payer_free(struct payer *payer)
{
    LIST_FREE(&payer->chunks);
    buffer_free(&payer->open);
}

void log_close(struct event_log *log)
{
    LIST_EACH(payer, &log->payers)
        payer_free(payer);
    LIST_FREE(&log->payers);
    for (size_t i = 0; i < RECENT_EVENTS; i++)
        buffer_free(&log->recent[i]);
}

static void remove_oldest_chunk(struct event_log *log, struct payer *payer)
{
    struct store_key key = chunk_key(payer->id, payer->chunks.items[0].part);
    store_remove(log->store, &key);
    memmove(payer->chunks.items, payer->chunks.items + 1,
            --payer->chunks.count * sizeof(struct chunk));
    if ((uint64_t)key.part == payer->open_part)
        buffer_free(&payer->open);
}

/* For one more chunk. As in the store, whoever has most loses, but root not its first half. */
static void make_room(struct event_log *log)
{
    struct payer *largest = NULL, *idlest = NULL;
    size_t chunks = 0, open = 0;
    uint64_t expired = expired_until(log);
    LIST_EACH(payer, &log->payers) {
        while (payer->chunks.count && payer->chunks.items[0].part + CHUNK_SPAN_US < expired)
            remove_oldest_chunk(log, payer);
        chunks += payer->chunks.count;
        open += payer->open.length > 0;
        if (payer->open.length && (!idlest || payer->last < idlest->last))
            idlest = payer;
        if (payer->chunks.count > (largest ? largest->chunks.count : 0) &&
            (payer->id != 0 || payer->chunks.count > CHUNKS_MAX / 2))
            largest = payer;
    }
    if (open >= OPEN_CHUNKS_MAX)
        buffer_free(&idlest->open);
    if (chunks >= CHUNKS_MAX && largest) {
        remove_oldest_chunk(log, largest);
        status_count("events_evicted_chunks", 1);
    }
}

static void forget_idle_payers(struct event_log *log)
{
    size_t kept = 0;
    LIST_EACH(payer, &log->payers) {
        if (payer->chunks.count)
            log->payers.items[kept++] = *payer;
        else
            payer_free(payer);
    }
    log->payers.count = kept;
}

static int add_to_chunk(struct event_log *log, uid_t id, const struct logged_event *event,
                        const struct buffer *bytes)
{
    uint64_t number = event->number;
    struct payer *payer = log_payer(log, id);
    if (!payer)
        return -ENOMEM;
    bool begins = !payer->open.length || payer->open.length + bytes->length > CHUNK_BYTES ||
                  number > payer->open_part + CHUNK_SPAN_US;
    if (begins) {
        buffer_free(&payer->open);
        make_room(log);
        if (add_chunk(payer, (struct chunk){number, .known = true}) < 0)
            return -ENOMEM;
        payer->open_part = number;
    }
    payer->last = MAX(payer->last, number);
    event_filter_add(&find_chunk(payer, payer->open_part)->filter, event);
    buffer_append(&payer->open, bytes->data, bytes->length);
    struct store_key key = chunk_key(id, payer->open_part);
    int result = payer->open.failed
                     ? -ENOMEM
                     : store_put(log->store, &key, payer->open.data, payer->open.length);
    if (result < 0)
        buffer_free(&payer->open);
    if (begins)
        forget_idle_payers(log);
    return result;
}

static struct logged_event recent_event(const struct event_log *log, size_t place)
{
    struct logged_event event = {0};
    struct slice bytes = slice_of_buffer(&log->recent[place % RECENT_EVENTS]);
    event_take(&bytes, &event);
    return event;
}

int log_add(struct event_log *log, uid_t payer, const struct logged_event *event)
{
    struct logged_event numbered = *event;
    numbered.number = MAX(log->last + 1, clock_us(log));
    numbered.skew = store_clock_skew(store_clock(log->store));
    struct buffer bytes = {0};
    event_append(&bytes, &numbered);
    int result = bytes.failed ? -ENOMEM : add_to_chunk(log, payer, &numbered, &bytes);
    if (result < 0) {
        buffer_free(&bytes);
        return result;
    }
    log->last = numbered.number;
    save_last(log);

    if (log->added >= RECENT_EVENTS)
        log->floor = recent_event(log, log->added).number;
    buffer_free(&log->recent[log->added % RECENT_EVENTS]);
    log->recent[log->added++ % RECENT_EVENTS] = bytes;
    return 0;
}

static size_t first_recent_after(const struct event_log *log, uint64_t cursor)
{
    size_t place = log->added;
    while (place > 0 && log->added - place < RECENT_EVENTS &&
           recent_event(log, place - 1).number > cursor)
        place--;
    return place;
}

enum event_news log_peek(struct event_log *log, const struct event_selection *selection,
                         uint64_t *cursor)
{
    LOCKED(&log->lock);
    if (*cursor < log->floor)
        return NEWS_UNKNOWN;
    for (size_t place = first_recent_after(log, *cursor); place < log->added; place++) {
        struct logged_event event = recent_event(log, place);
        if (event_is_selected(selection, &event))
            return NEWS_AT_HAND;
        *cursor = event.number;
    }
    return NEWS_NONE;
}

struct wanted {
    struct store_key key;
    uint64_t last; /* none of its events has a higher number */
    bool known;
};

/* What one reader is to get: up to `floor` from these chunks, and the rest from memory. */
struct plan {
    uint64_t after, floor, last;
    struct event_range range;
    LIST_OF(struct wanted) chunks;
    struct buffer recent;
};

static void plan_free(struct plan *plan)
{
    LIST_FREE(&plan->chunks);
    buffer_free(&plan->recent);
}

static int latest_first(const void *left, const void *right)
{
    return COMPARE(((const struct wanted *)right)->last, ((const struct wanted *)left)->last);
}

static int make_plan(struct event_log *log, const struct event_selection *selection,
                     struct plan *plan)
{
    LOCKED(&log->lock);
    plan->floor = log->floor;
    plan->last = log->last;
    for (size_t place = first_recent_after(log, plan->after); place < log->added; place++) {
        struct logged_event event = recent_event(log, place);
        if (event_is_selected(selection, &event))
            event_append(&plan->recent, &event);
    }
    for (size_t i = 0; i < log->payers.count && plan->after < plan->floor; i++) {
        const struct payer *payer = &log->payers.items[i];
        LIST_EACH(chunk, &payer->chunks) {
            bool latest = chunk + 1 == payer->chunks.items + payer->chunks.count;
            uint64_t last = MIN(latest ? payer->last : chunk[1].part, chunk->part + CHUNK_SPAN_US);
            if (last <= plan->after || chunk->part > plan->floor ||
                (double)last < plan->range.from * US_PER_SECOND ||
                (double)chunk->part > (plan->range.until + LATE_SECONDS) * US_PER_SECOND ||
                (chunk->known && !event_filter_may_have(&chunk->filter, selection)))
                continue;
            struct wanted wanted = {chunk_key(payer->id, chunk->part), last, chunk->known};
            if (LIST_APPEND(&plan->chunks, wanted) < 0)
                return -ENOMEM;
        }
    }
    LIST_SORT(&plan->chunks, latest_first);
    return plan->recent.failed ? -ENOMEM : 0;
}

struct stored {
    uint64_t number;
    size_t offset, length;
};
typedef LIST_OF(struct stored) stored_list;

/* Whether enough have been found that are later than any in this chunk and those after it. */
static bool has_enough(const stored_list *found, const struct wanted *next, size_t enough)
{
    size_t later = 0;
    for (size_t i = 0; found->count >= enough && i < found->count; i++)
        later += found->items[i].number > next->last;
    return later >= enough;
}

static int compare_numbers(const void *left, const void *right)
{
    return COMPARE(((const struct stored *)left)->number, ((const struct stored *)right)->number);
}

/* An earlier worker's chunk never changes again. */
static void learn_filter(struct event_log *log, const struct store_key *key, struct slice events)
{
    struct chunk learnt = {(uint64_t)key->part, .known = true};
    for (struct logged_event event; event_take(&events, &event);)
        event_filter_add(&learnt.filter, &event);
    LOCKED(&log->lock);
    const struct payer *payer = log_payer(log, key->owner);
    struct chunk *chunk = payer ? find_chunk(payer, learnt.part) : NULL;
    if (chunk)
        *chunk = learnt;
}

/* With -EIO, it has appended all that could be read. */
static int read_chunks(struct event_log *log, const struct event_selection *selection,
                       const struct plan *plan, struct buffer *events)
{
    CLEANUP(buffer_free) struct buffer found = {0};
    CLEANUP(list_free) stored_list order = {0};
    int shortfall = 0;
    LIST_EACH(wanted, &plan->chunks) {
        if (has_enough(&order, wanted, plan->range.latest))
            break;
        CLEANUP(buffer_free) struct buffer chunk = {0};
        int result = store_get(log->store, &wanted->key, &chunk);
        if (result < 0 && result != -ENOENT && result != -ENODATA)
            shortfall = -EIO;
        struct slice rest = slice_of_buffer(&chunk);
        if (result == 0 && !wanted->known)
            learn_filter(log, &wanted->key, rest);
        for (struct logged_event event; event_take(&rest, &event);) {
            if (event.number <= plan->after || event.number > plan->floor ||
                event.time - (double)event.skew >= plan->range.until ||
                !event_is_selected(selection, &event))
                continue;
            size_t offset = found.length;
            event_append(&found, &event);
            if (found.failed || LIST_APPEND(&order, (struct stored){event.number, offset,
                                                                    found.length - offset}) < 0)
                return -ENOMEM;
        }
    }
    LIST_SORT(&order, compare_numbers);
    LIST_EACH(stored, &order)
        buffer_append(events, found.data + stored->offset, stored->length);
    return shortfall;
}

/* False if the disk may have chunks after the cursor that the payers do not. */
static bool has_listed(struct event_log *log, uint64_t cursor)
{
    pthread_mutex_lock(&log->lock);
    bool enough = log->listed || cursor >= log->floor;
    pthread_mutex_unlock(&log->lock);
    return enough || (may_wait() && list_chunks(log, NULL, NULL) == 0);
}

int log_gather(struct event_log *log, const struct event_selection *selection,
               const struct event_range *range, uint64_t *cursor, struct buffer *events)
{
    bool listed = has_listed(log, *cursor);
    CLEANUP(plan_free)
    struct plan plan = {.after = *cursor ?: expired_until(log),
                        .range = range ? *range : (struct event_range){0, INFINITY, SIZE_MAX}};
    int result = make_plan(log, selection, &plan);
    if (result < 0)
        return result;
    if (wait_was_declined() || (plan.chunks.count && !may_wait()))
        return -EAGAIN;

    size_t before = events->length;
    result = read_chunks(log, selection, &plan, events) ?: listed ? 0 : -EIO;
    if (result < 0 && (result != -EIO || *cursor)) {
        events->length = before;
        return result;
    }
    buffer_append(events, plan.recent.data, plan.recent.length);
    if (events->failed)
        return -ENOMEM;
    *cursor = MAX(*cursor, plan.last);
    return 0;
}
