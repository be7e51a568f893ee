/* Takes the kernel's text apart. Input is bytes and a length, and is never trusted or copied. */
#pragma once

#include "profilefs/base/support.h"

struct slice {
    const char *bytes;
    size_t length;
};

struct slice slice_of(const char *text);
struct slice slice_of_buffer(const struct buffer *buffer);
bool slice_is(struct slice slice, const char *text);

/* These shorten `slice` if it matches. */
bool slice_drop_prefix(struct slice *slice, const char *prefix);
bool slice_drop_suffix(struct slice *slice, const char *suffix);

/* Copies as much as fits, and terminates it. False if it was cut. */
bool slice_copy(char *destination, size_t size, struct slice slice);
#define SLICE_COPY(array, slice) slice_copy(array, sizeof(array), slice)

/* Takes what precedes the next `separator`, or all that is left. False once nothing is. */
bool scan_until(struct slice *rest, char separator, struct slice *piece);

/* Takes the next run of anything but white space; it is empty at the end. */
struct slice scan_word(struct slice *rest);
void scan_skip_words(struct slice *rest, unsigned count);

/* The next word as an unsigned decimal number. */
bool scan_integer(struct slice *rest, uint64_t *value);

/* The same with an optional fraction; "max" is NO_LIMIT, and anything else UNMEASURED. */
double scan_number(struct slice *rest);
double slice_number(struct slice slice);

/* Finds "KEY VALUE" and "KEY: VALUE" lines. A key that is absent gets UNMEASURED. */
struct wanted_key {
    const char *key;
    double *value;
};
void scan_keyed(struct slice text, const struct wanted_key *wanted, size_t count);

/* Whether `item` is one of a list that commas separate. */
bool slice_lists(struct slice list, const char *item);
