/*
 * The module that finds out what each member of a job was given. Slurm sets a job's cgroups up step
 * by step and takes them apart before its end is seen, so a thread looks often while it is young.
 */
#include "profilefs/sources/allocation.h"

#include <string.h>
#include <sys/param.h>

#include "profilefs/base/cost.h"
#include "profilefs/base/waker.h"
#include "profilefs/probes/guard.h"
#include "profilefs/sources/run_memory.h"
#include "profilefs/sources/scheduling.h"

#define SHORTEST_GAP_NS (4 * NS_PER_MS)
#define LONGEST_GAP_NS (10 * NS_PER_SECOND)
#define SET_UP_NS (5 * NS_PER_SECOND) /* by when Slurm has confined a job, if it is going to */
#define GAPS_IN_AGE 8
#define LOOKING_SHARE 4 /* the thread rests for this many times as long as it has worked */

struct member {
    uint64_t serial; /* stored last */
    uint64_t started_ns;
    uint64_t look_ns; /* when it is next to be looked at, or 0 */
    double uid, cpu_count, cpus_online, quota, memory_limit, peak_bytes;
    char cpus_allowed[64]; /* or "" if that is longer */
    struct slurm_claim claim;
    bool has_script, may_have_launched;
    bool set_up;       /* its limits were read after its runtime had set them */
    bool limits_fresh; /* and have not been changed since */
};

struct allocations {
    struct member *members; /* by slot */
    struct model *model;
    struct topology_cache topology;
    struct waker waker;
    pthread_t thread;

    pthread_mutex_t lock; /* for the members, and these: */
    bool has_thread;
    uint32_t slots_used;
};
extern const struct module allocation_module;

static struct allocations *state_of(struct model *model)
{
    return model_state(model, &allocation_module);
}

/* With the lock held. NULL unless it is that very run. */
static struct member *member_of(struct allocations *state, const struct container *container)
{
    struct member *member = &state->members[container->slot];
    return member->serial == container->serial && member->started_ns == container->started_ns
               ? member
               : NULL;
}

/* A limit that Slurm has yet to set, or has removed, reads higher. Others' may be raised. */
static double settle(const struct container *container, double known, double read)
{
    return container->runtime == RUNTIME_SLURM || isnan(read) ? fmin(known, read) : read;
}

static void read_limits(struct allocations *state, const struct container *container)
{
    CLEANUP(profile_free) struct profile now;
    profile_init(&now, SUBJECT_CONTAINER);
    if (node_read_processor(&state->topology, &now) == 0)
        cgroup_read_processor(&container->cgroup, &now);
    /* Last, as it tells whether the cgroup was still there. */
    bool present = cgroup_read_memory(&container->cgroup, &now.figures) == 0;
    bool has_cpu_cgroup = !isnan(cgroup_read_own_quota(&container->cgroup).periods);
    run_memory_find(state->model, container);

    const double *figures = now.figures.of;
    LOCKED(&state->lock);
    struct member *member = member_of(state, container);
    if (member && isfinite(member->quota)) /* on v1 its hierarchies go one by one */
        present &= has_cpu_cgroup;
    if (!member || (!present && container->runtime != RUNTIME_SLURM && !isnan(member->quota)))
        return;
    member->cpu_count = settle(container, member->cpu_count, figures[FIGURE_CPU_COUNT]);
    const char *allowed = now.texts[TEXT_CPUS_ALLOWED];
    if (allowed && member->cpu_count == figures[FIGURE_CPU_COUNT])
        TEXT_COPY(member->cpus_allowed,
                  strlen(allowed) < sizeof(member->cpus_allowed) ? allowed : "");
    member->set_up |= container->runtime != RUNTIME_SLURM ||
                      member->cpu_count < figures[FIGURE_CPUS_ONLINE] ||
                      boot_ns() > container->started_ns + SET_UP_NS;
    member->cpus_online = figures[FIGURE_CPUS_ONLINE];
    member->quota = settle(container, member->quota, figures[FIGURE_OWN_CPU_LIMIT]);
    member->memory_limit =
        settle(container, member->memory_limit, figures[FIGURE_MEMORY_OWN_LIMIT_BYTES]);
}

static void look_at(struct allocations *state, const struct container *container)
{
    struct slurm_job job = {NO_SLURM_CLAIM, UNMEASURED, false};
    bool done = container->runtime != RUNTIME_SLURM ||
                slurm_read_job(&container->cgroup, (double)strtoull(container->job, NULL, 10),
                               container->tenant, &job) == 0;
    /* Afterwards, since Slurm has set them all once a process of the job's own runs. */
    read_limits(state, container);

    LOCKED(&state->lock);
    struct member *member = member_of(state, container);
    if (!member)
        return;
    member->claim = job.claim;
    member->set_up |= done;
    member->has_script |= job.has_script;
    member->uid = isnan(member->uid) ? job.uid : member->uid;
    uint64_t now_ns = boot_ns(), gap_ns = (now_ns - MIN(now_ns, member->started_ns)) / GAPS_IN_AGE;
    bool ended = !member->look_ns; /* meanwhile */
    member->look_ns =
        done || ended ? 0 : now_ns + MIN(MAX(gap_ns, SHORTEST_GAP_NS), LONGEST_GAP_NS);
}

/* The slot whose look is due first, or NO_SLOT. */
static uint32_t next_look(struct allocations *state, uint64_t *at_ns)
{
    LOCKED(&state->lock);
    uint32_t next = NO_SLOT;
    for (uint32_t slot = 0; slot < state->slots_used; slot++) {
        uint64_t look_ns = state->members[slot].look_ns;
        if (look_ns && (next == NO_SLOT || look_ns < *at_ns)) {
            next = slot;
            *at_ns = look_ns;
        }
    }
    return next;
}

/* False if it no longer runs. It is put off for now, as one that has just begun may be unlisted. */
static bool find_looked_for(struct allocations *state, uint32_t slot, struct container *container)
{
    bool listed = container_by_slot(state->model, slot, container) == 0;
    LOCKED(&state->lock);
    if (state->members[slot].look_ns)
        state->members[slot].look_ns = boot_ns() + SHORTEST_GAP_NS;
    return listed && container->running && member_of(state, container);
}

static void *look(void *context)
{
    pthread_setname_np(pthread_self(), "allocations");
    guard_this_thread();
    struct allocations *state = context;
    for (uint64_t wait_ns = 0; waker_wait(&state->waker, wait_ns);) {
        uint64_t at_ns = 0, began_ns = boot_ns();
        uint32_t slot = next_look(state, &at_ns);
        wait_ns = slot == NO_SLOT ? 3600 * NS_PER_SECOND : at_ns - MIN(at_ns, began_ns);
        struct container container;
        if (wait_ns || !find_looked_for(state, slot, &container))
            continue;
        uint64_t cost_ns = cost_so_far_ns();
        look_at(state, &container);
        waker_sleep(&state->waker, (cost_so_far_ns() - cost_ns) * LOOKING_SHARE);
    }
    return NULL;
}

static double user_of(const struct container *container)
{
    return container->owner || container->runtime != RUNTIME_SLURM
               ? container->owner
               : slurm_user_of_path(container->cgroup.path);
}

static void on_running(struct model *model, const struct change *change)
{
    struct allocations *state = state_of(model);
    const struct container *container = change->container;
    if (!*container->job || !container->running)
        return;
    LOCKED(&state->lock);
    struct member *member = &state->members[container->slot];
    if (!member_of(state, container)) {
        *member = (struct member){.started_ns = container->started_ns,
                                  .look_ns = boot_ns(),
                                  .uid = user_of(container),
                                  .cpu_count = UNMEASURED,
                                  .cpus_online = UNMEASURED,
                                  .quota = UNMEASURED,
                                  .memory_limit = UNMEASURED,
                                  .peak_bytes = UNMEASURED,
                                  .claim = NO_SLURM_CLAIM,
                                  .may_have_launched = container->found_running};
        __atomic_store_n(&member->serial, container->serial, __ATOMIC_RELEASE);
    }
    state->slots_used = MAX(state->slots_used, container->slot + 1);
    if (!state->has_thread && !waker_is_stopped(&state->waker))
        state->has_thread = pthread_create(&state->thread, NULL, look, state) == 0;
    waker_wake(&state->waker);
}

/* A step may start long after its job, and its limits are the first sign. */
static void on_adjusted(struct model *model, const struct change *change)
{
    struct allocations *state = state_of(model);
    if (!*change->container->job)
        return;
    LOCKED(&state->lock);
    struct member *member = member_of(state, change->container);
    if (!member)
        return;
    member->limits_fresh = false;
    if (member->look_ns) {
        member->look_ns = boot_ns();
        waker_wake(&state->waker);
    }
}

static void on_ended(struct model *model, const struct change *change)
{
    struct allocations *state = state_of(model);
    LOCKED(&state->lock);
    if (*change->container->job || change->container->slot < state->slots_used)
        state->members[change->container->slot].look_ns = 0;
}

/* MPI's own launchers, and the like of pdsh, go through these. */
static bool reaches_other_nodes(const char *command)
{
    return slice_lists(slice_of("srun,ssh,rsh"), command);
}

static void on_process_ended(struct model *model, const struct change *change)
{
    struct allocations *state = state_of(model);
    const struct process_record *process = change->process;
    LOCKED(&state->lock);
    for (unsigned i = 0; i < change->holders->count; i++) {
        uint32_t slot = change->holders->slots[i];
        struct member *member = &state->members[slot];
        if (slot >= state->slots_used || member->serial != change->holders->serials[i])
            continue;
        member->may_have_launched |= reaches_other_nodes(process->command);
        /* Root's may be Slurm's own. */
        if (isnan(member->uid) && process->uid)
            member->uid = process->uid;
    }
}

static struct allocation describe(const struct container *container, const struct member *member)
{
    struct allocation own = {member->uid,
                             member->quota,
                             member->memory_limit,
                             member->peak_bytes,
                             member->claim,
                             member->has_script,
                             member->has_script && !member->may_have_launched};
    if (container->runtime == RUNTIME_SLURM) {
        /* Slurm may be set to confine nothing, so only the job can tell if it has a whole node. */
        bool goes_by_set =
            member->cpu_count < member->cpus_online || member->cpu_count < member->claim.node_cpus;
        own.cpus = goes_by_set ? member->cpu_count : member->claim.node_cpus;
        own.cpus = member->set_up ? own.cpus : UNMEASURED;
        if (!isfinite(own.memory_bytes))
            own.memory_bytes = member->claim.node_memory_bytes;
    } else if (isfinite(own.cpus)) {
        own.cpus = fmin(own.cpus, member->cpu_count);
    }
    own.cpus = isfinite(own.cpus) ? own.cpus : UNMEASURED;
    own.memory_bytes = isfinite(own.memory_bytes) ? own.memory_bytes : UNMEASURED;
    return own;
}

struct allocation allocation_of(struct model *model, const struct container *container)
{
    struct allocations *state = state_of(model);
    LOCKED(&state->lock);
    const struct member *member = member_of(state, container);
    return member ? describe(container, member)
                  : (struct allocation){user_of(container), UNMEASURED, UNMEASURED, UNMEASURED,
                                        .claim = NO_SLURM_CLAIM};
}

static bool may_be_launching(struct model *model, const struct container *container)
{
    CLEANUP(list_free) process_records live = {0};
    if (scheduling_live_processes(model, container, &live) < 0 ||
        scheduling_check_exits(model, container, container->started_ns) < 0)
        return true;
    LIST_EACH(process, &live) {
        if (reaches_other_nodes(process->command))
            return true;
    }
    return false;
}

/* They count as fresh from now on, so that a change during the reading is not lost. */
static bool take_stale_limits(struct allocations *state, const struct container *container)
{
    LOCKED(&state->lock);
    struct member *member = member_of(state, container);
    if (!member || member->limits_fresh)
        return false;
    member->limits_fresh = member->set_up;
    return true;
}

static void measure(struct allocations *state, const struct container *container,
                    const struct figures *figures)
{
    if (container->running && take_stale_limits(state, container))
        read_limits(state, container);
    struct allocation before = allocation_of(state->model, container);
    bool launches =
        before.stays_here && before.claim.nodes != 1 && may_be_launching(state->model, container);
    double peak_bytes = run_memory_peak(state->model, container, figures);

    LOCKED(&state->lock);
    struct member *member = member_of(state, container);
    if (member) {
        member->may_have_launched |= launches;
        member->peak_bytes = fmax(member->peak_bytes, peak_bytes);
    }
}

/* Once its cgroups have gone, what is read is of those above them. */
static void restore_limits(struct allocations *state, const struct container *container,
                           source_set sources, struct profile *profile)
{
    double *figures = profile->figures.of;
    LOCKED(&state->lock);
    const struct member *member = member_of(state, container);
    if (!member)
        return;
    if (WANTS(sources, SOURCE_PROCESSOR)) {
        figures[FIGURE_CPU_COUNT] = member->set_up ? member->cpu_count : UNMEASURED;
        figures[FIGURE_OWN_CPU_LIMIT] = member->quota;
        figures[FIGURE_CPU_LIMIT] = fmin(figures[FIGURE_CPU_LIMIT], member->quota);
        profile_set_text(profile, TEXT_CPUS_ALLOWED, member->set_up ? member->cpus_allowed : NULL);
    }
    if (WANTS(sources, SOURCE_MEMORY) && isfinite(member->memory_limit)) {
        figures[FIGURE_MEMORY_OWN_LIMIT_BYTES] = member->memory_limit;
        figures[FIGURE_MEMORY_LIMIT_BYTES] =
            fmin(figures[FIGURE_MEMORY_LIMIT_BYTES], member->memory_limit);
    }
}

static void fill(const struct target *target, source_set sources, struct profile *profile)
{
    const struct container *container = target->container;
    if (target->kind != SUBJECT_CONTAINER || !*container->job)
        return;
    struct allocations *state = state_of(target->model);
    bool wanted = WANTS(sources, SOURCE_EFFICIENCY);
    if (wanted)
        measure(state, container, &profile->figures);
    if (!container->running && container->ended_ns)
        restore_limits(state, container, sources, profile);

    struct allocation own = allocation_of(target->model, container);
    double *figures = profile->figures.of;
    figures[FIGURE_USER] = own.uid;
    if (wanted) {
        figures[FIGURE_HELD_CPUS] = own.cpus;
        figures[FIGURE_MEMORY_REQUESTED] = own.memory_bytes;
        figures[FIGURE_WORKING_SET_PEAK] = own.peak_bytes;
    }
}

static source_set needs(struct model *model, enum subject_kind kind, source_set sources)
{
    (void)model;
    return kind == SUBJECT_CONTAINER && WANTS(sources, SOURCE_EFFICIENCY) ? SOURCES(SOURCE_MEMORY)
                                                                          : NO_SOURCES;
}

static int start(struct model *model, struct error *error)
{
    (void)error;
    state_of(model)->model = model;
    return 0;
}

static bool has_thread(struct allocations *state)
{
    LOCKED(&state->lock);
    return state->has_thread;
}

static void stop_looking(struct model *model, const struct change *change)
{
    (void)change;
    struct allocations *state = state_of(model);
    waker_stop(&state->waker);
    if (has_thread(state))
        pthread_join(state->thread, NULL);
}

const struct module allocation_module = {
    .state_size = sizeof(struct allocations),
    .region_name = "allocations",
    .region_size = CONTAINER_SLOTS * sizeof(struct member),
    .start = start,
    .needs = needs,
    .sources = SOURCE_LIST(SOURCE_INFO, SOURCE_MEMORY, SOURCE_PROCESSOR, SOURCE_EFFICIENCY),
    .fill = fill,
    .on[CHANGE_STARTED] = on_running,
    .on[CHANGE_RENAMED] = on_running,
    .on[CHANGE_ADJUSTED] = on_adjusted,
    .on[CHANGE_ENDED] = on_ended,
    .on[CHANGE_REMOVED] = on_ended,
    .on[CHANGE_PROCESS_ENDED] = on_process_ended,
    .on[CHANGE_STOPPING] = stop_looking,
};
