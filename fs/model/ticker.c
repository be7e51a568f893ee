/* Ends each window. Windows count from the start of the mount, so a new worker keeps in step. */
#include "fs/model/context.h"
#include "profilefs/base/status.h"
#include "profilefs/model/measure.h"
#include "profilefs/model/rest.h"
#include "profilefs/probes/guard.h"

source_set sample_sources(void)
{
    source_set sources =
        SOURCES(SOURCE_INFO, SOURCE_UPTIME, SOURCE_BLOCKED, SOURCE_IO, SOURCE_PEERS);
    for (size_t i = 0; i < RECORDED_COUNT; i++) {
        if (recorded_columns[i].figure != NO_FIGURE)
            sources_add(&sources, figure_fields[recorded_columns[i].figure].source);
    }
    for (size_t i = 0; i < FIGURE_COUNT; i++) {
        if (figure_fields[i].merge)
            sources_add(&sources, figure_fields[i].source);
    }
    return sources;
}

static void sample(struct target *target, source_set sources)
{
    struct profile profile;
    struct change change = {.kind = CHANGE_SAMPLED, .target = target, .profile = &profile};
    if (target->container)
        change.resting = rest_measure(target, sources, &profile);
    else
        measure_fill(target, sources, &profile);
    model_announce(target->model, &change);
    profile_free(&profile);
}

static void end_window(struct model *model)
{
    uint64_t began = boot_ns();
    model_announce(model, &(struct change){.kind = CHANGE_WINDOW_ENDING});

    source_set sources = measure_needs(model, SUBJECT_CONTAINER, sample_sources());
    struct container container;
    struct target target = {model, SUBJECT_CONTAINER,    &container, NULL, 0,
                            began, .reader = TENANT_ROOT};
    for (uint32_t slot = 0; container_next(model, slot, &container) == 0;
         slot = container.slot + 1) {
        if (waker_is_stopped(&model->ticker_waker))
            return;
        if (container.running)
            sample(&target, sources);
    }
    sample(&(struct target){model, SUBJECT_NODE, NULL, NULL, 0, began, .reader = TENANT_ROOT},
           measure_needs(model, SUBJECT_NODE, sample_sources()));
    model_announce(model, &(struct change){.kind = CHANGE_WINDOW_ENDED});
    status_set("sample_ms", "%.1f", (double)(boot_ns() - began) / (double)NS_PER_MS);
}

static void *tick(void *context)
{
    pthread_setname_np(pthread_self(), "ticker");
    guard_this_thread();
    struct model *model = context;
    uint64_t window = model->settings->window_seconds * NS_PER_SECOND;
    while (waker_sleep(&model->ticker_waker, window - (boot_ns() - model_since_ns(model)) % window))
        end_window(model);
    return NULL;
}

int ticker_start(struct model *model, struct error *error)
{
    int failure = pthread_create(&model->ticker, NULL, tick, model);
    model->ticking = !failure;
    return failure ? error_set(error, -failure, "cannot start a thread: %s", strerror(failure)) : 0;
}

void ticker_stop(struct model *model)
{
    waker_stop(&model->ticker_waker);
    if (model->ticking)
        pthread_join(model->ticker, NULL);
    model->ticking = false;
}
