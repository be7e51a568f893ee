/* The spans that have lately ended on this node, and which are unsent. They outlive the worker. */
#pragma once

#include "profilefs/analysis/spans.h"
#include "profilefs/cluster/sender.h"

extern const struct message_type span_message;  /* struct span */
extern const struct message_type trace_message; /* struct notice */
int span_encode(const struct span *span, struct buffer *text);

struct ended_spans {
    struct model *model;
    pthread_mutex_t lock; /* the sender is woken under it */
    struct span_ring *ring;
};

int ended_spans_start(struct ended_spans *ended, struct model *model);
void ended_spans_add(struct ended_spans *ended, const struct span *span);

/* With the lock held, oldest first. A result other than 0 ends it. */
typedef int span_visitor(const struct span *span, void *context);
int ended_spans_each(struct ended_spans *ended, span_visitor *visit, void *context);
