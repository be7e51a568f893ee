/*
 * Each tenant's share of the maps and rings, and a note of what it has lost by going past that.
 * A tenant is known by the account in its cgroup set. What is taken from a crowded table is added
 * to that account here; what is given back shows when the daemon counts again.
 */
#pragma once

#include "maps.bpf.h"
#include "profilefs/base/share.h"

/* Anything that is in the ring wakes it as well, so these records cannot fill that. */
static __always_inline void wake_daemon(void)
{
    u32 nothing = 0;
    if (!bpf_ringbuf_query(&exits, BPF_RB_AVAIL_DATA))
        bpf_ringbuf_output(&exits, &nothing, sizeof(nothing), 0);
}

static __always_inline u32 *holding_in(u32 *group, u64 account)
{
    u64 index = account % GROUP_HOLDINGS;
    OPAQUE(index);
    if (!group || index >= GROUP_HOLDINGS)
        return NULL;
    OPAQUE(group);
    return group + index;
}

static __always_inline u32 held_by(u64 table, u64 account)
{
    const u32 *held = holding_in(item_in(&holdings, HOLDING_KEY(table, account)), account);
    return held ? *held : 0;
}

_Static_assert(DROP_COUNT <= 8, "see below");

/* `payer` is a cgroup set. Once all are known, a task without one could be anyone's. */
__noinline u32 take_from_crowded(u64 table, u32 size, u32 used, u32 payer, u64 task)
{
    table &= 7; /* a bound that the verifier keeps, wherever the compiler puts the number */
    OPAQUE(table);
    struct control *shared = table < DROP_COUNT ? slot_in(&control, 0) : NULL;
    const struct traced_cset *cset = shared ? slot_in(&csets, payer) : NULL;
    if (!cset)
        return false;
    u64 account = cset->account;
    bool confined = account & ACCOUNT_CONFINED;
    account &= ~ACCOUNT_CONFINED;
    u32 uid = BPF_CORE_READ((struct task_struct *)task, real_cred, euid.val);

    /* From a cgroup of root's, a user could otherwise go on moving things into their own. */
    u32 most = confined || uid || account != HOST_ACCOUNT ? held_by(table, account) : 0;
    u32 of_user = !confined && uid ? held_by(table, USER_ACCOUNT(uid)) : 0;
    most = MAX(most, of_user);
    if ((!payer && shared->adopted) || !share_room(size, used, most, !confined && !uid)) {
        ADD(shared->drops[table], 1);
        return false;
    }
    u32 *held = holding_in(group_in(&holdings, HOLDING_KEY(table, account)), account);
    if (held)
        ADD(*held, 1);
    if (!shared->crowded[table]) {
        shared->crowded[table] = 1;
        wake_daemon();
    }
    return true;
}

/* Counts a drop if not. */
static __always_inline bool may_take(enum drop table, u32 size, u32 used, u32 payer, u64 task)
{
    return USUALLY(!share_is_crowded(size, used)) ||
           take_from_crowded(table, size, used, payer, task);
}

#define RECORD_BYTES(type) (sizeof(type) + BPF_RINGBUF_HDR_SZ)
#define MAY_SEND(table, ring, bytes, type, thread)                                                 \
    may_take(table, (bytes) / RECORD_BYTES(type),                                                  \
             bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA) / RECORD_BYTES(type), (thread)->cset,      \
             (thread)->task)

static __always_inline u32 loss_time(void)
{
    return (u32)(bpf_ktime_get_boot_ns() / LOSS_STEP_NS) + 1;
}

__noinline int note_loss(u32 slot, u64 loss)
{
    struct traced_cset *cset = slot_in(&csets, slot);
    OPAQUE(loss);
    if (cset && loss < LOSS_COUNT)
        cset->lost_at[loss] = loss_time();
    return 0;
}

static __always_inline void note_node_loss(enum loss loss)
{
    struct control *shared = slot_in(&control, 0);
    if (shared)
        shared->lost_at[loss] = loss_time();
}

/* A thread is counted in this set, as there is none for the cgroups that it is really in. */
__noinline int note_stray(u32 slot)
{
    const struct traced_cset *cset = slot_in(&csets, slot);
    struct accounts *all = slot_in(&accounts, 0);
    note_loss(slot, LOSS_THREADS);
    u64 account = cset ? cset->account & ~ACCOUNT_CONFINED : ACCOUNTS;
    OPAQUE(account);
    if (all && account < ACCOUNTS)
        all->strayed_at[account] = loss_time();
    return 0;
}
