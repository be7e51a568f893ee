/* The kernel types that the socket programs read. libbpf finds each field by name. */
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

#include "probes/bpf/cast.bpf.h"
#include "probes/bpf/repeat.bpf.h"
#include "profilefs/probes/tracer_types.h"

#define AF_INET 2
#define AF_INET6 10
#define AF_UNIX 1
#define SOCK_STREAM 1
#define SOCK_DGRAM 2
#define IPPROTO_TCP 6
#define MSG_PEEK 2
#define SEND_SHUTDOWN 2
#define SOCK_DONE_BIT 2UL /* a FIN has come */
#define WAITDATA_BIT 2UL  /* a thread is blocked in reading it */
#define TCPHDR_FIN 1
#define PIDTYPE_TGID 1

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct list_head {
    struct list_head *next;
};

struct hlist_node {
    struct hlist_node *next;
};

struct hlist_head {
    struct hlist_node *first;
};

struct pid {
    struct hlist_head tasks[4];
};

struct task_struct {
    int tgid;
    struct hlist_node pid_links[4];
};

struct inode {
    unsigned long i_ino;
};

struct file {
    struct inode *f_inode;
};

struct wait_queue_head {
    struct list_head head;
};

struct socket_wq {
    struct wait_queue_head wait;
    void *fasync_list;
    unsigned long flags;
};

struct socket {
    struct file *file;
    struct sock *sk;
    struct socket_wq wq;
};

struct in6_addr {
    union {
        u32 u6_addr32[4];
    } in6_u;
};

struct sock_common {
    u32 skc_daddr, skc_rcv_saddr, skc_portpair;
    u16 skc_dport, skc_num, skc_family;
    u8 skc_state;
    struct {
        void *net;
    } skc_net;
    struct in6_addr skc_v6_daddr, skc_v6_rcv_saddr;
    unsigned long skc_flags;
};

struct sk_buff_head {
    u32 qlen;
};

struct sock {
    struct sock_common __sk_common;
    struct sk_buff_head sk_receive_queue;
    struct socket *sk_socket;
    struct pid *sk_peer_pid;
    u32 sk_max_ack_backlog;
    u16 sk_type, sk_protocol;
    u8 sk_shutdown;
};

struct tcp_sock {
    u32 rcv_nxt, copied_seq, snd_nxt, snd_una, write_seq;
    u32 total_retrans, lsndtime;
    u64 bytes_received, bytes_acked, tcp_wstamp_ns, tcp_clock_cache;
};

struct sk_buff {
    char cb[48];
};

struct tcp_skb_cb {
    u32 seq, end_seq;
    u8 tcp_flags;
};

struct unix_address {
    struct {
        struct {
            int counter;
        } refs;
    } refcnt;
};

struct unix_sock {
    struct unix_address *addr;
    struct sock *peer;
};

struct bpf_iter__task_file {
    struct task_struct *task;
    struct file *file;
};

#pragma clang attribute pop

#define OFFSET_IN(type, field) __builtin_preserve_field_info(((type *)0)->field, 0)

/* A kernel pointer as a plain number. The verifier forgets what it was once it is negated. */
static __always_inline u64 number_of(const void *pointer)
{
    u64 number = (u64)pointer;
    asm volatile("%0 = -%0; %0 = -%0" : "+r"(number));
    return number;
}

static __always_inline bool is_tcp(const struct sock *sk)
{
    return sk->sk_protocol == IPPROTO_TCP && sk->sk_type == SOCK_STREAM &&
           (sk->__sk_common.skc_family == AF_INET || sk->__sk_common.skc_family == AF_INET6);
}

/* Whether any thread, or any epoll instance, waits for a socket. */
static __always_inline bool is_watched(const struct sock *sk)
{
    const struct socket *socket = BPF_CORE_READ(sk, sk_socket);
    u64 head = (u64)socket + OFFSET_IN(struct socket, wq.wait.head);
    return (u64)BPF_CORE_READ(socket, wq.wait.head.next) != head ||
           BPF_CORE_READ(socket, wq.fasync_list);
}

static __always_inline bool is_being_read(const struct sock *sk)
{
    return BPF_CORE_READ(sk, sk_socket, wq.flags) & WAITDATA_BIT;
}
