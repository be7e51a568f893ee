/* The module behind self/span and requests/. */
#include "profilefs/requests/requests.h"

#include <string.h>

#include "fs/requests/run_table.h"
#include "profilefs/base/keep.h"
#include "profilefs/base/status.h"
#include "profilefs/cluster/listing.h"

#define COMMANDS_A_WRITE 1024 /* all that fit in a buffer of 4 KiB */

extern const struct module requests_module;

struct open_spans *open_spans_of(struct model *model)
{
    return model_state(model, &requests_module);
}

/* Parses the next line that is not blank. 0 at the end, 1 for a command, or -EINVAL. */
static int next_command(const char **lines, const char *end, struct span_command *command)
{
    while (*lines < end && (**lines == '\n' || **lines == '\r'))
        ++*lines;
    if (*lines == end)
        return 0;
    const char *line = *lines, *newline = memchr(line, '\n', (size_t)(end - line));
    *lines = newline ? newline : end;
    return span_command_parse(line, (size_t)(*lines - line), command) < 0 ? -EINVAL : 1;
}

int requests_write(struct model *model, struct span_handle *handle, pid_t thread, uid_t uid,
                   const char *lines, size_t length, uint64_t write_id)
{
    struct open_spans *spans = open_spans_of(model);
    if (write_id &&
        (handle->last_write_id == write_id || open_spans_began_with(spans, handle, write_id)))
        return 0;
    const char *end = lines + length;
    struct span_command command;
    bool begins = false;
    size_t count = 0;
    int result;
    for (const char *rest = lines; (result = next_command(&rest, end, &command)) > 0; count++)
        begins |= !command.end;
    if (result == 0 && count > COMMANDS_A_WRITE) {
        status_count("spans_refused", 1);
        return -ENOSPC;
    }

    struct span_writer writer = {0};
    if (result == 0 && begins)
        result = span_writer_identify(model, thread, uid, &writer);
    if (result == 0 && begins)
        result = open_spans_check_room(spans, handle, &writer);
    while (result == 0 && next_command(&lines, end, &command) > 0) {
        open_spans_end(spans, handle);
        if (!command.end)
            result = open_spans_begin(spans, handle, &writer, &command, write_id);
    }
    if (result == 0)
        handle->last_write_id = write_id;
    return result;
}

void requests_close(struct model *model, struct span_handle *handle)
{
    open_spans_end(open_spans_of(model), handle);
}

struct collector {
    const char *trace;
    uid_t uid;
    span_rows *rows;
    bool cut;
};

static int collect(const struct span *span, void *context)
{
    struct collector *collector = context;
    if (strcmp(span->trace, collector->trace) != 0 ||
        (collector->uid != EVERY_USER && span->uid != collector->uid))
        return 0;
    /* Twice the limit, as this node's spans may also come back from the server. */
    if (collector->rows->count == (size_t)2 * TRACE_SPANS_MAX) {
        collector->cut = true;
        return 0;
    }
    return LIST_APPEND(collector->rows, (struct span_row){.span = *span});
}

static int collect_all(struct model *model, struct collector *collector, enum feed_wait wait,
                       bool *partial)
{
    struct open_spans *spans = open_spans_of(model);
    struct feeds *feeds = feeds_of(model);
    feed_use(feeds, &span_message, collector->trace, wait, boot_ns());
    /* In this order, so that a span that ends meanwhile is seen twice and not missed. */
    int result = wait == WAIT_FOR_READ
                     ? open_spans_measure(spans, collector->trace, collect, collector)
                     : open_spans_each(spans, collect, collector);
    if (result == 0)
        result = ended_spans_each(&spans->ended, collect, collector);
    LOCKED(feeds_lock(feeds));
    *partial = feed_state_of(feeds, &span_message, collector->trace) != FEED_COMPLETE;
    FEED_EACH(entry, feeds, &span_message, collector->trace) {
        if (result == 0)
            result = collect(entry->value, collector);
    }
    return result == 0 && collector->rows->count == 0 ? -ENOENT : result;
}

int requests_read(struct model *model, const char *trace, uid_t uid, span_rows *rows, bool *partial)
{
    struct collector collector = {trace, uid, rows, false};
    int result = collect_all(model, &collector, WAIT_FOR_READ, partial);
    if (result == -ENOENT && *partial)
        return -EHOSTUNREACH;
    if (result == 0)
        result = trace_arrange(rows);
    *partial |= collector.cut || rows->count >= TRACE_SPANS_MAX;
    return result;
}

static int each_local(struct open_spans *spans, span_visitor *visit, void *context)
{
    int result = open_spans_each(spans, visit, context);
    return result != 0 ? result : ended_spans_each(&spans->ended, visit, context);
}

static int find(struct model *model, enum subject_kind kind, const char *node, const char *name,
                struct subject *subject)
{
    (void)node;
    if (!trace_id_is_valid(name))
        return -ENOENT;
    if (!each_local(open_spans_of(model), span_is_in_trace, (void *)name) &&
        !feed_has_name(feeds_of(model), &span_message, name))
        return -ENOENT;
    *subject = (struct subject){.kind = kind};
    TEXT_COPY(subject->name, name);
    return 0;
}

static int list_root(const struct span *span, void *entries)
{
    return span->parent ? 0 : listing_add(entries, span->trace, span->uid);
}

static int list_child(const struct span *span, void *entries)
{
    return span->parent ? listing_add(entries, span->trace, span->uid) : 0;
}

/* The owner is taken from the first of these that knows the trace. */
static int list(struct model *model, enum subject_kind kind, const char *node, listing *entries)
{
    (void)kind, (void)node;
    struct open_spans *spans = open_spans_of(model);
    int result = each_local(spans, list_root, entries);
    if (result == 0)
        result = listing_add_notices(entries, feeds_of(model), &trace_message);
    if (result == 0)
        result = each_local(spans, list_child, entries);
    return result < 0 ? result : listing_drop_repeats(entries);
}

/* Only the owner: the files of a request are made from its spans, for each reader. */
static int profile_of(struct model *model, const struct subject *subject, source_set sources,
                      struct profile *profile)
{
    (void)sources;
    CLEANUP(list_free) span_rows rows = {0};
    bool partial;
    int result = collect_all(model, &(struct collector){subject->name, EVERY_USER, &rows, false},
                             WAIT_FOR_LOOKUP, &partial);
    if (result < 0)
        return result;
    const struct span *leader = &rows.items[0].span;
    LIST_EACH(row, &rows) {
        if (span_leads(&row->span, leader))
            leader = &row->span;
    }
    profile_set_text(profile, TEXT_NAME, subject->name);
    profile->figures.of[FIGURE_UID] = leader->uid;
    return 0;
}

static int start(struct model *model, struct error *error)
{
    struct open_spans *spans = open_spans_of(model);
    if (!(spans->runs = keep_region("command-runs", sizeof(*spans->runs))))
        return error_set(error, -errno, "no memory for runs: %s", strerror(errno));
    return open_spans_start(model, error);
}

static void on_window_ended(struct model *model, const struct change *change)
{
    struct open_spans *spans = open_spans_of(model);
    open_spans_sweep(model, change);
    LOCKED(&spans->runs_lock);
    run_table_sweep(spans);
}

static void on_process_ended(struct model *model, const struct change *change)
{
    struct open_spans *spans = open_spans_of(model);
    open_spans_process_ended(model, change);
    if (!change->process->tag)
        return;
    LOCKED(&spans->runs_lock);
    run_table_add_ended(spans, change->process);
}

const struct module requests_module = {
    .state_size = sizeof(struct open_spans),
    .start = start,
    .on[CHANGE_WINDOW_ENDED] = on_window_ended,
    .on[CHANGE_PROCESS_ENDED] = on_process_ended,
    .kinds = 1U << SUBJECT_REQUEST,
    .find = find,
    .list = list,
    .profile = profile_of,
};
