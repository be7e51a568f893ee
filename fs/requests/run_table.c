#include "fs/requests/run_table.h"

#include "profilefs/base/share.h"
#include "profilefs/base/status.h"
#include "profilefs/sources/scheduling.h"

struct command_run *run_table_find(struct open_spans *spans, const struct span_handle *handle)
{
    uint32_t number = open_spans_run_of(spans, handle);
    struct command_run *run = number ? &spans->runs->slots[number - 1] : NULL;
    return run && run->tree.serial == handle->tag ? run : NULL;
}

void run_table_sweep(struct open_spans *spans)
{
    for (struct command_run *run = spans->runs->slots; run < spans->runs->slots + spans->runs->used;
         run++) {
        if (run->tree.serial && !open_spans_run_of(spans, &run->span)) {
            replay_tree_forget(spans->model, &run->tree);
            run->tree.serial = 0;
        }
    }
}

/* NULL if the tenant has had its share. */
static struct command_run *free_slot(struct run_table *table, tenant_id tenant)
{
    struct command_run *found = table->slots + table->used;
    size_t all = 0, own = 0;
    for (size_t slot = table->used; slot-- > 0;) {
        const struct replayed_tree *tree = &table->slots[slot].tree;
        found = tree->serial ? found : &table->slots[slot];
        all += tree->serial != 0;
        own += tree->serial && tree->tenant == tenant;
    }
    return share_room(TREE_SLOTS, all, own, tenant == TENANT_ROOT) ? found : NULL;
}

int run_table_begin(struct open_spans *spans, struct span_handle *handle,
                    struct span_writer *writer, const struct run_orders *orders, uint64_t write_id)
{
    struct run_table *table = spans->runs;
    run_table_sweep(spans);
    struct command_run *run = free_slot(table, writer->tenant);
    if (!run) {
        status_count("spans_refused", 1);
        return -ENOSPC;
    }
    uint32_t slot = (uint32_t)(run - table->slots);
    writer->run = slot + 1;
    int result = open_spans_begin(spans, handle, writer, &(struct span_command){0}, write_id);
    if (result < 0)
        return result;
    table->used += slot == table->used;
    *run = (struct command_run){.span = *handle,
                                .tree = {slot, 0, writer->tenant, boot_ns()},
                                .pid = writer->pid,
                                .uid = writer->uid,
                                .container = writer->container_mark,
                                .orders = *orders};
    __atomic_store_n(&run->tree.serial, handle->tag, __ATOMIC_RELEASE);
    replay_tree_begin(spans->model, &run->tree);
    return 0;
}

static void add_times(struct model *model, const struct process_record *process,
                      struct run_sums *sums)
{
    for (size_t state = 0; state < STATE_COUNT; state++)
        sums->state_ns[state] += process->state_ns[state];
    if (scheduling_tagged_waits(model, process, &sums->waits) < 0 && process->ended)
        sums->waits.partial = true;
}

void run_table_add_ended(struct open_spans *spans, const struct process_record *process)
{
    struct covering_runs covering = open_spans_runs_over(spans, process->tag);
    for (size_t i = 0; i < covering.count; i++) {
        struct command_run *run = &spans->runs->slots[covering.numbers[i] - 1];
        if (!run->tree.serial || !run->orders.follows)
            continue;
        add_times(spans->model, process, &run->sums);
        run->sums.ended++;
        run->sums.lives_ns += process->end_ns - process->start_ns;
        run->sums.child_has_ended |= process->parent == run->pid;
        run->sums.oom_kills += process->oom_killed;
        run->sums.oom_kill_ns = process->oom_killed ? process->end_ns : run->sums.oom_kill_ns;
        replay_tree_add(spans->model, &run->tree, process);
    }
}

static bool is_within(struct open_spans *spans, const struct process_record *process,
                      const struct command_run *run)
{
    struct covering_runs covering = open_spans_runs_over(spans, process->tag);
    bool found = false;
    for (size_t i = 0; i < covering.count; i++)
        found |= covering.numbers[i] == run->tree.slot + 1;
    return found;
}

/* Exits wait for the lock, so no process is counted both as live and as ended. */
int run_table_measure(struct open_spans *spans, const struct span_handle *handle,
                      struct command_run *copy, struct profile *profile)
{
    LOCKED(&spans->runs_lock);
    const struct command_run *run = run_table_find(spans, handle);
    CLEANUP(list_free) process_records live = {0};
    int result = run ? scheduling_tagged_processes(spans->model, &live) : -ESRCH;
    if (result < 0)
        return result;
    *copy = *run;
    size_t kept = 0;
    LIST_EACH(process, &live) {
        if (!is_within(spans, process, run))
            continue;
        add_times(spans->model, process, &copy->sums);
        live.items[kept++] = *process;
    }
    live.count = kept;
    replay_tree_predict(spans->model, &run->tree, &live, profile);
    return 0;
}
