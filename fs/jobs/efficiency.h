/* One run of a job as a whole, from the accounts of its nodes. No I/O. */
#pragma once

#include "fs/jobs/account.h"
#include "profilefs/schema/profile.h"

/* A node has several if the job came back to it, as for each of a Slurm job's steps. */
struct node_account {
    const char *node;
    const struct account *account;
};

struct efficiency {
    enum outcome outcome;
    bool batch, slurm;
    double uid, began_ms, elapsed_ms;
    double frozen_ms; /* the most of any account: Slurm suspends a job on all its nodes */
    double nodes, unseen_nodes, idle_nodes, node_balance;
    const char *idle_node; /* one of them, if it was seen; or NULL */
    double cpus, held_cpu_ms, cpu_used_ms, cpu_wait_ms;
    double memory_bytes, peak_bytes;
    double array_job, array_task;
};

void node_accounts_sort(struct node_account *accounts, size_t count);

/* It takes at least one, sorted. */
struct efficiency efficiency_of(const struct node_account *accounts, size_t count);

static inline double percent_of(double part, double whole)
{
    return whole > 0 ? 100 * part / whole : UNMEASURED;
}

static inline double efficiency_wasted_ms(const struct efficiency *efficiency)
{
    double unused_ms = efficiency->held_cpu_ms - efficiency->cpu_used_ms;
    return unused_ms < 0 ? 0 : unused_ms;
}

/* Sets the figures of `efficiency`. */
void efficiency_show_figures(const struct efficiency *efficiency, struct figures *figures);

/* And its texts, but for the user's name. */
void efficiency_show(const struct efficiency *efficiency, struct profile *profile);
