#include "fs/files/stacks/shown.h"

#include <string.h>

#include "fs/files/text.h"

#define KERNEL_SUFFIX "_[k]" /* as flamegraph.pl knows it */

struct showing {
    const struct file_request *request;
    const uint64_t *totals;
    uint64_t least_ns[CALL_ROOTS];
    uint8_t *roots; /* by node */
    struct buffer text;
};

/* Escapes can make a name too long for a frame, and it must not be cut inside a character. */
static const char *whole_text(struct showing *showing)
{
    char *text = showing->text.data;
    if (showing->text.length >= FRAME_TEXT_SIZE) {
        size_t end = FRAME_TEXT_SIZE - 1;
        while (end && (text[end] & 0xc0) == 0x80)
            end--;
        text[end] = '\0';
    }
    return text ?: "";
}

/* A container that is hidden goes by its address, which its caller knows anyway. */
static void put_peer(const struct showing *showing, const char *peer, struct buffer *out)
{
    const struct view *view = showing->request->view;
    size_t length = strcspn(peer, " ");
    const char *name = peer + length + (peer[length] != '\0');
    struct subject container = local_container(name);
    bool is_hidden =
        *name && strcmp(name, HOST_NEIGHBOR) != 0 && view && !view->shows(view, &container);
    if (*name && !is_hidden)
        buffer_printf(out, " %s", name);
    else if (length)
        buffer_printf(out, " %.*s", (int)length, peer);
    else if (is_hidden)
        buffer_puts(out, " " HIDDEN_NAME);
}

static struct frame show_state(struct showing *showing, struct frame frame)
{
    CLEANUP(buffer_free) struct buffer raw = {0};
    buffer_printf(&raw, "[%s", frame.kind == FRAME_PEER ? PEER_STATE : frame.text);
    if (frame.kind == FRAME_PEER)
        put_peer(showing, frame.text, &raw);
    buffer_puts(&raw, "]");
    showing->text.failed |= raw.failed;
    put_plain(&showing->text, raw.data ?: "", 0);
    return (struct frame){FRAME_STATE, whole_text(showing)};
}

static struct frame show_frame(const struct call_tree *from, uint32_t node, void *context)
{
    struct showing *showing = context;
    struct frame frame = frame_of(from, node);
    uint8_t root = showing->roots[node] = showing->roots[from->nodes.items[node].parent];
    showing->text.length = 0;
    if (frame.kind == FRAME_STATE || frame.kind == FRAME_PEER)
        return show_state(showing, frame);
    if (frame.kind == FRAME_KERNEL && !showing->request->shows_kernel)
        return (struct frame){root == ROOT_CPU ? FRAME_NOTE : FRAME_NONE, KERNEL_FRAME};
    if (showing->totals[node] < showing->least_ns[root] && strcmp(frame.text, LOST_FRAME) != 0)
        return (struct frame){FRAME_NOTE, REST_FRAME};
    put_plain(&showing->text, *frame.text ? frame.text : " ", ESCAPE_BACKSLASH);
    if (frame.kind == FRAME_KERNEL && strcmp(frame.text, KERNEL_FRAME) != 0)
        buffer_puts(&showing->text, KERNEL_SUFFIX);
    return (struct frame){frame.kind, whole_text(showing)};
}

/* What it takes to spell out every stack. */
static uint64_t size_of(const struct call_tree *tree)
{
    CLEANUP(free_pointer) uint64_t *lengths = calloc(tree->nodes.count, sizeof(*lengths));
    uint64_t size = 0;
    for (uint32_t node = CALL_ROOTS; lengths && node < tree->nodes.count; node++) {
        lengths[node] =
            lengths[tree->nodes.items[node].parent] + strlen(frame_of(tree, node).text) + 4;
        size += tree->nodes.items[node].ns ? lengths[node] + NUMBER_SIZE : 0;
    }
    return size;
}

int stacks_shown(const struct file_request *request, uint64_t parts, struct call_tree *shown)
{
    const struct call_tree *stacks = request->stacks;
    CLEANUP(free_pointer) uint64_t *totals = stacks ? call_tree_totals(stacks) : NULL;
    CLEANUP(free_pointer) uint8_t *roots = stacks ? calloc(stacks->nodes.count, 1) : NULL;
    *shown = (struct call_tree){0};
    if (!totals || !roots)
        return stacks ? -ENOMEM : -ENODATA;
    roots[ROOT_BLOCKED] = ROOT_BLOCKED;
    struct showing showing = {request, totals, .roots = roots};
    int result;
    do {
        for (size_t root = 0; root < CALL_ROOTS; root++)
            showing.least_ns[root] = parts ? totals[root] / parts : 0;
        call_tree_free(shown);
        result = call_tree_init(shown) ?: call_tree_add(shown, stacks, show_frame, &showing);
        parts = parts ? parts / 4 : stacks->nodes.count / 4;
    } while (result == 0 && parts && size_of(shown) > SHOWN_BYTES_MAX);
    result = showing.text.failed ? -ENOMEM : result;
    buffer_free(&showing.text);
    return result;
}
