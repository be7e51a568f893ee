/* Finds what Docker, Kubernetes and Slurm have recorded about a container. */
#include "probes/runtimes/describe.h"

#include <stdarg.h>

#include "probes/proc/sysroot.h"
#include "profilefs/probes/proc.h"

#define ANCESTORS_MAX 64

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

static int describe_docker_in(struct lookup *lookup, const char *root)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    if (lookup_read(lookup, &text, "%s/containers/%s/config.v2.json", root, lookup->identity->id) <
        0)
        return -EAGAIN;
    return parse_docker_config(slice_of_buffer(&text), lookup->settings->node_name,
                               lookup->identity);
}

/* With userns-remap, the data is one level down, in a folder named UID.GID. */
static int describe_remapped_docker(struct lookup *lookup, const char *root)
{
    CLEANUP(close_dir) DIR *directory = opendir(root);
    for (const struct dirent *entry; directory && (entry = readdir(directory));) {
        char path[PATH_MAX];
        snprintf(path, sizeof(path), "%s/%s", root, entry->d_name);
        if (entry->d_name[0] >= '1' && entry->d_name[0] <= '9' &&
            describe_docker_in(lookup, path) == 0)
            return 0;
    }
    return -EAGAIN;
}

/* The configured root may be a rootless daemon's, but other users still have their own. */
static int describe_docker(struct lookup *lookup)
{
    const char *configured = lookup->settings->docker_root;
    int result = configured ? describe_docker_in(lookup, configured) : -EAGAIN;
    if (result == 0 || (configured && lookup->reader.owner == 0))
        return result;

    char path[PATH_MAX];
    CLEANUP(buffer_free) struct buffer text = {0};
    if (!lookup_default_path(lookup, "/etc/docker", "/.config/docker", path))
        return -EAGAIN;
    lookup_read(lookup, &text, "%s/daemon.json", path);
    json_auto_t *daemon = parse_bounded_json(slice_of_buffer(&text));
    const char *moved = json_string_value(json_object_get(daemon, "data-root"));
    if (moved && *moved)
        snprintf(path, sizeof(path), "%s%s", sysroot_path(), moved);
    else
        lookup_default_path(lookup, "/var/lib/docker", "/.local/share/docker", path);

    result = describe_docker_in(lookup, path);
    if (result < 0 && lookup->reader.root_only && json_object_get(daemon, "userns-remap"))
        result = describe_remapped_docker(lookup, path);
    return result;
}

static int describe_kubernetes(struct lookup *lookup)
{
    static const struct {
        const char *before, *after;
    } bundles[] = {
        {"/run/containerd/io.containerd.runtime.v2.task/k8s.io", ""},
        {"/run/k3s/containerd/io.containerd.runtime.v2.task/k8s.io", ""},
        {"/run/containers/storage/overlay-containers", "/userdata"},
    };
    CLEANUP(buffer_free) struct buffer text = {0};
    for (size_t i = 0; i < COUNT_OF(bundles); i++) {
        if (lookup_read(lookup, &text, "%s%s/%s%s/config.json", sysroot_path(), bundles[i].before,
                        lookup->identity->id, bundles[i].after) == 0 &&
            parse_oci_config(slice_of_buffer(&text), lookup->identity) == 0)
            return 0;
    }
    return describe_docker(lookup);
}

/* A job's own processes can take any title, so the outermost one that has it is believed. */
static int describe_slurm(uid_t owner, pid_t member, struct runtime_identity *identity)
{
    int result = -EAGAIN;
    struct process_stat process = {.parent = member};
    for (unsigned i = 0; i < ANCESTORS_MAX && process.parent > 1; i++) {
        char title[128];
        if (process_read_stat(process.parent, 0, &process) < 0)
            return -EAGAIN;
        if (process.uid == owner && process_read_command(process.pid, title, sizeof(title)) == 0 &&
            parse_slurm_title(slice_of(title), identity) == 0)
            result = 0;
    }
    return result;
}

int runtime_describe(const struct settings *settings, struct podman_cache *cache, uid_t owner,
                     pid_t member, struct runtime_identity *identity)
{
    struct runtime_identity found = *identity;
    struct lookup lookup = {.settings = settings, .cache = cache, .identity = &found};
    int result = 0;
    metadata_open(&lookup.reader, owner);
    if (found.runtime == RUNTIME_DOCKER)
        result = describe_docker(&lookup);
    else if (found.runtime == RUNTIME_PODMAN)
        result = describe_podman(&lookup);
    else if (found.runtime == RUNTIME_KUBERNETES)
        result = describe_kubernetes(&lookup);
    else if (found.runtime == RUNTIME_SLURM && found.id[0])
        result = describe_slurm(owner, member, &found);
    metadata_close(&lookup.reader);

    found.root_metadata = lookup.reader.root_only;
    if (result == 0)
        *identity = found;
    return result;
}
