#include "fs/record/events/told.h"

#include <string.h>

#include "fs/record/store/clock.h"
#include "profilefs/schema/codec.h"

#define RULES_MAX 256

struct told *told_new(const char *path)
{
    struct told *told = calloc(1, sizeof(*told) + strlen(path) + 1);
    if (told)
        memcpy(told->path, path, strlen(path) + 1);
    return told;
}

void told_free(struct told *told)
{
    free(told->name);
    free(told->job);
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
        free(told->limits[limit]);
    LIST_FREE(&told->episodes);
    free(told);
}

bool told_set_text(char **text, const char *value)
{
    if (strcmp(*text ?: "", value) == 0)
        return false;
    char *copy = *value ? strdup(value) : NULL;
    if (*value && !copy)
        return false;
    free(*text);
    *text = copy;
    return true;
}

int told_encode(const struct told *told, const char *boot_id, struct buffer *text)
{
    json_auto_t *limits = json_object();
    json_auto_t *findings = json_array();
    int failed = 0;
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        if (told->limits[limit])
            failed |= json_object_set_new(limits, limit_names[limit],
                                          codec_from_text(told->limits[limit]));
    }
    LIST_EACH(rule, &told->episodes) {
        if (episodes_told(rule, LEVEL_MILD))
            failed |=
                json_array_append_new(findings, json_pack("[oii]", codec_from_text(rule->rule),
                                                          (int)episodes_told(rule, LEVEL_MILD),
                                                          (int)episodes_told(rule, LEVEL_SEVERE)));
    }
    json_auto_t *json = json_pack(
        "{so so sI sI ss sI sI sI sb sb sO sO}", "name", codec_from_text(told->name ?: ""), "job",
        codec_from_text(told->job ?: ""), "owner", (json_int_t)told->owner, "payer",
        (json_int_t)told->payer, "boot", boot_id, "instance", (json_int_t)told->instance,
        "started_ns", (json_int_t)told->started_ns, "noted_ns", (json_int_t)told->noted_ns,
        "running", told->running, "frozen", told->frozen, "limits", limits, "findings", findings);
    return json && !failed ? codec_dump(json, text) : -ENOMEM;
}

static uint64_t integer_at(const json_t *json, const char *key)
{
    return (uint64_t)json_integer_value(json_object_get(json, key));
}

static void decode_findings(const json_t *findings, episode_list *all)
{
    for (size_t i = 0; i < json_array_size(findings) && i < RULES_MAX; i++) {
        const json_t *finding = json_array_get(findings, i);
        char name[sizeof(all->items->rule)];
        codec_to_name(json_array_get(finding, 0), name, sizeof(name));
        struct rule_episodes *rule = *name ? episodes_of_rule(all, name) : NULL;
        if (!rule)
            continue;
        episodes_note_told(rule, (unsigned)json_integer_value(json_array_get(finding, 1)), 0);
        episodes_note_told(rule, (unsigned)json_integer_value(json_array_get(finding, 2)), SEVERE);
    }
}

int told_decode(const struct buffer *text, const char *boot_id, struct told *told)
{
    json_auto_t *json = NULL;
    int result = codec_parse(text->data, text->length, &json);
    if (result < 0)
        return result;
    char word[NAME_SIZE];
    codec_to_name(json_object_get(json, "name"), word, sizeof(word));
    told_set_text(&told->name, word);
    codec_to_name(json_object_get(json, "job"), word, sizeof(word));
    told_set_text(&told->job, word);
    told->owner = (uid_t)integer_at(json, "owner");
    told->tenant = told->payer = (uid_t)integer_at(json, "payer");
    told->running = json_is_true(json_object_get(json, "running"));
    told->frozen = json_is_true(json_object_get(json, "frozen"));
    if (strcmp(json_string_value(json_object_get(json, "boot")) ?: "", boot_id) == 0) {
        told->instance = integer_at(json, "instance");
        told->started_ns = integer_at(json, "started_ns");
        told->noted_ns = integer_at(json, "noted_ns");
    }
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        codec_to_text(json_object_get(json_object_get(json, "limits"), limit_names[limit]), word,
                      LIMIT_TEXT_SIZE);
        told_set_text(&told->limits[limit], word);
    }
    decode_findings(json_object_get(json, "findings"), &told->episodes);
    return 0;
}

static struct store_key key_of(const struct told *told)
{
    return (struct store_key){.collection = COLLECTION_EVENTS, .name = told->path};
}

int told_load(struct store *store, struct told *told)
{
    struct store_key key = key_of(told);
    CLEANUP(buffer_free) struct buffer text = {0};
    return store_get(store, &key, &text) ?: told_decode(&text, store_clock(store)->boot_id, told);
}

void told_save(struct store *store, struct told *told)
{
    struct store_key key = key_of(told);
    bool needed = told->running || (told->serial && told->started_ns);
    LIST_EACH(rule, &told->episodes)
        needed |= episodes_told(rule, LEVEL_MILD) != 0;
    CLEANUP(buffer_free) struct buffer text = {0};
    if (!needed)
        store_remove(store, &key);
    else if (told_encode(told, store_clock(store)->boot_id, &text) == 0)
        store_put_pinned(store, &key, text.data, text.length);
    told->unsaved = false;
}
