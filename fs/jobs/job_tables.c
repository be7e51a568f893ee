#include "fs/jobs/job_tables.h"

#include <string.h>

#include "fs/jobs/logged_runs.h"
#include "profilefs/cluster/feeds.h"
#include "profilefs/sources/diagnosis.h"

#define DAY_MS 86400e3
#define NAMING_NS (300 * NS_PER_MS)
#define OTHERS "(others)"

struct tables {
    struct model *model;
    struct user_names *names;
    uint64_t naming_ends_ns;
    struct profile *profile;
};

/* Copies, so that the feeds are not held while they are read. */
static int add_heard(struct model *model, page_list *pages, enum feed_state *state)
{
    struct feeds *feeds = feeds_of(model);
    LOCKED(feeds_lock(feeds));
    *state = feed_state_of(feeds, &page_message, NULL);
    FEED_EACH(entry, feeds, &page_message, NULL) {
        const struct page *heard = entry->value;
        if (*state == FEED_LOADING || strcmp(heard->node, model_settings(model)->node_name) == 0)
            continue;
        struct page *page = LIST_ADD(pages);
        if (!page)
            return -ENOMEM;
        *page = *heard;
        page->lines = (struct buffer){0};
        buffer_append(&page->lines, heard->lines.data, heard->lines.length);
        if (page->lines.failed)
            return -ENOMEM;
        if (feed_entry_is_stale(entry, heard->window_seconds))
            page->window_seconds = 0;
    }
    return 0;
}

/* The running ones come before the stored ones, so that a job that ends meanwhile is not missed. */
static int gather(struct shares *shares, page_list *pages, enum feed_state *state)
{
    struct feeds *feeds = feeds_of(shares->model);
    uint64_t began_ns = boot_ns();
    feed_use(feeds, &page_message, NULL, WAIT_NOT_AT_ALL, began_ns);
    struct page *running = LIST_ADD(pages);
    int result = running ? shares_running_page(shares, true, running) : -ENOMEM;
    if (result == 0)
        result = account_log_load(shares->model, pages);
    if (result < 0)
        return result;
    feed_use(feeds, &page_message, NULL, WAIT_FOR_READ, began_ns);
    return add_heard(shares->model, pages, state);
}

/* Each node has judged its own part. What is left is the efficiency of the whole. */
static void judge(struct model *model, struct logged_run *run, struct profile *scratch)
{
    const struct efficiency *whole = &run->efficiency;
    bool over = whole->outcome <= OUTCOME_OOM;
    double *figures = scratch->figures.of;
    efficiency_show_figures(whole, &scratch->figures);
    figures[FIGURE_BATCH] = whole->batch;
    figures[FIGURE_UPTIME] = whole->elapsed_ms;
    figures[FIGURE_ENDED] = over ? (whole->began_ms + whole->elapsed_ms) / 1e3 : UNMEASURED;
    scratch->texts[TEXT_STATE] = (char *)(over ? "exited" : outcome_names[whole->outcome]);
    scratch->texts[TEXT_OUTCOME] = (char *)outcome_names[whole->outcome];
    scratch->texts[TEXT_RUNTIME] = whole->slurm ? "slurm" : NULL;
    struct worst_finding worst = diagnosis_worst(model, scratch);
    if (worst.severity > run->severity)
        run->rule = slice_of(worst.rule);
}

struct ranked {
    double key, second_key;
    struct logged_run *run;
};

static int highest_first(const void *left, const void *right)
{
    const struct ranked *a = left, *b = right;
    return COMPARE(b->key, a->key) ?: COMPARE(b->second_key, a->second_key);
}

static int fill_jobs(const struct tables *tables, const logged_runs *runs, struct ranked *order)
{
    for (size_t i = 0; i < runs->count; i++) {
        const struct efficiency *whole = &runs->items[i].efficiency;
        order[i] = (struct ranked){fmax(efficiency_wasted_ms(whole), -1), whole->began_ms,
                                   &runs->items[i]};
    }
    qsort(order, runs->count, sizeof(*order), highest_first);

    job_rows *rows = &tables->profile->jobs;
    *rows = (job_rows){calloc(runs->count + 1, sizeof(*rows->items)), 0, runs->count + 1};
    if (!rows->items)
        return -ENOMEM;
    struct profile scratch; /* it borrows its texts */
    profile_init(&scratch, SUBJECT_JOB);
    for (size_t i = 0; i < runs->count; i++) {
        struct logged_run *run = order[i].run;
        const struct efficiency *whole = &run->efficiency;
        if (!run->judged)
            judge(tables->model, run, &scratch);
        struct job_row *row = &rows->items[rows->count++];
        SLICE_COPY(row->job, run->job);
        user_name_of(tables->names, whole->uid, tables->naming_ends_ns, row->user);
        TEXT_COPY(row->state, outcome_names[whole->outcome]);
        row->started = whole->began_ms / 1e3;
        row->elapsed_ms = whole->elapsed_ms;
        row->cpus = round(whole->cpus * 1000) / 1000;
        row->cpu_efficiency_percent = percent_of(whole->cpu_used_ms, whole->held_cpu_ms);
        row->memory_efficiency_percent = percent_of(whole->peak_bytes, whole->memory_bytes);
        row->wasted_cpu_ms = efficiency_wasted_ms(whole);
        if (whole->outcome != OUTCOME_DOWN)
            SLICE_COPY(row->diagnosis, run->rule);
    }
    return 0;
}

/* Each ratio is over the jobs that have both of its parts. Memory counts for as long as it is held.
 */
static struct user_row sum_group(const struct tables *tables, const struct ranked *group,
                                 size_t count)
{
    struct user_row row = {
        .jobs = (double)count, .cpu_used_ms = UNMEASURED, .wasted_cpu_ms = UNMEASURED};
    double used_ms = 0, held_ms = 0, peak = 0, given = 0, worst_ms = 0;
    for (size_t i = 0; i < count; i++) {
        const struct efficiency *job = &group[i].run->efficiency;
        double wasted_ms = efficiency_wasted_ms(job);
        row.running += job->outcome > OUTCOME_DOWN;
        row.failed += job->outcome >= OUTCOME_FAILED && job->outcome <= OUTCOME_OOM;
        if (!isnan(job->cpu_used_ms))
            row.cpu_used_ms = fmax(row.cpu_used_ms, 0) + job->cpu_used_ms;
        if (!isnan(wasted_ms)) {
            row.wasted_cpu_ms = fmax(row.wasted_cpu_ms, 0) + wasted_ms;
            used_ms += job->cpu_used_ms;
            held_ms += job->held_cpu_ms;
        }
        if (wasted_ms > worst_ms) {
            worst_ms = wasted_ms;
            SLICE_COPY(row.worst_job, group[i].run->job);
        }
        if (!isnan(job->peak_bytes + job->memory_bytes)) {
            peak += job->peak_bytes * job->elapsed_ms;
            given += job->memory_bytes * job->elapsed_ms;
        }
    }
    row.cpu_efficiency_percent = percent_of(used_ms, held_ms);
    row.memory_efficiency_percent = percent_of(peak, given);
    user_name_of(tables->names, group->run->efficiency.uid, tables->naming_ends_ns, row.user);
    return row;
}

static int add_group(const struct tables *tables, const struct ranked *group, size_t count,
                     bool is_array)
{
    struct user_row sum = sum_group(tables, group, count);
    if (!is_array)
        return LIST_APPEND(&tables->profile->users, sum);
    _Static_assert(sizeof(struct array_row) == offsetof(struct array_row, user) + sizeof(sum),
                   "an array's row ends with a user's");
    struct array_row row = {.array_job = group->run->efficiency.array_job};
    memcpy((char *)&row + offsetof(struct array_row, user), &sum, sizeof(sum));
    return LIST_APPEND(&tables->profile->arrays, row);
}

/* A job says itself which array it is of, so it can join none of another user's. */
static int fill_groups(const struct tables *tables, const logged_runs *runs, struct ranked *order,
                       bool by_array)
{
    size_t count = 0;
    LIST_EACH(run, runs) {
        double array = by_array ? run->efficiency.array_job : 0;
        if (!isnan(array))
            order[count++] = (struct ranked){fmax(run->efficiency.uid, -1), array, run};
    }
    qsort(order, count, sizeof(*order), highest_first);
    for (size_t first = 0, next; first < count; first = next) {
        next = first + 1;
        while (next < count && highest_first(&order[first], &order[next]) == 0)
            next++;
        if (add_group(tables, order + first, next - first, by_array) < 0)
            return -ENOMEM;
    }
    const struct table *table = &schema_tables[by_array ? TABLE_ARRAYS : TABLE_USERS];
    rows_sort(table, profile_rows(tables->profile, table));
    return 0;
}

/* As in `members`, a last row says that other nodes' jobs are missing. */
static int add_others(const struct table *table, const char *name_column, const char *state_column,
                      enum feed_state state, struct profile *profile)
{
    profile->measured[table->id] = true;
    if (state == FEED_COMPLETE)
        return 0;
    char *row = rows_add(table, profile_rows(profile, table), (char[ROW_SIZE_MAX]){0});
    if (!row)
        return -ENOMEM;
    COLUMN_EACH(column, table) {
        if (column->type == TYPE_NUMBER)
            memcpy(row + column->offset, &(double){UNMEASURED}, sizeof(double));
        else if (strcmp(column->name, name_column) == 0)
            text_copy(row + column->offset, column->size, OTHERS);
        else if (strcmp(column->name, state_column) == 0)
            text_copy(row + column->offset, column->size,
                      state == FEED_LOADING ? "loading" : "unreachable");
    }
    return 0;
}

int job_tables_fill(struct shares *shares, struct user_names *names, source_set sources,
                    struct profile *profile)
{
    struct model *model = shares->model;
    CLEANUP(page_list_free) page_list pages = {0};
    CLEANUP(list_free) logged_runs runs = {0};
    enum feed_state state = FEED_COMPLETE;
    double days = model_settings(model)->cluster ? CLUSTER_LOG_DAYS : OWN_LOG_DAYS;
    int result = gather(shares, &pages, &state);
    /* The part that has arrived so far would mislead. */
    if (result == 0 && state != FEED_LOADING)
        result = logged_runs_of(&pages, unix_seconds_at(boot_ns()) * 1e3 - days * DAY_MS, &runs);
    CLEANUP(free_pointer) struct ranked *order = calloc(runs.count + 1, sizeof(*order));
    if (result < 0 || !order)
        return result ?: -ENOMEM;

    struct tables tables = {model, names, boot_ns() + NAMING_NS, profile};
    if (WANTS(sources, SOURCE_JOBS))
        result = fill_jobs(&tables, &runs, order)
                     ?: add_others(&schema_tables[TABLE_JOBS], "job", "state", state, profile);
    for (int by_array = 0; result == 0 && by_array <= 1 && WANTS(sources, SOURCE_JOB_GROUPS);
         by_array++)
        result = fill_groups(&tables, &runs, order, by_array)
                     ?: add_others(&schema_tables[by_array ? TABLE_ARRAYS : TABLE_USERS], "user",
                                   "worst_job", state, profile);
    return result;
}
