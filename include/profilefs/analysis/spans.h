/* Traced requests as plain data, and what can be worked out from their spans. No I/O. */
#pragma once

#include "profilefs/schema/profile.h"

#define TRACE_ID_SIZE 33    /* 32 lower-case hex digits and a NUL */
#define TRACEPARENT_SIZE 56 /* version 00 and a NUL */
#define SPAN_NAME_SIZE 128
#define TRACE_SPANS_MAX 4096

/* Holds no pointers: it is kept in shared memory. */
struct span {
    char trace[TRACE_ID_SIZE];
    uint8_t flags;
    bool open;
    uint16_t measured; /* a bit for each thread_state in `state_ns` that is known */
    uid_t uid;
    pid_t pid;
    uint64_t id, parent; /* `parent` is 0 in the span that began the trace */
    uint64_t start_ns;   /* since 1970, by its node's clock */
    uint64_t duration_ns;
    uint64_t state_ns[STATE_COUNT]; /* what no inner span of this trace accounts for */
    char name[SPAN_NAME_SIZE];
    char node[NODE_NAME_SIZE];
    char container[NAME_SIZE];
};

/* One line written to self/span. */
struct span_command {
    bool end;
    char trace[TRACE_ID_SIZE]; /* "" asks for a new one */
    uint64_t parent;
    uint8_t flags;
    char name[SPAN_NAME_SIZE]; /* cut to fit */
};

/* `TRACEPARENT NAME`, `- NAME` or `end`, with or without a line ending. -EINVAL for all else. */
int span_command_parse(const char *bytes, size_t length, struct span_command *command);

/* W3C Trace Context. Sets `trace`, `parent` and `flags`. */
int traceparent_parse(const char *bytes, size_t length, struct span_command *command);
void traceparent_format(const struct span *span, char text[static TRACEPARENT_SIZE]);

bool trace_id_is_valid(const char *text);
int span_id_parse(const char *text, uint64_t *id);

#define NO_ROW SIZE_MAX

struct span_row {
    struct span span;
    /* The rest comes from trace_arrange. */
    size_t parent_row; /* NO_ROW for a root, which is also any span whose parent is missing */
    size_t descendants;
    unsigned depth;
    int64_t shift_ns;     /* what was added to its start, to make up for its node's clock */
    uint64_t critical_ns; /* the time for which the request waited on this span itself */
};
typedef LIST_OF(struct span_row) span_rows;

static inline uint64_t span_end_ns(const struct span *span)
{
    return span->start_ns + span->duration_ns;
}

/* For a loop over the children of a row in an arranged trace; both give NO_ROW at the end. */
size_t trace_first_child(const span_rows *rows, size_t parent);
size_t trace_next_sibling(const span_rows *rows, size_t row);

/*
 * Drops repeated spans, puts each parent before its descendants and siblings by start, moves
 * children from other nodes into their parents, and finds the critical path.
 */
int trace_arrange(span_rows *rows);

/* From the earliest start to the latest end. */
void trace_extent(const span_rows *rows, uint64_t *start_ns, uint64_t *end_ns);

/* Whether `span` has a better claim than `other` to have begun their trace. */
bool span_leads(const struct span *span, const struct span *other);

/* Both take an arranged trace. */
void trace_add_blocked(const span_rows *rows, struct profile *profile);
int trace_add_whatif(const span_rows *rows, struct profile *profile);
