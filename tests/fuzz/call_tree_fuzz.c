/* The sampler's call tree, and each format of it. */
#include "fs/files/stacks/shown.h"
#include "tests/fuzz/fuzz.h"

static void require_text(file_renderer *render, const struct file_request *request,
                         const char *banned)
{
    CLEANUP(buffer_free) struct buffer out = {0};
    REQUIRE(render(NULL, request, &out) == 0);
    const char *text = out.data ?: "";
    REQUIRE(strlen(text) == out.length && is_utf8(text) && !strstr(text, banned));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    CLEANUP(call_tree_free) struct call_tree tree;
    REQUIRE(call_tree_init(&tree) == 0);
    if (call_tree_decode(&tree, (const char *)data, size) < 0)
        return 0;
    CLEANUP(buffer_free) struct buffer once = {0};
    CLEANUP(buffer_free) struct buffer twice = {0};
    CLEANUP(call_tree_free) struct call_tree copy;
    call_tree_encode(&tree, &once);
    REQUIRE(call_tree_init(&copy) == 0 && call_tree_decode(&copy, once.data, once.length) == 0);
    call_tree_encode(&copy, &twice);
    REQUIRE(once.length == twice.length && memcmp(once.data, twice.data, once.length) == 0);

    tree.start_ns = tree.end_ns = 0;
    struct file_request request = {.subject = &(struct subject){.kind = SUBJECT_TASK},
                                   .stacks = &tree,
                                   .shows_kernel = size % 2};
    require_text(render_cpu_folded, &request, "\n\n");
    require_text(render_blocked_folded, &request, ";;");
    require_text(render_flame_graph, &request, "<img");
    REQUIRE(render_pprof(NULL, &request, &once) == 0);
    return 0;
}
