/* A request's `summary`: a waterfall of its spans, the critical path, and what would help most. */
#include <string.h>

#include "fs/files/request_views.h"
#include "fs/files/units.h"

#define NAME_WIDTH 22
#define NODE_WIDTH 10
#define BAR_WIDTH 24
#define INDENT_MAX 10
#define SPANS_SHOWN 60
#define PATH_STEPS_SHOWN 8
#define NOTABLE_SPEEDUP 1.05

static const struct activity {
    const char *name;
    unsigned states;
} activities[] = {
    {"running", STATE_BIT(RUNNING)},
    {"queue", QUEUE_STATES},
    {"throttled", STATE_BIT(THROTTLED)},
    {"disk", STATE_BIT(DISK)},
    {"network", STATE_BIT(NETWORK)},
    {"memory", STATE_BIT(MEMORY)},
    {"lock", STATE_BIT(LOCK)},
    {"pipe", STATE_BIT(PIPE)},
    {"sleep", STATE_BIT(SLEEP)},
    {"other", STATE_BIT(POLLING) | STATE_BIT(OTHER) | STATE_BIT(IDLE)},
};

/* Waiting for its own processes is left out: what they did says more. */
static const char *main_activity(const struct span *span)
{
    const char *name = "-";
    double most_ms = 0;
    for (size_t i = 0; i < COUNT_OF(activities); i++) {
        double ms = span_states_ms(span, activities[i].states);
        if (ms > most_ms) {
            name = activities[i].name;
            most_ms = ms;
        }
    }
    return name;
}

static void put_label(struct buffer *out, const struct span *span, size_t indent)
{
    put_repeated(out, " ", indent);
    put_padded(out, span->name, ESCAPE_BACKSLASH, NAME_WIDTH - indent);
    buffer_puts(out, " ");
    put_padded(out, span->node, 0, NODE_WIDTH);
}

static void put_heading(struct buffer *out, const span_rows *rows, double whole_ms, bool partial)
{
    buffer_printf(out, "request %s: %s, %zu %s", rows->items[0].span.trace, human_ms(whole_ms).text,
                  rows->count, rows->count == 1 ? "span" : "spans");
    size_t open = 0;
    LIST_EACH(row, rows)
        open += row->span.open;
    if (open)
        buffer_printf(out, ", %zu still open", open);
    buffer_puts(out, partial ? "\nThis is only a part of it: other spans could not be fetched.\n\n"
                             : "\n\n");
}

static void put_waterfall(struct buffer *out, const span_rows *rows, uint64_t first_ns,
                          double whole_ns)
{
    buffer_printf(out, "  %-*s %-*s %9s %-*s %s\n", NAME_WIDTH, "span", NODE_WIDTH, "node", "took",
                  BAR_WIDTH, "when", "mostly");
    for (size_t i = 0; i < rows->count && i < SPANS_SHOWN; i++) {
        const struct span_row *row = &rows->items[i];
        const struct span *span = &row->span;
        buffer_puts(out, row->critical_ns ? "* " : "  ");
        put_label(out, span, row->depth < INDENT_MAX ? row->depth : INDENT_MAX);
        buffer_printf(out, " %9s ", human_ms((double)span->duration_ns / 1e6).text);
        put_bar(out, (double)(span->start_ns - first_ns) / whole_ns,
                (double)(span_end_ns(span) - first_ns) / whole_ns, BAR_WIDTH);
        buffer_printf(out, " %s\n", main_activity(span));
    }
    if (rows->count > SPANS_SHOWN)
        buffer_printf(out, "  and %zu more; see spans\n", rows->count - SPANS_SHOWN);
}

/* The longest step that is shorter than `after`, or comes later and is as long. */
static const struct span_row *next_longest(const span_rows *rows, const struct span_row *after)
{
    const struct span_row *best = NULL;
    LIST_EACH(row, rows) {
        bool follows = !after || row->critical_ns < after->critical_ns ||
                       (row->critical_ns == after->critical_ns && row > after);
        if (follows && row->critical_ns > (best ? best->critical_ns : 0))
            best = row;
    }
    return best;
}

static void put_critical_path(struct buffer *out, const span_rows *rows, double whole_ns)
{
    buffer_puts(out, "\ncritical path (*), longest step first\n");
    const struct span_row *row = next_longest(rows, NULL);
    for (int shown = 0; row && shown < PATH_STEPS_SHOWN; shown++, row = next_longest(rows, row)) {
        buffer_puts(out, "  ");
        put_label(out, &row->span, 0);
        buffer_printf(out, " %9s %5s\n", human_ms((double)row->critical_ns / 1e6).text,
                      human_percent(100 * (double)row->critical_ns / whole_ns).text);
    }
}

static void put_gains(struct buffer *out, const whatif_rows *whatif)
{
    const char *heading = "\nit would take, at best\n";
    LIST_EACH(row, whatif) {
        if (!(row->speedup >= NOTABLE_SPEEDUP))
            continue;
        buffer_printf(out, "%s  without %-*s %9s  (%s times as fast)\n", heading,
                      NAME_WIDTH + NODE_WIDTH - (int)strlen("without"), row->without,
                      human_ms(row->predicted_ms).text, human_fixed(row->speedup, 2).text);
        heading = "";
    }
}

int draw_waterfall(const span_rows *rows, bool partial, struct buffer *out)
{
    CLEANUP(profile_free) struct profile profile;
    profile_init(&profile, SUBJECT_REQUEST);
    int result = trace_add_whatif(rows, &profile);
    if (result < 0 || rows->count == 0)
        return result;
    uint64_t first_ns, last_ns;
    trace_extent(rows, &first_ns, &last_ns);
    double whole_ns = fmax(1, (double)(last_ns - first_ns));

    put_heading(out, rows, whole_ns / 1e6, partial);
    put_waterfall(out, rows, first_ns, whole_ns);
    put_critical_path(out, rows, whole_ns);
    put_gains(out, &profile.whatif);
    return 0;
}
