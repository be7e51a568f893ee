/* Follows a listed container from run to run. */
#include "fs/model/discovery/run.h"

#include <sys/param.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

#include "fs/model/discovery/naming.h"
#include "fs/model/discovery/usage.h"
#include "fs/model/run_totals.h"
#include "profilefs/model/measure.h"

/* A process is charged its last turn, of up to a tick, after its cgroup reads as empty. */
#define EXIT_TAIL_CPU_US 10000

/* For a refill to be a new run: the greatest age of its process, and the least of the old run. */
#define REFILL_AGE_NS NS_PER_SECOND
#define SETTLED_RUN_NS (50 * NS_PER_MS)

/* How long a service may be empty between two of its commands. */
#define LONGEST_PAUSE_NS NS_PER_SECOND

/* About what the other threads spend on recording a run. */
#define RECORDING_NS (2 * NS_PER_MS)

/* The end of a run, as it will be reported unless the run goes on. */
struct pause {
    uint64_t began_ns;
    struct profile last;
};

/* The first process of a run that began before the end of the last was noticed. */
struct refill {
    pid_t pid;
    uint64_t joined_ns;
};

/* False if the file is empty or missing. */
static bool read_start(const struct tree *tree, const struct tree_node *node, unsigned hierarchy,
                       const char *file, char *text, size_t size)
{
    CLEANUP(close_fd)
    int fd = node->directories[hierarchy] ? tree_open(tree, node, hierarchy, file) : -1;
    ssize_t length = fd < 0 ? -1 : read(fd, text, size - 1);
    text[length > 0 ? length : 0] = '\0';
    return length > 0;
}

static bool holds_thread(const struct tree *tree, const struct tree_node *node, unsigned hierarchy)
{
    const char *file = (int)hierarchy == tree->hierarchies->unified ? "cgroup.threads" : "tasks";
    char text[2];
    return read_start(tree, node, hierarchy, file, text, sizeof(text));
}

static bool may_have_children(const struct tree_node *node)
{
    bool any = node->children;
    for (unsigned i = 0; i < HIERARCHY_MAX; i++)
        any |=
            node->directories[i] && (node->directories[i]->omits || !node->directories[i]->scanned);
    return any;
}

/* Descendants included. If those are too many to tell, v1 is taken to be `as_believed`. */
static enum occupancy occupancy_of(const struct tree *tree, const struct tree_node *node,
                                   enum occupancy as_believed)
{
    int unified = tree->hierarchies->unified;
    char events[64];
    if (unified >= 0 &&
        read_start(tree, node, (unsigned)unified, "cgroup.events", events, sizeof(events)) &&
        strstr(events, "populated 1"))
        return OCCUPANCY_UNIFIED;

    for (unsigned i = 0; i < tree->hierarchies->count; i++) {
        if ((int)i != unified && holds_thread(tree, node, i))
            return OCCUPANCY_V1_ONLY;
    }
    if (!may_have_children(node))
        return OCCUPANCY_EMPTY;
    struct cgroup cgroup;
    tree_cgroup(tree, node, &cgroup);
    int held = cgroup_holds_v1_thread(&cgroup);
    return held < 0 ? as_believed : held ? OCCUPANCY_V1_ONLY : OCCUPANCY_EMPTY;
}

bool run_is_empty(const struct discovery *discovery, const struct tree_node *node)
{
    return occupancy_of(&discovery->tree, node, OCCUPANCY_EMPTY) == OCCUPANCY_EMPTY;
}

/* When the first process came that the last run did not have, or 0 if no module saw it. */
static uint64_t entered_ns(struct model *model, const struct container *container)
{
    uint64_t at_ns = 0;
    MODULE_EACH(module, model)
        at_ns = at_ns ?: (*module)->entered ? (*module)->entered(model, container) : 0;
    return at_ns;
}

/* All zeroes if no module saw one. */
static struct vacancy latest_vacancy(struct model *model, const struct container *container)
{
    MODULE_EACH(module, model) {
        struct vacancy vacancy;
        if ((*module)->vacated && (*module)->vacated(model, container, &vacancy))
            return vacancy;
    }
    return (struct vacancy){0};
}

/* For a running container that has been found empty: since when. */
static uint64_t emptied_ns(struct model *model, const struct container *container)
{
    struct vacancy vacancy = latest_vacancy(model, container);
    return vacancy.began_ns && !vacancy.ended_ns ? vacancy.began_ns : boot_ns();
}

void run_begin(struct discovery *discovery, struct container *container, uint64_t started_ns)
{
    bool first = !container->ended_ns && container->cgroup.present;
    struct tracked *state = &discovery->tracked[container->slot];
    bool polled = state->occupancy != OCCUPANCY_EMPTY && !entered_ns(discovery->model, container);
    container->running = true;
    container->found_running = discovery->phase == PHASE_FIRST_WORKER;
    container->started_ns = started_ns;
    container->ended_ns = 0;
    if (!container->found_running)
        container->recorded_ns = 0;
    if (first)
        usage_exclude_earlier(discovery, container);
    state->untraced_ns = polled ? started_ns : 0;
    if (polled)
        discovery->lifecycle.young_due_ns = boot_ns();
    registry_put(&discovery->registry, container);
    naming_started(discovery, container);
    announce(discovery, CHANGE_STARTED, container);
}

/* Whether another cgroup has taken its path since the last scan, so that we may have read that. */
static bool is_replaced(const struct discovery *discovery, const struct container *container)
{
    const struct tree_node *node = discovery->tracked[container->slot].node;
    for (unsigned i = 0; node && i < HIERARCHY_MAX; i++) {
        struct stat status;
        uint64_t key =
            node->directories[i] ? tree_stat(&discovery->tree, node->path, i, &status) : 0;
        if (key && key != node->directories[i]->key)
            return true;
    }
    return false;
}

static void begin_unless_replaced(struct discovery *discovery, struct container *container,
                                  uint64_t started_ns, unsigned hints)
{
    bool first_joined = hints & HINT_JOINED && !container->started_ns;
    if (first_joined || !is_replaced(discovery, container))
        run_begin(discovery, container, started_ns);
}

static void measure_last(struct model *model, const struct container *container,
                         struct profile *profile)
{
    source_set sources = {0};
    for (enum source source = 0; source < SOURCE_COUNT; source++) {
        if (!source_infos[source].waits && !source_infos[source].per_reader)
            sources_add(&sources, source);
    }
    struct target target = {model, SUBJECT_CONTAINER, container, NULL, 0, 0, .reader = TENANT_ROOT};
    measure_fill(&target, sources, profile);
    profile->figures.of[FIGURE_UPTIME] = container_uptime_ms(container, container->ended_ns);
    profile_set_text(profile, TEXT_STATE, "exited");
}

static void measure_end(struct discovery *discovery, struct container *container, uint64_t ended_ns,
                        struct profile *last)
{
    container->running = false;
    container->ended_ns = ended_ns;
    announce(discovery, CHANGE_ENDING, container);
    measure_last(discovery->model, container, last);
    if (container->cgroup.present && is_replaced(discovery, container)) {
        profile_free(last);
        container->cgroup.present = 0;
        measure_last(discovery->model, container, last);
    }
}

void run_forget_pause(struct tracked *state)
{
    if (state->pause)
        profile_free(&state->pause->last);
    free(state->pause);
    state->pause = NULL;
}

/* The most that one thread of it can have used since it joined, or 0 if that cannot be read. */
static double refill_cpu_us(const struct refill *refill)
{
    clockid_t clock;
    struct timespec used;
    if (clock_getcpuclockid(refill->pid, &clock) != 0 || clock_gettime(clock, &used) < 0)
        return 0;
    return fmin((double)used.tv_sec * NS_PER_SECOND + (double)used.tv_nsec,
                (double)(boot_ns() - refill->joined_ns)) /
           NS_PER_US;
}

/* `refill` is optional. */
static void end_at(struct discovery *discovery, struct container *container, uint64_t ended_ns,
                   const struct refill *refill)
{
    struct tracked *state = &discovery->tracked[container->slot];
    CLEANUP(profile_free) struct profile last = {0};
    struct change ended = {.kind = CHANGE_ENDED, .container = container, .profile = &last};
    if (state->pause) {
        container->running = false;
        container->ended_ns = state->pause->began_ns;
        announce(discovery, CHANGE_ENDING, container);
        ended.profile = &state->pause->last;
    } else {
        measure_end(discovery, container, ended_ns, &last);
        if (refill)
            run_exclude_next(discovery->model, container, refill_cpu_us(refill), &last);
    }
    model_announce(discovery->model, &ended);
    if (state->node && discovery->phase == PHASE_LIVE)
        tenancy_charge_elsewhere(state->node->tenancy, RECORDING_NS);
    if (container->cgroup.present)
        run_mark_set(discovery->model, container, &ended.profile->figures, ended.profile);
    run_forget_pause(state);
}

void run_end(struct discovery *discovery, struct container *container)
{
    end_at(discovery, container, emptied_ns(discovery->model, container), NULL);
}

/* The registry hears last, so that a worker that dies meanwhile leaves the run to the next. */
static void finish_run(struct discovery *discovery, struct container *container, uint64_t ended_ns,
                       const struct refill *refill)
{
    end_at(discovery, container, ended_ns, refill);
    container->idle_cpu_us = usage_cpu_us(&container->cgroup);
    registry_put(&discovery->registry, container);
    discovery->tracked[container->slot].oldest = (struct occupant){0};
    discovery->tracked[container->slot].idle_ns = boot_ns();
}

/*
 * systemd lets a service's cgroup empty between ExecStartPre and ExecStart, and says that the run
 * goes on by keeping its invocation ID. The end is measured now, while the cgroup is still there.
 */
static void notice_emptiness(struct discovery *discovery, struct container *container)
{
    struct tracked *state = &discovery->tracked[container->slot];
    if (*state->invocation && !state->pause && (state->pause = malloc(sizeof(*state->pause)))) {
        struct container ended = *container;
        measure_end(discovery, &ended, emptied_ns(discovery->model, container),
                    &state->pause->last);
        state->pause->began_ns = ended.ended_ns;
    } else if (!state->pause || state->pause->began_ns + LONGEST_PAUSE_NS < boot_ns()) {
        finish_run(discovery, container, emptied_ns(discovery->model, container), NULL);
    }
}

static void follow_invocation(struct discovery *discovery, struct container *container)
{
    struct tracked *state = &discovery->tracked[container->slot];
    int unified = discovery->tree.hierarchies->unified;
    if (container->runtime != RUNTIME_SYSTEMD || unified < 0)
        return;
    char id[sizeof(state->invocation)] = "";
    CLEANUP(close_fd) int fd = tree_open(&discovery->tree, state->node, (unsigned)unified, ".");
    if (fd < 0 || (fgetxattr(fd, "trusted.invocation_id", id, sizeof(id) - 1) <= 0 &&
                   fgetxattr(fd, "user.invocation_id", id, sizeof(id) - 1) <= 0))
        return;
    if (container->running && *state->invocation && strcmp(state->invocation, id) != 0)
        finish_run(discovery, container, emptied_ns(discovery->model, container), NULL);
    TEXT_COPY(state->invocation, id);
}

/* The CPU time that it has used since it was last seen empty. */
static uint64_t new_cpu_ns(const struct container *container)
{
    uint64_t used_us = usage_cpu_us(&container->cgroup);
    return used_us > container->idle_cpu_us ? (used_us - container->idle_cpu_us) * NS_PER_US : 0;
}

/* A busy node notices late. Untraced, a run has at least lasted for the CPU time that it took. */
static uint64_t start_of_noticed(struct model *model, const struct container *container,
                                 uint64_t earliest_ns)
{
    uint64_t traced_ns = entered_ns(model, container);
    if (traced_ns)
        return traced_ns;
    uint64_t cpu_ns = new_cpu_ns(container), now = boot_ns();
    return MAX(now > cpu_ns ? now - cpu_ns : 0, MAX(earliest_ns, container->ended_ns));
}

static void notice_start(struct discovery *discovery, struct container *container, unsigned hints)
{
    struct model *model = discovery->model;
    struct tracked *state = &discovery->tracked[container->slot];
    struct occupant *oldest = &state->oldest;
    uint64_t started_ns = boot_ns();
    bool found = cgroup_oldest_process(&container->cgroup, oldest, NULL) == 0;

    if (discovery->phase == PHASE_FIRST_WORKER)
        started_ns = container->started_ns ?: container->recorded_ns
                                            ?: found ? oldest->start_ns
                                                     : started_ns;
    else if (found && hints == HINT_CHECK) /* no event marked the moment */
        started_ns = MAX(oldest->start_ns, MAX(container->ended_ns, model_since_ns(model)));

    /* A process's own start says nothing of when it was moved in, nor do inner cgroups' totals. */
    bool own_totals = found && !may_have_children(state->node);
    if (discovery->phase != PHASE_FIRST_WORKER) {
        uint64_t earliest_ns =
            own_totals ? MAX(oldest->start_ns, model_since_ns(model)) : started_ns;
        uint64_t noticed_ns = start_of_noticed(model, container, earliest_ns);
        started_ns = MIN(started_ns, noticed_ns);
    }
    begin_unless_replaced(discovery, container, started_ns, hints);
}

/*
 * A cgroup can empty and refill faster than we look. Then the process that we knew is gone, and all
 * that is there descends from one that has just joined. An OCI runtime makes a new cgroup instead.
 */
static void notice_refill(struct discovery *discovery, struct container *container, unsigned hints)
{
    struct tracked *state = &discovery->tracked[container->slot];
    if (state->has_metadata && runtime_confines(container->runtime))
        return;
    struct occupant oldest;
    size_t roots;
    if (occupant_is_alive(&state->oldest) ||
        cgroup_oldest_process(&container->cgroup, &oldest, &roots) < 0)
        return;

    uint64_t now = boot_ns();
    struct vacancy traced = latest_vacancy(discovery->model, container);
    bool likely = hints & HINT_REFILL && state->oldest.pid &&
                  oldest.start_ns + REFILL_AGE_NS > now &&
                  oldest.start_ns + SETTLED_RUN_NS > container->started_ns &&
                  container->started_ns + SETTLED_RUN_NS < now;
    if (roots == 1 && (traced.ended_ns || likely)) {
        finish_run(discovery, container, traced.ended_ns ? traced.began_ns : now,
                   traced.ended_ns ? &(struct refill){oldest.pid, traced.ended_ns} : NULL);
        begin_unless_replaced(discovery, container, traced.ended_ns ?: boot_ns(), 0);
    }
    if (hints & HINT_REFILL || traced.ended_ns)
        state->oldest = oldest;
}

/* Whether a run may have begun and ended between two looks. */
static bool may_hide_run(const struct discovery *discovery, const struct tree_node *node,
                         unsigned hints)
{
    bool new_leaf = hints & HINT_CREATED && !may_have_children(node);
    return discovery->phase == PHASE_LIVE && (new_leaf || hints & (HINT_JOINED | HINT_REFILL));
}

bool run_detect(struct discovery *discovery, const struct tree_node *node, unsigned hints)
{
    for (unsigned i = 0; i < discovery->tree.hierarchies->count; i++) {
        if (holds_thread(&discovery->tree, node, i))
            return true;
    }
    if (may_have_children(node) || !may_hide_run(discovery, node, hints))
        return false;
    struct cgroup cgroup;
    tree_cgroup(&discovery->tree, node, &cgroup);
    /* The time may be that of a child that has come since the scan. */
    return usage_cpu_us(&cgroup) > usage_noted_cpu_us(discovery, node) &&
           !cgroup_has_any_child(&cgroup);
}

/* Whether the hints may be late news of the last run, whose exit may have been charged since. */
static bool may_echo_last_run(const struct discovery *discovery, const struct container *container,
                              unsigned hints)
{
    uint64_t idle_ns = discovery->tracked[container->slot].idle_ns;
    if (!container->ended_ns)
        return false;
    /* The kernel puts off a change of cgroup.events for as long as it is busy, but not a join. */
    return !idle_ns || !(hints & HINT_JOINED) || discovery->caught_up_ns < idle_ns;
}

/* Hints alone prove nothing, since a write that failed gives them too. */
static void notice_unseen_run(struct discovery *discovery, struct container *container,
                              unsigned hints)
{
    const struct tree_node *node = discovery->tracked[container->slot].node;
    if (!may_hide_run(discovery, node, hints))
        return;
    uint64_t tail_us = may_echo_last_run(discovery, container, hints) ? EXIT_TAIL_CPU_US : 0;
    bool ran =
        new_cpu_ns(container) > tail_us * NS_PER_US || entered_ns(discovery->model, container);
    /* That may be of a process that has joined since the cgroup was seen empty. */
    if (ran && run_is_empty(discovery, node))
        begin_unless_replaced(discovery, container,
                              start_of_noticed(discovery->model, container, 0), hints);
}

void run_follow(struct discovery *discovery, struct container *container, unsigned hints)
{
    struct tracked *state = &discovery->tracked[container->slot];
    bool was_on_v1 = container->running && state->occupancy != OCCUPANCY_UNIFIED;
    state->occupancy = occupancy_of(&discovery->tree, state->node,
                                    was_on_v1 ? OCCUPANCY_V1_ONLY : OCCUPANCY_EMPTY);
    follow_invocation(discovery, container);

    if (state->occupancy == OCCUPANCY_EMPTY) {
        if (!container->running)
            notice_unseen_run(discovery, container, hints);
        if (container->running)
            notice_emptiness(discovery, container);
        return;
    }

    run_forget_pause(state);
    if (!container->running)
        notice_start(discovery, container, hints);
    else if (hints & (HINT_REFILL | HINT_JOINED) && !*state->invocation)
        notice_refill(discovery, container, hints);
    else if ((discovery->phase != PHASE_LIVE || state->occupancy == OCCUPANCY_V1_ONLY) &&
             !occupant_is_alive(&state->oldest))
        cgroup_oldest_process(&container->cgroup, &state->oldest, NULL);
}
