#include "fs/daemon/config_file.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "profilefs/base/ini.h"

struct destination {
    const char *directory;
    struct options *options;
};

int config_read(const char *path, struct buffer *text, struct error *error)
{
    struct stat status;
    if (stat(path, &status) == 0 && (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode)))
        return error_set(error, -EINVAL, "%s: settings must be in a file, to be read again", path);

    int result = buffer_read_file(text, AT_FDCWD, path, CONFIG_LIMIT);
    if (result == -EFBIG)
        return error_set(error, result, "%s: larger than the limit of 1 MiB", path);
    if (result < 0)
        return error_set(error, result, "cannot read %s: %s", path, strerror(-result));
    return 0;
}

/* Less its quotes or its comment; NULL if the quotes do not enclose it. */
static char *value_of(char *value)
{
    if (*value == '"' || *value == '\'') {
        char *end = strchr(value + 1, *value);
        if (!end || !strchr("#;", *ini_trim(end + 1)))
            return NULL;
        *end = '\0';
        return value + 1;
    }
    for (char *at = value; *at; at++) {
        if (strchr("#;", *at) && strchr(" \t", at[-1])) {
            *at = '\0';
            break;
        }
    }
    return ini_trim(value);
}

static int apply_line(struct ini_entry *entry, void *context, struct error *error)
{
    const struct destination *to = context;
    const char *key = entry->key;
    if (*entry->section && strcasecmp(entry->section, "profilefs") != 0)
        return error_set(error, -EINVAL,
                         "'%s' is in the unknown section [%s]; use [profilefs] or none", key,
                         entry->section);

    const struct option_row *row = option_find(key);
    if (!row)
        return error_set(error, -EINVAL, "unknown key '%s'", key);
    if (row->place == PLACE_COMMAND_LINE)
        return error_set(error, -EINVAL, "'%s' belongs on the command line", key);

    const char *value = value_of(entry->value);
    if (!value)
        return error_set(error, -EINVAL, "%s: the quotes do not enclose the value", key);
    struct error why;
    int result = option_set(row, value, to->directory, to->options, &why);
    return result < 0 ? error_set(error, -EINVAL, "%s: %s", row->name, why.text) : 0;
}

int config_apply(const char *path, const struct buffer *text, struct options *options,
                 struct error *error)
{
    static const struct ini_syntax syntax = {false, "expected 'key = value'", apply_line};
    CLEANUP(free_pointer) char *directory = strndup(path, (size_t)(strrchr(path, '/') - path));
    if (!directory)
        return error_set(error, -ENOMEM, "out of memory");
    return ini_read(&syntax, path, slice_of_buffer(text), &(struct destination){directory, options},
                    error);
}
