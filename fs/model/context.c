/* Makes, starts and stops the model, and gives the modules their state. */
#include "fs/model/context.h"

#include <fcntl.h>

#include "fs/model/run_totals.h"
#include "profilefs/base/keep.h"
#include "profilefs/base/status.h"

struct model *model_new(const struct module *const *modules, const struct settings *settings)
{
    size_t count = 0;
    while (modules[count])
        count++;
    struct model *model = calloc(1, sizeof(*model) + count * sizeof(*model->states));
    if (!model)
        return NULL;
    model->modules = modules;
    model->settings = settings;
    model->discovery.model = model;
    model->discovery.registry.since_ns = boot_ns(); /* for modules that a test starts alone */
    for (size_t i = 0; i < count; i++) {
        if (modules[i]->state_size && !(model->states[i] = calloc(1, modules[i]->state_size))) {
            model_free(model);
            return NULL;
        }
    }
    return model;
}

void model_free(struct model *model)
{
    for (size_t i = 0; model && model->modules[i]; i++)
        free(model->states[i]);
    free(model);
}

const struct settings *model_settings(struct model *model)
{
    return model->settings;
}

const struct hierarchies *model_hierarchies(struct model *model)
{
    return &model->hierarchies;
}

const struct module *const *model_modules(struct model *model)
{
    return model->modules;
}

struct run_marks *model_run_marks(struct model *model)
{
    return model->run_marks;
}

uint64_t model_since_ns(struct model *model)
{
    return model->discovery.registry.since_ns;
}

bool model_is_fresh(struct model *model)
{
    return model->fresh;
}

void *model_state(struct model *model, const struct module *module)
{
    MODULE_EACH(listed, model) {
        if (*listed == module)
            return model->states[listed - model->modules];
    }
    return NULL;
}

const struct module *module_keeping(const struct model *model, uint32_t kinds)
{
    const struct module *const *module = model->modules;
    while (*module && !((*module)->kinds & kinds))
        module++;
    return *module;
}

void model_announce(struct model *model, const struct change *change)
{
    MODULE_EACH(module, model) {
        if ((*module)->on[change->kind])
            (*module)->on[change->kind](model, change);
    }
}

void model_refresh_status(struct model *model)
{
    status_set("containers", "%zu", (size_t)model->discovery.registry.count);
    MODULE_EACH(module, model) {
        if ((*module)->status)
            (*module)->status(model);
    }
}

static int check_cgroup_root(const struct hierarchies *mounted, const char *path,
                             struct error *error)
{
    for (unsigned i = 0; i < mounted->count; i++) {
        struct stat status;
        if (fstatat(mounted->items[i].fd, path + 1, &status, AT_EMPTY_PATH) == 0 &&
            S_ISDIR(status.st_mode))
            return 0;
    }
    return error_set(
        error, -ENOENT,
        "cgroup-root %s: no hierarchy has this cgroup (give it as in /proc/PID/cgroup)", path);
}

int model_check(const struct module *const *modules, const struct settings *settings,
                struct error *error)
{
    struct hierarchies mounted;
    int result = hierarchies_open(&mounted, error);
    if (result < 0)
        return result;
    result = check_cgroup_root(&mounted, settings->cgroup_root, error);
    hierarchies_close(&mounted);

    for (const struct module *const *module = modules; result == 0 && *module; module++) {
        if ((*module)->check)
            result = (*module)->check(settings, error);
    }
    return result;
}

static int start_module(struct model *model, const struct module *module, struct error *error)
{
    void **region = model_state(model, module);
    if (module->region_name && !(*region = keep_region(module->region_name, module->region_size)))
        return error_set(error, -errno, "cannot map %s: %s", module->region_name, strerror(errno));
    return module->start ? module->start(model, error) : 0;
}

static int start(struct model *model, struct error *error)
{
    const struct hierarchies *hierarchies = &model->hierarchies;
    const char *root = model->settings->cgroup_root;
    int result = registry_start(&model->discovery.registry, &model->fresh);
    if (result == 0 && !(model->run_marks = run_marks_open()))
        result = -errno;
    if (result < 0)
        return error_set(error, result, "cannot map the container table: %s", strerror(-result));
    /* A later worker must serve even if that cgroup has gone since. */
    if (model->fresh && (result = check_cgroup_root(hierarchies, root, error)))
        return result;

    status_set("cgroups", "%s",
               hierarchies->unified < 0 ? "v1" : (hierarchies->count > 1 ? "hybrid" : "v2"));
    status_set("window_ms", "%u", model->settings->window_seconds * 1000);

    tree_prepare(&model->discovery.tree, hierarchies, root);
    MODULE_EACH(module, model) {
        if ((result = start_module(model, *module, error)) < 0)
            return result;
        model->modules_started++;
    }
    if ((result = watcher_start(&model->watcher, &model->discovery, error)))
        return result;
    if (model->fresh)
        watcher_catch_up(&model->watcher, CATCH_UP_NAMES);
    MODULE_EACH(module, model) {
        if ((*module)->ready)
            (*module)->ready(model);
    }
    return ticker_start(model, error);
}

int model_start(struct model *model, struct error *error)
{
    int result = hierarchies_open(&model->hierarchies, error);
    if (result == 0 && (result = start(model, error)) < 0)
        model_stop(model);
    return result;
}

void model_stop(struct model *model)
{
    ticker_stop(model);
    model_announce(model, &(struct change){.kind = CHANGE_STOPPING});
    watcher_stop(&model->watcher);
    while (model->modules_started > 0) {
        const struct module *module = model->modules[--model->modules_started];
        if (module->stop)
            module->stop(model);
    }
    registry_stop(&model->discovery.registry);
    hierarchies_close(&model->hierarchies);
}
