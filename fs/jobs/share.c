/* A node's share of a job, in memory and as a message. */
#include "fs/jobs/share.h"

#include <inttypes.h>
#include <string.h>

#include "profilefs/analysis/merge.h"
#include "profilefs/base/status.h"

#define MEMBERS_MAX 2048
#define SECONDS_MAX 1e11

void share_free(struct share *share)
{
    LIST_EACH(member, &share->members)
        profile_free(&member->digest);
    if (share->earlier)
        profile_free(share->earlier);
    free(share->earlier);
    free(share->members.items);
    free(share->history.items);
    *share = (struct share){0};
}

int share_copy(const struct share *share, struct share *copy)
{
    *copy = *share;
    memset(&copy->members, 0, sizeof(copy->members));
    copy->history = (history_rows){0};
    copy->earlier = share->earlier ? calloc(1, sizeof(*copy->earlier)) : NULL;
    if (share->earlier && (!copy->earlier || digest_copy(share->earlier, copy->earlier) < 0))
        return -ENOMEM;
    LIST_EACH(member, &share->members) {
        struct share_member *added = LIST_ADD(&copy->members);
        if (!added)
            return -ENOMEM;
        *added = *member;
        if (digest_copy(&member->digest, &added->digest) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int merge_with_times(const member_list *members, source_set sources, struct profile *merged)
{
    double *figures = merged->figures.of;
    LIST_EACH(member, members) {
        const double *own = member->profile->figures.of;
        figures[FIGURE_SINCE] = fmin(figures[FIGURE_SINCE], own[FIGURE_SINCE]);
        figures[FIGURE_ENDED] = fmax(figures[FIGURE_ENDED], own[FIGURE_ENDED]);
        figures[FIGURE_BATCH] = fmax(figures[FIGURE_BATCH], own[FIGURE_BATCH]);
    }
    return merge_members(members, sources, merged);
}

static void cut_counters(struct profile *digest)
{
    profile_clear_table(digest, &schema_tables[TABLE_COUNTERS]);
    digest->counters_cut = true;
}

void share_cut_counters(struct share *share)
{
    LIST_EACH(member, &share->members) {
        if (!member->running)
            cut_counters(&member->digest);
    }
    if (share->earlier)
        cut_counters(share->earlier);
}

size_t share_ended_bytes(const struct share *share)
{
    size_t bytes =
        share->earlier ? sizeof(*share->earlier) + digest_owned_bytes(share->earlier) : 0;
    LIST_EACH(member, &share->members)
        bytes += member->running ? 0 : sizeof(*member) + digest_owned_bytes(&member->digest);
    return bytes;
}

int share_retire(struct share *share, struct share_member *member)
{
    CLEANUP(profile_free) struct profile sum;
    profile_init(&sum, SUBJECT_CONTAINER);
    struct member parts[] = {{.state = MEMBER_UNLISTED, .profile = &member->digest},
                             {.state = MEMBER_UNLISTED, .profile = share->earlier}};
    int result = merge_with_times(&(member_list){parts, share->earlier ? 2 : 1, 0},
                                  small_digest_sources(), &sum);
    if (result < 0)
        return result;
    if (!share->earlier && !(share->earlier = calloc(1, sizeof(sum))))
        return -ENOMEM;

    /* The counters are added to where they are, as there may be megabytes of them. */
    sum.counters = share->earlier->counters;
    sum.counters_cut = share->earlier->counters_cut;
    sum.measured[TABLE_COUNTERS] = share->earlier->measured[TABLE_COUNTERS];
    share->earlier->counters = (counter_rows){0};
    if (merge_counters(&(member_list){parts, 1, 0}, &sum) < 0 || sum.counters_cut)
        cut_counters(&sum);
    profile_free(share->earlier);
    *share->earlier = sum;
    sum = (struct profile){0};
    profile_free(&member->digest);
    const struct share_member *end = share->members.items + --share->members.count;
    memmove(member, member + 1, (size_t)(end - member) * sizeof(*member));
    return 0;
}

double share_member_lag_ms(const struct share_member *member, double until)
{
    double ended = member->digest.figures.of[FIGURE_ENDED];
    if (member->running)
        return 0;
    return isnan(ended) ? INFINITY : fmax(until - ended, 0) * 1e3;
}

int share_merge(const struct share *share, source_set sources, struct profile *merged)
{
    profile_init(merged, SUBJECT_CONTAINER);
    CLEANUP(free_pointer) struct member *parts = calloc(share->members.count + 1, sizeof(*parts));
    if (!parts)
        return -ENOMEM;
    size_t count = 0;
    LIST_EACH(member, &share->members) {
        if (member->sampled)
            parts[count++] = (struct member){share->node,
                                             member->name,
                                             member->running ? MEMBER_RUNNING : MEMBER_EXITED,
                                             member->running,
                                             .profile = &member->digest,
                                             .lag_ms = share_member_lag_ms(member, share->until)};
    }
    if (share->earlier)
        parts[count++] =
            (struct member){share->node, "", MEMBER_UNLISTED, .profile = share->earlier};
    merged->figures.of[FIGURE_UPTIME] = share->age_ms;
    member_list members = {parts, count, 0};
    int result = merge_with_times(&members, sources, merged);
    merge_recent_cpu(&members, share->window_seconds * 1e3, &merged->figures);
    return result;
}

static json_t *members_to_json(const struct share *share)
{
    json_auto_t *members = json_array();
    LIST_EACH(member, &share->members) {
        if (member->sampled &&
            json_array_append_new(
                members, json_pack("{sososbso}", "name", codec_from_text(member->name), "key",
                                   id_to_json(member->key), "running", member->running, "profile",
                                   profile_to_json(&member->digest))) < 0)
            return NULL;
    }
    return json_incref(members);
}

static json_t *history_to_json(const struct share *share)
{
    struct profile holder;
    profile_init(&holder, SUBJECT_JOB);
    holder.measured[TABLE_HISTORY] = true;
    holder.history = share->history;
    return profile_to_json(&holder);
}

static json_t *account_to_json(const struct account *account)
{
    CLEANUP(buffer_free) struct buffer words = {0};
    account_write(account, &words);
    return words.failed ? NULL : json_string(words.data);
}

static int encode_as_it_is(const struct share *share, json_t *resume, size_t limit,
                           struct buffer *text)
{
    if (share->members.count > MEMBERS_MAX)
        return -EMSGSIZE;
    json_t *object = json_pack(
        "{sososo sIsisb sfsfsf soso* sfso*}", "job", codec_from_text(share->job), "node",
        codec_from_text(share->node), "run", id_to_json(share->run), "number",
        (json_int_t)share->number, "window", (int)share->window_seconds, "running", share->running,
        "began", share->began, "until", share->until, "age_ms", share->age_ms, "members",
        members_to_json(share), "earlier", share->earlier ? profile_to_json(share->earlier) : NULL,
        "history_step", share->history_step, "past",
        share->history.count ? history_to_json(share) : NULL);
    json_object_set_new(object, "account", account_to_json(&share->account));
    if (share->number)
        json_object_set_new(object, "before",
                            json_pack("[oo]", codec_from_number(share->before.cpu_used_ms),
                                      codec_from_number(share->before.peak_bytes)));
    if (resume)
        json_object_update(object, resume);
    text->length = 0;
    return message_encode_within(object, limit, text);
}

static int encode_as_one(const struct share *share, source_set sources, size_t limit,
                         struct buffer *text)
{
    struct share_member all = {"(all)", share->run, share->running, .sampled = true};
    struct share small = *share;
    small.members.items = &all;
    small.members.count = 1;
    small.earlier = NULL;
    int result = share_merge(share, sources, &all.digest);
    all.digest.counters_cut |= !WANTS(sources, SOURCE_COUNTERS);
    codec_fit_counters(&all.digest.counters, limit);
    if (result == 0)
        result = encode_as_it_is(&small, NULL, limit, text);
    profile_free(&all.digest);
    return result;
}

/* `part` borrows the digests, and has room for every member. */
static void select_members(const struct share *share, bool running, struct share *part)
{
    part->members.count = 0;
    LIST_EACH(member, &share->members) {
        if (member->running == running)
            part->members.items[part->members.count++] = *member;
    }
}

static int encode_what_fits(const struct share *share, source_set sources, json_t *resume,
                            size_t limit, struct buffer *text)
{
    CLEANUP(free_pointer)
    struct share_member *room = calloc(share->members.count + 1, sizeof(*room));
    if (!room)
        return -ENOMEM;
    struct share part = *share;
    part.members.items = room;
    select_members(share, false, &part);
    CLEANUP(profile_free) struct profile ended;
    int result = share_merge(&part, sources, &ended);
    if (result < 0)
        return result;
    ended.counters_cut |= !WANTS(sources, SOURCE_COUNTERS);
    codec_fit_counters(&ended.counters, limit);
    part.earlier = &ended;
    select_members(share, true, &part);
    while ((result = encode_as_it_is(&part, resume, limit, text)) == -EMSGSIZE &&
           part.members.count)
        part.members.count /= 2;
    return result;
}

static int encode_within(const struct share *share, json_t *resume, size_t limit,
                         struct buffer *text)
{
    int result = encode_as_it_is(share, resume, limit, text);
    if (result != -EMSGSIZE)
        return result;
    status_count("cluster_cut_messages", 1);
    const source_set tries[] = {digest_sources(true), digest_sources(false),
                                small_digest_sources()};
    for (size_t i = 0; i < COUNT_OF(tries) && result == -EMSGSIZE; i++)
        result = resume ? encode_what_fits(share, tries[i], resume, limit, text)
                        : encode_as_one(share, tries[i], limit, text);
    return result;
}

int share_encode(const struct share *share, json_t *resume, struct buffer *text)
{
    return encode_within(share, resume, CODEC_BYTES_MAX, text);
}

int share_encode_for_store(const struct share *share, json_t *resume, size_t limit,
                           struct buffer *text)
{
    return encode_within(share, resume, limit < STORED_BYTES_MAX ? limit : STORED_BYTES_MAX, text);
}

static int members_from_json(const json_t *members, struct share *share)
{
    size_t count = json_array_size(members);
    if (!json_is_array(members) || count > MEMBERS_MAX)
        return -EBADMSG;
    /* Members are large, and most shares have one. */
    share->members.items = count ? calloc(count, sizeof(*share->members.items)) : NULL;
    if (count && !share->members.items)
        return -ENOMEM;
    share->members.count = share->members.capacity = count;

    for (size_t i = 0; i < count; i++) {
        const json_t *json = json_array_get(members, i);
        struct share_member *member = &share->members.items[i];
        if (!field_name(json, "name", member->name, sizeof(member->name)) ||
            !field_id(json, "key", &member->key))
            return -EBADMSG;
        member->running = share->running && json_is_true(json_object_get(json, "running"));
        member->sampled = true;
        int result =
            digest_from_json(json_object_get(json, "profile"), SUBJECT_CONTAINER, &member->digest);
        if (result < 0)
            return result;
    }
    return 0;
}

static int history_from_json(const json_t *json, struct share *share)
{
    CLEANUP(profile_free) struct profile holder;
    profile_init(&holder, SUBJECT_JOB);
    if (!field_number(json, "history_step", 1, SECONDS_MAX, &share->history_step) ||
        profile_from_json(json_object_get(json, "past"), &holder) < 0 ||
        holder.history.count > (size_t)4 * SHARE_HISTORY_ROWS) {
        share->history_step = 0;
        return 0;
    }
    return history_coarsen(&holder.history, share->history_step, &share->history);
}

/* What a share without one tells: its times, and its CPU time. */
static void make_up_account(struct share *share)
{
    struct account *account = &share->account;
    *account = account_new();
    account->outcome = share->running ? OUTCOME_RUNNING : OUTCOME_EXITED;
    account->began_ms = round(share->began * 1e3);
    account->elapsed_ms = share->age_ms;
    double used_us = share->earlier ? share->earlier->figures.of[FIGURE_CPU_USAGE_US] : 0;
    LIST_EACH(member, &share->members)
        used_us += member->digest.figures.of[FIGURE_CPU_USAGE_US];
    account->cpu_used_ms = used_us / 1e3;
}

static void account_from_json(const json_t *json, struct share *share)
{
    const char *words = json_string_value(json_object_get(json, "account"));
    if (!words || !account_parse(slice_of(words), &share->account) ||
        (share->account.outcome > OUTCOME_OOM) != share->running)
        make_up_account(share);
    const json_t *before = json_object_get(json, "before");
    share->before =
        (struct earlier_runs){share->number ? codec_to_number(json_array_get(before, 0)) : 0,
                              codec_to_number(json_array_get(before, 1))};
}

static int share_from_json(const json_t *json, void *value)
{
    struct share *share = value;
    double number, window;
    if (!field_name(json, "job", share->job, sizeof(share->job)) ||
        !field_name(json, "node", share->node, sizeof(share->node)) ||
        !field_id(json, "run", &share->run) || !field_number(json, "number", 0, 1e15, &number) ||
        !field_number(json, "window", 1, WINDOW_SECONDS_MAX, &window) ||
        !field_number(json, "began", 0, SECONDS_MAX, &share->began) ||
        !field_number(json, "until", 0, SECONDS_MAX, &share->until) ||
        !field_number(json, "age_ms", 0, SECONDS_MAX * 1e3, &share->age_ms))
        return -EBADMSG;
    share->number = (int64_t)number;
    share->window_seconds = (unsigned)window;
    share->running = json_is_true(json_object_get(json, "running"));

    int result = members_from_json(json_object_get(json, "members"), share);
    const json_t *earlier = json_object_get(json, "earlier");
    if (result == 0 && earlier) {
        share->earlier = malloc(sizeof(*share->earlier));
        result =
            share->earlier ? digest_from_json(earlier, SUBJECT_CONTAINER, share->earlier) : -ENOMEM;
    }
    if (result < 0)
        return result;
    account_from_json(json, share);
    return history_from_json(json, share);
}

static void release(void *value)
{
    share_free(value);
}

static size_t owned_bytes(const void *value)
{
    const struct share *share = value;
    size_t bytes = share->history.capacity * sizeof(struct history_row);
    LIST_EACH(member, &share->members)
        bytes += sizeof(*member) + digest_owned_bytes(&member->digest);
    return bytes +
           (share->earlier ? sizeof(*share->earlier) + digest_owned_bytes(share->earlier) : 0);
}

static void add_node(const void *value, struct topic *topic)
{
    topic_add_name(topic, ((const struct share *)value)->node);
}

static void add_node_and_slot(const void *value, struct topic *topic)
{
    char slot[24];
    (void)snprintf(slot, sizeof(slot), "%" PRId64,
                   ((const struct share *)value)->number % KEPT_RUNS);
    add_node(value, topic);
    topic_add_name(topic, slot);
}

#define SHARE_MESSAGE                                                                              \
    .size = sizeof(struct share), .most_kept = 65536, .from_json = share_from_json,                \
    .sender_place = 2, .owned_bytes = owned_bytes, .release = release

const struct message_type live_share_message = {STREAM_LIVE, LIVE_PREFIX "job", SHARE_MESSAGE,
                                                .add_names = add_node};
const struct message_type durable_share_message = {STREAM_JOBS, JOBS_PREFIX "run", SHARE_MESSAGE,
                                                   .add_names = add_node_and_slot,
                                                   .notice = &job_name_message};
const struct message_type job_name_message = {STREAM_JOBS, JOBS_PREFIX "name",
                                              sizeof(struct notice), .most_kept = 65536,
                                              .from_json = notice_from_json};
