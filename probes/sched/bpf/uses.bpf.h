/* Each CPU's log of when containers ran on it, and when a quota may have kept them from it. */
#pragma once

#include "maps.bpf.h"

/* A shorter wait costs a quota's group nothing that matters. */
#define HELD_LEAST_NS 1000000ULL

static __always_inline u16 *hint_for(struct use_log *log, u32 cset)
{
    return &log->latest[(2 * cset + (cset >= USE_HELD)) % USE_HINTS];
}

/* Only its own CPU writes to a log, with interrupts off. The count makes a record visible. */
static __always_inline void append_use(struct use_log *log, struct use_record record)
{
    u64 count = log->count;
    log->records[count % USE_RECORDS] = record;
    *hint_for(log, record.cset) = count % USE_RECORDS;
    asm volatile("" ::: "memory");
    FRESH(log->count) = count + 1;
}

static __always_inline void log_turn(struct use_log *log, const struct turn *turn, u64 now)
{
    u32 start = TICKS(turn->start_ns), end = TICKS(now);
    struct use_record *record = &log->records[*hint_for(log, turn->cset) % USE_RECORDS];
    if (USUALLY(record->cset == turn->cset && end - record->start < USE_TICKS)) {
        record->end = end;
        record->ran += end - start;
    } else {
        append_use(log, (struct use_record){start, end, end - start, turn->cset});
    }
}

/* Threads that were stopped together come back together, and the first speaks for the rest. */
static __always_inline void log_wait(struct use_log *log, const struct traced_thread *thread,
                                     u64 now)
{
    if (now < thread->queued_ns + HELD_LEAST_NS)
        return;
    u32 cset = thread->cset | USE_HELD, start = TICKS(thread->queued_ns), end = TICKS(now);
    const struct use_record *last = &log->records[*hint_for(log, cset) % USE_RECORDS];
    if (last->cset != cset || end - last->end >= USE_TICKS || end - start > end - last->start)
        append_use(log, (struct use_record){start, end, 0, cset});
}
