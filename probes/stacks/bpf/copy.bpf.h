/* Copies a thread's registers and stack. Nothing is unwound here. */
#pragma once

#include "probes/stacks/bpf/scope.bpf.h"

#define RED_ZONE 128
#define OWN_STACK_MAX (256ULL << 20) /* further from its end, the stack is some other one */
#define UNBOUNDED_PAGES 8

PLAIN_MAP(samples, BPF_MAP_TYPE_RINGBUF, 0, SAMPLE_RING_BYTES);

#if defined(__TARGET_ARCH_x86)
#define USER_CODE_64 0x33

static __always_inline u16 read_registers(struct stack_sample *sample, const struct pt_regs *regs)
{
    u64 *next = sample->registers;
#define COPY(a, b, c, d)                                                                           \
    *next++ = SAVED(regs, a), *next++ = SAVED(regs, b), *next++ = SAVED(regs, c),                  \
    *next++ = SAVED(regs, d)
    COPY(ax, dx, cx, bx);
    COPY(si, di, bp, sp);
    COPY(r8, r9, r10, r11);
    COPY(r12, r13, r14, r15);
    *next = SAVED(regs, ip);
    return (u16)SAVED(regs, cs) == USER_CODE_64 ? USER_NATIVE : USER_FOREIGN;
}
#define USER_PC(regs) SAVED(regs, ip)
#define THREAD_POINTER(task) (task)->thread.fsbase
#elif defined(__TARGET_ARCH_arm64)
static __always_inline u16 read_registers(struct stack_sample *sample, const struct pt_regs *regs)
{
    bpf_probe_read_kernel(sample->registers, sizeof(sample->registers), regs);
    return regs->pstate & PSR_MODE32_BIT ? USER_FOREIGN : USER_NATIVE;
}
#define USER_PC(regs) (regs)->pc
#define THREAD_POINTER(task) (task)->thread.uw.tp_value
#else
#define read_registers(sample, regs) USER_NONE
#define USER_PC(regs) 0
#define THREAD_POINTER(task) 0
#endif

/* The first thread's stack ends at the arguments, and any other's at its thread-local storage. */
static __always_inline u64 pages_in_use(const struct task_struct *task, u64 start)
{
    u64 size = MIN(task->mm->start_stack - start, THREAD_POINTER(task) - start);
    return size < OWN_STACK_MAX ? MIN(size / STACK_PAGE + 1, STACK_PAGES_MAX) : UNBOUNDED_PAGES;
}

/* Sets all but the times, the peer and the kernel's frames. */
static __always_inline void describe(struct stack_sample *sample, struct task_struct *task)
{
    const struct pt_regs *regs = saved_registers(task);
    sample->time_ns = bpf_ktime_get_boot_ns();
    sample->pid = task->tgid;
    sample->tid = task->pid;
    BPF_CORE_READ_STR_INTO(&sample->command, task, group_leader, comm);
    sample->user_side = USER_NONE;
    sample->stack_size = 0;
    if (task->flags & (PF_KTHREAD | PF_EXITING | PF_IO_WORKER) || READ_BITS(task, in_execve))
        return;
    sample->user_side = read_registers(sample, regs);
    sample->stack_start = (sample->registers[REGISTER_SP] - RED_ZONE) & ~(STACK_PAGE - 1ULL);
    if (sample->user_side == USER_NATIVE)
        sample->stack_size = pages_in_use(task, sample->stack_start) * STACK_PAGE;
}

static __always_inline u16 frames_in(long bytes)
{
    return bytes > 0 ? bytes / sizeof(u64) : 0;
}

__noinline int count_loss(const struct stack_sample *sample)
{
    struct sampling_control *shared = slot_in(&sampling, 0);
    if (!shared || !sample)
        return 0;
    ADD(shared->losses.samples, 1);
    for (int state = 0; state < STATE_COUNT; state++)
        ADD(shared->losses.state_ns[state], sample->state_ns[state]);
    return 0;
}

/* The verifier wants the size of a record to be a constant. */
static __always_inline int send_within(const struct stack_sample *sample, const u32 pages)
{
    char *record = bpf_ringbuf_reserve(&samples, sizeof(*sample) + (u64)pages * STACK_PAGE, 0);
    if (!record)
        return count_loss(sample);
    bpf_probe_read_kernel(record, sizeof(*sample), sample);
    for (u64 at = 0; at < (u64)pages * STACK_PAGE && at < sample->stack_size; at += STACK_PAGE)
        bpf_probe_read_user(record + sizeof(*sample) + at, STACK_PAGE,
                            (void *)(sample->stack_start + at));
    bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
    return 0;
}

/* Sends a sample of the current thread, with its stack. */
__noinline int send_sample(const struct stack_sample *sample)
{
    if (!sample)
        return 0;
    if (sample->stack_size <= 3 * STACK_PAGE)
        return send_within(sample, 3);
    return sample->stack_size <= UNBOUNDED_PAGES * STACK_PAGE
               ? send_within(sample, UNBOUNDED_PAGES)
               : send_within(sample, STACK_PAGES_MAX);
}
