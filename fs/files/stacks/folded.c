/* One line for each stack, the longest time first, as flamegraph.pl and speedscope take it. */
#include <string.h>

#include "fs/files/stacks/shown.h"

struct line {
    uint64_t ns;
    uint32_t node;
};

static int longest_first(const void *left, const void *right)
{
    const struct line *a = left, *b = right;
    return COMPARE(b->ns, a->ns) ?: COMPARE(a->node, b->node);
}

/* A semicolon would end the frame, and a last word that is a number be taken for a count. */
static void put_frame(const char *text, struct buffer *out)
{
    const char *space = strrchr(text, ' ');
    if (space && space[1 + strspn(space + 1, "0123456789.")])
        space = NULL;
    size_t start = out->length;
    buffer_puts(out, text);
    for (char *at = out->data + start; !out->failed && (at = strchr(at, ';'));)
        *at = ':';
    if (space && !out->failed)
        out->data[start + (size_t)(space - text)] = '_';
}

static void put_stack(const struct call_tree *tree, uint32_t node, struct buffer *out)
{
    uint32_t parent = tree->nodes.items[node].parent;
    if (parent >= CALL_ROOTS) {
        put_stack(tree, parent, out);
        buffer_puts(out, ";");
    }
    put_frame(frame_of(tree, node).text, out);
}

static uint32_t root_of(const struct call_tree *tree, uint32_t node)
{
    while (node >= CALL_ROOTS)
        node = tree->nodes.items[node].parent;
    return node;
}

static int render_folded(const struct file_request *request, enum call_root root,
                         struct buffer *out)
{
    CLEANUP(call_tree_free) struct call_tree tree;
    CLEANUP(list_free) LIST_OF(struct line) lines = {0};
    int result = stacks_shown(request, 0, &tree);
    for (uint32_t node = CALL_ROOTS; result == 0 && node < tree.nodes.count; node++) {
        if (tree.nodes.items[node].ns >= NS_PER_US && root_of(&tree, node) == root)
            result = LIST_APPEND(&lines, (struct line){tree.nodes.items[node].ns, node});
    }
    LIST_SORT(&lines, longest_first);
    LIST_EACH(line, &lines) {
        put_stack(&tree, line->node, out);
        buffer_printf(out, " %llu\n", line->ns / NS_PER_US);
    }
    return result;
}

int render_cpu_folded(const struct file *file, const struct file_request *request,
                      struct buffer *out)
{
    (void)file;
    return render_folded(request, ROOT_CPU, out);
}

int render_blocked_folded(const struct file *file, const struct file_request *request,
                          struct buffer *out)
{
    (void)file;
    return render_folded(request, ROOT_BLOCKED, out);
}
