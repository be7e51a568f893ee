/* The memory of the pools: adds chunks ahead of need, maps them, and copies what has spilled. */
#include <bpf/bpf.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "probes/sched/state.h"
#include "profilefs/probes/tracer.h"

static const struct shape {
    const char *map, *spill, *free, *spare;
    uint32_t record_size, slots, chunk_slots;
} shapes[POOL_COUNT] = {
#define MAPS(name) #name, #name "_spill", "free_" #name, "spare_" #name
    [POOL_THREADS] = {MAPS(threads), sizeof(struct traced_thread), THREAD_SLOTS, THREAD_CHUNK},
    [POOL_PROCESSES] = {MAPS(processes), sizeof(struct traced_process), PROCESS_SLOTS,
                        PROCESS_CHUNK},
    [POOL_CSETS] = {MAPS(csets), sizeof(struct traced_cset), CSET_SLOTS, CSET_CHUNK},
};

_Static_assert(THREAD_SLOTS % THREAD_CHUNK == 0 && THREAD_SLOTS / THREAD_CHUNK <= CHUNKS_MAX &&
                   PROCESS_SLOTS % PROCESS_CHUNK == 0 &&
                   PROCESS_SLOTS / PROCESS_CHUNK <= CHUNKS_MAX && CSET_SLOTS % CSET_CHUNK == 0 &&
                   CSET_SLOTS / CSET_CHUNK <= CHUNKS_MAX,
               "each pool is a whole number of chunks");

uint32_t pool_slots(enum pool pool)
{
    return shapes[pool].slots;
}

static size_t chunk_bytes(enum pool pool)
{
    return (size_t)shapes[pool].record_size * shapes[pool].chunk_slots;
}

/* On an old kernel each pool is one plain array instead. */
static bool has_chunks(const struct tracer *tracer)
{
    return tracer->store_spilled >= 0;
}

struct chunk_name {
    char text[32];
};

static struct chunk_name chunk_name(enum pool pool, uint32_t chunk)
{
    struct chunk_name name;
    snprintf(name.text, sizeof(name.text), "%s.%u", shapes[pool].map, chunk);
    return name;
}

static bool claim_chunk(struct pool_extent *extent, const struct shape *shape)
{
    u64 claims = PEEK(extent->claims);
    while (CLAIMED(claims) == extent->supplied) {
        if (unclaimed(claims, shape->slots) < shape->chunk_slots)
            return false;
        __atomic_compare_exchange_n(&extent->claims, &claims, claims + shape->chunk_slots, false,
                                    __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
        claims = PEEK(extent->claims);
    }
    return true;
}

/* No slot of it is given out before the last store, so the next worker can do it all again. */
static int add_chunk(const struct loaded_object *object, enum pool pool, struct pool_extent *extent)
{
    const struct shape *shape = &shapes[pool];
    uint32_t index = (uint32_t)(extent->supplied / shape->chunk_slots);
    LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = BPF_F_MMAPABLE);
    CLEANUP(close_fd)
    int chunk = bpf_map_create(BPF_MAP_TYPE_ARRAY, "chunk", sizeof(u32), shape->record_size,
                               shape->chunk_slots, &options);
    if (chunk < 0)
        return chunk;
    if (!claim_chunk(extent, shape))
        return 0;
    int result = loader_keep_fd(TRACER_OBJECT, chunk_name(pool, index).text, chunk)
                     ?: bpf_map_update_elem(loader_fd(object, shape->map), &index, &chunk, BPF_ANY);
    if (result == 0)
        __atomic_fetch_add(&extent->supplied, shape->chunk_slots, __ATOMIC_SEQ_CST);
    return result;
}

int pools_create(const struct loaded_object *object, struct control *control)
{
    int result = 0;
    for (enum pool pool = 0; result == 0 && pool < POOL_COUNT; pool++) {
        struct pool_extent *extent = &control->pools[pool];
        if (loader_fd(object, shapes[pool].spill) < 0)
            extent->claims = extent->supplied = shapes[pool].slots;
        else
            result = add_chunk(object, pool, extent);
    }
    return result;
}

int tracer_make_room(struct tracer *tracer)
{
    int added = 0;
    for (enum pool pool = 0; pool < POOL_COUNT; pool++) {
        struct pool_extent *extent = &tracer->control->pools[pool];
        if (!wants_chunk(extent, shapes[pool].slots, shapes[pool].chunk_slots))
            continue;
        int result = add_chunk(&tracer->object, pool, extent);
        if (result < 0)
            return result;
        added++;
    }
    return added;
}

static char *map_chunk(const struct tracer *tracer, enum pool pool, uint32_t index)
{
    int fd = has_chunks(tracer) ? loader_kept_fd(TRACER_OBJECT, chunk_name(pool, index).text)
                                : loader_fd(&tracer->object, shapes[pool].map);
    size_t offset = has_chunks(tracer) ? 0 : index * chunk_bytes(pool);
    size_t skew = offset % (size_t)getpagesize();
    char *start = mmap(NULL, skew + chunk_bytes(pool), PROT_READ | PROT_WRITE, MAP_SHARED, fd,
                       (off_t)(offset - skew));
    return start == MAP_FAILED ? NULL : start + skew;
}

/* Mapped pages all count as resident, so a chunk is mapped only once it is used. */
int pool_extend(struct tracer *tracer, enum pool pool)
{
    const struct shape *shape = &shapes[pool];
    const struct pool_extent *extent = &tracer->control->pools[pool];
    struct slot_array *array = &tracer->arrays[pool];
    u64 claims = PEEK(extent->claims);
    array->first_spilled = CLAIMED(claims) + unclaimed(claims, shape->slots);

    uint32_t last = (uint32_t)PEEK(extent->used);
    if (last == array->last && array->chunks[0])
        return 0;
    for (uint32_t index = array->last / shape->chunk_slots; index <= last / shape->chunk_slots;
         index++) {
        if (!array->chunks[index] && !(array->chunks[index] = map_chunk(tracer, pool, index)))
            return -errno;
    }
    array->last = last;
    return 0;
}

void pools_close(struct tracer *tracer)
{
    for (enum pool pool = 0; pool < POOL_COUNT; pool++) {
        for (size_t index = 0; index < CHUNKS_MAX; index++) {
            char *chunk = tracer->arrays[pool].chunks[index];
            size_t skew = (uintptr_t)chunk % (size_t)getpagesize();
            if (chunk)
                munmap(chunk - skew, skew + chunk_bytes(pool));
            free(tracer->arrays[pool].copies[index]);
        }
    }
}

static bool is_spilled(const struct tracer *tracer, enum pool pool, uint32_t slot)
{
    return slot >= tracer->arrays[pool].first_spilled && slot < shapes[pool].slots;
}

/* Each has a place of its own, so that a caller may hold several. NULL without memory. */
static void *copy_spilled(struct tracer *tracer, enum pool pool, uint32_t slot)
{
    const struct shape *shape = &shapes[pool];
    char **copies = &tracer->arrays[pool].copies[slot / shape->chunk_slots];
    if (!*copies && !(*copies = calloc(1, chunk_bytes(pool))))
        return NULL;
    spilled_group group;
    size_t size = shape->record_size, each = SPILL_BYTES / size;
    if (bpf_map_lookup_elem(tracer->arrays[pool].spill, &(u32){slot / (u32)each}, group) < 0)
        memset(group, 0, sizeof(group));
    return memcpy(*copies + slot % shape->chunk_slots * size, group + slot % each * size, size);
}

void *record_beyond_last(struct tracer *tracer, enum pool pool, uint32_t slot)
{
    pool_extend(tracer, pool);
    void *copy = is_spilled(tracer, pool, slot) ? copy_spilled(tracer, pool, slot) : NULL;
    return copy ?: record_in_chunk(tracer, pool, slot <= tracer->arrays[pool].last ? slot : 0);
}

void slot_publish(struct tracer *tracer, enum pool pool, uint32_t slot, const void *record,
                  const void *field, size_t size)
{
    if (!is_spilled(tracer, pool, slot))
        return;
    u64 each = SPILL_BYTES / shapes[pool].record_size;
    u64 arguments[STORE_WORDS + 2] = {
        [STORE_POOL] = pool,
        [STORE_GROUP] = slot / each,
        [STORE_OFFSET] = slot % each * shapes[pool].record_size +
                         (u64)((const char *)field - (const char *)record),
    };
    for (size_t done = 0; done < size; arguments[STORE_OFFSET] += arguments[STORE_SIZE]) {
        arguments[STORE_SIZE] = MIN(size - done, 2 * sizeof(u64));
        memcpy(&arguments[STORE_WORDS], (const char *)field + done, arguments[STORE_SIZE]);
        done += arguments[STORE_SIZE];
        LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = arguments, .ctx_size_in = sizeof(arguments));
        bpf_prog_test_run_opts(tracer->store_spilled, &run);
    }
}

void slot_return(struct tracer *tracer, enum pool pool, uint32_t slot)
{
    const char *stack = is_spilled(tracer, pool, slot) ? shapes[pool].spare : shapes[pool].free;
    bpf_map_update_elem(loader_fd(&tracer->object, stack), NULL, &(u16){(u16)slot}, BPF_ANY);
    __atomic_fetch_sub(&tracer->control->taken[pool], 1, __ATOMIC_RELAXED);
}

int pools_open(struct tracer *tracer)
{
    int result = 0;
    tracer->store_spilled = loader_fd(&tracer->object, "store_spilled");
    for (enum pool pool = 0; result == 0 && pool < POOL_COUNT; pool++) {
        tracer->arrays[pool].spill = loader_fd(&tracer->object, shapes[pool].spill);
        result = pool_extend(tracer, pool);
    }
    return result;
}
