/* The documents about one request. Each takes an arranged trace. */
#pragma once

#include "profilefs/analysis/spans.h"

/* `partial` says that other nodes may have more spans. */
int draw_waterfall(const span_rows *rows, bool partial, struct buffer *out);
int draw_otlp(const span_rows *rows, struct buffer *out);

/* The sum of some states; unmeasured unless all are known. */
double span_states_ms(const struct span *span, unsigned states);

/* A span's ID as its 16 digits, by value; "" for 0. */
struct span_id {
    char text[17];
};
struct span_id span_id_text(uint64_t id);
