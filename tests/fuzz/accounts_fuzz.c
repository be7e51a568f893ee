/* A Slurm job's environment, and pages of the account log with all that a reader makes of them. */
#include "fs/jobs/logged_runs.h"
#include "profilefs/probes/slurm.h"
#include "tests/fuzz/fuzz.h"

static void check_claim(struct slice text)
{
    struct slurm_claim claim;
    if (parse_slurm_environment(text, 7, &claim) < 0)
        return;
    REQUIRE(isnan(claim.nodes) == isnan(claim.cpus) && !(claim.cpus < claim.nodes));
    REQUIRE(!isinf(claim.memory_bytes) && !(claim.memory_bytes <= 0));
}

/* What was read can be written and read again. */
static void check_line(struct slice text)
{
    struct account_line line, again;
    CLEANUP(buffer_free) struct buffer once = {0};
    if (!account_line_parse(text, &line))
        return;
    account_line_write(&line, &once);
    REQUIRE(account_line_parse(slice_of_buffer(&once), &again));
    REQUIRE(again.run == line.run && again.account.outcome == line.account.outcome);
    REQUIRE(again.account.began_ms == line.account.began_ms);
}

static void add_page(page_list *pages, const char *node, int64_t number, struct slice lines)
{
    struct page *page = LIST_ADD(pages);
    *page = (struct page){.number = number, .window_seconds = (unsigned)lines.length % 2};
    TEXT_COPY(page->node, node);
    buffer_append(&page->lines, lines.bytes, lines.length);
    page_survey(page);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice all = {(const char *)data, size}, rest = all, first = {"", 0};
    check_claim(all);
    for (struct slice text = all, line; scan_until(&text, '\n', &line);)
        check_line(line);

    CLEANUP(page_list_free) page_list pages = {0};
    scan_until(&rest, '\n', &first);
    add_page(&pages, "a", 1, first);
    add_page(&pages, "b", 1, rest);
    add_page(&pages, "b", RUNNING_PAGE, rest);
    void *heard = NULL;
    if (message_decode(&page_message, data, size, &heard) == 0) {
        const struct page *page = heard;
        add_page(&pages, page->node, page->number, slice_of_buffer(&page->lines));
        message_free(&page_message, heard);
    }

    CLEANUP(list_free) logged_runs runs = {0};
    REQUIRE(logged_runs_of(&pages, 0, &runs) == 0);
    LIST_EACH(run, &runs) {
        const struct efficiency *job = &run->efficiency;
        REQUIRE(run->job.length < NAME_SIZE && !memchr(run->job.bytes, '/', run->job.length));
        REQUIRE(job->outcome < OUTCOME_COUNT && job->nodes >= 1 && job->elapsed_ms >= 0);
        REQUIRE(!(efficiency_wasted_ms(job) < 0) && !(job->uid > UINT32_MAX));
    }
    return 0;
}
