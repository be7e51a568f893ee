/* Unpacks a host of tests/fixtures/discovery below a temporary root, and plays its kernel. */
#pragma once

#include "tests/unit/checks.h"

#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <pwd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "probes/proc/sysroot.h"
#include "profilefs/probes/cgroup.h"

static struct {
    char root[32];
    struct hierarchies hierarchies;
    unsigned moved;
} host;

/* The owner of what a fixture gives to "user". */
static uid_t host_user(void)
{
    return geteuid() ?: 65534;
}

/* Only root can give a folder away, so the sticky bit stands for the user, and all else is root's.
 */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int fstatat(int directory, const char *path, struct stat *status, int flags)
{
    int result = (int)syscall(SYS_newfstatat, directory, path, status, flags);
    if (result == 0)
        status->st_uid = status->st_mode & S_ISVTX ? host_user() : 0;
    return result;
}

PRINTF_LIKE(2, 3) static char *host_path(char path[PATH_MAX], const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t length = (size_t)snprintf(path, PATH_MAX, "%s", host.root);
    vsnprintf(path + length, PATH_MAX - length, format, arguments);
    va_end(arguments);
    return path;
}

/* In place, as inotify must see it, and never empty on the way. */
static void write_text(char *path, const char *text)
{
    assert_int_equal(make_directories(dirname(strdupa(path)), 0755), 0);
    CLEANUP(close_fd) int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    assert_int_equal(write(fd, text, strlen(text)), strlen(text));
    assert_int_equal(ftruncate(fd, (off_t)strlen(text)), 0);
}

static void host_put_file(const char *name, const char *text)
{
    char path[PATH_MAX];
    if (*name != '~') {
        write_text(host_path(path, "%s", name), text);
        return;
    }
    const struct passwd *user = getpwuid(host_user());
    if (!user)
        skip();
    write_text(host_path(path, "%s%s", user ? user->pw_dir : "", name + 1), text);
    assert_int_equal(chown(path, host_user(), (gid_t)-1), 0);
}

static bool is_populated(const char *folder)
{
    char path[PATH_MAX];
    struct stat status;
    snprintf(path, sizeof(path), "%s/cgroup.procs", folder);
    bool populated = stat(path, &status) == 0 && status.st_size > 0;
    CLEANUP(close_dir) DIR *stream = opendir(folder);
    for (const struct dirent *entry; !populated && stream && (entry = readdir(stream));) {
        snprintf(path, sizeof(path), "%s/%s", folder, entry->d_name);
        populated = entry->d_type == DT_DIR && *entry->d_name != '.' && is_populated(path);
    }
    return populated;
}

static void update_events(const char *mount, const char *cgroup)
{
    char folder[PATH_MAX], path[2 * PATH_MAX];
    size_t top = strlen(host_path(folder, "%s", mount));
    for (host_path(folder, "%s%s", mount, cgroup); folder[top]; *strrchr(folder, '/') = '\0') {
        snprintf(path, sizeof(path), "%s/cgroup.events", folder);
        write_text(path, is_populated(folder) ? "populated 1\n" : "populated 0\n");
    }
}

/* Makes a cgroup, or changes its members. The arguments are those of a fixture's line. */
static void host_put_cgroup(const char *where, const char *owner, const char *pids,
                            const char *cgroup)
{
    char members[256] = "", path[PATH_MAX], names[256];
    if (strcmp(pids, "-") != 0)
        snprintf(members, sizeof(members), "%s\n", pids);
    for (char *comma; (comma = strchr(members, ','));)
        *comma = '\n';
    snprintf(names, sizeof(names), "+%s+", where);

    for (unsigned i = 0; i < host.hierarchies.count; i++) {
        const char *mount = host.hierarchies.items[i].mount;
        bool unified = (int)i == host.hierarchies.unified;
        snprintf(path, sizeof(path), "+%s+", strrchr(mount, '/') + 1);
        if (strcmp(where, "all") != 0 && !strstr(names, path))
            continue;
        mkdir(host_path(path, "%s%s", mount, cgroup), strcmp(owner, "user") == 0 ? 01755 : 0755);
        write_text(host_path(path, "%s%s/%s", mount, cgroup, unified ? "cgroup.threads" : "tasks"),
                   members);
        write_text(host_path(path, "%s%s/cgroup.procs", mount, cgroup), members);
        if (unified)
            update_events(mount, cgroup);
    }
}

/* Moved aside and not deleted: it goes in one step, and its inode is not reused, as in cgroupfs. */
static inline void host_remove_cgroup(const char *cgroup)
{
    for (unsigned i = 0; i < host.hierarchies.count; i++) {
        char from[PATH_MAX], to[PATH_MAX];
        rename(host_path(from, "%s%s", host.hierarchies.items[i].mount, cgroup),
               host_path(to, "/removed-%u", host.moved++));
    }
}

static void mount_hierarchies(const char *layout)
{
    static const char *const files[] = {"/proc/self/cgroup", "/proc/self/mountinfo"};
    char path[PATH_MAX], mount[256];
    CLEANUP(buffer_free) struct buffer text = {0};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        buffer_free(&text);
        snprintf(path, sizeof(path), FIXTURES "/%s%s", layout, files[i]);
        assert_int_equal(buffer_read_file(&text, AT_FDCWD, path, 1 << 16), 0);
        host_put_file(files[i], text.data);
    }
    for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));) {
        if (sscanf(line, "%*s %*s %*s %*s %255s", mount) == 1)
            assert_int_equal(make_directories(host_path(path, "%s", mount), 0755), 0);
    }
    assert_int_equal(hierarchies_open(&host.hierarchies, &(struct error){0}), 0);
}

static inline void host_unpack(const char *fixture)
{
    char path[PATH_MAX];
    CLEANUP(buffer_free) struct buffer text = {0};
    snprintf(path, sizeof(path), FIXTURES "/discovery/%s", fixture);
    assert_int_equal(buffer_read_file(&text, AT_FDCWD, path, 1 << 20), 0);
    for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));) {
        const char *kind = strsep(&line, " ");
        if (strcmp(kind, "host") == 0) {
            mount_hierarchies(line);
        } else if (strcmp(kind, "file") == 0) {
            const char *name = strsep(&line, " ");
            host_put_file(name, line);
        } else if (strcmp(kind, "cgroup") == 0) {
            const char *where = strsep(&line, " "), *owner = strsep(&line, " ");
            const char *pids = strsep(&line, " ");
            host_put_cgroup(where, owner, pids, line);
        } else {
            assert_true(!*kind || *kind == '#');
        }
    }
}

static void host_create(void)
{
    umask(022);
    TEXT_COPY(host.root, "/tmp/discovery_test.XXXXXX");
    assert_non_null(mkdtemp(host.root));
    assert_int_equal(chmod(host.root, 0755), 0);
    sysroot_set(host.root);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static int host_destroy(void)
{
    hierarchies_close(&host.hierarchies);
    return nftw(host.root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}
