/* The module that tells whose network namespace a subject uses, and its traffic. */
#include <fcntl.h>
#include <string.h>

#include "fs/sources/totals.h"
#include "profilefs/base/keep.h"
#include "profilefs/probes/net.h"

/* A runtime's first process joins the cgroup before it leaves the host's namespace. */
#define SETTLED_NS (2 * NS_PER_SECOND)

#define NODE_LINKS_MAX 8192
#define CONTAINER_LINKS_MAX 1024

#define WATCH_NAME "link_watch"

static const struct totals_kind traffic_totals = {
    .region_name = "traffic_totals",
    .container_parts = 64,
    .count = LINK_COUNTS,
    .figures = {FIGURE_NET_RX_BYTES, FIGURE_NET_TX_BYTES, FIGURE_NET_RX_PACKETS,
                FIGURE_NET_TX_PACKETS, FIGURE_NET_RX_DROPS, FIGURE_NET_TX_DROPS},
};

struct networks {
    struct totals traffic;
    struct net_reader *reader;
    uint32_t next_refreshed;
    int watch; /* of the node's links; one in a container's namespace would keep that alive */
    uint64_t host_inodes[2]; /* process 1's namespace, and that of process_on_host; or 0 */

    pthread_mutex_t lock;
    _Atomic uint64_t settled_generation; /* at which every running container's was settled */
    _Atomic uint64_t searched_ns;        /* when the latest search for the others began */
    struct network {
        uint64_t serial; /* of the container; 0 if nothing is known */
        uint64_t inode;
        pid_t member;
        bool settled; /* the container was old enough for this to be final */
        bool host;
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
    *network =
        (struct network){container->serial, inode, oldest.pid, settled,
                         inode == networks->host_inodes[0] || inode == networks->host_inodes[1]};
    LOCKED(&networks->lock);
    networks->of[container->slot] = *network;
    return 0;
}

/* Learns the namespace of each running container that has no settled one, once in a batch. */
static void find_unsettled(struct networks *networks, struct model *model, uint64_t batch_ns)
{
    uint64_t generation = containers_generation(model), began_ns = boot_ns();
    if (networks->settled_generation == generation ||
        (batch_ns && networks->searched_ns >= batch_ns))
        return;
    bool complete = true;
    struct container other;
    for (uint32_t slot = 0; container_next(model, slot, &other) == 0; slot = other.slot + 1) {
        struct network network = known_network(networks, &other);
        if (other.running && !network.settled && find_network(networks, &other, &network) == 0)
            complete &= network.settled;
    }
    networks->settled_generation = complete ? generation : 0;
    networks->searched_ns = began_ns;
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

static bool is_shared(struct networks *networks, const struct target *target, uint64_t inode)
{
    struct model *model = target->model;
    const struct container *container = target->container;
    find_unsettled(networks, model, target->batch_ns);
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

/* Until it has settled, a namespace that it has from its runtime may be one that it will leave. */
static bool may_be_passing_through(const struct network *network)
{
    struct process_stat stat;
    uint64_t inode;
    return !network->settled &&
           (process_read_stat(network->member, 0, &stat) < 0 ||
            (process_namespace(stat.parent, "net", &inode) == 0 && inode == network->inode));
}

static int read_links(const struct target *target, void *context, part_list *parts)
{
    static const enum part_event events[] = {
        [LINK_LISTED] = PART_READ, [LINK_CHANGED] = PART_CAME, [LINK_REMOVED] = PART_WENT};
    const struct networks *networks = model_state(target->model, &network_module);
    const struct network *network = context;
    CLEANUP(list_free) traffic_list links = {0};
    struct net_subject subject = {NODE_SLOT,      TENANT_ROOT,     network->member,
                                  network->inode, networks->watch, NODE_LINKS_MAX};
    if (target->kind != SUBJECT_NODE) {
        subject.number = target->container->slot;
        subject.tenant = target->container->tenant;
        subject.watch = -1;
        subject.most = CONTAINER_LINKS_MAX;
    }
    int result = net_read_links(networks->reader, &subject, &links);
    for (size_t i = 0; result == 0 && i < links.count; i++) {
        const struct link_traffic *link = &links.items[i];
        struct part part = {link->key, {0}, link->outermost, true, events[link->event]};
        memcpy(part.counts, link->counts, sizeof(link->counts));
        result = LIST_APPEND(parts, part);
    }
    return result;
}

static void fill_node(struct networks *networks, const struct target *target,
                      struct profile *profile)
{
    struct network host = {.member = process_on_host()};
    if (process_namespace(host.member, "net", &host.inode) == 0 &&
        totals_read(&networks->traffic, target, read_links, &host, &profile->figures) == 0)
        profile_set_text(profile, TEXT_NET_SCOPE, "host");
}

static void fill(const struct target *target, source_set sources, struct profile *profile)
{
    (void)sources;
    struct networks *networks = model_state(target->model, &network_module);
    if (target->kind == SUBJECT_NODE)
        fill_node(networks, target, profile);

    const struct container *container = target->container;
    if (target->kind != SUBJECT_CONTAINER || !container->running)
        return;
    struct network network = known_network(networks, container);
    if (!(target->batch_ns && network.settled && network.host) &&
        find_network(networks, container, &network) < 0)
        return;
    if (network.host) {
        profile_set_text(profile, TEXT_NET_SCOPE, "host");
        return;
    }
    if (!may_be_passing_through(&network))
        totals_read(&networks->traffic, target, read_links, &network, &profile->figures);
    profile_set_text(profile, TEXT_NET_SCOPE,
                     is_shared(networks, target, network.inode) ? "shared" : "own");
}

static void refresh(const struct target *target, struct profile *profile)
{
    struct networks *networks = model_state(target->model, &network_module);
    if (target->kind == SUBJECT_NODE) {
        fill_node(networks, target, profile);
        return;
    }
    struct network network = known_network(networks, target->container);
    if (network.settled && network.host)
        return;
    if (find_network(networks, target->container, &network) == 0 && !network.host &&
        !may_be_passing_through(&network))
        totals_read(&networks->traffic, target, read_links, &network, &profile->figures);
}

static void end_window(struct model *model, const struct change *change)
{
    (void)change;
    struct networks *networks = model_state(model, &network_module);
    totals_refresh(model, refresh, &networks->next_refreshed);
}

static int start(struct model *model, struct error *error)
{
    struct networks *networks = model_state(model, &network_module);
    int result = totals_open(&networks->traffic, &traffic_totals, error);
    if (result < 0)
        return result;
    if (!(networks->reader = net_reader_new(NODE_SLOT + 1)))
        return error_set(error, -ENOMEM, "out of memory");

    (void)process_namespace(1, "net", &networks->host_inodes[0]);
    (void)process_namespace(process_on_host(), "net", &networks->host_inodes[1]);

    /* It is kept, so that it also hears what happens between two workers. */
    int kept = keep_get(WATCH_NAME);
    networks->watch = kept >= 0 ? fcntl(kept, F_DUPFD_CLOEXEC, 0) : net_watch(process_on_host());
    if (kept < 0 && networks->watch >= 0)
        keep_put(WATCH_NAME, networks->watch);

    /* Links that are not known by their first event would be taken for new arrivals. */
    CLEANUP(profile_free) struct profile profile;
    profile_init(&profile, SUBJECT_NODE);
    fill_node(networks, &(struct target){.model = model, .kind = SUBJECT_NODE}, &profile);
    return 0;
}

static void stop(struct model *model)
{
    struct networks *networks = model_state(model, &network_module);
    close_fd(&networks->watch);
    net_reader_free(networks->reader);
}

const struct module network_module = {
    .state_size = sizeof(struct networks),
    .start = start,
    .stop = stop,
    .sources = SOURCE_LIST(SOURCE_NET),
    .fill = fill,
    .on[CHANGE_STARTED] = forget,
    .on[CHANGE_REMOVED] = forget,
    .on[CHANGE_WINDOW_ENDED] = end_window,
};
