/* Names, and who keeps one that two containers want. */
#include "fs/model/discovery/naming.h"

#include "profilefs/base/cost.h"
#include "profilefs/base/names.h"
#include "profilefs/probes/pod_names.h"

/* A runtime writes its files around a start; later they change only with a rename. */
#define FIRST_DESCRIBE_GAP_NS (50 * NS_PER_MS)
#define LONGEST_DESCRIBE_GAP_NS (60 * NS_PER_SECOND)
#define RETRY_NS (20 * NS_PER_MS)
#define SLOW_NAMING_NS NS_PER_MS
#define NEVER_NS UINT64_MAX

/* Readers may have every name checked, but not for more than this share of the time. */
#define FULL_PASS_GAP_NS (200 * NS_PER_MS)
#define FULL_PASS_SHARE 20

/* A start that the runtime recorded more than this before we saw it is that of the run before. */
#define RECORD_SLACK_NS (50 * NS_PER_MS)

/* One recorded more than this after it means that the container was created first, then started. */
#define SLOWEST_START_NS (5 * NS_PER_SECOND)

enum rank {
    RANK_NO_RUNTIME = 1 << 0,
    RANK_NESTED = 1 << 1,
    RANK_NOT_ROOT = 1 << 2,
};

static bool has_runtime(const struct container *container)
{
    return container->runtime != RUNTIME_NONE && container->runtime != RUNTIME_PROFILEFS_RUN;
}

/* Another container that is listed under this one's name, or NULL. */
static const struct container *name_holder(const struct discovery *discovery,
                                           const struct container *container)
{
    const struct container *holder = registry_named(&discovery->registry, container->name);
    return holder && holder->slot != container->slot ? holder : NULL;
}

static void take_clash_name(const struct discovery *discovery, struct container *container)
{
    const char *wanted = discovery->tracked[container->slot].wanted;
    unsigned attempt = 0;
    do
        name_after_clash(wanted, container->cgroup.path, attempt++, container->name);
    while (name_holder(discovery, container));
}

static void publish(struct discovery *discovery, const struct container *container,
                    const char *old_name)
{
    struct change renamed = {.kind = CHANGE_RENAMED, .container = container, .old_name = old_name};
    registry_put(&discovery->registry, container);
    if (strcmp(container->name, old_name) != 0)
        model_announce(discovery->model, &renamed);
}

static void claim_name(struct discovery *discovery, struct container *container)
{
    const struct tracked *state = &discovery->tracked[container->slot];

    /* One that has lost a clash keeps the name that it got for that. */
    char clash_name[NAME_SIZE];
    name_after_clash(state->wanted, container->cgroup.path, 0, clash_name);
    if (strcmp(container->name, clash_name) == 0 && !name_holder(discovery, container))
        return;

    struct container holder;
    TEXT_COPY(container->name, state->wanted);
    if (container_copy(&holder, name_holder(discovery, container)) < 0)
        return;
    const struct tracked *held = &discovery->tracked[holder.slot];
    if (state->rank == held->rank && state->has_metadata && holder.runtime == container->runtime &&
        holder.owner == container->owner && holder.ended_ns) {
        discovery->naming.unlist(discovery, held->node); /* left over from before a re-creation */
    } else if (state->rank < held->rank) {
        take_clash_name(discovery, &holder);
        publish(discovery, &holder, state->wanted);
    }
    if (name_holder(discovery, container))
        take_clash_name(discovery, container);
}

static uint64_t recorded_start_ns(const struct container *container, double unix_seconds)
{
    uint64_t now = boot_ns();
    double age_ns = (unix_seconds_at(now) - unix_seconds) * 1e9;
    if (unix_seconds <= 0 || age_ns < 0 || age_ns > (double)now)
        return 0;
    uint64_t recorded = now - (uint64_t)age_ns;
    return !container->running || recorded + RECORD_SLACK_NS > container->started_ns ? recorded : 0;
}

/* A user may call a run anything, such as another's ID or NAME@UID. */
static bool may_pass_for_another(const struct container *container, const char *name)
{
    return container->runtime == RUNTIME_PROFILEFS_RUN &&
           (strchr(name, '@') || strspn(name, "0123456789abcdef") >= SHORT_ID_LENGTH);
}

bool naming_is_trusted(const struct settings *settings, const struct container *container)
{
    LIST_EACH(name, &settings->trusted) {
        if (strcmp(*name, container->name) == 0 || (container->runtime == RUNTIME_KUBERNETES &&
                                                    pod_pattern_matches(*name, container->name)))
            return container->named_by_root;
    }
    return false;
}

/* The container whose root could have made up a Slurm job's ID, or NULL. A user's has its @UID. */
static const struct tree_node *foreign_slurm(const struct discovery *discovery,
                                             const struct container *container)
{
    const struct tree_node *outer =
        tree_outermost(discovery->tracked[container->slot].node->parent);
    if (container->runtime != RUNTIME_SLURM || !outer || tree_owner(outer))
        return NULL;
    const struct container *listed = registry_at(&discovery->registry, outer->slot);
    return listed && naming_is_trusted(model_settings(discovery->model), listed) ? NULL : outer;
}

static void qualify(char name[NAME_SIZE], const char *path)
{
    char plain[NAME_SIZE];
    TEXT_COPY(plain, name);
    name_after_clash(plain, path, 0, name);
}

static void choose_names(struct discovery *discovery, struct container *container,
                         const struct runtime_identity *identity, bool nested)
{
    char *wanted = discovery->tracked[container->slot].wanted;
    char owner[16] = "", path[PATH_MAX];
    if (container->owner)
        snprintf(owner, sizeof(owner), "@%u", (unsigned)container->owner);
    name_from_text(identity->job, *identity->job ? owner : "", container->job);

    TEXT_COPY(path, container->cgroup.path + discovery->tree.watched_root_length + 1);
    for (char *slash = path; (slash = strchr(slash, '/'));)
        *slash = '-';
    const char *text =
        container->runtime == RUNTIME_NONE || !*identity->name ? path : identity->name;
    bool marked = has_runtime(container) || may_pass_for_another(container, text);
    name_from_text(text, marked ? owner : "", wanted);

    /* Each system container has the host's services' names, and must not share their history. */
    if (nested && container->runtime == RUNTIME_SYSTEMD)
        qualify(wanted, container->cgroup.path);

    const struct tree_node *outer = foreign_slurm(discovery, container);
    if (outer) {
        qualify(wanted, outer->path);
        qualify(container->job, outer->path);
    }
}

static void take_identity(struct discovery *discovery, struct container *container,
                          const struct runtime_identity *identity, bool complete)
{
    struct tracked *state = &discovery->tracked[container->slot];
    container->runtime = identity->runtime;
    if (identity->settled)
        state->describe_ns = NEVER_NS;
    bool nested = tree_is_nested(state->node);
    state->rank = (container->owner ? RANK_NOT_ROOT : 0) | (nested ? RANK_NESTED : 0) |
                  (has_runtime(container) ? 0 : RANK_NO_RUNTIME);
    state->named = complete || !*identity->id;
    container->named_by_root = !container->owner && !nested && complete && identity->root_metadata;
    container->batch = identity->batch;
    TEXT_COPY(container->id, identity->id);

    /* Taken once, and for a new run only, so that a step in the wall clock cannot move it. */
    bool new_run = container->running ? !container->found_running : !container->started_ns;
    if (!container->recorded_ns && new_run) {
        container->recorded_ns = recorded_start_ns(container, identity->started);
        bool moves_little = container->recorded_ns < container->started_ns + SLOWEST_START_NS;
        container->shown_ns =
            container->running && moves_little ? boot_ns() - container->started_ns : 0;
    }
    choose_names(discovery, container, identity, nested);
}

static void schedule(struct discovery *discovery, struct tracked *state, uint64_t gap_ns)
{
    state->describe_gap_ns = gap_ns < LONGEST_DESCRIBE_GAP_NS ? gap_ns : LONGEST_DESCRIBE_GAP_NS;
    state->describe_ns = boot_ns() + state->describe_gap_ns;
    if (state->describe_ns < discovery->naming.next_due_ns)
        discovery->naming.next_due_ns = state->describe_ns;
}

static int describe_roots(struct discovery *discovery, const struct container *container,
                          pid_t member, struct runtime_identity *identity)
{
    const struct settings *settings = model_settings(discovery->model);
    if (identity->runtime == RUNTIME_NONE)
        return runtime_describe_plain(settings, container->cgroup.path, identity);
    return runtime_describe(settings, &discovery->naming.cache, 0, member, identity);
}

void naming_add(struct discovery *discovery, struct container *container)
{
    struct tracked *state = &discovery->tracked[container->slot];
    struct runtime_identity identity;
    runtime_recognise(container->cgroup.path, &identity);
    state->has_metadata = identity.needs_metadata;

    bool complete = !state->has_metadata;
    if (!complete && !container->owner) {
        struct occupant member = {0};
        cgroup_oldest_process(&container->cgroup, &member, NULL);
        complete = describe_roots(discovery, container, member.pid, &identity) == 0;
    } else if (identity.runtime == RUNTIME_NONE && !container->owner) {
        /* containerd records a container before it makes the cgroup, so one look is enough. */
        state->has_metadata = describe_roots(discovery, container, 0, &identity) != -EAGAIN;
    }
    if (state->has_metadata)
        schedule(discovery, state, container->owner ? 0 : FIRST_DESCRIBE_GAP_NS);

    /* What an earlier worker or mount knew stands until the runtime's files can be read. */
    struct container known = *container;
    take_identity(discovery, container, &identity, complete);
    if (!complete && *known.name && strcmp(known.name, state->wanted) != 0) {
        TEXT_COPY(state->wanted, known.name);
        state->named = true;
        container->batch |= known.batch;
        container->named_by_root = known.named_by_root;
        if (*known.job)
            TEXT_COPY(container->job, known.job);
    }
    claim_name(discovery, container);
}

void naming_started(struct discovery *discovery, const struct container *container)
{
    struct tracked *state = &discovery->tracked[container->slot];
    if (state->has_metadata && !container->found_running)
        schedule(discovery, state, state->named ? FIRST_DESCRIBE_GAP_NS : 0);
}

void naming_released(struct discovery *discovery, const struct container *holder, const char *name)
{
    const struct registry *registry = &discovery->registry;
    if (!runtime_confines(holder->runtime) || registry_named(registry, name))
        return;
    for (uint32_t slot = 0; slot < registry->slots_used; slot++) {
        const struct tracked *state = &discovery->tracked[slot];
        struct container next;
        if (!state->has_metadata || strcmp(state->wanted, name) != 0 ||
            container_copy(&next, registry_at(registry, slot)) < 0 ||
            next.runtime != holder->runtime || next.owner != holder->owner ||
            next.named_by_root != holder->named_by_root)
            continue;
        char old_name[NAME_SIZE];
        TEXT_COPY(old_name, next.name);
        TEXT_COPY(next.name, name);
        publish(discovery, &next, old_name);
        return;
    }
}

static void apply(struct discovery *discovery, const struct description *description)
{
    struct container container;
    if (container_copy(&container, registry_at(&discovery->registry, description->slot)) < 0 ||
        container.serial != description->serial)
        return;
    struct tracked *state = &discovery->tracked[container.slot];
    state->describing = false;
    schedule(discovery, state, state->describe_gap_ns * 2 ?: FIRST_DESCRIBE_GAP_NS);
    if (description->result < 0)
        return;

    char old_name[NAME_SIZE], old_wanted[NAME_SIZE];
    TEXT_COPY(old_name, container.name);
    TEXT_COPY(old_wanted, state->wanted);
    take_identity(discovery, &container, &description->identity, true);
    if (strcmp(state->wanted, old_wanted) != 0)
        claim_name(discovery, &container);
    publish(discovery, &container, old_name);
    naming_released(discovery, &container, old_name);
}

static void describe(struct discovery *discovery, const struct container *container)
{
    struct tracked *state = &discovery->tracked[container->slot];
    if (!state->named && container->running && !occupant_is_alive(&state->oldest))
        cgroup_oldest_process(&container->cgroup, &state->oldest, NULL);

    struct description description = {
        .slot = container->slot,
        .serial = container->serial,
        .owner = container->owner,
        .tenant = container->tenant,
        .member = state->oldest.pid,
    };
    runtime_recognise(container->cgroup.path, &description.identity);
    if (container->owner) {
        state->describing = describer_ask(&discovery->describer, &description) == 0;
        return;
    }
    description.result =
        describe_roots(discovery, container, description.member, &description.identity);
    apply(discovery, &description);
}

/* A slow tenant still has a little time for names in each round. */
static void describe_in_turn(struct discovery *discovery, uint32_t slot)
{
    struct tenancies *all = &discovery->tree.tenancies;
    struct tracked *state = &discovery->tracked[slot];
    struct tenancy *tenancy = state->node->tenancy;
    bool is_spent = tenancy->round == all->round && tenancy->round_cost_ns > SLOW_NAMING_NS;
    if (tenancy_is_overdrawn(tenancy) || (is_spent && !tenancy_round_left_ns(all, tenancy))) {
        state->describe_ns = MIN(state->describe_ns, boot_ns());
        discovery->naming.next_due_ns = MIN(discovery->naming.next_due_ns, boot_ns() + RETRY_NS);
        return;
    }
    uint64_t began_ns = cost_so_far_ns();
    describe(discovery, registry_at(&discovery->registry, slot));
    tenancy_charge(all, tenancy, cost_so_far_ns() - began_ns);
}

uint64_t naming_refresh(struct discovery *discovery, bool urgent)
{
    for (struct description *done; (done = describer_take(&discovery->describer)); free(done))
        apply(discovery, done);

    uint64_t now = boot_ns(), *next_due_ns = &discovery->naming.next_due_ns;
    if (!urgent && now < *next_due_ns)
        return *next_due_ns;
    bool full_pass = urgent && now >= discovery->naming.next_full_pass_ns;

    *next_due_ns = NEVER_NS;
    for (uint32_t slot = 0; slot < discovery->registry.slots_used; slot++) {
        const struct tracked *state = &discovery->tracked[slot];
        if (!state->has_metadata || state->describing || state->describe_ns == NEVER_NS)
            continue;
        bool awaited = urgent && !state->named && state->describe_gap_ns < LONGEST_DESCRIBE_GAP_NS;
        /* Those that are nearly due come along, to save wake-ups. */
        if (full_pass || awaited || state->describe_ns <= now + state->describe_gap_ns / 4)
            describe_in_turn(discovery, slot);
        else if (state->describe_ns < *next_due_ns)
            *next_due_ns = state->describe_ns;
    }
    if (full_pass)
        discovery->naming.next_full_pass_ns =
            now + FULL_PASS_GAP_NS + (boot_ns() - now) * FULL_PASS_SHARE;
    return *next_due_ns;
}
