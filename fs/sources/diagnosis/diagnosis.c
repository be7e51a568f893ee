/*
 * The module that applies the rules. Most subjects fail most rules' first conditions, so `fill`
 * does a dry run that measures a source only when a rule reaches it. `relate` finds the slow peer,
 * and `conclude` then makes the findings, from what the reader may see.
 */
#include "profilefs/sources/diagnosis.h"

#include "fs/sources/diagnosis/chain.h"
#include "fs/sources/diagnosis/recorded.h"
#include "fs/sources/diagnosis/rule_files.h"
#include "profilefs/base/status.h"
#include "profilefs/model/measure.h"

extern const struct module diagnosis_module;

/* The module's only state. */
static struct rules **rules_of(struct model *model)
{
    return model_state(model, &diagnosis_module);
}

static int check(const struct settings *settings, struct error *error)
{
    struct rules *candidate = NULL;
    int result = rules_load(settings, false, &candidate, error);
    rules_free(candidate);
    return result;
}

static int start(struct model *model, struct error *error)
{
    int result = rules_load(model_settings(model), true, rules_of(model), error);
    if (result == 0)
        status_set("rules", "%zu", rules_count(*rules_of(model)));
    return result;
}

static void stop(struct model *model)
{
    rules_free(*rules_of(model));
}

static bool has_peers(enum subject_kind kind)
{
    return kind == SUBJECT_CONTAINER || kind == SUBJECT_TASK || kind == SUBJECT_EXITED;
}

/* A remote subject counts as live, because its own node does the dry run. */
static source_set needs(struct model *model, enum subject_kind kind, source_set sources)
{
    source_set for_chain = {0};
    if (has_peers(kind) && WANTS(sources, SOURCE_DIAGNOSIS, SOURCE_SLOW_PEER))
        for_chain =
            SOURCES(SOURCE_SLOW_PEER, SOURCE_PEERS, SOURCE_STATE, SOURCE_UPTIME, SOURCE_BLOCKED);
    if (!WANTS(sources, SOURCE_DIAGNOSIS))
        return for_chain;
    bool live = kind == SUBJECT_CONTAINER || kind == SUBJECT_TASK || kind == SUBJECT_NODE;
    source_set needed = live ? SOURCES(SOURCE_INFO, SOURCE_UPTIME, SOURCE_BLOCKED)
                             : rules_sources(*rules_of(model), kind);
    return sources_union(needed, for_chain);
}

struct dry_run {
    const struct target *target;
    struct profile *profile;
    source_set measured;
};

static void measure_when_required(source_set sources, void *context)
{
    struct dry_run *dry_run = context;
    if (!sources_empty(sources_without(sources, dry_run->measured)))
        measure_more(dry_run->target, sources, &dry_run->measured, dry_run->profile);
}

static void fill(const struct target *target, source_set sources, struct profile *profile)
{
    struct dry_run dry_run = {target, profile,
                              sources_union(target->known, sources_covered(sources))};
    struct evidence evidence = {profile, model_settings(target->model)->window_seconds * 1000.0,
                                unix_seconds_at(target->now_ns), measure_when_required, &dry_run};
    CLEANUP(list_free) finding_rows findings = {0};
    profile->found_nothing =
        rules_judge(*rules_of(target->model), &evidence, &findings) == 0 && !findings.count;
}

static struct evidence evidence_of(struct model *model, const struct profile *profile)
{
    double ended = profile->figures.of[FIGURE_ENDED];
    return (struct evidence){.profile = profile,
                             .window_ms = model_settings(model)->window_seconds * 1000.0,
                             .now = isnan(ended) ? unix_seconds_at(boot_ns()) : ended};
}

struct worst_finding diagnosis_worst(struct model *model, const struct profile *profile)
{
    struct evidence evidence = evidence_of(model, profile);
    return rules_find_worst(*rules_of(model), &evidence);
}

static void conclude(struct model *model, source_set sources, struct profile *profile)
{
    if (!WANTS(sources, SOURCE_DIAGNOSIS) || profile_is_past(profile))
        return;
    struct evidence evidence = evidence_of(model, profile);
    profile_clear_table(profile, &schema_tables[TABLE_FINDINGS]);

    /* Nothing is known of a node that is down, so it must not be called healthy. */
    bool unknown = profile_in_state(profile, "down") || profile_in_state(profile, "unreachable") ||
                   profile_in_state(profile, "loading");
    if (!unknown && (profile->found_nothing ||
                     rules_judge(*rules_of(model), &evidence, &profile->findings) == 0))
        profile->measured[TABLE_FINDINGS] = true;
}

static int measure_peer(const struct chain *chain, const struct subject *subject,
                        unsigned timeout_ms, struct profile *profile)
{
    return model_measure_peer(chain->context, subject, SOURCES(SOURCE_DIAGNOSIS), timeout_ms,
                              profile);
}

static void judge_peer(const struct chain *chain, struct profile *profile)
{
    profile->found_nothing = false;
    conclude(chain->context->model, SOURCES(SOURCE_DIAGNOSIS), profile);
}

static void free_chain(void *chain)
{
    chain_release(chain);
    free(chain);
}

static void relate(struct read_context *context, const struct subject *subject, source_set sources,
                   struct profile *profile)
{
    if (subject_is_past(subject)) {
        recorded_choose(context->view, subject, profile);
        return;
    }
    profile->found_nothing &= !context->view && !profile->peers.count;
    if (!WANTS(sources, SOURCE_SLOW_PEER) || !has_peers(subject->kind))
        return;
    struct chain *chain = context->kept;
    if (!chain && (chain = malloc(sizeof(*chain)))) {
        *chain = (struct chain){.context = context,
                                .node = model_settings(context->model)->node_name,
                                .measure = measure_peer,
                                .judge = judge_peer};
        context->kept = chain;
        context->release = free_chain;
    }
    if (chain && context->patient)
        chain->waited_ns = 0;
    if (chain)
        chain_follow(chain, subject, profile);
}

const struct module diagnosis_module = {
    .state_size = sizeof(struct rules *),
    .check = check,
    .start = start,
    .stop = stop,
    .needs = needs,
    .sources = SOURCE_LIST(SOURCE_DIAGNOSIS),
    .fill = fill,
    .relate = relate,
    .conclude = conclude,
};
