/* The files of container runtimes, which an ordinary user may write. */
#include <math.h>

#include "probes/runtimes/formats.h"
#include "tests/fuzz/fuzz.h"

#define BOLT_SUMMED_AT 16
#define BOLT_CHECKSUM_AT 72

/* The fuzzer would never guess a checksum. */
static void search_as_database(const uint8_t *data, size_t size)
{
    if (size < BOLT_CHECKSUM_AT + sizeof(uint64_t))
        return;
    CLEANUP(free_pointer) char *copy = malloc(size);
    REQUIRE(copy);
    memcpy(copy, data, size);
    uint64_t checksum = hash_bytes(copy + BOLT_SUMMED_AT, BOLT_CHECKSUM_AT - BOLT_SUMMED_AT);
    memcpy(copy + BOLT_CHECKSUM_AT, &checksum, sizeof(checksum));

    struct slice value;
    if (bolt_find((struct slice){copy, size}, (const char *[]){"ctr", "config"}, 2, &value) == 0)
        REQUIRE(value.bytes >= copy && value.bytes + value.length <= copy + size);

    struct runtime_identity identity = {.runtime = RUNTIME_CONTAINERD};
    parse_containerd_database((struct slice){copy, size}, "web", NULL, "node", &identity);
    REQUIRE_TERMINATED(identity.name);
    REQUIRE_TERMINATED(identity.job);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice text = {(const char *)data, size}, value;
    struct runtime_identity identity = {.runtime = RUNTIME_DOCKER, .id = "0123456789ab"};
    parse_docker_config(text, "node", &identity);
    parse_oci_record(&(struct oci_record){.spec = text, .sandbox = text}, "node", &identity);
    parse_oci_record(&(struct oci_record){.spec = text, .dialect = DIALECT_KUBELET}, "node",
                     &identity);
    parse_podman_config(text, "node", &identity);
    parse_podman_state(text, &identity);
    parse_slurm_title(text, &identity);
    REQUIRE_TERMINATED(identity.name);
    REQUIRE_TERMINATED(identity.job);
    REQUIRE(!*identity.pod || is_id(slice_of(identity.pod)));
    REQUIRE(isfinite(identity.started) && identity.started >= 0);

    CLEANUP(buffer_free) struct buffer index = {0};
    if (parse_podman_list(text, &index) == 0 && index.length > 0)
        REQUIRE(index.data[index.length - 1] == '\0');
    if (parse_toml_string(text, "[storage]", "graphroot", &value))
        REQUIRE(value.bytes >= text.bytes && value.bytes + value.length <= text.bytes + size);
    search_as_database(data, size);
    return 0;
}
