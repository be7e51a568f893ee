/* Cgroup paths, and the file names that are made from them. */
#include <limits.h>

#include "profilefs/base/names.h"
#include "profilefs/probes/runtimes.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char path[PATH_MAX];
    size = size < sizeof(path) ? size : sizeof(path) - 1;
    memcpy(path, data, size);
    path[size] = '\0';
    struct runtime_identity identity;
    runtime_recognise(path, &identity);
    REQUIRE(runtime_name(identity.runtime));
    REQUIRE_TERMINATED(identity.id);
    REQUIRE_TERMINATED(identity.name);
    REQUIRE_TERMINATED(identity.job);
    REQUIRE(identity.name[0] || identity.runtime == RUNTIME_NONE ||
            identity.runtime == RUNTIME_HELPER);

    const char *text = identity.name[0] ? identity.name : path;
    if (!*text)
        return 0;
    char name[NAME_SIZE], other[NAME_SIZE];
    name_from_text(text, size % 2 ? "@1000" : "", name);
    require_file_name(name);
    name_after_clash(name, path, 0, other);
    require_file_name(other);
    REQUIRE(strcmp(name, other) != 0);
    return 0;
}
