/*
 * Times each block operation, and blames those that were ahead of it for the time that it took
 * beyond what such an operation takes on the idle device. That others are in flight is not enough,
 * as most devices serve many at once.
 */
#include <linux/bpf.h>
#include <stdbool.h>
#include <stddef.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "probes/bpf/repeat.bpf.h"
#include "probes/disk/bpf/owner.bpf.h"

#include "probes/disk/bpf/block.bpf.h"
#include "probes/disk/queues_layout.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

#define DEVICES_MAX 1024
#define SETS 512
#define WAYS 4
#define SHARED_WAYS 2 /* the rest are for owners with few in flight, whom no flood can shut out */
#define FEW 4
#define SEATS 16 /* the last is for everyone who finds no other */
#define MERGED_MAX 2048
#define LOST_NS 30000000000ULL
#define USER_STEP_NS 100000000

#define BYTES_PER_WEIGHT 65536 /* to move this much costs about as much as an operation */
#define FLUSH_WEIGHT 4
#define WEIGHT_MAX 4096
#define UNFLUSHED_MIN 32 /* less than this adds nothing to a flush */
#define ONE_OP (1ULL << 32)
#define WHOLE 256

#define SIZE_CLASSES 5
#define FLUSH_SHAPE (2 * SIZE_CLASSES)
#define SHAPES (FLUSH_SHAPE + 1)
#define ASSUMED_WIDTH 4 /* how many a device serves at once, until it has been seen idle */

struct queue {
    struct seat {
        __u64 account;
        __u64 load;      /* in flight: ONE_OP for each, plus its weight */
        __u32 unflushed; /* the weight of its writes since the last flush */
    } seats[SEATS];
    __u64 idle_ns[SHAPES]; /* what an operation takes with nothing else there, or 0 */
    __u32 ended, next_seat;
};

struct operation {
    __u64 began_ns, account, culprit;
    __u32 device;
    __u32 ended; /* the device's count when it began; once taken, how many ended meanwhile */
    __u16 weight;
    /* Out of WHOLE. Others' part of what was ahead; and its own part of that and itself. */
    __u16 foreign, itself;
    __u8 seat, shape : 4, class : 2;
};

struct operation_set {
    __u64 bios[WAYS];
    struct operation operations[WAYS];
};

ARRAY(losses, struct queue_losses, 1);
ARRAY(blank, struct queue, 1); /* zeroes for a new entry, which are too many for the stack */
ARRAY(in_flight, struct operation_set, SETS);
ARRAY(users, struct device_user, USERS_MAX);
HASH(queues, __u32, struct queue, DEVICES_MAX);
HASH(accounts, __u64, struct tally, ACCOUNTS_MAX);
HASH(delays, __u64, struct tally, DELAYS_MAX);

static __always_inline void note_refusal(void)
{
    struct queue_losses *shared = item_at(&losses, 0);
    if (shared) {
        shared->refused++;
        shared->refused_ns = bpf_ktime_get_boot_ns();
    }
}

#include "probes/disk/bpf/holds.bpf.h"

/* The caller names it, and then sets `made_ns`. */
static __always_inline struct tally *add_tally(void *map, __u64 key)
{
    void *zeroes = item_at(&blank, 0);
    if (zeroes)
        bpf_map_update_elem(map, &key, zeroes, BPF_NOEXIST);
    return bpf_map_lookup_elem(map, &key);
}

/* The memory cgroup that pays for a bio's first page; 0 for the root. */
__noinline __u64 payer_of(__u64 bio, __u64 memory_controller)
{
    if (!bpf_core_field_exists(struct page, memcg_data))
        return 0;
    struct page *page = BPF_CORE_READ((struct bio *)bio, bi_io_vec, bv_page);
    __u64 head = bpf_core_field_exists(page->compound_head)
                     ? BPF_CORE_READ(page, compound_head)
                     : BPF_CORE_READ((struct page___later *)page, compound_info);
    if (head & 1) /* a mask or an address */
        page = (void *)(head >> 32 == ~0U ? (__u64)page & head : head - 1);

    /* In later kernels a page names its cgroup through an obj_cgroup. */
    struct cgroup_subsys_state *payer = (void *)(BPF_CORE_READ(page, memcg_data) & ~7UL);
    if ((__u64)BPF_CORE_READ(payer, ss) != memory_controller)
        payer = (void *)BPF_CORE_READ((struct obj_cgroup *)payer, memcg);
    return BPF_CORE_READ(payer, parent) ? BPF_CORE_READ(payer, cgroup, kn, id) : 0;
}

/*
 * What a kernel thread submits may be charged to no I/O cgroup, as writeback on v1, or to one that
 * several containers share. Its pages still have an owner.
 */
static __always_inline void find_owner(struct io_owner *owner, struct task_struct *task,
                                       struct bio *bio)
{
    if (!(task->flags & PF_KTHREAD)) {
        owner_of_set(owner, task->cgroups);
        return;
    }
    struct cgroup_subsys_state *charged = &bio->bi_blkg->blkcg->css;
    if (charged->parent)
        owner->cgroups[OWNER_IO] = charged->cgroup->kn->id;
    if (HAS_CONTROLLER(memory_cgrp_id) && bio->bi_iter.bi_size &&
        !HAS_FLAG(bio->bi_opf, __REQ_META))
        owner->cgroups[OWNER_MEMORY] =
            payer_of(number_of(bio), number_of(STATE_IN(task->cgroups, memory_cgrp_id)->ss));
}

static __always_inline struct operation_set *set_of(__u64 bio)
{
    return item_at(&in_flight, (mix(0, bio) >> 32) % SETS);
}

/* Frees a bio's place and its seat. Gives whether it had them, and what it was. */
__noinline int take(__u64 bio, struct operation *taken)
{
    struct operation_set *set = set_of(bio);
    if (!set || !taken)
        return false;
    for (int way = 0; way < WAYS; way++) {
        if (set->bios[way] != bio)
            continue;
        *taken = set->operations[way];
        set->operations[way].began_ns = 0;
        if (__sync_val_compare_and_swap(&set->bios[way], bio, 0) != bio)
            return false;
        __u32 device = taken->device;
        struct queue *queue = bpf_map_lookup_elem(&queues, &device);
        if (queue) {
            __sync_fetch_and_add(&queue->seats[taken->seat % SEATS].load,
                                 -(ONE_OP + taken->weight));
            taken->ended = queue->ended++ - taken->ended;
        }
        return true;
    }
    return false;
}

__noinline int add_queue(__u32 device)
{
    void *zeroes = item_at(&blank, 0);
    return zeroes && bpf_map_update_elem(&queues, &device, zeroes, BPF_NOEXIST);
}

/* Its own, else the next free one. Two may take the same in a race, which only blurs who is ahead.
 */
__noinline __u32 seat_for(__u32 device, __u64 account)
{
    struct queue *queue = bpf_map_lookup_elem(&queues, &device);
    if (!queue)
        return 0;
    for (__u32 seat = 0; seat < SEATS - 1; seat++) {
        if (queue->seats[seat].account == account)
            return seat;
    }
    for (__u32 turn = 0; turn < SEATS - 1; turn++) {
        __u32 seat = queue->next_seat++ % SEATS;
        if (seat < SEATS - 1 && !queue->seats[seat].load) {
            queue->seats[seat].account = account;
            queue->seats[seat].unflushed = 0;
            return seat;
        }
    }
    return SEATS - 1;
}

/* A flush also waits for what has been written to the device's cache. */
static __always_inline __u32 weight_ahead(const struct seat *seat, __u32 cached)
{
    return (__u32)seat->load + seat->unflushed * cached;
}

/* One of the others who are ahead, drawn by their weight. */
__noinline __u64 draw_culprit(__u32 device, __u64 account, __u32 foreign, __u32 cached)
{
    struct queue *queue = bpf_map_lookup_elem(&queues, &device);
    __s64 rest = bpf_get_prandom_u32() % foreign;
    for (int seat = 0; queue && seat < SEATS; seat++) {
        __u64 holder = queue->seats[seat].account;
        if (holder != account && (rest -= weight_ahead(&queue->seats[seat], cached)) < 0)
            return holder;
    }
    return 0;
}

__noinline int look_ahead(struct operation *operation)
{
    __u32 device = operation ? operation->device : 0, queued = 0, unflushed = 0;
    struct queue *queue = bpf_map_lookup_elem(&queues, &device);
    if (!operation || !queue)
        return 0;
    for (int seat = 0; seat < SEATS; seat++) {
        queued += (__u32)queue->seats[seat].load;
        unflushed += queue->seats[seat].unflushed;
    }
    struct seat *own = &queue->seats[operation->seat % SEATS];
    __u32 cached = operation->shape == FLUSH_SHAPE && unflushed > UNFLUSHED_MIN;
    __u32 all = queued + unflushed * cached;
    __u32 foreign = own->account ? all - weight_ahead(own, cached) : all;
    if (foreign && foreign <= all) {
        operation->culprit = draw_culprit(device, operation->account, foreign, cached);
        operation->foreign = (__u64)foreign * WHOLE / all;
    }
    operation->itself = operation->weight * WHOLE / (all + operation->weight);
    operation->ended = queue->ended;

    if (operation->shape == FLUSH_SHAPE) {
        for (int seat = 0; seat < SEATS; seat++)
            queue->seats[seat].unflushed = 0;
    } else if (operation->class != CLASS_READ && own->unflushed < WEIGHT_MAX) {
        own->unflushed += operation->weight;
    }
    return 0;
}

__noinline int follow(__u64 bio, struct operation *operation)
{
    struct operation_set *set = set_of(bio);
    if (!set || !operation)
        return 0;
    __u32 device = operation->device;
    struct queue *queue = bpf_map_lookup_elem(&queues, &device);
    if (!queue) {
        add_queue(device);
        if (!(queue = bpf_map_lookup_elem(&queues, &device)))
            return 0;
    }
    operation->seat = seat_for(device, operation->account);
    struct seat *own = &queue->seats[operation->seat % SEATS];
    __u64 own_load = own->load;
    look_ahead(operation);
    for (int way = 0; way < WAYS && (way < SHARED_WAYS || own_load < FEW * ONE_OP); way++) {
        if (!set->bios[way] && !__sync_val_compare_and_swap(&set->bios[way], 0, bio)) {
            __sync_fetch_and_add(&own->load, ONE_OP + operation->weight);
            set->operations[way] = *operation;
            return 1;
        }
    }
    return 0;
}

static __always_inline __u8 shape_of(__u32 flags, __u32 bytes, bool writes)
{
    if (HAS_FLAG(flags, __REQ_PREFLUSH))
        return FLUSH_SHAPE;
    return writes * SIZE_CLASSES + (bytes > 8 << 10) + (bytes > 32 << 10) + (bytes > 128 << 10) +
           (bytes > 512 << 10);
}

__noinline int describe(struct operation *operation, __u32 flags, __u32 bytes)
{
    bool writes = flags & 1;
    if (!operation)
        return 0;
    operation->shape = shape_of(flags, bytes, writes);
    operation->weight = (operation->shape == FLUSH_SHAPE ? FLUSH_WEIGHT : 1) +
                        bytes / BYTES_PER_WEIGHT % WEIGHT_MAX;
    operation->class = !writes ? CLASS_READ
                       : HAS_FLAG(flags, __REQ_SYNC) || operation->shape == FLUSH_SHAPE
                           ? CLASS_SYNC_WRITE
                           : CLASS_BACKGROUND;
    return 0;
}

__noinline int count(const struct io_owner *owner, const struct operation *operation, __u32 bytes)
{
    if (!owner || !operation)
        return false;
    __u64 key = operation->account;
    struct tally *account = bpf_map_lookup_elem(&accounts, &key);
    if (!account) {
        if (!(account = add_tally(&accounts, key))) {
            note_refusal();
            return false;
        }
        account->owner = *owner;
        account->device = operation->device;
        account->made_ns = account->made_ns ?: operation->began_ns;
    }
    __u32 class = operation->class;
    __sync_fetch_and_add(&account->counts[COUNT_OPS + class], 1);
    __sync_fetch_and_add(&account->counts[COUNT_BYTES + (class != CLASS_READ)], bytes);
    return true;
}

__noinline int note_user(__u32 pid, __u32 device, __u64 now_ns)
{
    struct device_user *user = item_at(&users, user_place(pid, device));
    if (user && (user->pid != pid || user->at_ns + USER_STEP_NS < now_ns))
        *user = (struct device_user){pid, device, now_ns};
    return 0;
}

/* This comes after any limit, and before the waits for a tag and in the scheduler. */
SEC("tp_btf/block_bio_queue")
int on_queued(__u64 *arguments)
{
    struct bio *bio = (struct bio *)arguments[0];
    __u32 flags = bio->bi_opf, kind = flags & REQ_OP_MASK, bytes = bio->bi_iter.bi_size;
    if (kind & 1 ? kind == REQ_OP_DISCARD || kind == REQ_OP_SECURE_ERASE : kind != REQ_OP_READ)
        return 0;
    struct task_struct *task = bpf_get_current_task_btf();
    struct gendisk *disk = bio->bi_bdev->bd_disk;
    __u32 device = disk->major << MINOR_BITS | disk->first_minor;
    struct io_owner owner = {0};
    find_owner(&owner, task, bio);

    struct operation operation;
    __builtin_memset(&operation, 0, sizeof(operation)); /* an older verifier insists */
    __u64 address = number_of(bio);
    take(address, &operation); /* an earlier one at this address, whose end was missed */
    __builtin_memset(&operation, 0, sizeof(operation));
    operation.began_ns = bpf_ktime_get_boot_ns();
    operation.account = key_of(&owner, device);
    operation.device = device;
    describe(&operation, flags, bytes);
    if (!(task->flags & PF_KTHREAD))
        note_user(task->tgid, device, operation.began_ns);
    else if (is_releasing(task, bio->bi_blkg))
        watch_limits(number_of(bio->bi_blkg), device);

    if (count(&owner, &operation, bytes) && !follow(address, &operation)) {
        struct queue_losses *shared = item_at(&losses, 0);
        if (shared)
            shared->untimed++;
    }
    return 0;
}

/* For a shape that was never there alone. It takes no less than a smaller read or write. */
__noinline __u64 estimate_idle(__u32 device, __u32 shape, __u64 least_ns, __u64 most_ns)
{
    struct queue *queue = bpf_map_lookup_elem(&queues, &device);
    __u32 size = shape == FLUSH_SHAPE ? 0 : shape % SIZE_CLASSES;
    for (__u32 other = 0; queue && other < FLUSH_SHAPE; other++) {
        if (other % SIZE_CLASSES <= size && queue->idle_ns[other] > least_ns)
            least_ns = queue->idle_ns[other];
    }
    return least_ns < most_ns ? least_ns : most_ns;
}

/* Gives what it would have taken on the idle device, and learns from it. */
__noinline __s64 time_when_idle(const struct operation *operation, __s64 took_ns)
{
    if (!operation)
        return 0;
    __u32 device = operation->device, shape = operation->shape;
    struct queue *queue = bpf_map_lookup_elem(&queues, &device);
    if (!queue || shape >= SHAPES)
        return took_ns;
    __u64 known = queue->idle_ns[shape], took = took_ns;
    bool alone = operation->itself == WHOLE && operation->ended == 0;
    if (!known && !alone)
        return (__s64)estimate_idle(device, shape, took * operation->itself * ASSUMED_WIDTH / WHOLE,
                                    took);
    /* A rare stall must not raise it much, and if a stall was the first, it must come down. */
    if (!known)
        queue->idle_ns[shape] = known = took;
    else if (alone || took < known / 4)
        queue->idle_ns[shape] = known - known / 16 + (took < 4 * known ? took : 4 * known) / 16;
    return (__s64)known;
}

__noinline int blame(const struct operation *operation, __s64 took_ns, __s64 idle_ns)
{
    if (!operation)
        return 0;
    __s64 most = took_ns * (WHOLE - operation->itself) >> 8, extra = took_ns - idle_ns;
    extra = extra > most ? most : extra < -most ? -most : extra;

    __u64 account = operation->account, key = mix(mix(0, account), operation->culprit);
    struct tally *delay = bpf_map_lookup_elem(&delays, &key);
    if (!delay && operation->culprit && (delay = add_tally(&delays, key))) {
        delay->account = account;
        delay->device = operation->device;
        delay->other = operation->culprit;
        delay->made_ns = delay->made_ns ?: operation->began_ns;
    }
    if (!delay)
        delay = bpf_map_lookup_elem(&accounts, &account);
    if (delay)
        __sync_fetch_and_add(
            &delay->counts[COUNT_BEHIND_NS + (operation->class == CLASS_BACKGROUND)],
            extra * operation->foreign >> 8);
    return 0;
}
_Static_assert(WHOLE == 1 << 8, "there is no signed division");

__noinline int end(__u64 bio)
{
    struct operation operation = {0};
    if (!take(bio, &operation) || !operation.began_ns)
        return 0;
    __s64 took_ns = (__s64)(bpf_ktime_get_boot_ns() - operation.began_ns);
    __u64 key = operation.account;
    struct tally *account = bpf_map_lookup_elem(&accounts, &key);
    if (!account)
        return 0;
    __u32 class = operation.class;
    __sync_fetch_and_add(&account->counts[COUNT_TIMED + class], 1);
    __sync_fetch_and_add(&account->counts[COUNT_WAIT_NS + class], took_ns);
    __s64 idle_ns = time_when_idle(&operation, took_ns);
    return operation.foreign ? blame(&operation, took_ns, idle_ns) : 0;
}

static long end_next(__u32 index, struct bio **bio)
{
    (void)index;
    struct bio *last = *bio;
    if (!(*bio = BPF_CORE_READ(last, bi_next)))
        return 1;
    end((__u64)*bio);
    return 0;
}
REPEATABLE(end_next);

SEC("tp_btf/block_rq_complete")
int on_request_done(__u64 *arguments)
{
    struct request *request = (struct request *)arguments[0];
    if (request->end_io) /* it is yet to be flushed, and comes again; or it is a clone */
        return 0;
    struct bio *bio = BPF_CORE_READ(request, bio);
    if (bio)
        end((__u64)bio);
    if (request->bio != request->biotail)
        REPEAT(MERGED_MAX, end_next, &bio);
    return 0;
}

/* Volumes and arrays have no requests. */
SEC("raw_tp/block_bio_complete")
int on_bio_done(struct bpf_raw_tracepoint_args *event)
{
    return end(event->args[1]);
}

static long drop_lost(void *map, __u32 *index, struct operation_set *set, __u64 *now_ns)
{
    (void)map, (void)index;
    struct operation lost;
    __builtin_memset(&lost, 0, sizeof(lost));
    for (int way = 0; way < WAYS; way++) {
        __u64 began_ns = set->operations[way].began_ns;
        if (began_ns && began_ns + LOST_NS < *now_ns)
            take(set->bios[way], &lost);
    }
    return 0;
}

/* A program is not run while it interrupts itself, so some ends are missed. */
SEC("syscall")
int drop_all_lost(void *context)
{
    (void)context;
    __u64 now_ns = bpf_ktime_get_boot_ns();
    bpf_for_each_map_elem(&in_flight, drop_lost, &now_ns, 0);
    return 0;
}
