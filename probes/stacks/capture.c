/* Loads the stack programs, and collects their samples. */
#include "profilefs/probes/capture.h"

#include <bpf/bpf.h>
#include <linux/perf_event.h>
#include <stacks.skel.h>
#include <stacks_old.skel.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "probes/bpf/loader.h"
#include "probes/stacks/layout.h"

#define PACING_NS (250 * NS_PER_MS)
#define LONGEST_PERIOD_NS (4 * NS_PER_SECOND)

static const struct pace {
    uint64_t shortest_ns;
    double per_second;
} paces[SAMPLE_KINDS] = {
    [SAMPLE_CPU] = {TICK_NS, 1000},
    [SAMPLE_WAIT] = {NS_PER_MS, 100},
};

/* All that the tracer's headers declare, or empty ones would be made. */
static const struct loan {
    const char *lender, *map;
} loaned[] = {
    {"sched", "control"},
    {"sched", "accounts"},
    {"sched", "cpus"},
    {"sched", "threads"},
    {"sched", "processes"},
    {"sched", "csets"},
    {"sched", "thread_slots"},
    {"sched", "thread_hints"},
    {"sched", "blame"},
    {"sched", "process_slots"},
    {"sched", "holdings"},
    {"sched", "blank_group"},
    {"sched", "carries"},
    {"sched", "exited_threads"},
    {"sched", "threads_spill"},
    {"sched", "processes_spill"},
    {"sched", "csets_spill"},
    {"sched", "exits"},
    {"sched", "polls"},
    {"sockets", "quick_tcp_ends"},
    {"sockets", "tcp_ends"},
    {"sockets", "quick_unix_connections"},
    {"sockets", "unix_connections"},
};
_Static_assert(COUNT_OF(loaned) <= COUNT_OF(((struct capture_loans *)0)->ids), "room for each");

struct capture {
    struct bpf_object *object;
    LIST_OF(struct bpf_link *) links;
    int sweep, followed; /* a link and a map, which the two above own */
    struct sampling_control *control;
    struct ring_buffer *ring;
    sample_visitor *visit;
    void *context;
    uint64_t until_ns; /* or a sampler that cannot keep up would never do anything else */
    LIST_OF(int) clocks;
    uint64_t paced_ns[SAMPLE_KINDS];
};

int capture_find_loans(struct capture_loans *loans)
{
    *loans = (struct capture_loans){0};
    for (size_t i = 0; i < COUNT_OF(loaned); i++) {
        struct bpf_map_info info = {0};
        int fd = loader_kept_fd(loaned[i].lender, loaned[i].map);
        if (fd >= 0 && bpf_obj_get_info_by_fd(fd, &info, &(uint32_t){sizeof(info)}) == 0)
            loans->ids[i] = info.id;
    }
    return loans->ids[0] ? 0 : -ENOENT;
}

static int borrow_maps(struct bpf_object *object, const struct capture_loans *loans)
{
    for (size_t i = 0; i < COUNT_OF(loaned); i++) {
        if (!loans->ids[i])
            continue;
        CLEANUP(close_fd) int fd = bpf_map_get_fd_by_id(loans->ids[i]);
        struct bpf_map *map = bpf_object__find_map_by_name(object, loaned[i].map);
        int result = fd < 0 ? fd : bpf_map__reuse_fd(map, fd);
        if (result < 0)
            return result;
    }
    return 0;
}

static int map_fd(const struct capture *capture, const char *name)
{
    return bpf_object__find_map_fd_by_name(capture->object, name);
}

/* All but the one for the clocks, whose section names no event. */
static int attach_programs(struct capture *capture)
{
    for (struct bpf_program *program = NULL;
         (program = bpf_object__next_program(capture->object, program));) {
        if (!bpf_program__autoload(program) || !strchr(bpf_program__section_name(program), '/'))
            continue;
        struct bpf_link **link = LIST_ADD(&capture->links);
        if (!link || !(*link = bpf_program__attach(program)))
            return -errno;
        if (strcmp(bpf_program__name(program), "sweep") == 0)
            capture->sweep = bpf_link__fd(*link);
    }
    return 0;
}

int capture_open_event(struct perf_event_attr *attributes, int cpu)
{
    attributes->type = PERF_TYPE_SOFTWARE;
    attributes->size = sizeof(*attributes);
    int fd = (int)syscall(SYS_perf_event_open, attributes, -1, cpu, -1, PERF_FLAG_FD_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

/* Nobody reads it: a ring that is mapped read-only is written over. It goes with the process. */
static int add_doorbell(const struct capture *capture, int cpu)
{
    struct perf_event_attr output = {.config = PERF_COUNT_SW_BPF_OUTPUT,
                                     .sample_type = PERF_SAMPLE_RAW,
                                     .sample_period = 1,
                                     .wakeup_events = 1};
    CLEANUP(close_fd) int event = capture_open_event(&output, cpu);
    if (event < 0)
        return event;
    if (mmap(NULL, 2 * (size_t)getpagesize(), PROT_READ, MAP_SHARED, event, 0) == MAP_FAILED)
        return -errno;
    return bpf_map_update_elem(map_fd(capture, "doorbells"), &cpu, &event, BPF_ANY);
}

static int add_clock(struct capture *capture, int cpu)
{
    struct perf_event_attr clock = {.config = PERF_COUNT_SW_CPU_CLOCK, .sample_period = TICK_NS};
    int event = capture_open_event(&clock, cpu);
    if (event < 0)
        return event;
    int program = bpf_program__fd(bpf_object__find_program_by_name(capture->object, "on_tick"));
    return LIST_APPEND(&capture->clocks, event)
               ?: ioctl(event, PERF_EVENT_IOC_SET_BPF, program) < 0 ? -errno
                                                                    : 0;
}

static int open_events(struct capture *capture)
{
    for (int cpu = 0; cpu < libbpf_num_possible_cpus(); cpu++) {
        int result = add_doorbell(capture, cpu) ?: add_clock(capture, cpu);
        if (result < 0 && result != -ENODEV)
            return result;
    }
    return 0;
}

static int read_sample(void *context, void *data, size_t size)
{
    (void)size;
    const struct capture *capture = context;
    const struct stack_sample *sample = data;
    capture->visit(sample, sample + 1, capture->context);
    return sample->time_ns > capture->until_ns ? -EAGAIN : 0;
}

static int share_memory(struct capture *capture, const struct capture_scope *scope)
{
    struct sampling_control *control = mmap(NULL, sizeof(*control), PROT_READ | PROT_WRITE,
                                            MAP_SHARED, map_fd(capture, "sampling"), 0);
    if (control == MAP_FAILED)
        return -errno;
    capture->control = control;
    capture->followed = map_fd(capture, "followed");
    control->scope = *scope;
    for (size_t kind = 0; kind < SAMPLE_KINDS; kind++) {
        control->period_ns[kind] = paces[kind].shortest_ns;
        capture->paced_ns[kind] = boot_ns();
    }
    capture->ring = ring_buffer__new(map_fd(capture, "samples"), read_sample, capture, NULL);
    return capture->ring ? 0 : -errno;
}

int capture_open(struct capture **opened, const struct capture_loans *loans,
                 const struct capture_scope *scope, sample_visitor *visit, void *context,
                 struct error *error)
{
    libbpf_set_print(kernel_note_verdict);
    size_t size;
    const void *bytes = VARIANT_BYTES(stacks, &size);
    LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = "stacks");
    struct capture *capture = *opened = calloc(1, sizeof(*capture));
    if (!capture || !(capture->object = bpf_object__open_mem(bytes, size, &options)))
        return error_set(error, -errno, "cannot open the programs: %s", strerror(errno));
    capture->visit = visit;
    capture->context = context;

    int result = borrow_maps(capture->object, loans);
    if (result < 0)
        return error_set(error, result, "cannot use the tracer's maps: %s", strerror(-result));
    loader_fit_maps(capture->object);
    if ((result = bpf_object__load(capture->object)) < 0)
        return error_set(error, result, "cannot load the programs: %s",
                         kernel_refusal(capture->object, result, NULL).text);
    if ((result = share_memory(capture, scope)) < 0)
        return error_set(error, result, "cannot map the programs' memory: %s", strerror(-result));
    if ((result = attach_programs(capture)) < 0)
        return error_set(error, result, "cannot attach to trace events: %s", strerror(-result));
    if ((result = open_events(capture)) < 0)
        return error_set(error, result, "cannot open perf events: %s", strerror(-result));
    return 0;
}

void capture_close(struct capture *capture)
{
    if (!capture)
        return;
    LIST_EACH(clock, &capture->clocks)
        close(*clock);
    LIST_FREE(&capture->clocks);
    ring_buffer__free(capture->ring);
    if (capture->control)
        munmap(capture->control, sizeof(*capture->control));
    LIST_EACH(link, &capture->links)
        bpf_link__destroy(*link);
    LIST_FREE(&capture->links);
    bpf_object__close(capture->object);
    free(capture);
}

/* Sets the period that would have given the rate wanted: at once if there were far too many. */
static void pace(struct capture *capture, enum sample_kind kind, uint64_t now_ns)
{
    struct sampling_control *control = capture->control;
    uint64_t passed_ns = now_ns - capture->paced_ns[kind];
    double wanted = paces[kind].per_second * (double)MAX(passed_ns, PACING_NS) / NS_PER_SECOND;
    double earned = (double)__atomic_load_n(&control->earned[kind], __ATOMIC_RELAXED);
    if (passed_ns < PACING_NS && earned < wanted)
        return;
    double due = paces[kind].per_second * (double)passed_ns / NS_PER_SECOND;
    double period_ns = (double)control->period_ns[kind] * fmax(earned / due, 0.25);
    period_ns = fmin(fmax(period_ns, (double)paces[kind].shortest_ns), LONGEST_PERIOD_NS);
    __atomic_store_n(&control->period_ns[kind], (uint64_t)period_ns, __ATOMIC_RELAXED);
    __atomic_store_n(&control->earned[kind], 0, __ATOMIC_RELAXED);
    capture->paced_ns[kind] = now_ns;
}

void capture_take(struct capture *capture)
{
    for (enum sample_kind kind = 0; kind < SAMPLE_KINDS; kind++)
        pace(capture, kind, boot_ns());
    capture->until_ns = boot_ns();
    ring_buffer__consume(capture->ring);
}

void capture_take_losses(struct capture *capture, struct capture_losses *losses)
{
    struct capture_losses *counted = &capture->control->losses;
    losses->samples += __atomic_exchange_n(&counted->samples, 0, __ATOMIC_RELAXED);
    for (size_t state = 0; state < STATE_COUNT; state++)
        losses->state_ns[state] +=
            __atomic_exchange_n(&counted->state_ns[state], 0, __ATOMIC_RELAXED);
}

int capture_sweep(struct capture *capture)
{
    return bpf_iter_create(capture->sweep);
}

bool capture_has_stood_still(struct capture *capture, const struct stack_sample *sample)
{
    struct followed_thread thread;
    return bpf_map_lookup_elem(capture->followed, &sample->slot, &thread) == 0 &&
           thread.arrivals == sample->arrivals;
}
