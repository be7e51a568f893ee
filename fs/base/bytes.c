#include "profilefs/base/bytes.h"

struct byte_reader byte_reader_of(const void *bytes, size_t length)
{
    const unsigned char *first = bytes;
    return (struct byte_reader){first, length ? first + length : first};
}

void leb128_append(struct buffer *bytes, uint64_t number)
{
    unsigned char encoded[10];
    size_t length = 0;
    for (; number >= 0x80; number >>= 7)
        encoded[length++] = (unsigned char)(number | 0x80);
    encoded[length++] = (unsigned char)number;
    buffer_append(bytes, encoded, length);
}

bool leb128_next(struct byte_reader *reader, unsigned bits, uint64_t *number)
{
    *number = 0;
    for (unsigned shift = 0; shift < bits && reader->next != reader->end; shift += 7) {
        unsigned char byte = *reader->next++;
        *number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

void number_append(struct buffer *bytes, int64_t number)
{
    leb128_append(bytes, number < 0 ? ~((uint64_t)number << 1) : (uint64_t)number << 1);
}

static bool zigzag_next(struct byte_reader *reader, unsigned bits, int64_t *number)
{
    uint64_t zigzag;
    if (!leb128_next(reader, bits, &zigzag))
        return false;
    *number = zigzag & 1 ? -(int64_t)(zigzag >> 1) - 1 : (int64_t)(zigzag >> 1);
    return true;
}

bool number_next(struct byte_reader *reader, int64_t *number)
{
    return zigzag_next(reader, NUMBER_BITS, number);
}

bool wide_number_next(struct byte_reader *reader, int64_t *number)
{
    return zigzag_next(reader, 64, number);
}

void counted_append(struct buffer *record, const void *bytes, size_t length)
{
    number_append(record, (int64_t)length);
    buffer_append(record, bytes, length);
}

bool counted_next(struct byte_reader *record, struct byte_reader *piece)
{
    int64_t length = 0;
    if (!number_next(record, &length) || length < 0 || length > record->end - record->next)
        return false;
    *piece = byte_reader_of(record->next, (size_t)length);
    record->next += length;
    return true;
}
