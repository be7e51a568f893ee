/* Which figures, texts and columns a release packs, and in what order. */
#pragma once

#include "profilefs/schema/profile.h"

#define LAYOUT_SLOTS_MAX 1024
#define LAYOUT_GROUPS_MAX 64
#define LAYOUT_TEXT_SIZE 32768

enum slot_kind {
    SLOT_NUMBER, /* a double */
    SLOT_ID,     /* a PID or a user */
    SLOT_LETTER,
    SLOT_STRING, /* an array in a row */
    SLOT_TEXT,   /* a pointer in the profile */
};

/* One value, and where it goes in a profile or a row. */
struct slot {
    enum slot_kind kind;
    uint32_t offset, size; /* the size is 0 if this release has no such value */
    double scale;
};

/* The first has the profile's own values, and each other one a table's columns. */
struct slot_group {
    const struct table *table; /* NULL if this release has no such table */
    const struct slot *slots;
    size_t count;
};

struct layout {
    int64_t id;
    size_t slot_count, group_count;
    struct slot slots[LAYOUT_SLOTS_MAX];
    struct slot_group groups[LAYOUT_GROUPS_MAX];
    char text[LAYOUT_TEXT_SIZE];
};

/* NULL without memory, and then nothing can be packed. */
const struct layout *layout_of_this_release(void);

/* A layout is stored as text, and known by the hash of that. */
const char *layout_text(const struct layout *layout);
int64_t layout_id(const struct layout *layout);

/* One to free, or NULL. What this release does not know is skipped when it is unpacked. */
struct layout *layout_parse(const char *text, size_t length);
