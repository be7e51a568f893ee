/*
 * Which windows one worker recorded in one minute of the wall clock, and for whom. Frames go by
 * the boot clock, which never steps; this is stored under both clocks, and says how they stood.
 */
#pragma once

#include "profilefs/base/bytes.h"
#include "profilefs/record/store.h"

#define MINUTE_MS INT64_C(60000)
#define MINUTE_WINDOWS_MAX 62

/* In milliseconds. A window has its end, but not its start. */
struct window_span {
    int64_t from, to;
};

struct minute_index {
    char boot[17];
    int64_t wall_offset_ms, store_offset_ms; /* to add to the boot clock */
    size_t count;
    struct window_span windows[MINUTE_WINDOWS_MAX];
    LIST_OF(uid_t) payers;
    LIST_OF(uint32_t) troubled; /* see trouble_mark; only until it is merged */
};

void minute_free(struct minute_index *minute);

/* A short name for a boot ID. */
void minute_name_boot(const char *boot_id, char name[static 17]);

/* Stands for a subject whose every window is to be kept. A clash only keeps another's too. */
uint32_t trouble_mark(uid_t payer, struct byte_reader name);

struct store_key minute_window_key(const struct minute_index *minute, uid_t payer, size_t window);
struct store_key minute_merged_key(const struct minute_index *minute, uid_t payer);

void minute_encode(const struct minute_index *minute, bool with_troubled, struct buffer *bytes);

/* `minute` is all zeroes at first, and is to be freed whatever the result. */
int minute_decode(const void *bytes, size_t length, struct minute_index *minute);

/* Stores it, and puts it among the unmerged. */
void minute_put(struct store *store, const struct minute_index *minute);

typedef LIST_OF(struct minute_index) minute_list;
void minutes_free(minute_list *minutes);

/* By the wall clock. */
int minutes_list_unmerged(struct store *store, minute_list *minutes);
void minute_note_merged(struct store *store, const struct minute_index *minute);

/*
 * Appends those with a window at that time of one boot's clock, or with no `boot` of the wall
 * clock, which can read the same twice.
 */
int minutes_find(struct store *store, const char *boot, int64_t ms, minute_list *minutes);

/* The window at a time of its boot's clock, or -ENOENT. */
int minute_window_at(const struct minute_index *minute, int64_t ms);
