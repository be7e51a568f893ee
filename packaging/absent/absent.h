/* What the functions of a library that was left out do. Their arguments still count as used. */
#pragma once

#include <errno.h>
#include <stddef.h>

static inline int absent_number(int result, ...)
{
    errno = ENOSYS;
    return result;
}

static inline void *absent_pointer(int unused, ...)
{
    (void)unused;
    errno = ENOSYS;
    return NULL;
}

static inline const char *absent_text(int unused, ...)
{
    (void)unused;
    return "";
}

#define FAILS(...) absent_number(-ENOSYS, ##__VA_ARGS__)
#define GIVES_0(...) absent_number(0, ##__VA_ARGS__)
#define GIVES_NULL(...) absent_pointer(0, ##__VA_ARGS__)
#define GIVES_TEXT(...) absent_text(0, ##__VA_ARGS__)
#define DOES_NOTHING(...) ((void)absent_number(0, ##__VA_ARGS__))
