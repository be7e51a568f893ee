/*
 * The time that operations spend at a cgroup's limit. No trace event comes before that wait, so a
 * limit that is seen to let one go is watched from then on, and the daemon has its queue sampled.
 */
#pragma once

#define POLICIES_MAX 6
#define LEVELS_MAX 8
#define WALKED_MAX 512

HASH(holds, __u64, struct hold, HOLDS_MAX);

#define HAS_LIMITS bpf_core_field_exists(struct request_queue, td)
#define GROUP_ID(group) BPF_CORE_READ(group, blkcg, css.cgroup, kn, id)

/* Whether this is the worker that submits what the device's limits have held. */
static __always_inline bool is_releasing(struct task_struct *task, struct blkcg_gq *group)
{
    if (!HAS_LIMITS || !(task->flags & PF_WQ_WORKER) || !group->q->td)
        return false;
    struct kthread *thread = bpf_core_field_exists(task->worker_private)
                                 ? BPF_CORE_READ(task, worker_private)
                                 : BPF_CORE_READ(task, set_child_tid);
    struct worker *worker = BPF_CORE_READ(thread, data);
    return BPF_CORE_READ(worker, current_work) == &BPF_CORE_READ(group, q, td)->dispatch_work;
}

/* Gives whether it has any. */
static __always_inline bool read_limits(struct throtl_grp *level, __s64 limits[LIMIT_KINDS])
{
    __u64 each = bpf_core_field_size(level->bps) / sizeof(__u64) / 2, any = 0;
    for (int writes = 0; writes < 2; writes++) {
        __u64 at = (writes + 1) * each - 1;
        __u64 bytes = word_at((__u64 *)((char *)level + bpf_core_field_offset(level->bps)) + at);
        __u32 ops = word_at((__u32 *)((char *)level + bpf_core_field_offset(level->iops)) + at);
        any |= limits[LIMIT_RBPS + writes] = bytes == ~0ULL ? 0 : (__s64)bytes;
        any |= limits[LIMIT_RIOPS + writes] = ops == ~0U ? 0 : ops;
    }
    return any;
}

__noinline int watch_level(__u64 group, __u64 limiter, __u64 below, __u32 device)
{
    struct hold hold = {.group = (void *)group, .limiter = (void *)limiter, .below = (void *)below};
    if (!HAS_LIMITS || !read_limits(hold.limiter, &hold.tally.counts[COUNT_LIMITS]))
        return 0;
    hold.tally.owner.cgroups[OWNER_IO] = GROUP_ID((struct blkcg_gq *)group);
    struct blkcg_gq *limited = BPF_CORE_READ((struct throtl_grp *)limiter, pd.blkg);
    hold.tally.other = GROUP_ID(limited);
    hold.tally.device = device;
    __u64 key = mix(mix(key_of(&hold.tally.owner, device), group), limiter);
    if (bpf_map_lookup_elem(&holds, &key))
        return 0;
    hold.tally.made_ns = bpf_ktime_get_boot_ns();
    bpf_map_update_elem(&holds, &key, &hold, BPF_NOEXIST);
    if (!bpf_map_lookup_elem(&holds, &key))
        note_refusal();
    return 0;
}

/* Watches each limit that applies. On cgroup v1 those of ancestors do not, and are not linked. */
__noinline int watch_limits(__u64 address, __u32 device)
{
    struct blkcg_gq *group = (void *)address;
    if (!HAS_LIMITS)
        return 0;
    struct throtl_data *all = BPF_CORE_READ(group, q, td);
    struct throtl_grp *level = NULL, *below = NULL;
    for (int i = 0; i < POLICIES_MAX && !level; i++) {
        struct throtl_grp *policy = (void *)word_at((__u64 *)group->pd + i);
        if (BPF_CORE_READ(policy, td) == all)
            level = policy;
    }
    for (int depth = 0; depth < LEVELS_MAX && level; depth++) {
        watch_level(address, (__u64)level, (__u64)below, device);
        struct throtl_service_queue *next = BPF_CORE_READ(level, service_queue.parent_sq);
        if (!next || next == &all->service_queue)
            break;
        below = level;
        level = (void *)next - bpf_core_field_offset(struct throtl_grp, service_queue);
    }
    return 0;
}

struct walk {
    struct bio *next;
    struct blkcg_gq *group;
    __u64 found;
};

static long count_bio(__u32 index, struct walk *walk)
{
    (void)index;
    struct bio *bio = walk->next;
    if (!bio)
        return 1;
    walk->found += BPF_CORE_READ(bio, bi_blkg) == walk->group;
    walk->next = BPF_CORE_READ(bio, bi_next);
    return 0;
}
REPEATABLE(count_bio);

static __always_inline __u64 count_listed(struct bio *first, __u64 group)
{
    struct walk walk = {first, (void *)group};
    REPEAT(WALKED_MAX, count_bio, &walk);
    return walk.found;
}

__noinline __u64 count_all(__u64 limiter, __u32 writes)
{
    if (!HAS_LIMITS) /* an old kernel verifies a global function that nothing calls */
        return 0;
    struct throtl_service_queue *queue = &((struct throtl_grp *)limiter)->service_queue;
    if (bpf_core_field_exists(queue->nr_queued))
        return (__u32)word_at((__u32 *)queue->nr_queued + writes);
    return (__u32)word_at((__u32 *)queue->nr_queued_bps + writes) +
           (__u32)word_at((__u32 *)queue->nr_queued_iops + writes);
}

/* Those of one group, among the bios that a child has passed up to its parent's limit. */
__noinline __u64 count_own(__u64 child, __u64 group, __u32 writes)
{
    struct bio *first = NULL, *second = NULL;
    if (HAS_LIMITS) {
        struct throtl_qnode *node = (void *)((struct throtl_grp *)child)->qnode_on_parent +
                                    (__u64)writes * bpf_core_type_size(*node);
        if (bpf_core_field_exists(node->bios)) {
            first = BPF_CORE_READ(node, bios.head);
        } else {
            first = BPF_CORE_READ(node, bios_bps.head);
            second = BPF_CORE_READ(node, bios_iops.head);
        }
    }
    return count_listed(first, group) + count_listed(second, group);
}

static long sample_hold(void *map, __u64 *key, struct hold *hold, __u64 *interval_ns)
{
    (void)map, (void)key;
    struct blkcg_gq *group = hold->group;
    struct throtl_grp *limiter = hold->limiter;
    __s64 *counts = hold->tally.counts;
    if (!HAS_LIMITS || !BPF_CORE_READ(group, online) ||
        GROUP_ID(group) != hold->tally.owner.cgroups[OWNER_IO])
        return 0;
    read_limits(limiter, &counts[COUNT_LIMITS]);
    for (int writes = 0; writes < 2; writes++) {
        __u64 all = count_all((__u64)limiter, writes);
        __u64 own = all && hold->below ? count_own((__u64)hold->below, (__u64)group, writes) : all;
        counts[COUNT_HELD_NS + writes] += (__s64)(own * *interval_ns);
        if (all > own && own < WALKED_MAX)
            counts[COUNT_CROWDED_NS + writes] += (__s64)(own * *interval_ns);
    }
    return 0;
}

/* Gives how many are watched. */
SEC("syscall")
int sample_holds(const __u64 *argument)
{
    __u64 interval_ns = *argument;
    return (int)bpf_for_each_map_elem(&holds, sample_hold, &interval_ns, 0);
}
