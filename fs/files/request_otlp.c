/* A trace as an OTLP/JSON export request: IDs in hex, 64-bit numbers as strings, enums as numbers.
 */
#include <inttypes.h>
#include <string.h>

#include "fs/files/request_views.h"
#include "fs/files/text.h"

#define SPAN_KIND_INTERNAL 1

static void put_text_attribute(struct buffer *out, const char *key, const char *value)
{
    buffer_printf(out, "{\"key\":\"%s\",\"value\":{\"stringValue\":", key);
    put_json_string(out, value, 0);
    buffer_puts(out, "}}");
}

static void put_ms_attribute(struct buffer *out, const char *name, double ms)
{
    buffer_printf(out, ",{\"key\":\"profilefs.%s_ms\",\"value\":{\"doubleValue\":", name);
    put_number(out, ms, 3);
    buffer_puts(out, "}}");
}

static void put_span(struct buffer *out, const struct span_row *row)
{
    const struct span *span = &row->span;
    buffer_printf(out, "{\"traceId\":\"%s\",\"spanId\":\"%s\",", span->trace,
                  span_id_text(span->id).text);
    if (span->parent)
        buffer_printf(out, "\"parentSpanId\":\"%s\",", span_id_text(span->parent).text);
    buffer_printf(out, "\"flags\":%u,\"name\":", span->flags);
    put_json_string(out, span->name, 0);
    buffer_printf(out,
                  ",\"kind\":%d,\"startTimeUnixNano\":\"%" PRIu64
                  "\",\"endTimeUnixNano\":\"%" PRIu64 "\",\"attributes\":[",
                  SPAN_KIND_INTERNAL, span->start_ns, span_end_ns(span));
    put_text_attribute(out, "profilefs.state", span->open ? "open" : "ended");
    for (unsigned state = 0; state < STATE_COUNT; state++) {
        if (span->measured & 1U << state)
            put_ms_attribute(out, thread_state_names[state], span_states_ms(span, 1U << state));
    }
    put_ms_attribute(out, "critical", (double)row->critical_ns / 1e6);
    if (row->shift_ns)
        put_ms_attribute(out, "shift", (double)row->shift_ns / 1e6);
    buffer_puts(out, "]}");
}

/* A container is a service; outside containers, the node is. */
static void open_resource(struct buffer *out, const struct span *span)
{
    buffer_puts(out, "{\"resource\":{\"attributes\":[");
    put_text_attribute(out, "service.name", *span->container ? span->container : span->node);
    buffer_puts(out, ",");
    put_text_attribute(out, "host.name", span->node);
    if (*span->container) {
        buffer_puts(out, ",");
        put_text_attribute(out, "container.name", span->container);
    }
    buffer_puts(
        out,
        "]},\"scopeSpans\":[{\"scope\":{\"name\":\"profilefs\",\"version\":\"" PROFILEFS_VERSION
        "\"},\"spans\":[\n");
}

static int compare_resources(const struct span *a, const struct span *b)
{
    int order = strcmp(a->node, b->node);
    return order ? order : strcmp(a->container, b->container);
}

static int compare_by_resource(const void *left, const void *right, void *items)
{
    size_t a = *(const size_t *)left, b = *(const size_t *)right;
    const struct span_row *rows = items;
    int order = compare_resources(&rows[a].span, &rows[b].span);
    return order ? order : (a > b) - (a < b);
}

int draw_otlp(const span_rows *rows, struct buffer *out)
{
    CLEANUP(free_pointer) size_t *order = calloc(rows->count + 1, sizeof(*order));
    if (!order)
        return -ENOMEM;
    for (size_t i = 0; i < rows->count; i++)
        order[i] = i;
    qsort_r(order, rows->count, sizeof(*order), compare_by_resource, rows->items);

    buffer_puts(out, "{\"resourceSpans\":[\n");
    for (size_t i = 0; i < rows->count; i++) {
        const struct span_row *row = &rows->items[order[i]];
        bool joins = i > 0 && compare_resources(&row->span, &rows->items[order[i - 1]].span) == 0;
        if (i > 0)
            buffer_puts(out, joins ? ",\n" : "]}]},\n");
        if (!joins)
            open_resource(out, &row->span);
        put_span(out, row);
    }
    buffer_puts(out, rows->count ? "]}]}]}\n" : "]}\n");
    return 0;
}
