/* Starts the socket programs, and collects their flows. */
#include <bpf/bpf.h>
#include <sockets.skel.h>
#include <sockets_old.skel.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "probes/bpf/loader.h"
#include "probes/sockets/layout.h"
#include "profilefs/base/waits.h"
#include "profilefs/probes/sockets.h"

#define OBJECT_NAME "sockets"
#define FLOW_BATCH 32
#define PASSES_MAX 10
#define PASS_PAUSE_NS (NS_PER_MS / 2)

struct socket_tracer {
    struct loaded_object object;
    struct socket_control *control;
    uint64_t tracer_started_ns;
    LIST_OF(struct flow_key) collected;
};

static int choose_programs(struct bpf_object *object, void *context)
{
    (void)context;
    static const struct {
        const char *name;
        bool needs_lengths;
    } choices[] = {
        {"on_arrival", true}, {"on_segment", false}, {"on_send", true},
        {"on_receive", true}, {"on_copy", false},
    };
    bool has_lengths = !kernel_is_old() && kernel_has_type("btf_trace_sock_send_length");
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        struct bpf_program *program = bpf_object__find_program_by_name(object, choices[i].name);
        if (program)
            bpf_program__set_autoload(program, choices[i].needs_lengths == has_lengths);
    }
    return 0;
}

static int walk(int link)
{
    CLEANUP(close_fd) int fd = bpf_iter_create(link);
    if (fd < 0)
        return fd;
    char nothing;
    while (read(fd, &nothing, sizeof(nothing)) < 0) {
        if (errno != EAGAIN && errno != EINTR)
            return -errno;
    }
    return 0;
}

/* -ESTALE if the inherited programs use the maps of an earlier tracer. */
static int start(struct socket_tracer *tracer, struct error *error)
{
    struct object_spec spec = {
        .name = OBJECT_NAME,
        .needs = LINUX_WITH_ATOMICS,
        .events = "the trace events of sockets",
        .lender = "sched",
        .prepare = choose_programs,
    };
    if (loader_kept_fd(spec.lender, "threads") < 0)
        return error_set(error, -ENOENT, "the scheduler's maps are not kept");
    spec.bytes = VARIANT_BYTES(sockets, &spec.size);
    int result = loader_open(&tracer->object, &spec, error);
    if (result < 0)
        return result;

    struct socket_control *control =
        mmap(NULL, sizeof(*control), PROT_READ | PROT_WRITE, MAP_SHARED,
             loader_fd(&tracer->object, "socket_control"), 0);
    if (control == MAP_FAILED)
        return error_set(error, -errno, "cannot map the programs' memory: %s", strerror(errno));
    tracer->control = control;
    if (control->tracer_started_ns && control->tracer_started_ns != tracer->tracer_started_ns)
        return -ESTALE;
    control->tracer_started_ns = tracer->tracer_started_ns;
    struct timespec jiffy;
    clock_getres(CLOCK_MONOTONIC_COARSE, &jiffy);
    control->jiffy_ns = (u64)jiffy.tv_nsec;

    if (!control->adopted && (result = walk(loader_fd(&tracer->object, "adopt_listeners"))) < 0)
        return error_set(error, result, "cannot list the sockets: %s", strerror(-result));
    control->adopted = true;
    return 0;
}

int socket_tracer_open(struct socket_tracer **opened, uint64_t tracer_started_ns,
                       struct error *error)
{
    *opened = NULL;
    struct socket_tracer *tracer = calloc(1, sizeof(*tracer));
    if (!tracer)
        return error_set(error, -ENOMEM, "%s", strerror(ENOMEM));
    tracer->tracer_started_ns = tracer_started_ns;
    int result = start(tracer, error);
    if (result == 0) {
        *opened = tracer;
        return 0;
    }
    socket_tracer_close(tracer);
    socket_tracer_discard();
    return result == -ESTALE ? socket_tracer_open(opened, tracer_started_ns, error) : result;
}

void socket_tracer_close(struct socket_tracer *tracer)
{
    if (!tracer)
        return;
    if (tracer->control)
        munmap(tracer->control, sizeof(*tracer->control));
    loader_close(&tracer->object);
    LIST_FREE(&tracer->collected);
    free(tracer);
}

void socket_tracer_discard(void)
{
    loader_discard(OBJECT_NAME);
}

bool socket_tracer_sees_unix(const struct socket_tracer *tracer)
{
    return loader_fd(&tracer->object, "on_send") >= 0;
}

/* A connection that was locked may still add to the flows that are about to be collected. */
static int visit_all(struct socket_tracer *tracer)
{
    for (unsigned pass = 0; tracer->control->visited != tracer->control->sweep; pass++) {
        if (pass == PASSES_MAX || (pass && !may_wait()))
            return -EBUSY;
        if (pass)
            sleep_until_boot_ns(boot_ns() + PASS_PAUSE_NS);
        LIBBPF_OPTS(bpf_test_run_opts, options);
        int result = bpf_prog_test_run_opts(loader_fd(&tracer->object, "sweep"), &options);
        if (result < 0)
            return result;
    }
    return 0;
}

int socket_tracer_sweep(struct socket_tracer *tracer, struct sweep *sweep)
{
    struct socket_control *control = tracer->control;
    if (control->collected == control->sweep)
        __atomic_fetch_add(&control->sweep, 1, __ATOMIC_SEQ_CST);
    int result = visit_all(tracer);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *sweep = (struct sweep){
        .number = control->sweep,
        .now_ns = (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec,
        .connections = control->swept,
        .eighths_taken = (double)control->hashed * 8 / TCP_ENDS_MAX,
        .dropped = control->dropped,
    };
    return result;
}

/* The programs have turned to the other half of the flows, so these no longer change. */
static unsigned swept_parity(const struct socket_tracer *tracer)
{
    return !(tracer->control->sweep & 1);
}

int socket_tracer_flows(struct socket_tracer *tracer, flow_visitor *visit, void *context)
{
    tracer->collected.count = 0;
    if (!tracer->control->flows[swept_parity(tracer)])
        return 0;
    int map = loader_fd(&tracer->object, "flows"), result = 0;
    struct flow_key keys[FLOW_BATCH];
    CLEANUP(free_pointer) struct flow *flows = calloc(FLOW_BATCH, sizeof(*flows));
    if (!flows)
        return -ENOMEM;
    u32 cursor;
    for (void *from = NULL; result == 0; from = &cursor) {
        u32 count = FLOW_BATCH;
        result = bpf_map_lookup_batch(map, from, &cursor, keys, flows, &count, NULL);
        for (u32 i = 0; (result == 0 || result == -ENOENT) && i < count; i++) {
            if (keys[i].sweep == swept_parity(tracer) &&
                LIST_APPEND(&tracer->collected, keys[i]) == 0)
                visit(&keys[i], &flows[i], context);
        }
    }
    return result == -ENOENT ? 0 : result;
}

void socket_tracer_end_sweep(struct socket_tracer *tracer)
{
    struct socket_control *control = tracer->control;
    unsigned parity = swept_parity(tracer);
    u32 count = (u32)tracer->collected.count;
    if (count)
        bpf_map_delete_batch(loader_fd(&tracer->object, "flows"), tracer->collected.items, &count,
                             NULL);
    if (control->flows[parity])
        memset(control->flows_held[parity], 0, sizeof(control->flows_held[parity]));
    control->flows[parity] = 0;
    __atomic_store_n(&control->collected, control->sweep, __ATOMIC_SEQ_CST);
    LIST_FREE(&tracer->collected);
}

uint32_t socket_tracer_next_loss(struct socket_tracer *tracer)
{
    for (uint32_t word = 0; word < COUNT_OF(tracer->control->lost); word++) {
        u64 *bits = &tracer->control->lost[word], seen;
        while ((seen = __atomic_load_n(bits, __ATOMIC_RELAXED))) {
            uint32_t bit = (uint32_t)__builtin_ctzll(seen);
            __atomic_fetch_and(bits, ~(1ULL << bit), __ATOMIC_SEQ_CST);
            if (word || bit)
                return word * 64 + bit;
        }
    }
    return 0;
}
