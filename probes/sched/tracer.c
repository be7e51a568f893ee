/* Starts and stops the scheduler's programs, and reads the events that they send. */
#include "profilefs/probes/tracer.h"

#include <bpf/bpf.h>
#include <sched.skel.h>
#include <sched_old.skel.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "probes/sched/state.h"

#define INITIAL_PID_NAMESPACE 0xEFFFFFFCU
#define BLAME_BATCH 256

_Static_assert(HIERARCHY_MAX == TRACED_HIERARCHIES, "the programs must know every hierarchy");

static int size_maps(struct bpf_object *object, void *context)
{
    (void)context;
    int cpus = libbpf_num_possible_cpus();
    struct bpf_map *map = bpf_object__find_map_by_name(object, "cpus");
    return cpus < 0 ? cpus : bpf_map__set_max_entries(map, (unsigned)cpus);
}

static int fill_control(const struct loaded_object *object, void *context)
{
    const struct hierarchies *hierarchies = context;
    struct control control = {.hierarchies = hierarchies->count, .started_ns = boot_ns()};
    memcpy(control.calls, call_kinds, sizeof(control.calls));
    for (u64 i = 0; i < SHORT_WAITS; i++)
        control.short_buckets[i] = (u8)histogram_bucket(i * SHORT_WAIT_NS + SHORT_WAIT_NS / 2);
    for (unsigned i = 0; i < hierarchies->count; i++)
        control.hierarchy_ids[i] = hierarchies->items[i].id;
    return pools_create(object, &control)
               ?: bpf_map_update_elem(loader_fd(object, "control"), &(u32){0}, &control, BPF_ANY);
}

static bool has_hierarchies(const struct control *control, const struct hierarchies *hierarchies)
{
    bool same = control->hierarchies == hierarchies->count;
    for (unsigned i = 0; same && i < hierarchies->count; i++)
        same = control->hierarchy_ids[i] == hierarchies->items[i].id;
    return same;
}

/* Starts to trace every thread that is not traced yet. */
static int adopt_threads(struct tracer *tracer)
{
    CLEANUP(close_fd) int walk = bpf_iter_create(loader_fd(&tracer->object, "adopt_all"));
    if (walk < 0)
        return walk;
    char nothing;
    while (read(walk, &nothing, sizeof(nothing)) < 0) {
        if (errno != EAGAIN && errno != EINTR)
            return -errno;
        if (tracer->control->supplying && tracer_make_room(tracer) < 0)
            tracer->control->supplying = false;
    }
    tracer->control->supplying = false;
    tracer->control->adopted = true;
    return 0;
}

#define KEPT_WAITS 1024

static void keep_waits(struct tracer *tracer, const struct exit_waits *waits)
{
    if (tracer->exit_waits || (tracer->exit_waits = calloc(KEPT_WAITS, sizeof(*waits))))
        tracer->exit_waits[waits->pid % KEPT_WAITS] = *waits;
}

int tracer_exited_waits(const struct tracer *tracer, pid_t pid, uint64_t start_ns,
                        struct histogram *waits)
{
    const struct exit_waits *kept =
        tracer->exit_waits ? &tracer->exit_waits[pid % KEPT_WAITS] : NULL;
    if (!kept || kept->pid != (uint64_t)pid || kept->start_ns != start_ns)
        return -ENODATA;
    for (size_t i = 0; i < COUNT_OF(kept->waits); i++)
        waits->counts[2 * i] += kept->waits[i];
    waits->sum_ns += kept->waited_ns;
    waits->coarse = true;
    return 0;
}

static int read_exit(void *context, void *data, size_t size)
{
    exit_events *events = ((struct tracer *)context)->exit_list;
    if (size == sizeof(struct exit_waits))
        keep_waits(context, data);
    else if (size >= sizeof(struct exit_event))
        LIST_APPEND(events, *(const struct exit_event *)data);
    return 0;
}

static int read_poll(void *context, void *data, size_t size)
{
    (void)size;
    const struct tracer *tracer = context;
    tracer->visit_poll(data, tracer->poll_context);
    return 0;
}

static void *map_array(const struct tracer *tracer, const char *name, size_t size, int protection)
{
    void *array = mmap(NULL, size, protection, MAP_SHARED, loader_fd(&tracer->object, name), 0);
    return array == MAP_FAILED ? NULL : array;
}

static int map_memory(struct tracer *tracer)
{
    int polls = loader_fd(&tracer->object, "polls");
    tracer->settle = loader_fd(&tracer->object, "settle");
    tracer->cpu_count = (unsigned)libbpf_num_possible_cpus();
    size_t cpu_bytes = tracer->cpu_count * sizeof(*tracer->cpus);
    tracer->control = map_array(tracer, "control", sizeof(struct control), PROT_READ | PROT_WRITE);
    tracer->accounts =
        map_array(tracer, "accounts", sizeof(struct accounts), PROT_READ | PROT_WRITE);
    if (!tracer->control || !tracer->accounts ||
        !(tracer->cpus = map_array(tracer, "cpus", cpu_bytes, PROT_READ)) ||
        !(tracer->exit_ring = ring_buffer__new(tracer_exits_fd(tracer), read_exit, tracer, NULL)) ||
        !(tracer->poll_ring = ring_buffer__new(polls, read_poll, tracer, NULL)))
        return -errno;
    return uses_open(tracer) ?: slots_open(tracer);
}

/* -ESTALE if the inherited cgroup sets are made of other hierarchies than these. */
static int start(struct tracer *tracer, const struct hierarchies *hierarchies, struct error *error)
{
    struct object_spec spec = {
        .name = TRACER_OBJECT,
        .needs = LINUX_WITH_ATOMICS,
        .events = "the scheduler's trace events",
        .optional_events = "io_uring",
        .prepare = size_maps,
        .configure = fill_control,
        .context = (void *)hierarchies,
    };
    spec.bytes = VARIANT_BYTES(sched, &spec.size);
    int result = loader_open(&tracer->object, &spec, error);
    if (result < 0)
        return result;
    if ((result = map_memory(tracer)) < 0)
        return error_set(error, result, "cannot map the programs' memory: %s", strerror(-result));
    tracer->check_freezer =
        hierarchies->freezer < 0 ? -1 : loader_fd(&tracer->object, "check_freezer");
    if (!has_hierarchies(tracer->control, hierarchies))
        return error_set(error, -ESTALE, "the cgroup hierarchies have changed");
    tracer->control->supplying = !tracer->control->adopted;
    if (!tracer->control->adopted && (result = adopt_threads(tracer)) < 0)
        return error_set(error, result, "cannot list the threads: %s", strerror(-result));
    return 0;
}

int tracer_open(struct tracer **opened, const struct hierarchies *hierarchies, struct error *error)
{
    *opened = NULL;

    /* The programs see every thread, by the number that it has in the initial namespace. */
    struct stat namespace;
    if (stat("/proc/self/ns/pid", &namespace) == 0 && namespace.st_ino != INITIAL_PID_NAMESPACE)
        return error_set(error, -ENOTSUP, "not in the host's PID namespace");

    struct tracer *tracer = calloc(1, sizeof(*tracer));
    if (!tracer)
        return error_set(error, -ENOMEM, "%s", strerror(ENOMEM));
    int result = start(tracer, hierarchies, error);
    if (result == 0) {
        *opened = tracer;
        return 0;
    }
    tracer_close(tracer);
    tracer_discard();
    return result == -ESTALE ? tracer_open(opened, hierarchies, error) : result;
}

void tracer_close(struct tracer *tracer)
{
    free(tracer->exit_waits);
    ring_buffer__free(tracer->exit_ring);
    ring_buffer__free(tracer->poll_ring);
    free(tracer->use_cursors);
    pools_close(tracer);
    if (tracer->control)
        munmap(tracer->control, sizeof(*tracer->control));
    if (tracer->accounts)
        munmap(tracer->accounts, sizeof(*tracer->accounts));
    if (tracer->cpus)
        munmap((void *)tracer->cpus, tracer->cpu_count * sizeof(*tracer->cpus));
    loader_close(&tracer->object);
    free(tracer);
}

void tracer_discard(void)
{
    loader_discard(TRACER_OBJECT);
}

uint64_t tracer_started_ns(const struct tracer *tracer)
{
    return tracer->control->started_ns;
}

uint64_t tracer_overflows(const struct tracer *tracer)
{
    return PEEK(tracer->control->drops[DROP_THREADS]) + PEEK(tracer->control->drops[DROP_CSETS]);
}

void tracer_begin_window(struct tracer *tracer, uint64_t now_ns)
{
    __atomic_store_n(&tracer->control->window_start_ns, now_ns, __ATOMIC_SEQ_CST);
}

/* Threads that still find no room are counted again, which brings another try. */
void tracer_retry(struct tracer *tracer)
{
    uint64_t drops = tracer_overflows(tracer);
    if (drops != tracer->drops_retried)
        adopt_threads(tracer);
    tracer->drops_retried = drops;
}

void tracer_read_usage(struct tracer *tracer, struct tracer_usage *usage)
{
    slots_update(tracer);
    *usage = (struct tracer_usage){.map_bytes = loader_map_bytes()};
    struct cset_info cset;
    for (enum pool pool = 0; pool < POOL_COUNT; pool++) {
        for (uint32_t slot = 0; (slot = next_slot(tracer, pool, slot));)
            usage->traced[pool] += pool == POOL_CSETS ? tracer_cset(tracer, slot, &cset) == 0
                                                      : tracer->ids[pool].of[slot].group != 0;
    }
    for (enum drop drop = 0; drop < DROP_COUNT; drop++)
        usage->drops[drop] = PEEK(tracer->control->drops[drop]);
    usage->uses_dropped = tracer->uses_dropped;
    usage->late_events = PEEK(tracer->control->late_events);
}

int tracer_exited_times(struct tracer *tracer, pid_t thread, uint64_t state_ns[STATE_COUNT])
{
    int map = loader_fd(&tracer->object, "exited_threads");
    return bpf_map_lookup_elem(map, &thread, state_ns) ? -ESRCH : 0;
}

double tracer_blame_fullness(const struct tracer *tracer)
{
    return (double)PEEK(tracer->control->blamed) / BLAME_ENTRIES;
}

double tracer_take_blame(struct tracer *tracer, blame_visitor *visit, void *context)
{
    if (!__atomic_exchange_n(&tracer->control->blamed, 0, __ATOMIC_SEQ_CST))
        return 0;
    int map = loader_fd(&tracer->object, "blame");
    struct blame_key keys[BLAME_BATCH];
    u64 amounts[BLAME_BATCH];
    u32 cursor, taken = 0;
    for (void *from = NULL;; from = &cursor) {
        u32 count = BLAME_BATCH;
        int result =
            bpf_map_lookup_and_delete_batch(map, from, &cursor, keys, amounts, &count, NULL);
        for (u32 i = 0; (result == 0 || result == -ENOENT) && i < count; i++, taken++)
            visit(&keys[i], amounts[i], context);
        if (result < 0)
            break;
    }
    shares_forget(tracer, DROP_BLAME);
    return (double)taken / BLAME_ENTRIES;
}

void tracer_take_polls(struct tracer *tracer, poll_visitor *visit, void *context)
{
    tracer->visit_poll = visit;
    tracer->poll_context = context;
    ring_buffer__consume(tracer->poll_ring);
    shares_forget(tracer, DROP_POLLS);
}

int tracer_exits_fd(const struct tracer *tracer)
{
    return loader_fd(&tracer->object, "exits");
}

void tracer_take_exits(struct tracer *tracer, exit_events *events)
{
    tracer->exit_list = events;
    ring_buffer__consume(tracer->exit_ring);
    shares_forget(tracer, DROP_EXITS);
}
