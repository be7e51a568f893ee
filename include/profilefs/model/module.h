/*
 * The model is a list of modules, each with one job. They start in that order, stop in the
 * reverse, and fill a profile in that order, so a module may build on the figures of those before
 * it. Every function is optional, and none is called with a lock of the model held.
 */
#pragma once

#include "profilefs/model/container.h"
#include "profilefs/model/model.h"
#include "profilefs/probes/proc.h"

/* A live subject on this node. */
struct target {
    struct model *model;
    enum subject_kind kind;            /* container, task or node */
    const struct container *container; /* also a task's own, if it has one and a source needs it */
    const struct process_stat *task;
    uint64_t now_ns;
    /* Not 0 while many targets are measured in a row: whatever was read for the whole node since
     * then may serve them all. */
    uint64_t batch_ns;
    tenant_id reader; /* who pays for what a module keeps for later reads */
    source_set known; /* what the profile had before this call */
    bool resting;     /* it was, so figures as of the end of the latest window will do */
};

/* One read, of one subject or of many in a row. */
struct read_context {
    struct model *model;
    const struct view *view; /* or NULL */
    uint64_t deadline_ns;    /* after which no other subject is to be measured for it */

    /* What the module with `relate` keeps from one subject to the next. */
    void *kept;
    void (*release)(void *kept);

    uint64_t batch_ns; /* as in a target */
    bool patient;      /* each subject may wait for the network as long as a whole read does */
};

/*
 * As model_measure, for a container that the subject of a read calls. If it has just gone, this
 * gives its last run. One on another node may be a second old, and gives -EHOSTUNREACH after
 * `timeout_ms`.
 */
int model_measure_peer(const struct read_context *context, const struct subject *subject,
                       source_set sources, unsigned timeout_ms, struct profile *profile);

/* Where the tracer keeps a process. A slot is reused; serials rise, and 0 is none. */
struct process_place {
    uint64_t serial;
    uint32_t slot;
};

/* A process that has ended or still runs, with its threads' time added up. Needs BPF. */
struct process_record {
    pid_t pid, parent;
    uid_t uid;
    uint64_t start_ns, end_ns; /* on the boot clock; `end_ns` is now if it still runs */
    uint64_t parent_start_ns;
    struct process_place parent_place; /* once it has ended */
    uint64_t state_ns[STATE_COUNT];    /* waits in progress included */
    uint64_t busiest_ns;               /* the most time that any one thread was running */
    uint64_t requeued_ns;              /* the queue_other that followed on from being throttled */
    uint64_t awake_ns;                 /* if it still runs: when it last went to sleep, or now */
    uint64_t tag;                      /* see scheduling_tag_thread */
    int wait_status;                   /* as from wait(2) */
    uint32_t peak_pages;               /* once it has ended: resident, or 0 if not known */
    uint16_t cpus;                     /* once it has ended: how many its affinity allowed */
    bool ended;
    bool oom_killed;
    bool childless;      /* it has ended before any child of its own */
    bool namespace_init; /* PID 1 of its namespace */
    char command[COMMAND_SIZE];
};
typedef LIST_OF(struct process_record) process_records;

/* What each window's sample of a container or of the node holds. */
source_set sample_sources(void);

enum change_kind {
    /*
     * A `container`'s life, on one thread, which these must not keep waiting: added, then started
     * and ended for each run, then removed. A new worker repeats ADDED for each container, with its
     * old slot and serial, and STARTED for those that run; an ENDED may come twice.
     */
    CHANGE_ADDED,
    CHANGE_STARTED,
    CHANGE_RENAMED,  /* with `old_name` */
    CHANGE_ADJUSTED, /* while it runs: its freezer or one of its own limits may have changed */
    CHANGE_ENDING,   /* before its last profile is measured */
    CHANGE_ENDED,    /* with that `profile`, whose totals are its cgroup's */
    CHANGE_REMOVED,

    /* A `process` and its `holders`. One at a time, and before the ENDED of its container. */
    CHANGE_PROCESS_ENDED,

    /* Once a window, on one thread, in this order. */
    CHANGE_WINDOW_ENDING,
    CHANGE_SAMPLED, /* a `target` and its `profile`: each running container, then the node */
    CHANGE_WINDOW_ENDED,

    /*
     * Then on another thread, for a `review`: a `target` and its `profile` for each listed
     * container, each that has just gone, and the node. The findings are those of every audience,
     * worst first for each, or unmeasured if it was not judged. A run that has ended has its
     * finished profile.
     */
    CHANGE_REVIEWED,
    CHANGE_RESTED, /* instead, with no `profile`: it is at rest, and last had no finding */
    CHANGE_REVIEW_ENDED,

    /* No more windows end, but containers are still followed. It comes after a failed start too. */
    CHANGE_STOPPING,

    CHANGE_KINDS
};

/* The time that a review is of, on the boot clock. */
struct review {
    uint64_t from_ns, to_ns;
    bool cut_short; /* the worker is stopping, in the middle of a window */
};

struct change {
    enum change_kind kind;
    const struct container *container;
    const char *old_name;
    const struct target *target;
    const struct profile *profile;
    const struct holders *holders;
    const struct process_record *process;
    const struct review *review;
    bool resting; /* if sampled or reviewed: see rest_is_resting */
};

/* A stretch in which a container held no thread, on the boot clock. */
struct vacancy {
    uint64_t began_ns;
    uint64_t ended_ns; /* 0 if it is still empty */
};

struct module {
    size_t state_size; /* see model_state */

    /* Optional: a keep_region, mapped before `start`. The state must begin with a pointer to it. */
    const char *region_name;
    size_t region_size;

    int (*check)(const struct settings *settings, struct error *error);

    /* Before any container is known. Only a bad setting is an error; the rest goes in `status`. */
    int (*start)(struct model *model, struct error *error);
    void (*ready)(struct model *model);  /* every container that existed at the start is added */
    void (*stop)(struct model *model);   /* only if `start` succeeded */
    void (*status)(struct model *model); /* from any thread: sets lines that are made on a read */

    /* The sources that must be collected too, for this module to fill `sources`. */
    source_set (*needs)(struct model *model, enum subject_kind kind, source_set sources);

    /* From any thread, if one of `sources` is wanted. */
    const enum source *sources;
    void (*fill)(const struct target *target, source_set sources, struct profile *profile);

    /* From a thread that may wait, before the view: adds what other subjects tell of this one. */
    void (*relate)(struct read_context *context, const struct subject *subject, source_set sources,
                   struct profile *profile);

    /* From any thread, for every kind of subject, after the reader's view has been applied. */
    void (*conclude)(struct model *model, source_set sources, struct profile *profile);

    void (*on[CHANGE_KINDS])(struct model *model, const struct change *change);

    /*
     * For a container that is older than the mount: gives the name and start that an earlier mount
     * recorded for the same cgroup path and `instance` in this boot, if any.
     */
    bool (*recall)(struct model *model, const struct container *container, char name[NAME_SIZE],
                   uint64_t *started_ns);

    /* For a run that has just been noticed: when its first process came, or 0 if not known. */
    uint64_t (*entered)(struct model *model, const struct container *container);

    /* The latest vacancy since a container's run began, if it is sure of one. */
    bool (*vacated)(struct model *model, const struct container *container,
                    struct vacancy *vacancy);

    /* For totals of its own: see profile_narrow_to_run. It may come after that run's ENDED. */
    void (*narrow_to_run)(struct model *model, const struct container *container,
                          struct profile *profile);

    /*
     * Subjects that are not live on this node: a bit for each subject_kind. SUBJECT_NODE and
     * SUBJECT_CONTAINER mean remote ones, and SUBJECTS_PAST any local one that has a time. As in
     * model.h; `list` appends, in any order, and `profile` gets an initialized one.
     */
    uint32_t kinds;
    int (*find)(struct model *model, enum subject_kind kind, const char *node, const char *name,
                struct subject *subject);
    int (*list)(struct model *model, enum subject_kind kind, const char *node, listing *entries);
    int (*profile)(struct model *model, const struct subject *subject, source_set sources,
                   struct profile *profile);

    int (*list_past)(struct model *model, const struct subject *node, listing *entries);

    /* For a remote container: see model_measure_peer. */
    int (*peer_profile)(struct model *model, const struct subject *subject, source_set sources,
                        unsigned timeout_ms, struct profile *profile);
};
#define SUBJECTS_PAST (1U << 31)

/* A module's `state_size` bytes, zeroes at first. NULL if the model has no such module. */
void *model_state(struct model *model, const struct module *module);

/* Tells every module, in order. */
void model_announce(struct model *model, const struct change *change);

/* Ends with NULL. */
const struct module *const *model_modules(struct model *model);
/* NOLINTBEGIN(bugprone-macro-parentheses): `item` is a name that is being declared */
#define MODULE_EACH(item, model)                                                                   \
    for (const struct module *const *item = model_modules(model); *item; item++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* When the mount began or was last upgraded, on the boot clock, and whether with this worker. */
uint64_t model_since_ns(struct model *model);
bool model_is_fresh(struct model *model);
