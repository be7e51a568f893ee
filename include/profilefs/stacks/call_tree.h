/* Stacks with their times, as a tree in which equal beginnings are shared. Not locked. */
#pragma once

#include "profilefs/base/index.h"

#define FRAME_TEXT_SIZE 512

/* Past either, new frames become one REST_FRAME, and only the states are still told apart. */
#define CALL_NODES_MAX 200000
#define CALL_TEXT_BYTES_MAX ((size_t)16 << 20)

#define REST_FRAME "[rest]"
#define LOST_FRAME "[lost]"
#define KERNEL_FRAME "[kernel]"
#define PEER_STATE "network"

enum frame_kind {
    FRAME_NONE,
    FRAME_COMMAND,
    FRAME_USER,
    FRAME_KERNEL,
    FRAME_NOTE,     /* it stands for frames that are missing */
    FRAME_STATE,    /* a row of `blocked`, which ends a stack */
    FRAME_PEER,     /* PEER_STATE with "ADDRESS NAME", of which either may be empty */
    FRAME_COMPILED, /* in the sampler: code whose perf map may be yet to come */
    FRAME_KINDS
};

struct frame {
    enum frame_kind kind;
    const char *text;
};

/* The first two nodes, which have no frame. */
enum call_root {
    ROOT_CPU,
    ROOT_BLOCKED,
    CALL_ROOTS
};

struct call_node {
    uint32_t parent; /* it comes earlier in the list */
    uint32_t frame;  /* an index into `frames` */
    uint64_t ns;     /* of the stacks that end here */
};

struct call_tree {
    LIST_OF(struct call_node) nodes;
    LIST_OF(struct frame) frames;
    void *frames_by_text;
    struct index children;
    size_t text_bytes;
    bool failed; /* for lack of memory; it sticks */

    uint64_t start_ns, end_ns; /* on the boot clock */
    uint64_t samples, lost_samples;
};

/* Gives 0 or -ENOMEM. It is to be freed either way. */
int call_tree_init(struct call_tree *tree);
void call_tree_free(struct call_tree *tree);

/* Finds or adds the node for a frame below `parent`. For FRAME_NONE, that is `parent` itself. */
uint32_t call_tree_enter(struct call_tree *tree, uint32_t parent, struct frame frame);

static inline struct frame frame_of(const struct call_tree *tree, uint32_t node)
{
    return tree->frames.items[tree->nodes.items[node].frame];
}

/* Adds the stacks of `from`. `rename`, if given, says what becomes of each node's frame. */
typedef struct frame frame_renamer(const struct call_tree *from, uint32_t node, void *context);
int call_tree_add(struct call_tree *tree, const struct call_tree *from, frame_renamer *rename,
                  void *context);

/* The time of each node with all that lies below it, to be freed. NULL without memory. */
uint64_t *call_tree_totals(const struct call_tree *tree);

/* For another process of the same build. Decoding gives -EINVAL for what is not a tree. */
void call_tree_encode(const struct call_tree *tree, struct buffer *out);
int call_tree_decode(struct call_tree *tree, const char *bytes, size_t length);
