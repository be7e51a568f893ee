/* Gives a reader the profile of any subject. */
#include "fs/model/context.h"
#include "profilefs/model/measure.h"
#include "profilefs/model/run_totals.h"

#define RELATING_NS (1300 * NS_PER_MS) /* of the two seconds that a read may take */
#define JUST_GONE_SECONDS 3600

static int measure_container(struct model *model, const char *name, source_set sources,
                             tenant_id reader, uint64_t batch_ns, struct profile *profile)
{
    struct container container;
    int result = container_by_name(model, name, &container);
    if (result < 0 || !container.running) {
        /* It may have only just started, or restarted. */
        if (result == 0)
            container_recheck(model, container.slot);
        watcher_catch_up(&model->watcher, CATCH_UP_CGROUPS);
        result = container_by_name(model, name, &container);
    }
    if (result < 0)
        return result;
    measure_fill(
        &(struct target){model, SUBJECT_CONTAINER, &container, NULL, 0, batch_ns, .reader = reader},
        sources, profile);

    /* Whatever was read by slot or by path after it went may be another's. */
    return container_by_mark(model, &(struct container_mark){container.serial, container.slot},
                             &container);
}

static int read_task(const struct subject *subject, struct process_stat *stat)
{
    int result = process_read_stat(subject->pid, 0, stat);
    if (result == -ESRCH || (result == 0 && stat->start_ticks != subject->start_ticks))
        return -ENOENT;
    return result;
}

static int measure_task(struct model *model, const struct subject *subject, source_set sources,
                        tenant_id reader, struct profile *profile)
{
    struct process_stat stat;
    int result = read_task(subject, &stat);
    if (result < 0)
        return result;

    struct container container;
    struct membership membership;
    struct target target = {model, SUBJECT_TASK, NULL, &stat, 0, 0, .reader = reader};
    if (WANTS(sources, SOURCE_INFO, SOURCE_BLOCKED, SOURCE_NEIGHBORS)) {
        watcher_catch_up(&model->watcher, CATCH_UP_CGROUPS);
        if (model_membership(model, subject->pid, &membership) == 0 &&
            container_by_mark(model, &membership.container_mark, &container) == 0)
            target.container = &container;
    }
    measure_fill(&target, sources, profile);
    return read_task(subject, &stat);
}

static int measure_subject(struct model *model, const struct subject *subject, source_set sources,
                           tenant_id reader, struct profile *profile)
{
    bool past = subject_is_past(subject) && !*subject->node;
    bool local = !past && !*subject->node;
    if (local && subject->kind == SUBJECT_CONTAINER)
        return measure_container(model, subject->name, sources, reader, 0, profile);
    if (local && subject->kind == SUBJECT_TASK)
        return measure_task(model, subject, sources, reader, profile);
    if (local && subject->kind == SUBJECT_NODE) {
        measure_fill(&(struct target){model, SUBJECT_NODE, NULL, NULL, 0, 0, .reader = reader},
                     sources, profile);
        return 0;
    }
    enum subject_kind keeper = *subject->node ? SUBJECT_NODE : subject->kind;
    const struct module *module = module_keeping(model, past ? SUBJECTS_PAST : 1U << keeper);
    return module && module->profile ? module->profile(model, subject, sources, profile) : -ENOENT;
}

void read_context_release(struct read_context *context)
{
    if (context->kept)
        context->release(context->kept);
}

void measure_conclude(struct read_context *context, const struct subject *subject,
                      source_set sources, struct profile *profile)
{
    const struct view *view = context->view;
    MODULE_EACH(module, context->model) {
        if ((*module)->relate)
            (*module)->relate(context, subject, sources, profile);
    }
    if (view && view->redact)
        view->redact(view, subject, profile);
    MODULE_EACH(module, context->model) {
        if ((*module)->conclude)
            (*module)->conclude(context->model, sources, profile);
    }
}

static void leave_out_earlier_runs(struct model *model, const struct subject *subject,
                                   struct profile *profile)
{
    struct container container;
    if (subject->kind == SUBJECT_CONTAINER && !*subject->node && !subject->at_ms &&
        container_by_name(model, subject->name, &container) == 0 && container.running &&
        container.base >= BASE_FIRST_MARK)
        profile_narrow_to_run(model, &container, profile);
}

static tenant_id reader_of(const struct view *view)
{
    return view ? view->reader : TENANT_ROOT;
}

/* With no `reading`, nothing is concluded. */
static int profile_for(struct model *model, const struct subject *subject, source_set sources,
                       struct read_context *context, struct profile *profile)
{
    profile_init(profile, subject->kind);
    sources = measure_needs(model, subject->kind, sources);
    tenant_id reader = reader_of(context ? context->view : NULL);
    int result = measure_subject(model, subject, sources, reader, profile);
    if (result == 0 && context)
        measure_conclude(context, subject, sources, profile);
    /* Last, so that the rules see what the files show. */
    if (result == 0 && WANTS(sources, SOURCE_THIS_RUN))
        leave_out_earlier_runs(model, subject, profile);
    return result;
}

int model_profile(struct model *model, const struct subject *subject, source_set sources,
                  const struct view *view, struct profile *profile)
{
    CLEANUP(read_context_release)
    struct read_context context = {
        .model = model, .view = view, .deadline_ns = boot_ns() + RELATING_NS};
    return profile_for(model, subject, sources, &context, profile);
}

int model_measure(struct model *model, const struct subject *subject, source_set sources,
                  struct profile *profile)
{
    return profile_for(model, subject, sources, NULL, profile);
}

int model_measure_peer(const struct read_context *context, const struct subject *subject,
                       source_set sources, unsigned timeout_ms, struct profile *profile)
{
    struct model *model = context->model;
    profile_init(profile, SUBJECT_CONTAINER);
    source_set needed = measure_needs(model, SUBJECT_CONTAINER, sources);
    if (*subject->node) {
        const struct module *module = module_keeping(model, 1U << SUBJECT_CONTAINER);
        return module ? module->peer_profile(model, subject, needed, timeout_ms, profile) : -ENOENT;
    }
    struct subject run;
    int result = measure_container(model, subject->name, needed, reader_of(context->view),
                                   context->batch_ns, profile);
    if (result != -ENOENT || model_find(model, SUBJECT_EXITED, "", subject->name, &run) < 0)
        return result;
    profile_free(profile);
    result = model_measure(model, &run, sources, profile);
    bool recent =
        profile->figures.of[FIGURE_ENDED] > unix_seconds_at(boot_ns()) - JUST_GONE_SECONDS;
    return recent ? result : -ENOENT;
}

int model_each_container(struct model *model, source_set sources, const struct view *view,
                         profile_visitor *visit, void *context)
{
    watcher_catch_up(&model->watcher, CATCH_UP_ROUND);
    sources = measure_needs(model, SUBJECT_CONTAINER, sources);
    struct container container;
    struct target target = {model,     SUBJECT_CONTAINER,        &container, NULL, 0,
                            boot_ns(), .reader = reader_of(view)};
    CLEANUP(read_context_release)
    struct read_context batch = {
        .model = model, .view = view, .deadline_ns = UINT64_MAX, .batch_ns = target.batch_ns};

    int result = 0;
    for (uint32_t slot = 0; result == 0 && container_next(model, slot, &container) == 0;) {
        slot = container.slot + 1;
        struct subject subject = local_container(container.name);
        if (view && view->shows && !view->shows(view, &subject))
            continue;

        struct profile profile;
        measure_fill(&target, sources, &profile);
        measure_conclude(&batch, &subject, sources, &profile);
        result = visit(&subject, &profile, context);
        profile_free(&profile);
    }
    return result;
}

int model_each_container_of(struct model *model, const struct subject *node, source_set sources,
                            const struct view *view, profile_visitor *visit, void *context)
{
    if (!subject_is_past(node))
        return model_each_container(model, sources, view, visit, context);
    CLEANUP(list_free) listing entries = {0};
    int result = model_list_past(model, node, &entries);
    for (size_t i = 0; result == 0 && i < entries.count; i++) {
        struct subject subject = container_beside(node, entries.items[i].name);
        if (view && !view->shows(view, &subject))
            continue;
        CLEANUP(profile_free) struct profile profile;
        result = model_profile(model, &subject, sources, view, &profile)
                     ?: visit(&subject, &profile, context);
    }
    return result;
}
