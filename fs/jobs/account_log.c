#include "fs/jobs/account_log.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "fs/jobs/account.h"
#include "profilefs/record/store.h"

/* A page is kept from its last line on, so one that fills slowly must not stay open for ever. */
#define OPEN_NS (NS_PER_SECOND * 86400 * CLUSTER_LOG_DAYS)
#define NUMBER_MAX 1e15
#define RUNNING_LINES_MAX (RUNNING_PAGE_BYTES_MAX / 32) /* no line is shorter */

void page_survey(struct page *page)
{
    struct slice rest = slice_of_buffer(&page->lines), line, last = {"", 0};
    for (page->count = 0; scan_until(&rest, '\n', &line); page->count++)
        last = line;
    struct account_line entry;
    page->until_ms = account_line_parse(last, &entry) ? account_until_ms(&entry.account) : 0;
}

int page_encode(const struct page *page, struct buffer *text)
{
    return message_encode(json_pack("{sosIsIsiso}", "node", codec_from_text(page->node), "payer",
                                    (json_int_t)page->payer, "number", (json_int_t)page->number,
                                    "window", (int)page->window_seconds, "lines",
                                    codec_from_text(page->lines.data ?: "")),
                          text);
}

static int page_from_json(const json_t *json, void *value)
{
    struct page *page = value;
    const json_t *lines = json_object_get(json, "lines");
    uint64_t payer;
    double number, window;
    if (!field_name(json, "node", page->node, sizeof(page->node)) ||
        !field_integer(json, "payer", UINT32_MAX - 1, &payer) ||
        !field_number(json, "number", RUNNING_PAGE, NUMBER_MAX, &number) ||
        !field_number(json, "window", 1, WINDOW_SECONDS_MAX, &window) || !json_is_string(lines))
        return -EBADMSG;
    page->payer = (uid_t)payer;
    page->number = (int64_t)number;
    page->window_seconds = (unsigned)window;

    size_t size = json_string_length(lines) + 1;
    if (!(page->lines.data = malloc(size)))
        return -ENOMEM;
    codec_to_text(lines, page->lines.data, size);
    page->lines.length = strlen(page->lines.data);
    page->lines.capacity = size;
    page_survey(page);
    size_t most = page->number == RUNNING_PAGE ? RUNNING_LINES_MAX : PAGE_LINES;
    return page->count <= most ? 0 : -EBADMSG;
}

static void add_number(const void *value, struct topic *topic)
{
    const struct page *page = value;
    char number[24];
    (void)snprintf(number, sizeof(number), "%" PRId64, page->number);
    topic_add_name(topic, page->number == RUNNING_PAGE ? "running" : number);
}

static size_t owned_bytes(const void *value)
{
    return ((const struct page *)value)->lines.capacity;
}

static void release(void *value)
{
    buffer_free(&((struct page *)value)->lines);
}

const struct message_type page_message = {
    .stream = STREAM_JOBS,
    .base = JOBS_PREFIX "accounts",
    .size = sizeof(struct page),
    .most_kept = 65536,
    .from_json = page_from_json,
    .sender_place = 1,
    .followed = true,
    .add_names = add_number,
    .owned_bytes = owned_bytes,
    .release = release,
};

/* Its number is the time, so that a new worker need not read the store to find a free one. */
static struct open_page *page_for(struct account_log *log, uid_t payer)
{
    uint64_t now_ns = boot_ns();
    struct open_page *page = log->open;
    for (struct open_page *other = page; other < log->open + COUNT_OF(log->open); other++) {
        if (other->count && other->payer == payer) {
            page = other;
            break;
        }
        page = other->used_ns < page->used_ns ? other : page;
    }
    if (!page->count || page->payer != payer || page->count == PAGE_LINES || page->lines.failed ||
        now_ns > page->opened_ns + OPEN_NS) {
        buffer_free(&page->lines);
        log->last_number = MAX(log->last_number + 1, (int64_t)(unix_seconds_at(now_ns) * 1e3));
        *page = (struct open_page){payer, log->last_number, .opened_ns = now_ns};
    }
    page->used_ns = now_ns;
    return page;
}

void account_log_add(struct account_log *log, struct model *model, uid_t payer,
                     const struct buffer *line)
{
    struct open_page *page = page_for(log, payer);
    buffer_append(&page->lines, line->data, line->length);
    if (page->lines.failed)
        return;
    struct store *store = store_of(model);
    store_put(store, &(struct store_key){COLLECTION_ACCOUNTS, PAGE_NAME, payer, page->number},
              page->lines.data, page->lines.length);
    /* A key for each line, since the sender may be about to remove the last one. */
    if (model_settings(model)->cluster)
        store_put(store,
                  &(struct store_key){COLLECTION_OUTBOX, PAGE_OUTBOX_NAME, payer,
                                      page->number * PAGE_LINES + (int64_t)page->count},
                  PAGE_NAME, strlen(PAGE_NAME));
    page->count++;
}

void account_log_free(struct account_log *log)
{
    for (size_t i = 0; i < COUNT_OF(log->open); i++)
        buffer_free(&log->open[i].lines);
}

static struct page own_page(struct model *model, uid_t payer, int64_t number)
{
    struct page page = {
        .payer = payer, .number = number, .window_seconds = model_settings(model)->window_seconds};
    TEXT_COPY(page.node, model_settings(model)->node_name);
    return page;
}

int account_log_load_unsent(struct model *model, const struct store_key *key, struct page *page)
{
    *page = own_page(model, key->owner, key->part / PAGE_LINES);
    int result =
        store_get(store_of(model),
                  &(struct store_key){COLLECTION_ACCOUNTS, PAGE_NAME, page->payer, page->number},
                  &page->lines);
    return result == -ENODATA ? -ENOENT : result;
}

typedef LIST_OF(uid_t) payer_list;

static int note_payer(const struct store_record *record, void *context)
{
    payer_list *payers = context;
    LIST_EACH(payer, payers) {
        if (*payer == record->key.owner)
            return 0;
    }
    return LIST_APPEND(payers, record->key.owner);
}

struct loading {
    struct model *model;
    page_list *pages;
};

static int add_page(const struct store_record *record, void *context)
{
    const struct loading *loading = context;
    struct page *page = LIST_ADD(loading->pages);
    if (!page)
        return -ENOMEM;
    *page = own_page(loading->model, record->key.owner, record->key.part);
    buffer_append(&page->lines, record->value, record->length);
    page_survey(page);
    return page->lines.failed ? -ENOMEM : 0;
}

int account_log_load(struct model *model, page_list *pages)
{
    struct store *store = store_of(model);
    CLEANUP(list_free) payer_list payers = {0};
    int result = store_each_key(store, COLLECTION_ACCOUNTS, note_payer, &payers);
    for (size_t i = 0; result == 0 && i < payers.count; i++)
        result = store_each_part(
            store, &(struct store_key){COLLECTION_ACCOUNTS, PAGE_NAME, payers.items[i], 0},
            add_page, &(struct loading){model, pages});
    return result;
}

void page_list_free(page_list *pages)
{
    LIST_EACH(page, pages)
        buffer_free(&page->lines);
    LIST_FREE(pages);
}
