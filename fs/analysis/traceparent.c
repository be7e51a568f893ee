/* W3C Trace Context, and the lines that self/span takes. */
#include "profilefs/analysis/spans.h"

#include <inttypes.h>
#include <string.h>

#define TRACE_DIGITS (TRACE_ID_SIZE - 1)
#define SPAN_DIGITS 16
#define TRACE_AT 3
#define SPAN_AT (TRACE_AT + TRACE_DIGITS + 1)
#define FLAGS_AT (SPAN_AT + SPAN_DIGITS + 1)
#define VERSION_00_LENGTH (FLAGS_AT + 2)
#define FLAG_SAMPLED 1
#define KNOWN_FLAGS 3

static bool read_hex(const char *digits, size_t count, uint64_t *value)
{
    *value = 0;
    for (size_t i = 0; i < count; i++) {
        char digit = digits[i];
        bool decimal = digit >= '0' && digit <= '9';
        if (!decimal && (digit < 'a' || digit > 'f'))
            return false;
        *value = *value << 4 | (uint64_t)(decimal ? digit - '0' : digit - 'a' + 10);
    }
    return true;
}

static bool is_trace_id(const char *digits)
{
    uint64_t high, low;
    return read_hex(digits, SPAN_DIGITS, &high) &&
           read_hex(digits + SPAN_DIGITS, SPAN_DIGITS, &low) && (high || low);
}

bool trace_id_is_valid(const char *text)
{
    return strlen(text) == TRACE_DIGITS && is_trace_id(text);
}

int span_id_parse(const char *text, uint64_t *id)
{
    return strlen(text) == SPAN_DIGITS && read_hex(text, SPAN_DIGITS, id) && *id ? 0 : -EINVAL;
}

int traceparent_parse(const char *bytes, size_t length, struct span_command *command)
{
    uint64_t version, parent, flags;
    if (length < VERSION_00_LENGTH || !read_hex(bytes, 2, &version) || version == 0xff)
        return -EINVAL;
    /* A later version may add fields after a dash. */
    if (length > VERSION_00_LENGTH && (version == 0 || bytes[VERSION_00_LENGTH] != '-'))
        return -EINVAL;
    if (bytes[TRACE_AT - 1] != '-' || bytes[SPAN_AT - 1] != '-' || bytes[FLAGS_AT - 1] != '-')
        return -EINVAL;
    if (!is_trace_id(bytes + TRACE_AT) || !read_hex(bytes + SPAN_AT, SPAN_DIGITS, &parent) ||
        !parent || !read_hex(bytes + FLAGS_AT, 2, &flags))
        return -EINVAL;

    memcpy(command->trace, bytes + TRACE_AT, TRACE_DIGITS);
    command->trace[TRACE_DIGITS] = '\0';
    command->parent = parent;
    command->flags = (uint8_t)(flags & KNOWN_FLAGS);
    return 0;
}

void traceparent_format(const struct span *span, char text[static TRACEPARENT_SIZE])
{
    (void)snprintf(text, TRACEPARENT_SIZE, "00-%.32s-%016" PRIx64 "-%02x", span->trace, span->id,
                   span->flags);
}

static bool is_blank(char byte)
{
    return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

static void trim(const char **bytes, size_t *length)
{
    while (*length && is_blank(**bytes))
        ++*bytes, --*length;
    while (*length && is_blank((*bytes)[*length - 1]))
        --*length;
}

static void copy_name(const char *bytes, size_t length, char name[SPAN_NAME_SIZE])
{
    if (length >= SPAN_NAME_SIZE) {
        length = SPAN_NAME_SIZE - 1;
        /* Not in the middle of a character. */
        for (int back = 0; back < 3 && (bytes[length] & 0xc0) == 0x80; back++)
            length--;
    }
    memcpy(name, bytes, length);
    name[length] = '\0';
}

int span_command_parse(const char *bytes, size_t length, struct span_command *command)
{
    trim(&bytes, &length);
    if (length == 0 || memchr(bytes, '\0', length) || memchr(bytes, '\n', length))
        return -EINVAL;
    if (length == strlen("end") && memcmp(bytes, "end", length) == 0) {
        *command = (struct span_command){.end = true};
        return 0;
    }

    size_t word = 0;
    while (word < length && !is_blank(bytes[word]))
        word++;
    struct span_command parsed = {.flags = FLAG_SAMPLED};
    if ((word != 1 || *bytes != '-') && traceparent_parse(bytes, word, &parsed) < 0)
        return -EINVAL;

    bytes += word, length -= word;
    trim(&bytes, &length);
    if (length == 0)
        return -EINVAL;
    copy_name(bytes, length, parsed.name);
    *command = parsed;
    return 0;
}
