/* The stacks of a recording as one reader is shown them, in every format. */
#pragma once

#include "profilefs/files/files.h"
#include "profilefs/stacks/call_tree.h"

/* A format's text for all the stacks together stays under about this. */
#define SHOWN_BYTES_MAX ((size_t)24 << 20)

/*
 * Each frame has the text to show, and a state's includes its peer. Frames with less than a
 * `parts`th of their root's time become REST_FRAME; with 0, only as many as the size demands.
 * `shown` is to be freed whatever the result.
 */
int stacks_shown(const struct file_request *request, uint64_t parts, struct call_tree *shown);

file_renderer render_cpu_folded, render_blocked_folded, render_flame_graph, render_pprof;
