/* Numbers in a few bytes each, as LEB128. Reading gives false where the bytes make no sense. */
#pragma once

#include "profilefs/base/support.h"

#define NUMBER_BITS 56 /* so that no sum of a few numbers overflows */

struct byte_reader {
    const unsigned char *next, *end;
};
struct byte_reader byte_reader_of(const void *bytes, size_t length);

static inline size_t bytes_left(struct byte_reader reader)
{
    return (size_t)(reader.end - reader.next);
}

void leb128_append(struct buffer *bytes, uint64_t number);
bool leb128_next(struct byte_reader *reader, unsigned bits, uint64_t *number);

/* With a sign, in zigzag form. The first reads NUMBER_BITS, and the second any. */
void number_append(struct buffer *bytes, int64_t number);
bool number_next(struct byte_reader *reader, int64_t *number);
bool wide_number_next(struct byte_reader *reader, int64_t *number);

/* Bytes after their length. */
void counted_append(struct buffer *record, const void *bytes, size_t length);
bool counted_next(struct byte_reader *record, struct byte_reader *piece);
