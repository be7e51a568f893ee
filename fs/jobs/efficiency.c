#include "fs/jobs/efficiency.h"

#include <string.h>

/* A node is idle if it did under this part of the busiest one's work, and that one was at work. */
#define IDLE_SHARE 0.05
#define AT_WORK_CPUS 0.2

struct node_sum {
    double cpus, held_ms, used_ms, wait_ms, memory_bytes, peak_bytes;
    double span_ms; /* from the job's start to when it ended, or this node was last heard */
};

static int by_node(const void *left, const void *right)
{
    return strcmp(((const struct node_account *)left)->node,
                  ((const struct node_account *)right)->node);
}

void node_accounts_sort(struct node_account *accounts, size_t count)
{
    if (count > 1)
        qsort(accounts, count, sizeof(*accounts), by_node);
}

static bool is_over(enum outcome outcome)
{
    return outcome < OUTCOME_DOWN;
}

/* A kill for memory is never passed over. Else a batch script has the last word, as in Slurm. */
static enum outcome outcome_of(const struct node_account *accounts, size_t count)
{
    enum outcome worst = OUTCOME_EXITED, script = OUTCOME_COUNT;
    for (size_t i = 0; i < count; i++) {
        const struct account *own = accounts[i].account;
        worst = own->outcome > worst ? own->outcome : worst;
        script = own->flags & ACCOUNT_HAS_SCRIPT ? own->outcome : script;
    }
    return worst < OUTCOME_OOM && script != OUTCOME_COUNT ? script : worst;
}

/* Takes the accounts of the first node, and gives how many they were. */
static size_t sum_node(const struct node_account *accounts, size_t count,
                       const struct efficiency *job, struct node_sum *sum)
{
    *sum = (struct node_sum){UNMEASURED, 0, 0, 0, UNMEASURED, UNMEASURED, job->elapsed_ms};
    bool slurm = true;
    size_t taken = 0;
    double frozen_ms = 0;
    for (; taken < count && by_node(accounts, &accounts[taken]) == 0; taken++) {
        const struct account *own = accounts[taken].account;
        slurm = slurm && own->flags & ACCOUNT_SLURM;
        sum->cpus = fmax(sum->cpus, own->cpus);
        sum->held_ms += own->cpus * own->elapsed_ms;
        frozen_ms += fmax(own->frozen_ms, 0);
        sum->used_ms += own->cpu_used_ms;
        sum->wait_ms += own->cpu_wait_ms;
        sum->memory_bytes = fmax(sum->memory_bytes, own->memory_bytes);
        sum->peak_bytes = fmax(sum->peak_bytes, own->peak_bytes);
        if (!is_over(own->outcome))
            sum->span_ms = account_until_ms(own) - job->began_ms;
    }
    if (slurm)
        sum->held_ms = sum->cpus * sum->span_ms;
    else if (job->elapsed_ms > 0)
        sum->cpus = sum->held_ms / job->elapsed_ms;
    sum->held_ms -= sum->cpus * fmin(slurm ? job->frozen_ms : frozen_ms, sum->span_ms);
    return taken;
}

static void add_nodes(const struct node_account *accounts, size_t count, struct efficiency *job,
                      double *busiest_ms)
{
    struct node_sum node;
    for (size_t i = 0; i < count;) {
        i += sum_node(accounts + i, count - i, job, &node);
        job->nodes++;
        job->cpus += node.cpus;
        job->held_cpu_ms += node.held_ms;
        job->cpu_used_ms += node.used_ms;
        job->cpu_wait_ms += node.wait_ms;
        job->memory_bytes += node.memory_bytes;
        job->peak_bytes += node.peak_bytes;
        *busiest_ms = fmax(*busiest_ms, node.used_ms);
    }
}

/* Nodes differ in size, so each is measured against its own CPUs where those are known. */
static void compare_nodes(const struct node_account *accounts, size_t count, double busiest_ms,
                          struct efficiency *job)
{
    double loads = 0, highest_load = 0;
    struct node_sum node;
    for (size_t i = 0; i < count;) {
        const char *name = accounts[i].node;
        i += sum_node(accounts + i, count - i, job, &node);
        double load = node.used_ms / node.span_ms / (isnan(job->cpus) ? 1 : node.cpus);
        loads += load;
        highest_load = fmax(highest_load, load);
        bool idle = node.used_ms < IDLE_SHARE * busiest_ms * node.span_ms / job->elapsed_ms &&
                    !(node.used_ms > AT_WORK_CPUS * node.span_ms);
        job->idle_nodes += idle;
        if (idle && !job->idle_node)
            job->idle_node = name;
    }
    job->node_balance = percent_of(loads, highest_load * job->nodes);
}

/*
 * A node on which nothing ever ran has no account. It counts only if it is sure to have been idle,
 * as it may just lack a daemon. What the job claims can only add to what its cgroups show.
 */
static void add_claim(const struct account *claim, struct efficiency *job)
{
    double missing = claim->claimed_nodes - job->nodes;
    if (missing > 0 && !(claim->flags & ACCOUNT_STAYS_HERE))
        job->unseen_nodes = missing;
    if (!(missing >= 0) || job->unseen_nodes > 0)
        return;
    job->nodes += missing;
    job->idle_nodes += missing;
    if (!(claim->claimed_cpus <= job->cpus)) {
        job->held_cpu_ms = fmax(job->held_cpu_ms, 0) + (claim->claimed_cpus - fmax(job->cpus, 0)) *
                                                           (job->elapsed_ms - job->frozen_ms);
        job->cpus = claim->claimed_cpus;
    }
    job->memory_bytes = fmax(job->memory_bytes, claim->claimed_memory_bytes);
}

/* A step may be told of its own nodes only, so the script's word comes first. */
static const struct account *find_claim(const struct node_account *accounts, size_t count)
{
    const struct account *claim = NULL;
    for (size_t i = 0; i < count; i++) {
        const struct account *own = accounts[i].account;
        if (!isnan(own->claimed_nodes) && (!claim || own->flags & ACCOUNT_HAS_SCRIPT))
            claim = own;
    }
    return claim;
}

struct efficiency efficiency_of(const struct node_account *accounts, size_t count)
{
    struct efficiency job = {.outcome = outcome_of(accounts, count),
                             .uid = UNMEASURED,
                             .began_ms = INFINITY,
                             .array_job = UNMEASURED,
                             .array_task = UNMEASURED};
    double until_ms = 0, busiest_ms = 0;
    for (size_t i = 0; i < count; i++) {
        const struct account *own = accounts[i].account;
        job.batch |= (own->flags & ACCOUNT_BATCH) != 0;
        job.slurm |= (own->flags & ACCOUNT_SLURM) != 0;
        job.uid = fmax(job.uid, own->uid);
        job.frozen_ms = fmax(job.frozen_ms, own->frozen_ms);
        job.began_ms = fmin(job.began_ms, own->began_ms);
        until_ms = fmax(until_ms, account_until_ms(own));
    }
    job.elapsed_ms = until_ms - job.began_ms;
    add_nodes(accounts, count, &job, &busiest_ms);

    const struct account *claim = find_claim(accounts, count);
    if (claim) {
        add_claim(claim, &job);
        job.array_job = claim->array_job;
        job.array_task = claim->array_task;
    }
    if (job.nodes > 1 && !isnan(job.cpu_used_ms) && busiest_ms > AT_WORK_CPUS * job.elapsed_ms)
        compare_nodes(accounts, count, busiest_ms, &job);
    else
        job.idle_nodes = job.node_balance = UNMEASURED;
    return job;
}

void efficiency_show_figures(const struct efficiency *efficiency, struct figures *figures)
{
    double *of = figures->of;
    of[FIGURE_ELAPSED_MS] = efficiency->elapsed_ms;
    of[FIGURE_NODES] = efficiency->nodes;
    of[FIGURE_HELD_CPUS] = round(efficiency->cpus * 1000) / 1000;
    of[FIGURE_CPU_USED_MS] = efficiency->cpu_used_ms;
    of[FIGURE_CPU_EFFICIENCY] = percent_of(efficiency->cpu_used_ms, efficiency->held_cpu_ms);
    of[FIGURE_MEMORY_REQUESTED] = efficiency->memory_bytes;
    of[FIGURE_WORKING_SET_PEAK] = efficiency->peak_bytes;
    of[FIGURE_MEMORY_EFFICIENCY] = percent_of(efficiency->peak_bytes, efficiency->memory_bytes);
    of[FIGURE_WASTED_CPU_MS] = efficiency_wasted_ms(efficiency);
    of[FIGURE_CPU_WAIT_MS] = efficiency->cpu_wait_ms;
    of[FIGURE_IDLE_NODES] = efficiency->idle_nodes;
    of[FIGURE_UNSEEN_NODES] = efficiency->unseen_nodes > 0 ? efficiency->unseen_nodes : UNMEASURED;
    of[FIGURE_NODE_BALANCE] = efficiency->node_balance;
    of[FIGURE_ARRAY_JOB] = efficiency->array_job;
    of[FIGURE_ARRAY_TASK] = efficiency->array_task;
    of[FIGURE_USER] = efficiency->uid;
}

void efficiency_show(const struct efficiency *efficiency, struct profile *profile)
{
    efficiency_show_figures(efficiency, &profile->figures);
    profile_set_text(profile, TEXT_OUTCOME, outcome_names[efficiency->outcome]);
    profile_set_text(profile, TEXT_IDLE_NODE, efficiency->idle_node);
}
