/* Follows a listed container from run to run. */
#include "fs/model/discovery/run.h"

#include <sys/param.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "fs/model/discovery/naming.h"
#include "profilefs/model/measure.h"

/* Less CPU time than this may be the tail of the last process's exit, and no new run. */
#define UNSEEN_RUN_CPU_US 300

/* For a refill to be a new run: the greatest age of its process, and the least of the old run. */
#define REFILL_AGE_NS NS_PER_SECOND
#define SETTLED_RUN_NS (50 * NS_PER_MS)

/* How long a service may be empty between two of its commands. */
#define LONGEST_PAUSE_NS NS_PER_SECOND

/* The end of a run, as it will be reported unless the run goes on. */
struct pause {
    uint64_t began_ns;
    struct profile last;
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

/* Descendants included. */
static enum occupancy occupancy_of(const struct tree *tree, const struct tree_node *node)
{
    int unified = tree->hierarchies->unified;
    char events[64];
    if (unified >= 0 &&
        read_start(tree, node, (unsigned)unified, "cgroup.events", events, sizeof(events)) &&
        strstr(events, "populated 1"))
        return OCCUPANCY_UNIFIED;

    for (const struct tree_node *inner = node; inner; inner = tree_next(node, inner)) {
        for (unsigned i = 0; i < tree->hierarchies->count; i++) {
            if ((int)i != unified && holds_thread(tree, inner, i))
                return OCCUPANCY_V1_ONLY;
        }
    }
    return OCCUPANCY_EMPTY;
}

uint64_t run_cpu_us(const struct cgroup *cgroup)
{
    struct figures figures;
    figures_clear(&figures);
    cgroup_read_cpu(cgroup, &figures);
    double usage = figures.of[FIGURE_CPU_USAGE_US];
    return isnan(usage) ? 0 : (uint64_t)usage;
}

void run_begin(struct discovery *discovery, struct container *container, uint64_t started_ns)
{
    container->running = true;
    container->found_running = discovery->phase == PHASE_FIRST_WORKER;
    container->started_ns = started_ns;
    container->ended_ns = 0;
    if (!container->found_running)
        container->recorded_ns = 0;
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
    struct target target = {model, SUBJECT_CONTAINER, container, NULL, 0, 0};
    measure_fill(&target, sources, profile);
    profile->figures.of[FIGURE_UPTIME] = container_uptime_ms(container, container->ended_ns);
    profile_set_text(profile, TEXT_STATE, "exited");
}

static void measure_end(struct discovery *discovery, struct container *container,
                        struct profile *last)
{
    container->running = false;
    container->ended_ns = boot_ns();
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

void run_end(struct discovery *discovery, struct container *container)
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
        measure_end(discovery, container, &last);
    }
    model_announce(discovery->model, &ended);
    run_forget_pause(state);
}

/* The registry hears last, so that a worker that dies meanwhile leaves the run to the next. */
static void finish_run(struct discovery *discovery, struct container *container)
{
    run_end(discovery, container);
    registry_put(&discovery->registry, container);
    discovery->tracked[container->slot].idle_cpu_us = run_cpu_us(&container->cgroup);
    discovery->tracked[container->slot].oldest = (struct occupant){0};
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
        measure_end(discovery, &ended, &state->pause->last);
        state->pause->began_ns = ended.ended_ns;
    } else if (!state->pause || state->pause->began_ns + LONGEST_PAUSE_NS < boot_ns()) {
        finish_run(discovery, container);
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
        finish_run(discovery, container);
    TEXT_COPY(state->invocation, id);
}

static void notice_start(struct discovery *discovery, struct container *container, unsigned hints)
{
    struct model *model = discovery->model;
    struct occupant *oldest = &discovery->tracked[container->slot].oldest;
    uint64_t started_ns = boot_ns();
    bool found = cgroup_oldest_process(&container->cgroup, oldest, NULL) == 0;

    if (discovery->phase == PHASE_FIRST_WORKER)
        started_ns = container->started_ns ?: container->recorded_ns
                                            ?: found ? oldest->start_ns
                                                     : started_ns;
    else if (found && hints == HINT_CHECK) /* no event marked the moment */
        started_ns = MAX(oldest->start_ns, MAX(container->ended_ns, model_since_ns(model)));

    /* A busy node notices late, and a process's own start says nothing of when it was moved in. */
    MODULE_EACH(module, model) {
        uint64_t entered_ns = (*module)->entered ? (*module)->entered(model, container) : 0;
        if (entered_ns && entered_ns < started_ns)
            started_ns = entered_ns;
    }
    begin_unless_replaced(discovery, container, started_ns, hints);
}

/*
 * A cgroup can empty and refill faster than we look. Then the process that we knew is gone, and all
 * that is there descends from one that has just joined. An OCI runtime makes a new cgroup instead.
 */
static void notice_refill(struct discovery *discovery, struct container *container)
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
    if (state->oldest.pid && roots == 1 && oldest.start_ns + REFILL_AGE_NS > now &&
        oldest.start_ns + SETTLED_RUN_NS > container->started_ns &&
        container->started_ns + SETTLED_RUN_NS < now) {
        finish_run(discovery, container);
        begin_unless_replaced(discovery, container, boot_ns(), 0);
    }
    state->oldest = oldest;
}

/* The CPU time of a run that began and ended between two looks, or 0. */
static uint64_t unseen_cpu_us(struct discovery *discovery, const struct tree_node *node,
                              unsigned hints)
{
    bool new_leaf = hints & HINT_CREATED && !node->children;
    if (discovery->phase != PHASE_LIVE || !(new_leaf || hints & (HINT_JOINED | HINT_REFILL)))
        return 0;
    struct cgroup cgroup;
    tree_cgroup(&discovery->tree, node, &cgroup);
    uint64_t used = run_cpu_us(&cgroup);
    uint64_t before = node->slot == NO_SLOT ? 0 : discovery->tracked[node->slot].idle_cpu_us;
    if (used <= before + UNSEEN_RUN_CPU_US)
        return 0;
    /* The time may be that of a process that has joined since the cgroup was seen empty. */
    return occupancy_of(&discovery->tree, node) == OCCUPANCY_EMPTY ? used - before : 0;
}

bool run_detect(struct discovery *discovery, const struct tree_node *node, unsigned hints)
{
    for (unsigned i = 0; i < discovery->tree.hierarchies->count; i++) {
        if (holds_thread(&discovery->tree, node, i))
            return true;
    }
    return !node->children && unseen_cpu_us(discovery, node, hints & (HINT_CREATED | HINT_JOINED));
}

/* All that is known of such a run's length is its CPU time. */
static void notice_unseen_run(struct discovery *discovery, struct container *container,
                              unsigned hints)
{
    const struct tree_node *node = discovery->tracked[container->slot].node;
    uint64_t cpu_ns = unseen_cpu_us(discovery, node, hints) * NS_PER_US, now = boot_ns();
    uint64_t started_ns = MAX(now > cpu_ns ? now - cpu_ns : 0, container->ended_ns);
    if (cpu_ns)
        begin_unless_replaced(discovery, container, started_ns, hints);
}

void run_follow(struct discovery *discovery, struct container *container, unsigned hints)
{
    struct tracked *state = &discovery->tracked[container->slot];
    state->occupancy = occupancy_of(&discovery->tree, state->node);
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
    else if (hints & HINT_REFILL && !*state->invocation)
        notice_refill(discovery, container);
    else if ((discovery->phase != PHASE_LIVE || state->occupancy == OCCUPANCY_V1_ONLY) &&
             !occupant_is_alive(&state->oldest))
        cgroup_oldest_process(&container->cgroup, &state->oldest, NULL);
}
