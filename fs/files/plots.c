/* Draws the history, the distribution of waits and the shares of time. */
#include "fs/files/plots.h"

#include <string.h>

#include "fs/files/event_marks.h"

/* The frame, in the SVG's own units. All coordinates are whole numbers. */
enum {
    LEFT = 62,
    TOP = 26,
    HEIGHT = 96,
    BELOW = 24,
    RIGHT = 8
};
enum {
    HISTORY_WIDTH = 264,
    WAITS_WIDTH = 900,
    SHARES_WIDTH = 1000
};

/* Rows that are further apart than this had a stop between them. Windows last 300 s at most. */
#define LONGEST_STEP_SECONDS 330

/* A limit that is further above the peak would flatten the plot, and is only named. */
#define FARTHEST_LIMIT 20

static int along(double fraction, int length)
{
    return (int)round(fmin(fmax(fraction, 0), 1) * length);
}

static int y_of(double value, double top)
{
    return TOP + HEIGHT - along(value / top, HEIGHT);
}

/* The least of 1, 2, 4, 6, 8 or 10 times a power of ten that reaches `peak`. Halves stay round. */
static double round_top(double peak)
{
    if (!(peak > 0) || !isfinite(peak))
        return 1;
    double power = pow(10, floor(log10(peak)));
    return peak <= power ? power : 2 * power * ceil(peak / power / 2);
}

static void put_label(struct buffer *out, int x, int y, const char *anchor, const char *text)
{
    buffer_printf(out, "<text x=\"%d\" y=\"%d\" text-anchor=\"%s\">%s</text>\n", x, y, anchor,
                  text);
}

/* A round number on an axis needs no zeroes after its point. */
static struct human tick(struct human human)
{
    char *point = strchr(human.text, '.');
    if (point) {
        const char *rest = point + 1 + strspn(point + 1, "0");
        if (*rest < '1' || *rest > '9')
            memmove(point, rest, strlen(rest) + 1);
    }
    return human;
}

static void open_frame(struct buffer *out, const char *title, int width, double top,
                       struct human (*human)(double))
{
    buffer_printf(out, "<svg%s viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"%s\">\n",
                  width > HISTORY_WIDTH ? " class=\"wide\"" : "", LEFT + width + RIGHT,
                  TOP + HEIGHT + BELOW, title);
    for (int half = 0; half <= 2; half++) {
        int y = y_of(half, 2);
        buffer_printf(out, "<path class=\"grid\" d=\"M%d %dh%d\"/>\n", LEFT, y, width);
        put_label(out, LEFT - 6, y + 4, "end", half ? tick(human(top * half / 2)).text : "0");
    }
}

static void put_time_axis(struct buffer *out, double start, double span)
{
    static const char *const anchors[] = {"start", "middle", "end"};
    for (int half = 0; half <= 2; half++) {
        char text[NUMBER_SIZE]; /* 2030-01-02T03:04:05Z */
        format_number(text, start + span * half / 2, POINT_IN_TIME);
        bool days = span > 12 * 3600;
        text[10] = ' ';
        text[days ? 16 : 19] = '\0';
        put_label(out, LEFT + HISTORY_WIDTH * half / 2, TOP + HEIGHT + 17, anchors[half],
                  text + (days ? 5 : 11));
    }
}

/* The rows that are plotted. */
struct stretch {
    const struct history_row *rows;
    size_t count;
    double start, span;
    struct buffer events; /* drawn once, for all its plots */
};

static int x_of(const struct stretch *stretch, double time)
{
    return along((time - stretch->start) / stretch->span, HISTORY_WIDTH);
}

/* One point for each unit of width, the highest of its rows, so that no peak is lost. */
struct trace {
    double peaks[HISTORY_WIDTH + 1];
    bool joined[HISTORY_WIDTH + 1];                    /* to the point before it */
    const struct history_row *tops[HISTORY_WIDTH + 1]; /* the rows that have those peaks */
    double peak;
};

typedef double row_reader(const struct history_row *row, const void *context);

static void trace_rows(struct trace *trace, const struct stretch *stretch, row_reader *read,
                       const void *context)
{
    *trace = (struct trace){.peak = UNMEASURED};
    for (int x = 0; x <= HISTORY_WIDTH; x++)
        trace->peaks[x] = UNMEASURED;

    double previous = UNMEASURED;
    for (const struct history_row *row = stretch->rows; row < stretch->rows + stretch->count;
         row++) {
        double value = read(row, context);
        int x = x_of(stretch, row->time);
        if (isfinite(value) && !(value <= trace->peaks[x])) {
            if (isnan(trace->peaks[x]))
                trace->joined[x] = row->time - previous <= LONGEST_STEP_SECONDS;
            trace->peaks[x] = value;
            trace->tops[x] = row;
            trace->peak = fmax(trace->peak, value);
        }
        previous = isfinite(value) ? row->time : UNMEASURED;
    }
}

/* Any style but a line is filled down to zero. */
static void put_trace(struct buffer *out, const struct trace *trace, double top, const char *style)
{
    buffer_printf(out, "<path class=\"%s\" d=\"", style);
    bool open = false, filled = strcmp(style, "line") != 0;
    for (int x = 0; x <= HISTORY_WIDTH; x++) {
        if (isnan(trace->peaks[x]))
            continue;
        int y = y_of(trace->peaks[x], top);
        if (!open || !trace->joined[x]) {
            if (open && filled)
                buffer_printf(out, "V%d", TOP + HEIGHT);
            buffer_printf(out, "M%d %d", LEFT + x, filled ? TOP + HEIGHT : y);
        }
        buffer_printf(out, "L%d %d", LEFT + x, y);
        open = true;
    }
    if (open && filled)
        buffer_printf(out, "V%d", TOP + HEIGHT);
    buffer_puts(out, "\"/>\n");
}

static void open_plot(struct buffer *out, const struct stretch *stretch, const char *title,
                      const char *note, double top, struct human (*human)(double))
{
    open_frame(out, title, HISTORY_WIDTH, top, human);
    buffer_printf(out, "<text x=\"4\" y=\"13\"><tspan class=\"title\">%s</tspan> %s</text>\n",
                  title, note);
    put_time_axis(out, stretch->start, stretch->span);
    buffer_append(out, stretch->events.data, stretch->events.length);
    out->failed |= stretch->events.failed;
}

static void put_limit(struct buffer *out, const struct series *series, const struct limit *named,
                      double top)
{
    double limit = named->value;
    bool drawn = limit <= top;
    if (drawn)
        buffer_printf(out, "<path class=\"limit\" d=\"M%d %dh%d\"/>\n", LEFT, y_of(limit, top),
                      HISTORY_WIDTH);
    buffer_printf(out, "<text class=\"%s\" x=\"%d\" y=\"13\" text-anchor=\"end\">%s %s</text>\n",
                  drawn ? "limit" : "far", LEFT + HISTORY_WIDTH, named->name,
                  tick(series->human(limit)).text);
}

/* One after the last row is at the right edge. Gives how many there are. */
static size_t put_kills(struct buffer *out, const struct stretch *stretch,
                        const victim_rows *victims)
{
    bool marked[HISTORY_WIDTH + 1] = {false};
    size_t count = 0;
    LIST_EACH(victim, victims) {
        int x = x_of(stretch, victim->time);
        if (!(victim->time >= stretch->start - stretch->rows->seconds))
            continue;
        count++;
        if (marked[x])
            continue;
        marked[x] = true;
        buffer_printf(out, "<path class=\"kill\" d=\"M%d %dV%dl-3-6h6l-3 6\"><title>OOM kill",
                      LEFT + x, TOP + HEIGHT, TOP);
        buffer_puts(out, *victim->command ? " of " : "");
        put_html(out, victim->command, ESCAPE_BACKSLASH);
        buffer_puts(out, ", ");
        put_number(out, victim->time, POINT_IN_TIME);
        buffer_puts(out, "</title></path>\n");
    }
    return count;
}

static double read_series(const struct history_row *row, const void *series)
{
    return series_value(series, row);
}

/* Sizes go by 1,024, so a round number of megabytes may not be one in the unit that is shown. */
static double top_for(size_t index, double peak)
{
    bool size = index == SERIES_MEMORY || index == SERIES_DISK;
    double unit = size && peak > 0 ? pow(1024, floor(log2(peak * 1024 / 800) / 10)) : 1;
    return unit * round_top(peak / unit);
}

static void plot_series(const struct profile *profile, const struct overview *overview,
                        const struct stretch *stretch, size_t index, struct buffer *out)
{
    static const char *const notes[SERIES_COUNT] = {
        [SERIES_RESPONSE] = "p99 of requests served",
        [SERIES_REQUESTS] = "answered",
        [SERIES_THROTTLED] = "100% is one thread held back",
        [SERIES_LATENCY] = "p99 wait for a CPU",
        [SERIES_QUEUE] = "threads waiting for a CPU",
        [SERIES_DISK] = "reads and writes",
    };
    const struct series *series = &all_series[index];
    struct trace trace;
    trace_rows(&trace, stretch, read_series, series);
    bool dull_at_zero =
        index == SERIES_REQUESTS || index == SERIES_DISK ||
        (index == SERIES_THROTTLED && !isfinite(profile->figures.of[FIGURE_CPU_LIMIT]));
    if (isnan(trace.peak) || (dull_at_zero && trace.peak == 0))
        return;

    CLEANUP(buffer_free) struct buffer kills = {0};
    size_t killed = index == SERIES_MEMORY ? put_kills(&kills, stretch, &profile->oom_history) : 0;
    char note[64];
    snprintf(note, sizeof(note), "%zu OOM kill%s", killed, killed == 1 ? "" : "s");

    double limit = overview->limits[index].value;
    bool limited = isfinite(limit) && limit > 0;
    bool near = limited && (killed || limit <= FARTHEST_LIMIT * trace.peak);
    double top = top_for(index, near ? fmax(trace.peak, limit) : trace.peak);
    open_plot(out, stretch, series->label, killed ? note : notes[index] ?: "", top, series->human);
    put_trace(out, &trace, top, "area");
    buffer_append(out, kills.data, kills.length);
    out->failed |= kills.failed;
    put_trace(out, &trace, top, "line");
    if (limited)
        put_limit(out, series, &overview->limits[index], top);
    buffer_puts(out, "</svg>\n");
}

/* The mean number of threads in any of these states. */
static double read_states(const struct history_row *row, const void *states)
{
    double percent = UNMEASURED;
    for (size_t state = 0; state < STATE_COUNT; state++) {
        double value = row->values[RECORDED_RUNNING_PERCENT + state];
        if (*(const unsigned *)states & 1U << state && value >= 0)
            percent = fmax(percent, 0) + value;
    }
    return percent / 100;
}

/* Stacked: each state is drawn as itself and all below it, and they then cover their part. */
static void plot_states(const struct overview *overview, const struct stretch *stretch,
                        struct buffer *out)
{
    unsigned states = overview->states, shown = 0;
    struct trace trace;
    trace_rows(&trace, stretch, read_states, &states);
    if (!(trace.peak > 0))
        return;
    double top = round_top(trace.peak);
    buffer_puts(out, "<div>");
    open_plot(out, stretch, "blocked", "threads at work, by state", top, human_count);
    for (unsigned state = STATE_COUNT; state-- > 0; states &= ~(1U << state)) {
        double most = 0;
        for (int x = 0; x <= HISTORY_WIDTH && states & 1U << state; x++) {
            if (!trace.tops[x])
                continue;
            trace.peaks[x] = fmax(read_states(trace.tops[x], &states), 0);
            most = fmax(most, trace.tops[x]->values[RECORDED_RUNNING_PERCENT + state] / 100);
        }
        if (most < top / HEIGHT)
            continue;
        char style[32];
        snprintf(style, sizeof(style), "layer %s", thread_state_names[state]);
        put_trace(out, &trace, top, style);
        shown |= 1U << state;
    }
    buffer_puts(out, "</svg><p class=\"key\">");
    for (size_t state = 0; state < STATE_COUNT; state++) {
        if (shown & 1U << state)
            buffer_printf(out, "<small><i class=\"%s\"></i>%s</small> ", thread_state_names[state],
                          thread_state_names[state]);
    }
    buffer_puts(out, "</p></div>\n");
}

void plot_history(const struct profile *profile, const struct overview *overview, size_t first,
                  struct buffer *out)
{
    const struct history_row *rows = profile->history.items + first;
    size_t count = profile->history.count - first;
    struct stretch stretch = {rows, count, rows[0].time, rows[count - 1].time - rows[0].time, {0}};
    struct plot_area area = {LEFT,
                             TOP,
                             HISTORY_WIDTH,
                             HEIGHT,
                             stretch.start,
                             stretch.span,
                             fmax(rows[0].seconds, rows[1].time - rows[0].time) + 1};
    draw_event_marks(profile, &area, &stretch.events);
    for (size_t i = 0; i < SERIES_COUNT; i++) {
        if (i == SERIES_CPU)
            plot_states(overview, &stretch, out);
        plot_series(profile, overview, &stretch, i, out);
    }
    buffer_free(&stretch.events);
}

/* The axis is logarithmic and runs from the end of bucket `first` to the end of bucket `last`. */
struct wait_axis {
    unsigned first, last;
};

static int x_of_wait(struct wait_axis axis, double ns)
{
    double bucket = (log2(ns) - HISTOGRAM_FIRST_POWER) * HISTOGRAM_STEPS;
    return LEFT + along((bucket - axis.first) / (axis.last - axis.first), WAITS_WIDTH);
}

/* A bar is the two buckets that end at `bucket`, as a coarse histogram has them. */
static uint64_t bar_count(const struct histogram *waits, unsigned bucket)
{
    uint64_t count = waits->counts[bucket - 1];
    if (bucket < HISTOGRAM_BUCKETS)
        count += waits->counts[bucket];
    return count + (bucket == 2 ? waits->counts[0] : 0);
}

static void put_wait_marks(struct buffer *out, const struct histogram *waits, struct wait_axis axis)
{
    for (uint64_t ns = NS_PER_US; (double)ns <= histogram_upper_ns(axis.last); ns *= 10) {
        if ((double)ns < histogram_upper_ns(axis.first))
            continue;
        int x = x_of_wait(axis, (double)ns);
        buffer_printf(out, "<path class=\"grid\" d=\"M%d %dv%d\"/>\n", x, TOP, HEIGHT + 4);
        put_label(out, x, TOP + HEIGHT + 17, "middle", tick(human_ms((double)ns / NS_PER_MS)).text);
    }
    for (int tail = 0; tail <= 1; tail++) {
        double ns = histogram_quantile_ns(waits, tail ? 0.99 : 0.5);
        int x = x_of_wait(axis, ns);
        char text[64];
        snprintf(text, sizeof(text), "%s %s", tail ? "p99" : "median",
                 human_ms(ns / NS_PER_MS).text);
        buffer_printf(out, "<path class=\"mark\" d=\"M%d 4V%d\"/>\n", x, TOP + HEIGHT);
        put_label(out, x + (tail ? 5 : -5), 13, tail ? "start" : "end", text);
    }
}

void plot_waits(const struct histogram *waits, struct buffer *out)
{
    /* From 1 us to 1 s at least, so that pages can be compared by eye. */
    struct wait_axis axis = {22, 184};
    uint64_t peak = 0;
    for (unsigned bucket = 2; bucket <= HISTOGRAM_BUCKETS; bucket += 2) {
        uint64_t count = bar_count(waits, bucket);
        if (count > 0 && bucket - 2 < axis.first)
            axis.first = bucket - 2;
        if (count > 0 && bucket + 20 > axis.last)
            axis.last = bucket + 20; /* with room for the label of p99 */
        peak = count > peak ? count : peak;
    }

    double top = fmax(2, round_top((double)peak));
    open_frame(out, "waits for a CPU, by length", WAITS_WIDTH, top, human_count);
    put_wait_marks(out, waits, axis);
    for (unsigned bucket = 2; bucket <= HISTOGRAM_BUCKETS; bucket += 2) {
        double count = (double)bar_count(waits, bucket), ns = histogram_upper_ns(bucket);
        if (count == 0)
            continue;
        int x = x_of_wait(axis, histogram_upper_ns(bucket - 2));
        int height = 2 + along(count / top, HEIGHT - 2);
        buffer_printf(out,
                      "<rect class=\"bar\" x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\">"
                      "<title>%s of up to %s</title></rect>\n",
                      x, TOP + HEIGHT - height, x_of_wait(axis, ns) - x - 1, height,
                      human_count(count).text, human_ms(ns / NS_PER_MS).text);
    }
    buffer_puts(out, "</svg>\n");
}

void plot_shares(const struct overview *overview, struct buffer *out)
{
    buffer_printf(out,
                  "<svg class=\"shares\" viewBox=\"0 0 %d 30\" preserveAspectRatio=\"none\" "
                  "role=\"img\" aria-label=\"where the time went\">\n",
                  SHARES_WIDTH);
    double before = 0;
    for (size_t i = 0; i < overview->share_count; i++) {
        const struct share *share = &overview->shares[i];
        const char *state = thread_state_names[share->state];
        int x = along(before, SHARES_WIDTH);
        before += share->fraction;
        buffer_printf(out,
                      "<rect class=\"%s\" x=\"%d\" width=\"%d\" height=\"30\">"
                      "<title>%s %s</title></rect>\n",
                      state, x, along(before, SHARES_WIDTH) - x, state,
                      human_percent(100 * share->fraction).text);
    }
    buffer_puts(out, "</svg>\n");
}
