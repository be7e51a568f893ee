/*
 * The store on the disk, in whatever state it is, which this reports in `status`. One thread opens,
 * commits and closes; any may read.
 */
#pragma once

#include "fs/record/store/folder.h"
#include "fs/record/store/records.h"

enum disk_state {
    DISK_WRITABLE,
    DISK_UNWRITABLE, /* for now: it can still be read, and is worth trying again */
    DISK_FORBIDDEN,  /* it cannot be read, so it is never written */
};

struct disk {
    const char *path;
    struct folder folder;
    int64_t file_bytes_max, log_bytes_max;
    enum disk_state state;
    sqlite3 *writer;
    int64_t tidied;
    char logged[200];
    char set_aside[SET_ASIDE_NAME_SIZE];
    atomic_bool damaged;

    pthread_mutex_t reading; /* guards what follows */
    sqlite3 *reader;         /* NULL while there is nothing to read */
    bool forbidden;
};

enum disk_state disk_open(struct disk *disk, const char *folder, uint64_t limit_bytes);
void disk_close(struct disk *disk);

/*
 * Writes the batch, all or none, after replacing or reopening the store if need be. Adds to `lost`
 * what went to keep the limits, and one of each if a damaged store was set aside.
 */
enum disk_state disk_commit(struct disk *disk, const entries *batch, int64_t now,
                            uint64_t lost[COLLECTION_COUNT]);

/* As records_read. -ENODATA if forbidden; -EUCLEAN if damaged, until the next commit replaces it.
 */
int disk_read(struct disk *disk, const struct store_key *first, int count, entries *found);
