/*
 * The subjects that exist, and their profiles. Everything but start and stop may be called from
 * any thread. A subject that has gone gives -ENOENT.
 */
#pragma once

#include "profilefs/base/settings.h"
#include "profilefs/base/tenant.h"
#include "profilefs/schema/profile.h"

/* It owns the state of discovery and of every module, and is passed to whatever needs any. */
struct model;
struct module;

/* Whether a worker could start with these settings and their rules. It changes nothing. */
int model_check(const struct module *const *modules, const struct settings *settings,
                struct error *error);

/* NULL without memory. `modules` ends with NULL; it and the settings must outlive the model. */
struct model *model_new(const struct module *const *modules, const struct settings *settings);
void model_free(struct model *model);

/* Returns once every existing container is known. */
int model_start(struct model *model, struct error *error);
void model_stop(struct model *model);

const struct settings *model_settings(struct model *model);

/* Has every module bring its lines of `status` up to date. */
void model_refresh_status(struct model *model);

/*
 * Finds a subject by its file name: a container (also by ID), node, finished run,
 * job or request; the cluster needs no name. `node` is a remote container's node, else "". A local
 * container that is not known yet is looked for, which takes a moment but never long. It never
 * waits for the network.
 */
int model_find(struct model *model, enum subject_kind kind, const char *node, const char *name,
               struct subject *subject);

/* The same for a local container, as if there were only `outer`, if given, and those in it. */
int model_find_within(struct model *model, const char *outer, const char *name,
                      struct subject *subject);

/* The process that a thread belongs to. */
int model_find_task(pid_t thread, struct subject *subject);

struct listed {
    uint64_t id; /* 1 to 2^62, the same for as long as the entry exists */
    uid_t owner;
    char name[NAME_SIZE];
};
typedef LIST_OF(struct listed) listing;
int listing_append(listing *entries, uint64_t id, uid_t owner, const char *name);

/*
 * Lists containers, nodes, finished runs, jobs or requests, by rising `id`. With a remote `node`
 * it may wait for the network, for less than two seconds.
 */
int model_list(struct model *model, enum subject_kind kind, const char *node, listing *entries);

/* The containers of a node at its past time. Their owners are not given. */
int model_list_past(struct model *model, const struct subject *node, listing *entries);

/* The processes of a local container (descendants included) or of this node, by rising PID. */
int model_list_tasks(struct model *model, const struct subject *subject, pid_list *pids);

/* One container, whatever it is called. All zeroes is none. */
struct container_mark {
    uint64_t serial;
    uint32_t slot;
};

/* -ENOENT if it has gone; -ESTALE if the mark is from before an upgrade. */
int model_name_of(struct model *model, const struct container_mark *mark, char name[NAME_SIZE]);

/* Where a thread is, which decides what it may see. */
struct membership {
    char container[NAME_SIZE];   /* its innermost listed container, or "" */
    char confinement[NAME_SIZE]; /* the innermost listed container of a container runtime, or "" */
    bool confined;               /* in a container runtime's cgroup, even one that is not watched */
    bool trusted;                /* `confinement` is named by --trust, and root owns it */
    struct container_mark container_mark, confinement_mark;

    /* The outermost container of a container runtime, which answers for all that is in it. */
    uint64_t outermost_serial;
    uid_t outermost_owner;
};
int model_membership(struct model *model, pid_t thread, struct membership *membership);

/* Whether the local container `inner` is `outer`, or lies in it. */
bool model_contains(struct model *model, const char *outer, const char *inner);

struct origin;

/* What one reader may see. NULL stands for everything. */
struct view {
    tenant_id reader;
    /* For files that cover many containers. */
    bool (*shows)(const struct view *view, const struct subject *container);
    bool (*shows_addresses)(const struct view *view, const struct subject *subject);
    unsigned (*audience)(const struct view *view, const struct origin *origin); /* audience.h */
    /* Removes, renames and renumbers; the diagnosis is made from what is left. */
    void (*redact)(const struct view *view, const struct subject *subject, struct profile *profile);
};

/*
 * Measures now. `profile` needs no setting up, and is to be freed whatever the result. A source
 * that fails leaves its figures unmeasured. It takes less than two seconds.
 */
int model_profile(struct model *model, const struct subject *subject, source_set sources,
                  const struct view *view, struct profile *profile);

/* The same with no view and no diagnosis, for another node, which makes its own. */
int model_measure(struct model *model, const struct subject *subject, source_set sources,
                  struct profile *profile);

/* As model_profile, for each local container, at far less cost. A result other than 0 ends it. */
typedef int profile_visitor(const struct subject *subject, const struct profile *profile,
                            void *context);
int model_each_container(struct model *model, source_set sources, const struct view *view,
                         profile_visitor *visit, void *context);

/* The same for this node as `node` has it, which may be in the past. */
int model_each_container_of(struct model *model, const struct subject *node, source_set sources,
                            const struct view *view, profile_visitor *visit, void *context);
