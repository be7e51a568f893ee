/*
 * A process that is older than the sampler is read from procfs, and then followed by its events.
 * Those of all processes are followed, since any may yet move into the cgroup that is sampled.
 */
#include "fs/stacks/sampler/processes.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>

#include "profilefs/base/floor.h"
#include "profilefs/probes/proc.h"

#define MAPS_BYTES_MAX ((size_t)16 << 20)
#define AREAS_PER_PROCESS 4096
#define AREAS_MAX 400000 /* half of them only for those that are sampled */
#define KEPT_PATH_MAX 512

struct layout *layout_share(struct layout *layout)
{
    if (layout)
        layout->users++;
    return layout;
}

void layout_release(struct processes *processes, struct layout *layout)
{
    if (!layout || --layout->users)
        return;
    LIST_EACH(area, &layout->areas)
        free(area->mapping.path);
    processes->areas -= layout->areas.count;
    LIST_FREE(&layout->areas);
    free(layout);
}

const struct area *layout_find(const struct layout *layout, uint64_t address)
{
    const struct area *area = layout ? LIST_FLOOR(&layout->areas, mapping.start, address) : NULL;
    return area && address < area->mapping.end ? area : NULL;
}

/* With no room, the code there has no name. Of a long path, the end will do for a label. */
static void insert_area(struct processes *processes, struct process *process, size_t place,
                        struct area area)
{
    struct layout *layout = process->layout;
    if (layout->areas.count >= AREAS_PER_PROCESS ||
        processes->areas >= (process->is_sampled ? AREAS_MAX : AREAS_MAX / 2))
        return;
    size_t length = strlen(area.mapping.path);
    area.mapping.path =
        strdup(area.mapping.path + (length > KEPT_PATH_MAX ? length - KEPT_PATH_MAX : 0));
    if (!area.mapping.path || !LIST_ADD(&layout->areas)) {
        free(area.mapping.path);
        return;
    }
    struct area *at = &layout->areas.items[place];
    memmove(at + 1, at, (layout->areas.count - 1 - place) * sizeof(*at));
    *at = area;
    processes->areas++;
}

static bool own_layout(struct processes *processes, struct process *process)
{
    struct layout *shared = process->layout;
    if (shared && shared->users == 1)
        return true;
    process->layout = layout_share(calloc(1, sizeof(*shared)));
    for (size_t i = 0; shared && process->layout && i < shared->areas.count; i++)
        insert_area(processes, process, process->layout->areas.count, shared->areas.items[i]);
    layout_release(processes, shared);
    return process->layout;
}

static size_t place_of(const struct layout *layout, uint64_t address)
{
    return LEADING_COUNT(layout->areas.count, layout->areas.items[i_].mapping.end <= address);
}

static void unmap(struct processes *processes, struct process *process, uint64_t start,
                  uint64_t end)
{
    struct layout *layout = process->layout;
    for (size_t place; (place = place_of(layout, start)) < layout->areas.count &&
                       layout->areas.items[place].mapping.start < end;) {
        struct area *at = &layout->areas.items[place], old = *at, before = old, after = old;
        memmove(at, at + 1, (--layout->areas.count - place) * sizeof(*at));
        processes->areas--;
        after.mapping.offset += end - old.mapping.start;
        after.mapping.start = end;
        before.mapping.end = start;
        if (old.mapping.end > end)
            insert_area(processes, process, place, after);
        if (old.mapping.start < start)
            insert_area(processes, process, place, before);
        free(old.mapping.path);
    }
}

static void map(struct processes *processes, struct process *process,
                const struct code_event *event)
{
    if (!own_layout(processes, process))
        return;
    unmap(processes, process, event->mapping.start, event->mapping.end);
    insert_area(processes, process, place_of(process->layout, event->mapping.start),
                (struct area){.mapping = event->mapping, .mapped_ns = event->time_ns});
    if (process->is_sampled && !process->has_unsought)
        LIST_APPEND(&processes->unsought, process->pid);
    process->has_unsought = true;
    const char *path = event->mapping.path;
    process->has_compiled |= event->mapping.inode
                                 ? strncmp(path, "/memfd:", strlen("/memfd:")) == 0
                                 : strncmp(path, "[v", 2) != 0; /* the kernel's own */
}

static struct process *find(const struct processes *processes, pid_t pid)
{
    struct process *process;
    HASH_FIND(hh, processes->by_pid, &pid, sizeof(pid), process);
    return process;
}

static void forget(struct processes *processes, struct process *process)
{
    if (!process)
        return;
    HASH_DEL(processes->by_pid, process);
    layout_release(processes, process->layout);
    free(process);
}

/* In place of any other with its ID. It takes after `model`, which may be that one or NULL. */
static struct process *add(struct processes *processes, pid_t pid, const struct process *model,
                           uint64_t began_ns)
{
    struct process *process = malloc(sizeof(*process));
    if (process)
        *process = (struct process){.pid = pid,
                                    .thread = pid,
                                    .began_ns = began_ns,
                                    .is_sampled = model && model->is_sampled,
                                    .root = model ? model->root : NULL};
    forget(processes, find(processes, pid));
    if (!process)
        return NULL;
    HASH_ADD(hh, processes->by_pid, pid, sizeof(pid), process);
    if (HASH_WAS_ADDED(process))
        return process;
    free(process);
    return NULL;
}

static void apply(struct processes *processes, const struct code_event *event)
{
    struct process *process = find(processes, event->pid), *parent = find(processes, event->parent);
    if (event->kind == CODE_LOST) {
        processes->losses++;
        while (processes->by_pid)
            forget(processes, processes->by_pid);
    } else if (event->kind == CODE_RESUMED) {
        processes->losses--;
    } else if (event->kind == CODE_EXECUTED && !processes->losses) {
        add(processes, event->pid, process, event->time_ns);
    } else if (event->kind == CODE_FORKED && (!parent || parent == process)) {
        forget(processes, process);
    } else if (event->kind == CODE_FORKED &&
               (process = add(processes, event->pid, parent, event->time_ns))) {
        process->layout = layout_share(parent->layout);
        process->has_unsought = parent->has_unsought;
        process->has_compiled = parent->has_compiled;
    } else if (event->kind == CODE_EXITED && process) {
        process->has_exited = true;
    } else if (event->kind == CODE_MAPPED && process) {
        map(processes, process, event);
    }
}

static void take_events(struct processes *processes)
{
    code_event_list *pending = &processes->pending;
    if (processes->applied) {
        pending->count -= processes->applied;
        memmove(pending->items, pending->items + processes->applied,
                pending->count * sizeof(*pending->items));
        processes->applied = 0;
    }
    processes->taken_ns = boot_ns();
    code_events_take(processes->events, pending);
}

static void apply_until(struct processes *processes, uint64_t time_ns)
{
    if (time_ns >= processes->taken_ns)
        take_events(processes);
    while (processes->applied < processes->pending.count) {
        struct code_event *event = &processes->pending.items[processes->applied];
        if (event->time_ns > time_ns)
            break;
        apply(processes, event);
        free(event->mapping.path);
        processes->applied++;
    }
}

struct maps_reading {
    struct buffer text;
    pid_t thread;
};

static void read_maps(void *data)
{
    struct maps_reading *reading = data;
    char path[32];
    snprintf(path, sizeof(path), "/proc/%d/maps", reading->thread);
    if (buffer_read_file(&reading->text, AT_FDCWD, path, MAPS_BYTES_MAX) < 0)
        buffer_free(&reading->text);
}

static void discard_maps(void *data)
{
    buffer_free(&((struct maps_reading *)data)->text);
}

/* procfs tells how things are now, so whatever has changed since the sample is left out. */
static struct process *read_process(struct processes *processes, pid_t pid, pid_t thread)
{
    struct maps_reading reading = {.thread = thread};
    if (run_for_process(pid, read_maps, discard_maps, &reading, sizeof(reading)) < 0)
        return NULL;
    CLEANUP(code_event_list_free) code_event_list mappings = {0};
    if (reading.text.data)
        code_events_parse_maps(reading.text.data, &mappings);
    buffer_free(&reading.text);
    struct process *process =
        mappings.count ? add(processes, pid, &(struct process){.is_sampled = true}, 0) : NULL;
    if (!process)
        return NULL;
    LIST_EACH(mapping, &mappings)
        map(processes, process, mapping);

    take_events(processes);
    LIST_EACH(later, &processes->pending) {
        if (later->kind == CODE_LOST ||
            (later->pid == pid && (later->kind == CODE_EXECUTED || later->kind == CODE_FORKED))) {
            forget(processes, process);
            return NULL;
        }
        if (later->pid == pid && later->kind == CODE_MAPPED && process->layout)
            unmap(processes, process, later->mapping.start, later->mapping.end);
    }
    return process;
}

/* One that has gone with no root of its own is likely to have had its neighbours'. */
static void hold_files(struct processes *processes, struct process *process)
{
    struct code_files *files = &processes->files;
    struct code_root *likely = process->root ?: files->latest_root;
    process->root = code_files_root(files, process->thread) ?: process->root;
    process->has_unsought = false;
    if (!process->layout)
        return;
    LIST_EACH(area, &process->layout->areas) {
        if (!area->is_sought)
            area->file = code_files_binary(files, process->thread, process->root ?: likely,
                                           &area->mapping, area->mapped_ns);
        area->is_sought = true;
    }
}

int processes_start(struct processes *processes)
{
    code_files_start(&processes->files);
    return code_events_open(&processes->events);
}

struct process *processes_find(struct processes *processes, const struct stack_sample *sample)
{
    apply_until(processes, sample->time_ns);
    pid_t pid = (pid_t)sample->pid, thread = (pid_t)sample->tid;
    struct process *process = find(processes, pid);
    if (!process && (processes->losses || !(process = read_process(processes, pid, thread))))
        return NULL;
    process->is_sampled = true;
    process->thread = thread;
    if (process->has_unsought)
        hold_files(processes, process);
    if (!process->has_exited)
        process->thread = pid;
    return process;
}

void processes_advance(struct processes *processes, uint64_t now_ns)
{
    apply_until(processes, now_ns);
    struct process *process, *next;
    LIST_EACH(pid, &processes->unsought) {
        if ((process = find(processes, *pid)) && process->is_sampled && process->has_unsought)
            hold_files(processes, process);
    }
    processes->unsought.count = 0;
    if (now_ns - processes->swept_ns < NS_PER_SECOND / 4)
        return;
    processes->swept_ns = now_ns;
    HASH_ITER(hh, processes->by_pid, process, next) {
        if (process->has_exited && kill(process->pid, 0) < 0 && errno == ESRCH)
            forget(processes, process);
    }
}

struct perf_map_file *process_perf_map(struct processes *processes, struct process *process)
{
    if (process->has_sought_map || !process->has_compiled)
        return process->perf_map;
    process->has_sought_map = true;
    struct process_stat stat;
    if (!process->began_ns && process_read_stat(process->pid, process->thread, &stat) == 0)
        process->began_ns = stat.start_ns;
    if (process->began_ns)
        process->perf_map = code_files_perf_map(&processes->files, process->thread, process->root,
                                                process->began_ns);
    return process->perf_map;
}
