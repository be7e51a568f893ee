/* The run's span in a trace. */
#pragma once

#include "profilefs/base/support.h"

/*
 * Starts a span under `parent`, or a new trace for NULL, and puts its traceparent in $TRACEPARENT.
 * It covers the processes started from now on. Returns the descriptor whose close ends it.
 */
int span_open(const char *mount, const char *parent, const char *name, struct error *error);

/* Returns once the span has ended, which a close alone does not wait for. */
void span_close(int *span);
