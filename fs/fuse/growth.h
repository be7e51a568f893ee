/*
 * What an open file holds of a file that grows: a head, the renderer's bookmark, and the bytes from
 * `base` on. All three are the handle's snapshot, so one store replaces them, and they outlive an
 * upgrade. What its reader has passed is dropped, and is made again if it is ever asked for.
 * The caller keeps threads apart, and the handle open.
 */
#pragma once

#include "fs/fuse/handles.h"

struct growth {
    uint64_t base, size;
    uint64_t checksum; /* of all `size` bytes */
    uint64_t position; /* where the latest read or seek has left the reader */
    uint64_t poll_key; /* by which the kernel is told of news, or 0 */
    uint64_t bookmark_length;
    char rest[];
};

/* NULL if nothing has been rendered for it. It lasts until the next change. */
struct growth *growth_of(struct handles *handles, uint64_t handle);

static inline const char *growth_bytes(const struct growth *growth)
{
    return growth->rest + growth->bookmark_length;
}

/* Appends the snapshot of a whole file. */
void growth_pack(const struct buffer *bookmark, const struct buffer *text, struct buffer *snapshot);

/* Whether a whole file begins with all that an earlier one had. */
bool growth_continues(const struct growth *whole, const struct growth *earlier);

/* These two keep none of the bytes if the reader has no room for them. The first takes a whole. */
int growth_replace(struct handles *handles, uint64_t handle, struct buffer *snapshot);

/* With `passed`, it drops the bytes that it had. */
int growth_extend(struct handles *handles, uint64_t handle, const struct buffer *bookmark,
                  const struct buffer *text, bool passed);
