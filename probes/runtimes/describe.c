/* Asks the files of each runtime that may have made a container, and then those of its pod. */
#include "probes/runtimes/describe.h"

#include "probes/proc/sysroot.h"
#include "profilefs/probes/proc.h"

#define ANCESTORS_MAX 64

static int describe_cri_o(struct lookup *lookup)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    if (lookup_read(lookup, &text,
                    "%s/run/containers/storage/overlay-containers/%s/userdata/config.json",
                    sysroot_path(), lookup->identity->id) < 0)
        return -EAGAIN;
    return lookup_take_bundle(lookup, &text, DIALECT_KUBELET);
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
        if (process.uid == owner &&
            process_read_command(process.pid, owner, title, sizeof(title)) == 0 &&
            parse_slurm_title(slice_of(title), identity) == 0)
            result = 0;
    }
    return result;
}

static int describe_by_id(struct lookup *lookup)
{
    static int (*const keepers[RUNTIME_HELPER + 1][3])(struct lookup *) = {
        [RUNTIME_DOCKER] = {describe_docker, describe_containerd},
        [RUNTIME_PODMAN] = {describe_podman},
        [RUNTIME_KUBERNETES] = {describe_cri_o, describe_containerd, describe_docker},
        [RUNTIME_CONTAINERD] = {describe_containerd},
    };
    enum runtime runtime = lookup->identity->runtime;
    int result = -EAGAIN;
    for (size_t i = 0; result == -EAGAIN && i < COUNT_OF(*keepers) && keepers[runtime][i]; i++)
        result = keepers[runtime][i](lookup);
    return result;
}

/* Runtimes keep a pod's labels with the pod or its sandbox, and not with its containers. */
static int join_job_of_pod(struct lookup *lookup)
{
    struct runtime_identity *own = lookup->identity;
    if (own->sandbox) { /* it does none of the work, and would pass for an idle member */
        own->job[0] = '\0';
        own->batch = false;
    }
    if (own->sandbox || own->batch || !*own->pod)
        return 0;

    struct runtime_identity pod = {.runtime = own->runtime};
    TEXT_COPY(pod.id, own->pod);
    lookup->identity = &pod;
    int result = describe_by_id(lookup);
    lookup->identity = own;
    own->settled &= result == 0;
    if (result == 0 && pod.batch) {
        TEXT_COPY(own->job, pod.job);
        own->batch = true;
    }
    return result == -EBUSY ? result : 0;
}

int describe_now(const struct settings *settings, struct podman_cache *cache, uid_t owner,
                 pid_t member, struct runtime_identity *identity)
{
    struct runtime_identity found = *identity;
    struct lookup lookup = {.settings = settings, .cache = cache, .identity = &found};
    int result = 0;
    metadata_open(&lookup.reader, owner);
    if (found.needs_metadata && found.runtime == RUNTIME_SLURM)
        result = describe_slurm(owner, member, &found);
    else if (found.needs_metadata)
        result = describe_by_id(&lookup) ?: join_job_of_pod(&lookup);
    metadata_close(&lookup.reader);

    found.root_metadata = lookup.reader.root_only;
    if (result == 0)
        *identity = found;
    return result < 0 ? -EAGAIN : 0;
}

int describe_plain_now(const struct settings *settings, const char *path,
                       struct runtime_identity *identity)
{
    struct lookup lookup = {.settings = settings, .identity = identity, .plain_cgroup = path};
    metadata_open(&lookup.reader, 0);
    int result = describe_containerd(&lookup);
    metadata_close(&lookup.reader);
    return result;
}
