/* The protocol of self/span. */
#include "fs/run/span.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "fs/run/mount.h"

#define TRACEPARENT_MAX 256

static int begin(int fd, const char *parent, const char *name, struct error *error)
{
    if (parent && (strlen(parent) > TRACEPARENT_MAX || parent[strcspn(parent, " \t\r\n")]))
        return error_set(error, -EINVAL, "$TRACEPARENT is not a W3C traceparent");
    char line[TRACEPARENT_MAX + NAME_MAX + 8];
    int length = snprintf(line, sizeof(line), "%s %s\n", parent ? parent : "-", name);
    if (write(fd, line, (size_t)length) < 0) {
        if (parent && errno == EINVAL)
            return error_set(error, -EINVAL, "$TRACEPARENT is not a W3C traceparent");
        return error_set(error, -errno, "cannot start a span: %s", strerror(errno));
    }

    char own[TRACEPARENT_MAX] = "";
    if (read(fd, own, sizeof(own) - 1) <= 0)
        return error_set(error, -EIO, "self/span gave no traceparent");
    own[strcspn(own, "\n")] = '\0';
    if (setenv("TRACEPARENT", own, 1) < 0)
        return error_set(error, -ENOMEM, "out of memory");
    return 0;
}

int span_open(const char *mount, const char *parent, const char *name, struct error *error)
{
    int fd = mount_open_own(mount, "span", O_RDWR);
    if (fd < 0)
        return error_set(error, fd, "cannot open %s/self/span: %s", mount, strerror(-fd));
    int result = begin(fd, parent, name, error);
    if (result < 0)
        close(fd);
    return result < 0 ? result : fd;
}

void span_close(int *span)
{
    if (*span >= 0 && dprintf(*span, "end\n") < 0)
        log_line("cannot end the span: %s", strerror(errno));
    close_fd(span);
}
