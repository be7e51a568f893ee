/* Lists cgroups as containers. */
#include "fs/model/discovery/lifecycle.h"

#include <signal.h>
#include <sys/param.h>

#include "fs/model/discovery/naming.h"
#include "fs/model/discovery/run.h"
#include "fs/model/discovery/usage.h"
#include "profilefs/base/cost.h"
#include "profilefs/base/status.h"

#define POLLED_IN_FULL 8
#define BATCH_SIZE 256

/* v1 announces no end, and v2 may wait 10 ms. Polling is late by at most this part of a run. */
#define YOUNG_NS (4 * NS_PER_SECOND)
#define POLLS_IN_AGE 16
#define SHORTEST_POLL_NS (2 * NS_PER_MS)

/* A tenant's containers inside one another. A thread can count towards only so many. */
#define TENANT_NESTING_MAX (CONTAINER_DEPTH_MAX / 2)

static uint32_t listed_ancestor(const struct tree_node *node)
{
    for (node = node->parent; node; node = node->parent) {
        if (node->slot != NO_SLOT)
            return node->slot;
    }
    return NO_SLOT;
}

/* Root's container answers for all that is in it, also for what its own users make. */
static tenant_id tenant_for(struct tree_node *node, const struct container *container)
{
    const struct tree_node *outer = tree_outermost(node) ?: node;
    uid_t owner = tree_owner(outer) ?: runtime_confines(outer->runtime) ? 0 : container->owner;
    if (owner)
        return tenant_of(node->tenancy->user ?: owner, 0);

    /* One that is listed at another of its paths has no serial here. */
    return tenant_of(0, outer == node ? container->serial
                                      : outer->serial ?: hash_text(outer->path) >> 2);
}

static void update_parents_below(struct registry *registry, const struct tree_node *top)
{
    for (const struct tree_node *node = top; (node = tree_next(top, node));) {
        struct container container;
        if (container_copy(&container, registry_at(registry, node->slot)) == 0) {
            container.parent_slot = listed_ancestor(node);
            registry_put(registry, &container);
        }
    }
}

static bool inherit(const struct discovery *discovery, const struct tree_node *node,
                    struct container *container)
{
    for (unsigned i = 0; discovery->phase == PHASE_LATER_WORKER && i < HIERARCHY_MAX; i++) {
        if (node->directories[i] &&
            registry_inherited(&discovery->registry, 0, node->directories[i]->key, container) == 0)
            return true;
    }
    return false;
}

/* Asks the modules what an earlier mount knew. That may have keyed it by any of its directories. */
static bool recall(const struct discovery *discovery, const struct tree_node *node,
                   struct container *container)
{
    struct model *model = discovery->model;
    for (const struct module *const *module = model_modules(model);
         discovery->phase == PHASE_FIRST_WORKER && *module; module++) {
        for (unsigned i = 0; (*module)->recall && i < HIERARCHY_MAX; i++) {
            if (!node->directories[i])
                continue;
            container->instance = node->directories[i]->key;
            if ((*module)->recall(model, container, container->name, &container->started_ns))
                return true;
        }
    }
    container->name[0] = '\0';
    container->started_ns = 0;
    container->instance = node->directories[__builtin_ctz(node->present)]->key;
    return false;
}

static unsigned listed_above(const struct tree_node *node)
{
    unsigned count = 0;
    for (; node->depth > 0; node = node->parent)
        count += node->parent->slot != NO_SLOT;
    return count;
}

static bool is_over_share(struct tree *tree, const struct tree_node *top)
{
    const struct tenancy *tenancy = top->tenancy;
    bool is_roots = top->depth == 0 && !tree_owner(top);
    if (!tenancy->limited || is_roots)
        return false;
    if (!tenancy_has_room(&tree->tenancies, tenancy, STOCK_CONTAINERS))
        return true;
    for (const struct tree_node *node = top; node; node = tree_next(top, node)) {
        bool listed = node->slot != NO_SLOT;
        if ((listed || node == top) && listed_above(node) + listed >= TENANT_NESTING_MAX)
            return true;
    }
    return false;
}

/* With `only_known`, it is listed only if an earlier worker or mount had listed it. */
static void list_one(struct discovery *discovery, struct tree_node *node, bool only_known)
{
    struct registry *registry = &discovery->registry;
    bool live = discovery->phase == PHASE_LIVE;
    struct container container = {.since_ns = live ? boot_ns() : registry->since_ns};
    bool inherited = inherit(discovery, node, &container);
    container.parent_slot = listed_ancestor(node);
    container.runtime = node->runtime;
    if (!inherited) /* a cgroup above it may have been given away since it was made */
        container.owner = tree_owner(node);
    tree_cgroup(&discovery->tree, node, &container.cgroup);
    if (!inherited && !recall(discovery, node, &container) && only_known)
        return;
    const struct tree_node *outer = tree_outermost(node->parent);
    bool lacks_outer = outer && outer->listable && outer->slot == NO_SLOT;
    if ((!inherited && (lacks_outer || is_over_share(&discovery->tree, node))) ||
        registry_reserve(registry, &container) < 0) {
        status_count("containers_over_limit", !node->refused);
        node->refused = discovery->lifecycle.any_refused = true;
        return;
    }

    if (!inherited)
        container.tenant = tenant_for(node, &container);
    discovery->tracked[container.slot] = (struct tracked){.node = node};
    if (!inherited) {
        if (!live && run_is_empty(discovery, node))
            usage_note(discovery, node);
        usage_hand_over(discovery, node, &container);
    }
    naming_add(discovery, &container);
    announce(discovery, CHANGE_ADDED, &container);
    registry_put(registry, &container);
    tree_set_container(&discovery->tree, node, container.slot, container.serial);
    update_parents_below(registry, node);
    if (container.running)
        announce(discovery, CHANGE_STARTED, &container);
}

/* The container round it goes first, as that is its tenant. */
static void list_node(struct discovery *discovery, struct tree_node *node, bool only_known)
{
    struct tree_node *outer = tree_outermost(node->parent);
    if (outer && outer->listable && outer->slot == NO_SLOT)
        list_one(discovery, outer, false);
    list_one(discovery, node, only_known);
}

static void unlist_node(struct discovery *discovery, struct tree_node *node)
{
    struct container container;
    if (container_copy(&container, registry_at(&discovery->registry, node->slot)) < 0)
        return;
    container.cgroup.present = 0; /* whatever is at its path now is another cgroup */
    if (container.running && node->listable)
        run_end(discovery, &container);
    run_forget_pause(&discovery->tracked[container.slot]);
    if (discovery->tracked[container.slot].describing)
        describer_cancel(&discovery->describer, container.serial);
    tree_set_container(&discovery->tree, node, NO_SLOT, 0);
    update_parents_below(&discovery->registry, node);
    registry_remove(&discovery->registry, container.slot);
    announce(discovery, CHANGE_REMOVED, &container);
    discovery->tracked[container.slot] = (struct tracked){0};
    discovery->lifecycle.room_freed = true;
    naming_released(discovery, &container, container.name);
}

static void list_if_due(struct discovery *discovery, struct tree_node *node, unsigned hints)
{
    if (!node->listable) /* a service may have turned out to hold its runtime's containers */
        unlist_node(discovery, node);
    if (!node->listable || node->slot != NO_SLOT)
        return;
    bool due = node->runtime != RUNTIME_NONE || run_detect(discovery, node, hints);
    if (due || discovery->phase != PHASE_LIVE)
        list_node(discovery, node, !due);
    if (!due && discovery->phase != PHASE_LIVE && node->slot == NO_SLOT && !node->children)
        usage_note(discovery, node);
}

static void examine(struct discovery *discovery, const struct tree_node *node, unsigned hints)
{
    struct container container;
    if (container_copy(&container, registry_at(&discovery->registry, node->slot)) == 0) {
        if (container.cgroup.present != node->present) {
            container.cgroup.present = node->present;
            registry_put(&discovery->registry, &container);
        }
        run_follow(discovery, &container, hints);
    }

    /* On v1 nothing tells a container of what happens in the cgroups inside it. */
    uint32_t outer = listed_ancestor(node);
    if (outer != NO_SLOT && discovery->tracked[outer].occupancy != OCCUPANCY_UNIFIED)
        tree_hint_outer(&discovery->tree, discovery->tracked[outer].node, node,
                        hints & HINT_JOINED ?: HINT_CHECK);
}

/* A runtime may pause only a cgroup inside, so the container round it is looked at too. */
static void note_adjusted(struct discovery *discovery, const struct tree_node *node)
{
    struct container container;
    if (container_copy(&container, registry_at(&discovery->registry, node->slot)) == 0 &&
        container.running)
        announce(discovery, CHANGE_ADJUSTED, &container);
    uint32_t outer = listed_ancestor(node);
    if (outer != NO_SLOT)
        tree_hint_outer(&discovery->tree, discovery->tracked[outer].node, node, HINT_ADJUSTED);
}

/* A start after a new listing has the tracer sort all its threads again, so listings go first. */
void lifecycle_update(struct discovery *discovery, struct tenancy *tenancy, uint64_t stop_at_ns)
{
    struct tree_node *nodes[BATCH_SIZE];
    unsigned hints[BATCH_SIZE];
    bool adjusted[BATCH_SIZE];
    size_t batch = stop_at_ns == UINT64_MAX ? BATCH_SIZE : 1;
    while (tenancy->queued && cost_so_far_ns() < stop_at_ns) {
        size_t count = 0;
        for (; count < batch && tenancy->queued; count++) {
            nodes[count] = tree_take_hinted(tenancy, &hints[count]);
            adjusted[count] = hints[count] & HINT_ADJUSTED;
            hints[count] &= ~(unsigned)HINT_ADJUSTED;
            if (hints[count])
                list_if_due(discovery, nodes[count], hints[count]);
        }
        for (size_t i = 0; i < count; i++) {
            if (hints[i])
                examine(discovery, nodes[i], hints[i]);
            if (adjusted[i])
                note_adjusted(discovery, nodes[i]);
        }
    }
}

void lifecycle_removing(struct discovery *discovery, struct tree_node *node)
{
    /* Something joined it, and it is gone before we could look. */
    if (node->hints & HINT_JOINED && node->listable) {
        if (node->slot == NO_SLOT)
            list_node(discovery, node, false);
        struct container container;
        if (container_copy(&container, registry_at(&discovery->registry, node->slot)) == 0 &&
            !container.started_ns)
            run_begin(discovery, &container, container.since_ns);
    }

    unlist_node(discovery, node);
    usage_forget(discovery, node);
    uint32_t outer = listed_ancestor(node);
    if (outer != NO_SLOT)
        tree_hint_outer(&discovery->tree, discovery->tracked[outer].node, node, HINT_CHECK);
}

static void retry_refused(struct discovery *discovery)
{
    if (!discovery->lifecycle.any_refused || !discovery->lifecycle.room_freed)
        return;
    discovery->lifecycle.any_refused = discovery->lifecycle.room_freed = false;
    struct tree_node *root = tree_find(&discovery->tree, "/");
    for (struct tree_node *node = root; node; node = tree_next(root, node)) {
        if (node->refused && node->slot == NO_SLOT)
            tree_hint(&discovery->tree, node, HINT_CHECK);
    }
}

static bool may_have_ended(const struct tracked *state)
{
    return !state->oldest.pid || (kill(state->oldest.pid, 0) < 0 && errno == ESRCH);
}

void lifecycle_poll_young(struct discovery *discovery)
{
    uint64_t now = boot_ns(), due_ns = UINT64_MAX;
    if (!discovery->lifecycle.young_due_ns || now < discovery->lifecycle.young_due_ns)
        return;
    for (uint32_t slot = 0; slot < discovery->registry.slots_used; slot++) {
        const struct tracked *state = &discovery->tracked[slot];
        uint64_t age_ns = now - state->untraced_ns;
        if (!state->untraced_ns || age_ns > YOUNG_NS || state->occupancy == OCCUPANCY_EMPTY)
            continue;
        if (may_have_ended(state))
            tree_hint(&discovery->tree, state->node, HINT_CHECK);
        due_ns = MIN(due_ns, now + MAX(age_ns / POLLS_IN_AGE, SHORTEST_POLL_NS));
    }
    discovery->lifecycle.young_due_ns = due_ns == UINT64_MAX ? 0 : due_ns;
}

bool lifecycle_poll(struct discovery *discovery)
{
    retry_refused(discovery);

    uint32_t turn = discovery->lifecycle.turn, v1_only = 0;
    for (uint32_t slot = 0; slot < discovery->registry.slots_used; slot++) {
        const struct tracked *state = &discovery->tracked[slot];
        if (state->pause)
            tree_hint(&discovery->tree, state->node, HINT_CHECK);
        if (state->occupancy != OCCUPANCY_V1_ONLY)
            continue;
        /* Its oldest process may be alive but moved out, so each has a full look in its turn. */
        bool in_turn = v1_only >= turn && v1_only < turn + POLLED_IN_FULL;
        if (in_turn || may_have_ended(state))
            tree_hint(&discovery->tree, state->node, HINT_CHECK);
        v1_only++;
    }
    discovery->lifecycle.turn = turn + POLLED_IN_FULL < v1_only ? turn + POLLED_IN_FULL : 0;
    return v1_only > 0;
}

/* Their cgroups went while no worker ran, or are outside a new --cgroup-root. */
static void remove_inherited(struct discovery *discovery)
{
    struct container container;
    for (uint32_t slot = 0; registry_inherited(&discovery->registry, slot, 0, &container) == 0;) {
        slot = container.slot + 1;
        container.parent_slot = NO_SLOT;
        container.cgroup.hierarchies = discovery->tree.hierarchies;
        container.cgroup.present = 0;
        announce(discovery, CHANGE_ADDED, &container);
        if (container.running && tree_watches(&discovery->tree, container.cgroup.path)) {
            announce(discovery, CHANGE_STARTED, &container);
            run_end(discovery, &container);
        }
        registry_remove(&discovery->registry, container.slot);
        announce(discovery, CHANGE_REMOVED, &container);
    }
}

void lifecycle_start(struct discovery *discovery)
{
    status_count("containers_over_limit", 0);
    discovery->phase = model_is_fresh(discovery->model) ? PHASE_FIRST_WORKER : PHASE_LATER_WORKER;
    discovery->naming.unlist = unlist_node;

    /* Old names go to their old holders, and old runs end, before any new container is listed. */
    struct tree_node *root = tree_find(&discovery->tree, "/");
    for (struct tree_node *node = root; node; node = tree_next(root, node)) {
        if (node->listable && node->slot == NO_SLOT)
            list_node(discovery, node, true);
    }
    remove_inherited(discovery);
    for (struct tree_node *node = root; node; node = tree_next(root, node)) {
        if (node->runtime != RUNTIME_NONE)
            list_if_due(discovery, node, HINT_CHECK);
    }
    struct tenancies *all = &discovery->tree.tenancies;
    for (struct tenancy *tenancy; (tenancy = tenancy_next_prompt(all));) {
        lifecycle_update(discovery, tenancy, UINT64_MAX);
        tenancy_end_turn(all, tenancy, 0);
    }
    discovery->phase = PHASE_LIVE;

    /* A whole run may have passed since the last worker looked. */
    for (uint32_t slot = 0; slot < discovery->registry.slots_used; slot++) {
        const struct container *container = registry_at(&discovery->registry, slot);
        if (container && !container->running && !model_is_fresh(discovery->model))
            tree_hint(&discovery->tree, discovery->tracked[slot].node, HINT_REFILL);
    }
}

void lifecycle_stop(struct discovery *discovery)
{
    for (uint32_t slot = 0; slot < discovery->registry.slots_used; slot++)
        run_forget_pause(&discovery->tracked[slot]);
    usage_forget_all(discovery);
    podman_cache_free(&discovery->naming.cache);
}
