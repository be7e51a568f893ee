/* The kernel's block layer, as far as queues.bpf.c reads it. */
#pragma once

#define REQ_OP_MASK 0xff
#define REQ_OP_READ 0
#define REQ_OP_DISCARD 3
#define REQ_OP_SECURE_ERASE 5
#define PF_WQ_WORKER 0x00000020
#define MINOR_BITS 20

enum req_flag_bits {
    __REQ_SYNC,
    __REQ_META,
    __REQ_PREFLUSH
};
#define HAS_FLAG(flags, bit) ((flags) >> bpf_core_enum_value(enum req_flag_bits, bit) & 1)

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct task_struct {
    unsigned flags;
    int tgid;
    struct css_set *cgroups;
    void *worker_private, *set_child_tid; /* a `kthread`; in the first from Linux 5.17 */
};

struct kthread {
    void *data;
};

struct work_struct {
    void *func;
};

struct worker {
    struct work_struct *current_work;
};

struct page {
    unsigned long compound_head; /* compound_info in later kernels */
    unsigned long memcg_data;
};

struct page___later {
    unsigned long compound_info;
};

struct obj_cgroup {
    struct mem_cgroup *memcg;
};

struct blkcg {
    struct cgroup_subsys_state css;
};

struct request_queue {
    struct throtl_data *td;
};

struct blkcg_gq {
    struct request_queue *q;
    struct blkcg *blkcg;
    bool online;
    struct blkg_policy_data *pd[1];
};

struct gendisk {
    int major, first_minor;
};

struct block_device {
    struct gendisk *bd_disk;
};

struct bio_vec {
    struct page *bv_page;
};

struct bvec_iter {
    unsigned bi_size;
};

struct bio {
    struct bio *bi_next;
    struct block_device *bi_bdev;
    unsigned bi_opf;
    struct bvec_iter bi_iter;
    struct bio_vec *bi_io_vec;
    struct blkcg_gq *bi_blkg;
};

struct request {
    struct bio *bio, *biotail;
    void *end_io;
};

struct bio_list {
    struct bio *head;
};

/* Before Linux 6.16 a bio waits in one queue, and since then in one for each kind of limit. */
struct throtl_qnode {
    struct bio_list bios, bios_bps, bios_iops;
};

struct throtl_service_queue {
    struct throtl_service_queue *parent_sq;
    unsigned nr_queued[2], nr_queued_bps[2], nr_queued_iops[2];
};

struct throtl_data {
    struct throtl_service_queue service_queue;
    struct work_struct dispatch_work;
};

struct blkg_policy_data {
    struct blkcg_gq *blkg;
};

/* Before Linux 6.10, each of `bps` and `iops` is a pair, of which the second is io.max. */
struct throtl_grp {
    struct blkg_policy_data pd;
    struct throtl_data *td;
    struct throtl_service_queue service_queue;
    struct throtl_qnode qnode_on_parent[2];
    __u64 bps[2];
    unsigned iops[2];
};

#pragma clang attribute pop

static __always_inline __u64 word_at(const void *address)
{
    __u64 word = 0;
    bpf_probe_read_kernel(&word, sizeof(word), address);
    return word;
}

/* A global function takes no kernel pointer. */
static __always_inline __u64 number_of(const void *pointer)
{
    return word_at(&pointer);
}
