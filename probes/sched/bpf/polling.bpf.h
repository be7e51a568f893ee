/* What a `polling` wait is counted as: by how it ends, or by how things stand if it lasts. */
#pragma once

#include "handoffs.bpf.h"
#include "watched.bpf.h"

#define ASKING_NS 20000000ULL /* a caller begins to wait within this time of sending */
#define RELATIVES_MAX 16      /* processes among which a pipe's writer is looked for */
#define HURRIED_NS 20000
#define LOOKING_DIVISOR 100 /* a thread that runs for less of its time has no work */
#define WRAPPERS_MAX 2
#define SCANNED_NS 1000000ULL /* a shorter wait is not worth a search for listeners */

static __always_inline bool is_frozen_by_v1(u64 task)
{
    if (!HAS_FIELD(struct freezer, state))
        return false;
    u64 states = WORD_IN(struct task_struct, task, cgroups) + OFFSET_IN(struct css_set, subsys);
    u64 index = bpf_core_enum_value(enum cgroup_subsys_id, freezer_cgrp_id);
    return WORD_IN(struct freezer, kernel_word(states + index * sizeof(u64)), state) &
           CGROUP_FREEZING;
}

/* Gives `state`, unless a signal or a freezer cuts the task's wait short: then `cut`, or child. */
__noinline u32 unless_interrupted(u64 task, u32 state, u32 cut)
{
    u64 signal = WORD_IN(struct task_struct, task, signal);
    u64 signals = (WORD_IN(struct task_struct, task, pending.signal) |
                   WORD_IN(struct signal_struct, signal, shared_pending.signal)) &
                  ~WORD_IN(struct task_struct, task, blocked);
    if (signals)
        return signals & SIGCHLD_BIT ? STATE_CHILD : cut;
    bool held = WORD_IN(struct task_struct, task, jobctl) & JOBCTL_HOLDING || is_frozen_by_v1(task);
    return held ? cut : state;
}

/* A wait with no cause to show may have timed out unseen. The last one like it is the guide. */
static __always_inline bool is_as_before(const struct traced_thread *thread)
{
    return thread->wakeup == WAKEUP_UNSEEN && thread->polled_as != STATE_POLLING;
}

static __always_inline bool is_long(const struct traced_thread *thread, u64 ns)
{
    return ns > LONG_WAIT_NS || thread->flags & WAIT_LONG;
}

/* A process that holds a request, and watches for nothing but a wake-up, waits for a sibling. */
static __always_inline bool is_latch_only(u32 found)
{
    return (found & (FOUND_LATCH | FOUND_SOCKET | FOUND_MORE)) == FOUND_LATCH;
}

/* For a poll, select or epoll wait in which nothing has happened. */
__noinline u32 quiet_state(const struct traced_thread *thread)
{
    const struct traced_process *process = thread ? slot_in(&processes, thread->process) : NULL;
    if (!process)
        return STATE_IDLE;
    bool calling = process->open_calls > 0, holding = holds_request(thread, process);
    if (!calling && !holding)
        return STATE_IDLE;
    u32 found = survey(thread);
    if (calling && found & (FOUND_CALL | FOUND_MORE))
        return STATE_NETWORK;
    if (!holding || found & (FOUND_SOCKET | FOUND_MORE))
        return STATE_IDLE;
    return is_latch_only(found) && !(thread->flags & WAIT_TIMED) ? STATE_LOCK : STATE_SLEEP;
}

/* The idle workers of some servers queue for a lock, whose holder waits for a connection. */
static __always_inline bool is_spare_worker(const struct traced_thread *thread)
{
    return !(thread->flags & WAIT_SERVING) && listens(thread->task);
}

/* Input on a pipe or the like is work that was awaited, if another process was busy making it. */
static __always_inline u64 channel_verdict(const struct traced_thread *thread, u32 state, u64 ns,
                                           u64 now)
{
    struct traced_thread *waker = slot_in(&threads, thread->handoffs.waker);
    if (RARELY(!waker || !thread->handoffs.waker))
        return WHOLLY(is_long(thread, ns) ? STATE_IDLE : state);
    if (RARELY(waker->process == thread->process ||
               (is_long(thread, ns) && is_spare_worker(thread))))
        return WHOLLY(STATE_IDLE);
    waker->handoffs.made |= 1; /* so its own timeouts are part of its work */
    return VERDICT(state, busy_part(waker, ns, now));
}

/* For a wait that this socket has ended. */
__noinline u64 socket_verdict(const struct traced_thread *thread, u64 file, u64 ns, u64 now)
{
    if (!thread)
        return 0;
    u32 role = socket_role(file);
    u64 sock = sock_of(file);
    if (role == ROLE_CHANNEL)
        return channel_verdict(thread, STATE_NETWORK, ns, now);
    bool has_input = (u32)WORD_IN(struct sock, sock, sk_receive_queue.qlen);
    if (role == ROLE_SERVER) {
        bool streaming = has_input ? is_upload(sock) && !is_long(thread, ns)
                                   : thread->call != CALL_READ && has_unacknowledged(sock);
        return WHOLLY(streaming ? STATE_NETWORK : STATE_IDLE);
    }

    /* An answer was awaited since the call went out. A stream that pauses for long is idle. */
    u64 asked_ns = since_sent_ns(sock);
    if (has_input && (asked_ns < ns + ASKING_NS || is_first_call(sock)))
        return VERDICT(STATE_NETWORK, asked_ns);
    return WHOLLY(thread->flags & WAIT_CALLING || !is_long(thread, ns) ? STATE_NETWORK
                                                                       : STATE_IDLE);
}

/* For one that an eventfd or a signalfd has ended. */
__noinline u64 latch_verdict(struct traced_thread *thread, u64 file, u64 ns, u64 now)
{
    struct traced_thread *waker = thread ? slot_in(&threads, thread->handoffs.waker) : NULL;
    const struct traced_process *process = thread ? slot_in(&processes, thread->process) : NULL;
    const struct traced_process *other = waker ? slot_in(&processes, waker->process) : NULL;
    if (!process || !other)
        return 0;
    if (thread->call == CALL_READ && !holds_request(thread, process))
        return WHOLLY(STATE_IDLE);
    if (!holds_request(thread, process) ||
        (thread->call != CALL_READ && !is_latch_only(survey(thread))))
        return WHOLLY(thread->call == CALL_READ ? STATE_IDLE : quiet_state(thread));
    /* A waker that serves nothing is a helper, which has been working for it. */
    if (thread->handoffs.waker && !is_lately(other->served_at, now) && other->open_requests <= 0)
        return WHOLLY(file_state(file));
    inherit_disk(thread, waker, ns, now);
    return WHOLLY(STATE_LOCK);
}

static __always_inline u64 file_verdict(struct traced_thread *thread, u64 file, u64 ns, u64 now)
{
    u32 type = file_type(file);
    if (USUALLY(type == S_IFIFO)) {
        bool reads = thread->call == CALL_READ || WORD_IN(struct file, file, f_mode) & FMODE_READ;
        return reads ? channel_verdict(thread, STATE_PIPE, ns, now) : WHOLLY(STATE_PIPE);
    }
    if (type == S_IFSOCK)
        return socket_verdict(thread, file, ns, now);
    return is_latch(file) ? latch_verdict(thread, file, ns, now) : WHOLLY(file_state(file));
}

/* For a futex wait that no thread has handed on. */
__noinline u64 timeout_verdict(struct traced_thread *thread, u64 ns, u64 now)
{
    struct traced_process *process = thread ? slot_in(&processes, thread->process) : NULL;
    if (!process || thread->wakeup == WAKEUP_PLAIN)
        return WHOLLY(STATE_IDLE);
    struct handoffs *handoffs = &thread->handoffs;
    u64 run = run_since_woken(thread), awake = TICKS_NS(TICKS(now) - handoffs->woken_at);
    bool had_turn = run > ns / 2 && run > awake / 4;
    u64 whole = had_turn ? ns : ns + tried_ns(thread);
    handoffs->tried = (u16)turn_units(whole, now);
    handoffs->tried_word = (u16)thread->word;

    /* Of two contenders, one may always get the lock between two tries. */
    if (is_lock_word(&process->contention, thread->word) && had_turn)
        note_contention(&process->contention, ns, now, 1);
    u64 contending = still_contending_ns(thread, now);
    if (contending)
        return VERDICT(STATE_LOCK, contending);

    /* It is no sleep to wait where work is handed over, or to do no more than look around. */
    bool looks_around = whole > LONG_WAIT_NS && !handoffs->made && process->counters.threads > 1 &&
                        run * LOOKING_DIVISOR < awake;
    bool sleeps = thread->flags & WAIT_TIMED && !is_long(thread, ns) &&
                  handoffs->word != thread->word && !looks_around;
    return WHOLLY(sleeps ? STATE_SLEEP : STATE_IDLE);
}

__noinline u64 handoff_verdict(struct traced_thread *thread, u64 ns, u64 now)
{
    if (!thread)
        return 0;
    struct handoffs *handoffs = &thread->handoffs;
    struct traced_thread *waker = slot_in(&threads, handoffs->waker);
    u64 held = contended_part(thread, waker, ns, now);

    /* The brief waits inside a lock's own workings must not hide it. */
    bool brief = ns + tried_ns(thread) <= BRIEF_NS;
    if (!brief || handoffs->brief || !handoffs->word) {
        handoffs->word = thread->word;
        handoffs->contended = held > ns / 2;
        handoffs->brief = brief;
        handoffs->tried = 0;
    } else if (run_since_woken(thread) > BRIEF_NS) {
        handoffs->tried = 0; /* it has had its turn */
    }
    if (held)
        inherit_disk(thread, waker, held, now);
    return VERDICT(STATE_LOCK, held);
}

static __always_inline u32 async_state(const struct traced_thread *thread)
{
    if (thread->wakeup == WAKEUP_TIMER)
        return STATE_SLEEP;
    if (thread->call == CALL_AIO)
        return unless_interrupted(thread->task,
                                  is_as_before(thread) ? thread->polled_as : aio_state(thread),
                                  STATE_SLEEP);
    u32 state = handed_request_state(thread->task, thread->async.context);
    state = state == STATE_POLLING ? thread->async.state : state;
    return state == STATE_POLLING ? unless_interrupted(thread->task, STATE_SLEEP, STATE_SLEEP)
                                  : state;
}

/* Room to write and errors do not show as input: they are taken for a socket's, else a pipe's. */
__noinline u32 unready_state(const struct traced_thread *thread)
{
    if (!thread)
        return STATE_OTHER;
    u32 state = handed_request_state(thread->task, 0);
    if (state == STATE_POLLING)
        state = unless_interrupted(thread->task, STATE_POLLING, STATE_IDLE);
    if (state != STATE_POLLING)
        return state;
    if (thread->wakeup == WAKEUP_UNSEEN || thread->call == CALL_EPOLL)
        return STATE_IDLE;
    u32 found = (u32)walk_set(thread, false);
    return found & FOUND_SENDING   ? STATE_NETWORK
           : found & FOUND_SOCKET  ? STATE_IDLE
           : found & FOUND_PIPE    ? STATE_PIPE
           : found & FOUND_PROCESS ? STATE_CHILD
                                   : STATE_OTHER;
}

struct writer_search {
    u64 pipe, head, link, found;
};

static long match_writer(u32 step, struct writer_search *search)
{
    (void)step;
    search->link = WORD_IN(struct list_head, search->link, prev);
    if (!search->link || search->link == search->head)
        return 1;
    u64 task = search->link - OFFSET_IN(struct task_struct, sibling);
    if (WORD_IN(struct file, file_of_task(task, 1), private_data) == search->pipe)
        search->found = task;
    return search->found != 0;
}
REPEATABLE(match_writer);

/* The one among the children of `parent`, before `link`, whose output is this pipe. */
__noinline u64 find_writer(u64 file, u64 parent, u64 link)
{
    u64 head = parent + OFFSET_IN(struct task_struct, children);
    struct writer_search search = {WORD_IN(struct file, file, private_data), head,
                                   link ? link : head};
    REPEAT(RELATIVES_MAX, match_writer, &search);
    return search.found;
}

/* Whether a pipe is the output of an earlier stage of a pipeline, or of a child, that has work. */
__noinline u32 has_busy_writer(u64 task, u64 file)
{
    u64 found = find_writer(file, task, 0);
    if (!found)
        found = find_writer(file, WORD_IN(struct task_struct, task, real_parent),
                            task + OFFSET_IN(struct task_struct, sibling));
    for (int depth = 0; depth < WRAPPERS_MAX && found; depth++) { /* a script's own child */
        u64 inner = find_writer(file, found, 0);
        found = inner ? inner : found;
    }
    const struct traced_thread *writer = found ? thread_of((void *)found) : NULL;
    if (!writer || listens(found))
        return false;
    u32 state = MARK_STATE(writer->mark);
    return state != STATE_IDLE && (state != STATE_POLLING || !(writer->flags & WAIT_PARKED));
}

/* A stage of a pipeline may poll its standard input, so as to notice signals too. */
static __always_inline bool polls_busy_input(const struct traced_thread *thread)
{
    if (thread->call == CALL_EPOLL || !(thread->watched[0] & 1))
        return false;
    u64 file = file_of_task(thread->task, 0);
    return file_type(file) == S_IFIFO && has_busy_writer(thread->task, file);
}

/* What a wait that nothing has ended seems to be for, or STATE_POLLING if there is no telling. */
static __always_inline u32 apparent_state(const struct traced_thread *thread)
{
    const struct traced_process *process = slot_in(&processes, thread->process);
    if (!process)
        return STATE_POLLING;
    switch (thread->call) {
    case CALL_LOCK:
        return is_spare_worker(thread) ? STATE_IDLE : STATE_LOCK;
    case CALL_READ:
        if (file_type(thread->file) == S_IFIFO)
            return has_busy_writer(thread->task, thread->file) ? STATE_PIPE : STATE_IDLE;
        return socket_role(thread->file) == ROLE_CALLER &&
                       awaits_answer(thread->file, process->open_calls > 0)
                   ? STATE_NETWORK
                   : STATE_IDLE;
    case CALL_AIO:
    case CALL_RING:
        return process->open_requests <= 0 && process->open_calls <= 0 && listens(thread->task)
                   ? STATE_IDLE
                   : STATE_POLLING;
    default: {
        u32 state = quiet_state(thread);
        if (state != STATE_IDLE)
            return state;
        if (process->counters.threads == 1 && has_children(thread->task))
            state = STATE_CHILD;
        else if (polls_busy_input(thread))
            state = STATE_PIPE;
        return state == STATE_IDLE || listens(thread->task) ||
                       survey(thread) & (FOUND_SOCKET | FOUND_MORE)
                   ? STATE_IDLE
                   : state;
    }
    }
}

__noinline u64 unended_verdict(const struct traced_thread *thread, u64 now)
{
    if (!thread)
        return WHOLLY(STATE_POLLING);
    if (thread->call != CALL_FUTEX)
        return WHOLLY(apparent_state(thread));
    u64 contending = still_contending_ns(thread, now);
    return contending ? VERDICT(STATE_LOCK, contending) : WHOLLY(STATE_IDLE);
}

__noinline u64 poll_verdict(struct traced_thread *thread, u64 ns, u64 now)
{
    if (!thread)
        return 0;
    u8 call = thread->call;
    u64 file = thread->file;
    if (call == CALL_FUTEX)
        return thread->handoffs.waker && thread->wakeup != WAKEUP_TIMER
                   ? handoff_verdict(thread, ns, now)
                   : timeout_verdict(thread, ns, now);
    if (call == CALL_LOCK) {
        const struct traced_thread *waker = slot_in(&threads, thread->handoffs.waker);
        u64 busy = waker && thread->handoffs.waker ? busy_part(waker, ns, now) : 0;
        return WHOLLY(ns - busy > SCANNED_NS && is_spare_worker(thread) ? STATE_IDLE : STATE_LOCK);
    }
    if (RARELY(call == CALL_AIO || call == CALL_RING))
        return WHOLLY(async_state(thread));
    if (call != CALL_READ) {
        file = thread->wakeup == WAKEUP_TIMER ? 0 : ready_file(thread);
        if (!file) {
            u32 state = thread->wakeup == WAKEUP_TIMER ? STATE_IDLE : unready_state(thread);
            return WHOLLY(state == STATE_IDLE ? quiet_state(thread) : state);
        }
    }
    u64 verdict = file_verdict(thread, file, ns, now);
    /* New work may cut short a wait for an answer. */
    bool cut_short = RARELY(thread->flags & WAIT_CALLING) && call != CALL_READ &&
                     (MARK_STATE(verdict) == STATE_IDLE || !MARK_NS(verdict));
    return cut_short && ns > BRIEF_NS && quiet_state(thread) == STATE_NETWORK
               ? WHOLLY(STATE_NETWORK)
               : verdict;
}

/* Tells the daemon of a wait that lies partly in earlier windows. */
__noinline int report_poll(const struct traced_thread *thread, u64 start_ns, u64 end_ns, u32 state)
{
    const struct traced_process *process = thread ? slot_in(&processes, thread->process) : NULL;
    if (process && MAY_SEND(DROP_POLLS, &polls, POLL_RING_BYTES, struct poll_event, thread)) {
        struct poll_event event;
        __builtin_memset(&event, 0, sizeof(event)); /* an old verifier wants its padding set too */
        event.start_ns = start_ns;
        event.end_ns = end_ns;
        event.cset = thread->cset;
        event.pid = process->identity.pid;
        event.state = state;
        bpf_ringbuf_output(&polls, &event, sizeof(event), BPF_RB_NO_WAKEUP);
    }
    return 0;
}

/* Charges a part of a `polling` wait. */
static __always_inline void charge_poll(struct traced_thread *thread, u64 start_ns, u64 end_ns,
                                        u32 state)
{
    const struct control *shared = slot_in(&control, 0);
    if (start_ns >= end_ns)
        return;
    if (RARELY(shared && start_ns < shared->window_start_ns && !(thread->flags & WAIT_PARKED)))
        report_poll(thread, start_ns, end_ns, state);
    if (state == STATE_IDLE)
        thread->handoffs.busy_since = TICKS(end_ns);
    charge(thread, state, end_ns - start_ns);
}

/* For the rare events that are not worth the verifier's time, or are nested too deeply. */
static __always_inline u64 guessed_verdict(const struct traced_thread *thread)
{
    return WHOLLY(thread->call == CALL_LOCK ? STATE_LOCK : STATE_IDLE);
}

/* What readers have been taking for idle stays so. */
__noinline int charge_verdict(struct traced_thread *thread, u64 start_ns, u64 end_ns, u64 verdict)
{
    if (!thread)
        return 0;
    u32 state = MARK_STATE(verdict) == STATE_POLLING ? STATE_SLEEP : MARK_STATE(verdict);
    if (state == STATE_NETWORK) {
        /* A launcher's waits only mirror its tasks' work, as a parent's do. */
        const struct traced_process *process = slot_in(&processes, thread->process);
        if (process && RARELY(process->launcher))
            state = STATE_CHILD;
    }
    u64 held = thread->flags & WAIT_PARKED ? 0 : MIN(MARK_NS(verdict), end_ns - start_ns);
    u64 inherited = state == STATE_LOCK ? held * thread->handoffs.disk_share / WHOLE_SHARE : 0;
    thread->handoffs.disk_then += TICKS(inherited);

    charge_poll(thread, start_ns, end_ns - held, STATE_IDLE);
    charge_poll(thread, end_ns - held, end_ns - inherited, state);
    charge_poll(thread, end_ns - inherited, end_ns, STATE_DISK);
    return 0;
}

/* Charges a `polling` wait, now that the thread is being woken. */
static __always_inline void end_poll(struct traced_thread *thread, const struct interval *wait,
                                     bool closely)
{
    /* Where switches are most, stages of a pipeline pass data on as fast as they can. */
    if (USUALLY(thread->flags & WAIT_PIPE && wait->end_ns - wait->start_ns < HURRIED_NS &&
                !(thread->flags & WAIT_LONG))) {
        charge(thread, STATE_PIPE, wait->end_ns - wait->start_ns);
        thread->handoffs.waker = 0;
        return;
    }
    u64 verdict = closely ? poll_verdict(thread, wait->end_ns - wait->start_ns, wait->end_ns)
                  : thread->polled_as == STATE_POLLING ? guessed_verdict(thread)
                                                       : WHOLLY(thread->polled_as);
    u32 state = thread->polled_as = MARK_STATE(verdict);
    charge_verdict(thread, wait->start_ns, wait->end_ns, verdict);
    if (state != STATE_SLEEP && state != STATE_NETWORK && thread->call != CALL_LOCK) {
        thread->handoffs.woken_at = TICKS(wait->end_ns);
        thread->handoffs.run_then = TICKS(thread->state_ns[STATE_RUNNING]);
        thread->handoffs.disk_then = TICKS(thread->state_ns[STATE_DISK]);
    }
    if (thread->call != CALL_FUTEX && thread->call != CALL_LOCK)
        thread->handoffs.tried = 0;
    thread->handoffs.waker = 0;
}

/* Charges a long wait as far as it has come. It may be called from any CPU. */
static __always_inline void settle_poll(struct traced_thread *thread, u64 now)
{
    struct interval wait;
    u64 mark = FRESH(thread->mark);
    if (MARK_STATE(mark) != STATE_POLLING)
        return;
    u64 verdict = unended_verdict(thread, now);
    u32 state = MARK_STATE(verdict);
    if (state == STATE_POLLING || !replace_mark(thread, mark, STATE_POLLING, now, &wait))
        return;
    charge_verdict(thread, wait.start_ns, wait.end_ns, verdict);
    if (FRESH(thread->mark) == MARK(wait.end_ns, STATE_POLLING))
        thread->flags =
            (thread->flags & ~WAIT_PARKED) | WAIT_LONG | (state == STATE_IDLE ? WAIT_PARKED : 0);
}
