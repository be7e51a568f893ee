/* The formats of runtimes' files. These do no I/O and accept any bytes. */
#pragma once

#include <jansson.h>

#include "profilefs/base/scan.h"
#include "profilefs/probes/runtimes.h"

/* NULL if it is malformed, or has so many values that they would not fit in a few MB. */
json_t *parse_bounded_json(struct slice text);

/* Seconds since 1970, or 0. */
double parse_rfc3339(const char *text);

/* Each fills in `identity`, or gives -EAGAIN and leaves it. `node` ends a Compose job's name. */
int parse_docker_config(struct slice text, const char *node, struct runtime_identity *identity);
int parse_oci_config(struct slice text, struct runtime_identity *identity);
int parse_podman_config(struct slice text, const char *node, struct runtime_identity *identity);
int parse_podman_state(struct slice text, struct runtime_identity *identity);
int parse_slurm_title(struct slice text, struct runtime_identity *identity);

/* Turns Podman's containers.json into an index: each ID and its name, both ending in a NUL. */
int parse_podman_list(struct slice text, struct buffer *index);

/* The `graphroot` of a storage.conf. */
bool parse_storage_conf(struct slice text, struct slice *value);

/* Finds a value in a Bolt database. `keys` names any nested buckets, and then the value. */
int bolt_find(struct slice database, const char *const keys[], size_t count, struct slice *value);
