#include "fs/record/past/frame.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>
#include <zstd.h>

#define FRAME_BYTES_MAX ((size_t)64 << 20)
#define COMPRESSION_LEVEL 1
#define NO_BASE (-1)

int compare_names(struct byte_reader left, struct byte_reader right)
{
    size_t a = bytes_left(left), b = bytes_left(right);
    return (MIN(a, b) ? memcmp(left.next, right.next, MIN(a, b)) : 0) ?: COMPARE(a, b);
}

static int compare_entries(const void *left, const void *right)
{
    const struct frame_entry *a = left, *b = right;
    return compare_names(a->name, b->name) ?: COMPARE(a->packed.next, b->packed.next);
}

/* Twice its place in the base, from 1, plus 1 if apart; its windows; its name if it has no base. */
static bool parse_entry(struct byte_reader *reader, const struct frame *base,
                        struct frame_entry *entry)
{
    uint64_t head = 0;
    if (!leb128_next(reader, NUMBER_BITS, &head) || head / 2 > base->entries.count ||
        !leb128_next(reader, 64, &entry->windows) || !leb128_next(reader, 64, &entry->rested))
        return false;
    entry->apart = head % 2;
    entry->base = head / 2 ? &base->entries.items[head / 2 - 1] : NULL;
    if (entry->base)
        entry->name = entry->base->name;
    return (entry->base || counted_next(reader, &entry->name)) &&
           bytes_left(entry->name) < NAME_SIZE && counted_next(reader, &entry->packed);
}

int frame_parse(struct buffer *bytes, const struct frame *base, struct frame *frame)
{
    struct byte_reader reader = byte_reader_of(bytes->data, bytes->length);
    frame->bytes = bytes->data;
    *bytes = (struct buffer){0};
    while (bytes_left(reader)) {
        struct frame_entry *entry = LIST_ADD(&frame->entries);
        if (!entry || !parse_entry(&reader, base, entry))
            return entry ? -EBADMSG : -ENOMEM;
    }
    LIST_SORT(&frame->entries, compare_entries);
    return 0;
}

void frame_free(struct frame *frame)
{
    free(frame->own_layout);
    free(frame->bytes);
    free(frame->entries.items);
    *frame = (struct frame){0};
}

#define STORED_NAME_SIZE 40

/* With the time in the name, all payers' keys for one moment lie together in the store's index. */
static struct store_key stored_key(const struct store_key *key, char name[static STORED_NAME_SIZE])
{
    (void)snprintf(name, STORED_NAME_SIZE, "%s%010" PRIx64, key->name, (uint64_t)key->part);
    return (struct store_key){key->collection, name, key->owner, key->part};
}

void frame_remove(struct store *store, const struct store_key *key)
{
    char name[STORED_NAME_SIZE];
    struct store_key stored = stored_key(key, name);
    store_remove(store, &stored);
}

static struct store_key layout_key(int64_t id)
{
    return (struct store_key){COLLECTION_MARKS, "layout", 0, id};
}

void frame_store_layout(struct store *store)
{
    const struct layout *layout = layout_of_this_release();
    if (!layout)
        return;
    struct store_key key = layout_key(layout_id(layout));
    store_put_pinned(store, &key, layout_text(layout), strlen(layout_text(layout)));
}

static int find_layout(struct store *store, int64_t id, struct frame *frame)
{
    frame->layout = layout_of_this_release();
    if (frame->layout && layout_id(frame->layout) == id)
        return 0;
    CLEANUP(buffer_free) struct buffer text = {0};
    struct store_key key = layout_key(id);
    int result = store_get(store, &key, &text);
    frame->layout = frame->own_layout = text.data ? layout_parse(text.data, text.length) : NULL;
    return result ?: frame->layout ? 0 : -EBADMSG;
}

static int expand(struct byte_reader compressed, struct buffer *bytes)
{
    unsigned long long size = ZSTD_getFrameContentSize(compressed.next, bytes_left(compressed));
    if (size > FRAME_BYTES_MAX)
        return -EBADMSG;
    if (!(bytes->data = malloc(size + 1)))
        return -ENOMEM;
    bytes->length = ZSTD_decompress(bytes->data, size, compressed.next, bytes_left(compressed));
    return ZSTD_isError(bytes->length) ? -EBADMSG : 0;
}

/* Without `base`, it must be one itself. */
static int load(struct store *store, const struct store_key *key, struct frame *base,
                struct frame *frame)
{
    CLEANUP(buffer_free) struct buffer value = {0}, bytes = {0};
    char name[STORED_NAME_SIZE];
    struct store_key stored = stored_key(key, name);
    int result = store_get(store, &stored, &value);
    struct byte_reader reader = byte_reader_of(value.data, value.length);
    int64_t layout = 0;
    struct store_key base_key = *key;
    if (result < 0)
        return result;
    if (!number_next(&reader, &layout) || !number_next(&reader, &base_key.part) ||
        (!base && base_key.part != NO_BASE))
        return -EBADMSG;

    bool based = base && base_key.part != NO_BASE;
    if (based && !base->bytes)
        result = frame_load(store, &base_key, NULL, base);
    else if (based && base->part != base_key.part)
        result = -EBADMSG;
    frame->part = key->part;
    result = result ?: find_layout(store, layout, frame) ?: expand(reader, &bytes);
    return result ?: frame_parse(&bytes, based ? base : &(struct frame){0}, frame);
}

int frame_load(struct store *store, const struct store_key *key, struct frame *base,
               struct frame *frame)
{
    int result = load(store, key, base, frame);
    if (result < 0)
        frame_free(frame);
    return result == -EBADMSG ? -ENOENT : result;
}

int frame_unpack(const struct frame *frame, const struct frame_entry *entry,
                 struct profile *profile)
{
    profile_init(profile, bytes_left(entry->name) ? SUBJECT_CONTAINER : SUBJECT_NODE);
    if (!entry->base)
        return profile_unpack(frame->layout, entry->packed, NULL, profile);
    if (!bytes_left(entry->packed))
        return frame_unpack(frame, entry->base, profile);
    CLEANUP(profile_free) struct profile base;
    return frame_unpack(frame, entry->base, &base)
               ?: profile_unpack(frame->layout, entry->packed, &base, profile);
}

static int compare_to_name(const void *name, const void *entry)
{
    return compare_names(*(const struct byte_reader *)name,
                         ((const struct frame_entry *)entry)->name);
}

static const struct frame_entry *find_base(const struct frame_writer *writer,
                                           struct byte_reader name)
{
    const struct frame *base = &writer->base;
    return base->entries.count ? bsearch(&name, base->entries.items, base->entries.count,
                                         sizeof(*base->entries.items), compare_to_name)
                               : NULL;
}

static void append_entry(struct frame_writer *writer, const struct frame_entry *entry)
{
    size_t length = bytes_left(entry->packed);
    if (writer->bytes.length + length > FRAME_BYTES_MAX / 2)
        return;
    uint64_t place = entry->base ? (uint64_t)(entry->base - writer->base.entries.items) + 1 : 0;
    leb128_append(&writer->bytes, 2 * place + entry->apart);
    leb128_append(&writer->bytes, entry->windows);
    leb128_append(&writer->bytes, entry->rested);
    if (!entry->base)
        counted_append(&writer->bytes, entry->name.next, bytes_left(entry->name));
    counted_append(&writer->bytes, entry->packed.next, length);
}

void frame_add(struct frame_writer *writer, const struct frame_entry *entry,
               const struct profile *profile)
{
    struct frame_entry added = *entry;
    added.base = find_base(writer, entry->name);
    CLEANUP(buffer_free) struct buffer packed = {0};
    if (added.base) {
        CLEANUP(profile_free) struct profile base;
        packed.failed = frame_unpack(&writer->base, added.base, &base) < 0;
        profile_pack(profile, &base, &packed);
    } else {
        profile_pack(profile, NULL, &packed);
    }
    added.packed = byte_reader_of(packed.data, packed.length);
    if (!packed.failed)
        append_entry(writer, &added);
}

bool frame_repeat(struct frame_writer *writer, struct byte_reader name, uint64_t rested)
{
    const struct frame_entry *base = find_base(writer, name);
    if (!base || base->apart)
        return false;
    append_entry(writer, &(struct frame_entry){.packed = byte_reader_of("", 0),
                                               .windows = base->windows,
                                               .rested = rested,
                                               .base = base});
    return true;
}

static int finish(struct frame_writer *writer, int64_t part, struct buffer *value)
{
    CLEANUP(buffer_free) struct buffer bytes = writer->bytes;
    writer->bytes = (struct buffer){0};
    const struct layout *layout = layout_of_this_release();
    size_t room = ZSTD_compressBound(bytes.length);
    CLEANUP(free_pointer) void *compressed = malloc(room);
    if (bytes.failed || !layout || !compressed)
        return -ENOMEM;
    size_t length = ZSTD_compress(compressed, room, bytes.data, bytes.length, COMPRESSION_LEVEL);
    if (ZSTD_isError(length))
        return -ENOMEM;
    number_append(value, layout_id(layout));
    number_append(value, writer->base.bytes ? writer->base.part : NO_BASE);
    buffer_append(value, compressed, length);
    if (value->failed || writer->base.bytes)
        return value->failed ? -ENOMEM : 0;

    writer->base = (struct frame){.part = part, .layout = layout};
    if (frame_parse(&bytes, &(struct frame){0}, &writer->base) < 0)
        frame_free(&writer->base);
    return 0;
}

void frame_put(struct frame_writer *writer, struct store *store, const struct store_key *key)
{
    char name[STORED_NAME_SIZE];
    struct store_key stored = stored_key(key, name);
    CLEANUP(buffer_free) struct buffer value = {0};
    if (writer->bytes.length && finish(writer, key->part, &value) == 0)
        store_put(store, &stored, value.data, value.length);
}

struct frame_writer *frame_writer_of(frame_writers *writers, uid_t payer)
{
    LIST_EACH(writer, writers) {
        if (writer->payer == payer)
            return writer;
    }
    return LIST_APPEND(writers, (struct frame_writer){.payer = payer}) == 0
               ? &writers->items[writers->count - 1]
               : NULL;
}

void frame_writers_free(frame_writers *writers)
{
    LIST_EACH(writer, writers) {
        frame_free(&writer->base);
        buffer_free(&writer->bytes);
    }
    LIST_FREE(writers);
}
