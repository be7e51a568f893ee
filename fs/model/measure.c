/* Has the modules fill a profile. */
#include "profilefs/model/measure.h"

#include "fs/model/run_totals.h"

source_set measure_needs(struct model *model, enum subject_kind kind, source_set sources)
{
    for (source_set before = {0}; !sources_empty(sources_without(sources, before));) {
        before = sources;
        MODULE_EACH(module, model) {
            if ((*module)->needs)
                sources = sources_union(sources, (*module)->needs(model, kind, sources));
        }
    }
    return sources;
}

static void add_sources(const struct target *target, source_set sources, struct profile *profile)
{
    MODULE_EACH(module, target->model) {
        if (sources_empty(sources_common(sources_listed((*module)->sources), sources)))
            continue;
        (*module)->fill(target, sources, profile);
        /* At once, since later modules build on them. */
        if (target->kind == SUBJECT_CONTAINER)
            profile_clip_to_run(target->model, target->container, profile);
    }
}

void measure_fill(struct target *target, source_set sources, struct profile *profile)
{
    target->now_ns = boot_ns();
    profile_init(profile, target->kind);
    add_sources(target, sources, profile);
}

void measure_more(const struct target *target, source_set sources, source_set *measured,
                  struct profile *profile)
{
    source_set missing =
        sources_without(measure_needs(target->model, target->kind, sources), *measured);
    struct target informed = *target;
    informed.known = *measured;
    *measured = sources_union(*measured, sources_covered(missing));
    add_sources(&informed, missing, profile);
}
