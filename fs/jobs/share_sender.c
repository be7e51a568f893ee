/* Sends each running share once a window, and a durable message when one begins or ends. */
#include "fs/jobs/shares.h"
#include "profilefs/base/keep.h"
#include "profilefs/cluster/sender.h"
#include "profilefs/record/store.h"

#define SENT_AT_ONCE 32

static int send_share(struct shares *shares, const struct message_type *type, struct share *share)
{
    struct model *model = shares->model;
    CLEANUP(buffer_free) struct buffer text = {0};
    share_fill_brief_history(model, share);
    int result = share_encode(share, NULL, &text);
    if (result == 0)
        result = sender_publish(sender_of(model), type, share, &text, 0);
    if (result == 0 && !share->running)
        send_budget_charge(shares->send_budget, share->owner, text.length, boot_ns());
    /* One that no server will take is given up, or it would hold back all that follow. */
    return result == -EMSGSIZE ? 0 : result;
}

static int send_running(struct shares *shares, const struct message_type *type, const char *job)
{
    CLEANUP(share_free) struct share share;
    if (shares_copy_running(shares, job, &share) < 0)
        return 0;
    if (type == &durable_share_message &&
        !send_budget_allows(shares->send_budget, share.owner, boot_ns()))
        return 0;
    return send_share(shares, type, &share);
}

static int announce_running(struct shares *shares)
{
    CLEANUP(list_free) listing due = {0};
    int result = shares_take_unannounced(shares, SENT_AT_ONCE, &due);
    for (size_t i = 0; i < due.count && result == 0; i++)
        result = send_running(shares, &durable_share_message, due.items[i].name);
    bool more = due.count == SENT_AT_ONCE;
    if (result < 0)
        shares_announce_again(shares);
    return result < 0 ? result : more;
}

struct batch {
    struct shares *shares;
    unsigned sent;
};

static int send_ended(const struct store_record *record, void *context)
{
    struct batch *batch = context;
    struct model *model = batch->shares->model;
    if (!send_budget_allows(batch->shares->send_budget, record->key.owner, boot_ns())) {
        batch->shares->outbox_waits = true;
        return 0;
    }
    if (batch->sent++ == SENT_AT_ONCE)
        return 1;
    CLEANUP(share_free) struct share share;
    struct store_key key = record->key;
    key.collection = COLLECTION_JOBS;
    int result = share_load(model, key, batch->shares->boot, &share);
    if (result == 0)
        result = send_share(batch->shares, &durable_share_message, &share);
    if (result < 0 && result != -ENOENT && result != -EBADMSG)
        return result;
    return store_remove(store_of(model), &record->key);
}

static int send_shares(void *context, bool window_ended, bool reconnected)
{
    struct shares *shares = context;
    if (reconnected)
        shares_announce_again(shares);
    CLEANUP(list_free) listing running = {0};
    if (window_ended)
        shares_list(shares, true, &running);
    LIST_EACH(entry, &running)
        send_running(shares, &live_share_message, entry->name);

    if (window_ended && shares->outbox_waits) {
        shares->outbox_waits = false;
        shares->outbox_is_empty = false;
    }
    int result = 0;
    if (!atomic_exchange(&shares->outbox_is_empty, true))
        result = store_each_key(store_of(shares->model), COLLECTION_OUTBOX, send_ended,
                                &(struct batch){shares, 0});
    if (result != 0)
        shares->outbox_is_empty = false;
    /* A disk that does not answer holds back only the runs that are on it. */
    if (result == -ETIMEDOUT && !store_is_readable(store_of(shares->model)))
        result = 0;
    return result != 0 ? result : announce_running(shares);
}

static int count_record(const struct store_record *record, void *count)
{
    (void)record;
    ++*(uint64_t *)count;
    return 0;
}

static uint64_t count_unsent(void *context)
{
    const struct shares *shares = context;
    uint64_t count = 0;
    if (!shares->outbox_is_empty)
        store_each_key(store_of(shares->model), COLLECTION_OUTBOX, count_record, &count);
    return count;
}

int share_sender_start(struct shares *shares)
{
    shares->send_budget = keep_region("jobs-sent", sizeof(*shares->send_budget));
    if (!shares->send_budget)
        return -errno;
    return sender_add(sender_of(shares->model),
                      &(struct outbox){send_shares, count_unsent, shares, NULL});
}
