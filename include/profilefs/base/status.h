/*
 * The lines of /profile/status. Any layer reports here, from any thread. Keys are string literals.
 * Every reader may see them, so values name no container, process or credential.
 */
#pragma once

#include "profilefs/base/support.h"

struct status_line {
    char key[48];
    char value[208];
};
typedef LIST_OF(struct status_line) status_lines;

/* A state and why, such as "bpf" and "off: not permitted". */
void status_set(const char *key, const char *format, ...) PRINTF_LIKE(2, 3);

/* Adds to a counter that outlives the worker. Adding 0 makes it appear. */
void status_count(const char *key, uint64_t amount);

/* Appends every line, in the order that the keys first appeared. */
int status_list(status_lines *lines);
