/* Growing text. */
#include "profilefs/base/support.h"

#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

/* Makes room for `extra` bytes and a NUL. */
static bool reserve(struct buffer *buffer, size_t extra)
{
    if (buffer->failed)
        return false;
    if (buffer->capacity - buffer->length > extra)
        return true;

    size_t capacity = 2 * buffer->length + extra + 128;
    char *data = realloc(buffer->data, capacity);
    if (!data) {
        buffer->failed = true;
        return false;
    }
    data[buffer->length] = '\0';
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

void buffer_append(struct buffer *buffer, const void *bytes, size_t length)
{
    if (!reserve(buffer, length))
        return;
    if (length > 0)
        memcpy(buffer->data + buffer->length, bytes, length);
    buffer->length += length;
    buffer->data[buffer->length] = '\0';
}

void buffer_puts(struct buffer *buffer, const char *text)
{
    buffer_append(buffer, text, strlen(text));
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    for (size_t needed = 64; reserve(buffer, needed);) {
        size_t room = buffer->capacity - buffer->length;
        va_list arguments;
        va_start(arguments, format);
        int length = vsnprintf(buffer->data + buffer->length, room, format, arguments);
        va_end(arguments);

        if (length >= 0 && (size_t)length < room) {
            buffer->length += (size_t)length;
            return;
        }
        buffer->data[buffer->length] = '\0';
        buffer->failed = length < 0;
        needed = (size_t)length;
    }
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}

int buffer_read_file(struct buffer *buffer, int directory, const char *path, size_t limit)
{
    CLEANUP(close_fd) int fd = openat(directory, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return -errno;

    for (size_t start = buffer->length; buffer->length - start <= limit;) {
        if (!reserve(buffer, 4096))
            return -ENOMEM;
        ssize_t got =
            read(fd, buffer->data + buffer->length, buffer->capacity - buffer->length - 1);
        if (got <= 0)
            return got < 0 ? -errno : 0;
        buffer->length += (size_t)got;
        buffer->data[buffer->length] = '\0';
    }
    return -EFBIG;
}
