/* The requests on TCP and Unix sockets, as BPF programs time them. One call at a time. */
#pragma once

#include "profilefs/base/support.h"
#include "profilefs/probes/sockets_types.h"
#include "profilefs/schema/tables.h"

/* "ADDRESS:PORT", or with no port the address alone; "" for any but an IP address. */
void socket_address_format(const struct socket_address *address, char text[ADDRESS_SIZE]);

struct socket_tracer;

/*
 * Takes over what an earlier worker left, or starts afresh. It needs the scheduler's tracer, which
 * began at `tracer_started_ns`. On failure `*opened` is NULL.
 */
int socket_tracer_open(struct socket_tracer **opened, uint64_t tracer_started_ns,
                       struct error *error);

/* Tracing goes on for the next worker, until socket_tracer_discard. */
void socket_tracer_close(struct socket_tracer *tracer);
void socket_tracer_discard(void);

bool socket_tracer_sees_unix(const struct socket_tracer *tracer);

struct sweep {
    uint64_t number; /* rises from 1 */
    uint64_t now_ns; /* on the flows' clock */
    uint64_t connections, dropped;
    double eighths_taken; /* of the room for connections, ever; only a sweep frees any that rest */
};

/*
 * Has every connection report, and gives the flows: what has ended since the last sweep, and what
 * is pending now. They are given again, with the same number, until socket_tracer_end_sweep.
 * -EBUSY while a connection stays locked: the next call goes on with the same sweep.
 */
typedef void flow_visitor(const struct flow_key *key, const struct flow *flow, void *context);
int socket_tracer_sweep(struct socket_tracer *tracer, struct sweep *sweep);
int socket_tracer_flows(struct socket_tracer *tracer, flow_visitor *visit, void *context);
void socket_tracer_end_sweep(struct socket_tracer *tracer);

/* A cgroup set's slot, for which something has found no room since it was last given; or 0. */
uint32_t socket_tracer_next_loss(struct socket_tracer *tracer);
