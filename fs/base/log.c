/* Messages for people. */
#include "profilefs/base/support.h"

#include <stdarg.h>
#include <syslog.h>

static bool use_syslog; /* as with syslog itself, one setting for the process */

/* Messages quote paths and names, which must not add lines or drive a terminal. */
PRINTF_LIKE(3, 0)
static void format_line(char *line, size_t size, const char *format, va_list arguments)
{
    vsnprintf(line, size, format, arguments);
    for (char *at = line; *at; at++) {
        if ((unsigned char)*at < ' ' || *at == 0x7f)
            *at = '?';
    }
}

int error_set(struct error *error, int code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    format_line(error->text, sizeof(error->text), format, arguments);
    va_end(arguments);
    return code;
}

void log_line(const char *format, ...)
{
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    format_line(line, sizeof(line), format, arguments);
    va_end(arguments);

    if (use_syslog)
        syslog(LOG_WARNING, "%s", line);
    else
        fprintf(stderr, "%s: %s\n", program_invocation_short_name, line);
}

void log_to_syslog(void)
{
    openlog("profilefs", LOG_PID, LOG_DAEMON);
    use_syslog = true;
}
