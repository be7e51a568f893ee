#include "fs/record/store/disk.h"

#include <ctype.h>
#include <stdarg.h>
#include <string.h>
#include <time.h>

#include "profilefs/base/status.h"

#define LOG_BYTES_MAX (UINT64_C(8) << 20)
#define CHECK_BYTES_MAX (UINT64_C(8) << 20) /* a larger store is checked as it is used */
#define TIDY_SECONDS 15
#define BUSY_TIMEOUT_MS 500
#define PAGE_BYTES 4096
#define SMALL_CACHE "PRAGMA cache_size = -512;"

static void connection_close(sqlite3 **database)
{
    sqlite3_close(*database);
    *database = NULL;
}

/* Gives SQLite's result code, and NULL on failure. */
static int open_with(const struct folder *folder, const char *parameters, const char *pragmas,
                     sqlite3 **database)
{
    CLEANUP(buffer_free) struct buffer uri = {0};
    buffer_puts(&uri, "file:");
    for (const unsigned char *byte = (const unsigned char *)folder->store_path; *byte; byte++)
        buffer_printf(&uri, isalnum(*byte) || *byte == '/' ? "%c" : "%%%02x", *byte);
    buffer_printf(&uri, "?%s", parameters);
    if (uri.failed)
        return SQLITE_NOMEM;

    int flags =
        SQLITE_OPEN_READWRITE | SQLITE_OPEN_URI | SQLITE_OPEN_NOFOLLOW | SQLITE_OPEN_NOMUTEX;
    int code = sqlite3_open_v2(uri.data, database, flags, NULL);
    if (code == SQLITE_OK) {
        sqlite3_busy_timeout(*database, BUSY_TIMEOUT_MS);
        sqlite3_db_config(*database, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL);
        sqlite3_db_config(*database, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
        code = sqlite3_exec(*database, pragmas, NULL, NULL, NULL);
    }
    if (code != SQLITE_OK)
        connection_close(database);
    return code;
}

/* Creates the tables, or brings them up to this version. */
static int open_writer(const struct folder *folder, int64_t log_bytes_max, sqlite3 **database)
{
    /* A new store has nothing to lose, so its first page need not wait for the disk. */
    char pragmas[320];
    (void)snprintf(pragmas, sizeof(pragmas),
                   "%s PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;" SMALL_CACHE
                   "PRAGMA temp_store = MEMORY; PRAGMA secure_delete = OFF;"
                   "PRAGMA journal_size_limit = %lld; PRAGMA wal_autocheckpoint = %lld",
                   folder_file_bytes(folder, "")
                       ? ""
                       : "PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY;"
                         "PRAGMA auto_vacuum = INCREMENTAL;",
                   (long long)log_bytes_max / 2, (long long)log_bytes_max / 4 / PAGE_BYTES + 1);
    int code = open_with(folder, "mode=rw", pragmas, database);
    if (code == SQLITE_OK)
        code = sqlite3_db_readonly(*database, "main") ? SQLITE_READONLY
                                                      : schema_migrate(*database, &store_schema);
    if (code == SQLITE_OK)
        sqlite3_db_config(*database, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, NULL);
    else
        connection_close(database);
    return code;
}

/* Reads without making or changing any file. Only while no other connection is open. */
static int open_frozen(const struct folder *folder, sqlite3 **database)
{
    /* An immutable file's log is ignored. In exclusive mode, its index is built in memory. */
    if (folder_file_bytes(folder, "-wal") == 0)
        return open_with(folder, "mode=ro&immutable=1", SMALL_CACHE, database);
    return open_with(folder, "mode=ro&vfs=unix-none",
                     "PRAGMA locking_mode = EXCLUSIVE;" SMALL_CACHE, database);
}

PRINTF_LIKE(3, 4)
static enum disk_state report(struct disk *disk, enum disk_state state, const char *format, ...)
{
    char text[sizeof(disk->logged)];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    const char *summary = state == DISK_WRITABLE ? "ok" : "memory only: ";
    if (disk->state != state || strcmp(text, disk->logged) != 0)
        log_line("store in %s: %s%s", disk->path, summary, text);
    status_set("store", "%s%s", summary, text);
    TEXT_COPY(disk->logged, text);
    disk->state = state;
    return state;
}

static enum disk_state report_ok(struct disk *disk)
{
    status_set("store_bytes", "%llu",
               (unsigned long long)folder_file_bytes(&disk->folder, "") +
                   folder_file_bytes(&disk->folder, "-wal") +
                   folder_file_bytes(&disk->folder, "-shm"));
    return report(disk, DISK_WRITABLE, "%s%s",
                  *disk->set_aside ? ": a damaged store was set aside as " : "", disk->set_aside);
}

static enum disk_state report_unwritable(struct disk *disk, int code)
{
    const char *trouble = folder_trouble(&disk->folder);
    if (!trouble && code == SQLITE_FULL)
        trouble = folder_describe_error(-ENOSPC);
    return report(disk, DISK_UNWRITABLE, "%s", trouble ? trouble : sqlite3_errstr(code));
}

static bool is_damage(int code)
{
    return code == SQLITE_CORRUPT || code == SQLITE_NOTADB;
}

static void close_connections(struct disk *disk)
{
    connection_close(&disk->reader);
    /* Closing would copy the log into the file, and a damaged one is to stay as it was found. */
    if (disk->writer && disk->damaged)
        sqlite3_db_config(disk->writer, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    connection_close(&disk->writer);
}

static int inspect(struct disk *disk, int *version)
{
    CLEANUP(connection_close) sqlite3 *database = NULL;
    int code = open_frozen(&disk->folder, &database);
    if (code == SQLITE_OK)
        code = schema_read_version(database, version);
    if (code != SQLITE_OK || *version > store_schema.version ||
        folder_file_bytes(&disk->folder, "") > CHECK_BYTES_MAX)
        return code;

    int64_t faults = 0;
    code = query_number(
        database, "SELECT count(*) FROM pragma_quick_check WHERE quick_check != 'ok'", &faults);
    return faults ? SQLITE_CORRUPT : code;
}

/* Falls back to reading what is there, if it cannot be written. */
static enum disk_state open_connections(struct disk *disk, int version)
{
    int result = folder_prepare_files(&disk->folder);
    int code = result < 0 ? SQLITE_CANTOPEN
                          : open_writer(&disk->folder, disk->log_bytes_max, &disk->writer);
    if (code == SQLITE_OK)
        code = open_with(&disk->folder, "mode=ro", SMALL_CACHE, &disk->reader);
    if (code == SQLITE_OK)
        return report_ok(disk);

    disk->damaged = is_damage(code);
    close_connections(disk);
    if (version > 0 &&
        (version < store_schema.version || open_frozen(&disk->folder, &disk->reader) != SQLITE_OK))
        return report(disk, DISK_FORBIDDEN, "version %d of the store cannot be opened: %s", version,
                      sqlite3_errstr(code));
    return result < 0 ? report(disk, DISK_UNWRITABLE, "%s", folder_describe_error(result))
                      : report_unwritable(disk, code);
}

static enum disk_state open_store(struct disk *disk, uint64_t lost[COLLECTION_COUNT])
{
    int result = folder_check_files(&disk->folder);
    if (result < 0)
        return report(disk, DISK_FORBIDDEN, STORE_FILE ": %s",
                      result == -EPERM ? "not a plain file of this user's" : strerror(-result));

    int version = 0;
    int code = disk->damaged                          ? SQLITE_CORRUPT
               : folder_file_bytes(&disk->folder, "") ? inspect(disk, &version)
                                                      : SQLITE_OK;
    if (is_damage(code)) {
        result = folder_set_aside(&disk->folder, disk->set_aside);
        if (result < 0)
            return report(disk, DISK_FORBIDDEN, "the store is damaged, and cannot be set aside: %s",
                          folder_describe_error(result));
        for (size_t collection = 0; collection < COLLECTION_COUNT; collection++)
            lost[collection]++;
        disk->damaged = false;
        version = 0;
    } else if (code != SQLITE_OK) {
        return report(disk, DISK_FORBIDDEN, "the store cannot be read: %s", sqlite3_errstr(code));
    }
    status_set("store_set_aside", "%u", folder_count_set_aside(&disk->folder));
    if (version > store_schema.version)
        return report(disk, DISK_FORBIDDEN,
                      "the store is from a newer profilefs (version %d; this one reads up to %d) "
                      "and is left untouched",
                      version, store_schema.version);
    return open_connections(disk, version);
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
    if (!first_try && folder_file_bytes(&disk->folder, ""))
        return report(disk, DISK_FORBIDDEN, "a store appeared after the start; reload to use it");
    return DISK_WRITABLE;
}

static enum disk_state reopen(struct disk *disk, bool first_try, uint64_t lost[COLLECTION_COUNT])
{
    LOCKED(&disk->reading);
    close_connections(disk);
    enum disk_state state = disk->folder.fd < 0 ? open_folder(disk, first_try) : DISK_WRITABLE;
    if (state == DISK_WRITABLE)
        state = open_store(disk, lost);
    disk->forbidden = state == DISK_FORBIDDEN;
    return state;
}

enum disk_state disk_open(struct disk *disk, const char *folder, uint64_t limit_bytes)
{
    uint64_t log_bytes = limit_bytes / 4 < LOG_BYTES_MAX ? limit_bytes / 4 : LOG_BYTES_MAX;
    *disk = (struct disk){
        .path = folder,
        .folder.fd = -1,
        .file_bytes_max = (int64_t)(limit_bytes - log_bytes),
        .log_bytes_max = (int64_t)log_bytes,
    };
    return reopen(disk, true, (uint64_t[COLLECTION_COUNT]){0});
}

void disk_close(struct disk *disk)
{
    LOCKED(&disk->reading);
    close_connections(disk);
    close_fd(&disk->folder.fd);
}

static int write_batch(struct disk *disk, const entries *batch, int64_t now,
                       uint64_t lost[COLLECTION_COUNT])
{
    /* Not at once after the start: history has yet to read its journal, however old that is. */
    if (!disk->tidied)
        disk->tidied = now;
    bool tidy = now - disk->tidied >= TIDY_SECONDS;
    uint64_t deleted[COLLECTION_COUNT] = {0};

    int code = sqlite3_exec(disk->writer, "BEGIN IMMEDIATE", NULL, NULL, NULL);
    if (code == SQLITE_OK)
        code = records_write(disk->writer, batch, now);
    if (code == SQLITE_OK && tidy)
        code = records_expire(disk->writer, now, deleted);
    if (code == SQLITE_OK)
        code = records_shrink(disk->writer, disk->file_bytes_max, deleted);
    if (code == SQLITE_OK)
        code = sqlite3_exec(disk->writer, "COMMIT", NULL, NULL, NULL);
    if (code != SQLITE_OK)
        sqlite3_exec(disk->writer, "ROLLBACK", NULL, NULL, NULL);
    for (size_t collection = 0; code == SQLITE_OK && collection < COLLECTION_COUNT; collection++)
        lost[collection] += deleted[collection];

    /* A checkpoint syncs, which bounds what a power cut takes, and lets the log be used again. */
    bool overgrown = folder_file_bytes(&disk->folder, "-wal") > (uint64_t)disk->log_bytes_max;
    if (tidy || overgrown || code == SQLITE_FULL) {
        sqlite3_wal_checkpoint_v2(
            disk->writer, NULL, overgrown ? SQLITE_CHECKPOINT_TRUNCATE : SQLITE_CHECKPOINT_PASSIVE,
            NULL, NULL);
    }
    if (tidy)
        disk->tidied = now;
    return code;
}

enum disk_state disk_commit(struct disk *disk, const entries *batch, int64_t now,
                            uint64_t lost[COLLECTION_COUNT])
{
    int code = SQLITE_OK;
    for (int tries = 0; tries < 2; tries++) {
        if (disk->state == DISK_FORBIDDEN ||
            ((disk->damaged || !disk->writer) && reopen(disk, false, lost) != DISK_WRITABLE))
            return disk->state;
        code = write_batch(disk, batch, now, lost);
        if (!is_damage(code))
            break;
        disk->damaged = true;
    }
    return code == SQLITE_OK ? report_ok(disk) : report_unwritable(disk, code);
}

int disk_read(struct disk *disk, const struct store_key *first, int count, entries *found)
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

    int code = disk->reader ? records_read(disk->reader, first, count, found) : SQLITE_OK;
    if (code == SQLITE_OK)
        return 0;
    status_count("store_read_errors", 1);
    if (is_damage(code))
        disk->damaged = true;
    return is_damage(code) ? -EUCLEAN : -EIO;
}
