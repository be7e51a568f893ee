/* What follows from a file's row: its sources, its columns, and its part of a profile. */
#include "profilefs/files/files.h"

#include <string.h>

enum directory directory_of(enum subject_kind kind)
{
    static const enum directory directories[] = {
        [SUBJECT_CONTAINER] = IN_CONTAINER,
        [SUBJECT_TASK] = IN_TASK,
        [SUBJECT_NODE] = IN_NODE,
        [SUBJECT_EXITED] = IN_CONTAINER,
        [SUBJECT_JOB] = IN_JOB,
        [SUBJECT_CLUSTER] = IN_CLUSTER,
        [SUBJECT_REQUEST] = IN_REQUEST,
    };
    return directories[kind];
}

source_set file_sources(const struct file *file)
{
    source_set sources = sources_listed(file->sources);
    if (file->table)
        sources_add(&sources, file->table->source);
    for (size_t i = 0; i < TEXT_COUNT; i++) {
        if (text_fields[i].file == file->number)
            sources_add(&sources, text_fields[i].source);
    }
    for (size_t i = 0; i < FIGURE_COUNT; i++) {
        if (figure_fields[i].file == file->number)
            sources_add(&sources, figure_fields[i].source);
    }
    return sources;
}

void file_columns(const struct file *file, struct file_columns *columns)
{
    struct column *next = columns->items;
    if (file->show) {
        TEXT_COPY(columns->names, file->show);
        char *rest = columns->names;
        do {
            char *name = strsep(&rest, ",");
            const char *title = strsep(&name, "=");
            *next = *column_named(file->table, name ?: title);
            next++->name = title;
        } while (rest);
    } else if (file->columns) {
        COLUMN_EACH(column, file)
            *next++ = *column;
    } else if (file->form == FORM_TABLE) {
        COLUMN_EACH(column, file->table) {
            if (column->type != TYPE_USER)
                *next++ = *column;
        }
    }
    next->name = NULL;
}

bool file_is_measured(const struct file *file, const struct profile *profile)
{
    if (file->table)
        return profile->measured[file->table->id];
    for (size_t i = 0; i < FIGURE_COUNT; i++) {
        if (figure_fields[i].file == file->number && !isnan(profile->figures.of[i]))
            return true;
    }
    for (size_t i = 0; i < TEXT_COUNT; i++) {
        if (text_fields[i].file == file->number && profile->texts[i])
            return true;
    }
    return false;
}

bool file_is_recorded(const struct file *file, const struct profile *profile)
{
    return file->form == FORM_DOCUMENT || file->table == &schema_tables[TABLE_HISTORY] ||
           file_is_measured(file, profile);
}

void file_remove_from(const struct file *file, struct profile *profile)
{
    if (file->table)
        profile_clear_table(profile, file->table);
    for (size_t i = 0; i < FIGURE_COUNT; i++) {
        if (figure_fields[i].file == file->number)
            profile->figures.of[i] = UNMEASURED;
    }
    for (enum text i = 0; i < TEXT_COUNT; i++) {
        if (text_fields[i].file == file->number)
            profile_set_text(profile, i, NULL);
    }
}
