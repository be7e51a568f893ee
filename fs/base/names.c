/* File names from untrusted text. */
#include "profilefs/base/names.h"

#include <inttypes.h>
#include <string.h>

#define HASH_DIGITS 16

/* Cuts to at most `length` bytes, but not inside an escape or a UTF-8 character. */
static size_t whole_prefix(const char *name, size_t length)
{
    for (size_t back = 1; back < 4 && back <= length; back++) {
        if (name[length - back] == '\\')
            return length - back;
    }
    for (size_t back = 0; back < 3 && length > 0 && (name[length] & 0xc0) == 0x80; back++)
        length--;
    return length;
}

static void append(char name[NAME_SIZE], size_t room, const char *ending)
{
    size_t length = strlen(name);
    if (length > room)
        length = whole_prefix(name, room);
    text_copy(name + length, NAME_SIZE - length, ending);
}

void name_from_text(const char *text, const char *suffix, char name[NAME_SIZE])
{
    bool only_dots = strcmp(text, ".") == 0 || strcmp(text, "..") == 0;
    size_t room = NAME_SIZE - 1 - strlen(suffix), length = 0;
    const char *next = text;

    while (*next) {
        uint32_t code;
        size_t bytes = utf8_decode(next, &code);
        bool escaped = only_dots || !bytes || utf8_is_disruptive(code) || strchr(" \\/", *next);
        bytes += bytes == 0;
        if (length + bytes * (escaped ? 4 : 1) > room)
            break;
        for (; bytes > 0; bytes--, next++) {
            if (escaped)
                length += (size_t)snprintf(name + length, 5, "\\x%02x", (unsigned char)*next);
            else
                name[length++] = *next;
        }
    }
    name[length] = '\0';

    if (*next) {
        char hash[HASH_DIGITS + 2];
        snprintf(hash, sizeof(hash), "-%016" PRIx64, hash_text(text));
        append(name, room - strlen(hash), hash);
    }
    append(name, room, suffix);
}

void name_after_clash(const char *wanted, const char *path, unsigned attempt, char name[NAME_SIZE])
{
    uint64_t hash = hash_text(path) + attempt;
    /* It starts with a letter, so that it is never taken for a UID. */
    char suffix[16];
    snprintf(suffix, sizeof(suffix), "@%c%07" PRIx64, (char)('a' + (hash >> 32) % 6),
             hash & 0xfffffff);
    text_copy(name, NAME_SIZE, wanted);
    append(name, NAME_SIZE - 1 - strlen(suffix), suffix);
}
