/* The formats of runtimes' files. These do no I/O and accept any bytes. */
#pragma once

#include <jansson.h>

#include "profilefs/base/scan.h"
#include "profilefs/probes/runtimes.h"

#define JOB_LABEL "profilefs.job"
#define COMPOSE_LABEL "com.docker.compose.project"
#define NERDCTL_NAME_LABEL "nerdctl/name"
#define DOCKER_NAMESPACE "moby" /* in containerd, which has no names for these */

/* Whether it is a container's full ID. */
bool is_id(struct slice text);

/* NULL if it is malformed, or has so many values that they would not fit in a few MB. */
json_t *parse_bounded_json(struct slice text);

/* Seconds since 1970, or 0. */
double parse_rfc3339(const char *text);

/* Each fills in `identity`, or gives -EAGAIN and leaves it. `node` ends a Compose job's name. */
int parse_docker_config(struct slice text, const char *node, struct runtime_identity *identity);
int parse_podman_config(struct slice text, const char *node, struct runtime_identity *identity);
int parse_podman_state(struct slice text, struct runtime_identity *identity);
int parse_slurm_title(struct slice text, struct runtime_identity *identity);

/* Which keys name a pod. A pod can set the other dialect's itself, so only one is believed. */
enum pod_dialect {
    DIALECT_CONTAINERD,
    DIALECT_KUBELET, /* its own labels, as CRI-O and Docker keep them */
};

/* What containerd or CRI-O has on a container. All but `spec` may be left empty. */
struct oci_record {
    struct slice spec;    /* as in a bundle's config.json */
    struct slice sandbox; /* what containerd's CRI keeps on a pod */
    const json_t *labels;
    const char *cgroup; /* where the spec must put it */
    enum pod_dialect dialect;
};
int parse_oci_record(const struct oci_record *record, const char *node,
                     struct runtime_identity *identity);

/* Looks for the container `id` in every namespace of containerd's database. */
int parse_containerd_database(struct slice database, const char *id, const char *cgroup,
                              const char *node, struct runtime_identity *identity);

/* Turns Podman's containers.json into an index: each ID and its name, both ending in a NUL. */
int parse_podman_list(struct slice text, struct buffer *index);

/* A string in a TOML file. `table` is a header such as "[storage]", or "" for the top level. */
bool parse_toml_string(struct slice text, const char *table, const char *key, struct slice *value);

/* Finds a value in a Bolt database. `keys` names any nested buckets, and then the value. */
int bolt_find(struct slice database, const char *const keys[], size_t count, struct slice *value);

/* Appends the first few dozen keys of a bucket, each with a NUL. */
int bolt_list(struct slice database, const char *const keys[], size_t count, struct buffer *names);

/* The number of the last commit, or 0. What was read is sound if this has not changed since. */
uint64_t bolt_transaction(struct slice database);
