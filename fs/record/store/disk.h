/*
 * The store on the disk, in whatever state it is. One thread opens, commits, maintains and closes;
 * any may read. A call that meets damage salvages the store, which takes as long as copying it.
 */
#pragma once

#include "fs/record/salvage/salvage.h"
#include "fs/record/store/folder.h"
#include "fs/record/store/records.h"

enum disk_state {
    DISK_WRITABLE,
    DISK_UNWRITABLE, /* for now: it can still be read, and is worth trying again */
    DISK_FORBIDDEN,  /* it cannot be read, so it is never written */
};

/* For `status`. */
struct disk_report {
    char text[200]; /* "ok", or what is wrong */
    uint64_t bytes; /* with the files that were set aside */
    unsigned set_aside;
    uint64_t lost_records; /* to damage, since the store was made */
    uint64_t read_errors;  /* since it was opened */
};

struct disk {
    const char *path;
    uint64_t limit_bytes;
    int64_t file_bytes_max, log_bytes_max;

    pthread_mutex_t writing; /* guards what follows; the locks are taken in this order */
    struct folder folder;
    enum disk_state state;
    bool full; /* why it is unwritable */
    sqlite3 *writer;
    int64_t tidied;
    int64_t checked; /* see check_some */
    struct salvage_tries tries;
    struct set_aside set_aside;
    char set_aside_as[SET_ASIDE_NAME_SIZE];
    uint64_t lost[COLLECTION_COUNT]; /* for the next commit to give */

    pthread_mutex_t reading; /* guards what follows */
    sqlite3 *reader;         /* NULL while there is nothing to read */
    sqlite3_stmt *lookup;    /* of the reader; preparing it takes longer than a read */
    bool forbidden;
    bool damaged;         /* and not salvaged yet */
    bool counts_in_doubt; /* so a count may be missing or out of date, until the salvage */

    pthread_mutex_t reporting; /* guards what follows */
    struct disk_report report;
};

enum disk_state disk_open(struct disk *disk, const char *folder, uint64_t limit_bytes);
void disk_close(struct disk *disk);

/*
 * Writes the batch, all or none, after reopening the store if need be. Adds to `lost` what went to
 * keep the limits, and what salvages have lost since the last call.
 */
enum disk_state disk_commit(struct disk *disk, const entries *batch, int64_t now,
                            uint64_t lost[COLLECTION_COUNT]);

/*
 * Takes a short step in migrating the store and checking its records, and gives whether another
 * can follow at once. Until the first call an old store keeps its version, so call it only when
 * the binary that wrote that store can no longer come back.
 */
bool disk_maintain(struct disk *disk);

/*
 * As records_read. -ENODATA if forbidden, or if the key has a count that may have been lost.
 * -EUCLEAN if it met damage: the store is then salvaged if it can be, so read once more.
 */
int disk_read(struct disk *disk, const struct store_key *first, int count, entries *found);

/* It never waits for the disk. */
struct disk_report disk_report(struct disk *disk);
