/*
 * Notes how high the memory of each cgroup and of the node goes. Use rises only when pages are
 * allocated, so it is looked at after every few of those. The kernel's own count of a cgroup's file
 * cache lags by seconds, so the changes to that are counted here.
 */
#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "probes/peaks/layout.h"

#define CGROUP_STEP 64 /* pages; the kernel charges them in batches of as many */
#define NODE_STEP 512
#define SETTLE_NS 2000000
#define DEPTH_MAX 16
#define NUMA_NODES_MAX 64
#define ZONES_MAX 6
#define MEMCG_DATA_FLAGS 7UL

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* libbpf finds these in the running kernel by name, so order, gaps and values mean nothing. */
enum cgroup_subsys_id {
    memory_cgrp_id
};
enum pageflags {
    PG_head,
    PG_swapbacked
};
enum zone_stat_item {
    NR_FREE_PAGES
};
enum node_stat_item {
    NR_INACTIVE_FILE,
    NR_ACTIVE_FILE,
    NR_SLAB_RECLAIMABLE_B
};
enum zone_type {
    __MAX_NR_ZONES
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

typedef struct {
    long long counter;
} atomic_long_t;

struct kernfs_node {
    __u64 id;
};

struct cgroup {
    struct kernfs_node *kn;
};

struct cgroup_subsys_state {
    struct cgroup *cgroup;
    struct cgroup_subsys *ss;
    struct cgroup_subsys_state *parent;
};

struct css_set {
    struct cgroup_subsys_state *subsys[1];
};

struct task_struct {
    struct css_set *cgroups;
};

struct page_counter {
    atomic_long_t usage;
};

struct zone {
    atomic_long_t vm_stat[1];
};

struct pglist_data {
    struct zone node_zones[1];
    atomic_long_t vm_stat[1];
};

struct lruvec {
    struct pglist_data *pgdat;
};

struct mem_cgroup_per_node {
    struct lruvec lruvec;
    struct mem_cgroup *memcg;
};

struct mem_cgroup {
    struct cgroup_subsys_state css; /* first, in every kernel */
    struct page_counter memory;
    struct mem_cgroup_per_node *nodeinfo[];
};

struct obj_cgroup {
    struct mem_cgroup *memcg;
};

struct folio {
    unsigned long memcg_data, _flags_1;
    unsigned char _folio_order; /* before Linux 6.6 */
};

/* Before Linux 6.1, the order is in the second page of a large one. */
struct page {
    unsigned long memcg_data;
    unsigned char compound_order;
};

#pragma clang attribute pop

/* What one CPU has yet to pass on. */
struct batch {
    __u64 since_cgroup, since_node; /* pages allocated since each was looked at */
    __u64 payer;                    /* of the cache pages, as their folios name it */
    __s64 added, dropped;
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(struct batch));
    __uint(max_entries, 1);
} batches SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(__u64));
    __uint(max_entries, MARK_USAGES);
} usage SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(key_size, sizeof(__u64));
    __uint(value_size, sizeof(struct mark));
    __uint(max_entries, MARKED_CGROUPS);
} marks SEC(".maps");

static __always_inline long word_at(const void *array, __u64 index)
{
    long word = 0;
    bpf_probe_read_kernel(&word, sizeof(word), (const long *)array + index);
    return word;
}

static __always_inline struct mem_cgroup *current_memcg(void)
{
    struct css_set *set = BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), cgroups);
    return (void *)word_at(set->subsys, bpf_core_enum_value(enum cgroup_subsys_id, memory_cgrp_id));
}

static __always_inline struct mark *mark_of(__u64 key, __s64 use)
{
    struct mark *mark = bpf_map_lookup_elem(&marks, &key);
    if (mark)
        return mark;
    __u64 *held = bpf_map_lookup_elem(&usage, &(__u32){MARKS_HELD});
    __u64 *refused_ns = bpf_map_lookup_elem(&usage, &(__u32){MARK_REFUSED_NS});
    if (!held || !refused_ns)
        return NULL;
    struct mark fresh = {.top = use, .made_ns = bpf_ktime_get_boot_ns()};
    if (*held < UNASKED_MARKS && bpf_map_update_elem(&marks, &key, &fresh, BPF_NOEXIST) == 0)
        __sync_fetch_and_add(held, 1);
    mark = bpf_map_lookup_elem(&marks, &key);
    if (!mark)
        *refused_ns = fresh.made_ns;
    return mark;
}

static __always_inline void raise_mark(struct mark *mark, __s64 use, __u64 now_ns)
{
    if (now_ns > mark->settle_ns) {
        mark->settle_ns = now_ns + SETTLE_NS;
        mark->settled = mark->settling;
        mark->settling = mark->dropped;
    }
    __s64 level = use - mark->added + mark->settled;
    if (level > mark->top)
        mark->top = level;
    if (use > mark->most)
        mark->most = use;
}

/* Updates the marks of a cgroup and its ancestors. Gives the root, which has none. */
static __noinline struct mem_cgroup *visit(struct mem_cgroup *memcg, __s64 added, __s64 dropped)
{
    __u64 now_ns = bpf_ktime_get_ns();
    for (int depth = 0; depth < DEPTH_MAX; depth++) {
        struct mem_cgroup *parent = (void *)BPF_CORE_READ(memcg, css.parent);
        if (!parent)
            return memcg;
        struct mark *mark = mark_of(BPF_CORE_READ(memcg, css.cgroup, kn, id), 0);
        if (mark && (added || dropped)) {
            __sync_fetch_and_add(&mark->added, added);
            __sync_fetch_and_add(&mark->dropped, dropped);
        } else if (mark) {
            raise_mark(mark, word_at(&memcg->memory.usage, 0), now_ns);
        }
        memcg = parent;
    }
    return NULL;
}

/* What MemAvailable counts, before it takes off reserves that do not change. */
static __noinline __s64 available_pages(struct mem_cgroup *root)
{
    __s64 pages = 0;
    for (int node = 0; node < NUMA_NODES_MAX; node++) {
        struct mem_cgroup_per_node *part = (void *)word_at(root->nodeinfo, node);
        if (BPF_CORE_READ(part, memcg) != root)
            break;
        struct pglist_data *data = BPF_CORE_READ(part, lruvec.pgdat);
#define STAT(of, type, item) word_at((of)->vm_stat, bpf_core_enum_value(type, item))
        pages += STAT(data, enum node_stat_item, NR_INACTIVE_FILE) +
                 STAT(data, enum node_stat_item, NR_ACTIVE_FILE) +
                 STAT(data, enum node_stat_item, NR_SLAB_RECLAIMABLE_B);
        char *zone = (char *)data->node_zones;
        for (int i = 0; i < ZONES_MAX && i < bpf_core_enum_value(enum zone_type, __MAX_NR_ZONES);
             i++, zone += bpf_core_type_size(struct zone))
            pages += STAT((struct zone *)zone, enum zone_stat_item, NR_FREE_PAGES);
    }
    return pages;
}

SEC("tp_btf/mm_page_alloc")
int on_allocation(__u64 *arguments)
{
    struct batch *batch = bpf_map_lookup_elem(&batches, &(__u32){0});
    if (!batch || (batch->since_cgroup += 1UL << (arguments[1] & 31)) < CGROUP_STEP)
        return 0;
    batch->since_node += batch->since_cgroup;
    batch->since_cgroup = 0;
    struct mem_cgroup *root = visit(current_memcg(), 0, 0);
    if (!root || batch->since_node < NODE_STEP)
        return 0;

    batch->since_node = 0;
    __s64 level = -available_pages(root);
    struct mark *mark = level ? mark_of(NODE_MARK, level) : NULL;
    if (mark && level > mark->top)
        mark->top = level;
    return 0;
}

/* The daemon runs this, to compare the node's mark with. It gives 0 if it cannot tell. */
SEC("syscall")
int read_available(__s64 *pages)
{
    struct mem_cgroup *root = current_memcg(), *parent;
    for (int depth = 0; depth < DEPTH_MAX && (parent = (void *)BPF_CORE_READ(root, css.parent));
         depth++)
        root = parent;
    *pages = available_pages(root);
    return 0;
}

static __always_inline void pass_on(struct batch *batch)
{
    /* In later kernels a folio names its cgroup through an obj_cgroup. */
    struct mem_cgroup *memcg = (void *)batch->payer, *any = current_memcg();
    if (BPF_CORE_READ(memcg, css.ss) != BPF_CORE_READ(any, css.ss))
        memcg = BPF_CORE_READ((struct obj_cgroup *)memcg, memcg);
    visit(memcg, batch->added, batch->dropped);
    batch->added = batch->dropped = 0;
}

#define HAS_FLAG(flags, flag) ((flags) >> bpf_core_enum_value(enum pageflags, flag) & 1)

/* Before Linux 5.16 there are no folios, and the events give a page. */
static __always_inline __u64 payer_of(struct folio *folio)
{
    return bpf_core_field_exists(folio->memcg_data)
               ? BPF_CORE_READ(folio, memcg_data)
               : BPF_CORE_READ((struct page *)folio, memcg_data);
}

static __always_inline unsigned long order_of_large(struct folio *folio)
{
    if (bpf_core_field_exists(folio->_folio_order))
        return BPF_CORE_READ(folio, _folio_order);
    if (bpf_core_field_exists(folio->_flags_1))
        return BPF_CORE_READ(folio, _flags_1);
    struct page *second = (void *)folio + bpf_core_type_size(struct page);
    return BPF_CORE_READ(second, compound_order);
}

static __always_inline int count_cache(struct folio *folio, bool added)
{
    struct batch *batch = bpf_map_lookup_elem(&batches, &(__u32){0});
    __u64 payer = payer_of(folio) & ~MEMCG_DATA_FLAGS;
    unsigned long flags = word_at(folio, 0), order = 0;
    if (!batch || !payer || HAS_FLAG(flags, PG_swapbacked)) /* shared memory is in use */
        return 0;
    if (HAS_FLAG(flags, PG_head))
        order = order_of_large(folio);

    if (payer != batch->payer && (batch->added || batch->dropped))
        pass_on(batch);
    batch->payer = payer;
    *(added ? &batch->added : &batch->dropped) += 1L << (order & 31);
    if (batch->added + batch->dropped >= CGROUP_STEP)
        pass_on(batch);
    return 0;
}

SEC("tp_btf/mm_filemap_add_to_page_cache")
int on_cache_added(__u64 *arguments)
{
    return count_cache((struct folio *)arguments[0], true);
}

SEC("tp_btf/mm_filemap_delete_from_page_cache")
int on_cache_dropped(__u64 *arguments)
{
    return count_cache((struct folio *)arguments[0], false);
}
