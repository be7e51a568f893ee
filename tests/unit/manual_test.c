#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>

#include "fs/files/metric_rows.h"

static void read_page(struct buffer *page, const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), MANUAL "/%s", name);
    assert_int_equal(buffer_read_file(page, AT_FDCWD, path, 1 << 20), 0);
}

/* The tagged paragraph that begins with `name` in bold, in the section that `text` is in. */
static char *next_entry(const char **text, const char *name)
{
    char tag[128];
    snprintf(tag, sizeof(tag), ".TP\n.B %s\n", name);
    const char *start = strstr(*text, tag);
    if (!start)
        return NULL;
    const char *end = *text = start + strlen(tag);
    while (*end && strncmp(end, "\n.TP", 4) != 0 && strncmp(end, "\n.S", 3) != 0)
        end++;
    return strndup(start, (size_t)(end - start));
}

static bool has_word(const char *text, const char *word)
{
    static const char letters[] = "abcdefghijklmnopqrstuvwxyz0123456789_";
    for (const char *at = text; (at = strstr(at + 1, word));) {
        if (!strchr(letters, at[-1]) && (!at[strlen(word)] || !strchr(letters, at[strlen(word)])))
            return true;
    }
    return false;
}

/* Files in different directories may share a name, so any of its entries will do. */
static void assert_explained(const char *page, const char *name, const char *word)
{
    for (char *entry; (entry = next_entry(&page, name));) {
        bool found = has_word(entry, word);
        free(entry);
        if (found)
            return;
    }
    fail_msg("the manual has no \"%s\" under %s", word, name);
}

static void assert_fields_explained(const char *page, const struct field *fields, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (fields[i].key[0])
            assert_explained(page, files_by_number(fields[i].file)->name, fields[i].key);
    }
}

static void every_file_key_and_column_is_explained(void **state)
{
    (void)state;
    CLEANUP(buffer_free) struct buffer page = {0};
    read_page(&page, "profilefs.5");
    FILE_EACH(file, ANYWHERE) {
        assert_explained(page.data, file->name, file->name);
        struct file_columns columns;
        file_columns(file, &columns);
        for (const struct column *column = columns.items; column->name; column++)
            assert_explained(page.data, file->name, column->name);
    }
    assert_fields_explained(page.data, figure_fields, FIGURE_COUNT);
    assert_fields_explained(page.data, text_fields, TEXT_COUNT);
    for (size_t i = 0; i < STATE_COUNT; i++)
        assert_explained(page.data, thread_state_names[i], thread_state_names[i]);
}

static void the_manual_lists_exactly_the_metrics(void **state)
{
    (void)state;
    CLEANUP(buffer_free) struct buffer page = {0};
    read_page(&page, "profilefs-metrics.7");
    assert_explained(page.data, "profilefs_build_info", "version");
    family_list families = {0};
    assert_int_equal(families_list(&families), 0);
    size_t listed = 0;
    LIST_EACH(metric, &families) {
        char name[96];
        snprintf(name, sizeof(name), "profilefs_%s", metric->name);
        assert_explained(page.data, name, metric->type);
        if (metric->label)
            assert_explained(page.data, name, metric->label);
    }
    for (const char *at = page.data; (at = strstr(at + 1, ".TP\n.B profilefs_"));)
        listed++;
    assert_int_equal(listed, 1 + families.count);
    LIST_FREE(&families);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_file_key_and_column_is_explained),
        cmocka_unit_test(the_manual_lists_exactly_the_metrics),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
