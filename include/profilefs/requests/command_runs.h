/*
 * The commands that self/run reports on. One needs no cgroup: it is the processes that a thread
 * starts, which are followed as a span's are. Nothing of it outlasts its descriptor.
 */
#pragma once

#include "profilefs/model/model.h"
#include "profilefs/requests/span_handle.h"

/*
 * Obeys lines written by `thread`. -EINVAL for a bad line and -ENOSPC past a limit, and then
 * nothing has changed.
 */
int command_run_write(struct model *model, struct span_handle *handle, pid_t thread, uid_t uid,
                      const char *lines, size_t length, uint64_t write_id);
void command_run_close(struct model *model, struct span_handle *handle);

/* -ESRCH unless a run is open through the handle. */
int command_run_wants_json(struct model *model, const struct span_handle *handle, bool *json);

/* As model_profile: the run as if it had finished now. */
int command_run_profile(struct model *model, const struct span_handle *handle, source_set sources,
                        const struct view *view, struct profile *profile);

/* Whether the processes that this one starts are a run. */
bool command_run_is_led_by(struct model *model, pid_t pid);
