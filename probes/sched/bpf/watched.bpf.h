/* The descriptors that a thread in poll, select or epoll is watching. */
#pragma once

#include "sockets.bpf.h"

#define EXAMINED_MAX 64 /* descriptors of a poll or select set that are looked at */
#define TREE_STEPS 96   /* three for each descriptor of an epoll set */

enum finding {
    FOUND_SOCKET = 1,
    FOUND_CALL = 2,    /* a socket that awaits an answer */
    FOUND_SENDING = 4, /* one that may have waited for room, or to connect */
    FOUND_LATCH = 8,
    FOUND_PIPE = 16,
    FOUND_PROCESS = 32,
    FOUND_MORE = 64, /* than were looked at */
};

/* For a program that wants to know which socket it was. */
#ifndef ON_CALL_FOUND
#define ON_CALL_FOUND(file)
#endif

__noinline u32 findings_in(u64 file)
{
    u32 role = socket_role(file);
    if (role == ROLE_CALLER) {
        if (!awaits_answer(file, true))
            return FOUND_SOCKET | FOUND_SENDING;
        ON_CALL_FOUND(file);
        return FOUND_SOCKET | FOUND_SENDING | FOUND_CALL;
    }
    if (role != ROLE_NONE)
        return FOUND_SOCKET | (has_unacknowledged(sock_of(file)) ? FOUND_SENDING : 0);
    if (!file)
        return 0;
    u32 state = file_state(file);
    return state == STATE_PIPE    ? FOUND_PIPE
           : state == STATE_CHILD ? FOUND_PROCESS
           : is_latch(file)       ? FOUND_LATCH
                                  : 0;
}

__noinline u32 lowest_bit(u64 word)
{
    u64 below = (word & -word) - 1;
    below -= below >> 1 & 0x5555555555555555;
    below = (below & 0x3333333333333333) + (below >> 2 & 0x3333333333333333);
    return (u32)(((below + (below >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56);
}

struct set_walk {
    u64 task;
    u64 remaining[WATCHED_WORDS];
    u64 found;
    bool for_input; /* stop at the first file that has some, and give it */
};

static __always_inline bool examine(struct set_walk *walk, u32 descriptor)
{
    u64 file = file_of_task(walk->task, descriptor);
    if (!walk->for_input)
        walk->found |= findings_in(file);
    else if (file && file_has_input(file))
        walk->found = file;
    return walk->for_input && walk->found;
}

static long examine_next(u32 step, struct set_walk *walk)
{
    (void)step;
#pragma unroll
    for (u32 word = 0; word < WATCHED_WORDS; word++) {
        u64 bits = walk->remaining[word];
        if (bits) {
            walk->remaining[word] = bits & (bits - 1);
            return examine(walk, word * 64 + lowest_bit(bits));
        }
    }
    return 1;
}
REPEATABLE(examine_next);

__noinline u64 walk_set(const struct traced_thread *thread, bool for_input)
{
    if (!thread)
        return 0;
    struct set_walk walk = {.task = thread->task, .for_input = for_input};
    __builtin_memcpy(walk.remaining, thread->watched, sizeof(walk.remaining));
    if (!examine(&walk, (u32)thread->descriptor))
        REPEAT(EXAMINED_MAX, examine_next, &walk);
    return walk.found;
}

struct tree_walk {
    u64 node, previous;
    u32 found;
};

static long visit_node(u32 step, struct tree_walk *walk)
{
    (void)step;
    u64 node = walk->node, previous = walk->previous;
    if (!node)
        return 1;
    u64 parent = WORD_IN(struct rb_node, node, __rb_parent_color) & ~3ULL;
    u64 left = WORD_IN(struct rb_node, node, rb_left);
    u64 right = WORD_IN(struct rb_node, node, rb_right);
    walk->previous = node;
    walk->node = previous == parent && left ? left : previous != right && right ? right : parent;
    if (previous == parent)
        walk->found |=
            findings_in(WORD_IN(struct epitem, node - OFFSET_IN(struct epitem, rbn), ffd));
    return (walk->found & FOUND_CALL) != 0; /* nothing else matters then */
}
REPEATABLE(visit_node);

static __always_inline u64 epoll_of(const struct traced_thread *thread)
{
    return WORD_IN(struct file, file_of_task(thread->task, (u32)thread->descriptor), private_data);
}

__noinline u32 walk_epoll(u64 epoll)
{
    struct tree_walk walk = {WORD_IN(struct eventpoll, epoll, rbr)};
    REPEAT(TREE_STEPS, visit_node, &walk);
    return walk.found | (walk.node ? FOUND_MORE : 0);
}

/* The findings in all that it watches. */
static __always_inline u32 survey(const struct traced_thread *thread)
{
    return thread->call == CALL_EPOLL ? walk_epoll(epoll_of(thread)) : (u32)walk_set(thread, false);
}

/* The file that has ended the wait, or 0. */
static __always_inline u64 ready_file(const struct traced_thread *thread)
{
    if (thread->call != CALL_EPOLL)
        return walk_set(thread, true);
    u64 head = epoll_of(thread) + OFFSET_IN(struct eventpoll, rdllist);
    u64 first = kernel_word(head);
    if (!first || first == head)
        return 0;
    return WORD_IN(struct epitem, first - OFFSET_IN(struct epitem, rdllink), ffd);
}
