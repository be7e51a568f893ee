/* Counts what each account holds, for the programs, and reads what they have had to leave out. */
#include <bpf/bpf.h>
#include <string.h>
#include <sys/param.h>

#include "probes/sched/state.h"
#include "profilefs/base/share.h"
#include "profilefs/probes/tracer.h"

static uint32_t account_in(struct tracer *tracer, uint32_t slot)
{
    const struct traced_cset *cset = slot_record(tracer, POOL_CSETS, slot);
    return PEEK(cset->account) & ~ACCOUNT_CONFINED;
}

static const struct traced_thread *first_thread(struct tracer *tracer, uint32_t process)
{
    uint32_t slot = next_member(tracer, POOL_PROCESSES, process, 0);
    return slot ? slot_record(tracer, POOL_THREADS, slot) : NULL;
}

static void count_pool(struct tracer *tracer, enum pool pool, u32 held[ACCOUNTS])
{
    enum pool holders = pool == POOL_PROCESSES ? POOL_PROCESSES : POOL_CSETS;
    for (uint32_t slot = 0; (slot = next_slot(tracer, holders, slot));) {
        if (pool == POOL_PROCESSES) {
            const struct traced_thread *thread = first_thread(tracer, slot);
            if (thread)
                held[account_in(tracer, PEEK(thread->cset))]++;
            continue;
        }
        const struct traced_cset *cset = slot_record(tracer, POOL_CSETS, slot);
        held[account_in(tracer, slot)] +=
            pool == POOL_THREADS ? PEEK(cset->counters.threads) : PEEK(cset->counters.serial) != 0;
    }
}

void shares_forget(struct tracer *tracer, enum drop table)
{
    if (!PEEK(tracer->control->crowded[table]))
        return;
    for (u32 account = 0; account < ACCOUNTS; account += GROUP_HOLDINGS)
        bpf_map_delete_elem(loader_fd(&tracer->object, "holdings"),
                            &(u32){HOLDING_KEY(table, account)});
    __atomic_store_n(&tracer->control->crowded[table], 0, __ATOMIC_RELEASE);
}

bool tracer_count_shares(struct tracer *tracer)
{
    bool any = false;
    for (enum pool pool = 0; pool < POOL_COUNT; pool++) {
        if (!share_is_crowded(pool_slots(pool), PEEK(tracer->control->taken[pool]))) {
            shares_forget(tracer, (enum drop)pool);
            continue;
        }
        any = true;
        tracer->control->crowded[pool] = 1;
        CLEANUP(free_pointer)
        u32 *held =
            calloc(howmany(HOLDING_GROUPS * sizeof(spilled_group), sizeof(*held)), sizeof(*held));
        if (!held)
            continue;
        slots_update(tracer);
        count_pool(tracer, pool, held);
        for (u32 account = 0; account < ACCOUNTS; account += GROUP_HOLDINGS)
            bpf_map_update_elem(loader_fd(&tracer->object, "holdings"),
                                &(u32){HOLDING_KEY(pool, account)}, held + account, BPF_ANY);
    }
    return any;
}

static void raise_loss(struct losses *losses, enum loss loss, u32 at)
{
    losses->at_ns[loss] = MAX(losses->at_ns[loss], at * LOSS_STEP_NS);
}

void tracer_losses(struct tracer *tracer, enum pool pool, uint32_t slot, struct losses *losses)
{
    if (pool == POOL_PROCESSES) {
        const struct traced_thread *thread = first_thread(tracer, slot);
        const struct traced_cset *cset = slot_record(tracer, POOL_CSETS, thread ? thread->cset : 0);
        raise_loss(losses, LOSS_BLAME, PEEK(cset->lost_at[LOSS_BLAME]));
        return;
    }
    const struct traced_cset *cset = slot_record(tracer, POOL_CSETS, slot);
    const u32 *lost_at = pool == POOL_CSETS ? cset->lost_at : tracer->control->lost_at;
    for (enum loss loss = 0; loss < LOSS_COUNT; loss++)
        raise_loss(losses, loss, PEEK(lost_at[loss]));
}

/* A stray that is not traced either is later found in no set, and noted in the scratch one. */
void tracer_stray_losses(struct tracer *tracer, uint16_t account, uint64_t after_ns,
                         struct losses *losses)
{
    const struct traced_cset *none = slot_record(tracer, POOL_CSETS, 0);
    u32 at = PEEK(tracer->accounts->strayed_at[account & ~ACCOUNT_CONFINED]);
    if (at * LOSS_STEP_NS > after_ns)
        raise_loss(losses, LOSS_THREADS, MAX(at, PEEK(none->lost_at[LOSS_THREADS])));
}
