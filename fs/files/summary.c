/* `summary`: one screen of 80 columns. */
#include "fs/files/advice.h"
#include "fs/files/formats.h"
#include "fs/files/overview.h"

#include <string.h>
#include <sys/param.h>

#define WIDTH 80
#define HEIGHT 24
#define NOTE_WIDTH 23
#define SPARK_WIDTH 20
#define BAR_WIDTH 26
#define NAME_WIDTH 28
#define LEAST_SHARE 0.005

/* The first of these that fits on the screen is used. */
static const struct detail {
    size_t findings, rows; /* rows of each list */
    bool queue;            /* which the shares tell too */
    bool sizing;
} details[] = {{3, 5, true, true},  {3, 3, true, true},  {2, 2, true, true},  {2, 2, false, true},
               {2, 1, false, true}, {1, 2, false, true}, {1, 1, false, true}, {1, 1, false, false}};

static void put_title(const struct profile *profile, const struct overview *overview,
                      struct buffer *out)
{
    const char *name = profile->texts[TEXT_NAME];
    char then[NUMBER_SIZE] = "", description[sizeof(overview->description) + NUMBER_SIZE + 8];
    if (profile_is_past(profile))
        format_number(then, profile->figures.of[FIGURE_TIME], POINT_IN_TIME);
    snprintf(description, sizeof(description), *then ? "at %s, %s" : "%s%s", then,
             overview->description);
    size_t room = WIDTH;
    if (name) {
        size_t wanted = text_width(description) + 2;
        unsigned escapes = profile->kind == SUBJECT_TASK ? ESCAPE_BACKSLASH : 0;
        room -= put_fitted(out, name, escapes, wanted < 60 ? WIDTH - wanted : 20) + 2;
        buffer_puts(out, ": ");
    }
    put_fitted(out, description, ESCAPE_BACKSLASH, room);
    buffer_puts(out, "\n");
}

static size_t first_spark(const history_rows *history)
{
    return history->count > SPARK_WIDTH ? history->count - SPARK_WIDTH : 0;
}

/* The latest rows of the history, from zero to their peak or the headline's. */
static void put_sparkline(const history_rows *history, const struct headline *headline,
                          struct buffer *out)
{
    static const char *const levels[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    size_t first = first_spark(history);
    double peak = UNMEASURED;
    for (size_t i = first; i < history->count; i++)
        peak = fmax(peak, series_value(headline->series, &history->items[i]));
    if (!isfinite(peak))
        return;
    peak = fmax(peak, headline->in_series);

    put_repeated(out, " ", 1 + SPARK_WIDTH - (history->count - first));
    for (size_t i = first; i < history->count; i++) {
        double value = series_value(headline->series, &history->items[i]);
        size_t level = value > 0 ? (size_t)round(7 * value / peak) : 0;
        buffer_puts(out, isnan(value) ? " " : levels[level]);
    }
    buffer_printf(out, " max %.9s", headline->series->human(peak).text);
}

static void end_line(struct buffer *out)
{
    while (out->length > 0 && out->data[out->length - 1] == ' ')
        out->length--;
    buffer_puts(out, "\n");
}

static void put_headlines(const history_rows *history, const struct overview *overview,
                          bool with_queue, struct buffer *out)
{
    if (overview->headline_count == 0)
        return;
    bool sparks = history->count > 1;
    buffer_printf(out, "\n%18s", overview->span);
    if (sparks) {
        char span[64];
        snprintf(span, sizeof(span), "history of %.9s",
                 history_span(history, first_spark(history)).text);
        buffer_printf(out, "%*s", 2 + NOTE_WIDTH + 1 + SPARK_WIDTH, span);
    }
    end_line(out);
    for (size_t i = 0; i < overview->headline_count; i++) {
        const struct headline *headline = &overview->headlines[i];
        if (!with_queue && headline->series == &all_series[SERIES_QUEUE])
            continue;
        buffer_printf(out, "%-8s %9.9s  ", headline->label, headline->value.text);
        if (sparks && headline->series && strlen(headline->note) <= NOTE_WIDTH) {
            put_padded(out, headline->note, 0, NOTE_WIDTH);
            put_sparkline(history, headline, out);
        } else {
            put_fitted(out, headline->note, 0, WIDTH - 20);
        }
        end_line(out);
    }
}

static void put_name(struct buffer *out, const char *name, size_t width)
{
    put_repeated(out, " ", width - put_elided(out, name, width));
}

static void put_holder(struct buffer *out, size_t index, const char *name, double percent)
{
    buffer_puts(out, index ? ", " : "              behind ");
    put_elided(out, name, 21);
    buffer_printf(out, " %.5s", human_percent(percent).text);
}

/* Under a share, what it was waiting for. */
static void put_causes(const struct profile *profile, enum thread_state state, struct buffer *out)
{
    size_t start = out->length;
    for (size_t i = 0; i < 2; i++) {
        if (state == STATE_QUEUE_OTHER && i < profile->neighbors.count)
            put_holder(out, i, profile->neighbors.items[i].name,
                       profile->neighbors.items[i].percent);
        if (state == STATE_DISK && i < profile->disk_neighbors.count)
            put_holder(out, i, profile->disk_neighbors.items[i].name,
                       profile->disk_neighbors.items[i].percent);
    }
    if (out->length > start)
        end_line(out);

    const struct device_row *worst = NULL;
    double most = -1;
    LIST_EACH(device, &profile->disks) {
        double waited = device->wait_ms * (device->read_iops + device->write_iops);
        worst = waited > most ? device : worst;
        most = fmax(most, waited);
    }
    if (state != STATE_DISK || !worst)
        return;
    buffer_puts(out, "              ");
    put_fitted(out, worst->name, ESCAPE_BACKSLASH, 12);
    buffer_printf(out, ": %.8s an operation", human_ms(worst->wait_ms).text);
    if (*worst->limit) {
        buffer_puts(out, ", limit ");
        put_fitted(out, worst->limit, ESCAPE_BACKSLASH, 22);
    }
    end_line(out);
}

static void put_shares(const struct profile *profile, const struct overview *overview, size_t rows,
                       struct buffer *out)
{
    if (*overview->idleness)
        buffer_printf(out, "\n%.80s\n", overview->idleness);
    if (overview->share_count == 0)
        return;
    buffer_printf(out, "\n%s, %s\n", overview->share_title, overview->share_span);
    /* Neighbors and disks are recent figures. */
    bool recent = !overview->finished && strcmp(overview->share_span, overview->span) == 0;
    for (size_t i = 0; i < overview->share_count && i < rows + 1; i++) {
        const struct share *share = &overview->shares[i];
        if (share->fraction < LEAST_SHARE)
            break;
        buffer_printf(out, "  %-11s ", thread_state_names[share->state]);
        put_bar(out, 0, share->fraction, BAR_WIDTH);
        buffer_printf(out, " %4s %8.8s  %s\n", human_percent(100 * share->fraction).text,
                      human_ms(share->ms).text, share->meaning);
        if (recent && share->fraction >= 0.1)
            put_causes(profile, share->state, out);
    }
}

static void put_calls(const struct profile *profile, size_t rows, struct buffer *out)
{
    size_t shown = 0;
    LIST_EACH(peer, &profile->peers) {
        if (strcmp(peer->direction, "out") != 0 || shown == rows)
            continue;
        if (shown++ == 0)
            buffer_printf(out, "\n%-*s %6s %8s %8s %8s\n", 2 + NAME_WIDTH, "Whom it calls", "calls",
                          "mean", "p99", "waited");
        buffer_puts(out, "  ");
        put_name(out, peer->name, NAME_WIDTH);
        buffer_printf(out, " %6.6s %8.8s %8.8s %8.8s", human_count(peer->count).text,
                      human_ms(peer->mean_ms).text, human_ms(peer->p99_ms).text,
                      human_ms(peer->waiting_ms).text);
        if (peer->open > 0 && !(peer->oldest_open_ms <= peer->p99_ms))
            buffer_printf(out, "  open %.8s", human_ms(peer->oldest_open_ms).text);
        end_line(out);
    }
}

static void put_gains(const struct overview *overview, size_t rows, struct buffer *out)
{
    if (!*overview->gain_title)
        return;
    buffer_printf(out, "\n%s, at best\n", overview->gain_title);
    for (size_t i = 0; i < overview->gain_count && i < MIN(rows, 3); i++) {
        const struct whatif_row *gain = overview->gains[i];
        buffer_puts(out, "  without ");
        put_padded(out, gain->without, ESCAPE_BACKSLASH, 11);
        buffer_printf(out, " %8.8s  %.8sx as fast\n", human_ms(gain->predicted_ms).text,
                      human_fixed(gain->speedup, gain->speedup < 10 ? 2 : 0).text);
    }
}

/* Its lines are not indented, so that they can be pasted. */
static void put_sizing(const struct profile *profile, struct buffer *out)
{
    size_t start = out->length;
    buffer_printf(out, "\nWhat to give %s, going by %.9s\n",
                  profile->kind == SUBJECT_JOB ? "each member" : "it",
                  human_ms(profile->figures.of[FIGURE_SIZING_OBSERVED_MS]).text);
    size_t title_end = out->length;
    put_advice(profile, out);
    if (out->length == title_end)
        out->length = start;
}

static void put_spread(const struct profile *profile, struct buffer *out)
{
    static const char *const spread_metrics[SERIES_COUNT] = {
        [SERIES_CPU] = "cpu_percent",
        [SERIES_LATENCY] = "latency",
        [SERIES_MEMORY] = "memory_mb",
    };
    if (profile->members.count < 2 || profile->quantiles.count == 0)
        return;
    buffer_printf(out, "\n%-18s %9s %9s %9s\n", "Over its members", "least", "median", "most");
    LIST_EACH(row, &profile->quantiles) {
        for (size_t i = 0; i < SERIES_COUNT; i++) {
            if (!spread_metrics[i] || strcmp(row->metric, spread_metrics[i]) != 0)
                continue;
            struct human (*human)(double) = all_series[i].human;
            buffer_printf(out, "  %-16s %9.9s %9.9s %9.9s\n", all_series[i].label,
                          human(row->min).text, human(row->p50).text, human(row->max).text);
        }
    }
}

static void put_containers(const struct inventory *inventory, size_t rows, struct buffer *out)
{
    size_t count = inventory->containers.count, shown = MIN(count, rows + 1);
    if (!inventory->made || count == 0)
        return;
    char title[64];
    snprintf(title, sizeof(title), shown < count ? "Containers, worst %zu of %zu" : "Containers",
             shown, count);
    buffer_printf(out, "\n%-*s %8s %5s %8s  diagnosis\n", 2 + NAME_WIDTH, title, "response", "cpu",
                  "memory");
    for (size_t i = 0; i < shown; i++) {
        const struct inventory_item *container = &inventory->containers.items[i];
        buffer_puts(out, "  ");
        put_name(out, container->name, NAME_WIDTH);
        buffer_printf(out, " %8.8s %5.5s %8.8s  ", human_ms(container->response_ms).text,
                      human_percent(container->cpu_percent).text,
                      human_mb(container->memory_mb).text);
        if (container->rule) {
            buffer_printf(out, "%4.4s ", human_fixed(container->severity, 2).text);
            size_t room = 19 - put_fitted(out, container->rule, ESCAPE_BACKSLASH, 19);
            if (container->root && room > 7) {
                buffer_puts(out, ": ");
                put_elided(out, container->root, room - 2);
            }
        } else {
            buffer_puts(out, isnan(container->severity) ? "-" : "ok");
        }
        end_line(out);
    }
}

static void put_findings(const struct profile *profile, const struct overview *overview,
                         size_t findings, struct buffer *out)
{
    size_t count = profile->findings.count, shown = MIN(count, findings);
    if (!profile->measured[TABLE_FINDINGS])
        return;
    buffer_puts(out, count ? "\nDiagnosis\n" : "\nDiagnosis: ");
    if (count == 0)
        put_wrapped(out, overview->verdict, strlen("Diagnosis: "), WIDTH);
    for (size_t i = 0; i < shown; i++) {
        const struct finding_row *finding = &profile->findings.items[i];
        char text[sizeof(finding->rule) + sizeof(finding->message) + 2];
        snprintf(text, sizeof(text), "%s: %s", finding->rule, finding->message);
        buffer_printf(out, "  %4.4s ", human_fixed(finding->severity, 2).text);
        put_wrapped(out, text, 7, WIDTH);
    }
    if (count > shown) {
        buffer_printf(out, "  %4.4s ",
                      human_fixed(profile->findings.items[shown].severity, 2).text);
        put_fitted(out, profile->findings.items[shown].rule, ESCAPE_BACKSLASH, 30);
        if (count > shown + 1)
            buffer_printf(out, " and %zu more", count - shown - 1);
        buffer_puts(out, ": see diagnosis\n");
    }
}

static void put_screen(const struct profile *profile, const struct inventory *inventory,
                       const struct overview *overview, const struct detail *detail,
                       struct buffer *out)
{
    size_t rows = detail->rows;
    put_title(profile, overview, out);
    put_findings(profile, overview, detail->findings, out);
    put_headlines(&profile->history, overview, detail->queue || !overview->share_count, out);
    put_shares(profile, overview, rows, out);
    if (profile->kind != SUBJECT_NODE && !overview->finished)
        put_calls(profile, rows, out);
    put_gains(overview, rows, out);
    if (detail->sizing)
        put_sizing(profile, out);
    put_spread(profile, out);
    put_containers(inventory, rows, out);
    if (overview->missing[0]) {
        buffer_puts(out, "\nNot measured: ");
        put_wrapped(out, overview->missing, strlen("Not measured: "), WIDTH);
    }
}

void draw_summary(const struct profile *profile, const struct inventory *inventory,
                  struct buffer *out)
{
    struct overview overview;
    overview_make(profile, inventory, &overview);
    size_t start = out->length;
    for (size_t level = 0, lines = SIZE_MAX; level < COUNT_OF(details) && lines > HEIGHT; level++) {
        out->length = start;
        put_screen(profile, inventory, &overview, &details[level], out);
        lines = 0;
        for (size_t i = start; i < out->length; i++)
            lines += out->data[i] == '\n';
    }
}
