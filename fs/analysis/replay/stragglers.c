/* Finds the tasks that took much longer than their peers, and why. */
#include <math.h>
#include <string.h>

#include "fs/analysis/replay/family.h"

/* Among tasks of a few milliseconds, one time slice would make a straggler. */
#define LEAST_EXCESS_MS 50

/* One that does nothing for so much longer is another kind of task, such as a server. */
#define OTHER_KIND_RATIO 20

/* A task with a command of its own is judged only against a stage this large, of real tasks. */
#define FEWEST_MIXED_PEERS 8

/* What a task's CPU time is called where a scenario is expected. */
#define CPU_TIME SCENARIO_COUNT

struct peers {
    struct replay_task **tasks;
    size_t count;
    double *scratch;
    double medians[CPU_TIME + 1]; /* NAN until needed */
};

static double measure(const struct replay_task *task, unsigned what)
{
    return what == CPU_TIME ? task->cpu_ms : task->ms[what];
}

static int compare_doubles(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* A task that still runs may yet take any time. INFINITY if that leaves the median open. */
static double median(struct peers *peers, unsigned what)
{
    if (!isnan(peers->medians[what]))
        return peers->medians[what];
    size_t count = 0;
    for (size_t i = 0; i < peers->count; i++) {
        const struct replay_task *task = peers->tasks[i];
        if (!task->partial)
            peers->scratch[count++] = task->live ? (double)INFINITY : measure(task, what);
    }
    qsort(peers->scratch, count, sizeof(double), compare_doubles);
    peers->medians[what] = count < FEWEST_PEERS
                               ? (double)INFINITY
                               : (peers->scratch[(count - 1) / 2] + peers->scratch[count / 2]) / 2;
    return peers->medians[what];
}

static double excess(struct peers *peers, const struct replay_task *task, unsigned what)
{
    return measure(task, what) - median(peers, what);
}

/* The cause whose removal from all leaves it the least behind, if that explains most of its lag. */
static const char *cause_of(struct peers *peers, const struct replay_task *task)
{
    double lag = excess(peers, task, WITHOUT_NONE);
    double least = lag - excess(peers, task, CPU_TIME);
    const char *cause = "running";
    for (unsigned scenario = WITHOUT_NONE + 1; scenario < WITHOUT_STRAGGLERS; scenario++) {
        if (excess(peers, task, scenario) < least) {
            least = excess(peers, task, scenario);
            cause = scenario_names[scenario];
        }
    }
    return least < lag / 2 ? cause : NULL;
}

static float lost_ms(const struct straggler *straggler)
{
    return straggler->duration_ms - straggler->median_ms;
}

static void add_straggler(struct stragglers *stragglers, const struct straggler *straggler)
{
    struct straggler *items = stragglers->items;
    for (size_t i = 0; i < stragglers->count; i++) {
        if (items[i].identity.pid == straggler->identity.pid &&
            items[i].start_ns == straggler->start_ns)
            return;
    }
    size_t at = stragglers->count;
    for (; at > 0 && lost_ms(&items[at - 1]) < lost_ms(straggler); at--) {
        if (at < COUNT_OF(stragglers->items))
            items[at] = items[at - 1];
    }
    if (at < COUNT_OF(stragglers->items))
        items[at] = *straggler;
    stragglers->count += stragglers->count < COUNT_OF(stragglers->items);
}

static struct peers peers_of(struct replay_task **tasks, size_t count, double *scratch)
{
    struct peers peers = {tasks, count, scratch, {0}};
    for (size_t i = 0; i < COUNT_OF(peers.medians); i++)
        peers.medians[i] = (double)NAN;
    return peers;
}

static void judge(struct replay_task *task, struct peers *peers, struct stragglers *stragglers)
{
    /* The end of a pipeline lasts as long as what feeds it. */
    double own_ms = task->ms[WITHOUT_NONE] - task->pipe_ms, usual = median(peers, WITHOUT_NONE);
    if (task->partial || own_ms < STRAGGLER_RATIO * usual || own_ms < usual + LEAST_EXCESS_MS)
        return;
    const char *cause = cause_of(peers, task);
    if (!cause && own_ms > OTHER_KIND_RATIO * usual)
        return;

    struct straggler straggler = {task->identity, task->start_ns, (float)task->ms[WITHOUT_NONE],
                                  (float)usual, ""};
    TEXT_COPY(straggler.cause, cause ?: "other");
    add_straggler(stragglers, &straggler);
    task->ms[WITHOUT_STRAGGLERS] = fmin(task->ms[WITHOUT_STRAGGLERS], usual);
}

static int compare_commands(const void *left, const void *right)
{
    return strcmp((*(struct replay_task *const *)left)->identity.command,
                  (*(struct replay_task *const *)right)->identity.command);
}

static void judge_group(struct peers *all, struct stragglers *stragglers)
{
    struct replay_task **tasks = all->tasks;
    qsort(tasks, all->count, sizeof(struct replay_task *), compare_commands);
    for (size_t first = 0, end = 0; first < all->count; first = end) {
        while (end < all->count && compare_commands(&tasks[first], &tasks[end]) == 0)
            end++;
        struct peers alike = peers_of(&tasks[first], end - first, all->scratch);
        for (size_t i = first; i < end; i++) {
            if (alike.count >= FEWEST_PEERS)
                judge(tasks[i], &alike, stragglers);
            else if (all->count >= FEWEST_MIXED_PEERS && !tasks[i]->live &&
                     median(all, WITHOUT_NONE) >= LEAST_EXCESS_MS)
                judge(tasks[i], all, stragglers);
        }
    }
}

/* A group is a stage, or runs of one command that follow each other singly. */
static void join_serial_stages(const replay_tasks *siblings, struct stage *group)
{
    const char *command = siblings->items[group->first].identity.command;
    for (struct stage next = *group;
         next.end - next.first == 1 && family_next_stage(siblings, &next) &&
         next.end - next.first == 1 &&
         strcmp(siblings->items[next.first].identity.command, command) == 0;)
        group->end = next.end;
}

int family_find_stragglers(replay_tasks *siblings, struct stragglers *stragglers)
{
    if (siblings->count < FEWEST_PEERS)
        return 0;
    CLEANUP(free_pointer) double *scratch = calloc(siblings->count, sizeof(*scratch));
    CLEANUP(free_pointer)
    struct replay_task **tasks = calloc(siblings->count, sizeof(struct replay_task *));
    if (!scratch || !tasks)
        return -ENOMEM;
    for (size_t i = 0; i < siblings->count; i++)
        tasks[i] = &siblings->items[i];
    for (struct stage group = {0}; family_next_stage(siblings, &group);) {
        join_serial_stages(siblings, &group);
        struct peers all = peers_of(&tasks[group.first], group.end - group.first, scratch);
        judge_group(&all, stragglers);
    }
    return 0;
}
