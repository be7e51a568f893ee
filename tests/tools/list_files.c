/* Prints the rows of the file tables as JSON, for the tests that must cover every file. */
#include <jansson.h>

#include "profilefs/files/files.h"

static json_t *directories_of(const struct file *file)
{
    static const char *const names[] = {"root", "container", "task",    "node",
                                        "job",  "cluster",   "request", "self"};
    json_t *directories = json_array();
    for (size_t bit = 0; bit < COUNT_OF(names); bit++) {
        if (file->directories & 1U << bit)
            json_array_append_new(directories, json_string(names[bit]));
    }
    return directories;
}

static void add_keys(json_t *keys, const struct file *file, const struct field *fields,
                     size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (fields[i].key[0] && fields[i].file == file->number)
            json_array_append_new(keys, json_string(fields[i].key));
    }
}

static json_t *describe(const struct file *file)
{
    static const char *const forms[] = {"value", "keyed", "table", "document"};
    static const char *const classes[] = {[ACCESS_ANYONE] = "anyone",
                                          [ACCESS_SUBJECT] = "subject",
                                          [ACCESS_TASK_OWNER] = "owner",
                                          [ACCESS_OWNER] = "subject_owner"};

    json_t *keys = json_array(), *columns = json_array();
    add_keys(keys, file, text_fields, TEXT_COUNT);
    add_keys(keys, file, figure_fields, FIGURE_COUNT);
    struct file_columns shown;
    file_columns(file, &shown);
    for (const struct column *column = shown.items; column->name; column++)
        json_array_append_new(columns, json_string(column->name));

    return json_pack("{ss si so ss ss sb sb sb so so}", "name", file->name, "number", file->number,
                     "directories", directories_of(file), "form", forms[file->form], "access",
                     classes[file->access], "small", file->small, "slow", file->slow, "writable",
                     file->write != NULL, "keys", keys, "columns", columns);
}

int main(void)
{
    json_t *rows = json_array();
    FILE_EACH(file, ANYWHERE)
        json_array_append_new(rows, describe(file));
    int result = json_dumpf(rows, stdout, JSON_INDENT(1));
    json_decref(rows);
    return result == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
