/* The maps, and the slots in them. */
#pragma once

#include "kernel.bpf.h"
#include "pools.bpf.h"

#define HASH(name, key_type, value_type, entries)                                                  \
    KEYED_MAP(name, BPF_MAP_TYPE_HASH, 0, key_type, value_type, entries)
#define PLAIN_MAP(name, kind, value_bytes, entries)                                                \
    struct {                                                                                       \
        __uint(type, kind);                                                                        \
        __uint(value_size, value_bytes);                                                           \
        __uint(max_entries, entries);                                                              \
    } name SEC(".maps")

SHARED_ARRAY(control, struct control, 1);
SHARED_ARRAY(accounts, struct accounts, 1);
SPARSE_HASH(holdings, u32, spilled_group, DROP_COUNT *HOLDING_GROUPS);
KEYED_MAP(blank_group, BPF_MAP_TYPE_ARRAY, 0, u32, spilled_group, 1);
SHARED_ARRAY(cpus, struct traced_cpu, 1); /* resized before loading */

/*
 * A thread is found by its task's address, since exec can change its ID. A hash map pays for a
 * power of two of entries, so cgroup sets have the rest of this one, by keys that are no kernel
 * address.
 */
SPARSE_HASH(thread_slots, u64, u32, 65536);
KEYED_MAP(thread_hints, BPF_MAP_TYPE_ARRAY, 0, u32, u16[THREAD_HINTS], 1);
SPARSE_HASH(process_slots, u64, u32, PROCESS_SLOTS);
SPARSE_HASH(blame, struct blame_key, u64, BLAME_ENTRIES);
HASH(carries, u64, u64, 1024);
KEYED_MAP(exited_threads, BPF_MAP_TYPE_LRU_HASH, 0, u32, u64[STATE_COUNT], 1024);

/* A record shorter than an exit_event only says that a cgroup set has appeared or emptied. */
PLAIN_MAP(exits, BPF_MAP_TYPE_RINGBUF, 0, EXIT_RING_BYTES);
PLAIN_MAP(polls, BPF_MAP_TYPE_RINGBUF, 0, POLL_RING_BYTES);

#define FRESH(place) (*(volatile __typeof__(place) *)&(place))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* Makes it if need be. */
static __always_inline void *group_in(void *map, u32 index)
{
    void *group = item_in(map, index);
    const void *blank = group ? NULL : item_in(&blank_group, 0);
    if (!blank)
        return group;
    bpf_map_update_elem(map, &index, blank, BPF_NOEXIST);
    return item_in(map, index);
}

static __always_inline u32 slot_of(void *map, u64 key)
{
    u32 *slot = bpf_map_lookup_elem(map, &key);
    return slot ? *slot : 0;
}

static __always_inline struct traced_thread *thread_of(const struct task_struct *task)
{
    u32 slot = slot_of(&thread_slots, (u64)task);
    return slot ? slot_in(&threads, slot) : NULL;
}

__noinline u32 renew_hint(u64 task, u32 pid)
{
    u16 *hints = slot_in(&thread_hints, 0);
    u32 slot = slot_of(&thread_slots, task);
    if (hints)
        hints[pid % THREAD_HINTS] = (u16)slot;
    return slot;
}

/* For hot paths: the last slot seen for a task's ID is tried before the hash map. */
static __always_inline struct traced_thread *hinted_thread(const struct task_struct *task,
                                                           u32 *slot)
{
    const u16 *hints = slot_in(&thread_hints, 0);
    *slot = hints ? hints[(u32)task->pid % THREAD_HINTS] : 0;
    struct traced_thread *thread = unspilled(&threads, *slot);
    if (USUALLY(thread && thread->task == (u64)task))
        return thread;
    *slot = renew_hint(number_of(task), task->pid);
    return *slot ? slot_in(&threads, *slot) : NULL;
}

/* Before a thread is first traced. */
static __always_inline void find_registers(struct task_struct *task)
{
    struct control *shared = slot_in(&control, 0);
    if (shared && CAN_CAST && !shared->registers_offset && number_of(task->stack))
        shared->registers_offset = number_of(saved_registers(task)) - number_of(task->stack);
}

/* saved_registers for hot paths, where the kernel allows it without a call. */
static __always_inline const struct pt_regs *registers_of(const struct control *shared,
                                                          struct task_struct *task)
{
    return CAN_CAST ? CAST(pt_regs, number_of(task->stack) + shared->registers_offset)
                    : saved_registers(task);
}

static __always_inline void count_drop(enum drop what)
{
    struct control *shared = slot_in(&control, 0);
    if (shared)
        ADD(shared->drops[what], 1);
}

static __always_inline void flag_changed(enum pool pool, u32 slot)
{
    struct control *shared = slot_in(&control, 0);
    u64 word = slot / 64;
    OPAQUE(word);
    if (shared && word < THREAD_SLOTS / 64)
        __sync_fetch_and_or(&shared->changed[pool][word], 1ULL << slot % 64);
}

static __always_inline bool add_to_entry(void *map, const void *key, u64 amount)
{
    u64 *sum = bpf_map_lookup_elem(map, key);
    if (!sum && bpf_map_update_elem(map, key, &amount, BPF_NOEXIST) == 0)
        return true;
    if (!sum)
        sum = bpf_map_lookup_elem(map, key);
    if (sum)
        ADD(*sum, amount);
    return sum;
}

static __always_inline void charge(struct traced_thread *thread, u64 state, u64 ns)
{
    OPAQUE(state);
    if (USUALLY(state < STATE_COUNT && ns))
        ADD(thread->state_ns[state], ns);
}

/* The time between two marks. */
struct interval {
    u64 start_ns, end_ns;
    u32 state;
};

/* Moves the mark on from `mark`. Fails if someone else has replaced that one. */
static __always_inline bool replace_mark(struct traced_thread *thread, u64 mark, u32 state, u64 now,
                                         struct interval *past)
{
    past->state = MARK_STATE(mark);
    past->start_ns = MARK_NS(mark);
    past->end_ns = now > past->start_ns ? now : past->start_ns;
    return mark &&
           __sync_val_compare_and_swap(&thread->mark, mark, MARK(past->end_ns, state)) == mark;
}

/* Only a reader and a move between cgroups can race with it, so three tries are enough. */
static __always_inline bool enter_state(struct traced_thread *thread, u32 state, u64 now,
                                        struct interval *past)
{
    for (int attempt = 0; attempt < 3; attempt++) {
        if (USUALLY(replace_mark(thread, FRESH(thread->mark), state, now, past)))
            return true;
    }
    return false;
}
