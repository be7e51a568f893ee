/*
 * A line for each share that has ended, in pages that are stored and sent whole. That is all that
 * the tables of jobs read, so they reach back much further than the shares themselves are kept.
 */
#pragma once

#include "profilefs/cluster/messages.h"
#include "profilefs/model/model.h"
#include "profilefs/record/collections.h"

#define PAGE_LINES 64
#define PAGE_NAME "page"
#define PAGE_OUTBOX_NAME "/page" /* no job has such a name */
#define RUNNING_PAGE (-1)        /* the number of the one with a node's running shares */
#define RUNNING_PAGE_BYTES_MAX (CODEC_BYTES_MAX / 4)
#define CLUSTER_LOG_DAYS 7 /* as long as the stream keeps a page */
#define OWN_LOG_DAYS 30

struct page {
    char node[NODE_NAME_SIZE];
    uid_t payer;
    int64_t number;
    unsigned window_seconds;
    struct buffer lines;

    /* See page_survey. */
    size_t count;
    double until_ms;
};
extern const struct message_type page_message;

int page_encode(const struct page *page, struct buffer *text);

/* Counts its lines, and finds when the last of them ended. */
void page_survey(struct page *page);

/* The pages that this worker is filling, one a payer. All zeroes is empty. Not locked. */
struct account_log {
    struct open_page {
        uid_t payer;
        int64_t number;
        size_t count;
        uint64_t opened_ns, used_ns;
        struct buffer lines;
    } open[32];
    int64_t last_number;
};

/* Stores the page again with this line. In a cluster, it is also put in the outbox. */
void account_log_add(struct account_log *log, struct model *model, uid_t payer,
                     const struct buffer *line);
void account_log_free(struct account_log *log);

/* The page of a key in the outbox. Its lines are to be freed whatever the result. */
int account_log_load_unsent(struct model *model, const struct store_key *key, struct page *page);

/* Appends every page that this node has. */
typedef LIST_OF(struct page) page_list;
int account_log_load(struct model *model, page_list *pages);
void page_list_free(page_list *pages);
