/* Starts the programs of queues.bpf.c, and reads what they have counted. */
#include "profilefs/probes/queues.h"

#include <bpf/bpf.h>
#include <queues.skel.h>
#include <queues_old.skel.h>

#include "probes/bpf/maps.h"
#include "probes/disk/queues_layout.h"

#define OBJECT_NAME "queues"

static const char *const map_names[TALLY_KINDS] = {"accounts", "delays", "holds"};

struct queue_tracer {
    struct loaded_object object;
};

struct queue_tracer *queue_tracer_open(struct error *error)
{
    struct object_spec spec = {.name = OBJECT_NAME,
                               .needs = LINUX_WITH_ATOMICS " with I/O cgroups",
                               .events = "the block layer's trace events"};
    spec.bytes = VARIANT_BYTES(queues, &spec.size);
    return object_new(sizeof(struct queue_tracer), &spec, error);
}

void queue_tracer_close(struct queue_tracer *tracer)
{
    object_free(tracer);
}

void queue_tracer_discard(void)
{
    loader_discard(OBJECT_NAME);
}

struct reading {
    keyed_tallies *tallies;
    enum tally_kind kind;
};

static int add_tally(const void *key, const void *value, void *context)
{
    const struct reading *reading = context;
    struct keyed_tally found = {*(const uint64_t *)key, reading->kind,
                                *(const struct tally *)value};
    return found.tally.made_ns ? LIST_APPEND(reading->tallies, found) : 0;
}

int queue_tracer_read(const struct queue_tracer *tracer, keyed_tallies *tallies)
{
    int result = 0;
    for (enum tally_kind kind = TALLY_KINDS; result == 0 && kind-- > 0;) {
        result = map_each(loader_fd(&tracer->object, map_names[kind]), sizeof(uint64_t),
                          kind == TALLY_HOLD ? sizeof(struct hold) : sizeof(struct tally),
                          add_tally, &(struct reading){tallies, kind});
    }
    return result;
}

void queue_tracer_forget(const struct queue_tracer *tracer, enum tally_kind kind, uint64_t key)
{
    bpf_map_delete_elem(loader_fd(&tracer->object, map_names[kind]), &key);
}

struct queue_losses queue_tracer_losses(const struct queue_tracer *tracer)
{
    struct queue_losses losses = {0};
    bpf_map_lookup_elem(loader_fd(&tracer->object, "losses"), &(__u32){0}, &losses);
    return losses;
}

bool queue_tracer_sample(const struct queue_tracer *tracer, uint64_t interval_ns)
{
    LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = &interval_ns, .ctx_size_in = sizeof(interval_ns));
    return bpf_prog_test_run_opts(loader_fd(&tracer->object, "sample_holds"), &run) == 0 &&
           run.retval > 0;
}

void queue_tracer_sweep(const struct queue_tracer *tracer)
{
    LIBBPF_OPTS(bpf_test_run_opts, run);
    bpf_prog_test_run_opts(loader_fd(&tracer->object, "drop_all_lost"), &run);
}

bool queue_tracer_saw(const struct queue_tracer *tracer, pid_t pid, uint32_t device,
                      uint64_t since_ns)
{
    struct device_user user = {0};
    __u32 place = user_place((__u32)pid, device);
    bpf_map_lookup_elem(loader_fd(&tracer->object, "users"), &place, &user);
    return user.pid == (__u32)pid && user.device == device && user.at_ns >= since_ns;
}
