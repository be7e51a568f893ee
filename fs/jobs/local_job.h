/* The jobs as this node knows them: how a run begins, is stored and ends. With `lock` held. */
#pragma once

#include <stdatomic.h>

#include "fs/jobs/account_log.h"
#include "fs/jobs/holdings.h"
#include "fs/jobs/send_budget.h"
#include "fs/jobs/share_store.h"
#include "profilefs/base/hash.h"
#include "profilefs/base/pace.h"
#include "profilefs/model/module.h"

struct shares {
    struct model *model;
    char boot[BOOT_ID_SIZE];
    uint64_t losses_seen;        /* see store_losses */
    uint64_t walks;              /* of the store, to find the jobs that it has */
    atomic_bool outbox_is_empty; /* as far as is known */
    bool outbox_waits;           /* for the budget; both are the sender's */
    struct send_budget *send_budget;
    bool sent_none_running;                /* this and these are the sender's too: */
    uint64_t pages_due_ns, pages_pause_ns; /* while the server ignores the account log's pages */

    /* Under it, the store and the history are written, and the sender is woken. */
    pthread_mutex_t lock;
    struct job *jobs;
    bool indexed;             /* the jobs on the disk are among them */
    struct holdings reserve;  /* see share_store_running */
    struct holdings ended;    /* the memory of running shares' ended members */
    struct pace storing[251]; /* by owner, modulo their number */
    struct account_log log;
};

struct shares *shares_of(struct model *model);

struct job {
    UT_hash_handle hh;
    struct stored_runs ended;
    struct share *share; /* NULL unless it is running */
    uint64_t store_due_ns, announce_due_ns;
    bool counted;                      /* this worker has seen all of its runs here, */
    struct earlier_runs so_far;        /* and these are their totals */
    size_t reserve_bytes, ended_bytes; /* see struct shares */
    bool is_new;   /* it has run in this window, so a walk of the store may have missed it */
    bool row_due;  /* it has ended, and is to be sent again with its last row of history */
    uint64_t walk; /* the latest that found it in the store */
    char name[];
};

struct job *job_find(struct shares *shares, const char *name);
struct job *job_find_or_add(struct shares *shares, const char *name);
void job_store_run(struct shares *shares, struct job *job);
void job_count_ended(struct shares *shares, struct job *job);

/* Root's jobs are each a tenant of their own. */
bool job_holds_more(const struct shares *shares, const struct job *job, size_t limit);

void job_release_holdings(struct shares *shares, struct job *job);
void job_note_change(struct shares *shares, struct job *job);
void job_remove(struct shares *shares, struct job *job);

/* Ends the run if no member runs any more. */
bool job_end_if_over(struct shares *shares, struct job *job);

bool job_begin_run(struct model *model, struct job *job, const struct container *first);
void share_update_age(struct share *share, uint64_t now_ns);
