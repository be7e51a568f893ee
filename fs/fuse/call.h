/*
 * One request from the kernel. A quick one is answered on the thread that read it. Any other goes
 * to a pool, where no tenant and no subject can take every thread, and fails at its deadline. So
 * does a quick one that turns out to need a wait, or whose tenant has used up its budget.
 */
#pragma once

#include <fuse_lowlevel.h>

#include "fs/fuse/budgets.h"
#include "fs/fuse/offers.h"
#include "fs/fuse/refusals.h"

enum call_class {
    CALL_QUICK,
    CALL_URGENT, /* the kernel holds a lock meanwhile, which other readers may need */
    CALL_SLOW,
    CALL_RENDER, /* of a file that is not quick */
    CALL_BULK,   /* a render that waits for no subject, but grows with the machine */
    CALL_CLOSE,  /* of a file that takes writes and is slow */
};

struct call {
    struct filesystem *fs;
    _Atomic(fuse_req_t) request; /* see call_claim */
    uint64_t id;                 /* the same when it is resent */
    bool resent;
    bool urgent;    /* see CALL_URGENT */
    bool tentative; /* it runs as a quick call, and may yet have to go to the pool */
    struct open_info target;
    uint64_t handle;
    uint64_t offset;
    size_t size;
    int flags;
    bool seeking;
    uint64_t poll_key; /* for a poll that will wait: the kernel's name for the open file */
    uint64_t began_ns;
    char name[NAME_SIZE];

    /* Either replies and gives 0, or gives the error to reply with. */
    int (*answer)(struct call *call);
    void (*expire)(const struct call *call); /* optional; just before the deadline's reply */
    struct stat nominal; /* if it has a mode: the reply to a stat that cannot be answered in time */
};

/* See lanes.h. */
struct lanes {
    struct lane *list; /* root's first, and then in the order of their turns */
    size_t waiting_calls, waiting_bytes;
    struct index waiting_by_id; /* tenants' calls, by their request's ID */
    struct budgets budgets;
    uint64_t stopping_ns; /* since when the pool is stopping, or 0 */
};

/* The threads that answer slow calls, made when they are needed, and the one that times them. */
struct pool {
    pthread_mutex_t lock;
    pthread_cond_t work, watch;
    struct lanes lanes;
    unsigned threads, idle_threads;
    bool thread_called; /* one has been woken or made, and has not looked for work yet */
    uint64_t look_ns;   /* when the watcher will next wake */
    pthread_t watcher;
};

/* See pollers.h. */
struct pollers {
    pthread_mutex_t lock; /* also for every growth, and held while such a file is closed */
    LIST_OF(struct poller {
        uint64_t handle;
        tenant_id payer;
    }) list;
    struct index places; /* by handle: in the list, from 1 */
};

/* See stacks.h. */
struct stack_calls {
    pthread_mutex_t lock; /* after the pool's, and before the recordings' */
    struct stack_call *list;
    uint64_t interrupted[64]; /* requests whose interrupt may have overtaken them */
    size_t interrupts;
    void (*interrupt)(struct filesystem *fs, uint64_t id);
};

/* libfuse's userdata. */
struct filesystem {
    struct model *model;
    struct fuse_session *session;
    uid_t uid; /* of every file */
    gid_t gid;
    struct timespec started;
    struct tree tree;
    struct handles handles;
    struct offers offers;
    struct pool pool;
    struct pollers pollers;
    struct refusals refusals;
    struct stack_calls stacks;
    /* By handle: a read may come while a write on the same descriptor is being served. */
    pthread_mutex_t write_locks[64];
};

int pool_start(struct pool *pool);

/* Waits until every call has been answered, which its deadline ensures. */
void pool_stop(struct pool *pool);

/* Copies the call, which needs no request. On failure, the reply is left to the caller. */
int pool_submit(struct pool *pool, const struct call *call, enum call_class class);

/* The same for the call's request as it came from the device, to be processed afresh. */
int pool_postpone(struct pool *pool, const struct call *call, enum call_class class,
                  const void *bytes, size_t length);

/* Whether a tenant's request may go ahead now. If an urgent one may not, it counts as refused. */
bool pool_admits(struct pool *pool, tenant_id payer, enum work work);
void pool_charge(struct pool *pool, tenant_id payer, enum work work, uint64_t cost_ns);

/* The thread and the tenant of a tenant's request that has not begun to run. False for none. */
bool pool_find_waiting(struct pool *pool, uint64_t id, pid_t *thread, tenant_id *payer);
void pool_cancel(struct pool *pool, uint64_t id);

/* Has libfuse call the operation for a request: on a request thread, or in the pool. */
void calls_process(struct filesystem *fs, void *bytes, size_t length);
void calls_process_again(fuse_req_t postponed, void *bytes, size_t length);

/* The reader's tenant. It is root, who has no budget, for the daemon's own user too. */
tenant_id call_payer(const struct call *call);

/*
 * For the caller of a request about a node. These two give false if they have failed or postponed
 * the request, so an operation must change nothing before it has called one.
 */
bool call_begin(struct call *call, fuse_req_t request, fuse_ino_t node);

/* For the opener of a handle, whoever uses it now. */
bool call_resume(struct call *call, fuse_req_t request, uint64_t handle, struct progress *progress);

void call_run(struct call *call, enum call_class class, int (*answer)(struct call *call));

/* Replies to a call that the pool has refused or timed out, whose `request` has been claimed. */
void call_give_up(const struct call *call, fuse_req_t request, int result);

/* The right to reply, or NULL if the deadline has taken it or the call must be made again. */
fuse_req_t call_claim(struct call *call);

/* Whether it still has that right, so that what it has found is wanted. */
bool call_is_wanted(const struct call *call);

/* Replies with `result`, which is 0 or -errno, unless there has been a reply. */
void call_finish(struct call *call, int result);
