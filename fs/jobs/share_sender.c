/* Sends each running share once a window, and a durable message when one begins or ends. */
#include <string.h>
#include <sys/param.h>

#include "fs/jobs/shares.h"
#include "profilefs/base/keep.h"
#include "profilefs/cluster/sender.h"
#include "profilefs/record/store.h"

#define SENT_AT_ONCE 32
#define FIRST_PAUSE_NS NS_PER_SECOND
#define LONGEST_PAUSE_NS (3600 * NS_PER_SECOND)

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

/* A login that may not send pages gets no answer, and the wait for that holds up the rest. */
static int send_page(struct shares *shares, const struct page *page)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    int result = page_encode(page, &text);
    if (result == 0)
        result = sender_publish(sender_of(shares->model), &page_message, page, &text, 0);
    if (result == -ETIMEDOUT) {
        shares->pages_pause_ns =
            MIN(MAX(4 * shares->pages_pause_ns, FIRST_PAUSE_NS), LONGEST_PAUSE_NS);
        shares->pages_due_ns = boot_ns() + shares->pages_pause_ns;
    } else if (result == 0) {
        shares->pages_pause_ns = 0;
        send_budget_charge(shares->send_budget, page->payer, text.length, boot_ns());
    }
    return result == -EMSGSIZE ? 0 : result;
}

static int send_unsent_page(struct shares *shares, const struct store_key *key)
{
    struct page page;
    int result = account_log_load_unsent(shares->model, key, &page);
    if (result == 0)
        result = send_page(shares, &page);
    buffer_free(&page.lines);
    return result;
}

/* A node without jobs says so once. */
static void send_running_page(struct shares *shares)
{
    if (boot_ns() < shares->pages_due_ns)
        return;
    struct page page;
    if (shares_running_page(shares, false, &page) == 0 &&
        (page.count || !shares->sent_none_running) && send_page(shares, &page) == 0)
        shares->sent_none_running = !page.count;
    buffer_free(&page.lines);
}

static int send_unsent_share(struct shares *shares, struct store_key key)
{
    CLEANUP(share_free) struct share share;
    key.collection = COLLECTION_JOBS;
    return share_load(shares->model, key, shares->boot, &share)
               ?: send_share(shares, &durable_share_message, &share);
}

struct batch {
    struct shares *shares;
    unsigned sent;
};

static int send_ended(const struct store_record *record, void *context)
{
    struct batch *batch = context;
    struct model *model = batch->shares->model;
    bool is_page = strcmp(record->key.name, PAGE_OUTBOX_NAME) == 0;
    if (!send_budget_allows(batch->shares->send_budget, record->key.owner, boot_ns()) ||
        (is_page && boot_ns() < batch->shares->pages_due_ns)) {
        batch->shares->outbox_waits = true;
        return 0;
    }
    if (batch->sent++ == SENT_AT_ONCE)
        return 1;
    int result = is_page ? send_unsent_page(batch->shares, &record->key)
                         : send_unsent_share(batch->shares, record->key);
    if (result < 0 && result != -ENOENT && result != -EBADMSG)
        return result;
    return store_remove(store_of(model), &record->key);
}

static int send_shares(void *context, bool window_ended, bool reconnected)
{
    struct shares *shares = context;
    if (reconnected) {
        shares_announce_again(shares);
        shares->pages_due_ns = shares->pages_pause_ns = 0;
    }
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
    /* After the outbox, so that a job that has ended is never on neither page. */
    if (window_ended && result >= 0)
        send_running_page(shares);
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
