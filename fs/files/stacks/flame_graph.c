/*
 * Both kinds of time in one SVG, callers above what they call. It is whole without its script,
 * which adds zoom and search, and takes a name only as the text of an element.
 */
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "fs/files/stacks/shown.h"
#include "fs/files/text.h"

#define PARTS 4000 /* of a graph's width: a narrower frame is not drawn by itself */
#define BOXES_MAX 20000
#define ROW 17
#define HEADER 64
#define HEADING 34

static const char style[] =
    "<style>text,input{font:12px sans-serif}text{fill:#111}.title{font-size:16px;font-weight:bold}"
    ".heading{font-size:14px;font-weight:bold}.box{cursor:pointer}.box rect{stroke:#fff}"
    ".box:hover rect{stroke:#111}.box text{pointer-events:none}.match rect{fill:#e85fe0}"
    ".outer{opacity:.55}.hidden{display:none}input{width:100%;box-sizing:border-box}</style>\n";

static const char script[] =
    "<script><![CDATA[\n"
    "const byId = id => document.getElementById(id), search = byId('search');\n"
    "const graphs = [...document.querySelectorAll('.graph')].map(graph => ({\n"
    "  matched: graph.querySelector('.matched'),\n"
    "  boxes: [...graph.querySelectorAll('.box')].map(node => ({node,\n"
    "    from: +node.dataset.from, to: +node.dataset.to, y: +node.getAttribute('y'),\n"
    "    name: node.querySelector('text').textContent}))}));\n"
    "function zoom(graph, chosen) {\n"
    "  const percent = ns => 100 * ns / (chosen.to - chosen.from) + '%';\n"
    "  for (const box of graph.boxes) {\n"
    "    const from = Math.max(box.from, chosen.from), to = Math.min(box.to, chosen.to);\n"
    "    box.node.classList.toggle('hidden', to <= from);\n"
    "    box.node.classList.toggle('outer', box.y < chosen.y);\n"
    "    box.node.setAttribute('x', percent(from - chosen.from));\n"
    "    box.node.setAttribute('width', percent(Math.max(to - from, 0)));\n"
    "  }\n"
    "}\n"
    "function find() {\n"
    "  const term = search.value.toLowerCase();\n"
    "  for (const {boxes, matched} of graphs) {\n"
    "    const hits = boxes.filter((box, i) => box.node.classList.toggle('match',\n"
    "      i > 0 && term != '' && box.name.toLowerCase().includes(term)));\n"
    "    let ns = 0, reached = 0;\n"
    "    for (const box of hits.sort((a, b) => a.from - b.from)) {\n"
    "      ns += Math.max(box.to - Math.max(box.from, reached), 0);\n"
    "      reached = Math.max(reached, box.to);\n"
    "    }\n"
    "    matched.textContent = term && boxes.length\n"
    "      ? (100 * ns / boxes[0].to).toFixed(1) + '% matches' : '';\n"
    "  }\n"
    "}\n"
    "for (const graph of graphs)\n"
    "  for (const box of graph.boxes) box.node.addEventListener('click', () => zoom(graph, box));\n"
    "search.addEventListener('input', find);\n"
    "addEventListener('keydown', event => {\n"
    "  if (event.key != 'Escape') return;\n"
    "  search.value = '';\n"
    "  find();\n"
    "  for (const graph of graphs) if (graph.boxes.length) zoom(graph, graph.boxes[0]);\n"
    "});\n"
    "]]></script>\n";

static const char *const headings[CALL_ROOTS] = {
    [ROOT_CPU] = "On a CPU", [ROOT_BLOCKED] = "Blocked"};

struct box {
    uint32_t node, root, depth;
    uint64_t ns, from_ns;
    uint64_t taken_ns; /* by the boxes below it that have been placed */
};

struct drawing {
    struct call_tree tree;
    struct box *boxes; /* by node */
    uint32_t rows[CALL_ROOTS];
};

static void drawing_free(struct drawing *drawing)
{
    call_tree_free(&drawing->tree);
    free(drawing->boxes);
}

/* Callers first, as a box lies within its caller's; then the widest on the left. */
static int in_order_of_placing(const void *left, const void *right)
{
    const struct box *a = *(const struct box *const *)left, *b = *(const struct box *const *)right;
    return COMPARE(a->depth, b->depth) ?: COMPARE(b->ns, a->ns) ?: COMPARE(a->node, b->node);
}

static int place_boxes(struct drawing *drawing)
{
    const struct call_tree *tree = &drawing->tree;
    CLEANUP(free_pointer) uint64_t *totals = call_tree_totals(tree);
    CLEANUP(list_free) LIST_OF(struct box *) order = {0};
    struct box *boxes = drawing->boxes = calloc(tree->nodes.count, sizeof(*boxes));
    if (!totals || !boxes)
        return -ENOMEM;
    for (uint32_t node = 0; node < tree->nodes.count; node++) {
        const struct box *caller = &boxes[tree->nodes.items[node].parent];
        bool is_root = node < CALL_ROOTS;
        boxes[node] = (struct box){node, is_root ? node : caller->root,
                                   is_root ? 0 : caller->depth + 1, .ns = totals[node]};
        if (totals[node])
            drawing->rows[boxes[node].root] =
                MAX(drawing->rows[boxes[node].root], boxes[node].depth + 1);
        if (!is_root && LIST_APPEND(&order, &boxes[node]) < 0)
            return -ENOMEM;
    }
    LIST_SORT(&order, in_order_of_placing);
    LIST_EACH(box, &order) {
        struct box *caller = &boxes[tree->nodes.items[(*box)->node].parent];
        (*box)->from_ns = caller->from_ns + caller->taken_ns;
        caller->taken_ns += (*box)->ns;
    }
    return 0;
}

/* Warm for running and cool for waiting, with the kernel, causes and notes set apart. */
static void put_color(struct frame frame, uint32_t root, struct buffer *out)
{
    unsigned shade = (unsigned)(hash_text(frame.text) % 16);
    if (frame.kind == FRAME_USER)
        buffer_printf(out, "hsl(%u,80%%,%u%%)", (root == ROOT_CPU ? 14 : 196) + 2 * shade,
                      68 + shade % 4 * 3);
    else if (frame.kind == FRAME_KERNEL)
        buffer_printf(out, "hsl(%u,40%%,76%%)", 110 + 2 * shade);
    else
        buffer_puts(out, frame.kind == FRAME_STATE ? "#ffd84d" : "#d8d8d8");
}

static void put_box(const struct drawing *drawing, const struct box *box, unsigned top,
                    struct buffer *out)
{
    struct frame frame = box->node < CALL_ROOTS ? (struct frame){FRAME_NONE, "all"}
                                                : frame_of(&drawing->tree, box->node);
    double whole_ns = (double)drawing->boxes[box->root].ns,
           percent = 100 * (double)box->ns / whole_ns;
    buffer_printf(
        out,
        "<svg class='box' x='%.4f%%' y='%u' width='%.4f%%' height='%u' data-from='%" PRIu64
        "' data-to='%" PRIu64 "'><title>",
        100 * (double)box->from_ns / whole_ns, top + box->depth * ROW, percent, ROW, box->from_ns,
        box->from_ns + box->ns);
    put_html(out, frame.text, 0);
    buffer_printf(out, "\n%.1f ms, %.1f%%</title><rect width='100%%' height='%u' fill='",
                  (double)box->ns / NS_PER_MS, percent, ROW);
    put_color(frame, box->root, out);
    buffer_puts(out, "'/><text x='4' y='13'>");
    put_html(out, frame.text, 0);
    buffer_puts(out, "</text></svg>\n");
}

static void put_graph(const struct drawing *drawing, uint32_t root, unsigned top,
                      struct buffer *out)
{
    buffer_printf(
        out,
        "<svg class='graph' x='1%%' width='98%%'><text class='heading' y='%u'>%s: %.1f ms</text>"
        "<text class='matched' x='100%%' y='%u' text-anchor='end'/>\n",
        top - 8, headings[root], (double)drawing->boxes[root].ns / NS_PER_MS, top - 8);
    for (uint32_t node = 0; node < drawing->tree.nodes.count; node++) {
        if (drawing->boxes[node].root == root && drawing->boxes[node].ns)
            put_box(drawing, &drawing->boxes[node], top, out);
    }
    buffer_puts(out, "</svg>\n");
}

static void put_header(const struct file_request *request, const struct call_tree *tree,
                       struct buffer *out)
{
    const struct subject *subject = request->subject;
    buffer_puts(out, "<rect width='100%' height='100%' fill='#fff'/><text class='title' x='1%' "
                     "y='26'>Stacks of ");
    if (subject->kind == SUBJECT_TASK)
        buffer_puts(out, "a task");
    else
        put_html(out,
                 subject->kind == SUBJECT_NODE ? model_settings(request->model)->node_name
                                               : subject->name,
                 0);
    buffer_printf(out,
                  "</text><text x='1%%' y='48'>%.1f seconds, %" PRIu64 " samples, %" PRIu64
                  " lost. Click a frame to zoom; Escape resets.</text>\n"
                  "<foreignObject x='74%%' y='10' width='25%%' height='28'>"
                  "<input xmlns='http://www.w3.org/1999/xhtml' id='search' placeholder='Search'/>"
                  "</foreignObject>\n",
                  (double)(tree->end_ns - tree->start_ns) / NS_PER_SECOND, tree->samples,
                  tree->lost_samples);
}

int render_flame_graph(const struct file *file, const struct file_request *request,
                       struct buffer *out)
{
    (void)file;
    CLEANUP(drawing_free) struct drawing drawing = {0};
    int result = stacks_shown(request, PARTS, &drawing.tree);
    for (uint64_t parts = PARTS / 4; result == 0 && parts && drawing.tree.nodes.count > BOXES_MAX;
         parts /= 4) {
        call_tree_free(&drawing.tree);
        result = stacks_shown(request, parts, &drawing.tree);
    }
    if (result < 0 || (result = place_boxes(&drawing)) < 0)
        return result;
    unsigned cpu_top = HEADER + HEADING,
             blocked_top = cpu_top + drawing.rows[ROOT_CPU] * ROW + HEADING;
    buffer_printf(out,
                  "<?xml version='1.0' encoding='UTF-8'?>\n"
                  "<svg xmlns='http://www.w3.org/2000/svg' width='100%%' height='%u'>\n%s",
                  blocked_top + (drawing.rows[ROOT_BLOCKED] + 1) * ROW, style);
    put_header(request, &drawing.tree, out);
    put_graph(&drawing, ROOT_CPU, cpu_top, out);
    put_graph(&drawing, ROOT_BLOCKED, blocked_top, out);
    buffer_printf(out, "%s</svg>\n", script);
    return 0;
}
