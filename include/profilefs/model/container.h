/* The listed containers, as modules see them: by copy, so with no locks to hold. */
#pragma once

#include "profilefs/base/tenant.h"
#include "profilefs/model/model.h"
#include "profilefs/probes/cgroup.h"
#include "profilefs/probes/runtimes.h"

#define CONTAINER_SLOTS 16384
#define NODE_SLOT CONTAINER_SLOTS /* for a module that keeps the node beside the containers */
#define NODE_SERIAL 1
#define NO_SLOT UINT32_MAX

/* What a cgroup's totals were when its latest run began. See run_totals.h. */
enum run_base {
    BASE_ZERO,
    BASE_UNKNOWN,
    BASE_FIRST_MARK,
    BASE_SECOND_MARK,
};

/* One cgroup path, from when it is listed until it is removed. A new worker sees the same. */
struct container {
    uint32_t slot;        /* below CONTAINER_SLOTS, and reused; modules index their state by it */
    uint32_t parent_slot; /* the listed container that it lies in, or NO_SLOT */
    uint64_t serial;      /* 1 to 2^62; never reused while the mount lasts, upgrades included */
    uint64_t instance;    /* with the boot ID, tells this cgroup from others at its path */

    char name[NAME_SIZE]; /* changes if its runtime names it late, or a stronger claim comes */
    char id[RUNTIME_ID_SIZE];
    char job[NAME_SIZE];
    enum runtime runtime;
    uid_t owner;        /* the first user but root to own a cgroup on its path, or 0 */
    tenant_id tenant;   /* root's outermost container round it, else its user, else itself; fixed */
    bool named_by_root; /* root alone could have made its cgroup and given it its name */
    bool batch;
    bool running;       /* it holds a process */
    bool found_running; /* this run began before the mount did */
    enum run_base base; /* of the run in progress, or else of the next */

    uint64_t since_ns;    /* when its traced totals began, on the boot clock */
    uint64_t started_ns;  /* when its latest run began */
    uint64_t ended_ns;    /* when that run ended, or 0 */
    uint64_t recorded_ns; /* its runtime's own record of that start, or 0 */
    uint64_t shown_ns;    /* the uptime that a reader may have seen before that record came */
    uint64_t idle_cpu_us; /* its CPU time when it was last seen empty */
    struct cgroup cgroup; /* last, as the registry cuts off the unused room for its path */
};

const struct hierarchies *model_hierarchies(struct model *model);

/* Whose room in the store it takes: a user's, root's, or that of root's container round it. */
uid_t container_payer(const struct container *container);

static inline double age_ms(uint64_t start_ns, uint64_t at_ns)
{
    uint64_t whole_ms = at_ns > start_ns ? (at_ns - start_ns) / NS_PER_MS : 0;
    return (double)whole_ms;
}

/* The age of its latest run at a time on the boot clock. */
double container_uptime_ms(const struct container *container, uint64_t at_ns);

/* Each gives -ENOENT for none. */
int container_by_slot(struct model *model, uint32_t slot, struct container *container);
int container_by_name(struct model *model, const char *name, struct container *container);

/* Gives -ESTALE instead if the mark is from before an upgrade. */
int container_by_mark(struct model *model, const struct container_mark *mark,
                      struct container *container);

/* The first listed container at or after `slot`. */
int container_next(struct model *model, uint32_t slot, struct container *container);

#define CONTAINER_DEPTH_MAX 16

/* The listed containers that hold a thread; the first is the one that it belongs to. */
struct holders {
    unsigned count;
    uint32_t slots[CONTAINER_DEPTH_MAX];
    uint64_t serials[CONTAINER_DEPTH_MAX];
};

/*
 * `ids[i]` is a cgroup's ID (its directory's inode) in hierarchy i, or 0. Cgroups that were
 * removed in the last few seconds still count towards their ancestors, as do those that a
 * tenant's budget left out. An ID that is outside --cgroup-root, or too new, adds none. The answer
 * gains no container until containers_generation changes.
 */
void containers_holding(struct model *model, const uint64_t ids[HIERARCHY_MAX],
                        struct holders *holders);
uint64_t containers_generation(struct model *model);

/* Whether its tenant has lately had more than its share of time. Others should not wait for it. */
bool container_is_slowed(struct model *model, const struct container *container);

/* Rises whenever it may have been frozen, but not for what other tenants do. */
uint64_t container_freezer_changes(struct model *model, const struct container *container);
uint64_t containers_freezer_changes(struct model *model); /* the same for any of them */

/* Says that a container may have lost its last process, which cgroup v1 does not announce. */
void container_recheck(struct model *model, uint32_t slot);

/* A user's own runtime could claim any pod's name. */
static inline bool container_is_in_pod(const struct container *container)
{
    return container->runtime == RUNTIME_KUBERNETES && !container->owner;
}
