#include "fs/daemon/option_table.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>

#include "profilefs/base/ini.h"
#include "profilefs/base/quantity.h"
#include "profilefs/probes/pod_names.h"
#include "profilefs/schema/subject.h"

#define DIGITS "0123456789"
#define LIST_PUNCTUATION ", \t\"'[]"

#define SETTING(field, kind) .offset = offsetof(struct options, settings.field), .type = (kind)

const struct option_row option_rows[] = {
    {"config", "FILE", "settings (" DEFAULT_CONFIG ", if present)", SETTING(config, OPTION_PATH),
     .place = PLACE_COMMAND_LINE},
    {"state-dir", "DIR", "the store (/var/lib/profilefs, or the XDG state folder)",
     SETTING(state_dir, OPTION_PATH)},
    {"store-limit", "SIZE", "the store's largest size (512M)",
     SETTING(store_limit_bytes, OPTION_SIZE)},
    {"window", "SECONDS", "span of recent figures, 1 to 300 (10)",
     SETTING(window_seconds, OPTION_SECONDS), .least = 1, .most = 300},
    {"cgroup-root", "PATH", "watch only cgroups below this path (/)",
     SETTING(cgroup_root, OPTION_CGROUP)},
    {"docker-root", "DIR", "Docker's data root (from its configuration)",
     SETTING(docker_root, OPTION_PATH)},
    {"podman-root", "DIR", "Podman's storage root (from its configuration)",
     SETTING(podman_root, OPTION_PATH)},
    {"no-bpf", NULL, "use only procfs, cgroupfs and perf", SETTING(no_bpf, OPTION_FLAG)},
    {"trust", "NAME,...", "let these containers see everything, as in web or ns_pod-*_app",
     SETTING(trusted, OPTION_LIST)},
    {"rules", "DIR", "site rules (" DEFAULT_RULES ")", SETTING(rules_dir, OPTION_PATH)},
    {"node-name", "NAME", "this node (the host name)", SETTING(node_name, OPTION_NODE)},
    {"cluster", "URL", "NATS servers, separated by commas (none)", SETTING(cluster, OPTION_TEXT)},
    {"foreground", NULL, "stay in the foreground and log to standard error",
     .offset = offsetof(struct options, foreground), .type = OPTION_FLAG, .letter = 'f'},
    {"keeper", "SOCKET", "leave the mount with this keeper between restarts (none)",
     .offset = offsetof(struct options, keeper), .type = OPTION_PATH, .place = PLACE_COMMAND_LINE},

    {"mountpoint", SETTING(mountpoint, OPTION_PATH), .place = PLACE_FILE},
    {"cluster-user", SETTING(cluster_user, OPTION_TEXT), .place = PLACE_FILE},
    {"cluster-password", SETTING(cluster_password, OPTION_TEXT), .place = PLACE_FILE},
    {"cluster-token", SETTING(cluster_token, OPTION_TEXT), .place = PLACE_FILE},
    {"cluster-credentials", SETTING(cluster_credentials, OPTION_PATH), .place = PLACE_FILE},
    {"cluster-tls-ca", SETTING(cluster_tls_ca, OPTION_PATH), .place = PLACE_FILE},
    {"cluster-tls-cert", SETTING(cluster_tls_cert, OPTION_PATH), .place = PLACE_FILE},
    {"cluster-tls-key", SETTING(cluster_tls_key, OPTION_PATH), .place = PLACE_FILE},
    {"cluster-replicas", SETTING(cluster_replicas, OPTION_NUMBER), .place = PLACE_FILE, .most = 5},
    {0},
};
_Static_assert(COUNT_OF(option_rows) <= OPTION_ROWS_MAX, "raise OPTION_ROWS_MAX");

static bool is_spelling_of(const char *typed, const char *name)
{
    for (;; typed++, name++) {
        typed += strspn(typed, "-_ ");
        name += *name == '-';
        if (tolower((unsigned char)*typed) != *name || !*name)
            return !*typed && !*name;
    }
}

const struct option_row *option_find(const char *name)
{
    for (const struct option_row *row = option_rows; row->name; row++) {
        if (is_spelling_of(name, row->name))
            return row;
    }
    return NULL;
}

char *path_absolute(const char *directory, const char *path)
{
    CLEANUP(buffer_free) struct buffer joined = {0};
    buffer_printf(&joined, "%s/%s", path[0] == '/' ? "" : directory, path);
    if (joined.failed)
        return NULL;

    CLEANUP(buffer_free) struct buffer tidy = {0};
    for (char *rest = joined.data, *part; (part = strsep(&rest, "/"));) {
        if (*part && strcmp(part, ".") != 0)
            buffer_printf(&tidy, "/%s", part);
    }
    return tidy.failed ? NULL : strdup(tidy.length ? tidy.data : "/");
}

static int set_flag(bool *flag, const char *value, struct error *error)
{
    int result = ini_flag(value ? value : "yes");
    *flag = result > 0;
    return result < 0 ? error_set(error, result, "'%.60s' is neither yes nor no", value) : 0;
}

/* Whether its point may be one that groups thousands, as in 1.500. */
static bool may_be_grouped(const char *number)
{
    size_t whole = strspn(number, DIGITS);
    return whole >= 1 && whole <= 3 && *number != '0' && number[whole] == '.' &&
           strspn(number + whole + 1, DIGITS) == 3;
}

/* All of `value`, in the dimension's unit, or in `bare_unit` if it has none. NAN if it is not one.
 */
static int read_quantity(const char *value, enum dimension dimension, double bare_unit,
                         double *number, struct error *error)
{
    const char *start = value + strspn(value, "+ "), *rest = start;
    struct quantity quantity;
    *number = NAN;
    if (quantity_scan(&rest, dimension, &quantity, error) < 0)
        return 0;
    if (may_be_grouped(start) || (*rest && strchr(",.' _", *rest) && strspn(rest + 1, DIGITS)))
        return error_set(error, -EINVAL,
                         "'%.60s' is ambiguous; write one and a half as 1.5, and thousands as 1500",
                         value);
    if (!rest[strspn(rest, " ")] && (!quantity.dimension || quantity.dimension == dimension))
        *number = quantity.number * (quantity.dimension ? 1 : bare_unit);
    return 0;
}

static int set_number(const struct option_row *row, unsigned *number, const char *value,
                      struct error *error)
{
    bool seconds = row->type == OPTION_SECONDS;
    double parsed, unit = seconds ? 1000 : 1;
    if (read_quantity(value, seconds ? DIMENSION_TIME : DIMENSION_NONE, unit, &parsed, error) < 0)
        return -EINVAL;
    double whole = round(parsed / unit);
    if (!(fabs(parsed / unit - whole) < 1e-9) || whole < row->least || whole > row->most)
        return error_set(error, -EINVAL, "'%.60s' is not a whole number from %u to %u%s", value,
                         row->least, row->most, seconds ? " of seconds, such as 5s or 2min" : "");
    *number = (unsigned)whole;
    return 0;
}

static int set_size(uint64_t *bytes, const char *value, struct error *error)
{
    double parsed;
    if (read_quantity(value, DIMENSION_SIZE, 1, &parsed, error) < 0)
        return -EINVAL;
    if (!(parsed >= BYTES_PER_MB && parsed <= 0x1p63))
        return error_set(error, -EINVAL,
                         "'%.60s' is not a size of 1M or more, such as 512M or 1.5G", value);
    *bytes = parsed < 0x1p63 ? (uint64_t)parsed : INT64_MAX;
    return 0;
}

static bool is_node_name(const char *name)
{
    for (const unsigned char *at = (const unsigned char *)name; *at; at++) {
        if (*at <= ' ' || *at > '~' || *at == '/' || *at == '\\')
            return false;
    }
    return strlen(name) < NODE_NAME_SIZE && strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

static bool climbs(const char *path)
{
    for (const char *at = path; (at = strstr(at, "..")); at++) {
        if ((at == path || at[-1] == '/') && (at[2] == '/' || !at[2]))
            return true;
    }
    return false;
}

static int set_text(enum option_type type, char **text, const char *value, const char *directory,
                    struct error *error)
{
    bool is_path = type == OPTION_PATH || type == OPTION_CGROUP;
    if (is_path && strlen(value) >= PATH_MAX)
        return error_set(error, -ENAMETOOLONG, "the path is longer than %d bytes", PATH_MAX - 1);
    if (type == OPTION_PATH && strncmp(value, "~/", 2) == 0)
        return error_set(error, -EINVAL, "~ is not expanded here; give the whole path");
    if (type == OPTION_CGROUP && climbs(value))
        return error_set(error, -EINVAL, "'%.200s' must not contain ..", value);
    if (type == OPTION_NODE && !is_node_name(value))
        return error_set(
            error, -EINVAL,
            "'%.80s' is not a name of up to %d ASCII characters with no space or slash", value,
            NODE_NAME_SIZE - 1);

    char *copy =
        is_path ? path_absolute(type == OPTION_PATH ? directory : "/", value) : strdup(value);
    if (!copy)
        return error_set(error, -ENOMEM, "out of memory");
    free(*text);
    *text = copy;
    return 0;
}

typedef __typeof__(((struct settings *)NULL)->trusted) text_list;

static int add_text(text_list *list, const char *value, size_t length, struct error *error)
{
    char *copy = strndup(value, length);
    if (copy && LIST_APPEND(list, copy) == 0)
        return 0;
    free(copy);
    return error_set(error, -ENOMEM, "out of memory");
}

static int check_pattern(const char *name, struct error *error)
{
    if (!strchr(name, '*') || pod_pattern_is_valid(name))
        return 0;
    return error_set(error, -EINVAL,
                     "'%.60s' is not a pattern for pods; write NAMESPACE_POD_CONTAINER, with * "
                     "only in the last two",
                     name);
}

/* No container's name has a space, but a cgroup's may have any of the other marks. */
static int add_names(text_list *list, const char *value, struct error *error)
{
    bool spaced = strpbrk(value, " \t") != NULL;
    size_t before = list->count;
    int result = 0;
    for (const char *at = value; result == 0 && *(at += strspn(at, LIST_PUNCTUATION));) {
        size_t length = strcspn(at, LIST_PUNCTUATION);
        if (spaced && strcspn(at, "#;") < length)
            return error_set(error, -EINVAL,
                             "'%.60s' is ambiguous; put commas between names, and a space "
                             "before a comment",
                             value);
        result =
            add_text(list, at, length, error) ?: check_pattern(list->items[list->count - 1], error);
        at += length;
    }
    if (result == 0 && list->count == before)
        return error_set(error, -EINVAL, "a name is needed");
    if (result == 0 && !spaced && strpbrk(value, LIST_PUNCTUATION))
        result = add_text(list, value, strlen(value), error);
    return result;
}

int option_set(const struct option_row *row, const char *value, const char *directory,
               struct options *options, struct error *error)
{
    void *field = (char *)options + row->offset;
    if (row->type == OPTION_FLAG)
        return set_flag(field, value, error);
    if (!value || !*value)
        return error_set(error, -EINVAL, "a value is needed");

    switch (row->type) {
    case OPTION_NUMBER:
    case OPTION_SECONDS:
        return set_number(row, field, value, error);
    case OPTION_SIZE:
        return set_size(field, value, error);
    case OPTION_LIST:
        return add_names(field, value, error);
    default:
        return set_text(row->type, field, value, directory, error);
    }
}

void option_free(const struct option_row *row, struct options *options)
{
    void *field = (char *)options + row->offset;
    switch (row->type) {
    case OPTION_FLAG:
    case OPTION_NUMBER:
    case OPTION_SECONDS:
    case OPTION_SIZE:
        break;
    case OPTION_LIST:
        LIST_EACH(item, (text_list *)field)
            free(*item);
        LIST_FREE((text_list *)field);
        break;
    default:
        free_pointer(field);
    }
}
