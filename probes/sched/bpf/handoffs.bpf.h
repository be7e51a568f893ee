/*
 * Waits that another thread ends. A parked worker and a thread that wants a lock make the same
 * call, so they are told apart by the waker: no one is held up by a thread that is idle itself, and
 * contenders for a lock take turns, which a helper and the thread that it helps do not.
 */
#pragma once

#include "blocking.bpf.h"

#define LATELY_TICKS TICKS(2 * LONG_WAIT_NS)
#define BALANCE 8   /* how unequal the turns of contenders may be */
#define EXCLUSION 8 /* and how much more they wait for each other than run side by side */
#define STRICT_EXCLUSION 32
#define STEADY_NS 8000000 /* less than any runtime's time slice */
#define BREAK_COST 5
#define SUSTAINED_NS 250000000
#define SHARED_ENOUGH 3 /* handoffs that show a futex to be a lock */
#define SHARED_MAX 8
#define TURN_SHIFT 17         /* from nanoseconds to the unit of `waited` and `made` */
#define SPINNING_NS 100000ULL /* so much of a turn may go on looking for work */
#define BRIEF_NS 200000
#define WHOLE_SHARE 255

/* The last `ns` of a wait are in `state`, and what came before is idle. */
#define VERDICT(state, ns) MARK(ns, state)
#define WHOLLY(state) VERDICT(state, ~0ULL)

/* The part of a wait in which its waker had work. */
static __always_inline u64 busy_part(const struct traced_thread *waker, u64 ns, u64 now)
{
    /* The two clocks can differ a little. */
    u32 busy = TICKS(now) - waker->handoffs.busy_since;
    return busy > -LATELY_TICKS ? 0 : MIN(ns, TICKS_NS(busy + 1));
}

static __always_inline bool is_lately(u32 ticks, u64 now)
{
    return TICKS(now) - ticks + LATELY_TICKS < 2 * LATELY_TICKS;
}

/* The start of a thread's name, up to any number: the same for all of a pool. */
__noinline u64 name_stem(u64 task)
{
    u64 name = WORD_IN(struct task_struct, task, comm);
    u64 high = (name & 0xf0f0f0f0f0f0f0f0) ^ 0x3030303030303030;
    u64 digits = (high - 0x0101010101010101) & ~high & 0x8080808080808080;
    return name & (((digits & -digits) >> 7) - 1);
}

/* In the unit of a turn. Short times are rounded at random, by the clock. */
static __always_inline u32 turn_units(u64 ns, u64 now)
{
    return (u32)((MIN(ns, 2 * LONG_WAIT_NS) + now % (1 << TURN_SHIFT)) >> TURN_SHIFT);
}

/* Old turns fade as new ones are added. */
static __always_inline void add_turn(struct handoffs *handoffs, u32 waited, u32 made, u32 beside)
{
    waited += handoffs->waited;
    made += handoffs->made;
    beside += handoffs->beside;
    u32 fade = (waited | made | beside) >> 16;
    handoffs->waited = (u16)(waited >> fade);
    handoffs->made = (u16)(made >> fade);
    handoffs->beside = (u16)(beside >> fade);
}

static __always_inline u64 run_since_woken(const struct traced_thread *thread)
{
    return TICKS_NS(TICKS(thread->state_ns[STATE_RUNNING]) - thread->handoffs.run_then);
}

/*
 * How long a thread worked beside its waker before its wait. With `by_turns`, waiting for a CPU
 * counts too, since the workers of a pool that is short of CPUs never run at once.
 */
__noinline u64 run_beside(const struct traced_thread *thread, struct traced_thread *waker, u64 ns,
                          u64 now, bool by_turns)
{
    if (!thread || !waker)
        return 0;
    u64 mark = waker->mark, own = run_since_woken(thread), other = run_since_woken(waker);
    if (by_turns) {
        int own_awake = (int)(TICKS(now - ns) - thread->handoffs.woken_at);
        int other_awake = (int)(TICKS(now - ns) - waker->handoffs.woken_at);
        return own_awake > 0 && other_awake > 0 ? TICKS_NS(MIN(own_awake, other_awake)) : 0;
    }
    if (MARK_STATE(mark) == STATE_RUNNING && now > MARK_NS(mark))
        other += now - MARK_NS(mark);
    u64 both = other > ns ? MIN(other - ns, own) : 0;
    return both > SPINNING_NS ? both - SPINNING_NS : 0;
}

enum standing {
    STANDING_APART,     /* they do different jobs */
    STANDING_ALIKE,     /* they are contenders if others are */
    STANDING_POSSIBLE,  /* or if they go on like this with hardly a break */
    STANDING_LIKELY,    /* or for most of the time */
    STANDING_CONTENDING /* they take turns */
};

/* It was woken, found nothing to do and went back to sleep, while its waker ran on. */
static __always_inline bool woke_in_vain(const struct traced_thread *thread,
                                         const struct traced_thread *waker)
{
    return run_since_woken(thread) < 2 * SPINNING_NS &&
           (int)(thread->handoffs.woken_at - waker->handoffs.woken_at) > 0;
}

/* Enters a wait of `ns`, in `busy_ns` of which the waker had work, and gives their standing. */
__noinline u32 take_turns(struct traced_thread *thread, struct traced_thread *waker, u64 ns,
                          u64 busy_ns, u64 now)
{
    if (!thread || !waker)
        return STANDING_APART;
    u64 stem = name_stem(thread->task);
    struct handoffs *own = &thread->handoffs, *other = &waker->handoffs;
    if (stem != name_stem(waker->task)) {
        own->fed_word = (u16)thread->word;
        return STANDING_APART;
    }
    bool unnamed = stem == name_stem(WORD_IN(struct task_struct, thread->task, group_leader));
    bool crowded = thread->flags & WAIT_CROWDED, fed = own->fed_word == (u16)thread->word;
    bool in_vain = woke_in_vain(thread, waker);
    u64 beside_ns = run_beside(thread, waker, ns, now, fed || (unnamed && crowded && !in_vain));
    u32 turn = turn_units(busy_ns, now);
    add_turn(own, turn, 0, turn_units(beside_ns, now));
    add_turn(other, 0, turn, 0);
    u32 beside = own->beside + other->beside, waited = own->waited + other->waited;
    bool waker_waits = other->waited * BALANCE > other->made;

    /*
     * Threads with no name of their own may carry any of a program's tasks, and so take turns
     * whatever it does. Unless requests are waiting, only a steady run of vain wake-ups tells. A
     * thread that a condition variable wakes has been given work, however little.
     */
    bool steady = in_vain && busy_ns == ns && (crowded || ns < STEADY_NS);
    if (unnamed && steady && beside * (crowded ? EXCLUSION : STRICT_EXCLUSION) <= waited &&
        (own->bare || waker_waits))
        return STANDING_LIKELY;
    if (unnamed && !crowded)
        return STANDING_APART;

    /* An unfair lock may keep a thread from its first turn, but its holder then has no break. */
    if (beside * EXCLUSION > waited)
        return STANDING_APART;
    if (waker_waits && (own->made * BALANCE > own->waited || busy_ns == ns))
        return unnamed || fed ? STANDING_POSSIBLE : STANDING_CONTENDING;
    return other->contended && !fed ? STANDING_ALIKE : STANDING_APART;
}

/* How long the present stretch of contention has lasted, or 0. */
static __always_inline u64 contention_ns(const struct contention *contention, u64 now)
{
    u32 quiet = TICKS(now) - contention->seen_at;
    bool lasts = contention->credit && (quiet < contention->credit || quiet > -LATELY_TICKS);
    return lasts ? TICKS_NS(TICKS(now) - contention->since) : 0;
}

/* Time in which a contender waited earns credit; other time uses it up, `cost` times as fast. */
static __always_inline void note_contention(struct contention *contention, u64 ns, u64 now,
                                            u64 cost)
{
    u32 passed = TICKS(now) - contention->seen_at;
    if (passed > -LATELY_TICKS)
        return;
    u32 waited = MIN(TICKS(ns), passed), credit = contention->credit;
    u64 spent = (passed - waited) * cost;
    if (spent >= credit) {
        contention->since = TICKS(now) - waited;
        credit = waited;
    } else {
        credit += waited - (u32)spent;
    }
    contention->credit = MIN(credit, LATELY_TICKS);
    contention->seen_at = TICKS(now);
}

/* A wait for a lock is one for a disk while its holder, or the one before, waited for that. */
__noinline int inherit_disk(struct traced_thread *thread, struct traced_thread *waker, u64 ns,
                            u64 now)
{
    if (!thread || !waker)
        return 0;
    u64 held = TICKS_NS(TICKS(now) - waker->handoffs.woken_at) + 1;
    u64 disk = TICKS_NS(TICKS(waker->state_ns[STATE_DISK]) - waker->handoffs.disk_then);
    u64 own = MIN(disk, held) * WHOLE_SHARE / held;
    held = MIN(held, ns);
    u64 before = MIN(ns - held, (u64)waker->handoffs.last_wait << TURN_SHIFT);
    thread->handoffs.disk_share =
        (u8)((own * held + waker->handoffs.disk_share * before + ns / 2) / (ns + 1));
    thread->handoffs.last_wait = (u16)turn_units(thread->flags & WAIT_LONG ? now : ns, now);
    return 0;
}

static __always_inline bool is_lock_word(const struct contention *contention, u32 word)
{
    return contention->score >= SHARED_ENOUGH && contention->word == word;
}

/* Only a futex that is handed on again and again displaces another. */
static __always_inline void score_word(struct contention *contention, u32 word, bool handed_on)
{
    u32 score = contention->score;
    bool same = contention->word == word;
    if (handed_on && (same || !score)) {
        contention->word = word;
        contention->score = MIN(score + 1, SHARED_MAX);
    } else if (score && (same || handed_on)) {
        contention->score = score - 1;
    }
}

/* A process that serves one request at a time has nothing else to wait for while one is open. */
static __always_inline bool holds_request(const struct traced_thread *thread,
                                          const struct traced_process *process)
{
    return thread->flags & WAIT_SERVING && process->open_requests > 0 &&
           process->counters.threads == 1;
}

/* Timeouts on a futex that are followed by more of the same belong to one wait. */
static __always_inline u64 tried_ns(const struct traced_thread *thread)
{
    return thread->handoffs.tried_word == (u16)thread->word
               ? (u64)thread->handoffs.tried << TURN_SHIFT
               : 0;
}

/*
 * An interpreter's lock may change hands between two tries, so that nobody is woken on its futex.
 * The thread that has timed out there then wakes the one that worked meanwhile, on another. That
 * takes as long as it waits for a CPU.
 */
static __always_inline bool note_giving_way(struct contention *contention,
                                            const struct traced_thread *thread,
                                            const struct traced_thread *waker, u64 now)
{
    u64 waited_ns = tried_ns(waker);
    if (!waited_ns || waker->word == thread->word ||
        waker->handoffs.tried_word != thread->handoffs.tried_word ||
        run_since_woken(thread) < waited_ns / 2)
        return false;
    score_word(contention, waker->word, true);
    if (is_lock_word(contention, waker->word))
        note_contention(contention, waited_ns, now, 1);
    return true;
}

/* For a futex wait that no thread has ended: how far back it may have been for a lock. */
__noinline u64 still_contending_ns(const struct traced_thread *thread, u64 now)
{
    const struct traced_process *process = thread ? slot_in(&processes, thread->process) : NULL;
    if (!process)
        return 0;
    if (holds_request(thread, process) && !(thread->flags & WAIT_TIMED))
        return now;
    bool is_lock = (thread->handoffs.contended && thread->handoffs.word == thread->word) ||
                   is_lock_word(&process->contention, thread->word);
    return is_lock ? contention_ns(&process->contention, now) : 0;
}

/* How much of a futex wait that a thread has ended was for a lock. */
__noinline u64 contended_part(struct traced_thread *thread, struct traced_thread *waker, u64 ns,
                              u64 now)
{
    struct traced_process *process = thread ? slot_in(&processes, thread->process) : NULL;
    if (!process || !waker)
        return 0;
    if (holds_request(thread, process))
        return ns;

    struct contention *contention = &process->contention;
    u64 whole = ns + tried_ns(thread), busy = busy_part(waker, whole, now);
    bool shared =
        waker->handoffs.word == thread->word || waker->handoffs.tried_word == (u16)thread->word;
    bool known = is_lock_word(contention, thread->word);
    /* A futex inside the lock's own workings must not displace it. */
    if (!note_giving_way(contention, thread, waker, now) && whole > BRIEF_NS)
        score_word(contention, thread->word, shared && busy > whole / 2);

    /* A pool's workers share a futex too, but their work comes from a thread that does not. */
    u32 standing = shared ? STANDING_CONTENDING : STANDING_ALIKE;
    if (!shared && !known) {
        /* In a server, only requests contend. */
        if (!(thread->flags & WAIT_CROWDED) && is_lately(process->served_at, now))
            return 0;
        standing = take_turns(thread, waker, ns, MIN(busy, ns), now);
    }
    if (standing == STANDING_APART)
        return 0;
    if (standing != STANDING_ALIKE)
        note_contention(contention, busy, now, standing == STANDING_POSSIBLE ? BREAK_COST : 1);
    u64 stretch = contention_ns(contention, now);
    if (standing == STANDING_CONTENDING)
        return MIN(ns, MAX(busy, stretch));
    return stretch > SUSTAINED_NS ? MIN(ns, stretch) : 0;
}
