/* The module that tells whose network namespace a subject uses, and its traffic. */
#include "profilefs/model/module.h"

/* A runtime's first process joins the cgroup before it leaves the host's namespace. */
#define SETTLED_NS (2 * NS_PER_SECOND)

struct networks {
    pthread_mutex_t lock;
    _Atomic uint64_t settled_generation; /* at which every running container's was settled */
    struct network {
        uint64_t serial; /* of the container; 0 if nothing is known */
        uint64_t inode;
        pid_t member;
        bool settled; /* the container was old enough for this to be final */
    } of[CONTAINER_SLOTS];
};
extern const struct module network_module;

static struct network known_network(struct networks *networks, const struct container *container)
{
    LOCKED(&networks->lock);
    struct network known = networks->of[container->slot];
    return known.serial == container->serial ? known : (struct network){0};
}

static void forget(struct model *model, const struct change *change)
{
    struct networks *networks = model_state(model, &network_module);
    LOCKED(&networks->lock);
    networks->of[change->container->slot] = (struct network){0};
    networks->settled_generation = 0;
}

static int find_network(struct networks *networks, const struct container *container,
                        struct network *network)
{
    *network = known_network(networks, container);
    uint64_t inode;
    if (network->settled && process_namespace(network->member, "net", &inode) == 0 &&
        inode == network->inode)
        return 0;

    /* Its oldest process is its own, where a later one may be in a container or sandbox inside. */
    struct occupant oldest;
    if (cgroup_oldest_process(&container->cgroup, &oldest, NULL) < 0 ||
        process_namespace(oldest.pid, "net", &inode) < 0)
        return -ENODATA;
    bool settled = container->started_ns + SETTLED_NS < boot_ns();
    *network = (struct network){container->serial, inode, oldest.pid, settled};
    LOCKED(&networks->lock);
    networks->of[container->slot] = *network;
    return 0;
}

/* Learns the namespace of each running container that has no settled one. */
static void find_unsettled(struct networks *networks, struct model *model)
{
    uint64_t generation = containers_generation(model);
    if (networks->settled_generation == generation)
        return;
    bool complete = true;
    struct container other;
    for (uint32_t slot = 0; container_next(model, slot, &other) == 0; slot = other.slot + 1) {
        struct network network = known_network(networks, &other);
        if (other.running && !network.settled && find_network(networks, &other, &network) == 0)
            complete &= network.settled;
    }
    networks->settled_generation = complete ? generation : 0;
}

/* The next slot from `slot` on that uses a namespace, or NO_SLOT. */
static uint32_t next_user(struct networks *networks, uint64_t inode, uint32_t slot)
{
    LOCKED(&networks->lock);
    for (; slot < CONTAINER_SLOTS; slot++) {
        if (networks->of[slot].inode == inode)
            return slot;
    }
    return NO_SLOT;
}

static bool is_shared(struct networks *networks, struct model *model,
                      const struct container *container, uint64_t inode)
{
    find_unsettled(networks, model);
    for (uint32_t slot = 0; (slot = next_user(networks, inode, slot)) != NO_SLOT; slot++) {
        struct container other;
        struct network network;
        if (slot != container->slot && container_by_slot(model, slot, &other) == 0 &&
            other.running && !model_contains(model, container->name, other.name) &&
            find_network(networks, &other, &network) == 0 && network.inode == inode)
            return true;
    }
    return false;
}

static bool is_host(uint64_t inode)
{
    uint64_t host;
    return (process_namespace(process_on_host(), "net", &host) == 0 && inode == host) ||
           (process_namespace(1, "net", &host) == 0 && inode == host);
}

static void fill(const struct target *target, source_set sources, struct profile *profile)
{
    (void)sources;
    if (target->kind == SUBJECT_NODE && process_read_net(process_on_host(), &profile->figures) == 0)
        profile_set_text(profile, TEXT_NET_SCOPE, "host");

    struct networks *networks = model_state(target->model, &network_module);
    const struct container *container = target->container;
    struct network network;
    if (target->kind != SUBJECT_CONTAINER || !container->running ||
        find_network(networks, container, &network) < 0)
        return;
    if (is_host(network.inode)) {
        profile_set_text(profile, TEXT_NET_SCOPE, "host");
    } else if (process_read_net(network.member, &profile->figures) == 0) {
        profile_set_text(profile, TEXT_NET_SCOPE,
                         is_shared(networks, target->model, container, network.inode) ? "shared"
                                                                                      : "own");
    }
}

const struct module network_module = {
    .state_size = sizeof(struct networks),
    .sources = SOURCE_LIST(SOURCE_NET),
    .fill = fill,
    .on[CHANGE_STARTED] = forget,
    .on[CHANGE_REMOVED] = forget,
};
