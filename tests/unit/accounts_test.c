/* A job's efficiency from its nodes' accounts, the account log, commands, and Slurm's claims. */
#include "checks.h"

#include "fs/jobs/latest_run.h"
#include "fs/jobs/logged_runs.h"
#include "profilefs/analysis/commands.h"
#include "profilefs/probes/slurm.h"

#define GB 0x1p30
#define START_MS 1.8e12

static struct account step(double from_s, double seconds, double cpus, double used_s)
{
    struct account account = account_new();
    account.outcome = OUTCOME_COMPLETED;
    account.flags = ACCOUNT_BATCH | ACCOUNT_SLURM;
    account.began_ms = START_MS + from_s * 1e3;
    account.elapsed_ms = seconds * 1e3;
    account.uid = 1000;
    account.cpus = cpus;
    account.cpu_used_ms = used_s * 1e3;
    account.cpu_wait_ms = 0;
    account.memory_bytes = 4 * GB;
    account.peak_bytes = GB;
    return account;
}

/* Of a job that was given 4 CPUs and 4 GB on each of `nodes`. */
static struct account script(double nodes, double used_s, unsigned flags)
{
    struct account account = step(0, 100, 4, used_s);
    account.flags |= ACCOUNT_HAS_SCRIPT | flags;
    account.claimed_nodes = nodes;
    account.claimed_cpus = 4 * nodes;
    account.claimed_memory_bytes = 4 * GB * nodes;
    return account;
}

#define WHOLE(...)                                                                                 \
    efficiency_of((struct node_account[]){__VA_ARGS__},                                            \
                  COUNT_OF(((struct node_account[]){__VA_ARGS__})))

TEST(slurm_holds_a_node_between_the_steps_on_it)
{
    struct account head = script(2, 400, 0), first = step(10, 20, 4, 80), last = step(70, 5, 4, 20);
    last.peak_bytes = 2 * GB;
    last.outcome = OUTCOME_FAILED;
    struct efficiency job = WHOLE({"a", &head}, {"b", &first}, {"b", &last});
    assert_number(job.nodes, 2);
    assert_number(job.cpus, 8);
    assert_number(efficiency_wasted_ms(&job), 300e3);
    assert_number(job.memory_bytes, 8 * GB);
    assert_number(job.peak_bytes, 3 * GB);
    assert_number(job.idle_nodes, 0);
    assert_number(job.node_balance, 62.5);
    assert_int_equal(job.outcome, OUTCOME_COMPLETED);
    last.outcome = OUTCOME_OOM;
    assert_int_equal(WHOLE({"a", &head}, {"b", &last}).outcome, OUTCOME_OOM);
}

TEST(time_in_which_it_was_suspended_is_no_waste)
{
    struct account head = script(2, 200, 0), worker = step(0, 100, 4, 160);
    head.frozen_ms = worker.frozen_ms = 50e3;
    struct efficiency job = WHOLE({"a", &head}, {"b", &worker});
    assert_number(job.elapsed_ms, 100e3);
    assert_number(efficiency_wasted_ms(&job), 40e3);
}

TEST(a_node_that_was_never_seen_is_idle_only_if_nothing_was_launched)
{
    struct account alone = script(3, 400, ACCOUNT_STAYS_HERE), launcher = script(3, 400, 0);
    struct efficiency job = WHOLE({"a", &alone});
    assert_number(job.nodes, 3);
    assert_number(job.idle_nodes, 2);
    assert_number(efficiency_wasted_ms(&job), 800e3);
    assert_number(job.memory_bytes, 12 * GB);

    job = WHOLE({"a", &launcher});
    assert_number(job.nodes, 1);
    assert_number(job.unseen_nodes, 2);
    assert_number(job.idle_nodes, UNMEASURED);
    assert_number(efficiency_wasted_ms(&job), 0);
}

TEST(a_job_cannot_claim_less_than_its_cgroups_show)
{
    struct account modest = script(1, 100, 0);
    modest.claimed_cpus = 1;
    modest.claimed_memory_bytes = GB;
    struct efficiency job = WHOLE({"a", &modest});
    assert_number(job.cpus, 4);
    assert_number(job.memory_bytes, 4 * GB);
}

TEST(a_node_that_reports_late_does_not_look_idle)
{
    struct account fresh = step(0, 20, 4, 80), stale = step(0, 10, 4, 40);
    fresh.outcome = stale.outcome = OUTCOME_RUNNING;
    struct efficiency job = WHOLE({"a", &fresh}, {"b", &stale});
    assert_number(efficiency_wasted_ms(&job), 0);
    assert_number(job.node_balance, 100);
    stale.cpu_used_ms = UNMEASURED;
    job = WHOLE({"a", &fresh}, {"b", &stale});
    assert_number(efficiency_wasted_ms(&job), UNMEASURED);
    assert_number(job.idle_nodes, UNMEASURED);
}

TEST(other_containers_hold_their_quota_only_while_they_run)
{
    struct account brief = step(0, 10, 2, 20), lasting = step(0, 100, 1, 50);
    brief.flags = lasting.flags = ACCOUNT_BATCH;
    struct efficiency job = WHOLE({"a", &brief}, {"b", &lasting});
    assert_number(job.cpus, 1.2);
    assert_number(efficiency_wasted_ms(&job), 50e3);
}

TEST(steps_beyond_those_that_are_kept_still_count)
{
    static struct share shares[1 + KEPT_RUNS] = {{.node = "a"}};
    struct heard_share heard[COUNT_OF(shares)] = {{.share = shares}};
    shares->account = script(2, 100, 0);
    for (int i = 1; i <= KEPT_RUNS; i++) {
        int number = 50 - i;
        shares[i] = (struct share){.node = "b", .number = number, .before = {number * 1e3, 3 * GB}};
        shares[i].account = step(number, 1, 4, 1);
        heard[i].share = &shares[i];
    }
    CLEANUP(profile_free) struct profile job;
    profile_init(&job, SUBJECT_JOB);
    assert_int_equal(run_show_efficiency(&(heard_shares){heard, COUNT_OF(heard), 0}, &job), 0);
    assert_number(job.figures.of[FIGURE_CPU_USED_MS], 150e3);
    assert_number(job.figures.of[FIGURE_WORKING_SET_PEAK], 4 * GB);
}

static struct page *add_page(page_list *pages, const char *node, int64_t number, uid_t payer)
{
    struct page *page = LIST_ADD(pages);
    *page = (struct page){.number = number, .payer = payer, .window_seconds = 10};
    TEXT_COPY(page->node, node);
    return page;
}

static void add_line(struct page *page, const char *job, uint32_t run, struct account account)
{
    struct account_line line = {slice_of(job), run, slice_of("alone"), slice_of("own"), 0, account};
    account_line_write(&line, &page->lines);
    page_survey(page);
}

static int by_start(const void *left, const void *right)
{
    return COMPARE(((const struct logged_run *)left)->efficiency.began_ms,
                   ((const struct logged_run *)right)->efficiency.began_ms);
}

TEST(lines_that_overlap_are_one_run_and_an_ended_one_replaces_its_running_one)
{
    CLEANUP(page_list_free) page_list pages = {0};
    CLEANUP(list_free) logged_runs runs = {0};
    struct account running = step(1, 50, 4, 1), silent = step(900, 5, 4, 1);
    running.outcome = silent.outcome = OUTCOME_RUNNING;
    struct page *page = add_page(&pages, "a", 1, 0);
    add_line(page, "old", 9, step(-500, 10, 4, 1));
    add_line(page, "7", 1, script(2, 400, 0));
    add_line(page, "7", 3, step(500, 10, 4, 10));
    add_line(add_page(&pages, "b", 1, 0), "7", 2, step(1, 98, 4, 200));
    add_line(add_page(&pages, "b", RUNNING_PAGE, 0), "7", 2, running);
    page = add_page(&pages, "c", RUNNING_PAGE, 0);
    page->window_seconds = 0;
    add_line(page, "8", 4, silent);

    assert_int_equal(logged_runs_of(&pages, START_MS - 1, &runs), 0);
    assert_int_equal(runs.count, 3);
    LIST_SORT(&runs, by_start);
    assert_int_equal(runs.items[0].efficiency.outcome, OUTCOME_COMPLETED);
    assert_number(runs.items[0].efficiency.cpu_used_ms, 600e3);
    assert_true(!runs.items[0].judged && slice_is(runs.items[0].rule, "own"));
    assert_true(runs.items[1].judged && slice_is(runs.items[1].rule, "alone"));
    assert_int_equal(runs.items[2].efficiency.outcome, OUTCOME_DOWN);
}

TEST(past_the_limit_the_oldest_go_and_no_user_pushes_out_the_rest)
{
    CLEANUP(page_list_free) page_list pages = {0};
    CLEANUP(list_free) logged_runs runs = {0};
    add_line(add_page(&pages, "a", 1, 0), "roots", 1, step(0, 1, 1, 1));
    struct page *flood = add_page(&pages, "a", 2, 1000);
    for (uint32_t i = 0; i < PAGE_LINES; i++)
        add_line(flood, "x@1000", i, step(10 + 2 * i, 1, 1, 1));
    for (int i = 0; i < LOGGED_LINES_MAX / PAGE_LINES; i++) {
        struct page *page = add_page(&pages, "a", 3 + i, 1000);
        buffer_append(&page->lines, pages.items[1].lines.data, pages.items[1].lines.length);
        page_survey(page);
    }
    assert_int_equal(logged_runs_of(&pages, 0, &runs), 0);
    size_t read = 0;
    LIST_EACH(page, &pages)
        read += page->count;
    assert_in_range(read, LOGGED_LINES_MAX - PAGE_LINES, LOGGED_LINES_MAX);
    LIST_SORT(&runs, by_start);
    assert_true(slice_is(runs.items[0].job, "roots"));
}

TEST(commands_that_find_no_room_stay_in_the_sums)
{
    CLEANUP(list_free) command_rows rows = {0};
    for (int i = 0; i < 300; i++) {
        struct command_row row = {(uid_t)i % 2, 1, i, 1, i, ""};
        snprintf(row.command, sizeof(row.command), "c%d", i % 100);
        LIST_APPEND(&rows, row);
    }
    commands_fold(&rows, true, 10);
    double count = 0, cpu_ms = 0;
    LIST_EACH(row, &rows) {
        count += row->count;
        cpu_ms += row->cpu_ms;
    }
    assert_int_equal(rows.count, 10);
    assert_number(count, 300);
    assert_number(cpu_ms, 299 * 300 / 2.0);
    assert_string_equal(rows.items[0].command, "c99");
    assert_number(rows.items[0].memory_peak_mb, 299);
    assert_string_equal(rows.items[9].command, REST_NAME);
    assert_int_equal(rows.items[9].uid, MANY_USERS);
}

#define CLAIM(text, claim) parse_slurm_environment((struct slice){text, sizeof(text)}, 7, claim)

TEST(a_claim_is_of_that_job_and_within_bounds)
{
    struct slurm_claim claim;
    assert_int_equal(CLAIM("A=1\0SLURM_JOB_ID=7\0SLURM_JOB_CPUS_PER_NODE=4(x2),8\0"
                           "SLURM_CPUS_ON_NODE=4\0SLURM_MEM_PER_CPU=1024\0"
                           "SLURM_ARRAY_JOB_ID=5\0SLURM_ARRAY_TASK_ID=0",
                           &claim),
                     0);
    assert_number(claim.nodes, 3);
    assert_number(claim.cpus, 16);
    assert_number(claim.memory_bytes, 16 * GB);
    assert_number(claim.node_memory_bytes, 4 * GB);
    assert_number(claim.array_job, 5);
    assert_number(claim.array_task, 0);

    assert_int_equal(CLAIM("SLURM_JOB_ID=8", &claim), -ENOENT);
    assert_int_equal(CLAIM("SLURM_JOB_ID=7\0SLURM_JOB_CPUS_PER_NODE=4(x99999999999)\0"
                           "SLURM_MEM_PER_NODE=0\0SLURM_ARRAY_JOB_ID=-1",
                           &claim),
                     0);
    assert_number(claim.cpus, UNMEASURED);
    assert_number(claim.node_memory_bytes, UNMEASURED);
    assert_number(claim.array_job, UNMEASURED);
    assert_number(slurm_user_of_path("/slurm/uid_1000/job_7"), 1000);
    assert_number(slurm_user_of_path("/uid_5/slurmstepd.scope/job_7"), UNMEASURED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(slurm_holds_a_node_between_the_steps_on_it),
        cmocka_unit_test(time_in_which_it_was_suspended_is_no_waste),
        cmocka_unit_test(a_node_that_was_never_seen_is_idle_only_if_nothing_was_launched),
        cmocka_unit_test(a_job_cannot_claim_less_than_its_cgroups_show),
        cmocka_unit_test(a_node_that_reports_late_does_not_look_idle),
        cmocka_unit_test(other_containers_hold_their_quota_only_while_they_run),
        cmocka_unit_test(steps_beyond_those_that_are_kept_still_count),
        cmocka_unit_test(lines_that_overlap_are_one_run_and_an_ended_one_replaces_its_running_one),
        cmocka_unit_test(past_the_limit_the_oldest_go_and_no_user_pushes_out_the_rest),
        cmocka_unit_test(commands_that_find_no_room_stay_in_the_sums),
        cmocka_unit_test(a_claim_is_of_that_job_and_within_bounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
