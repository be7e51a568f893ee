/* Hands out the slots of the pools, and takes them back. */
#pragma once

#include "shares.bpf.h"

#define OF_POOL(pool, of_threads, of_processes, of_csets)                                          \
    ((pool) == POOL_THREADS ? (of_threads) : (pool) == POOL_PROCESSES ? (of_processes) : (of_csets))
#define POOL_MAP(pool, of_threads, of_processes, of_csets)                                         \
    OF_POOL(pool, (void *)&(of_threads), (void *)&(of_processes), (void *)&(of_csets))
#define POOL_SLOTS(pool) OF_POOL(pool, THREAD_SLOTS, PROCESS_SLOTS, CSET_SLOTS)
#define FREE_SLOTS(pool) POOL_MAP(pool, free_threads, free_processes, free_csets)

/* Stacks, so that the slots in use stay low and few chunks are needed. */
PLAIN_MAP(free_threads, BPF_MAP_TYPE_STACK, sizeof(u16), THREAD_SLOTS);
PLAIN_MAP(free_processes, BPF_MAP_TYPE_STACK, sizeof(u16), PROCESS_SLOTS);
PLAIN_MAP(free_csets, BPF_MAP_TYPE_STACK, sizeof(u16), CSET_SLOTS);

static __always_inline u32 pop_slot(void *stack)
{
    u16 slot = 0;
    bpf_map_pop_elem(stack, &slot);
    return slot;
}

static __always_inline void push_slot(void *stack, u16 slot)
{
    bpf_map_push_elem(stack, &slot, 0);
}

static __always_inline bool is_short_of_room(const struct control *shared, enum pool pool)
{
    return wants_chunk(&shared->pools[pool], POOL_SLOTS(pool),
                       OF_POOL(pool, THREAD_CHUNK, PROCESS_CHUNK, CSET_CHUNK));
}

__noinline u32 lacks_room(void)
{
    const struct control *shared = slot_in(&control, 0);
    return shared &&
           (is_short_of_room(shared, POOL_THREADS) || is_short_of_room(shared, POOL_PROCESSES) ||
            is_short_of_room(shared, POOL_CSETS));
}

/* One in a chunk that was never used, or 0. */
static __always_inline u32 fresh_slot(struct control *shared, enum pool pool)
{
    struct pool_extent *extent = &shared->pools[pool];
    u64 used = FRESH(extent->used);
#pragma nounroll
    for (int attempt = 0; attempt < 16 && used + 1 < extent->supplied; attempt++) {
        u64 found = __sync_val_compare_and_swap(&extent->used, used, used + 1);
        if (found == used)
            return (u32)used + 1;
        used = found;
    }
    return 0;
}

#ifdef OLD_KERNEL
#define SPARE_SLOTS FREE_SLOTS
#define spilled_slot(shared, pool) 0
#else

/* Those that have spilled are slower, so they are used again only if there is no other. */
PLAIN_MAP(spare_threads, BPF_MAP_TYPE_STACK, sizeof(u16), THREAD_SLOTS);
PLAIN_MAP(spare_processes, BPF_MAP_TYPE_STACK, sizeof(u16), PROCESS_SLOTS);
PLAIN_MAP(spare_csets, BPF_MAP_TYPE_STACK, sizeof(u16), CSET_SLOTS);
#define SPARE_SLOTS(pool) POOL_MAP(pool, spare_threads, spare_processes, spare_csets)

static __always_inline u32 spilled_slot(struct control *shared, enum pool pool)
{
    u64 *claims = &shared->pools[pool].claims;
    u32 slot = pop_slot(SPARE_SLOTS(pool));
    if (!slot && unclaimed(*claims, POOL_SLOTS(pool))) {
        u64 before = __sync_fetch_and_add(claims, ONE_SPILLED);
        slot = unclaimed(before, POOL_SLOTS(pool)) ? POOL_SLOTS(pool) - 1 - SPILLED(before) : 0;
    }
    void *spill = POOL_MAP(pool, threads_spill, processes_spill, csets_spill);
    u32 group =
        slot / (SPILL_BYTES / OF_POOL(pool, sizeof(struct traced_thread),
                                      sizeof(struct traced_process), sizeof(struct traced_cset)));
    if (!slot || group_in(spill, group))
        return slot;
    push_slot(SPARE_SLOTS(pool), (u16)slot);
    return 0;
}

/* Run by the daemon, which cannot map a group that has spilled. */
SEC("raw_tp")
int store_spilled(u64 *arguments)
{
    u64 offset = arguments[STORE_OFFSET], size = arguments[STORE_SIZE];
    u64 words[] = {arguments[STORE_WORDS], arguments[STORE_WORDS + 1]};
    u32 index = (u32)arguments[STORE_GROUP];
    char *group = arguments[STORE_POOL] == POOL_THREADS ? item_in(&threads_spill, index)
                                                        : item_in(&csets_spill, index);
    OPAQUE(offset);
    OPAQUE(size);
    if (group && offset <= SPILL_BYTES && size <= sizeof(words))
        bpf_probe_read_kernel(group + offset, size, words);
    return 0;
}
#endif

static __always_inline u32 new_slot(enum pool pool)
{
    struct control *shared = slot_in(&control, 0);
    if (!shared)
        return 0;
    u32 slot = fresh_slot(shared, pool) ?: spilled_slot(shared, pool);
    if (is_short_of_room(shared, pool))
        wake_daemon();
    return slot;
}

/* Verified once, whatever the caller has in hand. */
__noinline u32 new_thread_slot(void)
{
    return new_slot(POOL_THREADS);
}

__noinline u32 new_process_slot(void)
{
    return new_slot(POOL_PROCESSES);
}

__noinline u32 new_cset_slot(void)
{
    return new_slot(POOL_CSETS);
}

/* Counts a drop and gives 0 if the payer has had its share. */
static __always_inline u32 take_slot(enum pool pool, u32 payer, u64 task)
{
    struct control *shared = slot_in(&control, 0);
    if (!shared || !may_take((enum drop)pool, POOL_SLOTS(pool), shared->taken[pool], payer, task))
        return 0;
    u32 slot = pop_slot(FREE_SLOTS(pool))
                   ?: OF_POOL(pool, new_thread_slot(), new_process_slot(), new_cset_slot());
    if (slot)
        ADD(shared->taken[pool], 1);
    else
        count_drop((enum drop)pool);
    return slot;
}

static __always_inline void return_slot(enum pool pool, u32 slot)
{
    struct control *shared = slot_in(&control, 0);
    if (!shared)
        return;
    /* NOLINTNEXTLINE(bugprone-branch-clone): the programs for old kernels have one list */
    push_slot(slot < shared->pools[pool].supplied ? FREE_SLOTS(pool) : SPARE_SLOTS(pool),
              (u16)slot);
    ADD(shared->taken[pool], -1);
}
