/* A ring of ended spans, with a count of those that have been sent. */
#include "fs/requests/ended_spans.h"

#include "profilefs/base/keep.h"
#include "profilefs/base/status.h"

#define SPANS_KEPT 8192
#define SLOTS (SPANS_KEPT + 1) /* a worker may die while it writes the spare one */
#define SENT_AT_ONCE 64

struct span_ring {
    _Atomic uint64_t added;
    uint64_t sent;
    struct {
        uint64_t ended_ns;
        struct span span;
    } slots[SLOTS];
};

static uint64_t oldest(const struct span_ring *ring)
{
    return ring->added > SPANS_KEPT ? ring->added - SPANS_KEPT : 0;
}

static uint64_t first_unsent(const struct span_ring *ring)
{
    return ring->sent > oldest(ring) ? ring->sent : oldest(ring);
}

void ended_spans_add(struct ended_spans *ended, const struct span *span)
{
    LOCKED(&ended->lock);
    struct span_ring *ring = ended->ring;
    ring->slots[ring->added % SLOTS].ended_ns = boot_ns();
    ring->slots[ring->added % SLOTS].span = *span;
    ring->added++;
    if (!model_settings(ended->model)->cluster)
        return;
    if (ring->sent < oldest(ring)) {
        status_count("spans_lost", oldest(ring) - ring->sent);
        ring->sent = oldest(ring);
    }
    sender_wake(sender_of(ended->model));
}

int ended_spans_each(struct ended_spans *ended, span_visitor *visit, void *context)
{
    LOCKED(&ended->lock);
    const struct span_ring *ring = ended->ring;
    uint64_t now_ns = boot_ns();
    int result = 0;
    for (uint64_t i = oldest(ring); i < ring->added && result == 0; i++) {
        if (now_ns - ring->slots[i % SLOTS].ended_ns < TRACE_LIFETIME_NS)
            result = visit(&ring->slots[i % SLOTS].span, context);
    }
    return result;
}

static uint64_t count_unsent(void *context)
{
    struct ended_spans *ended = context;
    LOCKED(&ended->lock);
    return ended->ring->added - first_unsent(ended->ring);
}

/* Notes that all before `*next` have been sent, and gives the one to send now. */
static bool take_unsent(struct ended_spans *ended, uint64_t *next, struct span *span)
{
    LOCKED(&ended->lock);
    struct span_ring *ring = ended->ring;
    if (ring->sent < *next)
        ring->sent = *next;
    *next = first_unsent(ring);
    if (*next == ring->added)
        return false;
    *span = ring->slots[*next % SLOTS].span;
    return true;
}

static int send_spans(void *context, bool window_ended, bool reconnected)
{
    (void)window_ended, (void)reconnected;
    struct ended_spans *ended = context;
    struct span span;
    uint64_t next = 0;
    for (int sent = 0; take_unsent(ended, &next, &span); sent++, next++) {
        if (sent == SENT_AT_ONCE)
            return 1;
        CLEANUP(buffer_free) struct buffer text = {0};
        int result = span_encode(&span, &text);
        /* The latest notice names the trace's owner, as its first span usually ends last. */
        if (result == 0)
            result = sender_publish(sender_of(ended->model), &span_message, &span, &text, span.uid);
        if (result < 0 && result != -EMSGSIZE)
            return result;
    }
    return 0;
}

int ended_spans_start(struct ended_spans *ended, struct model *model)
{
    ended->model = model;
    ended->ring = keep_region("ended-spans", sizeof(*ended->ring));
    if (!ended->ring)
        return -errno;
    return sender_add(sender_of(model), &(struct outbox){send_spans, count_unsent, ended});
}
