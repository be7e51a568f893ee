/* The root's `status`. */
#include "fs/files/formats.h"
#include "profilefs/base/status.h"

int render_status(const struct file *file, const struct file_request *request, struct buffer *out)
{
    model_refresh_status(request->model);
    CLEANUP(list_free) status_lines lines = {0};
    int result = status_list(&lines);

    struct writer writer;
    writer_begin(&writer, file, SYNTAX_PLAIN, out);
    LIST_EACH(line, &lines) {
        writer_key(&writer, line->key);
        writer_text(&writer, line->value);
    }
    writer_end(&writer);
    return result;
}
