/* What the libFuzzer targets share. Each checks its parser's promises as well as its memory use. */
#pragma once

#include <string.h>

#include "profilefs/schema/subject.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: broken: %s\n", __FILE__, __LINE__, #condition);                \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

#define REQUIRE_TERMINATED(array) REQUIRE(memchr(array, '\0', sizeof(array)))

static inline bool is_utf8(const char *text)
{
    uint32_t character;
    size_t length = 1;
    while (*text && length)
        text += length = utf8_decode(text, &character);
    return !*text;
}

static inline void require_file_name(const char name[NAME_SIZE])
{
    REQUIRE(name[0] && memchr(name, '\0', NAME_SIZE));
    REQUIRE(strcmp(name, ".") != 0 && strcmp(name, "..") != 0);
    REQUIRE(!strpbrk(name, "/ \t\r\n\033") && is_utf8(name));
}
