#include "fs/record/past/minute.h"

#include <inttypes.h>
#include <string.h>

#define BY_WALL_CLOCK "wall"
#define UNMERGED "unmerged"

/* A window lasts up to 300 seconds, and its review may be as late again. */
#define LONGEST_MS (11 * MINUTE_MS)

void minute_free(struct minute_index *minute)
{
    free(minute->payers.items);
    free(minute->troubled.items);
    *minute = (struct minute_index){0};
}

void minutes_free(minute_list *minutes)
{
    LIST_EACH(minute, minutes)
        minute_free(minute);
    LIST_FREE(minutes);
}

void minute_name_boot(const char *boot_id, char name[static 17])
{
    (void)snprintf(name, 17, "%016" PRIx64, hash_text(boot_id));
}

uint32_t trouble_mark(uid_t payer, struct byte_reader name)
{
    return (uint32_t)(hash_bytes(name.next, bytes_left(name)) >> 16) ^ payer;
}

struct store_key minute_window_key(const struct minute_index *minute, uid_t payer, size_t window)
{
    return (struct store_key){COLLECTION_WINDOWS, minute->boot, payer, minute->windows[window].to};
}

struct store_key minute_merged_key(const struct minute_index *minute, uid_t payer)
{
    return (struct store_key){COLLECTION_MINUTES, minute->boot, payer, minute->windows[0].to};
}

static struct store_key index_key(const struct minute_index *minute, const char *name)
{
    return (struct store_key){COLLECTION_MOMENTS, name ?: minute->boot, 0,
                              minute->windows[0].from + (name ? minute->wall_offset_ms : 0)};
}

void minute_encode(const struct minute_index *minute, bool with_troubled, struct buffer *bytes)
{
    counted_append(bytes, minute->boot, strlen(minute->boot));
    number_append(bytes, minute->wall_offset_ms);
    number_append(bytes, minute->store_offset_ms);
    number_append(bytes, (int64_t)minute->count);
    for (size_t i = 0; i < minute->count; i++) {
        number_append(bytes, minute->windows[i].from - (i ? minute->windows[i - 1].to : 0));
        number_append(bytes, minute->windows[i].to - minute->windows[i].from);
    }
    number_append(bytes, (int64_t)minute->payers.count);
    LIST_EACH(payer, &minute->payers)
        number_append(bytes, *payer);
    number_append(bytes, with_troubled ? (int64_t)minute->troubled.count : 0);
    for (size_t i = 0; with_troubled && i < minute->troubled.count; i++)
        number_append(bytes, minute->troubled.items[i]);
}

static bool decode_windows(struct byte_reader *reader, struct minute_index *minute)
{
    int64_t count = 0, gap = 0, length = 0, end = 0;
    if (!number_next(reader, &count) || count < 1 || count > MINUTE_WINDOWS_MAX)
        return false;
    for (; minute->count < (size_t)count; end += gap + length) {
        if (!number_next(reader, &gap) || !number_next(reader, &length) || gap < 0 || length < 0)
            return false;
        minute->windows[minute->count++] = (struct window_span){end + gap, end + gap + length};
    }
    return true;
}

int minute_decode(const void *bytes, size_t length, struct minute_index *minute)
{
    struct byte_reader reader = byte_reader_of(bytes, length), boot;
    if (!counted_next(&reader, &boot) || bytes_left(boot) != sizeof(minute->boot) - 1 ||
        !number_next(&reader, &minute->wall_offset_ms) ||
        !number_next(&reader, &minute->store_offset_ms) || !decode_windows(&reader, minute))
        return -EBADMSG;
    memcpy(minute->boot, boot.next, bytes_left(boot));
    for (int list = 0; list < 2; list++) {
        int64_t count = 0, number = 0;
        if (!number_next(&reader, &count))
            return -EBADMSG;
        for (; count > 0; count--) {
            if (!number_next(&reader, &number))
                return -EBADMSG;
            if ((list ? LIST_APPEND(&minute->troubled, (uint32_t)number)
                      : LIST_APPEND(&minute->payers, (uid_t)number)) < 0)
                return -ENOMEM;
        }
    }
    return 0;
}

void minute_put(struct store *store, const struct minute_index *minute)
{
    const char *const names[] = {NULL, BY_WALL_CLOCK, UNMERGED};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        CLEANUP(buffer_free) struct buffer bytes = {0};
        struct store_key key = index_key(minute, names[i]);
        minute_encode(minute, i == COUNT_OF(names) - 1, &bytes);
        if (!bytes.failed)
            store_put(store, &key, bytes.data, bytes.length);
    }
}

void minute_note_merged(struct store *store, const struct minute_index *minute)
{
    struct store_key key = index_key(minute, UNMERGED);
    store_remove(store, &key);
}

struct search {
    minute_list *minutes;
    int64_t ms; /* INT64_MAX for any */
    bool by_wall_clock;
};

static int consider(const struct store_record *record, void *context)
{
    const struct search *search = context;
    if (record->key.part >= search->ms)
        return 1;
    struct minute_index minute = {0};
    int result = minute_decode(record->value, record->length, &minute);
    int64_t offset_ms = search->by_wall_clock ? minute.wall_offset_ms : 0;
    bool wanted = result == 0 && (search->ms == INT64_MAX ||
                                  minute_window_at(&minute, search->ms - offset_ms) >= 0);
    if (!wanted || (result = LIST_APPEND(search->minutes, minute)) < 0)
        minute_free(&minute);
    return result == -ENOMEM ? result : 0;
}

int minutes_list_unmerged(struct store *store, minute_list *minutes)
{
    return store_each_part(store, &(struct store_key){COLLECTION_MOMENTS, UNMERGED, 0, INT64_MIN},
                           consider, &(struct search){minutes, INT64_MAX, false});
}

int minutes_find(struct store *store, const char *boot, int64_t ms, minute_list *minutes)
{
    struct store_key first = {COLLECTION_MOMENTS, boot ?: BY_WALL_CLOCK, 0, ms - LONGEST_MS};
    int result = store_each_part(store, &first, consider, &(struct search){minutes, ms, !boot});
    return result < 0 ? result : 0;
}

int minute_window_at(const struct minute_index *minute, int64_t ms)
{
    for (size_t i = 0; i < minute->count; i++) {
        if (minute->windows[i].from < ms && ms <= minute->windows[i].to)
            return (int)i;
    }
    return -ENOENT;
}
