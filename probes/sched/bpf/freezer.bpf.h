/*
 * The freezer of cgroup v1 stops many sleeping threads where they lie, and may thaw them there too.
 * No event tells of that, so it is looked for whenever their times are read.
 */
#pragma once

#include "polling.bpf.h"

/* Moves a sleeping thread to STATE_OTHER or back, and tells whether it is frozen. */
static __always_inline bool follow_freezer(struct traced_thread *thread, u64 now)
{
    struct traced_cset *cset = slot_in(&csets, thread->cset);
    if (!cset)
        return false;
    u64 mark = FRESH(thread->mark);
    struct interval past;
    if (!is_frozen_by_v1(thread->task)) {
        cset->thawed_ns = now;
        if (was_found_frozen(thread, mark) &&
            replace_mark(thread, mark, MARK_STATE(thread->frozen_mark), now, &past))
            charge(thread, STATE_OTHER, past.end_ns - past.start_ns);
        return false;
    }

    /* The moment is not known. No time that may have been frozen is blamed on anything. */
    if (!is_blamed_sleep(MARK_STATE(mark)) ||
        !replace_mark(thread, mark, STATE_OTHER, cset->thawed_ns, &past))
        return true;
    thread->frozen_mark = MARK(past.end_ns, past.state);
    if (past.state == STATE_POLLING)
        charge_verdict(thread, past.start_ns, past.end_ns, guessed_verdict(thread));
    else
        charge(thread, past.state, past.end_ns - past.start_ns);
    return true;
}
