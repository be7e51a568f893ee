/* report.html: one page that needs no script and fetches nothing. */
#include "fs/files/advice.h"
#include "fs/files/call_map.h"
#include "fs/files/event_marks.h"
#include "fs/files/formats.h"
#include "fs/files/plots.h"

#include <string.h>
#include <sys/param.h>

#define HOUR_SECONDS 3600
#define ROWS_SHOWN 25
#define MESSAGES_SHOWN 3
#define WAITERS_SHOWN 5
#define WORST_SEARCHED 1000

static const char head[] =
    "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" "
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
    "<style>\n"
    ":root{color-scheme:light dark;--page:#f5f6f8;--card:#fff;--ink:#1b2330;--dim:#5d6878;"
    "--rule:#e0e4ea;--plot:#2b6cb8;--good:#2e9464;--warn:#d99114;--bad:#d1403f;"
    "--tone:var(--dim)}\n"
    "@media(prefers-color-scheme:dark){:root{--page:#12161c;--card:#1b212a;--ink:#e3e8ef;"
    "--dim:#97a3b4;--rule:#303947;--plot:#6aa7ee}}\n"
    "body{font:15px/1.45 system-ui,sans-serif;max-width:1120px;margin:0 auto;padding:24px 16px;"
    "background:var(--page);color:var(--ink);overflow-wrap:anywhere}\n"
    "h1{font-size:28px;margin:0}h2{font-size:16px;margin:0 0 10px}p{margin:0}\n"
    "small,header p,footer,th{color:var(--dim);font-weight:400}h2 small{font-size:14px}\n"
    "footer{margin-top:16px;font-size:13px}\n"
    "section,.tiles div{background:var(--card);border:1px solid var(--rule);border-radius:8px;"
    "padding:14px 16px}section{margin-top:12px;overflow-x:auto}\n"
    ".tiles,.plots{display:grid;gap:12px}\n"
    ".tiles{margin-top:12px;grid-template-columns:repeat(auto-fit,minmax(138px,1fr))}\n"
    ".tiles b{display:block;font-size:23px;font-weight:600;white-space:nowrap}.tiles "
    "div{padding:10px 12px}\n"
    ".plots{grid-template-columns:repeat(auto-fill,minmax(min(300px,100%),1fr))}\n"
    ".good{--tone:var(--good)}.warn{--tone:var(--warn)}.bad{--tone:var(--bad)}\n"
    ".finding{border-left:5px solid var(--tone);padding:2px 12px;margin-top:8px}\n"
    "h2+.finding{font-size:17px}.span{margin:14px 0 -6px;color:var(--dim)}\n"
    "td .warn,td .bad{border-left:4px solid var(--tone);padding-left:6px;font-weight:600}\n"
    "table{border-collapse:collapse;font-size:14px;font-variant-numeric:tabular-nums}\n"
    "td,th{padding:3px 24px 3px 0;text-align:left;white-space:nowrap}\n"
    "td:last-child{padding-right:0}th:last-child{padding-right:0}tr+tr td{border-top:1px solid "
    "var(--rule)}\n"
    ".number{text-align:right}pre{margin:10px 0 0;font-size:14px}\n"
    "i{display:inline-block;width:11px;height:11px;margin-right:8px;border-radius:2px;"
    "background:var(--state)}\n"
    "svg{display:block;width:100%}text{font-size:12px;fill:var(--dim)}\n"
    ".title{font-size:13px;font-weight:600;fill:var(--ink)}.grid{stroke:var(--rule)}\n"
    ".line{fill:none;stroke:var(--plot);stroke-width:1.5;stroke-linejoin:round;"
    "stroke-linecap:round}\n"
    ".area{fill:var(--plot);opacity:.14}.bar{fill:var(--plot)}\n"
    ".mark{stroke:var(--dim);stroke-dasharray:3 3}.wide{min-width:700px}\n"
    "path.limit{stroke:var(--bad);stroke-width:1.5;stroke-dasharray:6 "
    "3}text.limit{fill:var(--bad)}\n"
    ".kill{stroke:var(--bad);fill:var(--bad)}.layer{fill:var(--state)}\n"
    ".change{--tone:#8d5bc7}.plain{--tone:var(--dim)}.shade{fill:var(--tone);opacity:.09}\n"
    ".event circle{fill:var(--tone)}.event path{stroke:var(--tone);stroke-dasharray:2 2}\n"
    ".events td i{--state:var(--tone);border:0;padding:0;border-radius:6px}\n"
    ".events td{vertical-align:top}\n"
    ".events td:last-child{white-space:normal;min-width:240px}\n"
    ".key{padding-left:18%}.key small{white-space:nowrap;margin-right:6px}.key "
    "i{margin-right:4px}\n"
    ".box rect{fill:var(--card);stroke:var(--tone)}.outside rect{stroke-dasharray:4 3}\n"
    ".box.warn rect,.box.bad rect{fill:var(--tone);fill-opacity:.2;stroke-width:2.5}\n"
    "g.box.waiting rect{fill-opacity:0;stroke-width:1}\n"
    ".row{display:flex;flex-wrap:wrap;gap:0 12px}.row section{flex:1 1 auto;min-width:0}\n"
    ".call{fill:none;stroke:var(--tone);stroke-width:1.3}.call.bad{stroke-width:2.5}\n"
    ".tip{fill:var(--tone);stroke:none}.more{font-size:11px}\n"
    ".time{text-anchor:middle;fill:var(--ink);stroke:var(--card);stroke-width:5;"
    "stroke-linejoin:round;paint-order:stroke}\n"
    ".shares{height:30px;width:0;min-width:100%;border-radius:5px;margin-bottom:10px}.shares "
    "rect{fill:var(--state)}\n"
    ".running{--state:#2e9464}.queue_self{--state:#e9c13b}.queue_other{--state:#e8862a}\n"
    ".throttled{--state:#d1403f}.disk{--state:#3572c6}.network{--state:#35b3c9}\n"
    ".memory{--state:#8d5bc7}.lock{--state:#d96aa7}.pipe{--state:#9a7350}\n"
    ".child{--state:#8794ab}.sleep{--state:#b9c1cc}.polling{--state:#a3c4c0}\n"
    ".other{--state:#666c75}\n"
    "</style>\n";

static void put_name(const struct profile *profile, struct buffer *out)
{
    put_html(out, profile->texts[TEXT_NAME] ? profile->texts[TEXT_NAME] : "profile", 0);
}

static void put_header(const struct profile *profile, const struct overview *overview,
                       struct buffer *out)
{
    buffer_puts(out, head);
    buffer_puts(out, "<title>");
    put_name(profile, out);
    buffer_puts(out, " - profilefs</title>\n</head>\n<body>\n<header><h1>");
    put_name(profile, out);
    buffer_puts(out, "</h1><p>");
    put_html(out, overview->description, ESCAPE_BACKSLASH);
    buffer_puts(out, ", as of ");
    put_number(out,
               profile_is_past(profile) ? profile->figures.of[FIGURE_TIME]
                                        : unix_seconds_at(boot_ns()),
               POINT_IN_TIME);
    buffer_puts(out, "</p></header>\n");
}

static void put_tiles(const struct overview *overview, struct buffer *out)
{
    if (overview->headline_count == 0)
        return;
    buffer_printf(out, "<p class=\"span\">%s</p>\n<div class=\"tiles\">\n", overview->span);
    for (size_t i = 0; i < overview->headline_count; i++) {
        const struct headline *headline = &overview->headlines[i];
        buffer_printf(out, "<div><small>%s</small><b>%s</b><small>", headline->label,
                      headline->value.text);
        for (const char *at = headline->note; *at; at++) {
            if (*at == ',')
                buffer_puts(out, "<br>");
            else
                buffer_append(out, at, 1);
        }
        buffer_puts(out, "</small></div>\n");
    }
    buffer_puts(out, "</div>\n");
}

static void open_section(struct buffer *out, const char *title, const char *note)
{
    buffer_printf(out, "<section>\n<h2>%s <small>%s</small></h2>\n", title, note);
}

/* `whose` is a container's name, or NULL for the subject itself. */
static void open_finding(const char *whose, double severity, const char *rule, const char *message,
                         struct buffer *out)
{
    buffer_printf(out, "<p class=\"finding %s\"><b>", tone_names[tone_of_finding(severity)]);
    if (whose) {
        put_html(out, whose, 0);
        buffer_puts(out, ": ");
    }
    put_html(out, rule, ESCAPE_BACKSLASH);
    buffer_printf(out, "</b> <small>severity %s</small><br>", human_fixed(severity, 2).text);
    put_html(out, message, 0);
}

static bool is_troubled(const struct inventory *inventory, const char *name)
{
    for (size_t i = 0; i < inventory->troubled; i++) {
        if (strcmp(inventory->containers.items[i].name, name) == 0)
            return !inventory->containers.items[i].root;
    }
    return false;
}

static void put_waiters(const struct inventory *inventory, const char *root, struct buffer *out)
{
    size_t count = 0;
    LIST_EACH(container, &inventory->containers) {
        if (!container->root || strcmp(container->root, root) != 0 || count++ >= WAITERS_SHOWN)
            continue;
        buffer_puts(out, count == 1 ? "<br><small>It holds up " : ", ");
        put_html(out, container->name, 0);
    }
    if (count > WAITERS_SHOWN)
        buffer_printf(out, " and %zu more", count - WAITERS_SHOWN);
    buffer_puts(out, count ? "</small>" : "");
}

/* Those that wait for another of them would only repeat its finding. */
static void put_worst(const struct inventory *inventory, struct buffer *out)
{
    size_t shown = 0, count = inventory->made ? MIN(inventory->troubled, WORST_SEARCHED) : 0;
    for (size_t i = 0; i < count && shown < MESSAGES_SHOWN; i++) {
        const struct inventory_item *container = &inventory->containers.items[i];
        if (container->root && is_troubled(inventory, container->root))
            continue;
        open_finding(container->name, container->severity, container->rule, container->message,
                     out);
        put_waiters(inventory, container->name, out);
        buffer_puts(out, "</p>\n");
        shown++;
    }
}

static void put_findings(const struct profile *profile, const struct inventory *inventory,
                         const struct overview *overview, struct buffer *out)
{
    if (!profile->measured[TABLE_FINDINGS])
        return;
    open_section(out, "Diagnosis", "");
    LIST_EACH(finding, &profile->findings) {
        open_finding(NULL, finding->severity, finding->rule, finding->message, out);
        buffer_puts(out, "</p>\n");
    }
    if (profile->findings.count == 0) {
        buffer_printf(out, "<p class=\"finding %s\">", tone_names[overview->tone]);
        put_html(out, overview->verdict, ESCAPE_BACKSLASH);
        buffer_puts(out, "</p>\n");
    }
    put_worst(inventory, out);
    buffer_puts(out, "</section>\n");
}

static void put_more(size_t count, struct buffer *out)
{
    if (count > ROWS_SHOWN)
        buffer_printf(out, "<p><small>and %zu more</small></p>\n", count - ROWS_SHOWN);
}

static void put_cell(struct human value, struct buffer *out)
{
    buffer_printf(out, "<td class=\"number\">%s</td>", value.text);
}

static void put_map(const struct inventory *inventory, struct buffer *out)
{
    size_t start = out->length;
    open_section(out, "Who calls whom", "recently, with the mean time to an answer");
    if (inventory->made && plot_calls(inventory, out))
        buffer_puts(out, "</section>\n");
    else
        out->length = start;
}

static void put_containers(const struct inventory *inventory, struct buffer *out)
{
    if (!inventory->made || inventory->containers.count == 0)
        return;
    char note[96];
    snprintf(note, sizeof(note), "worst first; %zu of %zu with findings", inventory->troubled,
             inventory->containers.count);
    open_section(out, "Containers", note);
    buffer_puts(out,
                "<table>\n<tr><th>diagnosis</th><th>name</th><th class=\"number\">response</th>"
                "<th class=\"number\">requests</th><th class=\"number\">cpu</th>"
                "<th class=\"number\">memory</th></tr>\n");
    for (size_t i = 0; i < inventory->containers.count && i < ROWS_SHOWN; i++) {
        const struct inventory_item *container = &inventory->containers.items[i];
        buffer_puts(out, "<tr><td>");
        if (container->rule) {
            buffer_printf(out, "<span class=\"%s\">%s ",
                          tone_names[tone_of_finding(container->severity)],
                          human_fixed(container->severity, 2).text);
            put_html(out, container->rule, ESCAPE_BACKSLASH);
            buffer_puts(out, container->root ? "</span> <small>root: " : "</span><small>");
            put_html(out, container->root ?: "", 0);
            buffer_puts(out, "</small>");
        } else {
            buffer_puts(out, isnan(container->severity) ? "-" : "ok");
        }
        buffer_puts(out, "</td><td>");
        put_html(out, container->name, 0);
        buffer_puts(out, "</td>");
        put_cell(human_ms(container->response_ms), out);
        put_cell(human_per_s(container->requests_per_s), out);
        put_cell(human_percent(container->cpu_percent), out);
        put_cell(human_mb(container->memory_mb), out);
        buffer_puts(out, "</tr>\n");
    }
    buffer_puts(out, "</table>\n");
    put_more(inventory->containers.count, out);
    buffer_puts(out, "</section>\n");
}

static void put_gains(const struct overview *overview, struct buffer *out)
{
    if (!*overview->gain_title)
        return;
    open_section(out, overview->gain_title, "at best");
    buffer_puts(out, "<table>\n");
    for (size_t i = 0; i < overview->gain_count; i++) {
        const struct whatif_row *gain = overview->gains[i];
        buffer_puts(out, "<tr><td>without ");
        put_html(out, gain->without, ESCAPE_BACKSLASH);
        buffer_puts(out, "</td>");
        put_cell(human_ms(gain->predicted_ms), out);
        buffer_printf(out, "<td class=\"number\">%sx as fast</td></tr>\n",
                      human_fixed(gain->speedup, gain->speedup < 10 ? 2 : 0).text);
    }
    buffer_puts(out, "</table>\n</section>\n");
}

static void put_setting(const char *name, double advised, double current, bool bytes,
                        struct buffer *out)
{
    buffer_printf(out, "<tr><td>%s</td>", name);
    const double values[] = {advised, current};
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        if (isinf(values[i]))
            put_cell((struct human){"none"}, out);
        else
            put_cell(bytes ? human_bytes(values[i]) : human_fixed(values[i], 2), out);
    }
    buffer_puts(out, "</tr>\n");
}

static void put_sizing(const struct profile *profile, struct buffer *out)
{
    const double *figures = profile->figures.of;
    CLEANUP(buffer_free) struct buffer lines = {0};
    put_advice(profile, &lines);
    if (lines.length == 0)
        return;
    char note[64];
    snprintf(note, sizeof(note), "going by %s", human_ms(figures[FIGURE_SIZING_OBSERVED_MS]).text);
    open_section(out, profile->kind == SUBJECT_JOB ? "What to give each member" : "What to give it",
                 note);
    buffer_puts(out, "<table>\n<tr><th></th><th class=\"number\">advised</th>"
                     "<th class=\"number\">now</th></tr>\n");
    put_setting("CPU request", figures[FIGURE_ADVISED_CPU_REQUEST],
                figures[FIGURE_CURRENT_CPU_REQUEST], false, out);
    put_setting("CPU limit", figures[FIGURE_ADVISED_CPU_LIMIT], figures[FIGURE_CURRENT_CPU_LIMIT],
                false, out);
    put_setting("memory request", figures[FIGURE_ADVISED_MEMORY_REQUEST],
                figures[FIGURE_CURRENT_MEMORY_REQUEST], true, out);
    put_setting("memory limit", figures[FIGURE_ADVISED_MEMORY_LIMIT],
                figures[FIGURE_CURRENT_MEMORY_LIMIT], true, out);
    buffer_printf(out, "</table>\n<pre>%s</pre>\n</section>\n", lines.data);
}

static void put_spread(const struct profile *profile, struct buffer *out)
{
    if (profile->members.count < 2 || profile->quantiles.count == 0)
        return;
    open_section(out, "Over its members", "quantiles");
    buffer_puts(out, "<table>\n<tr><th></th><th class=\"number\">least</th>"
                     "<th class=\"number\">median</th><th class=\"number\">p90</th>"
                     "<th class=\"number\">most</th></tr>\n");
    LIST_EACH(row, &profile->quantiles) {
        const struct unit *unit = unit_of_column(row->metric);
        const double values[] = {row->min, row->p50, row->p90, row->max};
        char label[sizeof(row->metric)];
        text_copy(label, strlen(row->metric) + 1 - (unit ? unit->dropped : 0), row->metric);
        buffer_puts(out, "<tr><td>");
        put_html(out, label, ESCAPE_BACKSLASH);
        buffer_puts(out, "</td>");
        for (size_t i = 0; i < COUNT_OF(values); i++)
            put_cell((unit ? unit->human : human_count)(values[i]), out);
        buffer_puts(out, "</tr>\n");
    }
    buffer_puts(out, "</table>\n</section>\n");
}

static void put_shares(const struct overview *overview, struct buffer *out)
{
    if (overview->share_count == 0) {
        if (*overview->idleness)
            buffer_printf(out, "<section><p>%s.</p></section>\n", overview->idleness);
        return;
    }
    open_section(out, overview->share_title, overview->share_span);
    plot_shares(overview, out);
    buffer_puts(out, "<table>\n");
    for (size_t i = 0; i < overview->share_count; i++) {
        const struct share *share = &overview->shares[i];
        const char *state = thread_state_names[share->state];
        if (share->fraction < 0.001)
            break;
        buffer_printf(out,
                      "<tr><td><i class=\"%s\"></i>%s</td><td class=\"number\">%s</td>"
                      "<td class=\"number\">%s</td><td><small>%s</small></td></tr>\n",
                      state, state, human_percent(100 * share->fraction).text,
                      human_ms(share->ms).text, share->meaning);
    }
    buffer_puts(out, "</table>\n</section>\n");
}

static void put_history_from(const struct profile *profile, const struct overview *overview,
                             size_t first, struct buffer *out)
{
    const history_rows *history = &profile->history;
    if (history->count < first + 2)
        return;
    char note[64];
    snprintf(note, sizeof(note), "of %s, by its peaks, in UTC", history_span(history, first).text);
    open_section(out, "History", note);
    buffer_puts(out, "<div class=\"plots\">\n");
    plot_history(profile, overview, first, out);
    buffer_puts(out, "</div>\n</section>\n");
}

/* The last hour would be a sliver of a week, so it has plots of its own. */
static void put_history(const struct profile *profile, const struct overview *overview,
                        struct buffer *out)
{
    const history_rows *history = &profile->history;
    size_t first = 0;
    while (first + 1 < history->count &&
           history->items[first].time < history->items[history->count - 1].time - HOUR_SECONDS)
        first++;
    put_history_from(profile, overview, first, out);
    if (first > 0)
        put_history_from(profile, overview, 0, out);
}

/* It is also the key to their marks. */
static void put_events(const event_rows *events, struct buffer *out)
{
    if (events->count == 0)
        return;
    open_section(out, "Events", "latest first; dots on the plots, which a finding shades");
    buffer_puts(out, "<table class=\"events\">\n<tr><th>time</th><th>event</th><th>name</th>"
                     "<th>message</th></tr>\n");
    for (size_t i = 1; i <= events->count && i <= ROWS_SHOWN; i++) {
        const struct event_row *event = &events->items[events->count - i];
        buffer_puts(out, "<tr><td>");
        put_number(out, event->time, POINT_IN_TIME);
        buffer_printf(out, "</td><td><i class=\"%s\"></i>%s</td><td>", event_style(event),
                      event->event);
        put_html(out, event->name, 0);
        buffer_puts(out, "</td><td>");
        put_html(out, event->message, 0);
        buffer_puts(out, "</td></tr>\n");
    }
    buffer_puts(out, "</table>\n");
    buffer_puts(out, events->count > ROWS_SHOWN ? "<p><small>and earlier ones</small></p>\n" : "");
    buffer_puts(out, "</section>\n");
}

static void put_waits(const struct histogram *waits, struct buffer *out)
{
    uint64_t count = histogram_count(waits);
    if (count == 0)
        return;
    char note[64];
    snprintf(note, sizeof(note), "all %s since it was first seen, by length",
             human_count((double)count).text);
    open_section(out, "Waits for a CPU", note);
    plot_waits(waits, out);
    buffer_puts(out, "</section>\n");
}

/* A file, if this kind of profile has it and it has rows. */
static void put_file(const struct profile *profile, const char *name, const char *title,
                     struct buffer *out)
{
    const struct file *file = files_find(directory_of(profile->kind), name);
    if (!file || !file_is_measured(file, profile))
        return;

    CLEANUP(buffer_free) struct buffer table = {0};
    /* A row's name comes first, where a narrow screen still has it. */
    struct file reordered = *file;
    struct file_columns columns;
    CLEANUP(buffer_free) struct buffer show = {0};
    file_columns(file, &columns);
    for (const struct column *column = columns.items; column->name; column++) {
        if (!column[1].name && strcmp(column->name, "name") == 0)
            reordered.show = show.data;
        else
            buffer_printf(&show, "%s,%s", show.length ? "" : "name", column->name);
    }

    struct writer writer;
    writer_begin(&writer, &reordered, SYNTAX_HTML, &table);
    writer.most_items = ROWS_SHOWN;
    emit_values(file, profile, &writer);
    writer_end(&writer);
    out->failed |= table.failed;
    if (writer.items == 0)
        return;

    open_section(out, title, name);
    buffer_append(out, table.data, table.length);
    put_more(writer.items, out);
    buffer_puts(out, "</section>\n");
}

void draw_report(const struct profile *profile, const struct inventory *inventory,
                 struct buffer *out)
{
    struct overview overview;
    overview_make(profile, inventory, &overview);

    put_header(profile, &overview, out);
    put_findings(profile, inventory, &overview, out);
    put_map(inventory, out);
    put_tiles(&overview, out);
    buffer_puts(out, "<div class=\"row\">\n");
    put_containers(inventory, out);
    put_shares(&overview, out);
    put_gains(&overview, out);
    /* A finished run's recent figures are of its last moments alone, and a node has the map. */
    if (!overview.finished && profile->kind != SUBJECT_NODE)
        put_file(profile, "peers", "Whom it serves (in) and calls (out), recently", out);
    buffer_puts(out, "</div>\n");
    buffer_puts(out, "<div class=\"row\">\n");
    put_sizing(profile, out);
    if (profile->whatif_cpus.count > 0 && profile->whatif_cpus.items[0].throttled_percent > 0)
        put_file(profile, "whatif_cpus", "Under other CPU limits", out);
    buffer_puts(out, "</div>\n");
    put_history(profile, &overview, out);
    put_events(&profile->events, out);
    buffer_puts(out, "<div class=\"row\">\n");
    put_file(profile, "oom_history", "Killed for lack of memory", out);
    if (!overview.finished) {
        put_file(profile, "disks", "Its disks, recently", out);
        put_file(profile, "disk_neighbors", "Whose I/O it waited behind, recently", out);
        put_file(profile, "neighbors", "Who held the CPU while it waited, recently", out);
    }
    buffer_puts(out, "</div>\n");
    put_waits(&profile->total_waits, out);
    if (overview.finished || profile->figures.of[FIGURE_BATCH] > 0 || profile->kind == SUBJECT_JOB)
        put_file(profile, "stragglers", "Unusually slow processes", out);
    put_file(profile, "members", "Members", out);
    put_spread(profile, out);
    put_file(profile, "top", "Processes", out);
    put_file(profile, "counters", "What the application reported", out);

    buffer_puts(out, "<footer>");
    if (overview.missing[0])
        buffer_printf(out, "<p>Not measured: %s.</p>", overview.missing);
    buffer_puts(out, "profilefs " PROFILEFS_VERSION "</footer>\n</body>\n</html>\n");
}
