/* The module that gives `expected_begin_time`. */
#include "profilefs/analysis/begin_time.h"

#include <sys/utsname.h>
#include <time.h>

#include "profilefs/model/module.h"

extern const struct module begin_time_module;

static int start(struct model *model, struct error *error)
{
    (void)error;
    struct scheduler *scheduler = model_state(model, &begin_time_module);
    struct utsname kernel;
    unsigned major = 0;
    unsigned minor = 0;
    bool known = uname(&kernel) == 0 && sscanf(kernel.release, "%u.%u", &major, &minor) == 2;
    scheduler->by_deadline = !known || major > 6 || (major == 6 && minor >= 6);

    /* The coarse clocks advance once a tick. */
    struct timespec tick = {.tv_nsec = 4 * NS_PER_MS};
    clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
    scheduler->tick_ms = (double)tick.tv_nsec / NS_PER_MS;
    return 0;
}

static source_set needs(struct model *model, enum subject_kind kind, source_set sources)
{
    (void)model;
    bool wanted =
        WANTS(sources, SOURCE_BEGIN_TIME) && (kind == SUBJECT_CONTAINER || kind == SUBJECT_NODE);
    return wanted ? SOURCES(SOURCE_QUEUE, SOURCE_BLOCKED, SOURCE_CPU, SOURCE_PROCESSOR)
                  : NO_SOURCES;
}

static void fill(const struct target *target, source_set sources, struct profile *profile)
{
    (void)sources;
    if (target->kind != SUBJECT_TASK)
        profile->figures.of[FIGURE_EXPECTED_BEGIN_TIME] =
            begin_time_ms(profile, model_state(target->model, &begin_time_module));
}

const struct module begin_time_module = {
    .state_size = sizeof(struct scheduler),
    .start = start,
    .needs = needs,
    .sources = SOURCE_LIST(SOURCE_BEGIN_TIME),
    .fill = fill,
};
