/* Finds or makes the recording that a reader wants, within the limits. */
#include "profilefs/stacks/recordings.h"

#include <parts.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utlist.h>

#include "fs/stacks/state.h"
#include "profilefs/base/status.h"
#include "profilefs/requests/command_runs.h"
#include "profilefs/sources/scheduling.h"

#define SAMPLINGS_PER_TENANT 2
#define SAMPLINGS_OF_TENANTS 8
#define SAMPLINGS_OF_ROOT 16
#define RECORDINGS_PER_TENANT 16
#define RECORDINGS_OF_ROOT 128
#define READERS_PER_RECORDING 64

#define TOGETHER_NS (200 * NS_PER_MS) /* readers that come within this get the same recording */
#define RETRY_NS (200 * NS_PER_MS)    /* for an open that a signal has interrupted */

#define REFUSALS "stack_refusals"

static struct stacks *stacks_of(struct model *model)
{
    return model_state(model, &stacks_module);
}

static int scope_of_task(struct model *model, const struct recording_request *request,
                         struct capture_scope *scope)
{
    struct process_stat task;
    if (process_read_stat(request->subject->pid, 0, &task) < 0 ||
        task.start_ticks != request->subject->start_ticks)
        return -ENOENT;
    scope->pid = (uint32_t)task.pid;
    scope->start_ns = task.start_ns + NS_PER_SECOND / (uint64_t)sysconf(_SC_CLK_TCK);
    scope->descendants = request->reader == task.pid && command_run_is_led_by(model, task.pid);
    scope->keeps_user = !request->sees_all;
    scope->uid = request->sees_all ? 0 : task.uid;
    scope->only_dumpable = scope->uid && scope->uid == request->user;
    return 0;
}

static int scope_of_container(struct model *model, const struct recording_request *request,
                              struct capture_scope *scope)
{
    struct container container;
    if (container_by_name(model, request->subject->name, &container) < 0)
        return -ENOENT;
    const struct hierarchies *hierarchies = model_hierarchies(model);
    const char *path = container.cgroup.path[1] ? container.cgroup.path + 1 : ".";
    for (unsigned i = 0; i < hierarchies->count; i++) {
        struct stat status;
        if (container.cgroup.present & 1U << i &&
            fstatat(hierarchies->items[i].fd, path, &status, 0) == 0)
            scope->cgroups[scope->cgroup_count++] =
                (struct scope_cgroup){(u64)hierarchies->items[i].id, status.st_ino};
    }
    scope->keeps_user = scope->only_dumpable = request->own_only;
    scope->uid = request->own_only ? request->user : 0;
    return scope->cgroup_count ? 0 : -ENOENT;
}

static int make_job(struct model *model, const struct recording_request *request,
                    struct sampler_job *job)
{
    if (!WITH_STACKS || !scheduling_tracer_started_ns(model) || capture_find_loans(&job->loans) < 0)
        return -ENODATA;
    if (request->subject->kind == SUBJECT_TASK)
        return scope_of_task(model, request, &job->scope);
    return request->subject->kind == SUBJECT_CONTAINER
               ? scope_of_container(model, request, &job->scope)
               : 0;
}

static bool has_reader(const struct recording *recording, pid_t pid, unsigned file)
{
    LIST_EACH(reader, &recording->readers) {
        if (reader->pid == pid && (!file || reader->file == file))
            return true;
    }
    return false;
}

static bool will_do(const struct recording *recording, const struct recording_request *request,
                    uint64_t now_ns)
{
    if (recording->seconds != request->seconds || request->seconds == UNTIL_READ ||
        recording->stage < 0 || recording->readers.count >= READERS_PER_RECORDING)
        return false;
    bool is_known = has_reader(recording, request->reader, 0);
    if (recording->stage == RECORDING_FINISHED)
        return is_known && now_ns < recording->kept_until_ns;
    return !recording->sampling->is_closed &&
           (is_known || !recording->started_ns || now_ns < recording->started_ns + TOGETHER_NS);
}

static bool has_scope(const struct sampling *sampling, const struct sampler_job *job)
{
    return memcmp(&sampling->job.scope, &job->scope, sizeof(job->scope)) == 0;
}

static struct recording *find_recording(const struct stacks *stacks, const struct sampler_job *job,
                                        const struct recording_request *request)
{
    uint64_t now_ns = boot_ns();
    struct sampling *sampling;
    struct recording *recording;
    DL_FOREACH(stacks->samplings, sampling) {
        DL_FOREACH(sampling->recordings, recording) {
            if (has_scope(sampling, job) && will_do(recording, request, now_ns))
                return recording;
        }
    }
    return NULL;
}

static bool has_room(const struct stacks *stacks, tenant_id tenant, bool needs_sampling)
{
    unsigned samplings = 0, of_tenants = 0, recordings = 0;
    const struct sampling *sampling;
    const struct recording *recording;
    DL_FOREACH(stacks->samplings, sampling) {
        samplings += !sampling->is_over && sampling->tenant == tenant;
        of_tenants += !sampling->is_over && sampling->tenant != TENANT_ROOT;
        DL_FOREACH(sampling->recordings, recording)
            recordings += recording->tenant == tenant;
    }
    if (tenant == TENANT_ROOT)
        return recordings < RECORDINGS_OF_ROOT &&
               (!needs_sampling || samplings < SAMPLINGS_OF_ROOT);
    return recordings < RECORDINGS_PER_TENANT &&
           (!needs_sampling ||
            (samplings < SAMPLINGS_PER_TENANT && of_tenants < SAMPLINGS_OF_TENANTS));
}

/* Its thread cannot begin until the lock is let go. */
static struct sampling *add_sampling(struct stacks *stacks, const struct sampler_job *job,
                                     const struct recording_request *request)
{
    struct sampling *sampling = malloc(sizeof(*sampling));
    if (!sampling)
        return NULL;
    *sampling = (struct sampling){stacks, *request->subject, *job, request->tenant,
                                  .doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    if (sampling->doorbell < 0 || sampling_start(sampling) < 0) {
        close_fd(&sampling->doorbell);
        free(sampling);
        return NULL;
    }
    DL_APPEND(stacks->samplings, sampling);
    return sampling;
}

static int add_recording(struct stacks *stacks, const struct sampler_job *job,
                         const struct recording_request *request, struct recording **added)
{
    struct sampling *sampling = stacks->samplings;
    while (sampling && (sampling->is_closed || !has_scope(sampling, job)))
        sampling = sampling->next;
    if (stacks->is_stopping || !has_room(stacks, request->tenant, !sampling))
        return -EAGAIN;
    if (!sampling && !(sampling = add_sampling(stacks, job, request)))
        return -ENOMEM;
    struct recording *recording = *added = malloc(sizeof(*recording));
    if (!recording)
        return -ENOMEM;
    *recording = (struct recording){.sampling = sampling,
                                    .seconds = request->seconds,
                                    .tenant = request->tenant,
                                    .asked_ns = boot_ns(),
                                    .first_cut = NO_CUT,
                                    .last_cut = NO_CUT};
    recording->stage = call_tree_init(&recording->tree);
    DL_APPEND(sampling->recordings, recording);
    return 0;
}

int recording_begin(struct model *model, const struct recording_request *request,
                    struct recording **recording)
{
    struct stacks *stacks = stacks_of(model);
    struct sampler_job job = {0};
    int result = stacks ? make_job(model, request, &job) : -ENODATA;
    if (result < 0)
        return result;

    LOCKED(&stacks->lock);
    struct recording *found = find_recording(stacks, &job, request);
    if (!found && (result = add_recording(stacks, &job, request, &found)) < 0) {
        status_count(REFUSALS, result == -EAGAIN);
        return result;
    }
    if (!has_reader(found, request->reader, request->file)) {
        LIST_APPEND(&found->readers, (struct recording_reader){request->reader, request->file});
        if (found->stage == RECORDING_FINISHED)
            found->kept_until_ns = boot_ns() + REOPENING_NS;
    }
    found->users++;
    eventfd_write(found->sampling->doorbell, 1);
    *recording = found;
    return 0;
}

void recording_end(struct recording *recording)
{
    LOCKED(&recording->sampling->stacks->lock);
    recording->is_ending = true;
    eventfd_write(recording->sampling->doorbell, 1);
}

void recording_leave(struct recording *recording)
{
    LOCKED(&recording->sampling->stacks->lock);
    recording->users--;
    if (recording->stage != RECORDING_FINISHED)
        recording->kept_until_ns = boot_ns() + RETRY_NS;
    eventfd_write(recording->sampling->doorbell, 1);
}

int recording_stage(struct recording *recording)
{
    LOCKED(&recording->sampling->stacks->lock);
    return recording->stage;
}

const struct call_tree *recording_stacks(const struct recording *recording)
{
    return &recording->tree;
}

void recordings_listen(struct model *model, void (*changed)(void *context), void *context)
{
    struct stacks *stacks = stacks_of(model);
    if (!stacks)
        return;
    LOCKED(&stacks->listener_lock);
    stacks->changed = changed;
    stacks->context = context;
}

static int start(struct model *model, struct error *error)
{
    (void)error;
    stacks_of(model)->model = model;
    if (!WITH_STACKS)
        status_set("stacks", "off: left out of this build");
    else
        status_set("stacks", scheduling_tracer_started_ns(model) ? "on" : "off: it needs BPF");
    status_count(REFUSALS, 0);
    return 0;
}

static void stop(struct model *model)
{
    struct stacks *stacks = stacks_of(model);
    LOCKED(&stacks->lock);
    stacks->is_stopping = true;
    struct sampling *sampling;
    DL_FOREACH(stacks->samplings, sampling)
        eventfd_write(sampling->doorbell, 1);
    while (stacks->samplings)
        pthread_cond_wait(&stacks->sampling_gone, &stacks->lock);
}

static void report(struct model *model)
{
    struct stacks *stacks = stacks_of(model);
    unsigned count = 0;
    const struct sampling *sampling;
    LOCKED(&stacks->lock);
    DL_FOREACH(stacks->samplings, sampling)
        count += !sampling->is_over;
    status_set("stack_samplings", "%u", count);
}

const struct module stacks_module = {
    .state_size = sizeof(struct stacks),
    .start = start,
    .stop = stop,
    .status = report,
};
