/* profile.json: a directory's other files, in one object. */
#include "fs/files/formats.h"

static bool is_member(const struct file *file)
{
    return file->form != FORM_DOCUMENT && !file->not_in_json;
}

/* Such a file is a member only while its source has something to give at once. */
static bool is_optional(const struct file *file)
{
    source_set sources = file_sources(file);
    return !sources_empty(sources_without(sources, sources_at_once(sources)));
}

void draw_json(const struct profile *profile, struct buffer *out)
{
    const char *separator = "{\n";
    FILE_EACH(file, directory_of(profile->kind)) {
        if (!is_member(file) ||
            (!file_is_measured(file, profile) && (profile_is_past(profile) || is_optional(file))))
            continue;
        buffer_printf(out, "%s\"%s\":", separator, file->name);
        file_emit(file, profile, SYNTAX_JSON, out);
        separator = ",\n";
    }
    buffer_puts(out, "\n}\n");
}

source_set json_sources(enum subject_kind kind)
{
    source_set sources = {0};
    FILE_EACH(member, directory_of(kind)) {
        if (is_member(member))
            sources = sources_union(sources, file_sources(member));
    }
    return sources_at_once(sources);
}

int render_json(const struct file *file, const struct file_request *request, struct buffer *out)
{
    (void)file;
    CLEANUP(profile_free) struct profile profile;
    int result = model_profile(request->model, request->subject,
                               json_sources(request->subject->kind), request->view, &profile);
    if (result == 0)
        draw_json(&profile, out);
    return result;
}
