#include "probes/runtimes/sqlite_copy.h"

#include <pthread.h>
#include <string.h>
#include <sys/param.h>

#define VFS_NAME "copy"

struct copy_file {
    sqlite3_file base;
    struct slice bytes;
};

/* SQLite opens the file within sqlite3_open_v2, and passes on nothing but a name. */
static _Thread_local struct slice being_opened;

static int close_copy(sqlite3_file *file)
{
    (void)file;
    return SQLITE_OK;
}

static int read_copy(sqlite3_file *file, void *into, int amount, sqlite3_int64 offset)
{
    struct slice bytes = ((struct copy_file *)file)->bytes;
    size_t start = MIN((size_t)offset, bytes.length);
    size_t found = MIN((size_t)amount, bytes.length - start);
    memcpy(into, bytes.bytes + start, found);
    memset((char *)into + found, 0, (size_t)amount - found);
    return found == (size_t)amount ? SQLITE_OK : SQLITE_IOERR_SHORT_READ;
}

static int measure_copy(sqlite3_file *file, sqlite3_int64 *size)
{
    *size = (sqlite3_int64)((struct copy_file *)file)->bytes.length;
    return SQLITE_OK;
}

static int ignore_lock(sqlite3_file *file, int level)
{
    (void)file, (void)level;
    return SQLITE_OK;
}

static int know_no_control(sqlite3_file *file, int operation, void *argument)
{
    (void)file, (void)operation, (void)argument;
    return SQLITE_NOTFOUND;
}

/* So SQLite writes nothing, and looks for no journal. */
static int be_immutable(sqlite3_file *file)
{
    (void)file;
    return SQLITE_IOCAP_IMMUTABLE;
}

static int open_copy(sqlite3_vfs *vfs, const char *name, sqlite3_file *file, int flags,
                     int *granted)
{
    static const sqlite3_io_methods methods = {
        .iVersion = 1,
        .xClose = close_copy,
        .xRead = read_copy,
        .xFileSize = measure_copy,
        .xLock = ignore_lock,
        .xUnlock = ignore_lock,
        .xFileControl = know_no_control,
        .xDeviceCharacteristics = be_immutable,
    };
    (void)vfs, (void)name;
    bool is_main = flags & SQLITE_OPEN_MAIN_DB;
    *(struct copy_file *)file = (struct copy_file){{is_main ? &methods : NULL}, being_opened};
    if (granted)
        *granted = flags;
    return is_main ? SQLITE_OK : SQLITE_CANTOPEN;
}

static void register_vfs(void)
{
    static sqlite3_vfs vfs;
    const sqlite3_vfs *usual = sqlite3_vfs_find(NULL);
    if (!usual)
        return;
    vfs = *usual;
    vfs.zName = VFS_NAME;
    vfs.szOsFile = sizeof(struct copy_file);
    vfs.xOpen = open_copy;
    sqlite3_vfs_register(&vfs, 0);
}

int sqlite_open_copy(struct slice bytes, sqlite3 **database)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_vfs);
    being_opened = bytes;
    return sqlite3_open_v2("/" VFS_NAME, database, SQLITE_OPEN_READONLY, VFS_NAME);
}
