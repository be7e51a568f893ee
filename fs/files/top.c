/* The root's `top`: a row for each container, the one in most trouble first. */
#include "fs/files/formats.h"

#include <string.h>

static const enum figure shown[] = {FIGURE_LATENCY, FIGURE_QUEUE_SIZE, FIGURE_MEMORY_MB,
                                    FIGURE_CPU_PERCENT, FIGURE_UPTIME};

struct top_row {
    double figures[COUNT_OF(shown)];
    double severity, cpu_percent, response_time;
    char rule[64];
    char name[NAME_SIZE];
};
typedef LIST_OF(struct top_row) top_rows;

static int add_row(const struct subject *subject, const struct profile *profile, void *context)
{
    struct top_row *row = LIST_ADD((top_rows *)context);
    if (!row)
        return -ENOMEM;
    for (size_t i = 0; i < COUNT_OF(shown); i++)
        row->figures[i] = profile->figures.of[shown[i]];
    row->cpu_percent = fmax(0, round(10 * profile->figures.of[FIGURE_CPU_PERCENT]));
    row->response_time = profile->figures.of[FIGURE_RESPONSE_TIME];
    TEXT_COPY(row->name, subject->name);

    if (!profile->measured[TABLE_FINDINGS]) {
        row->severity = UNMEASURED;
    } else if (profile->findings.count == 0) {
        TEXT_COPY(row->rule, "ok");
    } else {
        row->severity = profile->findings.items[0].severity;
        TEXT_COPY(row->rule, profile->findings.items[0].rule);
    }
    return 0;
}

static int falling(double a, double b)
{
    return (a < b) - (a > b);
}

static int worst_first(const void *left, const void *right)
{
    const struct top_row *a = left, *b = right;
    int order = falling(fmax(a->severity, -1), fmax(b->severity, -1));
    if (order == 0)
        order = falling(a->cpu_percent, b->cpu_percent);
    return order ? order : strcmp(a->name, b->name);
}

int render_top(const struct file *file, const struct file_request *request, struct buffer *out)
{
    CLEANUP(list_free) top_rows rows = {0};
    int result = model_each_container_of(request->model, request->subject, file_sources(file),
                                         request->view, add_row, &rows);
    LIST_SORT(&rows, worst_first);

    struct writer writer;
    writer_begin(&writer, file, SYNTAX_PLAIN, out);
    LIST_EACH(row, &rows) {
        for (size_t i = 0; i < COUNT_OF(shown); i++)
            writer_cell(&writer, row->figures[i]);
        writer_cell(&writer, row->severity);
        writer_text(&writer, row->rule);
        writer_cell(&writer, row->response_time);
        writer_name(&writer, row->name);
    }
    writer_end(&writer);
    return result;
}
