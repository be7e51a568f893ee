/* README: the tree, then every file's line of help, two to a line where they fit. */
#include "fs/files/formats.h"

#include <string.h>

#define HALF_WIDTH 40
#define NAME_WIDTH 15

static const char tree[] =
    "profilefs " PROFILEFS_VERSION ": files that are computed as you read them. See profilefs(5).\n"
    "containers/NAME/  tasks/PID/  nodes/HOST/  a profile each; node is this machine\n"
    "self/             the reader's container   exited/NAME/   a finished run\n"
    "jobs/ID/ cluster/ merged over all nodes    requests/ID/   a traced request\n"
    "cluster/jobs      by waste, and summed up in cluster/users and cluster/arrays\n"
    ".../stacks/10/    10 s of cpu.folded blocked.folded flamegraph.svg profile.pb.gz\n";

static const char footer[] =
    "100% is one CPU. What cannot be measured: a value fails with ENODATA, a key is\n"
    "left out, a cell is -. Start with: cat top; watch cat containers/NAME/summary\n";

/*
 * A name that several kinds of directory share is explained once. Long entries come last. The
 * title takes the place of a first entry.
 */
static void put_section(const char *title, unsigned directories, unsigned *done, struct buffer *out)
{
    CLEANUP(buffer_free) struct buffer long_ones = {0};
    size_t column = strlen(title);
    buffer_puts(out, title);
    FILE_EACH(file, directories) {
        if (files_find(directories, file->name) != file || files_find(*done, file->name) ||
            (file->directories & IN_ROOT && directories != IN_ROOT))
            continue;
        char entry[2 * HALF_WIDTH + 1];
        snprintf(entry, sizeof(entry), "%-*s %s%s%s", NAME_WIDTH, file->name, file->help,
                 file->unit ? ", " : "", file->unit ? file->unit : "");
        if (strlen(entry) >= HALF_WIDTH + (column > 0)) {
            buffer_printf(&long_ones, "%s\n", entry);
        } else if (column > 0) {
            buffer_printf(out, "%*s%s\n", (int)(HALF_WIDTH - column), "", entry);
            column = 0;
        } else {
            buffer_puts(out, entry);
            column = strlen(entry);
        }
    }
    buffer_puts(out, column > 0 ? "\n" : "");
    buffer_append(out, long_ones.data, long_ones.length);
    out->failed |= long_ones.failed;
    *done |= directories & ~(unsigned)IN_ROOT;
}

int render_readme(const struct file *file, const struct file_request *request, struct buffer *out)
{
    (void)file, (void)request;
    unsigned done = 0;
    buffer_puts(out, tree);
    put_section("at/TIME/        the past: at/10m-ago/", IN_ROOT, &done, out);
    put_section("In a profile, where they apply:", IN_CTN | IN_JOB, &done, out);
    put_section("In self/ to write to, and in a request:", IN_SELF | IN_REQUEST, &done, out);
    buffer_puts(out, footer);
    return 0;
}
