#include "fs/record/history/rule_names.h"

#include <string.h>

static struct store_key key_of(int64_t number)
{
    return (struct store_key){COLLECTION_MARKS, "rule", 0, number};
}

static bool recall(struct rule_names *names, struct rule_name *name)
{
    LOCKED(&names->mutex);
    LIST_EACH(known, &names->known) {
        if (known->number == name->number) {
            *name = *known;
            return true;
        }
    }
    return false;
}

static void remember(struct rule_names *names, const struct rule_name *name)
{
    LOCKED(&names->mutex);
    LIST_APPEND(&names->known, *name);
}

int64_t rule_names_number(struct rule_names *names, const char *rule)
{
    struct rule_name name = {.number = (int64_t)(hash_text(rule) >> 30) + 1};
    if (recall(names, &name))
        return name.number;
    struct store_key key = key_of(name.number);
    TEXT_COPY(name.text, rule);
    if (store_put_pinned(names->store, &key, name.text, strlen(name.text)) == 0)
        remember(names, &name);
    return name.number;
}

void rule_names_text(struct rule_names *names, int64_t number, char text[static RULE_NAME_SIZE])
{
    struct rule_name name = {.number = number};
    struct store_key key = key_of(number);
    CLEANUP(buffer_free) struct buffer stored = {0};
    if (!recall(names, &name) && store_get(names->store, &key, &stored) == 0 && stored.length) {
        TEXT_COPY(name.text, stored.data);
        remember(names, &name);
    }
    text_copy(text, RULE_NAME_SIZE, name.text);
}
