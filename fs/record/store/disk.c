#include "fs/record/store/disk.h"

#include <stdarg.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#include "fs/record/salvage/check.h"
#include "fs/record/salvage/pages.h"
#include "fs/record/salvage/row.h"

#define LOG_FILE STORE_FILE "-wal"
#define LOG_BYTES_MAX (UINT64_C(8) << 20)
#define CHECK_BYTES_MAX (UINT64_C(8) << 20) /* a larger store is checked by disk_maintain alone */
#define STEPS_IN_LOG 16
#define TIDY_SECONDS 15
#define SMALL_CACHE "PRAGMA cache_size = -512; PRAGMA temp_store = MEMORY;"

/* Creates the tables if there are none. */
static int open_writer(struct disk *disk, int version)
{
    char pragmas[512];
    (void)snprintf(pragmas, sizeof(pragmas),
                   "%s" SCHEMA_WRITER_PRAGMAS "PRAGMA synchronous = NORMAL;" SMALL_CACHE
                   "PRAGMA journal_size_limit = %lld; PRAGMA wal_autocheckpoint = %lld",
                   folder_file_bytes(&disk->folder, STORE_FILE) ? "" : SCHEMA_FILE_PRAGMAS,
                   (long long)disk->log_bytes_max / 2,
                   (long long)disk->log_bytes_max / 4 / PAGE_BYTES + 1);
    int code = folder_connect(&disk->folder, STORE_FILE, "mode=rw", pragmas, &disk->writer);
    if (code == SQLITE_OK && sqlite3_db_readonly(disk->writer, "main"))
        code = SQLITE_READONLY;
    if (code == SQLITE_OK && version == 0)
        code = schema_migrate(disk->writer, &store_schema);
    if (code == SQLITE_OK)
        sqlite3_db_config(disk->writer, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, NULL);
    else
        close_database(&disk->writer);
    return code;
}

/* Reads without making or changing any file. Only while no other connection is open. */
static int open_frozen(const struct folder *folder, sqlite3 **database)
{
    /* An immutable file's log is ignored. In exclusive mode, its index is built in memory. */
    if (folder_file_bytes(folder, LOG_FILE) == 0)
        return folder_connect(folder, STORE_FILE, "mode=ro&immutable=1", SMALL_CACHE, database);
    return folder_connect(folder, STORE_FILE, "mode=ro&vfs=unix-none",
                          "PRAGMA locking_mode = EXCLUSIVE;" SMALL_CACHE, database);
}

struct disk_report disk_report(struct disk *disk)
{
    LOCKED(&disk->reporting);
    return disk->report;
}

PRINTF_LIKE(3, 4)
static enum disk_state report(struct disk *disk, enum disk_state state, const char *format, ...)
{
    char text[sizeof(disk->report.text)];
    TEXT_COPY(text, state == DISK_WRITABLE ? "ok" : "memory only: ");
    size_t length = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text + length, sizeof(text) - length, format, arguments);
    va_end(arguments);
    uint64_t bytes = folder_file_bytes(&disk->folder, STORE_FILE) +
                     folder_file_bytes(&disk->folder, LOG_FILE) +
                     folder_file_bytes(&disk->folder, STORE_FILE "-shm");
    disk->state = state;
    disk->full &= state == DISK_UNWRITABLE;

    LOCKED(&disk->reporting);
    TEXT_COPY(disk->report.text, text);
    disk->report.bytes = bytes + disk->set_aside.bytes;
    disk->report.set_aside = disk->set_aside.count;
    return state;
}

static enum disk_state report_ok(struct disk *disk)
{
    bool kept = *disk->set_aside_as && folder_file_bytes(&disk->folder, disk->set_aside_as);
    return report(disk, DISK_WRITABLE, "%s%s%s",
                  *disk->set_aside_as ? ": a damaged store was salvaged" : "",
                  kept ? ", and set aside as " : "", kept ? disk->set_aside_as : "");
}

static enum disk_state report_unwritable(struct disk *disk, int code)
{
    disk->full = code == SQLITE_FULL || folder_is_full(&disk->folder);
    const char *trouble = folder_trouble(&disk->folder);
    if (!trouble && code == SQLITE_FULL)
        trouble = folder_describe_error(-ENOSPC);
    return report(disk, DISK_UNWRITABLE, "%s%s",
                  disk->damaged ? "the store is damaged, and cannot be salvaged yet: " : "",
                  trouble ? trouble : sqlite3_errstr(code));
}

static void close_connections(struct disk *disk)
{
    sqlite3_finalize(disk->lookup);
    disk->lookup = NULL;
    close_database(&disk->reader);
    /* Closing would copy the log into the file, and a damaged one is to stay as it was found. */
    if (disk->writer && disk->damaged)
        sqlite3_db_config(disk->writer, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    close_database(&disk->writer);
}

static int inspect_pages(const struct folder *folder)
{
    CLEANUP(pages_close) struct pages pages;
    if (pages_open(&pages, folder, NULL) < 0)
        return SQLITE_CANTOPEN;
    /* A first start that was killed may leave one page, and no tables. */
    return pages.damaged && (pages.frames || pages.count > 1) ? SQLITE_CORRUPT : SQLITE_OK;
}

static int inspect(struct disk *disk, int *version)
{
    CLEANUP(close_database) sqlite3 *database = NULL;
    disk->counts_in_doubt = true;
    int pages_code = inspect_pages(&disk->folder);
    int code = open_frozen(&disk->folder, &database);
    if (code == SQLITE_OK)
        code = schema_read_version(database, version);
    if (code != SQLITE_OK || *version > store_schema.version)
        return code;
    if (pages_code != SQLITE_OK || *version == 0)
        return pages_code;
    code = schema_check(database, *version);
    if (code == SQLITE_OK)
        code = check_counts(database, *version);
    disk->counts_in_doubt = code != SQLITE_OK;
    if (code != SQLITE_OK || folder_file_bytes(&disk->folder, STORE_FILE) > CHECK_BYTES_MAX)
        return code;

    int64_t faults = 0;
    code = query_number(
        database, "SELECT count(*) FROM pragma_quick_check WHERE quick_check != 'ok'", &faults);
    return faults ? SQLITE_CORRUPT : code;
}

/* Files that were set aside have only the room that the store does not need. */
static void prune(struct disk *disk, uint64_t needed_bytes)
{
    uint64_t most = (uint64_t)disk->file_bytes_max;
    disk->set_aside = folder_prune(&disk->folder, most - MIN(most, needed_bytes));
}

static void read_losses(struct disk *disk)
{
    int64_t count = 0;
    int code = query_number(disk->reader,
                            "SELECT total(CAST(value AS INTEGER)) FROM records"
                            " WHERE collection = 'marks' AND name = '" LOSS_MARK "'",
                            &count);
    LOCKED(&disk->reporting);
    if (code == SQLITE_OK)
        disk->report.lost_records = (uint64_t)count;
}

static int open_reader_alone(struct disk *disk)
{
    int code = open_frozen(&disk->folder, &disk->reader);
    if (code == SQLITE_OK)
        read_losses(disk);
    return code;
}

/* Falls back to reading what is there, if it cannot be written. */
static enum disk_state open_connections(struct disk *disk, int version)
{
    disk->counts_in_doubt = false;
    prune(disk, folder_file_bytes(&disk->folder, STORE_FILE));
    int result = folder_prepare_files(&disk->folder, STORE_FILE);
    int code = result < 0 ? SQLITE_CANTOPEN : open_writer(disk, version);
    if (code == SQLITE_OK)
        code = folder_connect(&disk->folder, STORE_FILE, "mode=ro", SMALL_CACHE, &disk->reader);
    if (code == SQLITE_OK) {
        read_losses(disk);
        return report_ok(disk);
    }

    disk->damaged = is_damage(code);
    close_connections(disk);
    if (version > 0 && open_reader_alone(disk) != SQLITE_OK)
        return report(disk, DISK_FORBIDDEN, "version %d of the store cannot be opened: %s", version,
                      sqlite3_errstr(code));
    return result < 0 ? report(disk, DISK_UNWRITABLE, "%s", folder_describe_error(result))
                      : report_unwritable(disk, code);
}

/* Until it succeeds, what SQLite can read of the damaged store is read from there. */
static enum disk_state replace_damaged(struct disk *disk)
{
    disk->damaged = true;
    prune(disk, 2 * folder_file_bytes(&disk->folder, STORE_FILE));
    int code = salvage(&disk->folder, disk->limit_bytes, &disk->tries, disk->lost);
    if (code == SQLITE_OK && folder_install_salvage(&disk->folder, disk->set_aside_as) < 0)
        code = SQLITE_IOERR;
    if (code != SQLITE_OK) {
        (void)open_reader_alone(disk);
        return report_unwritable(disk, code);
    }
    disk->damaged = false;
    disk->checked = INT64_MAX;
    return open_connections(disk, store_schema.version);
}

static enum disk_state open_store(struct disk *disk)
{
    int result = folder_check_files(&disk->folder);
    if (result < 0)
        return report(disk, DISK_FORBIDDEN, STORE_FILE ": %s",
                      result == -EPERM ? "not a plain file of this user's" : strerror(-result));
    if (folder_install_salvage(&disk->folder, disk->set_aside_as) < 0) {
        disk->damaged = disk->counts_in_doubt = true;
        return report_unwritable(disk, SQLITE_IOERR);
    }

    /* SQLite would delete the log of an empty file. */
    bool has_file = folder_file_bytes(&disk->folder, STORE_FILE);
    bool unfinished = folder_file_bytes(&disk->folder, SALVAGE_FILE) ||
                      (!has_file && folder_file_bytes(&disk->folder, LOG_FILE));
    int version = 0;
    int code = has_file ? inspect(disk, &version) : SQLITE_OK;
    if (version > store_schema.version)
        return report(disk, DISK_FORBIDDEN,
                      "the store is from a newer profilefs (version %d; this one reads up to %d) "
                      "and is left untouched",
                      version, store_schema.version);
    if (code != SQLITE_OK && !is_damage(code))
        return report(disk, DISK_FORBIDDEN, "the store cannot be read: %s", sqlite3_errstr(code));
    if (code == SQLITE_OK && !unfinished && !disk->damaged)
        return open_connections(disk, version);
    disk->counts_in_doubt |= !has_file;
    (void)folder_prepare_files(&disk->folder, STORE_FILE);
    return replace_damaged(disk);
}

static enum disk_state open_folder(struct disk *disk, bool first_try)
{
    int result = folder_open(&disk->folder, disk->path);
    if (result == -EWOULDBLOCK)
        return report(disk, DISK_FORBIDDEN, "another profilefs is using the state folder");
    if (result < 0)
        return report(disk,
                      result == -EROFS || result == -ENOSPC || result == -EDQUOT ? DISK_UNWRITABLE
                                                                                 : DISK_FORBIDDEN,
                      "the state folder cannot be used: %s", folder_describe_error(result));
    /* The counts in memory began at zero, and must not replace those of a store found later. */
    if (!first_try && folder_file_bytes(&disk->folder, STORE_FILE))
        return report(disk, DISK_FORBIDDEN, "a store appeared after the start; reload to use it");
    return DISK_WRITABLE;
}

static enum disk_state reopen(struct disk *disk, bool first_try, bool damaged)
{
    LOCKED(&disk->reading);
    disk->damaged |= damaged;
    close_connections(disk);
    enum disk_state state = disk->folder.fd < 0 ? open_folder(disk, first_try) : DISK_WRITABLE;
    if (state == DISK_WRITABLE)
        state = open_store(disk);
    disk->forbidden = state == DISK_FORBIDDEN;
    return state;
}

enum disk_state disk_open(struct disk *disk, const char *folder, uint64_t limit_bytes)
{
    uint64_t log_bytes = MIN(limit_bytes / 4, LOG_BYTES_MAX);
    *disk = (struct disk){
        .path = folder,
        .folder.fd = -1,
        .limit_bytes = limit_bytes,
        .file_bytes_max = (int64_t)(limit_bytes - log_bytes),
        .log_bytes_max = (int64_t)log_bytes,
    };
    LOCKED(&disk->writing);
    return reopen(disk, true, false);
}

void disk_close(struct disk *disk)
{
    LOCKED(&disk->reading);
    close_connections(disk);
    close_fd(&disk->folder.fd);
}

/* A checkpoint syncs, which bounds what a power cut takes, and lets the log be used again. */
static void checkpoint(struct disk *disk, bool due)
{
    bool overgrown = folder_file_bytes(&disk->folder, LOG_FILE) > (uint64_t)disk->log_bytes_max;
    if (due || overgrown) {
        sqlite3_wal_checkpoint_v2(
            disk->writer, NULL, overgrown ? SQLITE_CHECKPOINT_TRUNCATE : SQLITE_CHECKPOINT_PASSIVE,
            NULL, NULL);
    }
}

static int write_batch(struct disk *disk, const entries *batch, int64_t now)
{
    /* Not at once after the start: history has yet to read its journal, however old that is. */
    if (!disk->tidied)
        disk->tidied = now;
    bool tidy = now - disk->tidied >= TIDY_SECONDS;
    uint64_t deleted[COLLECTION_COUNT] = {0};
    int64_t pages = 0;

    int code = sqlite3_exec(disk->writer, "BEGIN IMMEDIATE", NULL, NULL, NULL);
    if (code == SQLITE_OK)
        code = records_write(disk->writer, batch, now);
    if (code == SQLITE_OK && tidy)
        code = records_expire(disk->writer, now, deleted);
    if (code == SQLITE_OK)
        code = records_shrink(disk->writer, disk->file_bytes_max, deleted);
    if (code == SQLITE_OK && disk->set_aside.count)
        code = query_number(disk->writer, "PRAGMA page_count", &pages);
    if (pages &&
        (tidy || pages * PAGE_BYTES + (int64_t)disk->set_aside.bytes > disk->file_bytes_max))
        prune(disk, (uint64_t)pages * PAGE_BYTES);
    code = end_transaction(disk->writer, code);
    for (size_t collection = 0; code == SQLITE_OK && collection < COLLECTION_COUNT; collection++)
        disk->lost[collection] += deleted[collection];

    if (!is_damage(code))
        checkpoint(disk, tidy || code == SQLITE_FULL);
    if (tidy)
        disk->tidied = now;
    return code;
}

static enum disk_state commit(struct disk *disk, const entries *batch, int64_t now)
{
    if (disk->state == DISK_FORBIDDEN ||
        (disk->damaged && !salvage_is_due(&disk->folder, &disk->tries)) ||
        (!disk->writer && reopen(disk, false, false) != DISK_WRITABLE))
        return disk->state;
    int code = write_batch(disk, batch, now);
    if (is_damage(code)) {
        if (reopen(disk, false, true) != DISK_WRITABLE)
            return disk->state;
        code = write_batch(disk, batch, now);
    }
    return code == SQLITE_OK ? report_ok(disk) : report_unwritable(disk, code);
}

enum disk_state disk_commit(struct disk *disk, const entries *batch, int64_t now,
                            uint64_t lost[COLLECTION_COUNT])
{
    LOCKED(&disk->writing);
    enum disk_state state = commit(disk, batch, now);
    if (disk->full && disk->set_aside.count) {
        disk->set_aside = folder_prune(&disk->folder, 0);
        report_unwritable(disk, SQLITE_FULL); /* a salvage that still waits reports nothing */
        state = commit(disk, batch, now);
    }
    for (size_t collection = 0; collection < COLLECTION_COUNT; collection++)
        lost[collection] += disk->lost[collection];
    memset(disk->lost, 0, sizeof(disk->lost));
    return state;
}

bool disk_maintain(struct disk *disk)
{
    LOCKED(&disk->writing);
    if (disk->state != DISK_WRITABLE || !disk->writer || disk->checked == INT64_MAX)
        return false;
    int code = schema_migrate(disk->writer, &store_schema);
    if (code == SQLITE_OK)
        code = check_some(disk->writer, &disk->checked,
                          (size_t)disk->log_bytes_max / STEPS_IN_LOG + 1);
    if (is_damage(code))
        reopen(disk, false, true);
    else
        checkpoint(disk, code == SQLITE_FULL);
    return code == SQLITE_OK && disk->checked != INT64_MAX;
}

/* Whether a count that is not there, or is empty, may have been lost. */
static int read_loss(struct disk *disk, enum collection collection, const entries *found,
                     bool *lost)
{
    *lost = found->count && found->items[0]->record.length == 0;
    if (found->count)
        return SQLITE_OK;
    CLEANUP(entries_free) entries marks = {0};
    struct store_key key = {COLLECTION_MARKS, UNKNOWN_LOSS_MARK, 0, collection};
    int code = records_read(disk->reader, &disk->lookup, &key, 1, &marks, lost);
    *lost |= marks.count && marks.items[0]->record.key.part == key.part;
    return code;
}

/* Sets `damaged` if it is the first to meet damage. */
static int read_records(struct disk *disk, const struct store_key *first, int count, entries *found,
                        bool *damaged)
{
    /* If the disk hangs, it holds one reader and the others give up. */
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    if (pthread_mutex_timedlock(&disk->reading, &deadline) != 0)
        return -ETIMEDOUT;
    CLEANUP(unlock_mutex) __attribute__((unused)) pthread_mutex_t *held = &disk->reading;
    if (disk->forbidden)
        return -ENODATA;
    /* Not -ENODATA, or the caller would write over a count that the salvage may yet find. */
    bool counts = collection_counts(first->collection);
    if (disk->damaged && (!disk->reader || (counts && disk->counts_in_doubt)))
        return -EUCLEAN;
    if (!disk->reader)
        return 0;

    bool lost = false;
    int code = records_read(disk->reader, &disk->lookup, first, count, found, damaged);
    if (code == SQLITE_OK && counts && first->name)
        code = read_loss(disk, first->collection, found, &lost);
    *damaged = (*damaged || is_damage(code)) && !disk->damaged;
    if (*damaged || is_damage(code))
        return -EUCLEAN;
    return code != SQLITE_OK ? -EIO : lost ? -ENODATA : 0;
}

int disk_read(struct disk *disk, const struct store_key *first, int count, entries *found)
{
    bool damaged = false;
    int result = read_records(disk, first, count, found, &damaged);
    if (result < 0)
        entries_free(found);
    if (result == -EUCLEAN || result == -EIO) {
        LOCKED(&disk->reporting);
        disk->report.read_errors++;
    }
    if (damaged) {
        LOCKED(&disk->writing);
        /* Another thread may have salvaged it meanwhile. */
        CLEANUP(entries_free) entries again = {0};
        damaged = false;
        if (read_records(disk, first, count, &again, &damaged) < 0 && damaged)
            reopen(disk, false, true);
    }
    return result;
}
