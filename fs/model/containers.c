/* Looks up listed containers, from any thread. */
#include "fs/model/context.h"

#define FIRST_CONTAINER_PAYER 0xf0000000U

int container_by_slot(struct model *model, uint32_t slot, struct container *container)
{
    LOCKED(&model->discovery.registry.lock);
    return container_copy(container, registry_at(&model->discovery.registry, slot));
}

int container_by_name(struct model *model, const char *name, struct container *container)
{
    LOCKED(&model->discovery.registry.lock);
    return container_copy(container, registry_named(&model->discovery.registry, name));
}

int container_next(struct model *model, uint32_t slot, struct container *container)
{
    struct registry *registry = &model->discovery.registry;
    LOCKED(&registry->lock);
    while (slot < registry->slots_used && !registry_at(registry, slot))
        slot++;
    return container_copy(container, registry_at(registry, slot));
}

int container_by_mark(struct model *model, const struct container_mark *mark,
                      struct container *container)
{
    if (container_by_slot(model, mark->slot, container) == 0 && container->serial == mark->serial)
        return 0;
    return mark->serial && mark->serial <= model_since_ns(model) ? -ESTALE : -ENOENT;
}

int model_name_of(struct model *model, const struct container_mark *mark, char name[NAME_SIZE])
{
    struct container container;
    int result = container_by_mark(model, mark, &container);
    if (result == 0)
        text_copy(name, NAME_SIZE, container.name);
    return result;
}

bool model_contains(struct model *model, const char *outer, const char *inner)
{
    struct registry *registry = &model->discovery.registry;
    LOCKED(&registry->lock);
    const struct container *container = registry_named(registry, inner);
    for (unsigned depth = 0; container && depth < PATH_MAX / 2; depth++) {
        if (strcmp(container->name, outer) == 0)
            return true;
        container = registry_at(registry, container->parent_slot);
    }
    return false;
}

uint64_t containers_generation(struct model *model)
{
    return model->discovery.tree.generation;
}

/* Under the tree's lock. NULL if its cgroup has gone. */
static const struct tenancy *tenancy_of(const struct tree *tree, const struct container *container)
{
    const struct tree_directory *directory = tree_find_key(tree, container->instance);
    return directory ? directory->node->tenancy : NULL;
}

bool container_is_slowed(struct model *model, const struct container *container)
{
    struct tree *tree = &model->discovery.tree;
    LOCKED(&tree->lock);
    const struct tenancy *own = tenancy_of(tree, container);
    return own && tenancy_is_heavy(own);
}

uint64_t container_freezer_changes(struct model *model, const struct container *container)
{
    struct tree *tree = &model->discovery.tree;
    LOCKED(&tree->lock);
    const struct tenancy *own = tenancy_of(tree, container);
    if (!own || (own->limited && own->held[STOCK_UNWATCHED]))
        return ++tree->freezer_changes;
    return MAX(own->freezer_changed, tree->tenancies.host.freezer_changed);
}

uint64_t containers_freezer_changes(struct model *model)
{
    return model->discovery.tree.freezer_changes;
}

void container_recheck(struct model *model, uint32_t slot)
{
    watcher_recheck(&model->watcher, slot);
}

uid_t container_payer(const struct container *container)
{
    if (!(container->tenant & TENANT_IS_CONTAINER))
        return (uid_t)container->tenant;
    if (container->tenant == tenant_of(0, container->serial))
        return 0;
    return FIRST_CONTAINER_PAYER +
           (uid_t)(container->tenant % (UINT32_MAX - FIRST_CONTAINER_PAYER));
}

double container_uptime_ms(const struct container *container, uint64_t at_ns)
{
    if (!container->recorded_ns || container->found_running)
        return age_ms(container->started_ns, at_ns);
    /* The runtime's later start must not make the uptime fall, as if it had restarted. */
    return fmax(age_ms(container->recorded_ns, at_ns), age_ms(0, container->shown_ns));
}
