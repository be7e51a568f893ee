/*
 * Looks a key up in a Bolt database, where Podman before 4.8 keeps labels and start times. It takes
 * no lock, so it may meet a page that is being rewritten: every offset is checked.
 */
#include <string.h>

#include "probes/runtimes/formats.h"

#define BOLT_MAGIC 0xED0CDAED
#define BRANCH_PAGE 1
#define LEAF_PAGE 2
#define DEPTH_MAX 16

struct page_header {
    uint64_t id;
    uint16_t flags, count;
    uint32_t overflow;
};

/* With no `root`, its only page follows it. */
struct bucket {
    uint64_t root, sequence;
};

struct meta_page {
    struct page_header header;
    uint32_t magic, version, page_size, flags;
    struct bucket top;
    uint64_t free_list, page_count, transaction, checksum;
};

/* `position` counts from the element itself. */
struct branch_element {
    uint32_t position, key_size;
    uint64_t page;
};

struct leaf_element {
    uint32_t flags, position, key_size, value_size;
};

static bool slice(struct slice whole, uint64_t offset, uint64_t length, struct slice *part)
{
    if (offset > whole.length || length > whole.length - offset)
        return false;
    *part = (struct slice){whole.bytes + offset, length};
    return true;
}

static bool load(struct slice whole, uint64_t offset, void *object, size_t size)
{
    struct slice part;
    if (!slice(whole, offset, size, &part))
        return false;
    memcpy(object, part.bytes, size);
    return true;
}

static bool page_at(struct slice database, uint32_t page_size, uint64_t id, struct slice *page)
{
    uint64_t offset;
    return !__builtin_mul_overflow(id, page_size, &offset) &&
           slice(database, offset, database.length - offset, page);
}

static int compare_key(struct slice key, const char *wanted)
{
    size_t length = strlen(wanted);
    int order = memcmp(key.bytes, wanted, key.length < length ? key.length : length);
    return order ? order : (key.length > length) - (key.length < length);
}

static bool search_leaf(struct slice page, unsigned count, const char *wanted, struct slice *value)
{
    for (unsigned i = 0; i < count; i++) {
        struct leaf_element element;
        struct slice key;
        uint64_t at = sizeof(struct page_header) + i * sizeof(element);
        if (!load(page, at, &element, sizeof(element)) ||
            !slice(page, at + element.position, element.key_size, &key))
            return false;
        if (compare_key(key, wanted) == 0)
            return slice(page, at + element.position + element.key_size, element.value_size, value);
    }
    return false;
}

/* The child that would hold the key, or 0. */
static uint64_t search_branch(struct slice page, unsigned count, const char *wanted)
{
    uint64_t child = 0;
    for (unsigned i = 0; i < count; i++) {
        struct branch_element element;
        struct slice key;
        uint64_t at = sizeof(struct page_header) + i * sizeof(element);
        if (!load(page, at, &element, sizeof(element)) ||
            !slice(page, at + element.position, element.key_size, &key) ||
            compare_key(key, wanted) > 0)
            break;
        child = element.page;
    }
    return child;
}

static bool search_bucket(struct slice database, uint32_t page_size, struct slice bytes,
                          const char *wanted, struct slice *value)
{
    struct bucket bucket;
    struct page_header header;
    struct slice page;
    if (!load(bytes, 0, &bucket, sizeof(bucket)) ||
        !(bucket.root ? page_at(database, page_size, bucket.root, &page)
                      : slice(bytes, sizeof(bucket), bytes.length - sizeof(bucket), &page)))
        return false;

    for (unsigned depth = 0; depth < DEPTH_MAX && load(page, 0, &header, sizeof(header)); depth++) {
        if (header.flags == LEAF_PAGE)
            return search_leaf(page, header.count, wanted, value);
        if (header.flags != BRANCH_PAGE ||
            !page_at(database, page_size, search_branch(page, header.count, wanted), &page))
            break;
    }
    return false;
}

static bool load_meta(struct slice bytes, uint64_t offset, struct meta_page *meta)
{
    size_t summed = offsetof(struct meta_page, checksum) - sizeof(meta->header);
    return load(bytes, offset, meta, sizeof(*meta)) && meta->magic == BOLT_MAGIC &&
           meta->checksum == hash_bytes((const char *)meta + sizeof(meta->header), summed);
}

int bolt_find(struct slice database, const char *const keys[], size_t count, struct slice *value)
{
    struct meta_page meta, other;
    if (!load_meta(database, 0, &meta))
        return -EBADMSG;
    if (load_meta(database, meta.page_size, &other) && other.transaction > meta.transaction)
        meta = other;

    struct slice found = {(const char *)&meta.top, sizeof(meta.top)};
    for (size_t i = 0; i < count; i++) {
        if (!search_bucket(database, meta.page_size, found, keys[i], &found))
            return -ENOENT;
    }
    *value = found;
    return 0;
}
