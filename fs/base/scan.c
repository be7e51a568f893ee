#include "profilefs/base/scan.h"

#include <string.h>

struct slice slice_of(const char *text)
{
    return (struct slice){text, strlen(text)};
}

struct slice slice_of_buffer(const struct buffer *buffer)
{
    return (struct slice){buffer->data ? buffer->data : "", buffer->length};
}

static void advance(struct slice *slice, size_t length)
{
    slice->bytes += length;
    slice->length -= length;
}

bool slice_drop_prefix(struct slice *slice, const char *prefix)
{
    size_t length = strlen(prefix);
    if (slice->length < length || memcmp(slice->bytes, prefix, length) != 0)
        return false;
    advance(slice, length);
    return true;
}

bool slice_drop_suffix(struct slice *slice, const char *suffix)
{
    size_t length = strlen(suffix);
    if (slice->length < length ||
        memcmp(slice->bytes + slice->length - length, suffix, length) != 0)
        return false;
    slice->length -= length;
    return true;
}

bool slice_is(struct slice slice, const char *text)
{
    return slice_drop_prefix(&slice, text) && slice.length == 0;
}

bool slice_copy(char *destination, size_t size, struct slice slice)
{
    size_t length = slice.length < size ? slice.length : size - 1;
    memmove(destination, slice.bytes, length);
    destination[length] = '\0';
    return length == slice.length;
}

bool scan_until(struct slice *rest, char separator, struct slice *piece)
{
    if (rest->length == 0)
        return false;
    const char *end = memchr(rest->bytes, separator, rest->length);
    *piece = (struct slice){rest->bytes, end ? (size_t)(end - rest->bytes) : rest->length};
    advance(rest, piece->length + (end != NULL));
    return true;
}

static bool is_blank(char byte)
{
    return byte == ' ' || byte == '\t' || byte == '\n';
}

struct slice scan_word(struct slice *rest)
{
    while (rest->length > 0 && is_blank(*rest->bytes))
        advance(rest, 1);
    struct slice word = {rest->bytes, 0};
    while (word.length < rest->length && !is_blank(word.bytes[word.length]))
        word.length++;
    advance(rest, word.length);
    return word;
}

void scan_skip_words(struct slice *rest, unsigned count)
{
    while (count-- > 0)
        scan_word(rest);
}

static bool parse_digits(struct slice digits, uint64_t *value)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < digits.length; i++) {
        unsigned digit = (unsigned)(digits.bytes[i] - '0');
        if (digit > 9 || __builtin_mul_overflow(sum, 10, &sum) ||
            __builtin_add_overflow(sum, digit, &sum))
            return false;
    }
    if (digits.length > 0)
        *value = sum;
    return digits.length > 0;
}

bool scan_integer(struct slice *rest, uint64_t *value)
{
    return parse_digits(scan_word(rest), value);
}

double scan_number(struct slice *rest)
{
    struct slice word = scan_word(rest), digits;
    uint64_t whole = 0, fraction = 0;
    if (slice_is(word, "max"))
        return NO_LIMIT;
    if (!scan_until(&word, '.', &digits) || !parse_digits(digits, &whole))
        return UNMEASURED;
    if (word.length == 0)
        return (double)whole;
    if (!parse_digits(word, &fraction))
        return UNMEASURED;
    return (double)whole + (double)fraction / pow(10, (double)word.length);
}

double slice_number(struct slice slice)
{
    return scan_number(&slice);
}

void scan_keyed(struct slice text, const struct wanted_key *wanted, size_t count)
{
    for (size_t i = 0; i < count; i++)
        *wanted[i].value = UNMEASURED;

    size_t missing = count;
    for (struct slice line; missing > 0 && scan_until(&text, '\n', &line);) {
        for (size_t i = 0; i < count && line.length > 0; i++) {
            struct slice rest = line;
            if (*line.bytes != *wanted[i].key || !slice_drop_prefix(&rest, wanted[i].key))
                continue;
            if (!slice_drop_prefix(&rest, ":") && !slice_drop_prefix(&rest, " "))
                continue;
            missing -= isnan(*wanted[i].value) != 0;
            *wanted[i].value = scan_number(&rest);
            break;
        }
    }
}

bool slice_lists(struct slice list, const char *item)
{
    for (struct slice piece; scan_until(&list, ',', &piece);) {
        if (slice_is(piece, item))
            return true;
    }
    return false;
}
