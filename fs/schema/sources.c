#include "profilefs/schema/sources.h"

#include <string.h>

const struct source_info source_infos[SOURCE_COUNT] = {
#define SOURCE(id, ...) [SOURCE_##id] = {.name = __VA_ARGS__},
#include "profilefs/schema/sources.def"
};

source_set sources_all(void)
{
    source_set all = {0};
    for (enum source source = 0; source < SOURCE_COUNT; source++)
        sources_add(&all, source);
    return all;
}

source_set sources_covered(source_set set)
{
    for (enum source source = 0; source < SOURCE_COUNT; source++) {
        if (source_infos[source].covers && WANTS(set, source))
            sources_add(&set, source_infos[source].covers);
    }
    return set;
}

source_set sources_at_once(source_set set)
{
    source_set replaced = {0};
    for (enum source source = 0; source < SOURCE_COUNT; source++) {
        if (WANTS(set, source))
            sources_add(&replaced, source_infos[source].instead ?: source);
    }
    return replaced;
}

enum source source_named(const char *name)
{
    for (enum source source = 1; name && source < SOURCE_COUNT; source++) {
        if (strcmp(name, source_infos[source].name) == 0)
            return source;
    }
    return SOURCE_NONE;
}

source_set sources_recorded(void)
{
    source_set set = {0};
    for (enum source source = 0; source < SOURCE_COUNT; source++)
        sources_add(&set, source_infos[source].recorded ? source : SOURCE_NONE);
    return set;
}
