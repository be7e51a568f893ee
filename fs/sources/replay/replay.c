/* The module that gives `whatif` and `stragglers`: from finished tasks and running ones. */
#include <sched.h>
#include <string.h>
#include <sys/param.h>

#include "fs/sources/replay/service_load.h"
#include "fs/sources/replay/task_pool.h"
#include "profilefs/sources/scheduling.h"

/* A process that has worked no more than this only holds the container open. */
#define IDLE_WORK_NS (50 * NS_PER_MS)
#define IDLE_WORK_SHARE 1000

/* A process that still runs, and the tasks of its children. */
struct family {
    struct process_key key;
    const struct process_record *process;
    replay_tasks children;
};

struct run {
    const struct target *target;
    struct family *families; /* by rising key, so that children come after their parents */
    size_t count;
    replay_tasks topmost, idle;
    struct stragglers stragglers;
    uint64_t from_ns, now_ns;
};

extern const struct module replay_module;

/* Nothing is known of the time before the mount. */
static uint64_t traced_from_ns(struct model *model, const struct container *container)
{
    return MAX(container->started_ns, model_since_ns(model));
}

static int start(struct model *model, struct error *error)
{
    int result = task_pool_open(model_state(model, &replay_module));
    return result < 0
               ? error_set(error, result, "cannot map the replay's tasks: %s", strerror(-result))
               : 0;
}

static source_set needs(struct model *model, enum subject_kind kind, source_set sources)
{
    (void)model;
    return kind == SUBJECT_CONTAINER && WANTS(sources, SOURCE_REPLAY)
               ? SOURCES(SOURCE_PROCESSOR, SERVICE_SOURCES)
               : NO_SOURCES;
}

static void on_process_ended(struct model *model, const struct change *change)
{
    const struct holders *holders = change->holders;
    for (unsigned i = 0; i < holders->count; i++)
        task_pool_add(model_state(model, &replay_module), holders->slots[i], holders->serials[i],
                      change->process);
}

static int compare_families(const void *left, const void *right)
{
    return compare_process_keys(&((const struct family *)left)->key,
                                &((const struct family *)right)->key);
}

/* Only the first `among` families can still take a child. */
static int give_to_parent(struct run *run, size_t among, const struct child_task *child)
{
    struct family *parent = bsearch(&(struct family){.key = child->parent}, run->families, among,
                                    sizeof(*parent), compare_families);
    return LIST_APPEND(parent ? &parent->children : &run->topmost, child->task);
}

static bool is_idle(const struct process_record *process)
{
    uint64_t worked = 0;
    for (enum thread_state state = STATE_RUNNING; state <= STATE_MEMORY; state++)
        worked += process->state_ns[state];
    return worked < IDLE_WORK_NS + (process->end_ns - process->start_ns) / IDLE_WORK_SHARE;
}

/* It has worked, perhaps only to start, but has slept for most of its life since. */
static bool is_dormant(const struct process_record *process, const struct replay_task *task)
{
    return process->awake_ns > task->start_ns &&
           process->awake_ns - task->start_ns < (task->end_ns - task->start_ns) / 3;
}

static uint16_t allowed_cpus(pid_t pid)
{
    cpu_set_t cpus;
    return sched_getaffinity(pid, sizeof(cpus), &cpus) == 0 ? (uint16_t)CPU_COUNT(&cpus) : 0;
}

/*
 * An idle or dormant one ends with its work and its children, or the run would grow for ever. A
 * server's run does: its start-up is not what anyone wants to know of.
 */
static int replay_live_process(struct run *run, size_t index)
{
    struct family *family = &run->families[index];
    const struct process_record *process = family->process;
    struct child_task child = child_task_of(process, run->from_ns);
    child.task.end_ns = run->now_ns;
    child.task.cpus = process->state_ns[STATE_LOCK] ? allowed_cpus(process->pid) : 0;
    bool idle = is_idle(process), dormant = !idle && is_dormant(process, &child.task);
    if ((idle || dormant) && !run->target->container->batch &&
        scheduling_listens(run->target->model, process->pid))
        idle = dormant = false;
    if (dormant || (idle && family->children.count > 0)) {
        child.task.end_ns = idle ? child.task.start_ns : process->awake_ns;
        LIST_EACH(task, &family->children)
            child.task.end_ns = MAX(child.task.end_ns, task->end_ns);
    }
    int result = replay_process(&child.task, process->state_ns, process->busiest_ns,
                                process->requeued_ns, &family->children, &run->stragglers);
    if (result < 0)
        return result;
    return idle && !family->children.count ? LIST_APPEND(&run->idle, child.task)
                                           : give_to_parent(run, index, &child);
}

static int assemble(struct run *run, const child_tasks *finished, const process_records *live)
{
    run->families = calloc(live->count + 1, sizeof(*run->families));
    if (!run->families)
        return -ENOMEM;
    LIST_EACH(process, live)
        run->families[run->count++] =
            (struct family){.key = {process->start_ns, process->pid}, .process = process};
    qsort(run->families, run->count, sizeof(*run->families), compare_families);

    int result = 0;
    LIST_EACH(child, finished)
        result = result ?: give_to_parent(run, run->count, child);
    for (size_t index = run->count; result == 0 && index > 0; index--)
        result = replay_live_process(run, index - 1);
    return result;
}

static void free_run(struct run *run)
{
    for (size_t i = 0; i < run->count; i++)
        LIST_FREE(&run->families[i].children);
    free(run->families);
    LIST_FREE(&run->topmost);
    LIST_FREE(&run->idle);
}

static void show_stragglers(const struct stragglers *stragglers, struct profile *profile)
{
    for (size_t i = 0; i < stragglers->count; i++) {
        const struct straggler *straggler = &stragglers->items[i];
        struct straggler_row *row = LIST_ADD(&profile->stragglers);
        if (!row)
            return;
        row->pid = straggler->identity.pid;
        row->uid = straggler->identity.uid;
        row->duration_ms = straggler->duration_ms;
        row->times_median = straggler->duration_ms / straggler->median_ms;
        TEXT_COPY(row->cause, straggler->cause);
        TEXT_COPY(row->command, straggler->identity.command);
    }
    profile->measured[TABLE_STRAGGLERS] = true;
}

static void show_whatif(struct model *model, const double ms[SCENARIO_COUNT], const char *of,
                        struct profile *profile)
{
    for (size_t scenario = 0; scenario < SCENARIO_COUNT; scenario++) {
        struct whatif_row *row = LIST_ADD(&profile->whatif);
        if (!row)
            return;
        TEXT_COPY(row->without, scenario_names[scenario]);
        TEXT_COPY(row->of, of);
        row->predicted_ms = ms[scenario];
        row->speedup = ms[scenario] > 0      ? ms[WITHOUT_NONE] / ms[scenario]
                       : isnan(ms[scenario]) ? 1
                                             : UNMEASURED;
        if (scenario == WITHOUT_MEMORY && !scheduling_sees_memory(model))
            row->predicted_ms = row->speedup = UNMEASURED;
    }
    profile->measured[TABLE_WHATIF] = true;
}

static struct replay_capacity capacity_of(const struct profile *profile)
{
    const double *figures = profile->figures.of;
    return (struct replay_capacity){figures[FIGURE_CPU_COUNT], figures[FIGURE_CPU_LIMIT],
                                    figures[FIGURE_CPU_PERIOD_US] / 1e3};
}

static void predict_run(struct run *run, struct profile *profile)
{
    struct replay_capacity capacity = capacity_of(profile);
    replay_tasks *tasks = run->topmost.count ? &run->topmost : &run->idle;
    double ms[SCENARIO_COUNT];
    if (!tasks->count || replay_run(tasks, &capacity, ms, &run->stragglers) < 0)
        return;
    if (!profile->measured[TABLE_WHATIF])
        show_whatif(run->target->model, ms, "", profile);
    show_stragglers(&run->stragglers, profile);
}

/* With no recent request there is no time to give, and nothing to gain. */
static void predict_responses(const struct target *target, const process_records *live,
                              struct profile *profile)
{
    struct service_load load;
    if (!service_load_of(target, profile, live, &load))
        return;
    struct replay_capacity capacity = capacity_of(profile);
    double ms[SCENARIO_COUNT];
    for (size_t scenario = 0; scenario < SCENARIO_COUNT; scenario++)
        ms[scenario] = UNMEASURED;
    if (load.requests > 0)
        replay_service(&load, &capacity, ms);
    show_whatif(target->model, ms, "responses", profile);
}

/* A process that ends meanwhile must not be in both lists, so the finished ones are read first. */
static void fill(const struct target *target, source_set sources, struct profile *profile)
{
    (void)sources;
    struct model *model = target->model;
    const struct container *container = target->container;
    if (target->kind != SUBJECT_CONTAINER || (!target->batch_ns && scheduling_flush(model) < 0))
        return;

    CLEANUP(free_run) struct run run = {target, .from_ns = traced_from_ns(model, container)};
    CLEANUP(list_free) child_tasks finished = {0};
    bool whole = scheduling_check_exits(model, container, run.from_ns) == 0 &&
                 task_pool_read(model_state(model, &replay_module), container, &finished,
                                &run.stragglers) == 0;

    /* A pass over all containers needs only stragglers, which take two finished tasks. */
    if (target->batch_ns && (!whole || finished.count < 2)) {
        if (whole)
            show_stragglers(&run.stragglers, profile);
        return;
    }
    CLEANUP(list_free) process_records live = {0};
    if (container->running && scheduling_live_processes(model, container, &live) < 0)
        return;
    run.now_ns = boot_ns();
    if (container->running && !target->batch_ns)
        predict_responses(target, &live, profile);
    if (whole && assemble(&run, &finished, &live) == 0)
        predict_run(&run, profile);
}

static struct container container_for(const struct replayed_tree *tree)
{
    return (struct container){.slot = CONTAINER_SLOTS + tree->slot,
                              .serial = tree->serial | 1ULL << 62,
                              .tenant = tree->tenant,
                              .batch = true,
                              .started_ns = tree->started_ns};
}

void replay_tree_begin(struct model *model, const struct replayed_tree *tree)
{
    struct container container = container_for(tree);
    task_pool_enter(model_state(model, &replay_module), &container);
    task_pool_begin_run(model_state(model, &replay_module), &container, tree->started_ns);
}

void replay_tree_add(struct model *model, const struct replayed_tree *tree,
                     const struct process_record *ended)
{
    struct container container = container_for(tree);
    task_pool_add(model_state(model, &replay_module), container.slot, container.serial, ended);
}

void replay_tree_forget(struct model *model, const struct replayed_tree *tree)
{
    struct container container = container_for(tree);
    task_pool_forget(model_state(model, &replay_module), &container);
}

void replay_tree_predict(struct model *model, const struct replayed_tree *tree,
                         const process_records *live, struct profile *profile)
{
    struct container container = container_for(tree);
    struct target target = {.model = model, .kind = SUBJECT_CONTAINER, .container = &container};
    CLEANUP(free_run) struct run run = {&target, .from_ns = tree->started_ns, .now_ns = boot_ns()};
    CLEANUP(list_free) child_tasks finished = {0};
    struct task_pool *pool = model_state(model, &replay_module);
    if (task_pool_read(pool, &container, &finished, &run.stragglers) == 0 &&
        assemble(&run, &finished, live) == 0)
        predict_run(&run, profile);
}

static void stop(struct model *model)
{
    task_pool_close(model_state(model, &replay_module));
}

static void on_added(struct model *model, const struct change *change)
{
    task_pool_enter(model_state(model, &replay_module), change->container);
}

static void on_started(struct model *model, const struct change *change)
{
    task_pool_begin_run(model_state(model, &replay_module), change->container,
                        traced_from_ns(model, change->container));
}

static void on_removed(struct model *model, const struct change *change)
{
    task_pool_forget(model_state(model, &replay_module), change->container);
}

const struct module replay_module = {
    .state_size = sizeof(struct task_pool),
    .start = start,
    .stop = stop,
    .needs = needs,
    .sources = SOURCE_LIST(SOURCE_REPLAY),
    .fill = fill,
    .on[CHANGE_ADDED] = on_added,
    .on[CHANGE_STARTED] = on_started,
    .on[CHANGE_REMOVED] = on_removed,
    .on[CHANGE_PROCESS_ENDED] = on_process_ended,
};
