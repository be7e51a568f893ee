/* The module that lists a subject's processes or threads. Their rates come from scheduling. */
#include <sched.h>
#include <stdatomic.h>

#include "profilefs/base/cost.h"
#include "profilefs/model/module.h"
#include "profilefs/sources/scheduling.h"

/* Reading procfs is nearly all the cost of a long list, and several threads can share it. */
#define ROWS_PER_THREAD 500
#define EXTRA_THREADS_MAX 3

#define UNTRACED_MAX 64

struct row_queue {
    const struct target *target;
    const pid_list *ids;
    struct process_row *rows; /* one for each ID; one that has gone keeps PID 0 */
    atomic_size_t next;
    _Atomic uint64_t helpers_ns; /* the CPU time of the extra threads */
};

static void read_row(const struct target *target, pid_t id, struct process_row *row)
{
    pid_t thread = target->kind == SUBJECT_TASK ? id : 0;
    struct process_stat stat;
    if (process_read_stat(thread ? target->task->pid : id, thread, &stat) < 0)
        return;
    *row = (struct process_row){
        .pid = id,
        .uid = stat.uid,
        .state = stat.state,
        .cpu_percent = UNMEASURED,
        .memory_mb = thread ? UNMEASURED : (double)stat.resident_bytes / BYTES_PER_MB,
        .latency = UNMEASURED,
        .threads = thread ? UNMEASURED : stat.threads,
        .uptime = age_ms(stat.start_ns, target->now_ns),
    };
    TEXT_COPY(row->command, stat.command);
}

static void read_rows(struct row_queue *queue)
{
    for (size_t i; (i = queue->next++) < queue->ids->count;)
        read_row(queue->target, queue->ids->items[i], &queue->rows[i]);
}

static void *help(void *context)
{
    struct row_queue *queue = context;
    read_rows(queue);
    queue->helpers_ns += cost_so_far_ns();
    return NULL;
}

static void read_rows_in_parallel(struct row_queue *queue)
{
    cpu_set_t cpus;
    size_t spare_cpus =
        sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ? (size_t)CPU_COUNT(&cpus) - 1 : 0;
    pthread_t threads[EXTRA_THREADS_MAX];
    size_t count = 0;
    while (count < EXTRA_THREADS_MAX && count < spare_cpus &&
           (count + 2) * ROWS_PER_THREAD <= queue->ids->count &&
           pthread_create(&threads[count], NULL, help, queue) == 0)
        count++;
    read_rows(queue);
    while (count > 0)
        pthread_join(threads[--count], NULL);
    cost_add(queue->helpers_ns);
}

static int list_members(const struct target *target, pid_list *ids)
{
    if (target->kind == SUBJECT_TASK)
        return process_list_threads(target->task->pid, ids);
    if (target->kind == SUBJECT_NODE)
        return process_list_all(ids);
    return target->container->running ? cgroup_list_processes(&target->container->cgroup, ids) : 0;
}

/* Without the tracer each must be read to tell, which is too dear for many. */
static int list_busiest(const struct target *target, pid_list *ids)
{
    int result = scheduling_busiest(target->model, target->container,
                                    schema_tables[TABLE_PROCESSES].rows_recorded, ids);
    if (result != -ENOTSUP)
        return result;
    result = list_members(target, ids);
    return ids->count > UNTRACED_MAX ? -E2BIG : result;
}

static void fill(const struct target *target, source_set sources, struct profile *profile)
{
    CLEANUP(list_free) pid_list ids = {0};
    if ((WANTS(sources, SOURCE_PROCESSES) ? list_members : list_busiest)(target, &ids) < 0)
        return;
    struct row_queue queue = {target, &ids, calloc(ids.count + 1, sizeof(*queue.rows)), 0, 0};
    if (!queue.rows)
        return;
    read_rows_in_parallel(&queue);

    process_rows *rows = &profile->processes;
    LIST_FREE(rows);
    *rows = (process_rows){queue.rows, 0, ids.count + 1};
    for (size_t i = 0; i < ids.count; i++) {
        if (queue.rows[i].pid)
            rows->items[rows->count++] = queue.rows[i];
    }
    profile->measured[TABLE_PROCESSES] = true;
}

static int descending(double left, double right)
{
    left = isnan(left) ? -1 : left;
    right = isnan(right) ? -1 : right;
    return (left < right) - (left > right);
}

static int busiest_first(const void *left, const void *right)
{
    const struct process_row *a = left, *b = right;
    return descending(a->cpu_percent, b->cpu_percent)
               ?: descending(a->memory_mb, b->memory_mb) ?: a->pid - b->pid;
}

static void conclude(struct model *model, source_set sources, struct profile *profile)
{
    (void)model, (void)sources;
    LIST_SORT(&profile->processes, busiest_first);
}

const struct module processes_module = {
    .sources = SOURCE_LIST(SOURCE_PROCESSES, SOURCE_BUSIEST),
    .fill = fill,
    .conclude = conclude,
};
