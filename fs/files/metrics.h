/* Prometheus's text format. A family's samples must stand together, so each has its own buffer. */
#pragma once

#include "profilefs/files/files.h"

struct exposition;

/* NULL without memory. */
struct exposition *exposition_new(void);

/* `container` is NULL for the node, whose metrics are named profilefs_node_*. */
void exposition_add(struct exposition *exposition, const char *container,
                    const struct profile *profile);

/* Appends it, and frees it. */
void exposition_finish(struct exposition *exposition, struct buffer *out);

file_renderer render_metrics;
