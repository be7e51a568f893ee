#include "profilefs/stacks/call_tree.h"

#include <search.h>
#include <string.h>
#include <sys/param.h>

/* A balanced tree holds these, as tenants choose the texts and could make hashes collide. */
struct known_frame {
    struct frame frame;
    uint32_t number;
    char text[];
};

struct encoded_head {
    uint64_t start_ns, end_ns, samples, lost_samples;
    uint64_t nodes, frames;
};

static int compare_frames(const void *left, const void *right)
{
    const struct frame *a = left, *b = right;
    return COMPARE(a->kind, b->kind) ?: strncmp(a->text, b->text, FRAME_TEXT_SIZE - 1);
}

/* Gives 0, the roots' frame, for one that it lacks. */
static uint32_t find_frame(const struct call_tree *tree, struct frame frame)
{
    struct known_frame **found = tfind(&frame, &tree->frames_by_text, compare_frames);
    return found ? (*found)->number : 0;
}

static uint32_t add_frame(struct call_tree *tree, struct frame frame)
{
    size_t size = strnlen(frame.text, FRAME_TEXT_SIZE - 1) + 1;
    struct known_frame *known = malloc(sizeof(*known) + size);
    if (!known)
        return 0;
    *known = (struct known_frame){{frame.kind, known->text}, (uint32_t)tree->frames.count};
    text_copy(known->text, size, frame.text);
    if (!tsearch(known, &tree->frames_by_text, compare_frames)) {
        free(known);
        return 0;
    }
    tree->text_bytes += size;
    return LIST_APPEND(&tree->frames, known->frame) < 0 ? 0 : known->number;
}

int call_tree_init(struct call_tree *tree)
{
    *tree = (struct call_tree){0};
    int result = LIST_APPEND(&tree->frames, (struct frame){FRAME_NONE, ""});
    for (uint32_t root = 0; root < CALL_ROOTS && result == 0; root++)
        result = LIST_APPEND(&tree->nodes, (struct call_node){.parent = root});
    return result;
}

void call_tree_free(struct call_tree *tree)
{
    tdestroy(tree->frames_by_text, free);
    LIST_FREE(&tree->nodes);
    LIST_FREE(&tree->frames);
    index_free(&tree->children);
    *tree = (struct call_tree){0};
}

static bool is_full(const struct call_tree *tree)
{
    return tree->nodes.count >= CALL_NODES_MAX || tree->text_bytes >= CALL_TEXT_BYTES_MAX;
}

uint32_t call_tree_enter(struct call_tree *tree, uint32_t parent, struct frame frame)
{
    if (frame.kind == FRAME_NONE || tree->failed)
        return parent;
    uint32_t number = find_frame(tree, frame);
    if (number && frame.kind == FRAME_NOTE && tree->nodes.items[parent].frame == number)
        return parent;
    uint32_t node = (uint32_t)index_get(&tree->children, (uint64_t)parent << 32 | number);
    if (node)
        return node;
    if (is_full(tree) && frame.kind == FRAME_PEER)
        return call_tree_enter(tree, parent, (struct frame){FRAME_STATE, PEER_STATE});
    if (is_full(tree) && frame.kind != FRAME_NOTE && frame.kind != FRAME_STATE)
        return call_tree_enter(tree, parent, (struct frame){FRAME_NOTE, REST_FRAME});

    number = number ?: add_frame(tree, frame);
    node = (uint32_t)tree->nodes.count;
    tree->failed = !number ||
                   LIST_APPEND(&tree->nodes, (struct call_node){parent, number, 0}) < 0 ||
                   index_set(&tree->children, (uint64_t)parent << 32 | number, node) < 0;
    return tree->failed ? parent : node;
}

int call_tree_add(struct call_tree *tree, const struct call_tree *from, frame_renamer *rename,
                  void *context)
{
    CLEANUP(free_pointer) uint32_t *places = calloc(from->nodes.count, sizeof(*places));
    if (!places)
        return -ENOMEM;
    for (uint32_t node = 0; node < from->nodes.count; node++) {
        const struct call_node *source = &from->nodes.items[node];
        places[node] = node < CALL_ROOTS ? node
                                         : call_tree_enter(tree, places[source->parent],
                                                           rename ? rename(from, node, context)
                                                                  : frame_of(from, node));
        tree->nodes.items[places[node]].ns += source->ns;
    }
    tree->start_ns = tree->start_ns ? MIN(tree->start_ns, from->start_ns) : from->start_ns;
    tree->end_ns = MAX(tree->end_ns, from->end_ns);
    tree->samples += from->samples;
    tree->lost_samples += from->lost_samples;
    return tree->failed || from->failed ? -ENOMEM : 0;
}

uint64_t *call_tree_totals(const struct call_tree *tree)
{
    uint64_t *totals = calloc(tree->nodes.count, sizeof(*totals));
    for (size_t node = tree->nodes.count; totals && node-- > 0;) {
        totals[node] += tree->nodes.items[node].ns;
        if (node >= CALL_ROOTS)
            totals[tree->nodes.items[node].parent] += totals[node];
    }
    return totals;
}

void call_tree_encode(const struct call_tree *tree, struct buffer *out)
{
    struct encoded_head head = {tree->start_ns,     tree->end_ns,      tree->samples,
                                tree->lost_samples, tree->nodes.count, tree->frames.count};
    buffer_append(out, &head, sizeof(head));
    buffer_append(out, tree->nodes.items, tree->nodes.count * sizeof(struct call_node));
    LIST_EACH(frame, &tree->frames) {
        buffer_append(out, &(char){(char)frame->kind}, 1);
        buffer_append(out, frame->text, strlen(frame->text) + 1);
    }
    out->failed |= tree->failed;
}

/* Lists the nodes and the frames, whose texts stay in `bytes`. That is all that adding needs. */
static int read_lists(struct call_tree *tree, const char *bytes, size_t length)
{
    struct encoded_head head;
    if (length < sizeof(head))
        return -EINVAL;
    memcpy(&head, bytes, sizeof(head));
    if (head.nodes < CALL_ROOTS || head.nodes > (length - sizeof(head)) / sizeof(struct call_node))
        return -EINVAL;
    *tree = (struct call_tree){.start_ns = head.start_ns,
                               .end_ns = head.end_ns,
                               .samples = head.samples,
                               .lost_samples = head.lost_samples};
    const char *at = bytes + sizeof(head), *end = bytes + length;
    for (size_t i = 0; i < head.nodes; i++, at += sizeof(struct call_node)) {
        struct call_node node;
        memcpy(&node, at, sizeof(node));
        if (node.frame >= head.frames || (i >= CALL_ROOTS && node.parent >= i))
            return -EINVAL;
        if (LIST_APPEND(&tree->nodes, node) < 0)
            return -ENOMEM;
    }
    for (; at < end; at += strlen(at + 1) + 2) {
        if ((unsigned char)*at >= FRAME_KINDS || !memchr(at + 1, '\0', (size_t)(end - at - 1)))
            return -EINVAL;
        if (LIST_APPEND(&tree->frames, (struct frame){(enum frame_kind)(*at), at + 1}) < 0)
            return -ENOMEM;
    }
    return tree->frames.count == head.frames ? 0 : -EINVAL;
}

int call_tree_decode(struct call_tree *tree, const char *bytes, size_t length)
{
    CLEANUP(call_tree_free) struct call_tree lists = {0};
    return read_lists(&lists, bytes, length) ?: call_tree_add(tree, &lists, NULL, NULL);
}
