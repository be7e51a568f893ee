/* The state folder, and the store's files in it. */
#pragma once

#include <limits.h>

#include "profilefs/base/support.h"

#define STORE_FILE "store.db"
#define SET_ASIDE_NAME_SIZE 64

struct folder {
    int fd;                    /* holds the lock; -1 while it is not open */
    char store_path[PATH_MAX]; /* with no symbolic link in it */
};

/* Makes it if need be, and locks it. -EWOULDBLOCK if another daemon has. */
int folder_open(struct folder *folder, const char *path);

/* The size of the store's file with this suffix ("", "-wal" or "-shm"), or 0 if there is none. */
uint64_t folder_file_bytes(const struct folder *folder, const char *suffix);

/* -EPERM if any of the store's files is not a plain file that this user owns. */
int folder_check_files(const struct folder *folder);

/* Creates the store's file if need be, and closes all of them to other users. */
int folder_prepare_files(const struct folder *folder);

/* Renames the store's files, never over others. */
int folder_set_aside(const struct folder *folder, char name[SET_ASIDE_NAME_SIZE]);
unsigned folder_count_set_aside(const struct folder *folder);

/* Words for a full or read-only disk, else NULL. */
const char *folder_trouble(const struct folder *folder);
const char *folder_describe_error(int result);
