/*
 * Times the requests on TCP and Unix sockets. Each end of a connection gathers its own results, and
 * adds them to a flow when it has many, when it closes, and when the daemon sweeps over them all.
 */
#include "tcp.bpf.h"
#include "unix.bpf.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

SEC("tp_btf/inet_sock_set_state")
int BPF_PROG(on_state, struct sock *sk, int old_state, int state)
{
    const struct tcp_sock *tp = state == BPF_TCP_SYN_RECV ? NULL : bpf_skc_to_tcp_sock(sk);
    if (tp && state == BPF_TCP_LISTEN)
        on_listen(sk);
    else if (tp && state != old_state)
        on_tcp_state(sk, tp, state);
    return 0;
}

#ifndef OLD_KERNEL
/* These three are from Linux 6.3. TCP has just read the clock, for the segment that has come. */
SEC("tp_btf/sk_data_ready")
int BPF_PROG(on_arrival, struct sock *sk)
{
    const struct tcp_sock *tp = CAST(tcp_sock, sk);
    if (is_tcp(sk) && sk->__sk_common.skc_state != BPF_TCP_LISTEN)
        on_tcp_data(sk, tp, TCP_ARRIVAL,
                    tp->rcv_nxt - !!(sk->__sk_common.skc_flags & SOCK_DONE_BIT),
                    tp->tcp_clock_cache);
    return 0;
}

SEC("tp_btf/sock_send_length")
int BPF_PROG(on_send, struct sock *sk, int bytes)
{
    if (bytes <= 0 || !sk)
        return 0;
    if (is_tcp(sk))
        on_tcp_data(sk, CAST(tcp_sock, sk), TCP_WRITE, (u32)bytes, 0);
    else
        on_unix_data(sk, (u32)bytes, false);
    return 0;
}

SEC("tp_btf/sock_recv_length")
int BPF_PROG(on_receive, struct sock *sk, int bytes, int flags)
{
    if (bytes < 0 || flags & MSG_PEEK || !sk)
        return 0;
    if (!is_tcp(sk))
        on_unix_data(sk, (u32)bytes, true);
    else if (bytes)
        on_tcp_read(sk, CAST(tcp_sock, sk));
    return 0;
}
#endif

/* These two stand in for them before that. A write is then seen when it is acknowledged. */
SEC("tp_btf/tcp_probe")
int BPF_PROG(on_segment, struct sock *sk, struct sk_buff *skb)
{
    const struct tcp_sock *tp = bpf_skc_to_tcp_sock(sk);
    if (tp)
        on_tcp_data(sk, tp, TCP_ARRIVAL, received_with(tp, skb), bpf_ktime_get_ns());
    return 0;
}

SEC("tp_btf/tcp_rcv_space_adjust")
int BPF_PROG(on_copy, struct sock *sk)
{
    const struct tcp_sock *tp = bpf_skc_to_tcp_sock(sk);
    if (tp && find_entry(TCP_TABLE, number_of(sk)))
        on_tcp_read(sk, tp);
    else if (tp)
        on_tcp_data(sk, tp, TCP_READ, 0, 0);
    return 0;
}

SEC("iter/task_file")
int adopt_listeners(struct bpf_iter__task_file *context)
{
    struct file *file = context->file;
    struct socket *socket = file ? bpf_sock_from_file(file) : NULL;
    const struct sock *sk = socket ? socket->sk : NULL;
    if (!sk || sk->__sk_common.skc_state != BPF_TCP_LISTEN ||
        (sk->__sk_common.skc_family != AF_INET && sk->__sk_common.skc_family != AF_INET6))
        return 0;
    adopt_listener(sk, number_of(context->task));
    return 0;
}

/* Locks an entry, if the sweep has yet to visit it. */
__noinline int lock_to_visit(struct entry *entry, u32 swept)
{
    struct socket_control *control = slot_in(&socket_control, 0);
    u64 socket = entry ? entry->socket : 0;
    if (!socket || !control)
        return false;
    control->swept++;
    if (swept == sweep_number())
        return false;
    if (lock_as(sweep_on_this_cpu(), entry, socket))
        return true;
    control->missed += entry->socket == socket;
    return false;
}

static long visit_tcp(void *map, const void *key, struct tcp_end *tcp, void *context)
{
    (void)map, (void)key, (void)context;
    if (!tcp->entry.socket || !lock_to_visit(&tcp->entry, tcp->end.swept))
        return 0;
    if (!sweep_tcp(tcp)) {
        clear_end(&tcp->end);
    } else if (move_entry(TCP_TABLE, &tcp->entry, &tcp->end)) {
        __builtin_memset(&tcp->end, 0, sizeof(tcp->end));
    } else {
        unlock(&tcp->entry);
        return 0;
    }
    remove_entry(TCP_TABLE, &tcp->entry);
    return 0;
}

static long visit_unix(void *map, const void *key, struct unix_connection *connection,
                       void *context)
{
    (void)map, (void)key, (void)context;
    if (!connection->entry.socket ||
        !lock_to_visit(&connection->entry, connection->ends[DIRECTION_IN].swept))
        return 0;
    if (!sweep_unix(connection)) {
        clear_end(&connection->ends[DIRECTION_IN]);
        clear_end(&connection->ends[DIRECTION_OUT]);
    } else if (move_entry(UNIX_TABLE, &connection->entry, connection->ends)) {
        __builtin_memset(connection->ends, 0, sizeof(connection->ends));
    } else {
        unlock(&connection->entry);
        return 0;
    }
    connection->inode = connection->server = 0;
    remove_entry(UNIX_TABLE, &connection->entry);
    return 0;
}

/* The daemon runs it until a pass has missed nothing. */
SEC("raw_tp")
int sweep(void *context)
{
    (void)context;
    struct socket_control *control = slot_in(&socket_control, 0);
    if (!control)
        return 0;
    control->swept = control->missed = 0;
    bpf_for_each_map_elem(&quick_tcp_ends, visit_tcp, NULL, 0);
    bpf_for_each_map_elem(&quick_unix_connections, visit_unix, NULL, 0);
    if (control->entries[TABLE_TCP])
        bpf_for_each_map_elem(&tcp_ends, visit_tcp, NULL, 0);
    if (control->entries[TABLE_UNIX])
        bpf_for_each_map_elem(&unix_connections, visit_unix, NULL, 0);
    if (!control->missed)
        control->visited = control->sweep;
    return 0;
}
