#include "profilefs/requests/command_runs.h"

#include <string.h>

#include "fs/requests/run_table.h"
#include "profilefs/model/measure.h"
#include "profilefs/sources/scheduling.h"

/* Exits in a new cgroup are announced only once it could have been listed. */
#define EXIT_PATIENCE_NS (500 * NS_PER_MS)
#define EXIT_LOOK_NS (5 * NS_PER_MS)

/*
 * The tracer has missed processes if it saw less than this of the CPU time that the kernel counted.
 * It never sees what one spends on exiting.
 */
#define LEAST_TRACED_SHARE 0.5
#define UNTRACED_SLACK_MS 50

/* `begins` is set by a line that starts a run, which only the first may. */
static int parse(struct slice lines, struct run_orders *orders, bool *begins)
{
    bool is_first = true;
    for (struct slice line; scan_until(&lines, '\n', &line); is_first = false) {
        bool follows = slice_drop_prefix(&line, "begin ");
        if (follows || slice_drop_prefix(&line, "exited ")) {
            *orders = (struct run_orders){.follows = follows, .account = run_account_empty()};
            *begins = true;
            if (!is_first || !line.length || !SLICE_COPY(orders->name, line))
                return -EINVAL;
            for (size_t i = 0; i < line.length; i++) {
                if (line.bytes[i] <= ' ' || line.bytes[i] > '~' || line.bytes[i] == '/')
                    return -EINVAL;
            }
        } else if (slice_is(line, "json")) {
            orders->wants_json = true;
        } else if (run_account_parse_line(line, &orders->account) < 0) {
            return -EINVAL;
        }
    }
    return 0;
}

static int amend(struct open_spans *spans, const struct span_handle *handle, struct slice lines)
{
    LOCKED(&spans->runs_lock);
    struct command_run *run = run_table_find(spans, handle);
    return run ? parse(lines, &run->orders, &(bool){0}) : -ESRCH;
}

static bool has_begun(struct open_spans *spans, const struct span_handle *handle, uint64_t write_id)
{
    LOCKED(&spans->runs_lock);
    return write_id && open_spans_began_with(spans, handle, write_id) &&
           run_table_find(spans, handle);
}

int command_run_write(struct model *model, struct span_handle *handle, pid_t thread, uid_t uid,
                      const char *lines, size_t length, uint64_t write_id)
{
    struct open_spans *spans = open_spans_of(model);
    struct run_orders orders;
    struct span_writer writer;
    bool begins = false;
    int result = parse((struct slice){lines, length}, &orders, &begins);
    if (result < 0 || !begins)
        return result ?: amend(spans, handle, (struct slice){lines, length});
    if (has_begun(spans, handle, write_id))
        return 0;
    if ((result = span_writer_identify(model, thread, uid, &writer)) < 0)
        return result;
    open_spans_end(spans, handle);
    LOCKED(&spans->runs_lock);
    return run_table_begin(spans, handle, &writer, &orders, write_id);
}

void command_run_close(struct model *model, struct span_handle *handle)
{
    struct open_spans *spans = open_spans_of(model);
    if (!handle->tag)
        return;
    open_spans_end(spans, handle);
    LOCKED(&spans->runs_lock);
    run_table_sweep(spans);
}

static int copy_run(struct open_spans *spans, const struct span_handle *handle,
                    struct command_run *copy)
{
    LOCKED(&spans->runs_lock);
    const struct command_run *run = run_table_find(spans, handle);
    if (run)
        *copy = *run;
    return run ? 0 : -ESRCH;
}

int command_run_wants_json(struct model *model, const struct span_handle *handle, bool *json)
{
    struct command_run run;
    int result = copy_run(open_spans_of(model), handle, &run);
    *json = result == 0 && run.orders.wants_json;
    return result;
}

bool command_run_is_led_by(struct model *model, pid_t pid)
{
    struct open_spans *spans = open_spans_of(model);
    if (!spans)
        return false;
    LOCKED(&spans->runs_lock);
    for (size_t slot = 0; slot < spans->runs->used; slot++) {
        const struct command_run *run = &spans->runs->slots[slot];
        if (run->pid == pid && run->orders.follows && run_table_find(spans, &run->span) == run)
            return true;
    }
    return false;
}

/* Its limits, and what they are called, are those of the process that started it. */
static void describe(struct model *model, const struct command_run *run,
                     const struct subject *leader, struct profile *profile)
{
    static const enum figure kept_figures[] = {FIGURE_CGROUP_VERSION,
                                               FIGURE_CPU_COUNT,
                                               FIGURE_CPU_LIMIT,
                                               FIGURE_CPU_PERIOD_US,
                                               FIGURE_CPUS_ONLINE,
                                               FIGURE_SOCKETS,
                                               FIGURE_CORES,
                                               FIGURE_THREADS_PER_CORE,
                                               FIGURE_NUMA_NODES,
                                               FIGURE_MEMORY_HIGH_BYTES,
                                               FIGURE_MEMORY_LIMIT_BYTES};
    static const enum text kept_texts[] = {TEXT_RUNTIME, TEXT_PROCESSOR_MODEL, TEXT_CPUS_ALLOWED};
    CLEANUP(profile_free) struct profile task;
    model_measure(model, leader, SOURCES(SOURCE_INFO, SOURCE_PROCESSOR, SOURCE_MEMORY), &task);
    double *figures = profile->figures.of;
    for (size_t i = 0; i < COUNT_OF(kept_figures); i++)
        figures[kept_figures[i]] = task.figures.of[kept_figures[i]];
    for (size_t i = 0; i < COUNT_OF(kept_texts); i++)
        profile_set_text(profile, kept_texts[i], task.texts[kept_texts[i]]);
    if (!task.texts[TEXT_RUNTIME] ||
        strcmp(task.texts[TEXT_RUNTIME], runtime_name(RUNTIME_NONE)) == 0)
        profile_set_text(profile, TEXT_RUNTIME, runtime_name(RUNTIME_PROFILEFS_RUN));

    profile_set_text(profile, TEXT_NAME, run->orders.name);
    profile_set_text(profile, TEXT_STATE, "exited");
    figures[FIGURE_UID] = run->uid;
    figures[FIGURE_BATCH] = 1;
    double ms = fmin(run->orders.account.elapsed_ms, age_ms(run->tree.started_ns, boot_ns()) + 1);
    figures[FIGURE_UPTIME] = round(ms);
    figures[FIGURE_STARTED] = figures[FIGURE_SINCE] = unix_seconds_at(run->tree.started_ns);
    figures[FIGURE_ENDED] = figures[FIGURE_STARTED] + ms / 1e3;
}

static void await_exits(struct open_spans *spans, const struct span_handle *handle)
{
    struct command_run run;
    for (uint64_t deadline_ns = boot_ns() + EXIT_PATIENCE_NS;
         scheduling_flush(spans->model) == 0 && copy_run(spans, handle, &run) == 0 &&
         !isnan(run.orders.account.wait_status) && !run.sums.child_has_ended &&
         boot_ns() < deadline_ns;)
        sleep_until_boot_ns(boot_ns() + EXIT_LOOK_NS);
}

static bool is_whole(struct model *model, const struct command_run *run)
{
    const struct run_account *account = &run->orders.account;
    struct container container;
    bool is_listed = container_by_mark(model, &run->container, &container) == 0;
    double traced_ms = (double)run->sums.state_ns[STATE_RUNNING] / NS_PER_MS;
    double counted_ms = (account->user_us + account->system_us) / 1e3;
    return scheduling_check_exits(model, is_listed ? &container : NULL, run->tree.started_ns) ==
               0 &&
           (run->sums.child_has_ended || isnan(account->wait_status)) &&
           !(traced_ms < LEAST_TRACED_SHARE * counted_ms - UNTRACED_SLACK_MS);
}

/*
 * The tracer takes a thread's own to be its process's, or its container's. Which waits were behind
 * the run's threads is known from how often those shared a CPU, and had it. Samples miss brief
 * processes, so other work is also blamed for no more than the threads on a CPU can have waited
 * while it ran.
 */
static void divide_queue(const struct run_account *account, double ms[STATE_COUNT])
{
    double queued_ms = ms[STATE_QUEUE_SELF] + ms[STATE_QUEUE_OTHER];
    double active_ms = fmax(queued_ms + ms[STATE_RUNNING], 1);
    double first_in_line_ms = fmax(active_ms + ms[STATE_THROTTLED] - account->crowded_ms, 1);
    double own_ms = account->crowded_ms * fmin(1, ms[STATE_RUNNING] / first_in_line_ms);
    double per_cpu = fmax(1, active_ms / (ms[STATE_RUNNING] + account->others_ms));
    double other_ms = fmin(fmax(queued_ms - own_ms, 0), account->others_ms * per_cpu);
    ms[STATE_QUEUE_OTHER] = isnan(own_ms) ? queued_ms : other_ms;
    ms[STATE_QUEUE_SELF] = isnan(own_ms) ? UNMEASURED : queued_ms - other_ms;
}

static void show_sums(const struct command_run *run, struct profile *profile)
{
    const struct run_sums *sums = &run->sums;
    double *figures = profile->figures.of;
    profile->measured[TABLE_BLOCKED] = true;
    profile->blocked.window_ms = UNMEASURED;
    for (size_t state = 0; state < STATE_COUNT; state++) {
        profile->blocked.total_ms[state] = (double)sums->state_ns[state] / NS_PER_MS;
        profile->blocked.recent_ms[state] = UNMEASURED;
    }
    divide_queue(&run->orders.account, profile->blocked.total_ms);
    if (isnan(run->orders.account.user_us))
        figures[FIGURE_CPU_USAGE_US] = round((double)sums->state_ns[STATE_RUNNING] / NS_PER_US);

    profile_set_text(profile, TEXT_LATENCY_SOURCE, "bpf");
    if (!sums->waits.partial) {
        profile->measured[TABLE_WAITS] = true;
        profile->recent_waits = profile->total_waits = sums->waits;
        profile_summarize_waits(profile);
    }
    if (sums->ended)
        figures[FIGURE_AVG_TASK_TIME] = (double)sums->lives_ns / NS_PER_MS / (double)sums->ended;
    figures[FIGURE_MEMORY_OOM_KILLS] = (double)sums->oom_kills;
    if (!sums->oom_kills)
        return;
    figures[FIGURE_MEMORY_LAST_OOM_KILL] = unix_seconds_at(sums->oom_kill_ns);
    if (run->orders.account.wait_status > 0 &&
        figures[FIGURE_MEMORY_LAST_OOM_KILL] + 1 > figures[FIGURE_ENDED])
        profile_set_text(profile, TEXT_EXIT_REASON, "oom");
}

/* The view goes by the leader, which may not be allowed to see all that it has started. */
static void drop_other_users(uid_t uid, straggler_rows *rows)
{
    size_t kept = 0;
    LIST_EACH(row, rows) {
        if (uid == 0 || row->uid == uid)
            rows->items[kept++] = *row;
    }
    rows->count = kept;
}

static int measure_followed(struct model *model, const struct span_handle *handle,
                            struct command_run *run, struct subject *leader,
                            struct profile *profile)
{
    struct open_spans *spans = open_spans_of(model);
    int result = model_find_task(run->pid, leader);
    if (result < 0)
        return result;
    describe(model, run, leader, profile);
    await_exits(spans, handle);
    if (run_table_measure(spans, handle, run, profile) == 0 && is_whole(model, run)) {
        show_sums(run, profile);
        if (!scheduling_sees_memory(model))
            profile->blocked.total_ms[STATE_MEMORY] = UNMEASURED;
        drop_other_users(run->uid, &profile->stragglers);
    } else {
        profile_clear_table(profile, &schema_tables[TABLE_WHATIF]);
        profile_clear_table(profile, &schema_tables[TABLE_STRAGGLERS]);
    }
    return 0;
}

int command_run_profile(struct model *model, const struct span_handle *handle, source_set sources,
                        const struct view *view, struct profile *profile)
{
    profile_init(profile, SUBJECT_EXITED);
    struct command_run run;
    struct subject subject;
    int result = copy_run(open_spans_of(model), handle, &run);
    if (result == 0 && run.orders.follows) {
        sources = SOURCES(SOURCE_DIAGNOSIS);
        result = measure_followed(model, handle, &run, &subject, profile);
    } else if (result == 0) {
        sources = measure_needs(model, SUBJECT_EXITED, sources);
        subject = (struct subject){.kind = SUBJECT_EXITED};
        if (view && !view->shows(view, &subject))
            return -ENOENT;
        result = model_find(model, SUBJECT_EXITED, "", run.orders.name, &subject)
                     ?: model_measure(model, &subject, sources, profile);
    }
    if (result < 0)
        return result;
    run_account_complete(&run.orders.account, profile);
    CLEANUP(read_context_release)
    struct read_context context = {
        .model = model, .view = view, .deadline_ns = boot_ns() + NS_PER_SECOND};
    measure_conclude(&context, &subject, sources, profile);
    return 0;
}
