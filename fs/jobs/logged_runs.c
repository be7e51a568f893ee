#include "fs/jobs/logged_runs.h"

#include <string.h>

#define TOGETHER_MS 60e3 /* a job's nodes that began within this of each other began with it */

struct part {
    struct account_line line;
    const char *node;
};

/* Parts are large, so these are what is sorted. */
struct place {
    uint64_t job_hash;
    double began_ms;
    const struct part *part;
};

struct reading {
    struct part *parts;
    struct place *places;
    size_t count;
    double horizon_ms; /* what ended before it may be missing */
    LIST_OF(struct node_account) accounts;
};

static void reading_free(struct reading *reading)
{
    free(reading->parts);
    free(reading->places);
    free(reading->accounts.items);
}

static double age_of(const struct page *page)
{
    return page->number == RUNNING_PAGE && page->window_seconds ? -INFINITY : -page->until_ms;
}

static int newest_first(const void *left, const void *right)
{
    return COMPARE(age_of(left), age_of(right));
}

/* Empties the pages that find no room, and gives the lines that are left. Root's get half. */
static size_t choose_pages(page_list *pages, double *horizon_ms)
{
    size_t of_root = 0, taken = 0, of_others = 0;
    LIST_SORT(pages, newest_first);
    LIST_EACH(page, pages)
        of_root += page->payer ? 0 : page->count;
    size_t others_max =
        LOGGED_LINES_MAX - (of_root < LOGGED_LINES_MAX / 2 ? of_root : LOGGED_LINES_MAX / 2);
    bool full = false, others_full = false;
    LIST_EACH(page, pages) {
        others_full |= page->payer && of_others + page->count > others_max;
        bool left_out = page->payer && others_full;
        if (!left_out && !full && taken + page->count > LOGGED_LINES_MAX) {
            full = true;
            *horizon_ms = fmax(*horizon_ms, page->until_ms);
        }
        if (left_out || full)
            page->count = 0;
        taken += page->count;
        of_others += page->payer ? page->count : 0;
    }
    return taken;
}

static void read_page(const struct page *page, struct reading *reading)
{
    struct slice rest = slice_of_buffer(&page->lines), text;
    for (size_t i = 0; i < page->count && scan_until(&rest, '\n', &text); i++) {
        struct part *part = &reading->parts[reading->count];
        struct account *account = &part->line.account;
        if (!account_line_parse(text, &part->line) ||
            (account->outcome > OUTCOME_OOM) != (page->number == RUNNING_PAGE))
            continue;
        if (page->number == RUNNING_PAGE && !page->window_seconds)
            account->outcome = OUTCOME_DOWN;
        part->node = page->node;
        reading->places[reading->count++] = (struct place){
            hash_bytes(part->line.job.bytes, part->line.job.length), account->began_ms, part};
    }
}

static int compare_jobs(const struct place *a, const struct place *b)
{
    if (a->job_hash != b->job_hash)
        return COMPARE(a->job_hash, b->job_hash);
    struct slice one = a->part->line.job, other = b->part->line.job;
    return COMPARE(one.length, other.length) ?: memcmp(one.bytes, other.bytes, one.length);
}

static int by_job_and_start(const void *left, const void *right)
{
    const struct place *a = left, *b = right;
    return compare_jobs(a, b) ?: COMPARE(a->began_ms, b->began_ms);
}

static int by_share_and_progress(const void *left, const void *right)
{
    const struct account_line *a = &((const struct place *)left)->part->line;
    const struct account_line *b = &((const struct place *)right)->part->line;
    return COMPARE(a->run, b->run) ?: COMPARE(a->account.outcome, b->account.outcome);
}

/* A share that has just ended is still on its node's running page. Gives how many are left. */
static size_t drop_repeats(struct place *places, size_t count)
{
    if (count == 1)
        return 1;
    size_t kept = 0;
    qsort(places, count, sizeof(*places), by_share_and_progress);
    for (size_t i = 0; i < count; i++) {
        if (!kept || places[kept - 1].part->line.run != places[i].part->line.run)
            places[kept++] = places[i];
    }
    qsort(places, kept, sizeof(*places), by_job_and_start);
    return kept;
}

static double end_of(const struct place *place)
{
    const struct account *account = &place->part->line.account;
    return account->outcome > OUTCOME_DOWN ? INFINITY : account_until_ms(account);
}

static int add_run(struct reading *reading, const struct place *places, size_t count,
                   logged_runs *runs)
{
    const struct account_line *worst = &places->part->line;
    reading->accounts.count = 0;
    for (size_t i = 0; i < count; i++) {
        const struct part *part = places[i].part;
        worst = part->line.own_severity > worst->own_severity ? &part->line : worst;
        if (LIST_APPEND(&reading->accounts,
                        (struct node_account){part->node, &part->line.account}) < 0)
            return -ENOMEM;
    }
    node_accounts_sort(reading->accounts.items, count);
    struct logged_run run = {worst->job, efficiency_of(reading->accounts.items, count),
                             count == 1 ? worst->rule : worst->own_rule, worst->own_severity,
                             count == 1};

    /* Its first steps on other nodes may no longer be known, and would pass for idleness. */
    struct efficiency *whole = &run.efficiency;
    if (whole->began_ms < reading->horizon_ms &&
        places[count - 1].began_ms > whole->began_ms + TOGETHER_MS)
        whole->cpu_used_ms = whole->idle_nodes = whole->node_balance = UNMEASURED;
    return LIST_APPEND(runs, run);
}

/* As for jobs/, a run is made of the shares that overlap in time. */
static int add_runs_of_job(struct reading *reading, const struct place *places, size_t count,
                           logged_runs *runs)
{
    for (size_t first = 0, next; first < count; first = next) {
        double until_ms = end_of(&places[first]);
        for (next = first + 1; next < count && places[next].began_ms < until_ms; next++)
            until_ms = fmax(until_ms, end_of(&places[next]));
        if (until_ms > reading->horizon_ms &&
            add_run(reading, places + first, next - first, runs) < 0)
            return -ENOMEM;
    }
    return 0;
}

int logged_runs_of(page_list *pages, double oldest_ms, logged_runs *runs)
{
    CLEANUP(reading_free) struct reading reading = {.horizon_ms = oldest_ms};
    size_t most = choose_pages(pages, &reading.horizon_ms);
    reading.parts = malloc((most + 1) * sizeof(*reading.parts));
    reading.places = malloc((most + 1) * sizeof(*reading.places));
    if (!reading.parts || !reading.places)
        return -ENOMEM;
    LIST_EACH(page, pages)
        read_page(page, &reading);

    struct place *places = reading.places;
    qsort(places, reading.count, sizeof(*places), by_job_and_start);
    for (size_t first = 0, next; first < reading.count; first = next) {
        next = first + 1;
        while (next < reading.count && compare_jobs(&places[first], &places[next]) == 0)
            next++;
        size_t count = drop_repeats(places + first, next - first);
        if (add_runs_of_job(&reading, places + first, count, runs) < 0)
            return -ENOMEM;
    }
    return 0;
}
