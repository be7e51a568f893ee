/* The functions behind the rows of file_list.c, and what they share. */
#pragma once

#include "fs/files/writer.h"

#define NOTHING_WRONG "no rule found a problem"

/* For a file that is measured, and has neither `draw` nor `render`. */
void emit_values(const struct file *file, const struct profile *profile, struct writer *writer);

/* The same, whole. In JSON, a file that is unmeasured is null. */
int file_emit(const struct file *file, const struct profile *profile, enum syntax syntax,
              struct buffer *out);

file_emitter emit_waits, emit_blocked, emit_counters, emit_findings;
file_renderer render_json, render_top, render_readme, render_status, render_events;
source_set json_sources(enum subject_kind kind);
void draw_json(const struct profile *profile, struct buffer *out);

/* Requests. */
file_renderer render_traceparent, render_spans, render_request_table, render_waterfall, render_otlp;
file_taker write_span;
void close_span(const struct file_request *request);

file_renderer render_run;
file_taker write_run;
void close_run(const struct file_request *request);
