/* The records of threads, processes and cgroup sets, for all objects that use them. */
#pragma once

#include "probes/sched/layout.h"

#define KEYED_MAP(name, kind, flags, key_type, value_type, entries)                                \
    struct {                                                                                       \
        __uint(type, kind);                                                                        \
        __uint(map_flags, flags);                                                                  \
        __uint(key_size, sizeof(key_type));                                                        \
        __uint(value_size, sizeof(value_type));                                                    \
        __uint(max_entries, entries);                                                              \
    } name SEC(".maps")
#define SHARED_ARRAY(name, value_type, entries)                                                    \
    KEYED_MAP(name, BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, u32, value_type, entries)
#define SPARSE_HASH(name, key_type, value_type, entries)                                           \
    KEYED_MAP(name, BPF_MAP_TYPE_HASH, BPF_F_NO_PREALLOC, key_type, value_type, entries)

/* A system call leaves the branch predictor cold, so the common path should be a straight one. */
#define USUALLY(condition) __builtin_expect(!!(condition), 1)
#define RARELY(condition) __builtin_expect(!!(condition), 0)

/* Keeps the compiler from moving a range check away from the register that the verifier follows. */
#define OPAQUE(value) asm volatile("" : "+r"(value))

#define ADD(place, amount) ((void)__sync_fetch_and_add(&(place), amount))

static __always_inline void *item_in(void *map, u32 index)
{
    void *item = bpf_map_lookup_elem(map, &index);
    return USUALLY(item) ? item : NULL;
}

#ifdef OLD_KERNEL /* where nothing can spill, so there is room for all from the start */

SHARED_ARRAY(threads, struct traced_thread, THREAD_SLOTS);
SHARED_ARRAY(processes, struct traced_process, PROCESS_SLOTS);
SHARED_ARRAY(csets, struct traced_cset, CSET_SLOTS);
#define slot_in item_in
#define unspilled item_in

#else

#define POOL(name, record, slots, chunk_slots)                                                     \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);                                                  \
        __uint(key_size, sizeof(u32));                                                             \
        __uint(max_entries, (slots) / (chunk_slots));                                              \
        __array(                                                                                   \
            values, struct {                                                                       \
                __uint(type, BPF_MAP_TYPE_ARRAY);                                                  \
                __uint(map_flags, BPF_F_MMAPABLE);                                                 \
                __uint(key_size, sizeof(u32));                                                     \
                __uint(value_size, sizeof(record));                                                \
                __uint(max_entries, chunk_slots);                                                  \
            });                                                                                    \
    } name SEC(".maps");                                                                           \
    SPARSE_HASH(name##_spill, u32, spilled_group, ((slots)-1) / (SPILL_BYTES / sizeof(record)) + 1)

POOL(threads, struct traced_thread, THREAD_SLOTS, THREAD_CHUNK);
POOL(processes, struct traced_process, PROCESS_SLOTS, PROCESS_CHUNK);
POOL(csets, struct traced_cset, CSET_SLOTS, CSET_CHUNK);

static __always_inline void *record_in(void *chunks, void *spill, u32 chunk_slots, u32 bytes,
                                       u32 slot)
{
    void *chunk = item_in(chunks, slot / chunk_slots);
    if (USUALLY(chunk))
        return item_in(chunk, slot % chunk_slots);
    u32 each = SPILL_BYTES / bytes;
    char *group = item_in(spill, slot / each);
    u64 index = slot % each;
    OPAQUE(index);
    if (!group || index >= each)
        return NULL;
    OPAQUE(group); /* or the sum may come before the test */
    return group + index * bytes;
}

/*
 * NULL if the record has spilled. Code that holds several records is verified again for each place
 * that each may be in, so hot paths use this, and leave the rest to a function.
 */
static __always_inline void *unspilled(void *pool, u32 slot)
{
    u32 each = pool == &threads ? THREAD_CHUNK : pool == &processes ? PROCESS_CHUNK : CSET_CHUNK;
    void *chunk = item_in(pool, slot / each);
    return USUALLY(chunk) ? item_in(chunk, slot % each) : NULL;
}

/* In a pool or a plain array. The compiler knows which. */
static __always_inline void *slot_in(void *map, u32 slot)
{
    if (map == &threads)
        return record_in(map, &threads_spill, THREAD_CHUNK, sizeof(struct traced_thread), slot);
    if (map == &processes)
        return record_in(map, &processes_spill, PROCESS_CHUNK, sizeof(struct traced_process), slot);
    if (map == &csets)
        return record_in(map, &csets_spill, CSET_CHUNK, sizeof(struct traced_cset), slot);
    return item_in(map, slot);
}

#endif
