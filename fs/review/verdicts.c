#include "fs/review/verdicts.h"

#include <string.h>

#include "profilefs/fuse/stand_in.h"

#define JUDGING SOURCES(SOURCE_DIAGNOSIS, SOURCE_SLOW_PEER)

void verdicts_begin(struct verdicts *verdicts, struct model *model, uint64_t deadline_ns)
{
    verdicts->root = verdicts->host = verdicts->strict = (struct read_context){
        .model = model, .deadline_ns = deadline_ns, .batch_ns = boot_ns(), .patient = true};
}

static void end_context(struct read_context *context)
{
    read_context_release(context);
    free((void *)context->view);
}

void verdicts_end(struct verdicts *verdicts)
{
    end_context(&verdicts->root);
    end_context(&verdicts->host);
    end_context(&verdicts->strict);
}

static void grant(struct finding_row *finding, unsigned audiences)
{
    finding->audiences = (unsigned)finding->audiences | audiences;
}

static bool have_one_chain(const struct profile *a, const struct profile *b)
{
    for (enum text text = 0; text < TEXT_COUNT; text++) {
        if (text_fields[text].source == SOURCE_SLOW_PEER && text != TEXT_ROOT_MESSAGE &&
            strcmp(a->texts[text] ?: "", b->texts[text] ?: "") != 0)
            return false;
    }
    return a->texts[TEXT_SLOW_PEER];
}

/* Gives whether that audience is told just what root is. `all` begins with root's findings. */
static bool add_audience(struct read_context *context, enum audience audience,
                         const struct subject *subject, const struct profile *evidence,
                         finding_rows *all, int *result)
{
    const char *name = subject->kind == SUBJECT_NODE ? NULL : subject->name;
    CLEANUP(profile_free) struct profile profile;
    context->view = context->view ?: stand_in_view(context->model, audience, name);
    if (profile_copy(evidence, &profile) < 0 || !context->view) {
        *result = -ENOMEM;
        return false;
    }
    measure_conclude(context, subject, JUDGING, &profile);
    /* With a slow peer, each audience must be asked whether it sees that. */
    bool same =
        profile.findings.count == evidence->findings.count && !evidence->texts[TEXT_SLOW_PEER];
    LIST_EACH(finding, &profile.findings) {
        struct finding_row *like = NULL;
        LIST_EACH(other, all) {
            if (!like && strcmp(other->rule, finding->rule) == 0 &&
                strcmp(other->message, finding->message) == 0 &&
                round(100 * other->severity) == round(100 * finding->severity))
                like = other;
        }
        same &= like && is_for_audience(like->audiences, AUDIENCE_ROOT);
        finding->audiences = audience;
        finding->chain_audiences = have_one_chain(&profile, evidence) ? audience : 0;
        if (like) {
            grant(like, audience);
            like->chain_audiences += finding->chain_audiences;
        } else if (LIST_APPEND(all, *finding) < 0) {
            *result = -ENOMEM;
        }
    }
    return same;
}

/* An owner knows what the container does, and what any user does. */
static void add_owner(finding_rows *all)
{
    LIST_EACH(finding, all) {
        struct finding_row *best = finding;
        LIST_EACH(other, all) {
            if (strcmp(other->rule, finding->rule) == 0 &&
                is_for_audience(other->audiences, AUDIENCE_ROOT) &&
                is_for_audience(other->audiences, AUDIENCE_INSIDE))
                best = other;
        }
        if (is_for_audience(finding->audiences, AUDIENCE_HOST))
            grant(best, AUDIENCE_OWNER);
    }
}

void verdicts_make(struct verdicts *verdicts, const struct container *container,
                   struct profile *profile)
{
    struct subject subject =
        container ? local_container(container->name) : (struct subject){.kind = SUBJECT_NODE};
    measure_conclude(&verdicts->root, &subject, JUDGING, profile);
    if (!profile->findings.count)
        return;

    finding_rows all = {0};
    int result = 0;
    LIST_EACH(finding, &profile->findings) {
        finding->audiences = AUDIENCE_ROOT;
        result = result ?: LIST_APPEND(&all, *finding);
    }
    CLEANUP(end_context)
    struct read_context own = {verdicts->root.model, .deadline_ns = verdicts->root.deadline_ns,
                               .batch_ns = verdicts->root.batch_ns};
    if (add_audience(container ? &verdicts->strict : &own, AUDIENCE_STRICT, &subject, profile, &all,
                     &result)) {
        LIST_EACH(finding, &all)
            finding->audiences = AUDIENCE_EVERYONE;
    } else {
        add_audience(&verdicts->host, AUDIENCE_HOST, &subject, profile, &all, &result);
        if (container)
            add_audience(&own, AUDIENCE_INSIDE, &subject, profile, &all, &result);
        add_owner(&all);
    }
    LIST_FREE(&profile->findings);
    profile->findings = all;
    if (result < 0)
        profile_clear_table(profile, &schema_tables[TABLE_FINDINGS]);
}
