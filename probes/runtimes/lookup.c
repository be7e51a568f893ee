/* The ways of finding and reading a file that the runtimes have in common. */
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "probes/proc/sysroot.h"
#include "probes/runtimes/describe.h"

#define BOLT_ATTEMPTS 4

bool lookup_default_path(const struct lookup *lookup, const char *system, const char *in_home,
                         char path[static PATH_MAX])
{
    const struct metadata_reader *reader = &lookup->reader;
    snprintf(path, PATH_MAX, "%s%s%s", sysroot_path(), reader->home,
             reader->owner ? in_home : system);
    return reader->owner == 0 || reader->home[0];
}

int lookup_read(struct lookup *lookup, struct buffer *content, const char *format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, sizeof(path), format, arguments);
    va_end(arguments);
    if (length < 0 || length >= PATH_MAX)
        return -ENAMETOOLONG;
    return metadata_read(&lookup->reader, path, NULL, content);
}

bool lookup_configured_path(const struct lookup *lookup, const struct buffer *config,
                            const char *table, const char *key, char path[static PATH_MAX])
{
    struct slice value;
    if (!parse_toml_string(slice_of_buffer(config), table, key, &value))
        return false;
    const char *start = slice_drop_prefix(&value, "$HOME") ? lookup->reader.home : "";
    snprintf(path, PATH_MAX, "%s%s%.*s", sysroot_path(), start, (int)value.length, value.bytes);
    return true;
}

int lookup_take_bundle(struct lookup *lookup, const struct buffer *text, enum pod_dialect dialect)
{
    struct oci_record record = {.spec = slice_of_buffer(text), .dialect = dialect};
    return parse_oci_record(&record, lookup->settings->node_name, lookup->identity);
}

/* Root's may be larger than a metadata file's limit. Bolt never shrinks one, so a map is safe. */
static int search_mapped(struct lookup *lookup, int fd, bolt_search *search)
{
    struct stat before, after;
    if (fstat(fd, &before) < 0)
        return -EAGAIN;
    size_t size = (size_t)before.st_size;
    void *map = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);
    if (map == MAP_FAILED)
        return -EAGAIN;

    struct slice database = {map, size};
    struct runtime_identity found = *lookup->identity;
    uint64_t transaction = bolt_transaction(database);
    int result = search(lookup, database, &found);
    if (bolt_transaction(database) != transaction || fstat(fd, &after) < 0 ||
        after.st_size != before.st_size)
        result = -EBUSY;
    munmap(map, size);
    if (result == 0)
        *lookup->identity = found;
    return result;
}

int lookup_in_bolt(struct lookup *lookup, const char *path, bolt_search *search)
{
    if (lookup->reader.owner != 0) {
        CLEANUP(buffer_free) struct buffer copy = {0};
        if (metadata_read(&lookup->reader, path, NULL, &copy) < 0)
            return -EAGAIN;
        return search(lookup, slice_of_buffer(&copy), lookup->identity);
    }
    CLEANUP(close_fd) int fd = metadata_open_roots(&lookup->reader, path);
    int result = fd < 0 ? -EAGAIN : -EBUSY;
    for (unsigned i = 0; result == -EBUSY && i < BOLT_ATTEMPTS; i++)
        result = search_mapped(lookup, fd, search);
    return result;
}
