/* The settings, a row each, and how each kind of value is read. */
#pragma once

#include "profilefs/base/settings.h"

#define DEFAULT_CONFIG "/etc/profilefs/profilefs.conf"
#define DEFAULT_RULES "/etc/profilefs/rules.d"
#define OPTION_ROWS_MAX 32
#define CONFIG_LIMIT ((size_t)1 << 20)

enum action {
    ACTION_MOUNT,
    ACTION_CHECK,
    ACTION_KEEP,
    ACTION_HELP,
    ACTION_VERSION,
};

/* What the options and the file say: the model's settings, and the daemon's own. */
struct options {
    struct settings settings;
    bool foreground;
    char *keeper; /* its socket; no reload can change it */
    enum action action;
    struct buffer config_text;
    struct error notice; /* of something in the file that may be a mistake */
};

enum option_type {
    OPTION_FLAG,
    OPTION_NUMBER,
    OPTION_SECONDS,
    OPTION_SIZE,
    OPTION_TEXT,
    OPTION_LIST,
    OPTION_PATH,
    OPTION_CGROUP,
    OPTION_NODE,
};

enum option_place {
    PLACE_ANYWHERE,
    PLACE_COMMAND_LINE,
    PLACE_FILE, /* secrets, which `ps` would show */
};

struct option_row {
    const char *name;
    const char *argument;
    const char *help;
    size_t offset; /* in struct options */
    enum option_type type;
    enum option_place place;
    unsigned least, most;
    char letter;
};

/* Ends with a row that has no name. */
extern const struct option_row option_rows[];

/* Letter case does not matter, nor do `-`, `_` and spaces. NULL for none. */
const struct option_row *option_find(const char *name);

/* A flag's `value` may be NULL. The error does not name the option. */
int option_set(const struct option_row *row, const char *value, const char *directory,
               struct options *options, struct error *error);
void option_free(const struct option_row *row, struct options *options);

/* `path` from `directory`, with no `.` and no doubled or final slash. NULL without memory. */
char *path_absolute(const char *directory, const char *path);
