#include "fs/daemon/report.h"

#include <inttypes.h>
#include <parts.h>
#include <stdarg.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "fs/daemon/keeper_client.h"
#include "profilefs/base/keep.h"
#include "profilefs/base/status.h"
#include "profilefs/model/module.h"

#define KEPT_REPORT "daemon-report"

/* The latest of a kind of event. The next is written beside it, so a reader sees a whole one. */
struct event {
    _Atomic uint64_t count;
    char texts[2][208];
};

struct report {
    struct event reloads, losses;
};
FROZEN(sizeof(struct report) == 848 && AT(report, reloads.texts, 8) && AT(report, losses, 424));

extern const struct module report_module;

struct report *report_open(void)
{
    return keep_region(KEPT_REPORT, sizeof(struct report));
}

static void record(struct event *event, const char *text)
{
    uint64_t next = event->count + 1;
    TEXT_COPY(event->texts[next % 2], text);
    event->count = next;
}

void report_worker_lost(struct report *report, const char *how)
{
    record(&report->losses, how);
}

void report_reload(struct report *report, const char *format, ...)
{
    char text[sizeof(struct error) + 64];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    log_line("reload %s", text);
    record(&report->reloads, text);
}

static void show(const struct event *event, const char *count_key, const char *text_key)
{
    uint64_t count = event->count;
    if (count > 0)
        status_set(text_key, "%s", event->texts[count % 2]);
    status_set(count_key, "%" PRIu64, count);
}

static void show_usage(void)
{
    struct process_stat worker, supervisor;
    struct timespec used;
    if (process_read_stat(getpid(), 0, &worker) < 0 ||
        process_read_stat(getppid(), 0, &supervisor) < 0 ||
        clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used) < 0)
        return;
    uint64_t used_ns = (uint64_t)used.tv_sec * NS_PER_SECOND + (uint64_t)used.tv_nsec;
    uint64_t age_ns = boot_ns() - worker.start_ns;
    status_set("worker_uptime_ms", "%" PRIu64, (uint64_t)(age_ns / NS_PER_MS));
    status_set("worker_cpu_us", "%" PRIu64, (uint64_t)(used_ns / NS_PER_US));
    status_set("worker_cpu_percent", "%.2f", 100.0 * (double)used_ns / (double)age_ns);
    status_set("resident_bytes", "%" PRIu64, worker.resident_bytes + supervisor.resident_bytes);
}

static void status(struct model *model)
{
    struct report **report = model_state(model, &report_module);
    show_usage();
    show(&(*report)->losses, "worker_restarts", "last_worker_failure");
    show(&(*report)->reloads, "reloads", "last_reload");
    if (!keeper_is_wanted())
        return;
    int failure = keeper_failure();
    status_set("keeper", "%s%s", failure ? "off: " : "on", failure ? strerror(-failure) : "");
}

static int start(struct model *model, struct error *error)
{
    (void)error;
    status_set("left_out", LEFT_OUT);
    status(model); /* so that these lines come early */
    return 0;
}

const struct module report_module = {
    .state_size = sizeof(struct report *),
    .region_name = KEPT_REPORT,
    .region_size = sizeof(struct report),
    .start = start,
    .status = status,
};
