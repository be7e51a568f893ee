/* profilefs-run: runs a command, and reports where its time went. */
#include <ctype.h>
#include <fcntl.h>
#include <getopt.h>
#include <string.h>
#include <unistd.h>

#include "fs/run/report.h"
#include "fs/run/span.h"
#include "fs/run/stacks.h"

#define RUN_NAME_MAX 200
#define TRACE_ID_OFFSET 3
#define TRACE_ID_LENGTH 32

struct request {
    const char *mount;
    char name[RUN_NAME_MAX + 1];
    char command[64]; /* the program, as a name */
    const char *span_name;
    const char *output;
    bool trace, json;
    struct run_stacks stacks;
    char **argv; /* NULL if there is nothing to run */
};

static const char help[] =
    "Usage: profilefs-run [OPTIONS] [--] COMMAND...\n"
    "Runs a command, and says on standard error where its time went.\n\n"
    "  -o, --output FILE\n"
    "                 write the report to FILE instead\n"
    "  --json         make the report the run's profile.json\n"
    "  --mount DIR    where profilefs is mounted (/profile)\n"
    "  --name NAME    the run's name (the command's, and a number)\n"
    "  --stacks FILE  sample its stacks into FILE: .svg, .pb.gz, .folded or blocked.folded\n"
    "  --trace        start a new trace, unless $TRACEPARENT continues one\n"
    "  -h, --help     show this text\n"
    "  -V, --version  show the version\n\n"
    "The exit status is the command's. See profilefs-run(1).\n";

static bool suits_a_name(char letter)
{
    return isalnum((unsigned char)letter) || strchr("._+-", letter);
}

static int set_name(struct request *request, const char *name, struct error *error)
{
    size_t length = 0;
    while (name[length] && suits_a_name(name[length]))
        length++;
    if (name[length] || length > RUN_NAME_MAX || length == strspn(name, "."))
        return error_set(error, -EINVAL,
                         "--name: '%.60s' is not a name of up to %d letters, digits and . _ + -",
                         name, RUN_NAME_MAX);
    TEXT_COPY(request->name, name);
    request->span_name = name;
    return 0;
}

/* With the process ID, so that runs of one command can overlap. */
static void name_after_command(struct request *request)
{
    char *command = request->command;
    TEXT_COPY(request->command, basename(request->argv[0]));
    for (char *at = command; *at; at++) {
        if (!suits_a_name(*at))
            *at = '_';
    }
    snprintf(request->name, sizeof(request->name), "%s-%d", command, getpid());
    request->span_name = *command ? command : request->name;
}

static int parse(int argc, char **argv, struct request *request, struct error *error)
{
    static const struct option options[] = {
        {"mount", required_argument, NULL, 'm'},
        {"name", required_argument, NULL, 'n'},
        {"trace", no_argument, NULL, 't'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        {"stacks", required_argument, NULL, 's'},
        {"output", required_argument, NULL, 'o'},
        {"json", no_argument, NULL, 'j'},
        {0},
    };
    *request = (struct request){.mount = "/profile"};
    for (int code, word = 1; (code = getopt_long(argc, argv, "+:hVo:", options, NULL)) != -1;
         word = optind) {
        if (code == 'h' || code == 'V') {
            fputs(code == 'h' ? help : "profilefs-run " PROFILEFS_VERSION "\n", stdout);
            return 0;
        }
        if (code == ':')
            return error_set(error, -EINVAL, "%s: a value is needed", argv[word]);
        if (code == '?')
            return error_set(error, -EINVAL, "unknown option %s; see profilefs-run --help",
                             argv[word]);
        if (code == 'n' && set_name(request, optarg, error) < 0)
            return -EINVAL;
        if (code == 's' && stacks_want(&request->stacks, optarg, error) < 0)
            return -EINVAL;
        if (code == 'm')
            request->mount = optarg;
        if (code == 'o')
            request->output = optarg;
        request->json |= code == 'j';
        request->trace |= code == 't';
    }
    if (optind == argc)
        return error_set(error, -EINVAL, "no command to run; see profilefs-run --help");
    request->argv = argv + optind;
    if (!request->span_name)
        name_after_command(request);
    return 0;
}

/* A span that cannot be opened is no reason not to run. */
static int open_span(const struct request *request, bool *new_trace)
{
    const char *parent = getenv("TRACEPARENT");
    if (parent && !*parent)
        parent = NULL;
    if (!parent && !request->trace)
        return -1;

    struct error error;
    int span = span_open(request->mount, parent, request->span_name, &error);
    if (span == -EINVAL && parent && request->trace) {
        log_line("%s; starting a new trace", error.text);
        parent = NULL;
        span = span_open(request->mount, NULL, request->span_name, &error);
    }
    if (span < 0)
        log_line("not traced: %s", error.text);
    *new_trace = span >= 0 && !parent;
    return span;
}

/* It leaves `listed` with a name only if the run has a cgroup. One that is not listed is no use. */
static int make_container(const struct request *request, struct run_cgroup *cgroup,
                          struct listed_run *listed, struct error *error)
{
    int result = mount_shows_exited(request->mount) ? run_cgroup_make(cgroup, request->name, error)
                                                    : -ENOENT;
    if (result == 0 && listed_run_find(listed, cgroup->path, request->name))
        return 0;
    *listed->name = '\0';
    run_cgroup_remove(cgroup);
    return result == -EBUSY ? result : 0;
}

static void find_exited(const struct request *request, const struct command *command,
                        const struct listed_run *listed, struct report *report)
{
    if (command->entry_failure)
        error_set(&report->why, 0, "cannot enter its cgroup: %s", strerror(command->entry_failure));
    else if (listed_run_await(listed, &report->why) == 0)
        report_of_exited(report, request->mount, listed->name);
}

static int run(struct request *request, struct command *command, struct error *error)
{
    struct report report = {request->name, request->json, STDERR_FILENO, .source = -1};
    if (request->output &&
        (report.output = open(request->output, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) < 0)
        return error_set(error, -errno, "-o: cannot write %.200s: %s", request->output,
                         strerror(errno));
    command_hold_signals(command);
    CLEANUP(run_cgroup_remove) struct run_cgroup cgroup = {.lock = -1};
    CLEANUP(listed_run_free) struct listed_run listed = {.mount = request->mount};
    if (make_container(request, &cgroup, &listed, error) < 0)
        return -EBUSY;

    /* The daemon must know of the run to sample it, and then the run begins afresh. */
    bool is_known =
        *listed.name || !request->stacks.count || report_follow(&report, request->mount) == 0;
    if (stacks_begin(&request->stacks, &listed, is_known ? NULL : report.why.text, error) < 0)
        return -EINVAL;

    bool new_trace = false;
    CLEANUP(span_close) int span = open_span(request, &new_trace);
    if (!*listed.name)
        report_follow(&report, request->mount);
    int result = command_run(command, request->argv, &cgroup);
    if (result < 0)
        return error_set(error, result, "cannot start a process: %s", strerror(-result));
    span_close(&span);
    run_cgroup_empty(&cgroup);
    if (!command->executed)
        return 0;

    if (*listed.name)
        find_exited(request, command, &listed, &report);
    report_write(&report, command);
    stacks_save(&request->stacks);
    const char *own = getenv("TRACEPARENT");
    if (new_trace && own && strlen(own) > TRACE_ID_OFFSET)
        fprintf(stderr, "Trace: %s/requests/%.*s\n", request->mount, TRACE_ID_LENGTH,
                own + TRACE_ID_OFFSET);
    return 0;
}

int main(int argc, char **argv)
{
    struct request request;
    struct command command = {0};
    struct error error;
    int result = parse(argc, argv, &request, &error);
    if (result == 0 && request.argv)
        result = run(&request, &command, &error);
    if (result < 0) {
        log_line("%s", error.text);
        return EXIT_CANNOT_START;
    }
    return command_pass_on_status(&command);
}
