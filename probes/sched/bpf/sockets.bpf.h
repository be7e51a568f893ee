/* What a socket's own state says of a wait on it. */
#pragma once

#include "files.bpf.h"

#define LISTENER_SEARCH 32      /* a server opens its listeners early */
#define UPLOAD_BYTES (1U << 18) /* so much for each segment of answer is no exchange */

enum socket_role {
    ROLE_NONE,    /* not a socket */
    ROLE_SERVER,  /* it listens, was accepted, or takes datagrams from anyone */
    ROLE_CALLER,  /* it has connected */
    ROLE_CHANNEL, /* one of a pair, and so much like a pipe */
};

static __always_inline u64 sock_of(u64 file)
{
    return WORD_IN(struct socket, WORD_IN(struct file, file, private_data), sk);
}

static __always_inline u8 sock_state(u64 sock)
{
    return (u8)WORD_IN(struct sock, sock, __sk_common.skc_state);
}

static __always_inline bool is_tcp(u64 sock)
{
    return (u16)WORD_IN(struct sock, sock, sk_protocol) == IPPROTO_TCP;
}

#define TCP_U32(sock, field) ((u32)WORD_IN(struct tcp_sock, sock, field))

__noinline u32 socket_role(u64 file)
{
    if (file_type(file) != S_IFSOCK)
        return ROLE_NONE;
    u64 sock = sock_of(file);
    u16 family = (u16)WORD_IN(struct sock, sock, __sk_common.skc_family);
    if (family == AF_UNIX && HAS_FIELD(struct unix_sock, peer)) {
        if (WORD_IN(struct unix_sock, sock, addr))
            return ROLE_SERVER;
        u64 peer = WORD_IN(struct unix_sock, sock, peer);
        return WORD_IN(struct unix_sock, peer, addr) ? ROLE_CALLER : ROLE_CHANNEL;
    }
    if (family != AF_INET && family != AF_INET6)
        return ROLE_SERVER;
    if (!is_tcp(sock))
        return sock_state(sock) == TCP_ESTABLISHED ? ROLE_CALLER : ROLE_SERVER;
    /* An accepted socket inherits its listener's backlog. */
    return (u32)WORD_IN(struct sock, sock, sk_max_ack_backlog) || sock_state(sock) == TCP_LISTEN
               ? ROLE_SERVER
               : ROLE_CALLER;
}

static __always_inline bool has_unacknowledged(u64 sock)
{
    return is_tcp(sock) && TCP_U32(sock, write_seq) != TCP_U32(sock, snd_una);
}

static __always_inline bool is_upload(u64 sock)
{
    return is_tcp(sock) && WORD_IN(struct tcp_sock, sock, bytes_received) / UPLOAD_BYTES >
                               TCP_U32(sock, data_segs_out);
}

/* For a caller that has just received: how long ago it last sent, if that is known. */
static __always_inline u64 since_sent_ns(u64 sock)
{
    if (!is_tcp(sock) || !TCP_U32(sock, data_segs_out))
        return ~0ULL;
    return 1000 * (WORD_IN(struct tcp_sock, sock, tcp_mstamp) -
                   WORD_IN(struct tcp_sock, sock, first_tx_mstamp));
}

/* Whether a caller has sent, and has read nothing yet. It needs no clock, and holds for a child. */
static __always_inline bool is_first_call(u64 sock)
{
    return is_tcp(sock) && TCP_U32(sock, data_segs_out) &&
           TCP_U32(sock, bytes_received) == TCP_U32(sock, rcv_nxt) - TCP_U32(sock, copied_seq);
}

/*
 * Whether a caller has had the last word. TCP dates that in jiffies. Within one, the peer's latest
 * segment tells: it carried no data. `calling` says that the process has some call open.
 */
__noinline u32 awaits_answer(u64 file, bool calling)
{
    u64 sock = sock_of(file);
    if (!is_tcp(sock))
        return calling;
    if (sock_state(sock) == TCP_SYN_SENT || has_unacknowledged(sock))
        return true;
    int lead = (int)(TCP_U32(sock, lsndtime) -
                     (u32)WORD_IN(struct inet_connection_sock, sock, icsk_ack.lrcvtime));
    if (lead < 0 || !TCP_U32(sock, data_segs_out))
        return false;
    return lead > 1 || !WORD_IN(struct tcp_sock, sock, bytes_received) ||
           (calling && TCP_U32(sock, snd_wl1) == TCP_U32(sock, rcv_nxt));
}

struct listener_search {
    u64 task;
    bool found;
};

static long match_listener(u32 descriptor, struct listener_search *search)
{
    u64 file = file_of_task(search->task, descriptor);
    search->found = file_type(file) == S_IFSOCK && sock_state(sock_of(file)) == TCP_LISTEN;
    return search->found;
}
REPEATABLE(match_listener);

__noinline u32 listens(u64 task)
{
    struct listener_search search = {task};
    REPEAT(LISTENER_SEARCH, match_listener, &search);
    return search.found;
}
