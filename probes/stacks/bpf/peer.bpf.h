/* Whom a thread that waits on the network is waiting for. */
#pragma once

#include "probes/sched/bpf/maps.bpf.h"

KEYED_MAP(last_call, BPF_MAP_TYPE_PERCPU_ARRAY, 0, u32, u64, 1);

static __always_inline void note_call(u64 file)
{
    u64 *noted = slot_in(&last_call, 0);
    if (noted)
        *noted = file;
}
#define ON_CALL_FOUND(file) note_call(file)

#include "probes/sched/bpf/polling.bpf.h"
#include "probes/sockets/layout.h"
#include "probes/stacks/layout.h"

/* The socket tracer's. Without that they stay empty. */
KEYED_MAP(quick_tcp_ends, BPF_MAP_TYPE_ARRAY, 0, u32, struct tcp_end, 1);
HASH(tcp_ends, u64, struct tcp_end, 1);
KEYED_MAP(quick_unix_connections, BPF_MAP_TYPE_ARRAY, 0, u32, struct unix_connection, 1);
HASH(unix_connections, u64, struct unix_connection, 1);

static __always_inline void *entry_for(u64 socket, void *quick, u32 quick_size, void *hashed)
{
#pragma unroll
    for (u32 choice = 0; choice < 2; choice++) {
        struct entry *entry = slot_in(quick, QUICK_SLOT(socket, choice, quick_size));
        if (entry && entry->socket == socket)
            return entry;
    }
    return bpf_map_lookup_elem(hashed, &socket);
}

static __always_inline int take_peer(struct stack_sample *sample, const struct end *end)
{
    sample->peer_cset = end->peer_cset;
    sample->peer = end->peer;
    return 0;
}

/* A Unix connection goes by its caller's socket. */
__noinline int take_unix_peer(struct stack_sample *sample, u64 caller, u64 server, bool is_caller)
{
    const struct unix_connection *connection =
        entry_for(caller, &quick_unix_connections, QUICK_UNIX_CONNECTIONS, &unix_connections);
    if (!sample || !connection || connection->server != server)
        return 0;
    u64 direction = is_caller ? DIRECTION_OUT : DIRECTION_IN;
    OPAQUE(direction);
    return take_peer(sample, &connection->ends[direction % DIRECTION_COUNT]);
}

__noinline int find_peer(struct stack_sample *sample, u64 sock)
{
    if ((u16)WORD_IN(struct sock, sock, __sk_common.skc_family) == AF_UNIX &&
        HAS_FIELD(struct unix_sock, peer)) {
        u64 peer = WORD_IN(struct unix_sock, sock, peer);
        take_unix_peer(sample, sock, peer, true);
        return take_unix_peer(sample, peer, sock, false);
    }
    const struct tcp_end *tcp = entry_for(sock, &quick_tcp_ends, QUICK_TCP_ENDS, &tcp_ends);
    return sample && tcp && is_tcp(sock) ? take_peer(sample, &tcp->end) : 0;
}

/* In a set of descriptors it is the one that has answered, or else one that has yet to. */
__noinline u64 awaited_file(u32 slot, u64 number, u64 descriptor)
{
    const struct control *shared = slot_in(&control, 0);
    const struct traced_thread *thread = slot_in(&threads, slot);
    u64 *noted = slot_in(&last_call, 0);
    OPAQUE(number);
    if (!shared || !thread || !noted || number >= SYSCALL_NUMBERS)
        return 0;
    u8 call = shared->calls[number];
    if (call != CALL_POLL && call != CALL_SELECT && call != CALL_EPOLL)
        return call == CALL_RING || call == CALL_AIO ? 0 : file_of_task(thread->task, descriptor);
    u64 ready = ready_file(thread);
    if (socket_role(ready) == ROLE_CALLER)
        return ready;
    *noted = ready;
    survey(thread);
    return FRESH(*noted);
}

static __always_inline void note_peer(struct stack_sample *sample, struct task_struct *task)
{
    const struct pt_regs *regs = saved_registers(task);
    u64 arguments[] = {CALL_ARGUMENTS(regs)};
    u64 file = awaited_file(sample->slot, CALL_NUMBER(task, regs), arguments[0]);
    if (file_type(file) == S_IFSOCK)
        find_peer(sample, sock_of(file));
}
