/* The threads, processes and cgroup sets in the programs' arrays, and an index of them. */
#include <bpf/bpf.h>
#include <string.h>

#include "probes/sched/state.h"
#include "profilefs/probes/tracer.h"

#define ID_BUCKETS 8192

_Static_assert(THREAD_SLOTS <= UINT16_MAX, "slots are indexed as 16 bits");
_Static_assert(THREAD_SLOTS % (64 * 16) == 0, "may_have_changed reads 16 words at a time");

static void regroup(struct grouping *grouping, uint32_t slot, uint32_t group)
{
    __typeof__(grouping->of[0]) *entry = &grouping->of[slot];
    if (entry->group == group)
        return;
    if (entry->group) {
        *(entry->previous ? &grouping->of[entry->previous].next : &grouping->first[entry->group]) =
            entry->next;
        grouping->of[entry->next].previous = entry->previous;
    }
    entry->group = (uint16_t)group;
    entry->previous = 0;
    entry->next = group ? grouping->first[group] : 0;
    if (group) {
        grouping->of[entry->next].previous = (uint16_t)slot;
        grouping->first[group] = (uint16_t)slot;
    }
}

static uint32_t id_bucket(uint32_t id)
{
    return id ? id % ID_BUCKETS + 1 : 0;
}

/* 0 if the slot is free. */
static uint32_t id_in(struct tracer *tracer, enum pool pool, uint32_t slot)
{
    if (pool == POOL_THREADS) {
        const struct traced_thread *thread = slot_record(tracer, pool, slot);
        return PEEK(thread->mark) ? thread->tid : 0;
    }
    const struct traced_process *process = slot_record(tracer, pool, slot);
    return PEEK(process->counters.serial) ? process->identity.pid : 0;
}

static void reindex(struct tracer *tracer, enum pool pool, uint32_t slot)
{
    uint32_t id = id_in(tracer, pool, slot);
    regroup(&tracer->ids[pool], slot, id_bucket(id));
    if (pool != POOL_THREADS)
        return;
    const struct traced_thread *thread = slot_record(tracer, pool, slot);
    regroup(&tracer->members[POOL_PROCESSES], slot, id ? PEEK(thread->process) : 0);
    regroup(&tracer->members[POOL_CSETS], slot, id ? PEEK(thread->cset) : 0);
}

/* The next slot that may be in use and has its bit in another word of `changed`, or 0. */
static uint32_t next_word(const struct tracer *tracer, enum pool pool, uint32_t slot)
{
    return next_slot(tracer, pool, slot | 63);
}

/* Each reading of a container asks several times, and the answer is nearly always no. */
static bool may_have_changed(const struct tracer *tracer, enum pool pool)
{
    const struct slot_array *array = &tracer->arrays[pool];
    const u64 *words = tracer->control->changed[pool];
    u64 any = array->first_spilled < pool_slots(pool);
    for (size_t first = 0; first <= array->last / 64; first += 16) {
        for (size_t i = 0; i < 16; i++)
            any |= words[first + i];
    }
    return any;
}

void slots_update(struct tracer *tracer)
{
    for (enum pool pool = 0; pool < POOL_COUNT; pool++)
        pool_extend(tracer, pool);
    for (enum pool pool = POOL_THREADS; pool <= POOL_PROCESSES; pool++) {
        for (uint32_t slot = may_have_changed(tracer, pool); slot;
             slot = next_word(tracer, pool, slot)) {
            u64 *word = &tracer->control->changed[pool][slot / 64];
            u64 bits = PEEK(*word) ? __atomic_exchange_n(word, 0, __ATOMIC_ACQ_REL) : 0;
            for (; bits; bits &= bits - 1)
                reindex(tracer, pool, slot / 64 * 64 + (uint32_t)__builtin_ctzll(bits));
        }
    }
}

int slots_open(struct tracer *tracer)
{
    int result = pools_open(tracer);

    /* An earlier worker has cleared these bits, but this one's index is empty. */
    for (enum pool pool = 0; result == 0 && pool < POOL_COUNT; pool++) {
        for (uint32_t slot = 0; (slot = next_slot(tracer, pool, slot));)
            __atomic_fetch_or(&tracer->control->changed[pool][slot / 64], 1ULL << slot % 64,
                              __ATOMIC_RELAXED);
    }
    return result;
}

uint32_t tracer_find(struct tracer *tracer, enum pool pool, pid_t id)
{
    slots_update(tracer);
    const struct grouping *ids = &tracer->ids[pool];
    uint32_t slot = ids->first[id_bucket((uint32_t)id)];
    while (slot && id_in(tracer, pool, slot) != (uint32_t)id)
        slot = ids->of[slot].next;
    return slot;
}

uint32_t tracer_next(struct tracer *tracer, enum pool pool, uint32_t after)
{
    if (after == 0)
        slots_update(tracer);
    return next_slot(tracer, pool, after);
}

int tracer_process(struct tracer *tracer, uint32_t slot, struct process_info *info)
{
    const struct traced_process *process = slot_record(tracer, POOL_PROCESSES, slot);
    info->serial = PEEK(process->counters.serial);
    info->identity = process->identity;
    info->born_ns = PEEK(process->counters.born_ns);
    info->partial = PEEK(process->counters.partial);
    info->lost_children = PEEK(process->counters.lost_children);
    return info->serial && info->serial == PEEK(process->counters.serial) ? 0 : -ESRCH;
}

uint64_t tracer_tag_thread(struct tracer *tracer, uint32_t slot, uint64_t tag)
{
    struct traced_thread *thread = slot_record(tracer, POOL_THREADS, slot);
    thread->tagged = true;
    uint64_t before = __atomic_exchange_n(&thread->tag, tag, __ATOMIC_SEQ_CST);
    slot_publish(tracer, POOL_THREADS, slot, thread, &thread->tagged, sizeof(thread->tagged));
    slot_publish(tracer, POOL_THREADS, slot, thread, &thread->tag, sizeof(thread->tag));
    return before;
}

int tracer_cset(struct tracer *tracer, uint32_t slot, struct cset_info *info)
{
    const struct traced_cset *cset = slot_record(tracer, POOL_CSETS, slot);
    info->serial = PEEK(cset->counters.serial);
    info->born_ns = cset->counters.born_ns;
    info->threads = PEEK(cset->counters.threads);
    info->filled_ns = PEEK(cset->filled_ns);
    info->emptied_ns = PEEK(cset->emptied_ns);
    memcpy(info->cgroups, cset->cgroups, sizeof(info->cgroups));
    return info->serial ? 0 : -ENOENT;
}

uint32_t tracer_changed_cset(struct tracer *tracer)
{
    if (!tracer->change_slot) {
        pool_extend(tracer, POOL_CSETS);
        tracer->change_slot = 1;
    }
    for (uint32_t *at = &tracer->change_slot; *at; *at = next_word(tracer, POOL_CSETS, *at)) {
        u64 *word = &tracer->control->changed[POOL_CSETS][*at / 64], bits;
        while ((bits = PEEK(*word))) {
            __atomic_fetch_and(word, ~(bits & -bits), __ATOMIC_ACQ_REL);
            uint32_t slot = *at / 64 * 64 + (uint32_t)__builtin_ctzll(bits);
            if (slot)
                return slot;
        }
    }
    return 0;
}

void tracer_label_cset(struct tracer *tracer, uint32_t slot, const uint16_t *containers,
                       unsigned depth, bool outside)
{
    struct traced_cset *cset = slot_record(tracer, POOL_CSETS, slot);
    memcpy(cset->containers, containers, depth * sizeof(*containers));
    __atomic_store_n(&cset->depth, (u8)depth, __ATOMIC_RELEASE);
    __atomic_store_n(&cset->outside, outside, __ATOMIC_RELEASE);
    slot_publish(tracer, POOL_CSETS, slot, cset, cset->containers,
                 offsetof(struct traced_cset, account) - offsetof(struct traced_cset, containers));
}

void tracer_set_account(struct tracer *tracer, uint32_t slot, uint16_t account)
{
    struct traced_cset *cset = slot_record(tracer, POOL_CSETS, slot);
    __atomic_store_n(&cset->account, account, __ATOMIC_RELEASE);
    slot_publish(tracer, POOL_CSETS, slot, cset, &cset->account, sizeof(cset->account));
}

void tracer_close_cset(struct tracer *tracer, uint32_t slot)
{
    const struct traced_cset *cset = slot_record(tracer, POOL_CSETS, slot);
    int slots = loader_fd(&tracer->object, "thread_slots");
    uint32_t listed;
    if (bpf_map_lookup_elem(slots, &cset->key, &listed) == 0 && listed == slot)
        bpf_map_delete_elem(slots, &cset->key);
}

/* A worker that is killed in the middle loses the slot, which is safer than freeing it twice. */
void tracer_free_cset(struct tracer *tracer, uint32_t slot)
{
    struct traced_cset *cset = slot_record(tracer, POOL_CSETS, slot);
    if (!slot || !__atomic_exchange_n(&cset->counters.serial, 0, __ATOMIC_SEQ_CST))
        return;
    memset(cset, 0, sizeof(*cset));
    slot_publish(tracer, POOL_CSETS, slot, cset, cset, sizeof(*cset));
    slot_return(tracer, POOL_CSETS, slot);
}

int tracer_cset_processes(struct tracer *tracer, uint32_t slot, pid_list *process_slots)
{
    slots_update(tracer);
    for (uint32_t member = 0; (member = next_member(tracer, POOL_CSETS, slot, member));) {
        const struct traced_thread *thread = slot_record(tracer, POOL_THREADS, member);
        if (LIST_APPEND(process_slots, (pid_t)PEEK(thread->process)) < 0)
            return -ENOMEM;
    }
    return 0;
}
