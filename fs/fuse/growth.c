#include "fs/fuse/growth.h"

#include <string.h>

#include "profilefs/base/keep.h"

FROZEN(sizeof(struct growth) == 48 && AT(growth, size, 8) && AT(growth, checksum, 16) &&
       AT(growth, position, 24) && AT(growth, poll_key, 32) && AT(growth, bookmark_length, 40));

struct growth *growth_of(struct handles *handles, uint64_t handle)
{
    return handle_snapshot_bytes(handles, handle);
}

/* Unlike hash_bytes, it can be carried on. */
static uint64_t add_to_checksum(uint64_t checksum, const char *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        checksum = checksum * 1000003 + (unsigned char)bytes[i];
    return checksum;
}

void growth_pack(const struct buffer *bookmark, const struct buffer *text, struct buffer *snapshot)
{
    struct growth head = {.size = text->length,
                          .checksum = add_to_checksum(0, text->data, text->length),
                          .bookmark_length = bookmark->length};
    buffer_append(snapshot, &head, sizeof(head));
    buffer_append(snapshot, bookmark->data, bookmark->length);
    buffer_append(snapshot, text->data, text->length);
}

bool growth_continues(const struct growth *whole, const struct growth *earlier)
{
    return whole->size >= earlier->size &&
           add_to_checksum(0, growth_bytes(whole), earlier->size) == earlier->checksum;
}

static int keep(struct handles *handles, uint64_t handle, struct buffer *snapshot)
{
    if (snapshot->failed)
        return -ENOMEM;
    int result = handle_swap_snapshot(handles, handle, snapshot->data, snapshot->length);
    if (result != -ENOMEM)
        return result;
    struct growth *head = (void *)snapshot->data;
    uint64_t base = head->base;
    head->base = head->size;
    result = handle_swap_snapshot(handles, handle, head, sizeof(*head) + head->bookmark_length);
    head->base = base;
    return result;
}

int growth_replace(struct handles *handles, uint64_t handle, struct buffer *snapshot)
{
    const struct growth *old = growth_of(handles, handle);
    struct growth *head = (void *)snapshot->data;
    if (old && !snapshot->failed) {
        head->poll_key = old->poll_key;
        head->position = old->position;
    }
    return keep(handles, handle, snapshot);
}

int growth_extend(struct handles *handles, uint64_t handle, const struct buffer *bookmark,
                  const struct buffer *text, bool passed)
{
    struct growth *old = growth_of(handles, handle), head = *old;
    head.base = passed ? old->size : old->base;
    if (!text->length && head.base == old->base && bookmark->length == old->bookmark_length &&
        memcmp(old->rest, bookmark->data, bookmark->length) == 0)
        return 0;
    head.size += text->length;
    head.checksum = add_to_checksum(old->checksum, text->data, text->length);
    head.bookmark_length = bookmark->length;

    CLEANUP(buffer_free) struct buffer snapshot = {0};
    buffer_append(&snapshot, &head, sizeof(head));
    buffer_append(&snapshot, bookmark->data, bookmark->length);
    buffer_append(&snapshot, growth_bytes(old), passed ? 0 : old->size - old->base);
    buffer_append(&snapshot, text->data, text->length);
    return keep(handles, handle, &snapshot);
}
