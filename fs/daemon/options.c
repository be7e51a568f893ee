/* The command line, laid over the settings file, laid over the defaults. */
#include "fs/daemon/options.h"

#include <ctype.h>
#include <fnmatch.h>
#include <getopt.h>
#include <pwd.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "fs/daemon/config_file.h"
#include "profilefs/base/ini.h"

#define FIRST_ROW_CODE 256
#define MAX_OPTIONS (2 * OPTION_ROWS_MAX + 5)

static const struct {
    const char *name, *help;
    char letter;
    enum action action;
} actions[] = {
    {"check", "check the settings and rules, and mount nothing", 't', ACTION_CHECK},
    {"keep", "be the keeper at --keeper's socket", 'k', ACTION_KEEP},
    {"help", "show this text", 'h', ACTION_HELP},
    {"version", "show the version", 'V', ACTION_VERSION},
};

/* What mount(8) passes on from fstab, and means nothing here. */
static const char *const generic_mount_options[] = {
    "defaults", "rw",    "*auto",  "*dev",    "*suid", "*exec",   "*atime",      "*user",
    "users",    "owner", "nofail", "_netdev", "x-*",   "comment", "allow_other",
};

static int set_option(const struct option_row *row, const char *value, const char *directory,
                      struct options *options, struct error *error)
{
    /* The shell has split `a, b`, and b would be taken for the mount point. */
    if (row->type == OPTION_LIST && value && *value && strrchr(value, '\0')[-1] == ',')
        return error_set(error, -EINVAL, "--%s: '%.60s' ends in a comma; write a,b with no space",
                         row->name, value);
    struct error why;
    int result = option_set(row, value, directory, options, &why);
    return result < 0 ? error_set(error, result, "--%s: %s", row->name, why.text) : 0;
}

static bool is_generic_mount_option(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(generic_mount_options); i++) {
        if (fnmatch(generic_mount_options[i], name, 0) == 0)
            return true;
    }
    return !*name;
}

/* No option starts as the rest of 1,5G or of a list of URLs does. */
static bool continues_value(const char *text)
{
    text += strspn(text, " ");
    return isdigit((unsigned char)*text) || strncmp(text + strcspn(text, ":,="), "://", 3) == 0;
}

/* As strsep at commas, but for those in double quotes, which go. NULL if one is left open. */
static char *take_mount_option(char **rest)
{
    char *option = *rest, *out = option, *at = option;
    bool quoted = false;
    for (; *at && (*at != ',' || quoted || continues_value(at + 1)); at++) {
        if (*at == '"')
            quoted = !quoted;
        else
            *out++ = *at;
    }
    *rest = *at ? at + 1 : NULL;
    *out = '\0';
    return quoted ? NULL : option;
}

static int set_mount_options(const char *list, const char *directory, struct options *options,
                             struct error *error)
{
    CLEANUP(free_pointer) char *copy = strdup(list);
    int result = copy ? 0 : error_set(error, -ENOMEM, "out of memory");
    const struct option_row *row = NULL;
    for (char *rest = copy; result == 0 && rest;) {
        char *value = take_mount_option(&rest);
        if (!value)
            return error_set(error, -EINVAL, "a quote in the mount options is not closed");
        const char *name = ini_trim(strsep(&value, "="));
        bool after_list = row && row->type == OPTION_LIST && !value;
        row = option_find(name);
        if (row && row->place == PLACE_FILE)
            result = error_set(error, -EINVAL, "'%s' belongs in the settings file", name);
        else if (row)
            result = set_option(row, value ? ini_trim(value) : NULL, directory, options, error);
        else if (!is_generic_mount_option(name))
            result = error_set(error, -EINVAL, "unknown mount option '%s'%s", name,
                               after_list ? "; to trust several, write trust=a,trust=b" : "");
    }
    return result;
}

/* Each is also spelt with underscores, as in the file. */
struct long_options {
    struct option list[MAX_OPTIONS];
    char names[OPTION_ROWS_MAX][32];
};

static void list_long_options(struct long_options *options)
{
    struct option *next = options->list;
    for (const struct option_row *row = option_rows; row->name; row++) {
        if (row->place == PLACE_FILE)
            continue;
        char *other = options->names[row - option_rows];
        text_copy(other, sizeof(options->names[0]), row->name);
        for (char *at = other; (at = strchr(at, '-'));)
            *at = '_';
        int code = row->letter ? row->letter : FIRST_ROW_CODE + (int)(row - option_rows);
        int argument = row->argument ? required_argument : optional_argument;
        *next++ = (struct option){row->name, argument, NULL, code};
        *next++ = (struct option){other, argument, NULL, code};
    }
    for (size_t i = 0; i < COUNT_OF(actions); i++)
        *next++ = (struct option){actions[i].name, no_argument, NULL, actions[i].letter};
    *next = (struct option){0};
}

static int refuse_option(int code, const char *word, struct error *error)
{
    int length = (int)strcspn(word, "=");
    bool is_long = strncmp(word, "--", 2) == 0;
    if (code == ':')
        return error_set(error, -EINVAL, "%s: a value is needed", word);
    if (optopt && is_long && word[length])
        return error_set(error, -EINVAL, "%.*s takes no value", length, word);
    if (optopt)
        return error_set(error, -EINVAL, "unknown option -%c; see profilefs --help", optopt);
    return error_set(error, -EINVAL, "unknown option %.*s; see profilefs --help", length, word);
}

static int take_option(int code, const struct invocation *invocation, struct options *options,
                       struct error *error)
{
    if (code == 'o')
        return set_mount_options(optarg, invocation->directory, options, error);
    for (const struct option_row *row = option_rows; row->name; row++) {
        if (code == row->letter || code == FIRST_ROW_CODE + (row - option_rows))
            return set_option(row, optarg, invocation->directory, options, error);
    }
    for (size_t i = 0; i < COUNT_OF(actions); i++) {
        if (code == actions[i].letter) {
            options->action = actions[i].action;
            return 0;
        }
    }
    return refuse_option(code, invocation->argv[optind - 1], error);
}

static int apply_command_line(const struct invocation *invocation, struct options *options,
                              struct error *error)
{
    struct long_options names;
    list_long_options(&names);
    bool from_mount = false;
    optind = 0;
    for (int code; (code = getopt_long(invocation->argc, invocation->argv, ":fhko:tV", names.list,
                                       NULL)) != -1;) {
        int result = take_option(code, invocation, options, error);
        if (result < 0)
            return result;
        from_mount |= code == 'o';
    }

    /* mount(8) names a source before the mount point. */
    int first = optind + (from_mount && invocation->argc - optind == 2);
    if (invocation->argc - first > 1)
        return error_set(error, -EINVAL, "one mount point is enough, but '%s' follows '%s'",
                         invocation->argv[first + 1], invocation->argv[first]);
    struct error why;
    if (first < invocation->argc && option_set(option_find("mountpoint"), invocation->argv[first],
                                               invocation->directory, options, &why) < 0)
        return error_set(error, -EINVAL, "mount point: %s", why.text);
    return 0;
}

static char *default_state_dir(void)
{
    if (geteuid() == 0)
        return strdup("/var/lib/profilefs");
    const char *state = getenv("XDG_STATE_HOME");
    if (state && state[0] == '/')
        return path_absolute(state, "profilefs");

    const char *home = getenv("HOME");
    if (!home || home[0] != '/') {
        const struct passwd *user = getpwuid(geteuid());
        home = user ? user->pw_dir : "/";
    }
    return path_absolute(home, ".local/state/profilefs");
}

static int fill_defaults(struct options *options, struct error *error)
{
    struct settings *settings = &options->settings;
    settings->rules_dir_given = settings->rules_dir != NULL;
    if (!settings->rules_dir)
        settings->rules_dir = strdup(DEFAULT_RULES);
    if (!settings->mountpoint)
        settings->mountpoint = strdup("/profile");
    if (!settings->cgroup_root)
        settings->cgroup_root = strdup("/");
    if (!settings->state_dir)
        settings->state_dir = default_state_dir();
    if (!settings->rules_dir || !settings->mountpoint || !settings->cgroup_root ||
        !settings->state_dir)
        return error_set(error, -ENOMEM, "out of memory");

    struct utsname host;
    struct error why;
    uname(&host);
    if (!settings->node_name &&
        option_set(option_find("node-name"), host.nodename, "/", options, &why) < 0)
        return error_set(error, -EINVAL, "the host name will not do for --node-name: %s", why.text);
    return 0;
}

/* The daemon would wait for itself, or for a file that the mount has hidden. */
static int check_outside_mount(const struct options *options, struct error *error)
{
    const char *mountpoint = options->settings.mountpoint;
    if (strlen(mountpoint) == 1)
        return error_set(error, -EINVAL, "the mount point cannot be /");

    for (const struct option_row *row = option_rows; row->name; row++) {
        if (row->type != OPTION_PATH)
            continue;
        const char *path = *(char *const *)((const char *)options + row->offset);
        if (path && path != mountpoint && path_is_within(path, mountpoint))
            return error_set(error, -EINVAL, "%s: %s would be hidden by the mount at %s", row->name,
                             path, mountpoint);
    }
    return 0;
}

static int apply_config(const char *given_path, const struct buffer *text, struct options *options,
                        struct error *error)
{
    const char *path = given_path ? given_path : DEFAULT_CONFIG;
    int result = 0;
    if (text)
        buffer_append(&options->config_text, text->data, text->length);
    else
        result = config_read(path, &options->config_text, error);

    /* Root's file may hold credentials, and is then not for other users' mounts. */
    if (!given_path && (result == -ENOENT || (result == -EACCES && geteuid() != 0)))
        return 0;
    if (result < 0)
        return result;
    if (options->config_text.failed)
        return error_set(error, -ENOMEM, "out of memory");
    return config_apply(path, &options->config_text, options, error);
}

int options_load(const struct invocation *invocation, const struct buffer *config_text,
                 struct options *options, struct error *error)
{
    *options = (struct options){
        .settings = {.window_seconds = 10, .store_limit_bytes = 512ULL << 20},
    };

    /* The command line is read twice: to find the file, and to override it. */
    CLEANUP(options_free) struct options given = {0};
    int result = apply_command_line(invocation, &given, error);
    options->action = given.action;
    if (result < 0 || given.action == ACTION_HELP || given.action == ACTION_VERSION)
        return result;
    if (given.action == ACTION_KEEP && !given.keeper)
        return error_set(error, -EINVAL, "--keep needs --keeper SOCKET");

    result = apply_config(given.settings.config, config_text, options, error);
    if (result == 0)
        result = apply_command_line(invocation, options, error);
    if (result == 0)
        result = fill_defaults(options, error);
    return result < 0 ? result : check_outside_mount(options, error);
}

void options_free(struct options *options)
{
    for (const struct option_row *row = option_rows; row->name; row++)
        option_free(row, options);
    buffer_free(&options->config_text);
    *options = (struct options){0};
}

static void print_option(FILE *out, char letter, const char *name, const char *argument,
                         const char *help)
{
    char prefix[] = {'-', letter, ',', ' ', '\0'};
    char words[64];
    snprintf(words, sizeof(words), "%s--%s %s", letter ? prefix : "", name,
             argument ? argument : "");
    fprintf(out, "  %-20s %s\n", words, help);
}

void options_print_help(FILE *out)
{
    fputs("Usage: profilefs [OPTIONS] [MOUNTPOINT]\n"
          "Mounts live profiles of containers, tasks and nodes, at /profile by default.\n\n",
          out);
    for (const struct option_row *row = option_rows; row->name; row++) {
        if (row->place != PLACE_FILE)
            print_option(out, row->letter, row->name, row->argument, row->help);
    }
    fprintf(out, "  %-20s %s\n", "-o NAME[=VALUE],...", "the options above, as fstab gives them");
    for (size_t i = 0; i < COUNT_OF(actions); i++)
        print_option(out, actions[i].letter, actions[i].name, NULL, actions[i].help);
    fputs("\nDefaults are in brackets. The settings file takes the same names as keys.\n"
          "Stop it with umount MOUNTPOINT. See MOUNTPOINT/README and profilefs(8).\n",
          out);
}
