#include "fs/fuse/access.h"

#include <string.h>

#include "fs/fuse/procfs.h"
#include "profilefs/model/container.h"

bool access_sees_container(struct model *model, const struct reader *reader, const char *node,
                           const char *name)
{
    if (!reader_is_confined(reader))
        return true;
    return !*node && *reader->own &&
           (strcmp(reader->own, name) == 0 || model_contains(model, reader->own, name));
}

/* A name can pass to another container, but its cgroup's path and owner stay through restarts. */
static bool is_own_origin(struct model *model, const struct reader *reader,
                          const struct origin *origin)
{
    struct container own;
    if (origin->remote || !origin->cgroup || container_by_name(model, reader->own, &own) < 0 ||
        !path_is_within(origin->cgroup, own.cgroup.path))
        return false;
    return origin->owner == own.owner ||
           (own.owner == 0 && strcmp(origin->cgroup, own.cgroup.path) != 0);
}

enum audience access_audience(struct model *model, const struct reader *reader,
                              const struct origin *origin)
{
    if (reader->role == READER_SEES_ALL)
        return AUDIENCE_ROOT;
    if (reader_is_confined(reader) && !is_own_origin(model, reader, origin))
        return AUDIENCE_NONE;
    if (!reader->has_details || reader_misses_processes(reader))
        return AUDIENCE_STRICT;
    if (reader_is_confined(reader))
        return AUDIENCE_INSIDE;
    return origin->cgroup && !origin->remote && origin->owner == reader->uid ? AUDIENCE_OWNER
                                                                             : AUDIENCE_HOST;
}

static bool sees_past_container(struct model *model, const struct reader *reader,
                                const struct subject *subject)
{
    CLEANUP(profile_free) struct profile profile = {0};
    if (*subject->node || model_measure(model, subject, SOURCES(SOURCE_INFO), &profile) < 0)
        return false;
    struct origin origin = origin_of(subject, &profile);
    return is_own_origin(model, reader, &origin);
}

static bool in_private_namespace(const struct reader *reader, pid_t pid)
{
    return reader->private_pids && reader_number_for(reader, pid);
}

/* As the root of a rootless container is, for the tasks of its users. */
static bool is_root_beside(const struct reader *reader, pid_t pid)
{
    struct credentials task;
    return in_private_namespace(reader, pid) && procfs_read_credentials(pid, &task) == 0 &&
           procfs_is_root_over(reader->thread, reader->uid, task.uid);
}

static bool is_own_task(struct model *model, const struct reader *reader, pid_t pid)
{
    struct membership membership;
    if (!*reader->own)
        return pid == reader->pid || in_private_namespace(reader, pid);
    return model_membership(model, pid, &membership) == 0 &&
           access_sees_container(model, reader, "", membership.container);
}

/* The host's hidepid does not reach into a PID namespace, which has a procfs of its own. */
bool access_procfs_shows(const struct reader *reader, pid_t pid)
{
    if (reader->role == READER_SEES_ALL || reader->uid == 0)
        return true;
    if (!reader->has_details)
        return false;
    bool hidden =
        reader->hidden_by_own || (reader->hidden_by_host && !in_private_namespace(reader, pid));
    return !hidden || reader_owns(reader, pid);
}

bool access_sees_process(struct model *model, const struct reader *reader,
                         const struct subject *scope, pid_t pid)
{
    if (reader_is_confined(reader) && scope->kind != SUBJECT_CONTAINER &&
        !is_own_task(model, reader, pid))
        return false;
    return access_procfs_shows(reader, pid);
}

static bool has_owner(struct model *model, const struct subject *subject, uid_t uid)
{
    CLEANUP(profile_free) struct profile profile = {0};
    return model_profile(model, subject, SOURCES(SOURCE_INFO), NULL, &profile) == 0 &&
           profile.figures.of[FIGURE_UID] == (double)uid;
}

/* A user ID means nothing on another node, and a job or a node has no one owner. */
static bool owns(struct model *model, const struct reader *reader, const struct subject *subject)
{
    if (reader->role == READER_SEES_ALL)
        return true;
    if (subject->kind == SUBJECT_TASK)
        return reader_owns(reader, subject->pid) || is_root_beside(reader, subject->pid);
    if (reader_is_confined(reader))
        return subject->kind == SUBJECT_CONTAINER && access_sees(model, reader, subject);
    return !*subject->node && has_owner(model, subject, reader->uid);
}

bool access_sees_any(const struct reader *reader, enum subject_kind kind)
{
    return !reader_is_confined(reader) || kind == SUBJECT_CONTAINER || kind == SUBJECT_TASK ||
           kind == SUBJECT_NODE;
}

bool access_sees(struct model *model, const struct reader *reader, const struct subject *subject)
{
    if (reader->role == READER_SEES_ALL)
        return true;
    if (!access_sees_any(reader, subject->kind))
        return false;
    switch (subject->kind) {
    case SUBJECT_CONTAINER:
        if (subject_is_past(subject) && reader_is_confined(reader))
            return sees_past_container(model, reader, subject);
        return access_sees_container(model, reader, subject->node, subject->name);
    case SUBJECT_TASK:
        return access_sees_process(model, reader, subject, subject->pid);
    case SUBJECT_NODE:
        return !reader_is_confined(reader) || !*subject->node;
    case SUBJECT_REQUEST:
        return owns(model, reader, subject);
    default:
        return true;
    }
}

bool access_sees_listed(struct model *model, const struct reader *reader, enum subject_kind kind,
                        const char *node, const struct listed *entry)
{
    if (reader->role == READER_SEES_ALL)
        return true;
    switch (kind) {
    case SUBJECT_CONTAINER:
        return access_sees_container(model, reader, node, entry->name);
    case SUBJECT_NODE:
        return !reader_is_confined(reader) ||
               strcmp(entry->name, model_settings(model)->node_name) == 0;
    case SUBJECT_REQUEST:
        return !reader_is_confined(reader) && entry->owner == reader->uid;
    default:
        return !reader_is_confined(reader);
    }
}

bool access_lists_file(const struct reader *reader, unsigned directories, const struct file *file)
{
    if (!reader_is_confined(reader) || file->access == ACCESS_ANYONE || !(directories & IN_NODE))
        return true;
    return file->form == FORM_VALUE || (directories & file->directories & IN_SELF);
}

bool access_allows(struct model *model, const struct reader *reader, const struct subject *subject,
                   enum access access)
{
    bool private =
        access == ACCESS_OWNER || (access == ACCESS_TASK_OWNER && subject->kind == SUBJECT_TASK);
    return !private || owns(model, reader, subject);
}

bool access_opens_file(struct model *model, const struct reader *reader, unsigned directories,
                       const struct subject *subject, const struct file *file)
{
    return access_lists_file(reader, directories, file) &&
           access_allows(model, reader, subject, file->access);
}
