/*
 * The few kernel types that the programs read. libbpf finds each field in the running kernel by
 * name, so order and gaps mean nothing, and building needs no kernel headers or BTF.
 */
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "probes/bpf/cast.bpf.h"
#include "probes/bpf/repeat.bpf.h"
#include "probes/sched/layout.h"

#define TASK_RUNNING 0x0
#define TASK_INTERRUPTIBLE 0x1
#define TASK_HELD 0x800c /* stopped, traced or frozen */
#define TASK_DEAD 0x80
#define TASK_NOLOAD 0x400
#define TASK_NEW 0x800
#define PF_EXITING 0x4
#define PF_IO_WORKER 0x10
#define PF_FROZEN 0x10000 /* before Linux 6.1; since then only kernel threads have this bit */
#define PF_KTHREAD 0x200000
#define CGROUP_FREEZING 0x6     /* by itself or by a parent */
#define JOBCTL_HOLDING 0x820000 /* it is to be stopped, or frozen by cgroup v2 */
#define SIGNAL_GROUP_EXIT 0x4
#define SIGKILL 9
#define SIGCHLD_BIT (1UL << 16)
#define PIDTYPE_TGID 1
#define AF_UNIX 1
#define AF_INET 2
#define AF_INET6 10
#define IPPROTO_TCP 6
#define TCP_ESTABLISHED 1
#define TCP_SYN_SENT 2
#define TCP_LISTEN 10
#define FMODE_READ 0x1
#define S_IFMT 0170000
#define S_IFSOCK 0140000
#define S_IFREG 0100000
#define S_IFBLK 0060000
#define S_IFDIR 0040000
#define S_IFIFO 0010000
#define ANON_INODE_FS_MAGIC 0x09041934
#define PID_FS_MAGIC 0x50494446
#define PROC_SUPER_MAGIC 0x9fa0
#define SYSFS_MAGIC 0x62656572
#define CGROUP_SUPER_MAGIC 0x27e0eb
#define CGROUP2_SUPER_MAGIC 0x63677270
#define TRACEFS_MAGIC 0x74726163
#define DEBUGFS_MAGIC 0x64626720

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct list_head {
    struct list_head *next, *prev;
};

struct kernfs_node {
    u64 id;
};

struct cgroup_root {
    int hierarchy_id;
};

struct cgroup_subsys_state {
    struct cgroup_subsys_state *parent;
};

struct cgroup {
    struct cgroup_subsys_state self;
    struct kernfs_node *kn;
    struct cgroup_root *root;
};

struct cgrp_cset_link {
    struct cgroup *cgrp;
    struct list_head cgrp_link;
};

enum cgroup_subsys_id {
    freezer_cgrp_id
};

struct freezer {
    u32 state;
};

struct css_set {
    struct cgroup_subsys_state *subsys[1];
    struct list_head cgrp_links;
};

struct rq {
    u64 clock, clock_task, clock_pelt;
    unsigned long lost_idle_time;
};

struct cfs_rq {
    struct rq *rq;
    int throttle_count;
    u64 throttled_clock_self, throttled_clock_self_time; /* from Linux 6.6 */
    u64 throttled_clock_pelt, throttled_clock_pelt_time; /* from 5.19 */
    u64 throttled_clock_task, throttled_clock_task_time;
};

struct sched_entity {
    struct cfs_rq *cfs_rq;
};

struct sched_info {
    unsigned long pcount;
    u64 run_delay, last_arrival, last_queued;
};

struct super_block {
    unsigned long s_magic;
};

struct inode {
    u16 i_mode;
    struct super_block *i_sb;
};

struct qstr {
    const unsigned char *name;
};

struct dentry {
    struct qstr d_name;
};

struct path {
    struct dentry *dentry;
};

struct file {
    u32 f_mode;
    struct path f_path;
    struct inode *f_inode;
    void *private_data;
};

struct fdtable {
    u32 max_fds;
    struct file **fd;
};

struct files_struct {
    struct fdtable *fdt;
};

struct sock_common {
    u16 skc_family;
    u8 skc_state;
};

struct sk_buff_head {
    u32 qlen;
};

struct sock {
    struct sock_common __sk_common;
    struct sk_buff_head sk_receive_queue;
    u32 sk_ack_backlog, sk_max_ack_backlog;
    u16 sk_protocol;
};

struct inet_connection_sock {
    struct {
        u32 lrcvtime;
    } icsk_ack;
};

struct tcp_sock {
    u32 lsndtime, write_seq, snd_una, snd_wl1, rcv_nxt, copied_seq, data_segs_out;
    u64 bytes_received, first_tx_mstamp, tcp_mstamp;
};

struct unix_sock {
    struct unix_address *addr;
    struct sock *peer;
};

struct socket {
    struct sock *sk;
};

struct pipe_inode_info {
    u32 head, tail, writers;
};

struct eventfd_ctx {
    u64 count;
};

struct timerfd_ctx {
    u64 ticks;
};

struct epoll_filefd {
    struct file *file;
};

struct rb_node {
    unsigned long __rb_parent_color; // NOLINT(bugprone-reserved-identifier)
    struct rb_node *rb_right, *rb_left;
};

struct epitem {
    struct rb_node rbn;
    struct list_head rdllink;
    struct epoll_filefd ffd;
};

struct eventpoll {
    struct {
        struct rb_node *first;
    } rbr; /* begins with the root */
    struct list_head rdllist;
};

struct wait_queue_head {
    struct list_head head;
};

struct wait_queue_entry {
    void *private;
    struct list_head entry;
};

/* Each queue of work has changed its type, but begins with a pointer to a request in it. */
struct io_ring_ctx {
    struct wait_queue_head cq_wait;
    struct {
        void *first;
    } work_llist, work_list;
};

struct io_uring_task {
    struct file *registered_rings[1];
    struct {
        void *first;
    } task_list;
};

struct io_wq_work {
    int flags;
};

struct io_kiocb {
    struct file *file;
    u8 opcode;
    struct io_ring_ctx *ctx;
    struct task_struct *task;
    struct io_uring_task *tctx; /* in its place from Linux 6.13 */
    struct {
        void *node;
    } io_task_work;
    struct io_wq_work work;
};

struct trace_event_raw_io_uring_complete {
    void *req; /* from Linux 5.18 */
};

struct io_worker {
    struct io_wq_work *cur_work;
};

struct kioctx {
    unsigned long user_id;
    struct list_head active_reqs;
};

struct kioctx_table {
    u32 nr;
    struct kioctx *table[1];
};

struct aio_kiocb {
    struct file *ki_filp;
    struct list_head ki_list;
};

struct mm_struct {
    unsigned long start_stack;
    struct kioctx_table *ioctx_table;
};

struct upid {
    int nr;
};

struct pid {
    u32 level;
    struct upid numbers[1];
};

struct sigpending {
    struct {
        unsigned long sig[1];
    } signal;
};

struct signal_struct {
    struct {
        int counter;
    } live;
    struct list_head thread_head;
    struct sigpending shared_pending;
    int group_exit_code;
    u32 flags;
    struct pid *pids[4];
    struct mm_struct *oom_mm;
    unsigned long maxrss;
};

struct cred {
    struct {
        u32 val;
    } euid;
};

struct thread_info {
    u32 status, cpu;
};

struct thread_struct {
    unsigned long fsbase; /* on x86 */
    struct {
        unsigned long tp_value;
    } uw; /* on arm64 */
};

struct task_struct {
    struct thread_info thread_info;
    u32 __state, flags;
    int on_cpu, nr_cpus_allowed;
    u32 cpu;
    struct sched_entity se;
    struct sched_info sched_info;
    int exit_code;
    unsigned long jobctl, nvcsw, nivcsw;
    u32 in_execve : 1, in_iowait : 1, in_memstall : 1, frozen : 1;
    int pid, tgid;
    struct task_struct *real_parent, *group_leader;
    struct list_head children, sibling, thread_node;
    u64 start_boottime;
    const struct cred *real_cred;
    char comm[TASK_NAME_SIZE];
    struct files_struct *files;
    struct signal_struct *signal;
    struct sigpending pending;
    struct {
        unsigned long sig[1];
    } blocked;
    struct css_set *cgroups;
    struct mm_struct *mm;
    struct io_uring_task *io_uring;
    void *worker_private, *pf_io_worker; /* the first from Linux 5.17 */
    void *stack;
    u32 kasan_depth;
    struct thread_struct thread;
};

struct load_weight {
    unsigned long weight;
};

struct hrtimer_sleeper {
    struct task_struct *task;
};

struct bpf_iter_meta {
    struct seq_file *seq;
};

struct bpf_iter__task {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
};

#if defined(__TARGET_ARCH_x86)
struct pt_regs {
    unsigned long orig_ax, ax, bx, cx, dx, si, di, bp, sp, ip, cs;
    unsigned long r8, r9, r10, r11, r12, r13, r14, r15;
};
#define TS_COMPAT 0x2
#define CALL_NUMBER(task, regs)                                                                    \
    ((task)->thread_info.status & TS_COMPAT ? ~0UL : SAVED(regs, orig_ax))
#define CALL_ARGUMENTS(regs) SAVED(regs, di), SAVED(regs, si), SAVED(regs, dx), SAVED(regs, r10)
#define USER_STACK(regs) SAVED(regs, sp)
#elif defined(__TARGET_ARCH_arm64)
struct pt_regs {
    u64 regs[31], sp, pc, pstate, orig_x0;
    int syscallno;
};
#define PSR_MODE32_BIT 0x10
#define CALL_NUMBER(task, saved) ((saved)->pstate & PSR_MODE32_BIT ? ~0UL : (u32)(saved)->syscallno)
#define CALL_ARGUMENTS(saved) (saved)->orig_x0, (saved)->regs[1], (saved)->regs[2], (saved)->regs[3]
#define USER_STACK(saved) (saved)->sp
#else /* waits are not told apart by system call */
struct pt_regs;
#define CALL_NUMBER(task, regs) ((void)(regs), SYSCALL_NUMBERS)
#define CALL_ARGUMENTS(regs) 0, 0, 0, 0
#define USER_STACK(regs) 0
#endif

#pragma clang attribute pop

#define OFFSET_IN(type, field) __builtin_preserve_field_info(((type *)0)->field, 0)
#define HAS_FIELD(type, field) bpf_core_field_exists(((type *)0)->field)

/* A task always has the structure, but it is empty without CONFIG_SCHED_INFO. */
#define HAS_SCHED_INFO HAS_FIELD(struct sched_info, pcount)

/* Where a kernel has both fields, as RHEL 9's does, the one in thread_info stays 0. */
static __always_inline u32 task_cpu(const struct task_struct *task)
{
    return HAS_FIELD(struct task_struct, cpu) ? task->cpu : task->thread_info.cpu;
}

/* A field of any width. The analyzer cannot know that the loader picks one of libbpf's cases. */
// NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign)
#define READ_BITS(pointer, field) BPF_CORE_READ_BITFIELD(pointer, field)

static __always_inline u64 probed_word(const void *address)
{
    u64 word = 0;
    bpf_probe_read_kernel(&word, sizeof(word), address);
    return word;
}

/*
 * The word at a kernel address, or 0. Calls are the main cost of a program where returns are
 * guarded against speculation, so it is loaded directly, as part of any type that has such a word.
 */
static __always_inline u64 kernel_word(u64 address)
{
    if (!CAN_CAST)
        return probed_word((void *)address);
    return CAST(load_weight, address - OFFSET_IN(struct load_weight, weight))->weight;
}

#define WORD_IN(type, address, field) kernel_word((address) + OFFSET_IN(type, field))

/* A kernel pointer as a plain number: functions that are verified on their own take no other. */
static __always_inline u64 number_of(const void *pointer)
{
    u64 number = (u64)pointer; /* the verifier forgets what it was once it is negated */
    asm volatile("%0 = -%0; %0 = -%0" : "+r"(number));
    return number;
}

/* A task's registers as it left user space. Each is read with SAVED. */
#if defined(OLD_KERNEL) && defined(__TARGET_ARCH_x86)
#define KERNEL_STACK_BYTES (HAS_FIELD(struct task_struct, kasan_depth) ? 32768 : 16384)
#define SAVED(regs, field) probed_word(&(regs)->field)

/* bpf_task_pt_regs is from Linux 5.15. They lie at the top of the kernel's stack. */
static __always_inline const struct pt_regs *saved_registers(struct task_struct *task)
{
    return (void *)(probed_word(&task->stack) + KERNEL_STACK_BYTES -
                    bpf_core_type_size(struct pt_regs));
}
#else
#define SAVED(regs, field) ((regs)->field)

static __always_inline const struct pt_regs *saved_registers(struct task_struct *task)
{
    return (void *)bpf_task_pt_regs(task);
}
#endif
