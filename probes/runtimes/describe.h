/* Shared by the files that implement runtime_describe. Results are as for that function. */
#pragma once

#include "probes/runtimes/formats.h"
#include "probes/runtimes/metadata.h"

struct lookup {
    const struct settings *settings;
    struct podman_cache *cache;
    struct metadata_reader reader;
    struct runtime_identity *identity;
};

int describe_podman(struct lookup *lookup);

/* Adds labels and the start time from the database in Podman's storage, if it can be read. */
int describe_from_podman_database(struct lookup *lookup, const char *root);

/* A path of the system's, or one below the owner's home. False if the owner has no home. */
bool lookup_default_path(const struct lookup *lookup, const char *system, const char *in_home,
                         char path[static PATH_MAX]);

int lookup_read(struct lookup *lookup, struct buffer *content, const char *format, ...)
    PRINTF_LIKE(3, 4);
