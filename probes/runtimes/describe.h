/* Shared by the files that implement runtime_describe. Results are as for that function. */
#pragma once

#include "probes/runtimes/formats.h"
#include "probes/runtimes/metadata.h"

struct lookup {
    const struct settings *settings;
    struct podman_cache *cache;
    struct metadata_reader reader;
    struct runtime_identity *identity;
    const char *plain_cgroup; /* its path, if that did not give an ID */
};

/* These take as long as the files make them. */
int describe_now(const struct settings *settings, struct podman_cache *cache, uid_t owner,
                 pid_t member, struct runtime_identity *identity);
int describe_plain_now(const struct settings *settings, const char *path,
                       struct runtime_identity *identity);

int describe_containerd(struct lookup *lookup);
int describe_docker(struct lookup *lookup);
int describe_podman(struct lookup *lookup);

/* Adds labels and the start time from Podman's database in a folder, if it can be read. */
int describe_from_podman_database(struct lookup *lookup, const char *folder);

/* A path of the system's, or one below the owner's home. False if the owner has no home. */
bool lookup_default_path(const struct lookup *lookup, const char *system, const char *in_home,
                         char path[static PATH_MAX]);

int lookup_read(struct lookup *lookup, struct buffer *content, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* The path that a TOML file gives for a key, as for parse_toml_string. */
bool lookup_configured_path(const struct lookup *lookup, const struct buffer *config,
                            const char *table, const char *key, char path[static PATH_MAX]);

/* Fills in the identity from an OCI config.json. */
int lookup_take_bundle(struct lookup *lookup, const struct buffer *text, enum pod_dialect dialect);

/* Runs `search` on a Bolt database. -EBUSY if the runtime kept changing it meanwhile. */
typedef int bolt_search(const struct lookup *lookup, struct slice database,
                        struct runtime_identity *identity);
int lookup_in_bolt(struct lookup *lookup, const char *path, bolt_search *search);
