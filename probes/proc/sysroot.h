/* Opens the system's files below a root that tests replace with a captured tree. */
#pragma once

#include "profilefs/base/scan.h"

/* Call it while nothing is being read. NULL or "" is the real root. */
void sysroot_set(const char *directory);
bool sysroot_is_real(void);
const char *sysroot_path(void);

/* Gives a descriptor or -errno. The path starts with a slash. */
int sysroot_open(int flags, const char *format, ...) PRINTF_LIKE(2, 3);

/* Appends a whole file of any length. */
int sysroot_read(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);

/* A file that the kernel writes in one piece, so that one read(2) gets it all. */
struct record {
    struct slice text;
    char bytes[8192];
};
int record_read(struct record *record, int directory, const char *path);
int sysroot_read_record(struct record *record, const char *format, ...) PRINTF_LIKE(2, 3);
