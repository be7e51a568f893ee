/* Finds a container in containerd's files, wherever its distribution puts them. */
#include <string.h>

#include "probes/proc/sysroot.h"
#include "probes/runtimes/describe.h"

#define DATABASE "io.containerd.metadata.v1.bolt/meta.db"
#define BUNDLES "io.containerd.runtime.v2.task"

/* Besides containerd's own. packaging/daemonset.yaml must bind them all. */
static const char *const roots[] = {
    "/var/lib/rancher/k3s/agent/containerd",
    "/var/lib/rancher/rke2/agent/containerd",
    "/var/lib/k0s/containerd",
    "/var/snap/microk8s/common/var/lib/containerd",
};
static const char *const states[] = {
    "/run/k3s/containerd",
    "/run/k0s/containerd",
    "/var/snap/microk8s/common/run/containerd",
};

static int search_database(const struct lookup *lookup, struct slice database,
                           struct runtime_identity *identity)
{
    const char *cgroup = lookup->plain_cgroup;
    const char *id = cgroup ? strrchr(cgroup, '/') + 1 : identity->id;
    return parse_containerd_database(database, id, cgroup, lookup->settings->node_name, identity);
}

static int describe_in_root(struct lookup *lookup, const char *prefix, const char *root)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s%s/" DATABASE, prefix, root);
    return lookup_in_bolt(lookup, path, search_database);
}

static int describe_in_state(struct lookup *lookup, const char *prefix, const char *state)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s%s/" BUNDLES, prefix, state);
    CLEANUP(close_dir) DIR *namespaces = metadata_list(&lookup->reader, path);
    CLEANUP(buffer_free) struct buffer text = {0};
    for (const struct dirent *entry; namespaces && (entry = readdir(namespaces));) {
        if (*entry->d_name != '.' && strcmp(entry->d_name, DOCKER_NAMESPACE) != 0 &&
            lookup_read(lookup, &text, "%s/%s/%s/config.json", path, entry->d_name,
                        lookup->identity->id) == 0 &&
            lookup_take_bundle(lookup, &text, DIALECT_CONTAINERD) == 0)
            return 0;
    }
    return -EAGAIN;
}

/* A bundle has no labels, but it still names a container whose database cannot be found. */
int describe_containerd(struct lookup *lookup)
{
    char path[PATH_MAX];
    CLEANUP(buffer_free) struct buffer config = {0};
    if (!lookup_default_path(lookup, "/etc/containerd", "/.config/containerd", path))
        return -EAGAIN;
    lookup_read(lookup, &config, "%s/config.toml", path);

    if (!lookup_configured_path(lookup, &config, "", "root", path))
        lookup_default_path(lookup, "/var/lib/containerd", "/.local/share/containerd", path);
    int result = describe_in_root(lookup, "", path);
    if (lookup->reader.owner != 0)
        return result; /* a user's state is in a mount namespace of its own */
    for (size_t i = 0; result == -EAGAIN && i < COUNT_OF(roots); i++)
        result = describe_in_root(lookup, sysroot_path(), roots[i]);
    if (lookup->plain_cgroup)
        return result; /* it needs no name */

    if (!lookup_configured_path(lookup, &config, "", "state", path))
        lookup_default_path(lookup, "/run/containerd", "", path);
    if (result == -EAGAIN)
        result = describe_in_state(lookup, "", path);
    for (size_t i = 0; result == -EAGAIN && i < COUNT_OF(states); i++)
        result = describe_in_state(lookup, sysroot_path(), states[i]);
    return result;
}
