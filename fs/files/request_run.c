/* self/run. */
#include "fs/files/formats.h"
#include "fs/files/inventory.h"
#include "profilefs/files/cpu_choices.h"
#include "profilefs/requests/command_runs.h"

int write_run(const struct file_request *request, const char *lines, size_t length,
              uint64_t write_id)
{
    return command_run_write(request->model, (void *)request->session, request->thread,
                             request->uid, lines, length, write_id);
}

void close_run(const struct file_request *request)
{
    command_run_close(request->model, (void *)request->session);
}

/* Empty until a run has been started through this descriptor. */
int render_run(const struct file *file, const struct file_request *request, struct buffer *out)
{
    (void)file;
    const struct span_handle *handle = (void *)request->session;
    if (!handle || !handle->tag)
        return 0;
    bool json;
    CLEANUP(profile_free) struct profile profile = {0};
    const struct file *summary = files_find(IN_CONTAINER, "summary");
    int result =
        command_run_wants_json(request->model, handle, &json)
            ?: command_run_profile(request->model, handle,
                                   json ? json_sources(SUBJECT_EXITED) : file_sources(summary),
                                   request->view, &profile);
    if (result == 0 && json) {
        draw_json(&profile, out);
    } else if (result == 0) {
        summary->draw(&profile, &(struct inventory){0}, out);
        draw_cpu_choices(&profile, out);
    }
    return result;
}
