/* Which threads are sampled. */
#pragma once

#include "probes/sched/bpf/maps.bpf.h"
#include "probes/stacks/layout.h"

#define HIERARCHIES_MAX 32
#define LEVELS_MAX 65536
#define ANCESTORS_MAX 256

SHARED_ARRAY(sampling, struct sampling_control, 1);
KEYED_MAP(followed, BPF_MAP_TYPE_ARRAY, 0, u32, struct followed_thread, THREAD_SLOTS);

struct climb {
    u64 cgroup, wanted;
};

static long climb_once(u32 step, struct climb *climb)
{
    (void)step;
    u64 node = WORD_IN(struct cgroup, climb->cgroup, kn);
    if (WORD_IN(struct kernfs_node, node, id) == climb->wanted)
        return 1;
    climb->cgroup = WORD_IN(struct cgroup, climb->cgroup, self.parent); /* `self` comes first */
    return !climb->cgroup;
}
REPEATABLE(climb_once);

__noinline u32 is_within_scope(u64 cgroup)
{
    const struct sampling_control *shared = slot_in(&sampling, 0);
    u32 hierarchy =
        (u32)WORD_IN(struct cgroup_root, WORD_IN(struct cgroup, cgroup, root), hierarchy_id);
    struct climb climb = {cgroup};
    for (u32 i = 0; shared && i < TRACED_HIERARCHIES; i++) {
        if (shared->scope.cgroups[i].id && shared->scope.cgroups[i].hierarchy == hierarchy)
            climb.wanted = shared->scope.cgroups[i].id;
    }
    if (!climb.wanted)
        return false;
    REPEAT_LONG(LEVELS_MAX, climb_once, &climb);
    return WORD_IN(struct kernfs_node, WORD_IN(struct cgroup, climb.cgroup, kn), id) ==
           climb.wanted;
}

struct link_search {
    u64 head, link;
    bool found;
};

static __always_inline bool advance(struct link_search *search)
{
    search->link = kernel_word(search->link);
    return search->link && search->link != search->head;
}

static long match_link(u32 step, struct link_search *search)
{
    (void)step;
    if (!advance(search))
        return 1;
    u64 link = search->link - OFFSET_IN(struct cgrp_cset_link, cgrp_link);
    u32 found = is_within_scope(WORD_IN(struct cgrp_cset_link, link, cgrp));
    barrier_var(found); /* clang 19 knows that it is 0 or 1, but the verifier does not */
    search->found = found;
    return search->found;
}
REPEATABLE(match_link);

__noinline u32 is_of_process(u64 task)
{
    const struct sampling_control *shared = slot_in(&sampling, 0);
    u64 leader = WORD_IN(struct task_struct, task, group_leader);
    return shared && (u32)WORD_IN(struct task_struct, task, tgid) == shared->scope.pid &&
           WORD_IN(struct task_struct, leader, start_boottime) <= shared->scope.start_ns;
}

struct ancestry {
    u64 task;
    bool found;
};

static long match_ancestor(u32 step, struct ancestry *ancestry)
{
    (void)step;
    ancestry->task = WORD_IN(struct task_struct, ancestry->task, real_parent);
    u32 found = is_of_process(ancestry->task);
    barrier_var(found);
    ancestry->found = found;
    return ancestry->found || !(u32)WORD_IN(struct task_struct, ancestry->task, tgid);
}
REPEATABLE(match_ancestor);

__noinline u32 is_in_scope(u64 task)
{
    const struct sampling_control *shared = slot_in(&sampling, 0);
    if (!shared)
        return false;
    const struct capture_scope *scope = &shared->scope;
    if (scope->descendants) {
        struct ancestry ancestry = {task};
        REPEAT(ANCESTORS_MAX, match_ancestor, &ancestry);
        return ancestry.found;
    }
    if (scope->pid)
        return is_of_process(task);
    if (!scope->cgroup_count)
        return true;
    u64 head = WORD_IN(struct task_struct, task, cgroups) + OFFSET_IN(struct css_set, cgrp_links);
    struct link_search search = {head, head};
    REPEAT(HIERARCHIES_MAX, match_link, &search);
    return search.found;
}

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct task_exec_state {
    enum task_dumpable {
        TASK_DUMPABLE_OWNER = 1
    } dumpable;
};
struct task_struct___with_exec_state {
    struct task_exec_state *exec_state;
};
struct mm_struct___with_bitmap {
    struct {
        unsigned long __mm_flags[1];
    } flags;
};
struct mm_struct___with_word {
    unsigned long flags;
};
#pragma clang attribute pop

/* The kernel has kept this in three places. In a memory's flags it is the lowest two bits. */
__noinline u32 is_dumpable(u64 task)
{
    if (HAS_FIELD(struct task_struct___with_exec_state, exec_state)) {
        u64 state = WORD_IN(struct task_struct___with_exec_state, task, exec_state);
        return (u32)WORD_IN(struct task_exec_state, state, dumpable) == TASK_DUMPABLE_OWNER;
    }
    u64 memory = WORD_IN(struct task_struct, task, mm);
    u64 flags = HAS_FIELD(struct mm_struct___with_word, flags)
                    ? WORD_IN(struct mm_struct___with_word, memory, flags)
                    : WORD_IN(struct mm_struct___with_bitmap, memory, flags);
    return !memory || (flags & 3) == TASK_DUMPABLE_OWNER;
}

/* A process can change hands, as by executing a set-user-ID program, or shut its user out. */
static __always_inline bool has_changed_hands(const struct task_struct *task)
{
    const struct sampling_control *shared = slot_in(&sampling, 0);
    return !shared ||
           (shared->scope.keeps_user && task->real_cred->euid.val != shared->scope.uid) ||
           (shared->scope.only_dumpable && !is_dumpable(number_of(task)));
}

/* The record of a traced thread if it is sampled, else NULL. */
static __always_inline struct followed_thread *follow(u32 slot, const struct traced_thread *thread)
{
    struct followed_thread *own = slot_in(&followed, slot);
    if (!own)
        return NULL;
    /* Either of these may be used again for other cgroups, but hardly both. */
    u64 cgroups = WORD_IN(struct task_struct, thread->task, cgroups) + thread->cset;
    if (RARELY(own->born_ns != thread->born_ns || own->cgroups != cgroups)) {
        bool was_member = own->is_member && own->born_ns == thread->born_ns;
        own->is_member = is_in_scope(thread->task);
        own->has_start &= was_member;
        own->born_ns = thread->born_ns;
        own->cgroups = cgroups;
    }
    return own->is_member ? own : NULL;
}
