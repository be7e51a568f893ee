#include "fs/files/event_marks.h"

#include <string.h>

#include "fs/files/overview.h"
#include "fs/files/text.h"

#define MARK_WIDTH 6 /* events that are closer share a mark */
#define MARKS_MAX 64
#define NAMED_IN_MARK 3
#define NAMED_BYTES 100
#define LINES_MAX 12 /* more would hide the traces */

const char *event_style(const struct event_row *event)
{
    if (event->severity > 0)
        return tone_names[tone_of_finding(event->severity)];
    bool good = strcmp(event->event, "start") == 0 || strcmp(event->event, "thaw") == 0 ||
                strcmp(event->event, "cleared") == 0;
    return good ? "good" : strcmp(event->event, "exit") == 0 ? "plain" : "change";
}

static int x_of(const struct plot_area *area, double time)
{
    return (int)round(fmin(fmax((time - area->start) / area->span, 0), 1) * area->width);
}

static bool is_same_finding(const struct event_row *a, const struct event_row *b)
{
    return strcmp(a->name, b->name) == 0 &&
           strncmp(a->message, b->message, strcspn(a->message, ":") + 1) == 0;
}

/* Until it clears, or is told anew with another severity. */
static double end_of_finding(const event_rows *events, const struct event_row *finding)
{
    for (const struct event_row *later = finding + 1; later < events->items + events->count;
         later++) {
        if ((strcmp(later->event, "cleared") == 0 || strcmp(later->event, "finding") == 0) &&
            is_same_finding(finding, later))
            return later->plotted;
    }
    return INFINITY;
}

/* A node has its containers' events too, some of which would always shade it. */
static void draw_shades(const struct profile *profile, const struct plot_area *area,
                        struct buffer *out)
{
    double worst[MARKS_MAX * MARK_WIDTH] = {0};
    LIST_EACH(event, &profile->events) {
        if (strcmp(event->event, "finding") != 0 ||
            (profile->kind == SUBJECT_NODE &&
             strcmp(event->name, profile->texts[TEXT_NAME] ?: "") != 0))
            continue;
        int end = x_of(area, end_of_finding(&profile->events, event));
        for (int x = x_of(area, event->plotted); x < end; x++)
            worst[x] = fmax(worst[x], event->severity);
    }
    for (int x = 0, end = 0; x < area->width; x = end) {
        while (end < area->width && worst[end] == worst[x])
            end++;
        if (worst[x] > 0)
            buffer_printf(out, "<path class=\"shade %s\" d=\"M%d %dh%dv%dH%dz\"/>\n",
                          tone_names[tone_of_finding(worst[x])], area->left + x, area->top, end - x,
                          area->height, area->left + x);
    }
}

struct mark {
    size_t count;
    const struct event_row *named[NAMED_IN_MARK], *worst;
};

static void put_title(const struct mark *mark, struct buffer *out)
{
    buffer_puts(out, "<title>");
    for (size_t i = 0; i < mark->count && i < NAMED_IN_MARK; i++) {
        const struct event_row *event = mark->named[i];
        char brief[NAMED_BYTES];
        TEXT_COPY(brief, event->message);
        bool cut = strlen(event->message) >= sizeof(brief);
        if (cut && strrchr(brief, ' '))
            *strrchr(brief, ' ') = '\0';
        buffer_puts(out, i ? "\n" : "");
        put_number(out, event->time, POINT_IN_TIME);
        buffer_printf(out, " %s ", event->event);
        put_html(out, event->name, 0);
        buffer_puts(out, ": ");
        put_html(out, brief, 0);
        buffer_puts(out, cut ? " ..." : "");
    }
    if (mark->count > NAMED_IN_MARK)
        buffer_printf(out, "\nand %zu more", mark->count - NAMED_IN_MARK);
    buffer_puts(out, "</title>");
}

void draw_event_marks(const struct profile *profile, const struct plot_area *area,
                      struct buffer *out)
{
    struct mark marks[MARKS_MAX] = {0};
    size_t used = 0;
    if (area->width >= MARKS_MAX * MARK_WIDTH)
        return;
    LIST_EACH(event, &profile->events) {
        if (!(event->plotted >= area->start - area->lead))
            continue;
        struct mark *mark = &marks[x_of(area, event->plotted) / MARK_WIDTH];
        used += mark->count == 0;
        bool worst = !mark->worst || event->severity > mark->worst->severity;
        if (mark->count < NAMED_IN_MARK || worst)
            mark->named[mark->count < NAMED_IN_MARK ? mark->count : NAMED_IN_MARK - 1] = event;
        mark->worst = worst ? event : mark->worst;
        mark->count++;
    }

    draw_shades(profile, area, out);
    for (const struct mark *mark = marks; mark < marks + MARKS_MAX; mark++) {
        if (!mark->count)
            continue;
        int x = area->left + x_of(area, mark->worst->plotted);
        buffer_printf(out, "<g class=\"event %s\">", event_style(mark->worst));
        put_title(mark, out);
        if (used <= LINES_MAX)
            buffer_printf(out, "<path d=\"M%d %dv%d\"/>", x, area->top, area->height);
        buffer_printf(out, "<circle cx=\"%d\" cy=\"%d\" r=\"3\"/></g>\n", x, area->top - 4);
    }
}
