/* Sums over the members of a job or of the cluster. */
#include "profilefs/analysis/merge.h"

#include <string.h>

#include "profilefs/analysis/commands.h"
#include "profilefs/analysis/sizing.h"
#include "profilefs/analysis/whatif_cpus.h"
#include "profilefs/schema/responses.h"

#define MERGED_COUNTERS_MAX 4096
#define MERGED_ROWS_MAX 1024

static const char *const state_names[] = {
    [MEMBER_RUNNING] = "running",
    [MEMBER_EXITED] = "exited",
    [MEMBER_DOWN] = "down",
};

static bool is_frozen(const struct member *member)
{
    return member->state == MEMBER_RUNNING && profile_in_state(member->profile, "frozen");
}

bool members_are_frozen(const member_list *members)
{
    bool any = false;
    LIST_EACH(member, members) {
        if (member->state == MEMBER_RUNNING && !is_frozen(member))
            return false;
        any |= is_frozen(member);
    }
    return any;
}

/* A running member that lacks a figure spoils the sum; one that has ended just has none left. */
static void accumulate(double *sum, bool *spoiled, const struct member *member, double value)
{
    if (isnan(value))
        *spoiled |= member->state == MEMBER_RUNNING;
    else
        *sum = isnan(*sum) ? value : *sum + value;
}

/* Each member is visited once, as ten thousand of them fit in no cache. */
static void merge_figures(const member_list *members, struct figures *merged)
{
    struct sum {
        enum figure figure;
        enum merge rule;
        bool spoiled;
    } sums[FIGURE_COUNT], *end = sums;
    for (enum figure figure = 0; figure < FIGURE_COUNT; figure++) {
        if (figure_fields[figure].merge > MERGE_CUSTOM)
            *end++ = (struct sum){figure, figure_fields[figure].merge, false};
    }

    LIST_EACH(member, members) {
        for (struct sum *sum = sums; sum < end; sum++) {
            double value = member->profile->figures.of[sum->figure];
            double *total = &merged->of[sum->figure];
            if ((!member->current && sum->rule != MERGE_SUM_OF_ALL) ||
                (member->superseded && sum->rule == MERGE_SUM_AT_ONE_TIME))
                continue;
            if (sum->rule == MERGE_HIGHEST)
                *total = fmax(*total, value);
            else
                accumulate(total, &sum->spoiled, member, value);
        }
    }
    for (const struct sum *sum = sums; sum < end; sum++) {
        if (sum->spoiled)
            merged->of[sum->figure] = UNMEASURED;
    }
}

static bool ran_within(const struct member *member, double window_ms)
{
    return member->state == MEMBER_RUNNING ||
           (member->state == MEMBER_EXITED && member->lag_ms < window_ms);
}

/* How long ago the stretch began that its cpu_percent stands for. Unknown counts as long ago. */
static double cpu_reach_ms(const struct member *member, double window_ms)
{
    const double *own = member->profile->figures.of;
    return fmin(member->lag_ms + fmax(own[FIGURE_CPU_WINDOW_MS], own[FIGURE_UPTIME]), window_ms);
}

void merge_recent_cpu(const member_list *members, double window_ms, struct figures *merged)
{
    double span_ms = 0, percent_ms = UNMEASURED, measured_ms = merged->of[FIGURE_CPU_WINDOW_MS];
    bool spoiled = false;
    LIST_EACH(member, members) {
        if (!ran_within(member, window_ms))
            continue;
        const double *own = member->profile->figures.of;
        double reach_ms = cpu_reach_ms(member, window_ms);
        double idle_ms = member->state == MEMBER_EXITED ? member->lag_ms : 0;
        accumulate(&percent_ms, &spoiled, member, own[FIGURE_CPU_PERCENT] * (reach_ms - idle_ms));
        if (isnan(own[FIGURE_CPU_PERCENT]))
            continue;
        span_ms = fmax(span_ms, reach_ms);
        measured_ms = fmax(measured_ms, fmin(idle_ms + own[FIGURE_CPU_WINDOW_MS], reach_ms));
    }
    merged->of[FIGURE_CPU_PERCENT] = spoiled || span_ms <= 0 ? UNMEASURED : percent_ms / span_ms;
    merged->of[FIGURE_CPU_WINDOW_MS] = measured_ms;
}

static void merge_blocked(const member_list *members, struct profile *merged)
{
    struct blocked_times *sum = &merged->blocked;
    bool recent_spoiled[STATE_COUNT] = {0}, total_spoiled[STATE_COUNT] = {0};
    LIST_EACH(member, members) {
        const struct blocked_times *own = &member->profile->blocked;
        merged->measured[TABLE_BLOCKED] |= member->profile->measured[TABLE_BLOCKED];
        if (member->current)
            sum->window_ms = fmax(sum->window_ms, own->window_ms);
        for (size_t i = 0; i < STATE_COUNT; i++) {
            accumulate(&sum->total_ms[i], &total_spoiled[i], member, own->total_ms[i]);
            if (member->current)
                accumulate(&sum->recent_ms[i], &recent_spoiled[i], member, own->recent_ms[i]);
        }
    }
    for (size_t i = 0; i < STATE_COUNT; i++) {
        if (recent_spoiled[i])
            sum->recent_ms[i] = UNMEASURED;
        if (total_spoiled[i])
            sum->total_ms[i] = UNMEASURED;
    }
}

static void merge_waits(const member_list *members, struct profile *merged)
{
    const char *source = NULL;
    double oldest_wait_ms = UNMEASURED;
    LIST_EACH(member, members) {
        const struct profile *own = member->profile;
        if (!own->measured[TABLE_WAITS]) {
            if (member->state == MEMBER_RUNNING)
                return;
            continue;
        }
        const char *own_source = own->texts[TEXT_LATENCY_SOURCE];
        if (!source || strcmp(source, "bpf") == 0)
            source = own_source && strcmp(own_source, "bpf") == 0 ? "bpf" : "schedstat";
        histogram_add(&merged->total_waits, &own->total_waits);
        if (member->current) {
            histogram_add(&merged->recent_waits, &own->recent_waits);
            oldest_wait_ms = fmax(oldest_wait_ms, own->figures.of[FIGURE_LATENCY]);
        }
    }
    if (!source)
        return;
    profile_set_text(merged, TEXT_LATENCY_SOURCE, source);
    profile_summarize_waits(merged);
    /* With no wait ended, a member's latency is the age of its oldest; with no member, unknown. */
    if (merged->figures.of[FIGURE_LATENCY_COUNT] == 0)
        merged->figures.of[FIGURE_LATENCY] = oldest_wait_ms;
}

static int add_responses(const struct profile *from, struct profile *to)
{
    to->measured[TABLE_RESPONSES] |= from->measured[TABLE_RESPONSES];
    return from->responses.count ? profile_add_responses(to, from->responses.items[0].recent, NULL)
                                 : 0;
}

static int merge_responses(const member_list *members, struct profile *merged)
{
    LIST_EACH(member, members) {
        if (member->state == MEMBER_RUNNING && !member->profile->measured[TABLE_RESPONSES])
            return 0;
    }
    LIST_EACH(member, members) {
        if (member->current && add_responses(member->profile, merged) < 0)
            return -ENOMEM;
    }
    if (merged->measured[TABLE_RESPONSES])
        profile_summarize_responses(merged);
    return 0;
}

static int compare_members(const void *left, const void *right)
{
    const struct member_row *a = left, *b = right;
    int order = strverscmp(a->node, b->node);
    return order ? order : strverscmp(a->container, b->container);
}

static int list_members(const member_list *members, struct profile *merged)
{
    LIST_EACH(member, members) {
        if (member->state == MEMBER_UNLISTED)
            continue;
        struct member_row *row = LIST_ADD(&merged->members);
        if (!row)
            return -ENOMEM;
        const double *own = member->profile->figures.of;
        TEXT_COPY(row->node, member->node);
        TEXT_COPY(row->container, member->container);
        TEXT_COPY(row->state, is_frozen(member) ? "frozen" : state_names[member->state]);
        row->latency = member_figure(member, FIGURE_LATENCY);
        row->queue_size = member_figure(member, FIGURE_QUEUE_SIZE);
        row->memory_mb = member_figure(member, FIGURE_MEMORY_MB);
        row->cpu_percent = member_figure(member, FIGURE_CPU_PERCENT);
        row->uptime = member->state == MEMBER_DOWN ? UNMEASURED : own[FIGURE_UPTIME];
        TEXT_COPY(row->reason, member->profile->texts[TEXT_EXIT_REASON] ?: "");
    }
    LIST_SORT(&merged->members, compare_members);
    merged->measured[TABLE_MEMBERS] = true;
    return 0;
}

static int compare_counters(const void *left, const void *right)
{
    const struct counter_row *a = left, *b = right;
    int order = strcmp(a->name, b->name);
    return order ? order : (int)a->kind - (int)b->kind;
}

/* The row of that name and kind, which is added in order if need be. */
static int find_counter(counter_rows *rows, const struct counter_row *like,
                        struct counter_row **found)
{
    size_t low = 0;
    for (size_t high = rows->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (compare_counters(&rows->items[middle], like) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    if (low == rows->count || compare_counters(&rows->items[low], like) != 0) {
        if (rows->count == MERGED_COUNTERS_MAX)
            return -ENOSPC;
        struct counter_row fresh = {.kind = like->kind};
        TEXT_COPY(fresh.name, like->name);
        if (like->times && !(fresh.times = calloc(1, sizeof(*fresh.times))))
            return -ENOMEM;
        if (!LIST_ADD(rows)) {
            free(fresh.times);
            return -ENOMEM;
        }
        memmove(&rows->items[low + 1], &rows->items[low], (rows->count - 1 - low) * sizeof(fresh));
        rows->items[low] = fresh;
    }
    *found = &rows->items[low];
    return 0;
}

/* A sum that is full may have dropped its part of any name that it lacks. */
static void keep_names_of(const counter_rows *full, counter_rows *rows)
{
    size_t kept = 0;
    LIST_EACH(row, rows) {
        if (bsearch(row, full->items, full->count, sizeof(*row), compare_counters))
            rows->items[kept++] = *row;
        else
            free(row->times);
    }
    rows->count = kept;
}

int merge_counters(const member_list *members, struct profile *merged)
{
    /* A member whose counters found no room would leave the sums short. */
    LIST_EACH(member, members)
        merged->counters_cut |= member->state != MEMBER_DOWN && member->profile->counters_cut;
    if (merged->counters_cut)
        return 0;
    LIST_EACH(member, members) {
        merged->measured[TABLE_COUNTERS] |= member->profile->measured[TABLE_COUNTERS];
        LIST_EACH(own, &member->profile->counters) {
            if (own->kind == COUNTER_GAUGE && (!member->current || member->superseded))
                continue;
            struct counter_row *sum = NULL;
            int result = find_counter(&merged->counters, own, &sum);
            if (result == -ENOSPC)
                continue;
            if (result < 0)
                return result;
            sum->value += own->value;
            sum->sum_ms += own->sum_ms;
            if (own->times && sum->times)
                histogram_add(sum->times, own->times);
        }
    }
    LIST_EACH(member, members) {
        if (member->profile->counters.count == MERGED_COUNTERS_MAX)
            keep_names_of(&member->profile->counters, &merged->counters);
    }
    return 0;
}

/* Appends a member's first rows. With a `node`, says in each where it came from. */
static int take_rows(const struct table *table, const struct profile *from, const char *node,
                     size_t most, struct profile *to)
{
    const struct column *origin = node ? column_of_type(table, TYPE_NODE) : NULL;
    to->measured[table->id] |= from->measured[table->id];
    ROW_EACH(row, table, profile_rows(from, table)) {
        if (most-- == 0)
            break;
        char *copy = rows_add(table, profile_rows(to, table), row);
        if (!copy)
            return -ENOMEM;
        if (origin)
            text_copy(copy + origin->offset, origin->size, node);
    }
    return 0;
}

static int merge_rows(const struct table *table, const member_list *members, struct profile *merged)
{
    LIST_EACH(member, members) {
        if (take_rows(table, member->profile, member->node, SIZE_MAX, merged) < 0)
            return -ENOMEM;
    }
    struct rows *rows = profile_rows(merged, table);
    rows_sort(table, rows);
    if (rows->count > MERGED_ROWS_MAX)
        rows->count = MERGED_ROWS_MAX;
    return 0;
}

/* A member without them would leave the sums short. */
static int merge_commands(const member_list *members, struct profile *merged)
{
    LIST_EACH(member, members) {
        if (!member->profile->measured[TABLE_COMMANDS])
            return 0;
    }
    LIST_EACH(member, members) {
        if (commands_merge(member->profile, schema_tables[TABLE_COMMANDS].rows_max, merged) < 0)
            return -ENOMEM;
    }
    return 0;
}

/* That of the member which has the most threads pinned. */
static void merge_pinning(const member_list *members, double *merged)
{
    LIST_EACH(member, members) {
        const double *own = member->profile->figures.of;
        if ((member->current || member->job_is_over) &&
            own[FIGURE_PINNED_THREADS] > fmax(merged[FIGURE_PINNED_THREADS], 0)) {
            merged[FIGURE_PINNED_THREADS] = own[FIGURE_PINNED_THREADS];
            merged[FIGURE_PINNED_CPUS] = own[FIGURE_PINNED_CPUS];
        }
    }
}

/* A runtime is named only if all members share it. */
static void merge_facts(const member_list *members, struct profile *merged)
{
    const char *runtime = NULL;
    bool mixed = false;
    double *last_kill = &merged->figures.of[FIGURE_MEMORY_LAST_OOM_KILL];
    LIST_EACH(member, members) {
        const char *own = member->profile->texts[TEXT_RUNTIME];
        mixed |= own && runtime && strcmp(own, runtime) != 0;
        runtime = own ?: runtime;
        *last_kill = fmax(*last_kill, member->profile->figures.of[FIGURE_MEMORY_LAST_OOM_KILL]);
    }
    profile_set_text(merged, TEXT_RUNTIME, mixed ? NULL : runtime);
}

int merge_members(const member_list *members, source_set sources, struct profile *merged)
{
    merge_figures(members, &merged->figures);
    merge_facts(members, merged);
    if (WANTS(sources, SOURCE_PINNING))
        merge_pinning(members, merged->figures.of);
    if (WANTS(sources, SOURCE_LATENCY))
        merge_waits(members, merged);
    if (WANTS(sources, SOURCE_BLOCKED))
        merge_blocked(members, merged);

    int result = WANTS(sources, SOURCE_COUNTERS) ? merge_counters(members, merged) : 0;
    if (result == 0 && WANTS(sources, SOURCE_RESPONSES))
        result = merge_responses(members, merged);
    if (result == 0 && WANTS(sources, SOURCE_COMMANDS))
        result = merge_commands(members, merged);
    if (result == 0 && WANTS(sources, SOURCE_MEMBERS))
        result = list_members(members, merged);
    if (result == 0 && WANTS(sources, SOURCE_MEMBERS, SOURCE_QUANTILES))
        result = merge_quantiles(members, merged);
    if (result == 0 && WANTS(sources, SOURCE_REPLAY) && merged->kind == SUBJECT_JOB)
        result = merge_slow_members(members, merged);
    TABLE_EACH(table) {
        if (result == 0 && table->merge == MERGE_ROWS && WANTS(sources, table->source))
            result = merge_rows(table, members, merged);
    }
    if (result == 0 && WANTS(sources, SOURCE_WHATIF_CPUS))
        result = merge_whatif_cpus(members, merged);
    if (WANTS(sources, SOURCE_SIZING))
        merge_sizing(members, merged);
    return result;
}

void roster_update(struct roster *roster, const member_list *nodes, double now,
                   struct figures *merged)
{
    uint64_t names_hash = 0;
    LIST_EACH(node, nodes)
        names_hash += hash_text(node->node);
    /* Where there are more than before, the new ones bring a `since` of their own. */
    if (nodes->count <= roster->count && names_hash != roster->names_hash)
        roster->shrank = now;
    roster->count = nodes->count;
    roster->names_hash = names_hash;
    if (roster->shrank > 0)
        merged->of[FIGURE_SINCE] = fmax(merged->of[FIGURE_SINCE], roster->shrank);
}

source_set digest_sources(bool costly)
{
    source_set sources = {0};
    for (size_t i = 0; i < FIGURE_COUNT; i++) {
        if (figure_fields[i].merge)
            sources_add(&sources, figure_fields[i].source);
    }
    TABLE_EACH(table) {
        if (table->merge && (costly || !source_infos[table->source].costly))
            sources_add(&sources, table->source);
    }
    return sources;
}

source_set small_digest_sources(void)
{
    return sources_without(digest_sources(false), SOURCES(SOURCE_COUNTERS));
}

int digest_copy(const struct profile *profile, struct profile *digest)
{
    profile_init(digest, profile->kind);
    for (size_t i = 0; i < FIGURE_COUNT; i++) {
        if (figure_fields[i].merge)
            digest->figures.of[i] = profile->figures.of[i];
    }
    profile_set_text(digest, TEXT_LATENCY_SOURCE, profile->texts[TEXT_LATENCY_SOURCE]);
    profile_set_text(digest, TEXT_RUNTIME, profile->texts[TEXT_RUNTIME]);
    profile_set_text(digest, TEXT_EXIT_REASON, profile->texts[TEXT_EXIT_REASON]);
    if (profile_in_state(profile, "frozen"))
        profile_set_text(digest, TEXT_STATE, "frozen");
    digest->measured[TABLE_WAITS] = profile->measured[TABLE_WAITS];
    digest->recent_waits = profile->recent_waits;
    digest->total_waits = profile->total_waits;
    digest->measured[TABLE_BLOCKED] = profile->measured[TABLE_BLOCKED];
    digest->blocked = profile->blocked;
    if (add_responses(profile, digest) < 0 || commands_merge(profile, DIGEST_ROWS_MAX, digest) < 0)
        return -ENOMEM;

    TABLE_EACH(table) {
        if (table->merge == MERGE_ROWS &&
            take_rows(table, profile, NULL, DIGEST_ROWS_MAX, digest) < 0)
            return -ENOMEM;
    }
    struct member only = {.current = true, .profile = profile};
    return merge_counters(&(member_list){&only, 1, 1}, digest);
}
