/* What every end of a connection has: an owner, a lock, and results to report to its flow. */
#pragma once

#include "kernel.bpf.h"

#define RARE_STEP __noinline
#include "probes/sched/bpf/pools.bpf.h"
#include "probes/sockets/layout.h"
#include "profilefs/base/share.h"

#define MAP(name, kind, flags, key_type, value_type, entries)                                      \
    struct {                                                                                       \
        __uint(type, kind);                                                                        \
        __uint(map_flags, flags);                                                                  \
        __type(key, key_type);                                                                     \
        __type(value, value_type);                                                                 \
        __uint(max_entries, entries);                                                              \
    } name SEC(".maps")

/* The loader puts the scheduler's in its place, as it does for the pools. */
MAP(thread_slots, BPF_MAP_TYPE_HASH, 0, u64, u32, 1);

MAP(socket_control, BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, u32, struct socket_control, 1);
MAP(flows, BPF_MAP_TYPE_HASH, BPF_F_NO_PREALLOC, struct flow_key, struct flow, 2 * FLOWS_MAX);

/* Who last accepted from a listening socket, if that is not who made it. */
MAP(acceptors, BPF_MAP_TYPE_LRU_HASH, 0, u64, struct owner, LISTENERS);

MAP(server_traits, BPF_MAP_TYPE_ARRAY, 0, u32, struct server_traits, SERVERS_KNOWN);

/* Zeroes, too many for the stack. */
union blank {
    struct flow flow;
    struct tcp_end tcp;
    struct unix_connection connection;
};
MAP(blanks, BPF_MAP_TYPE_ARRAY, 0, u32, union blank, 1);

#define LOCK_TRIES 4096
#define LOCK_TRIES_FOR_SWEEP (1 << 22) /* some 20 ms */

static long is_unlocked(u32 attempt, volatile u32 **word)
{
    (void)attempt;
    return !**word;
}
REPEATABLE(is_unlocked);

static __always_inline u32 sweep_on_this_cpu(void)
{
    return LOCKED_BY_SWEEP + bpf_get_smp_processor_id();
}

/*
 * An event that is held up holds up its own side, so little is missed meanwhile and the next event
 * makes up for it. Whole requests may pass behind a sweep, as when a hypervisor has taken its CPU.
 */
__noinline int wait_for_lock(u32 *word, u32 taker)
{
    if (!word)
        return false;
    volatile u32 *watched = word;
    u32 holder = *watched;
    bool is_sweep_elsewhere = holder >= LOCKED_BY_SWEEP && holder != sweep_on_this_cpu();
    REPEAT_LONG(is_sweep_elsewhere ? LOCK_TRIES_FOR_SWEEP : LOCK_TRIES, is_unlocked, &watched);
    return !__sync_val_compare_and_swap(word, 0, taker);
}

static __always_inline void unlock(struct entry *entry)
{
#ifdef __TARGET_ARCH_x86 /* where stores keep their order */
    asm volatile("" ::: "memory");
    *(volatile u32 *)&entry->lock = 0;
#else
    __sync_lock_test_and_set(&entry->lock, 0);
#endif
}

/* It may fail, as the holder may be what this program has interrupted. */
static __always_inline bool lock_as(u32 taker, struct entry *entry, u64 socket)
{
    if (RARELY(__sync_val_compare_and_swap(&entry->lock, 0, taker)) &&
        !wait_for_lock(&entry->lock, taker))
        return false;
    if (USUALLY(*(volatile u64 *)&entry->socket == socket))
        return true;
    unlock(entry);
    return false;
}

static __always_inline bool lock(struct entry *entry, u64 socket)
{
    return lock_as(LOCKED_BY_EVENT, entry, socket);
}

static __always_inline u32 current_pid(void)
{
    return (u32)((struct task_struct *)bpf_get_current_task_btf())->tgid;
}

/* Takes the process and cgroup set of a thread. With `same`, only if its process is the owner. */
__noinline int read_owner(struct owner *owner, u32 slot, bool same)
{
    const struct traced_thread *thread = slot_in(&threads, slot);
    if (!owner || !slot || !thread)
        return 0;
    u32 process_slot = thread->process, cset_slot = thread->cset;
    const struct traced_process *process = process_slot ? slot_in(&processes, process_slot) : NULL;
    if (!process || !cset_slot)
        return 0;
    u64 place = PLACE(process_slot, process->counters.serial);
    u32 pid = process->identity.pid;
    const struct traced_cset *cset = slot_in(&csets, cset_slot);
    if (!cset || (same && place != owner->process))
        return 0;
    owner->process = place;
    owner->cset = PLACE(cset_slot, cset->counters.serial);
    owner->pid = pid;
    owner->thread = slot;
    return 1;
}

static __always_inline bool find_owner(struct owner *owner, u64 task)
{
    const u32 *slot = bpf_map_lookup_elem(&thread_slots, &task);
    return slot && read_owner(owner, *slot, false);
}

/* Where a cgroup set's tenant is counted. The host's is 0. */
__noinline u32 account_of(u64 place)
{
    const struct traced_cset *cset = slot_in(&csets, PLACE_SLOT(place));
    u32 account = cset ? (cset->account & ~ACCOUNT_CONFINED) % SOCKET_ACCOUNTS : 0;
    OPAQUE(account); /* or clang 19 drops its callers' bounds, which the verifier needs */
    return account;
}

__noinline int note_loss(u64 cset)
{
    struct socket_control *control = slot_in(&socket_control, 0);
    u64 word = PLACE_SLOT(cset) / 64;
    OPAQUE(word);
    if (control && word < CSET_SLOTS / 64) {
        __sync_fetch_and_or(&control->lost[word], 1ULL << cset % 64);
        ADD(control->dropped, 1);
    }
    return 0;
}

/* Whether an account may have one more entry, if the table were of this size. */
__noinline int has_room(u32 table, u32 size, u32 account)
{
    const struct socket_control *control = slot_in(&socket_control, 0);
    table %= CONNECTION_TABLES;
    return control && share_room(size, control->entries[table],
                                 control->entries_held[table][account % SOCKET_ACCOUNTS], false);
}

static __always_inline void count_entry(enum connection_table table, u32 account, int change)
{
    struct socket_control *control = slot_in(&socket_control, 0);
    if (control) {
        ADD(control->entries_held[table][account % SOCKET_ACCOUNTS], change);
        ADD(control->entries[table], change);
        if (change > 0)
            ADD(control->hashed, 1);
    }
}

/*
 * A table of connections is a hash map, by the address of a socket. Before it lies a small array,
 * which takes no call to look in, for those that are in use. Each has two slots that it may take.
 */
struct table {
    enum connection_table id;
    void *quick, *hashed;
    u32 quick_size, size, entry_bytes;
};

static __always_inline struct entry *quick_slot(struct table table, u64 socket, u32 choice)
{
    return slot_in(table.quick, QUICK_SLOT(socket, choice, table.quick_size));
}

static __always_inline void *find_entry(struct table table, u64 socket)
{
    struct entry *entry = quick_slot(table, socket, 0);
    if (USUALLY(entry && entry->socket == socket))
        return entry;
    entry = quick_slot(table, socket, 1);
    return entry && entry->socket == socket ? entry : bpf_map_lookup_elem(table.hashed, &socket);
}

static __always_inline struct entry *take_quick_slot(struct table table, u64 socket, u64 holder)
{
#pragma unroll
    for (u32 choice = 0; choice < 2; choice++) {
        struct entry *entry = quick_slot(table, socket, choice);
        u64 before = entry ? __sync_val_compare_and_swap(&entry->socket, 0, holder) : 1;
        if (!before || before == socket)
            return entry;
    }
    return NULL;
}

/* Gives a socket's new entry, which is blank; or NULL if a table of this `size` has no room. */
static __always_inline void *add_entry(struct table table, u32 size, u64 socket, u64 payer)
{
    struct entry *entry = take_quick_slot(table, socket, socket);
    if (USUALLY(entry))
        return entry;
    const union blank *blank = slot_in(&blanks, 0);
    u32 account = account_of(payer);
    if (!blank || !has_room(table.id, size, account))
        return NULL;
    long refusal = bpf_map_update_elem(table.hashed, &socket, blank, BPF_NOEXIST);
    entry = bpf_map_lookup_elem(table.hashed, &socket);
    if (entry && !refusal) {
        *entry = (struct entry){0, (u16)account, true, socket};
        count_entry(table.id, account, 1);
    }
    return entry;
}

/* Unlocks it too. Its ends must have been cleared. */
static __always_inline void remove_entry(struct table table, struct entry *entry)
{
    u64 socket = entry->socket;
    bool is_hashed = entry->is_hashed;
    if (is_hashed)
        count_entry(table.id, entry->account, -1);
    __sync_lock_test_and_set(&entry->socket, 0);
    unlock(entry);
    if (is_hashed)
        bpf_map_delete_elem(table.hashed, &socket);
}

/* Moves a locked entry to where it belongs: true if it has, and this one is to be removed. */
static __always_inline bool move_entry(struct table table, struct entry *entry,
                                       const struct end *end)
{
    u64 socket = entry->socket, used_ns = end->turns.answered_ns | 1;
    bool is_idle = time_between(used_ns > end->turns.asked_ns ? used_ns : end->turns.asked_ns,
                                bpf_ktime_get_ns()) > 2 * SETTLE_NS;
    if (is_idle == entry->is_hashed)
        return false;
    struct entry *moved;
    u32 account = account_of(end->owner.cset);
    if (is_idle) {
        if (!has_room(table.id, table.size / 2, account) ||
            bpf_map_update_elem(table.hashed, &socket, entry, BPF_NOEXIST) ||
            !(moved = bpf_map_lookup_elem(table.hashed, &socket)))
            return false;
        count_entry(table.id, account, 1);
    } else {
        if (!(moved = take_quick_slot(table, socket, 1)) || moved->socket == socket)
            return false;
        bpf_probe_read_kernel(moved + 1, table.entry_bytes - sizeof(*entry), entry + 1);
    }
    moved->account = (u16)account;
    moved->is_hashed = is_idle;
    __sync_lock_test_and_set(&moved->socket, socket);
    if (is_idle)
        unlock(moved);
    return true;
}

/* Whether its account is one of those that have filled half of the table. */
static __always_inline bool is_crowding(struct table table, const struct entry *entry)
{
    const struct socket_control *control = slot_in(&socket_control, 0);
    return control && entry->is_hashed &&
           control->entries_held[table.id][entry->account % SOCKET_ACCOUNTS] > table.size / 256 &&
           !has_room(table.id, table.size / 2, entry->account);
}

/* Where room runs short, a connection that has nothing to remember is forgotten while it rests. */
static __always_inline bool is_dispensable(const struct end *end)
{
    return end->turns.phase == PHASE_RESTING && takes_turns(&end->turns);
}

static __always_inline void add_open_to(struct traced_process *process, u64 place, u8 direction,
                                        int change)
{
    if (USUALLY(process && process->counters.serial == PLACE_SERIAL(place)))
        ADD(*(direction == DIRECTION_IN ? &process->open_requests : &process->open_calls), change);
}

__noinline int add_to_spilled(u64 place, u8 direction, int change)
{
    add_open_to(slot_in(&processes, PLACE_SLOT(place)), place, direction, change);
    return 0;
}

static __always_inline void add_to_open(u64 place, u8 direction, int change)
{
    struct traced_process *process = unspilled(&processes, PLACE_SLOT(place));
    if (USUALLY(process))
        add_open_to(process, place, direction, change);
    else
        add_to_spilled(place, direction, change);
}

/* Keeps its owner's count of open requests or calls. */
static __always_inline void count_open(struct end *end, bool open)
{
    u64 place = open ? end->owner.process : 0, before = end->counted;
    if (place == before)
        return;
    end->counted = place;
    if (place)
        add_to_open(place, end->direction, 1);
    if (before)
        add_to_open(before, end->direction, -1);
}

/* Makes a flow, if its tenant has room in a table of this size. */
__noinline int add_flow(const struct flow_key *wanted, u32 size)
{
    struct socket_control *control = slot_in(&socket_control, 0);
    const union blank *blank = slot_in(&blanks, 0);
    if (!wanted || !control || !blank)
        return false;
    struct flow_key copy = *wanted, *key = &copy; /* Linux 6.1 wants a key on the stack */
    if (bpf_map_lookup_elem(&flows, key))
        return true;
    u32 account = account_of(key->cset) % SOCKET_ACCOUNTS, sweep = key->sweep & 1;
    u32 *held = &control->flows_held[sweep][account];
    bool is_stranger = key->direction == DIRECTION_IN && key->peer.kind && !key->peer_cset;
    if ((is_stranger && *held >= FLOW_ADDRESSES_MAX) ||
        !share_room(size, control->flows[sweep], *held, false))
        return false;
    if (bpf_map_update_elem(&flows, key, &blank->flow, BPF_NOEXIST))
        return bpf_map_lookup_elem(&flows, key) != NULL;
    ADD(*held, 1);
    ADD(control->flows[sweep], 1);
    return true;
}

/* Without room, it gives up the peer, and then the process. */
static __always_inline void make_room(struct flow_key *key)
{
    if (add_flow(key, FLOWS_MAX / 2))
        return;
    key->peer_cset = 0;
    key->peer = (struct socket_address){0};
    if (add_flow(key, FLOWS_MAX * 3 / 4))
        return;
    key->process = 0;
    key->crowded = true;
    if (!add_flow(key, FLOWS_MAX))
        note_loss(key->cset);
}

static __always_inline struct flow *flow_of(const struct end *end, bool pending)
{
    struct flow_key key = {
        .process = end->owner.process,
        .cset = end->owner.cset,
        .peer_cset = end->peer_cset,
        .peer = end->peer,
        .direction = end->direction,
        .pending = pending,
        .sweep = end->sweep,
    };
    struct flow *flow = bpf_map_lookup_elem(&flows, &key);
    if (flow)
        return flow;
    make_room(&key);
    flow = bpf_map_lookup_elem(&flows, &key);
    if (flow)
        flow->own = end->own;
    return flow;
}

__noinline u32 bucket_of(u64 ns)
{
    return histogram_bucket(ns);
}

static __always_inline void count_time(struct flow *flow, u64 ns)
{
    ADD(flow->counts[bucket_of(ns) % HISTOGRAM_BUCKETS], 1);
}

/* Pools what an end knows of its server with what others have found. */
__noinline int share_traits(struct end *end)
{
    if (!end)
        return 0;
    u32 number = (end->listener * 0x9e3779b97f4a7c15) >> 32;
    struct server_traits *known = slot_in(&server_traits, number % SERVERS_KNOWN);
    struct turns *turns = &end->turns;
    if (!known)
        return 0;
    struct server_traits seen = *known;
    if (seen.number == number) {
        turns->traits |= seen.traits;
        turns->usual_ticket_bytes = turns->usual_ticket_bytes ?: seen.ticket_bytes;
    } else {
        seen = (struct server_traits){0};
    }
    if (turns->traits != seen.traits || turns->usual_ticket_bytes != seen.ticket_bytes)
        *known = (struct server_traits){number, turns->traits, turns->usual_ticket_bytes};
    return 0;
}

/* Moves an end's results to its flow. */
__noinline int report(struct end *end)
{
    if (!end)
        return 0;
    struct results *results = &end->turns.results;
    share_traits(end);
    if (!(results->waited_ns | results->count | results->failed | end->retransmits))
        return 0;
    struct flow *flow = flow_of(end, false);
    if (flow) {
        for (u32 i = 0; i < TIMES_MAX && i < results->count; i++)
            count_time(flow, ((u64)results->times[i] << TIME_SHIFT) + (1 << TIME_SHIFT) / 2);
        ADD(flow->sum_ns, results->sum_ns);
        ADD(flow->waited_ns, results->waited_ns);
        ADD(flow->rested_ns, results->rested_ns);
        ADD(flow->rests, results->rests);
        if (results->failed | end->retransmits) {
            ADD(flow->failed, results->failed);
            ADD(flow->retransmits, end->retransmits);
        }
        if (end->turns.answered_ns > flow->answered_ns)
            flow->answered_ns = end->turns.answered_ns;
    }
    results->sum_ns = results->waited_ns = results->rested_ns = 0;
    results->count = results->rests = results->failed = end->retransmits = 0;
    return 0;
}

/* After each event. One may take two steps before the next. */
static __always_inline void conclude_inline(struct end *end)
{
    count_open(end, turns_is_open(&end->turns));
    if (RARELY(end->turns.results.count > TIMES_MAX - 2))
        report(end);
}

__noinline int conclude(struct end *end)
{
    if (end)
        conclude_inline(end);
    return 0;
}

/* Data for or from the server: true if it opens a request. */
static __always_inline bool take_turn_inline(struct end *end, bool asks, u64 at_ns, u32 bytes,
                                             bool unread)
{
    if (asks)
        return turns_ask(&end->turns, at_ns, bytes, unread);
    turns_answer(&end->turns, at_ns, bytes, unread);
    return false;
}

__noinline int take_turn(struct end *end, bool asks, u64 at_ns, u32 bytes, bool unread)
{
    return end && take_turn_inline(end, asks, at_ns, bytes, unread);
}

/* Reports what is left, and makes it blank. */
__noinline int clear_end(struct end *end)
{
    if (!end || end->turns.phase == PHASE_UNKNOWN)
        return 0;
    end_response(&end->turns);
    count_open(end, false);
    report(end);
    __builtin_memset(end, 0, sizeof(*end));
    return 0;
}

/* The current process uses this end. */
__noinline int take_over(struct end *end)
{
    struct owner owner = {.pid = current_pid()};
    if (!end)
        return 0;
    if (!find_owner(&owner, bpf_get_current_task())) {
        end->owner.pid = owner.pid;
        end->confirmed = true;
        return 0;
    }
    u64 listener = end->listener;
    if (end->confirmed)
        report(end);
    else if (end->direction == DIRECTION_IN && owner.cset != end->owner.cset)
        bpf_map_update_elem(&acceptors, &listener, &owner, BPF_ANY);
    end->owner = owner;
    end->confirmed = true;
    return 0;
}

static __always_inline bool is_owned_by_current(const struct end *end)
{
    return end->confirmed && end->owner.pid == current_pid();
}

/* Until a server reads from a connection, it is taken to be whoever accepted the one before. */
__noinline int guess_acceptor(struct owner *owner, u64 listener)
{
    const struct owner *acceptor = bpf_map_lookup_elem(&acceptors, &listener);
    const struct traced_cset *cset = acceptor ? slot_in(&csets, PLACE_SLOT(acceptor->cset)) : NULL;
    if (!owner)
        return 0;
    if (cset && cset->counters.serial == PLACE_SERIAL(acceptor->cset) && cset->counters.threads)
        *owner = *acceptor;
    return read_owner(owner, owner->thread, true);
}

static __always_inline u8 sweep_number(void)
{
    const struct socket_control *control = slot_in(&socket_control, 0);
    return control ? (u8)control->sweep | 0x80 : 0;
}

static __always_inline u8 next_sweep(void)
{
    return sweep_number() & 1;
}

/* For a new connection, which may have the address of one whose closing was not seen. */
static __always_inline void reset_end(struct end *end, u8 direction)
{
    if (RARELY(end->turns.phase != PHASE_UNKNOWN))
        clear_end(end);
    end->direction = direction;
    end->sweep = next_sweep();
}

static __always_inline void keep_earlier(u64 *earliest_ns, u64 at_ns)
{
    if (!*earliest_ns || at_ns < *earliest_ns)
        *earliest_ns = at_ns;
}

/*
 * Reports all that an end has for the sweep under way, and turns it to the next. So a sweep has
 * each request once, as ended or as pending.
 */
__noinline int sweep_end(struct end *end, const struct signs *signs)
{
    if (!end || !signs || end->swept == sweep_number())
        return 0;
    end->swept = sweep_number();
    u64 now_ns = bpf_ktime_get_ns();
    struct turns *turns = &end->turns;
    bool open = turns_review(turns, now_ns, signs);
    count_open(end, open);
    end->sweep = !next_sweep();
    report(end);

    u64 pending_ns = signs->unsent ? 0 : turns_pending_ns(turns);
    struct flow *flow = open || pending_ns ? flow_of(end, true) : NULL;
    if (flow && open) {
        flow->open++;
        flow->waited_ns += time_between(turns->asked_ns, now_ns);
        keep_earlier(&flow->oldest_ns, turns->asked_ns);
        if (signs->unread)
            keep_earlier(&flow->oldest_unread_ns, turns->asked_ns);
    } else if (flow) {
        count_time(flow, pending_ns);
        flow->sum_ns += pending_ns;
        flow->waited_ns += time_between(turns->first_answer_ns, turns->answered_ns);
    }
    end->sweep = !end->sweep;
    return 0;
}
