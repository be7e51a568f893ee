#pragma once

#include "profilefs/analysis/spans.h"
#include "profilefs/base/keep.h"

/* Belongs to one descriptor of self/span, and starts as zeroes. It outlives an upgrade. */
struct span_handle {
    uint64_t tag; /* of its latest span */
    uint64_t last_write_id;
    uint64_t span;
    uint8_t flags;
    char trace[TRACE_ID_SIZE];
};
FROZEN(sizeof(struct span_handle) == 64 && AT(span_handle, last_write_id, 8) &&
       AT(span_handle, span, 16) && AT(span_handle, flags, 24) && AT(span_handle, trace, 25));
