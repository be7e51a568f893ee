/* Every kind of cluster message, and all that a reader then does with it. A line is a message. */
#include "fs/cluster/nodes/questions.h"
#include "fs/files/request_views.h"
#include "fs/jobs/latest_run.h"
#include "fs/requests/ended_spans.h"
#include "tests/fuzz/fuzz.h"

#define LINES_MAX 16

static void *decode(const struct message_type *type, const char *line, size_t length)
{
    void *value = NULL;
    if (message_decode(type, line, length, &value) < 0)
        return NULL;
    struct topic topic = message_topic(type, value);
    REQUIRE(!strpbrk(topic.text, " \t\r\n*>") && !strstr(topic.text, ".."));
    void *again = NULL;
    REQUIRE(message_receive(type, topic.text, line, length, &again) == 0);
    message_free(type, again);
    return value;
}

static void require_fit_name(const char *name)
{
    char padded[NAME_SIZE];
    TEXT_COPY(padded, name);
    require_file_name(padded);
}

/* The line as the end of a subject. */
static void check_subject(const char *line, size_t length)
{
    struct topic topic;
    (void)snprintf(topic.text, sizeof(topic.text), "%s.%.*s", job_name_message.base, (int)length,
                   line);
    void *notice = NULL;
    if (message_receive(&job_name_message, topic.text, "", 0, &notice) == 0)
        require_fit_name(notice);
    message_free(&job_name_message, notice);
    char node[NODE_NAME_SIZE];
    if (topic_last_name(topic.text, node, sizeof(node)))
        require_fit_name(node);
    message_sender(&span_message, topic.text);
}

static void check_single_messages(const char *line, size_t length)
{
    struct question question;
    if (question_decode(line, length, &question) == 0) {
        REQUIRE_TERMINATED(question.container);
        if (question.kind == QUESTION_SERVER)
            require_fit_name(question.node);
    }
    struct beat *beat = decode(&beat_message, line, length);
    if (beat)
        require_fit_name(beat->node);
    message_free(&beat_message, beat);
    struct notice *notice = decode(&job_name_message, line, length);
    if (notice)
        require_fit_name(notice->name);
    message_free(&job_name_message, notice);
    message_free(&trace_message, decode(&trace_message, line, length));
}

static void check_trace(span_rows *rows)
{
    CLEANUP(buffer_free) struct buffer summary = {0};
    CLEANUP(buffer_free) struct buffer otlp = {0};
    REQUIRE(trace_arrange(rows) == 0);
    uint64_t first_ns, last_ns, critical_ns = 0;
    trace_extent(rows, &first_ns, &last_ns);
    LIST_EACH(row, rows) {
        REQUIRE(row->parent_row == NO_ROW || rows->items + row->parent_row < row);
        critical_ns += row->critical_ns;
    }
    REQUIRE(critical_ns <= last_ns - first_ns);
    REQUIRE(draw_waterfall(rows, false, &summary) == 0 && draw_otlp(rows, &otlp) == 0);
    REQUIRE(!summary.length || (is_utf8(summary.data) && !strpbrk(summary.data, "\r\033")));
    json_auto_t *json = json_loadb(otlp.data, otlp.length, JSON_DECODE_INT_AS_REAL, NULL);
    REQUIRE(json);
}

static void check_job(heard_shares *shares)
{
    CLEANUP(list_free) member_list members = {0};
    CLEANUP(profile_free) struct profile merged;
    profile_init(&merged, SUBJECT_JOB);
    select_latest_run(shares);
    if (shares->count == 0)
        return;
    REQUIRE(run_members(shares, &members) == 0 && run_history(shares, &merged.history) == 0);
    REQUIRE(merge_members(&members, sources_all(), &merged) == 0);
    run_describe(shares, &members, &merged.figures);
    REQUIRE(run_show_efficiency(shares, &merged) == 0);
    LIST_EACH(row, &merged.members) {
        require_fit_name(row->node);
        require_fit_name(row->container);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    CLEANUP(list_free) span_rows rows = {0};
    CLEANUP(list_free) heard_shares heard = {0};
    struct share *shares[LINES_MAX] = {0};
    const char *line = (const char *)data, *end = line + size;
    for (size_t i = 0; i < LINES_MAX && line < end; i++) {
        const char *newline = memchr(line, '\n', (size_t)(end - line));
        size_t length = (size_t)((newline ? newline : end) - line);
        check_single_messages(line, length);
        check_subject(line, length);

        struct span *span = decode(&span_message, line, length);
        struct span_row *row = span ? LIST_ADD(&rows) : NULL;
        if (row)
            row->span = *span;
        free(span);
        shares[i] = decode(&durable_share_message, line, length);
        struct heard_share *share = shares[i] ? LIST_ADD(&heard) : NULL;
        if (share)
            *share = (struct heard_share){shares[i], .down = shares[i]->running && i % 3 == 2};
        line = newline ? newline + 1 : end;
    }
    check_trace(&rows);
    check_job(&heard);
    for (size_t i = 0; i < LINES_MAX; i++)
        message_free(&durable_share_message, shares[i]);
    return 0;
}
