/* The memory that the socket programs keep, and share with the daemon. */
#pragma once

#include "probes/sockets/turns.h"
#include "profilefs/probes/sockets_types.h"

#define FLOWS_MAX 4096 /* for each sweep */
#define FLOW_ADDRESSES_MAX                                                                         \
    256 /* an account's flows, beyond which callers' addresses are left out */
#define TCP_ENDS_MAX 32768
#define UNIX_CONNECTIONS_MAX 8192
#define QUICK_TCP_ENDS 512
#define QUICK_UNIX_CONNECTIONS 128
#define MEETINGS 1024
#define SERVERS_KNOWN 1024
#define LISTENERS 256
#define OLD_LISTENERS 4096
#define SOCKET_ACCOUNTS 2048 /* the tracer's accounts are folded into these */

/* The process that last used a socket. */
struct owner {
    u64 process, cset;
    u32 pid, thread;
};

/* One end of a connection. */
struct end {
    u64 counted; /* the process whose open requests or calls include this one, or 0 */
    struct owner owner;
    u8 direction;
    u8 sweep;        /* the parity of the next one that will find it */
    u8 swept;        /* the last that did, as one that has moved may be found twice */
    u8 confirmed;    /* its owner has used it, and does not just listen */
    u32 retransmits; /* yet to be reported */
    struct turns turns;
    u64 peer_cset;
    u64 listener; /* tells its server from others */
    struct socket_address own, peer;
};

enum connection_table {
    TABLE_TCP,
    TABLE_UNIX,
    CONNECTION_TABLES
};

/* Each socket has a choice of two. */
#define QUICK_SLOT(socket, choice, size)                                                           \
    ((u32)((socket)*0x9e3779b97f4a7c15 >> 40 ^ (choice)) % (size))

#define LOCKED_BY_EVENT 1
#define LOCKED_BY_SWEEP 2 /* plus the number of its CPU */

/* What the entries of those begin with. */
struct entry {
    u32 lock;
    u16 account;
    u16 is_hashed; /* or else it has a quick slot */
    u64 socket;    /* its address, or 0 in a free slot */
};

struct tcp_end {
    struct entry entry;
    u32 received, written, sent; /* the sequence numbers that have been accounted for */
    u32 asked;                   /* and that of the open request's first byte */
    struct end end;
    u32 ports, retransmitted;
    u32 searches;  /* the sweeps that have called in vain for its other end */
    u64 token;     /* the same at both ends */
    u64 missed_ns; /* when data came while it was locked */
} __attribute__((aligned(64)));

/* Nothing tells of the closing of a Unix socket, so this has to outlast both. */
struct unix_connection {
    struct entry entry;
    u32 asked;
    u32 written[DIRECTION_COUNT], read[DIRECTION_COUNT]; /* bytes, by the end that they went to */
    u64 inode;                                           /* of the caller's socket */
    u64 server;
    struct end ends[DIRECTION_COUNT];
} __attribute__((aligned(64)));

/* Where the two ends of a local connection learn of each other. Newer ones take its place. */
struct meeting {
    u64 token;
    struct party {
        u64 socket, cset;
    } parties[DIRECTION_COUNT];

    /* From the server's last sweep: when a request came that it has not read, or wants more of. */
    u64 unread_ns, unwanted_ns;
};

/* What connections have shown of a server. Another server may take its place. */
struct server_traits {
    u32 number;
    u16 traits, ticket_bytes;
} __attribute__((aligned(8)));

struct socket_control {
    /* Written by the daemon. */
    u64 tracer_started_ns;
    u64 jiffy_ns;
    u64 sweep, collected; /* the latest that has begun, and that has ended */
    u64 adopted;

    u64 visited;       /* the latest sweep that has reached every entry */
    u64 swept, missed; /* the entries that its last pass found, and could not lock */
    u64 hashed;        /* entries that were ever added to the hash maps */
    u64 dropped;
    u32 flows[2], entries[CONNECTION_TABLES];
    u32 flows_held[2][SOCKET_ACCOUNTS], entries_held[CONNECTION_TABLES][SOCKET_ACCOUNTS];
    u64 lost[CSET_SLOTS /
             64]; /* a bit for each cgroup set that lacks something; the daemon clears */
};
