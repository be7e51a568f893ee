/*
 * One record of the store, with all that one payer's subjects were in a window or a minute. Most
 * hold only how they differ from an earlier frame, their base, so any takes two reads.
 */
#pragma once

#include "profilefs/record/store.h"
#include "profilefs/schema/packed.h"

#define NODE_ENTRY "" /* the node's name in a frame */

struct frame_entry {
    struct byte_reader name, packed;
    uint64_t windows; /* a bit for each window of the minute that it is of */
    uint64_t rested;  /* and for each later one in which the subject was at rest, and as then */
    bool apart;       /* it overlaps the window before, so it is not to be merged */
    const struct frame_entry *base;
};

struct frame {
    int64_t part;
    struct layout *own_layout; /* if it is of another release */
    const struct layout *layout;
    char *bytes;
    LIST_OF(struct frame_entry) entries; /* by name */
};

/*
 * Both are all zeroes at first, and `base` must outlast `frame`. Frames that have one base may
 * share it. -ENOENT if either has gone.
 */
int frame_load(struct store *store, const struct store_key *key, struct frame *base,
               struct frame *frame);
void frame_free(struct frame *frame);

/* The steps of that. `bytes` are what follows the header, expanded; the frame takes them. */
int frame_parse(struct buffer *bytes, const struct frame *base, struct frame *frame);

/* `profile` needs no setting up, and is to be freed whatever the result. */
int frame_unpack(const struct frame *frame, const struct frame_entry *entry,
                 struct profile *profile);

int compare_names(struct byte_reader left, struct byte_reader right);

/* Makes a payer's frames, one after another. All zeroes, but for the payer, is ready. */
struct frame_writer {
    uid_t payer;
    struct frame base; /* empty for a frame that is to become the base */
    struct buffer bytes;
};

/* Of `entry`, the name, the windows and `apart` are used. */
void frame_add(struct frame_writer *writer, const struct frame_entry *entry,
               const struct profile *profile);

/* Lets the base's entry stand for these windows too. False if it has none that can. */
bool frame_repeat(struct frame_writer *writer, struct byte_reader name, uint64_t rested);

/* Stores the frame unless it is empty, and begins the next. */
void frame_put(struct frame_writer *writer, struct store *store, const struct store_key *key);
void frame_remove(struct store *store, const struct store_key *key);

typedef LIST_OF(struct frame_writer) frame_writers;

/* NULL without memory. */
struct frame_writer *frame_writer_of(frame_writers *writers, uid_t payer);

/* After this, each payer's next frame is a base. */
void frame_writers_free(frame_writers *writers);

/* For later releases, which could not unpack this one's frames without it. */
void frame_store_layout(struct store *store);
