#include "fs/run/report.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fs/run/mount.h"
#include "profilefs/base/human.h"
#include "profilefs/files/cpu_choices.h"
#include "profilefs/files/files.h"

static int tell(int fd, struct buffer *lines)
{
    char text[WRITE_LINES_SIZE] = "";
    TEXT_COPY(text, lines->data ?: "");
    buffer_free(lines);
    return ioctl(fd, WRITE_LINES, text);
}

static int begin(struct report *report, const char *mount, const char *verb, const char *name)
{
    int fd = report->source >= 0 ? report->source : mount_open_own(mount, "run", O_RDONLY);
    report->source = -1;
    if (fd < 0)
        return error_set(&report->why, fd, "profilefs does not answer at %s: %s", mount,
                         fd == -ENOENT ? "it is not mounted" : strerror(-fd));
    struct buffer line = {0};
    buffer_printf(&line, "%s %s\n", verb, name);
    if (tell(fd, &line) < 0) {
        int result = error_set(&report->why, -errno, "profilefs cannot follow it: %s",
                               errno == ENOSPC ? "too many runs are under way" : strerror(errno));
        close(fd);
        return result;
    }
    report->source = fd;
    return 0;
}

int report_follow(struct report *report, const char *mount)
{
    return begin(report, mount, "begin", report->name);
}

int report_of_exited(struct report *report, const char *mount, const char *name)
{
    return begin(report, mount, "exited", name);
}

static int ask_daemon(struct report *report, const struct run_account *account, struct buffer *out)
{
    struct buffer lines = {0};
    run_account_format(account, &lines);
    buffer_puts(&lines, report->is_json ? "json\n" : "");
    ssize_t length = tell(report->source, &lines) < 0 ? -1 : 1;
    for (char piece[16384];
         length > 0 && (length = read(report->source, piece, sizeof(piece))) > 0;)
        buffer_append(out, piece, (size_t)length);
    if (length == 0 && out->length)
        return 0;
    out->length = 0;
    return error_set(&report->why, -EIO, "profilefs has no report of it: %s",
                     length == 0 || errno == ESRCH ? "it was restarted or upgraded meanwhile"
                                                   : strerror(errno));
}

/* The quota stays unmeasured where the cgroups cannot be seen. */
static void measure_cpus(struct profile *profile)
{
    struct hierarchies all;
    struct cgroup own;
    cpu_set_t cpus;
    if (hierarchies_open(&all, &(struct error){0}) == 0) {
        if (cgroup_find_by_thread(&all, all.cpu, getpid(), &own))
            cgroup_read_processor(&own, profile);
        hierarchies_close(&all);
    }
    if (sched_getaffinity(0, sizeof(cpus), &cpus) == 0)
        profile->figures.of[FIGURE_CPU_COUNT] = CPU_COUNT(&cpus);
}

static void draw_text(const struct report *report, const struct command *command,
                      const struct profile *profile, struct buffer *out)
{
    const struct run_account *account = &command->account;
    buffer_printf(out, "%s: %.2f s elapsed, %.2f s user, %.2f s system, largest process %.0f MB\n",
                  report->name, account->elapsed_ms / 1e3, account->user_us / 1e6,
                  account->system_us / 1e6, command->largest_bytes / BYTES_PER_MB);
    if (!isnan(account->crowded_ms))
        buffer_printf(out, "Memory: %s at its peak, all processes together\n",
                      human_bytes(account->peak_bytes).text);
    buffer_printf(out, "Disk: %s read, %s written\n", human_bytes(account->read_bytes).text,
                  human_bytes(account->write_bytes).text);
    draw_cpu_choices(profile, out);
    buffer_printf(out,
                  "\nNot measured: latency, where the time went, and the diagnosis.\nCause: %s\n",
                  report->why.text);
    int status = command->wait_status;
    if (WIFSIGNALED(status))
        buffer_printf(out, "The command was ended by signal %d.\n", WTERMSIG(status));
    else if (WEXITSTATUS(status))
        buffer_printf(out, "The command failed with exit status %d.\n", WEXITSTATUS(status));
}

/* The members of profile.json that it can fill. A run's name needs no escapes. */
static void draw_json(const struct report *report, const struct profile *profile,
                      struct buffer *out)
{
    const double *of = profile->figures.of;
    buffer_printf(out,
                  "{\n\"uptime\":%.0f,\n"
                  "\"info\":{\"name\":\"%s\",\"state\":\"exited\",\"reason\":\"%s\"},\n"
                  "\"cpu_stat\":{\"usage_us\":%.0f,\"user_us\":%.0f,\"system_us\":%.0f},\n"
                  "\"memory_stat\":{\"peak_bytes\":%.0f,\"major_faults\":%.0f},\n"
                  "\"io_stat\":{\"read_bytes\":%.0f,\"write_bytes\":%.0f},\n"
                  "\"blocked\":null,\n\"whatif\":null,\n\"diagnosis\":null,\n\"whatif_cpus\":",
                  of[FIGURE_UPTIME], report->name, profile->texts[TEXT_EXIT_REASON],
                  of[FIGURE_CPU_USAGE_US], of[FIGURE_CPU_USER_US], of[FIGURE_CPU_SYSTEM_US],
                  of[FIGURE_MEMORY_PEAK_BYTES], of[FIGURE_MEMORY_MAJOR_FAULTS],
                  of[FIGURE_IO_READ_BYTES], of[FIGURE_IO_WRITE_BYTES]);
    LIST_EACH(row, &profile->whatif_cpus)
        buffer_printf(out,
                      "%c{\"cpus\":%.2f,\"throttled_percent\":null,\"predicted_ms\":%.3f,"
                      "\"speedup\":%.2f}",
                      row == profile->whatif_cpus.items ? '[' : ',', row->cpus, row->predicted_ms,
                      row->speedup);
    buffer_puts(out, profile->whatif_cpus.count ? "]\n}\n" : "null\n}\n");
}

static void draw_alone(const struct report *report, const struct command *command,
                       struct buffer *out)
{
    CLEANUP(profile_free) struct profile profile;
    profile_init(&profile, SUBJECT_EXITED);
    measure_cpus(&profile);
    run_account_complete(&command->account, &profile);
    if (!report->is_json) {
        draw_text(report, command, &profile, out);
        return;
    }
    draw_json(report, &profile, out);
    if (report->output != STDERR_FILENO)
        log_line("%s", report->why.text);
}

void report_write(struct report *report, const struct command *command)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    if (report->source < 0 || ask_daemon(report, &command->account, &text) < 0)
        draw_alone(report, command, &text);
    if (dprintf(report->output, "%s", text.data ?: "") < 0 ||
        (report->output != STDERR_FILENO && close(report->output) < 0))
        log_line("cannot write the report: %s", strerror(errno));
}
