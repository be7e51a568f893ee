/* report.html: one page that needs no script and fetches nothing. */
#include "fs/files/formats.h"
#include "fs/files/plots.h"

#define HOUR_SECONDS 3600
#define ROWS_SHOWN 25

static const char head[] =
    "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" "
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
    "<style>\n"
    ":root{color-scheme:light dark;--page:#f5f6f8;--card:#fff;--ink:#1b2330;--dim:#5d6878;"
    "--rule:#e0e4ea;--plot:#2b6cb8;--good:#2e9464;--warn:#d99114;--bad:#d1403f}\n"
    "@media(prefers-color-scheme:dark){:root{--page:#12161c;--card:#1b212a;--ink:#e3e8ef;"
    "--dim:#97a3b4;--rule:#303947;--plot:#6aa7ee}}\n"
    "body{font:15px/1.45 system-ui,sans-serif;max-width:1040px;margin:0 auto;padding:24px 16px;"
    "background:var(--page);color:var(--ink);overflow-wrap:anywhere}\n"
    "h1{font-size:28px;margin:0}h2{font-size:16px;margin:0 0 10px}p{margin:0}\n"
    "small,header p,footer,th{color:var(--dim);font-weight:400}h2 small{font-size:14px}\n"
    "footer{margin-top:16px;font-size:13px}\n"
    "section,.tiles div{background:var(--card);border:1px solid var(--rule);border-radius:8px;"
    "padding:14px 16px}section{margin-top:12px;overflow-x:auto}\n"
    ".tiles,.plots{display:grid;gap:12px}\n"
    ".tiles{margin-top:16px;grid-template-columns:repeat(auto-fit,minmax(150px,1fr))}\n"
    ".tiles b{display:block;font-size:26px;font-weight:600}\n"
    ".plots{grid-template-columns:repeat(auto-fit,minmax(min(400px,100%),1fr))}\n"
    ".finding{border-left:4px solid var(--warn);padding:2px 12px;margin-top:8px}\n"
    ".finding.bad{border-color:var(--bad)}.finding.good{border-color:var(--good)}\n"
    "table{border-collapse:collapse;font-size:14px;font-variant-numeric:tabular-nums}\n"
    "td,th{padding:3px 24px 3px 0;text-align:left;white-space:nowrap}\n"
    "td:last-child{white-space:normal}tr+tr td{border-top:1px solid var(--rule)}\n"
    ".number{text-align:right}\n"
    "i{display:inline-block;width:11px;height:11px;margin-right:8px;border-radius:2px;"
    "background:var(--state)}\n"
    "svg{display:block;width:100%}text{font-size:12px;fill:var(--dim)}\n"
    ".title{font-size:13px;font-weight:600;fill:var(--ink)}.grid{stroke:var(--rule)}\n"
    ".line{fill:none;stroke:var(--plot);stroke-width:1.5;stroke-linejoin:round;"
    "stroke-linecap:round}\n"
    ".area{fill:var(--plot);opacity:.14}.bar{fill:var(--plot)}\n"
    ".mark{stroke:var(--dim);stroke-dasharray:3 3}\n"
    ".shares{height:30px;border-radius:5px;margin-bottom:10px}.shares rect{fill:var(--state)}\n"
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
    buffer_puts(out, "</p></header>\n<div class=\"tiles\">\n");
    for (size_t i = 0; i < overview->headline_count; i++) {
        const struct headline *headline = &overview->headlines[i];
        buffer_printf(out, "<div><small>%s</small><b>%s</b><small>%s</small></div>\n",
                      headline->label, headline->value.text, headline->note);
    }
    buffer_puts(out, "</div>\n");
}

static void open_section(struct buffer *out, const char *title, const char *note)
{
    buffer_printf(out, "<section>\n<h2>%s <small>%s</small></h2>\n", title, note);
}

static void put_findings(const struct profile *profile, struct buffer *out)
{
    if (!profile->measured[TABLE_FINDINGS])
        return;
    open_section(out, "Diagnosis", "");
    LIST_EACH(finding, &profile->findings) {
        buffer_printf(out, "<p class=\"finding%s\"><b>", finding->severity >= 0.5 ? " bad" : "");
        put_html(out, finding->rule, ESCAPE_BACKSLASH);
        buffer_printf(out, "</b> <small>severity %s</small><br>",
                      human_fixed(finding->severity, 2).text);
        put_html(out, finding->message, 0);
        buffer_puts(out, "</p>\n");
    }
    if (profile->findings.count == 0)
        buffer_puts(out, "<p class=\"finding good\"><b>ok</b><br>" NOTHING_WRONG "</p>\n");
    buffer_puts(out, "</section>\n");
}

static void put_shares(const struct overview *overview, struct buffer *out)
{
    if (overview->share_count == 0)
        return;
    open_section(out, overview->share_title, overview->share_span);
    plot_shares(overview, out);
    buffer_puts(out, "<table>\n");
    for (size_t i = 0; i < overview->share_count; i++) {
        const struct share *share = &overview->shares[i];
        const char *state = thread_state_names[share->state];
        buffer_printf(out,
                      "<tr><td><i class=\"%s\"></i>%s</td><td class=\"number\">%s</td>"
                      "<td class=\"number\">%s</td><td><small>%s</small></td></tr>\n",
                      state, state, human_percent(100 * share->fraction).text,
                      human_ms(share->ms).text, share->meaning);
    }
    buffer_puts(out, "</table>\n</section>\n");
}

static void put_history_from(const history_rows *history, size_t first, struct buffer *out)
{
    if (history->count < first + 2)
        return;
    char note[64];
    double seconds = history->items[history->count - 1].time - history->items[first].time;
    snprintf(note, sizeof(note), "%s of peaks, in UTC", human_ms(1e3 * seconds).text);
    open_section(out, "History", note);
    buffer_puts(out, "<div class=\"plots\">\n");
    for (size_t i = 0; i < SERIES_COUNT; i++)
        plot_history(history, first, &all_series[i], out);
    buffer_puts(out, "</div>\n</section>\n");
}

/* The last hour would be a sliver of a week, so it has plots of its own. */
static void put_history(const history_rows *history, struct buffer *out)
{
    size_t first = 0;
    while (first + 1 < history->count &&
           history->items[first].time < history->items[history->count - 1].time - HOUR_SECONDS)
        first++;
    put_history_from(history, first, out);
    if (first > 0)
        put_history_from(history, 0, out);
}

static void put_waits(const struct histogram *waits, struct buffer *out)
{
    uint64_t count = histogram_count(waits);
    if (count == 0)
        return;
    char note[64];
    snprintf(note, sizeof(note), "all %s, by length", human_count((double)count).text);
    open_section(out, "Waits for a CPU", note);
    plot_waits(waits, out);
    buffer_puts(out, "</section>\n");
}

/* A file as it is, if this kind of profile has it and it has rows. */
static void put_file(const struct profile *profile, const char *name, const char *title,
                     struct buffer *out)
{
    const struct file *file = files_find(directory_of(profile->kind), name);
    if (!file || !file_is_measured(file, profile))
        return;

    CLEANUP(buffer_free) struct buffer table = {0};
    struct writer writer;
    writer_begin(&writer, file, SYNTAX_HTML, &table);
    writer.most_items = ROWS_SHOWN;
    emit_values(file, profile, &writer);
    writer_end(&writer);
    out->failed |= table.failed;
    if (writer.items == 0)
        return;

    open_section(out, title, name);
    buffer_append(out, table.data, table.length);
    if (writer.items > ROWS_SHOWN)
        buffer_printf(out, "<p><small>and %zu more</small></p>\n", writer.items - ROWS_SHOWN);
    buffer_puts(out, "</section>\n");
}

void draw_report(const struct profile *profile, struct buffer *out)
{
    struct overview overview;
    overview_make(profile, &overview);

    put_header(profile, &overview, out);
    put_findings(profile, out);
    put_shares(&overview, out);
    put_history(&profile->history, out);
    put_waits(&profile->total_waits, out);
    put_file(profile, "neighbors", "Who held the CPU while it waited", out);
    if (overview.replayed)
        put_file(profile, "whatif", "Its run, replayed without each cause", out);
    if (overview.replayed || profile->kind == SUBJECT_JOB)
        put_file(profile, "stragglers", "Unusually slow processes", out);
    put_file(profile, "members", "Members", out);
    put_file(profile, "quantiles", "Spread over the members", out);
    put_file(profile, "top", "Processes", out);
    put_file(profile, "counters", "What the application reported", out);

    buffer_puts(out, "<footer>");
    if (overview.missing[0])
        buffer_printf(out, "<p>Not measured: %s.</p>", overview.missing);
    buffer_puts(out, "profilefs " PROFILEFS_VERSION ", ");
    put_number(out, unix_seconds_at(boot_ns()), POINT_IN_TIME);
    buffer_puts(out, "</footer>\n</body>\n</html>\n");
}
