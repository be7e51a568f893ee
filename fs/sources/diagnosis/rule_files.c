/* The built-in rules and a site's. */
#include "fs/sources/diagnosis/rule_files.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#define EXTENSION ".ini"
#define FILES_MAX 256

static const struct rule_file built_in[] = {
#include <built_in_rules.inc>
};

/* The built-in files, and then the site's, whose names and bytes are allocated. */
struct rule_files {
    size_t count;
    struct rule_file items[COUNT_OF(built_in) + FILES_MAX];
};

static void free_files(struct rule_files *files)
{
    for (size_t i = COUNT_OF(built_in); i < files->count; i++) {
        free((char *)files->items[i].name);
        free((char *)files->items[i].bytes);
    }
}

/* Editors' and package managers' copies have other endings, or are hidden. */
static int is_rule_file(const struct dirent *entry)
{
    const char *dot = strrchr(entry->d_name, '.');
    return entry->d_name[0] != '.' && dot && strcasecmp(dot, EXTENSION) == 0;
}

static int add_file(struct rule_files *files, const char *folder, const char *name,
                    struct error *error)
{
    char *path;
    if (asprintf(&path, "%s/%s", folder, name) < 0)
        return error_set(error, -ENOMEM, "out of memory");
    struct rule_file *file = &files->items[files->count++];
    file->name = path;

    struct stat status;
    if (stat(path, &status) == 0 && (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode)))
        return error_set(error, -EINVAL, "%s: rules must be in a regular file", path);
    struct buffer text = {0};
    int result = buffer_read_file(&text, AT_FDCWD, path, RULES_FILE_LIMIT);
    *file = (struct rule_file){path, text.data, text.length};
    if (result == -EFBIG)
        return error_set(error, result, "%s: a rules file may hold at most 1 MiB", path);
    return result < 0 ? error_set(error, result, "%s: %s", path, strerror(-result)) : 0;
}

int rules_load(const char *folder, bool must_exist, struct rules **rules, struct error *error)
{
    CLEANUP(free_files) struct rule_files files = {.count = COUNT_OF(built_in)};
    memcpy(files.items, built_in, sizeof(built_in));

    CLEANUP(free_pointer) struct dirent **entries = NULL;
    int count = folder ? scandir(folder, &entries, is_rule_file, alphasort) : 0;
    if (count < 0 && (errno != ENOENT || must_exist))
        return error_set(error, -errno, "cannot read the rules folder %s: %s", folder,
                         strerror(errno));

    int result = 0;
    if (count > FILES_MAX)
        result = error_set(error, -E2BIG, "%s: more than %d rules files", folder, FILES_MAX);
    for (int i = 0; i < count; i++) {
        result = result ?: add_file(&files, folder, entries[i]->d_name, error);
        free(entries[i]);
    }
    return result ?: rules_compile(files.items, files.count, rules, error);
}
