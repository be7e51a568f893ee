/* A table of ended spans, each with a rising number, and the number of the last one sent. */
#include "fs/requests/ended_spans.h"

#include <sys/param.h>
#include <utlist.h>

#include "profilefs/base/keep.h"
#include "profilefs/base/pace.h"
#include "profilefs/base/status.h"

#define KEPT_FOR_A_TENANT 8192
#define KEPT_FOR_ROOT 4096 /* however many others want room */
#define SENT_AT_ONCE 64

/* The cluster's stream drops anyone's oldest spans for new ones. So 100 a second, 60,000 at once.
 */
static const struct pace_rule sending_rule = {.factor = 1,
                                              .least_cost_ns = 10 * NS_PER_MS,
                                              .burst_ns = 600 * NS_PER_SECOND,
                                              .longest_wait_ns = NS_PER_SECOND};

/* Root's containers may go past that while the node sends under 1,000 a second. */
static const struct pace_rule node_rule = {.factor = 1,
                                           .least_cost_ns = NS_PER_MS,
                                           .burst_ns = 60 * NS_PER_SECOND,
                                           .longest_wait_ns = NS_PER_SECOND};

struct ended_span {
    _Atomic uint64_t number; /* 0 in a free slot, and stored last */
    tenant_id tenant;
    uint64_t ended_ns;
    struct pace sending; /* its tenant's, after this one */
    bool held_back;      /* it is past that pace, and is never sent */
    struct span span;
};

struct kept_spans {
    uint64_t added, sent;
    struct pace sending; /* the node's */
    size_t used;         /* no slot from here on has been */
    struct ended_span slots[ENDED_SPANS_KEPT];
};

static struct ended_span *slot_of(const struct ended_spans *ended, const struct span_link *link)
{
    return &ended->kept->slots[link - ended->links];
}

static bool has_expired(const struct ended_span *slot, uint64_t now_ns)
{
    return now_ns - slot->ended_ns >= TRACE_LIFETIME_NS;
}

static bool is_unsent(const struct ended_spans *ended, const struct span_link *link)
{
    const struct ended_span *slot = slot_of(ended, link);
    return slot->number > ended->kept->sent && !slot->held_back;
}

/* Stops counting it as unsent. */
static void settle(struct ended_spans *ended, const struct span_link *link)
{
    ended->unsent--;
    if (ended->first_unsent != link)
        return;
    ended->first_unsent = ended->unsent ? link->next : NULL;
    while (ended->first_unsent && !is_unsent(ended, ended->first_unsent))
        ended->first_unsent = ended->first_unsent->next;
}

static void count_lost(const struct ended_spans *ended)
{
    if (model_settings(ended->model)->cluster)
        status_count("spans_lost", 1);
}

static struct span_holder *holder_of(struct ended_spans *ended, tenant_id tenant)
{
    for (size_t i = 0; i < ended->holder_count; i++) {
        if (ended->holders[i].tenant == tenant)
            return &ended->holders[i];
    }
    return NULL;
}

/* Enters a full slot as the newest. */
static void enter(struct ended_spans *ended, struct span_link *link)
{
    const struct ended_span *slot = slot_of(ended, link);
    struct span_holder *holder = holder_of(ended, slot->tenant);
    if (holder) {
        holder->newest->next_own = link;
    } else {
        holder = &ended->holders[ended->holder_count++];
        *holder = (struct span_holder){slot->tenant, .oldest = link};
    }
    holder->newest = link;
    holder->count++;
    DL_APPEND(ended->oldest, link);
    if (is_unsent(ended, link) && ended->unsent++ == 0)
        ended->first_unsent = link;
}

/* Frees the holder's oldest slot. */
static struct span_link *drop_oldest(struct ended_spans *ended, struct span_holder *holder)
{
    struct span_link *link = holder->oldest;
    if (is_unsent(ended, link)) {
        settle(ended, link);
        count_lost(ended);
    }
    slot_of(ended, link)->number = 0;
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the list has this link */
    DL_DELETE(ended->oldest, link);
    holder->oldest = link->next_own;
    if (--holder->count == 0)
        *holder = ended->holders[--ended->holder_count];
    return link;
}

static size_t excess_of(const struct span_holder *holder)
{
    return holder->count - (holder->tenant == TENANT_ROOT ? MIN(holder->count, KEPT_FOR_ROOT) : 0);
}

/* While users together have more than half, it is one of them: a user can have many UIDs. */
static struct span_holder *greediest(struct ended_spans *ended)
{
    struct span_holder *end = ended->holders + ended->holder_count, *found = NULL;
    size_t by_users = 0;
    for (const struct span_holder *holder = ended->holders; holder < end; holder++)
        by_users += tenant_is_user(holder->tenant) ? holder->count : 0;
    for (struct span_holder *holder = ended->holders; holder < end; holder++) {
        if (by_users > ENDED_SPANS_KEPT / 2 && !tenant_is_user(holder->tenant))
            continue;
        int order = found ? COMPARE(excess_of(holder), excess_of(found)) : 1;
        if (order > 0 || (order == 0 && slot_of(ended, holder->oldest)->number <
                                            slot_of(ended, found->oldest)->number))
            found = holder;
    }
    return found;
}

static struct span_link *make_room(struct ended_spans *ended, tenant_id tenant)
{
    struct kept_spans *kept = ended->kept;
    struct span_holder *own = holder_of(ended, tenant);
    if (own && own->count >= KEPT_FOR_A_TENANT)
        return drop_oldest(ended, own);
    const struct ended_span *oldest = ended->oldest ? slot_of(ended, ended->oldest) : NULL;
    if (oldest && has_expired(oldest, boot_ns()))
        return drop_oldest(ended, holder_of(ended, oldest->tenant));

    while (ended->first_free < kept->used && kept->slots[ended->first_free].number)
        ended->first_free++;
    if (ended->first_free == ENDED_SPANS_KEPT)
        return drop_oldest(ended, greediest(ended));
    kept->used = MAX(kept->used, ended->first_free + 1);
    return &ended->links[ended->first_free];
}

void ended_spans_add(struct ended_spans *ended, const struct span *span, tenant_id tenant)
{
    LOCKED(&ended->lock);
    const struct span_holder *own = holder_of(ended, tenant);
    struct pace sending = own ? slot_of(ended, own->newest)->sending : (struct pace){0};
    uint64_t now_ns = boot_ns();
    bool held_back = tenant != TENANT_ROOT && pace_wait_ns(&sending, &sending_rule, now_ns) > 0;
    if (held_back && !tenant_is_user(tenant))
        held_back = pace_wait_ns(&ended->kept->sending, &node_rule, now_ns) > 0;
    if (held_back) {
        count_lost(ended);
    } else {
        pace_charge(&sending, &sending_rule, now_ns, 0);
        pace_charge(&ended->kept->sending, &node_rule, now_ns, 0);
    }

    struct span_link *link = make_room(ended, tenant);
    struct ended_span *slot = slot_of(ended, link);
    slot->tenant = tenant;
    slot->ended_ns = now_ns;
    slot->sending = sending;
    slot->held_back = held_back;
    slot->span = *span;
    slot->number = ++ended->kept->added;
    enter(ended, link);
    if (model_settings(ended->model)->cluster)
        sender_wake(sender_of(ended->model));
}

int ended_spans_each(struct ended_spans *ended, span_visitor *visit, void *context)
{
    LOCKED(&ended->lock);
    uint64_t now_ns = boot_ns();
    int result = 0;
    for (const struct span_link *link = ended->oldest; link && result == 0; link = link->next) {
        if (!has_expired(slot_of(ended, link), now_ns))
            result = visit(&slot_of(ended, link)->span, context);
    }
    return result;
}

static uint64_t count_unsent(void *context)
{
    struct ended_spans *ended = context;
    LOCKED(&ended->lock);
    return ended->unsent;
}

/* Notes that `*number` has been sent, unless it is 0, and gives the one to send now. */
static bool take_unsent(struct ended_spans *ended, uint64_t *number, struct span *span)
{
    LOCKED(&ended->lock);
    if (ended->first_unsent && slot_of(ended, ended->first_unsent)->number == *number) {
        ended->kept->sent = *number;
        settle(ended, ended->first_unsent);
    }
    if (!ended->first_unsent)
        return false;
    *number = slot_of(ended, ended->first_unsent)->number;
    *span = slot_of(ended, ended->first_unsent)->span;
    return true;
}

static int send_spans(void *context, bool window_ended, bool reconnected)
{
    (void)window_ended, (void)reconnected;
    struct ended_spans *ended = context;
    struct span span;
    uint64_t number = 0;
    for (int sent = 0; take_unsent(ended, &number, &span); sent++) {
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

static int by_number(const void *left, const void *right, void *slots)
{
    const struct ended_span *all = slots;
    return COMPARE(all[*(const size_t *)left].number, all[*(const size_t *)right].number);
}

static int enter_kept(struct ended_spans *ended)
{
    CLEANUP(list_free) LIST_OF(size_t) full = {0};
    for (size_t i = 0; i < ended->kept->used; i++) {
        if (ended->kept->slots[i].number && LIST_APPEND(&full, i) < 0)
            return -ENOMEM;
    }
    if (full.count)
        qsort_r(full.items, full.count, sizeof(*full.items), by_number, ended->kept->slots);
    LIST_EACH(i, &full)
        enter(ended, &ended->links[*i]);
    return 0;
}

int ended_spans_start(struct ended_spans *ended, struct model *model)
{
    ended->model = model;
    ended->kept = keep_region("ended-spans", sizeof(*ended->kept));
    if (!ended->kept)
        return -errno;
    return enter_kept(ended)
               ?: sender_add(sender_of(model),
                             &(struct outbox){send_spans, count_unsent, ended, NULL});
}
