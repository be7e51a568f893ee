/* Opens and ends spans, and gives a trace's spans from every node. From any thread. */
#pragma once

#include "profilefs/model/model.h"
#include "profilefs/requests/span_handle.h"

/*
 * Obeys lines written by `thread`. Starting a span ends the handle's earlier one. -EINVAL for a bad
 * line and -ENOSPC past a limit, and then nothing has changed.
 */
int requests_write(struct model *model, struct span_handle *handle, pid_t thread, uid_t uid,
                   const char *lines, size_t length, uint64_t write_id);
void requests_close(struct model *model, struct span_handle *handle);

#define EVERY_USER ((uid_t)-1)

/*
 * The arranged spans that `uid` opened; open ones as they stand now. `*partial` is set if other
 * nodes may have more. It takes less than two seconds.
 */
int requests_read(struct model *model, const char *trace, uid_t uid, span_rows *rows,
                  bool *partial);
