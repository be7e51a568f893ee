/* Finds a Podman container's name in its storage. */
#include <string.h>

#include "probes/proc/sysroot.h"
#include "probes/runtimes/describe.h"

#define CACHED_INDEX_LIMIT ((size_t)1 << 20)

static void free_list(struct podman_list *list)
{
    free(list->path);
    buffer_free(&list->index);
    *list = (struct podman_list){0};
}

void podman_cache_free(struct podman_cache *cache)
{
    for (size_t i = 0; i < COUNT_OF(cache->lists); i++)
        free_list(&cache->lists[i]);
}

static struct podman_list *find_cached(struct podman_cache *cache, const char *path, uid_t owner)
{
    for (size_t i = 0; i < COUNT_OF(cache->lists); i++) {
        struct podman_list *list = &cache->lists[i];
        if (list->path && list->owner == owner && strcmp(list->path, path) == 0)
            return list;
    }
    return NULL;
}

static bool take_name(const struct buffer *index, struct runtime_identity *identity)
{
    struct slice rest = slice_of_buffer(index), id, name;
    while (scan_until(&rest, '\0', &id) && scan_until(&rest, '\0', &name)) {
        if (slice_is(id, identity->id)) {
            SLICE_COPY(identity->name, name);
            return true;
        }
    }
    return false;
}

static bool look_in_list(struct lookup *lookup, const char *path)
{
    struct podman_cache *cache = lookup->cache;
    struct podman_list *list = find_cached(cache, path, lookup->reader.owner);
    struct file_stamp stamp = list ? list->stamp : (struct file_stamp){0};
    CLEANUP(buffer_free) struct buffer text = {0};
    CLEANUP(buffer_free) struct buffer index = {0};
    int result = metadata_read(&lookup->reader, path, &stamp, &text);
    if (result > 0 && list)
        return take_name(&list->index, lookup->identity);
    if (result != 0 || parse_podman_list(slice_of_buffer(&text), &index) < 0)
        return false;
    if (index.length > CACHED_INDEX_LIMIT)
        return take_name(&index, lookup->identity);

    list = list ?: &cache->lists[cache->replaced++ % COUNT_OF(cache->lists)];
    free_list(list);
    *list = (struct podman_list){strdup(path), lookup->reader.owner, stamp, index};
    index = (struct buffer){0};
    return take_name(&list->index, lookup->identity);
}

/* The database comes first: the lists must be parsed again whenever a container comes or goes. */
static int describe_podman_in(struct lookup *lookup, const char *root)
{
    static const char *const drivers[] = {"overlay", "vfs", "btrfs", "zfs"};
    if (describe_from_podman_database(lookup, root) == 0)
        return 0;
    for (size_t i = 0; i < 2 * COUNT_OF(drivers); i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof(path), "%s/%s-containers/%scontainers.json", root, drivers[i / 2],
                 i % 2 ? "volatile-" : "");
        if (look_in_list(lookup, path))
            return 0;
    }
    return -EAGAIN;
}

static bool read_storage_conf(struct lookup *lookup, const char *folder, char root[static PATH_MAX])
{
    CLEANUP(buffer_free) struct buffer text = {0};
    struct slice value;
    if (lookup_read(lookup, &text, "%s/storage.conf", folder) < 0 ||
        !parse_storage_conf(slice_of_buffer(&text), &value))
        return false;
    const char *start = slice_drop_prefix(&value, "$HOME") ? lookup->reader.home : "";
    snprintf(root, PATH_MAX, "%s%s%.*s", sysroot_path(), start, (int)value.length, value.bytes);
    return true;
}

/* The configured root may be one user's, but the others still have their own. */
int describe_podman(struct lookup *lookup)
{
    const char *configured = lookup->settings->podman_root;
    int result = configured ? describe_podman_in(lookup, configured) : -EAGAIN;
    if (result == 0 || (configured && lookup->reader.owner == 0))
        return result;

    char folder[PATH_MAX], root[PATH_MAX];
    if (!lookup_default_path(lookup, "/etc/containers", "/.config/containers", folder))
        return -EAGAIN;
    if (!read_storage_conf(lookup, folder, root))
        lookup_default_path(lookup, "/var/lib/containers/storage",
                            "/.local/share/containers/storage", root);
    return describe_podman_in(lookup, root);
}
