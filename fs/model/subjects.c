/* Finds and lists subjects. */
#include "fs/model/context.h"
#include "profilefs/base/names.h"

#define LOCAL_NODE_ID 1

static bool is_local(const struct model *model, const char *node)
{
    return !node || !*node || strcmp(node, model->settings->node_name) == 0;
}

/* Whatever is on another node is asked of the module that has the nodes. */
static const struct module *module_finding(struct model *model, enum subject_kind kind,
                                           const char *node)
{
    return module_keeping(model, 1U << (is_local(model, node) ? kind : SUBJECT_NODE));
}

/* Anyone can name a cgroup of their own after another's ID; the outermost of root's is real. */
static const struct container *match_id(const struct registry *registry, const char *prefix)
{
    size_t length = strlen(prefix);
    const struct container *best = NULL;
    for (uint32_t slot = 0; length >= SHORT_ID_LENGTH && slot < registry->slots_used; slot++) {
        const struct container *other = registry_at(registry, slot);
        if (!other || strncmp(other->id, prefix, length) != 0)
            continue;
        if (!best || (best->owner && !other->owner) ||
            (!best->owner == !other->owner &&
             strlen(other->cgroup.path) < strlen(best->cgroup.path)))
            best = other;
    }
    return best;
}

static int find_container(struct registry *registry, const char *name, struct subject *subject)
{
    LOCKED(&registry->lock);
    const struct container *container = registry_named(registry, name);
    if (!container) {
        /* As its owner would write it: "my job" for my\x20job. */
        char escaped[NAME_SIZE];
        name_from_text(name, "", escaped);
        container = registry_named(registry, escaped) ?: match_id(registry, name);
    }
    if (!container)
        return -ENOENT;
    *subject = local_container(container->name);
    return 0;
}

static bool is_within(struct model *model, const char *outer, const char *name,
                      struct subject *subject)
{
    return find_container(&model->discovery.registry, name, subject) == 0 &&
           (!outer || model_contains(model, outer, subject->name));
}

int model_find_within(struct model *model, const char *outer, const char *name,
                      struct subject *subject)
{
    if (is_within(model, outer, name, subject))
        return 0;
    watcher_catch_up(&model->watcher, CATCH_UP_NAMES);
    return is_within(model, outer, name, subject) ? 0 : -ENOENT;
}

int model_find_task(pid_t thread, struct subject *subject)
{
    pid_t pid;
    struct process_stat stat;
    int result = process_of_thread(thread, &pid);
    if (result == 0)
        result = process_read_stat(pid, 0, &stat);
    if (result < 0)
        return result == -ESRCH ? -ENOENT : result;
    *subject = (struct subject){.kind = SUBJECT_TASK, .pid = pid, .start_ticks = stat.start_ticks};
    return 0;
}

int model_find(struct model *model, enum subject_kind kind, const char *node, const char *name,
               struct subject *subject)
{
    if (kind == SUBJECT_CONTAINER && is_local(model, node))
        return model_find_within(model, NULL, name, subject);
    if (kind == SUBJECT_NODE && is_local(model, name)) {
        *subject = (struct subject){.kind = SUBJECT_NODE};
        return 0;
    }

    const struct module *module = module_finding(model, kind, node);
    if (!module || !module->find)
        return -ENOENT;
    *subject = (struct subject){0};
    if (module->find(model, kind, node, name, subject) == 0)
        return 0;
    /* A job or a finished run may be on its way. */
    watcher_catch_up(&model->watcher, CATCH_UP_CGROUPS);
    return module->find(model, kind, node, name, subject);
}

static int compare_ids(const void *left, const void *right)
{
    uint64_t a = ((const struct listed *)left)->id, b = ((const struct listed *)right)->id;
    return (a > b) - (a < b);
}

int listing_append(listing *entries, uint64_t id, uid_t owner, const char *name)
{
    struct listed *entry = LIST_ADD(entries);
    if (!entry)
        return -ENOMEM;
    entry->id = id;
    entry->owner = owner;
    TEXT_COPY(entry->name, name);
    return 0;
}

static int list_containers(struct registry *registry, listing *entries)
{
    LOCKED(&registry->lock);
    for (uint32_t slot = 0; slot < registry->slots_used; slot++) {
        const struct container *found = registry_at(registry, slot);
        if (found && listing_append(entries, found->serial, found->owner, found->name) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int list_unsorted(struct model *model, enum subject_kind kind, const char *node,
                         listing *entries)
{
    if (kind == SUBJECT_CONTAINER && is_local(model, node)) {
        watcher_catch_up(&model->watcher, CATCH_UP_NAMES);
        return list_containers(&model->discovery.registry, entries);
    }
    if (kind == SUBJECT_NODE &&
        listing_append(entries, LOCAL_NODE_ID, 0, model->settings->node_name) < 0)
        return -ENOMEM;
    const struct module *module = module_finding(model, kind, node);
    return module && module->list ? module->list(model, kind, node, entries) : 0;
}

int model_list(struct model *model, enum subject_kind kind, const char *node, listing *entries)
{
    int result = list_unsorted(model, kind, node, entries);
    LIST_SORT(entries, compare_ids);
    return result;
}

int model_list_past(struct model *model, const struct subject *node, listing *entries)
{
    const struct module *module =
        module_keeping(model, *node->node ? 1U << SUBJECT_NODE : SUBJECTS_PAST);
    return module ? module->list_past(model, node, entries) : -ENOENT;
}

int model_list_tasks(struct model *model, const struct subject *subject, pid_list *pids)
{
    struct container container;
    if (*subject->node)
        return -ENOENT;
    if (subject->kind == SUBJECT_NODE)
        return process_list_all(pids);
    if (subject->kind != SUBJECT_CONTAINER ||
        container_by_name(model, subject->name, &container) < 0)
        return -ENOENT;
    return cgroup_list_processes(&container.cgroup, pids);
}
