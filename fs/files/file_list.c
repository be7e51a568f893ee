/* Every file, by number: those of a profile from all.def, then the documents. */
#include "fs/files/formats.h"

#include <string.h>

#include "fs/files/metrics.h"
#include "fs/files/overview.h"
#include "fs/files/stacks/shown.h"
#include "profilefs/sources/counters.h"

/* Reading it is no error, so that `grep -r` passes over it. */
static int render_nothing(const struct file *file, const struct file_request *request,
                          struct buffer *out)
{
    (void)file, (void)request, (void)out;
    return 0;
}

static int write_statsd(const struct file_request *request, const char *lines, size_t length,
                        uint64_t write_id)
{
    return counters_report(request->model, request->subject, request->uid, lines, length, write_id);
}

/* clang-format off */
#define COLUMN(title, places, least) {title, .decimals = (places), .width = (least)}
#define COLUMNS(...) ((const struct column[]){__VA_ARGS__, {0}})
#define ANY_FILE(name, number, directories, ...)                                                   \
    [number] = &(const struct file){name, number, directories, .form = __VA_ARGS__},
#define DOCUMENT(name, number, directories, ...)                                                   \
    ANY_FILE(name, number, directories, FORM_DOCUMENT, __VA_ARGS__)

static const struct column blocked_columns[] = {
    COLUMN("state", 0, -11), COLUMN("recent_ms", 3, 12), COLUMN("total_ms", 3, 15), {0}};

static const struct file *const files[] = {
#define VALUE_FILE(name, number, directories, ...)                                                 \
    ANY_FILE(#name, number, directories, FORM_VALUE, .small = true, __VA_ARGS__)
#define KEYED_FILE(name, number, directories, ...)                                                 \
    ANY_FILE(#name, number, directories, FORM_KEYED, __VA_ARGS__)
#define TABLE_FILE(name, number, directories, id, ...)                                             \
    ANY_FILE(#name, number, directories, FORM_TABLE, .table = &schema_tables[TABLE_##id],          \
             __VA_ARGS__)
#include "profilefs/schema/all.def"

    DOCUMENT("README", 100, IN_ROOT, ACCESS_ANYONE, .small = true, .render = render_readme,
             .help = "this text")
    ANY_FILE("status", 101, IN_ROOT, FORM_KEYED, ACCESS_ANYONE, .slow = true,
             .render = render_status, .help = "probes, drops, own cost")
    ANY_FILE("top", 102, IN_ROOT | IN_MOMENT, FORM_TABLE, .slow = true, .render = render_top,
             .help = "containers, worst first",
             .sources = SOURCE_LIST(SOURCE_LATENCY, SOURCE_QUEUE, SOURCE_MEMORY_MB, SOURCE_CPU,
                                    SOURCE_UPTIME, SOURCE_RESPONSES, SOURCE_DIAGNOSIS),
             .columns = COLUMNS(COLUMN("latency", 3, -8), COLUMN("queue_size", 0, 10),
                                COLUMN("memory_mb", 0, 9), COLUMN("cpu_percent", 1, 11),
                                COLUMN("uptime", 0, 10), COLUMN("severity", 2, 8),
                                COLUMN("diagnosis", 0, -15), COLUMN("response_time", 3, 13),
                                COLUMN("name", 0, 0)))
    DOCUMENT("metrics.prom", 103, IN_ROOT, .slow = true, .render = render_metrics,
             .help = "for Prometheus")

    DOCUMENT("summary", 110, IN_CTN | IN_MERGED, .slow = true, .draw = draw_summary,
             .sources = SOURCE_LIST(OVERVIEW_SOURCES, SOURCE_RECENT_HISTORY),
             .help = "one screen, for people")
    DOCUMENT("report.html", 111, IN_CN | IN_JOB, .slow = true, .draw = draw_report,
             .sources = SOURCE_LIST(OVERVIEW_SOURCES, SOURCE_HISTORY, SOURCE_PROCESSES,
                                    SOURCE_COUNTERS, SOURCE_EVENTS, SOURCE_WHATIF_CPUS),
             .help = "the same, with plots")
    DOCUMENT("profile.json", 112, IN_CTN | IN_MERGED, .slow = true, .render = render_json,
             .help = "all of it, for programs")
    DOCUMENT("statsd", 120, IN_SELF, .small = true, .render = render_nothing,
             .write = write_statsd, .help = "takes StatsD lines")

    DOCUMENT("cpu.folded", 140, IN_STACKS, ACCESS_OWNER, .slow = true,
             .render = render_cpu_folded, .help = "stacks on a CPU")
    DOCUMENT("blocked.folded", 141, IN_STACKS, ACCESS_OWNER, .slow = true,
             .render = render_blocked_folded, .help = "stacks held up")
    DOCUMENT("flamegraph.svg", 142, IN_STACKS, ACCESS_OWNER, .slow = true,
             .render = render_flame_graph, .help = "both, as a picture")
    DOCUMENT("profile.pb.gz", 143, IN_STACKS, ACCESS_OWNER, .slow = true, .render = render_pprof,
             .help = "both, for pprof")

    DOCUMENT("run", 104, IN_SELF, .slow = true, .unbuffered = true, .takes_ioctl = true,
             .render = render_run, .write = write_run, .close = close_run, .help = "for profilefs-run")
    DOCUMENT("span", 200, IN_SELF, .small = true, .slow = true, .unbuffered = true,
             .render = render_traceparent, .write = write_span, .close = close_span,
             .help = "starts a traced span")
    ANY_FILE("spans", 201, IN_REQUEST, FORM_TABLE, .slow = true, .render = render_spans,
             .help = "a request's spans",
             .columns = COLUMNS(COLUMN("span", 0, -16), COLUMN("parent", 0, -16),
                                COLUMN("node", 0, -8), COLUMN("start_ms", 3, 9),
                                COLUMN("duration_ms", 3, 11), COLUMN("running_ms", 3, 10),
                                COLUMN("queue_ms", 3, 8), COLUMN("disk_ms", 3, 9),
                                COLUMN("network_ms", 3, 10), COLUMN("throttled_ms", 3, 12),
                                COLUMN("memory_ms", 3, 9), COLUMN("lock_ms", 3, 9),
                                COLUMN("pipe_ms", 3, 9), COLUMN("child_ms", 3, 9),
                                COLUMN("sleep_ms", 3, 9), COLUMN("other_ms", 3, 9),
                                COLUMN("critical_ms", 3, 11), COLUMN("shift_ms", 3, 8),
                                COLUMN("state", 0, -5), COLUMN("container", 0, -12),
                                COLUMN("name", 0, 0)))
    ANY_FILE("blocked", 202, IN_REQUEST, FORM_TABLE, .table = &schema_tables[TABLE_BLOCKED],
             .slow = true, .render = render_request_table, .columns = blocked_columns,
             .help = "where a request's time went")
    ANY_FILE("whatif", 203, IN_REQUEST, FORM_TABLE, .table = &schema_tables[TABLE_WHATIF],
             .slow = true, .render = render_request_table, .help = "a request, less each cause",
             .show = "without,predicted_ms,speedup")
    DOCUMENT("summary", 204, IN_REQUEST, .slow = true, .render = render_waterfall,
             .help = "a request's waterfall")
    DOCUMENT("otlp.json", 205, IN_REQUEST, .slow = true, .render = render_otlp,
             .help = "for OpenTelemetry")
};
/* clang-format on */
_Static_assert(COUNT_OF(files) <= 256, "a node ID has one byte for the file's number");

const struct file *files_by_number(unsigned number)
{
    return number < COUNT_OF(files) ? files[number] : NULL;
}

const struct file *files_next(unsigned directories, unsigned after)
{
    for (size_t number = (size_t)after + 1; number < COUNT_OF(files); number++) {
        if (files[number] && (files[number]->directories & directories))
            return files[number];
    }
    return NULL;
}

const struct file *files_find(unsigned directories, const char *name)
{
    FILE_EACH(file, directories) {
        if (strcmp(file->name, name) == 0)
            return file;
    }
    return NULL;
}
