/* The replaceable root, and the two ways to read a kernel file. */
#include "probes/proc/sysroot.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#define KERNEL_FILE_LIMIT ((size_t)64 << 20)

/* Static, because it stands for the whole process's view of the system. Only tests set it. */
static char root[PATH_MAX / 2];

void sysroot_set(const char *directory)
{
    TEXT_COPY(root, directory ? directory : "");
}

bool sysroot_is_real(void)
{
    return !root[0];
}

const char *sysroot_path(void)
{
    return root;
}

PRINTF_LIKE(2, 0)
static int format_path(char path[static PATH_MAX], const char *format, va_list arguments)
{
    size_t start = (size_t)(stpcpy(path, root) - path);
    int length = vsnprintf(path + start, PATH_MAX - start, format, arguments);
    return length < 0 || (size_t)length >= PATH_MAX - start ? -ENAMETOOLONG : 0;
}

#define FORMAT_PATH(path, format)                                                                  \
    ({                                                                                             \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        int formatted = format_path(path, format, arguments);                                      \
        va_end(arguments);                                                                         \
        formatted;                                                                                 \
    })

int sysroot_open(int flags, const char *format, ...)
{
    char path[PATH_MAX];
    int result = FORMAT_PATH(path, format);
    if (result < 0)
        return result;
    int fd = open(path, flags | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

int sysroot_read(struct buffer *buffer, const char *format, ...)
{
    char path[PATH_MAX];
    int result = FORMAT_PATH(path, format);
    return result < 0 ? result : buffer_read_file(buffer, AT_FDCWD, path, KERNEL_FILE_LIMIT);
}

int record_read(struct record *record, int directory, const char *path)
{
    record->text = slice_of("");
    CLEANUP(close_fd) int fd = openat(directory, path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, record->bytes, sizeof(record->bytes));
    if (length < 0)
        return -errno;
    if ((size_t)length == sizeof(record->bytes))
        return -EFBIG;
    record->text = (struct slice){record->bytes, (size_t)length};
    return 0;
}

int sysroot_read_record(struct record *record, const char *format, ...)
{
    char path[PATH_MAX];
    int result = FORMAT_PATH(path, format);
    record->text = slice_of("");
    return result < 0 ? result : record_read(record, AT_FDCWD, path);
}
