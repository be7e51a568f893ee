/* Recognises the cgroups of container runtimes, and reads names from the runtimes' files. */
#pragma once

#include "profilefs/base/index.h"
#include "profilefs/base/settings.h"
#include "profilefs/schema/subject.h"

#define RUNTIME_ID_SIZE 65
#define SHORT_ID_LENGTH 12
#define RUN_CGROUP_PREFIX "profilefs-run-"
#define RAW_NAME_SIZE 1024

enum runtime {
    RUNTIME_NONE, /* a plain cgroup */
    RUNTIME_DOCKER,
    RUNTIME_PODMAN,
    RUNTIME_KUBERNETES,
    RUNTIME_CONTAINERD,
    RUNTIME_LXC,
    RUNTIME_NSPAWN,
    RUNTIME_LIBVIRT,
    RUNTIME_SYSTEMD,
    RUNTIME_NOMAD,
    RUNTIME_MESOS,
    RUNTIME_SLURM,
    RUNTIME_PROFILEFS_RUN,
    RUNTIME_HELPER, /* a runtime's own, such as conmon's: never listed, nor is anything in it */
};

/* As `info` shows it: "docker", or "cgroup" for RUNTIME_NONE. */
const char *runtime_name(enum runtime runtime);

/* False for what runs on the host: plain cgroups, services, Slurm jobs and profilefs-run. */
bool runtime_confines(enum runtime runtime);

/* Names are raw bytes: not escaped, shortened or given an @UID. */
struct runtime_identity {
    enum runtime runtime;
    char id[RUNTIME_ID_SIZE];  /* or "" */
    char name[RAW_NAME_SIZE];  /* the ID's first 12 characters until a name is known */
    char job[RAW_NAME_SIZE];   /* "JOBID", "label-VALUE", "PROJECT@NODE" or "" */
    char pod[RUNTIME_ID_SIZE]; /* the ID of the record that has its pod's labels, or "" */
    bool batch;
    bool sandbox;  /* it only holds a pod's namespaces open */
    bool relative; /* made below the runtime's own cgroup, which on v1 differs by hierarchy */
    bool frame;    /* a plain cgroup that a runtime passes through to make its containers in */
    bool settled;  /* the runtime's files will never say anything else */
    bool needs_metadata; /* runtime_describe has more to say */
    bool root_metadata;  /* root alone could have written all of this */
    double started;      /* the runtime's record of its latest start, in seconds since 1970, or 0 */
};

/* Judges the last part of a full cgroup path, by the path alone. `runtime` is the verdict. */
void runtime_recognise(const char *path, struct runtime_identity *identity);

/* Changes when a file's content does. */
struct file_stamp {
    uint64_t device, inode, size, changed_ns;
};

/*
 * Podman's lists of containers, each parsed once, and whose files have been slow. For one thread at
 * a time; all zeroes is empty.
 */
struct podman_cache {
    struct podman_list {
        char *path;
        uid_t owner;
        struct file_stamp stamp;
        struct buffer index;
    } lists[8];
    size_t replaced;
    struct index paces; /* each one's paid_ns */
};
void podman_cache_free(struct podman_cache *cache);

/*
 * Adds what the runtime's files say. `owner` controls the cgroup: only that user's metadata is
 * read, and with that user's rights. `member` is a process in it, or 0. -EAGAIN if nothing is
 * recorded yet, or the files are too slow. Now and then it waits for root's for half a second, and
 * for a user's for a second. Where a path could be either of two runtimes', this settles which.
 */
int runtime_describe(const struct settings *settings, struct podman_cache *cache, uid_t owner,
                     pid_t member, struct runtime_identity *identity);

/*
 * ctr's cgroups look like any other. Adds the job if root's plain cgroup at `path` is one. -EAGAIN
 * if it is not, and -EBUSY if that cannot be told just now.
 */
int runtime_describe_plain(const struct settings *settings, const char *path,
                           struct runtime_identity *identity);
