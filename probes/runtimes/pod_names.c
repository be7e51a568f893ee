#include "profilefs/probes/pod_names.h"

#include <fnmatch.h>
#include <string.h>

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-."

void pod_name_split(const char *name, struct pod_name *parts)
{
    const char *first = strchr(name, '_'), *second = first ? strchr(first + 1, '_') : NULL;
    snprintf(parts->namespace, NAME_SIZE, "%.*s", first ? (int)(first - name) : 0, name);
    snprintf(parts->pod, NAME_SIZE, "%.*s", second ? (int)(second - first - 1) : 0,
             second ? first + 1 : "");
}

/* What follows a part that is made of `letters` and closed by `end`, or NULL. */
static const char *skip_part(const char *text, const char *letters, char end)
{
    size_t length = text ? strspn(text, letters) : 0;
    return length > 0 && text[length] == end ? text + length + 1 : NULL;
}

bool pod_pattern_is_valid(const char *pattern)
{
    const char *pod = skip_part(pattern, LETTERS, '_');
    return skip_part(skip_part(pod, LETTERS "*", '_'), LETTERS "*", '\0');
}

/* With two underscores in each, the pattern's own take both of the name's. */
bool pod_pattern_matches(const char *pattern, const char *name)
{
    size_t underscores = 0;
    for (const char *at = name; *at; at++)
        underscores += *at == '_';
    return underscores == 2 && pod_pattern_is_valid(pattern) && fnmatch(pattern, name, 0) == 0;
}
