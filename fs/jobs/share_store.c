/* Writes this node's shares to the store, and reads them and their history back. */
#include "fs/jobs/share_store.h"

#include <string.h>
#include <sys/param.h>

#include "profilefs/analysis/merge.h"
#include "profilefs/record/history.h"
#include "profilefs/record/store.h"

#define RECENT_HISTORY_MS 3500e3
#define ALLOWED_BYTES ((size_t)32 << 10) /* for a running share, and as much for each member */
#define RESERVE_DIVISOR 8                /* of the store's limit */

/* Root's jobs have the whole reserve. All others have as much again, and one owner half of that. */
static size_t reserve_left(size_t reserve, uid_t owner, const struct holdings *held)
{
    size_t own_max = owner ? reserve / 2 : reserve;
    size_t left = own_max - MIN(own_max, holdings_of(held, owner));
    return owner ? MIN(left, reserve - MIN(reserve, held->of_others)) : left;
}

size_t share_store_running(struct model *model, const struct share *share, const char *boot,
                           const struct holdings *others)
{
    size_t reserve =
        MIN(model_settings(model)->store_limit_bytes / RESERVE_DIVISOR, STORED_BYTES_MAX);
    size_t allowed = (share->members.count + 1) * ALLOWED_BYTES;
    size_t limit = allowed + reserve_left(reserve, share->owner, others);
    json_auto_t *resume =
        json_pack("{sssIsIsosbsi}", "boot", boot, "began_ns", (json_int_t)share->began_ns, "owner",
                  (json_int_t)share->owner, "held_cpu_ms", codec_from_number(share->held_cpu_ms),
                  "memory_unlimited", share->memory_unlimited, "worst_end", (int)share->worst_end);
    CLEANUP(buffer_free) struct buffer text = {0};
    bool encoded = resume && share_encode_for_store(share, resume, limit, &text) == 0;
    store_begin(store_of(model));
    store_charge(store_of(model), tenant_of(share->owner, 0));
    if (encoded)
        store_put_pinned(store_of(model),
                         &(struct store_key){COLLECTION_JOBS, share->job, 0, RUNNING_PART},
                         text.data, text.length);
    store_end(store_of(model));
    return text.length - MIN(text.length, allowed);
}

void share_queue_ended(struct model *model, const char *job, const struct stored_runs *ended)
{
    struct store_key key = ended_run_key(job, ended, ended->last);
    key.collection = COLLECTION_OUTBOX;
    store_put(store_of(model), &key, "job", strlen("job"));
}

void share_store_ended(struct model *model, const struct share *share, struct stored_runs *ended)
{
    struct store *store = store_of(model);
    CLEANUP(buffer_free) struct buffer text = {0};
    int result = share_encode_for_store(share, NULL, STORED_BYTES_MAX, &text);
    struct store_key key = {COLLECTION_JOBS, share->job, 0, RUNNING_PART};
    store_begin(store);
    store_remove(store, &key);
    if (share->number >= KEPT_RUNS) {
        key = ended_run_key(share->job, ended, share->number - KEPT_RUNS);
        store_remove(store, &key);
    }
    ended->last = share->number;
    ended->owners[share->number % KEPT_RUNS] = share->owner;
    key = ended_run_key(share->job, ended, share->number);
    if (result == 0)
        store_put(store, &key, text.data, text.length);
    if (result == 0 && model_settings(model)->cluster)
        share_queue_ended(model, share->job, ended);
    store_end(store);
}

int share_load(struct model *model, struct store_key key, const char *boot, struct share *share)
{
    *share = (struct share){0};
    CLEANUP(buffer_free) struct buffer text = {0};
    json_auto_t *json = NULL;
    int result = store_get(store_of(model), &key, &text);
    if (result == 0)
        result = message_parse_within(text.data, text.length, STORED_BYTES_MAX, &json);
    if (result == 0)
        result = durable_share_message.from_json(json, share);
    /* Without the disk, a share that has been dropped from memory is gone. */
    if (result < 0)
        return result == -ENODATA ? -ENOENT : result;

    TEXT_COPY(share->node, model_settings(model)->node_name); /* which may have changed */
    share->owner = key.owner ?: (uid_t)json_integer_value(json_object_get(json, "owner"));
    share->held_cpu_ms = codec_to_number(json_object_get(json, "held_cpu_ms"));
    share->memory_unlimited = json_is_true(json_object_get(json, "memory_unlimited"));
    json_int_t worst_end = json_integer_value(json_object_get(json, "worst_end"));
    share->worst_end = worst_end > 0 && worst_end <= OUTCOME_OOM ? (enum outcome)worst_end : 0;
    LIST_EACH(member, &share->members)
        member->counted_ms = share->account.elapsed_ms;
    const char *its_boot = json_string_value(json_object_get(json, "boot"));
    if (its_boot && strcmp(its_boot, boot) == 0)
        share->began_ns = (uint64_t)json_integer_value(json_object_get(json, "began_ns"));
    return 0;
}

void share_fill_history(struct model *model, struct share *share, source_set sources)
{
    CLEANUP(profile_free) struct profile holder;
    profile_init(&holder, SUBJECT_JOB);
    history_fill(model, &(struct history_key){SUBJECT_JOB, share->job, 0}, sources,
                 floor(share->began), share->running ? INFINITY : share->until, &holder);
    free(share->history.items);
    share->history = holder.history;
    share->history_step = share->window_seconds;
    holder.history = (history_rows){0};
}

void share_fill_brief_history(struct model *model, struct share *share)
{
    bool recent = share->running && share->age_ms < RECENT_HISTORY_MS;
    share_fill_history(model, share, SOURCES(recent ? SOURCE_RECENT_HISTORY : SOURCE_HISTORY));
    /* By doubling, so that nodes whose shares differ in age still have steps in common. */
    while (share->age_ms / 1e3 > share->history_step * SHARE_HISTORY_ROWS)
        share->history_step *= 2;
    history_rows brief = {0};
    history_coarsen(&share->history, share->history_step, &brief);
    free(share->history.items);
    share->history = brief;
}
