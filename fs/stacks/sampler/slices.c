#include "fs/stacks/sampler/slices.h"

#include <inttypes.h>
#include <string.h>

#include "fs/stacks/sampler/unwind.h"
#include "profilefs/probes/sockets.h"
#include "profilefs/schema/profile.h"

#define FINISHING_NS (3 * NS_PER_SECOND)
#define PARKED_BYTES_MAX ((size_t)96 << 20) /* a third of it for any one file */
#define TRUNCATED_FRAME "[truncated]"
#define ANONYMOUS_FRAME "[anonymous]"

/* A sample, and its process as that was. */
struct situation {
    const struct stack_sample *sample;
    const void *stack;
    const struct layout *layout;
    struct perf_map_file *perf_map;
};

struct parked_sample {
    struct slice *slice;
    struct layout *layout;
    struct perf_map_file *perf_map;
    struct code_file *awaited;
    struct stack_sample sample;
    char stack[];
};

/* Innermost first. */
struct walk {
    struct place_in_code {
        const struct area *area;
        uint64_t address;
        const struct code_answer *answer;
        bool may_be_compiled; /* its binary, if it has one, knows nothing of it */
    } places[USER_FRAMES_MAX];
    size_t count;
    bool is_whole;
};

static uint64_t offset_in_file(const struct area *area, uint64_t address)
{
    return address - area->mapping.start + area->mapping.offset;
}

/* Gives the file whose answer is missing, or NULL. */
static struct code_file *describe_place(struct slices *slices, struct situation *situation,
                                        struct place_in_code *place)
{
    struct code_file *file = place->area->file;
    place->answer =
        parsers_ask(&slices->parsers, file, offset_in_file(place->area, place->address));
    if (!place->answer)
        return file;
    place->may_be_compiled = !*place->answer->name && place->answer->rule.kind == RULE_NONE;
    if (!place->may_be_compiled || !situation->perf_map)
        return NULL;
    const struct code_answer *answer =
        parsers_ask(&slices->parsers, &situation->perf_map->file, place->address);
    if (answer && *answer->name)
        place->answer = answer;
    return answer ? NULL : &situation->perf_map->file;
}

/* With `may_wait`, it stops at a file whose answer is missing, and gives that. */
static struct code_file *walk_stack(struct slices *slices, struct situation *situation,
                                    bool may_wait, struct walk *walk)
{
    struct unwinding unwinding;
    unwinding_begin(&unwinding, situation->sample, situation->stack);
    walk->count = 0;
    walk->is_whole = situation->sample->user_side == USER_NONE;
    for (enum step step = STEP_TAKEN;
         !walk->is_whole && step == STEP_TAKEN && walk->count < USER_FRAMES_MAX;) {
        struct place_in_code *place = &walk->places[walk->count];
        *place = (struct place_in_code){.address = unwinding_address(&unwinding)};
        if (!(place->area = layout_find(situation->layout, place->address)))
            break;
        struct code_file *awaited = describe_place(slices, situation, place);
        if (awaited && may_wait)
            return awaited;
        walk->count++;
        step = place->answer ? unwinding_step(&unwinding, &place->answer->rule) : STEP_FAILED;
        walk->is_whole = step == STEP_OUTERMOST;
    }
    return NULL;
}

static uint32_t enter_place(struct call_tree *tree, uint32_t parent,
                            const struct place_in_code *place, const struct perf_map_file *perf_map)
{
    if (place->answer && *place->answer->name)
        return call_tree_enter(tree, parent, (struct frame){FRAME_USER, place->answer->name});
    char text[FRAME_TEXT_SIZE];
    const struct code_mapping *mapping = &place->area->mapping;
    if (!mapping->inode && !place->area->file) {
        if (!perf_map)
            return call_tree_enter(tree, parent, (struct frame){FRAME_USER, ANONYMOUS_FRAME});
        snprintf(text, sizeof(text), "%zx %" PRIx64, perf_map->number, place->address);
        return call_tree_enter(tree, parent, (struct frame){FRAME_COMPILED, text});
    }
    uint64_t offset = place->answer && place->answer->address
                          ? place->answer->address
                          : offset_in_file(place->area, place->address);
    snprintf(text, sizeof(text), "%.255s+0x%" PRIx64, basename(mapping->path), offset);
    return call_tree_enter(tree, parent, (struct frame){FRAME_USER, text});
}

/* The worker puts a name in place of the cgroup set. */
static uint32_t enter_peer(struct call_tree *tree, uint32_t parent,
                           const struct stack_sample *sample)
{
    char address[ADDRESS_SIZE], text[ADDRESS_SIZE + 32];
    socket_address_format(&sample->peer, address);
    snprintf(text, sizeof(text), "%s %llx", address, sample->peer_cset);
    return call_tree_enter(tree, parent, (struct frame){FRAME_PEER, text});
}

/* `sample` may be NULL. */
static void add_times(struct call_tree *tree, uint32_t node, const u64 state_ns[STATE_COUNT],
                      const struct stack_sample *sample)
{
    tree->nodes.items[node].ns += state_ns[STATE_RUNNING];
    for (size_t state = STATE_RUNNING + 1; state < STATE_COUNT; state++) {
        if (!state_ns[state])
            continue;
        bool has_peer =
            state == STATE_NETWORK && sample && (sample->peer.kind || sample->peer_cset);
        uint32_t leaf =
            has_peer ? enter_peer(tree, node, sample)
                     : call_tree_enter(tree, node,
                                       (struct frame){FRAME_STATE, thread_state_names[state]});
        tree->nodes.items[leaf].ns += state_ns[state];
    }
}

static void enter_stack(const struct slices *slices, struct call_tree *tree,
                        const struct situation *situation, const struct walk *walk)
{
    const struct stack_sample *sample = situation->sample;
    uint32_t node = sample->state_ns[STATE_RUNNING] ? ROOT_CPU : ROOT_BLOCKED;
    node = call_tree_enter(tree, node, (struct frame){FRAME_COMMAND, sample->command});
    if (!walk->is_whole)
        node = call_tree_enter(tree, node, (struct frame){FRAME_NOTE, TRUNCATED_FRAME});
    for (size_t i = walk->count; i-- > 0;)
        node = enter_place(tree, node, &walk->places[i], situation->perf_map);
    for (size_t i = sample->kernel_frames; i-- > 0;) {
        bool is_exact = i == 0 && sample->state_ns[STATE_RUNNING];
        const char *name = kernel_symbols_find(&slices->kernel, sample->kernel[i] - !is_exact);
        node = call_tree_enter(tree, node, (struct frame){FRAME_KERNEL, name ?: KERNEL_FRAME});
    }
    add_times(tree, node, sample->state_ns, sample);
    tree->samples++;
}

/* Gives the file that it waits for, or NULL once it is in the tree. */
static struct code_file *try_sample(struct slices *slices, struct slice *slice,
                                    struct situation *situation)
{
    static struct walk walk;
    uint64_t now_ns = boot_ns();
    if (situation->perf_map)
        perf_map_refresh(situation->perf_map, &slices->parsers, now_ns - NS_PER_SECOND);
    bool may_wait =
        (!slice->due_ns || now_ns < slice->due_ns) && slices->parked_bytes < PARKED_BYTES_MAX;
    struct code_file *awaited = walk_stack(slices, situation, may_wait, &walk);
    if (awaited && awaited->parked_bytes >= PARKED_BYTES_MAX / 3)
        awaited = walk_stack(slices, situation, false, &walk);
    if (!awaited)
        enter_stack(slices, &slice->tree, situation, &walk);
    return awaited;
}

static void count_parked(struct slices *slices, const struct parked_sample *parked, int sign)
{
    size_t bytes = (size_t)sign * (sizeof(*parked) + parked->sample.stack_size);
    slices->parked_bytes += bytes;
    parked->awaited->parked_bytes += bytes;
    parked->slice->parked += (size_t)sign;
}

static void add_loss(struct slice *slice, const struct stack_sample *sample)
{
    struct capture_losses loss = {.samples = 1};
    memcpy(loss.state_ns, sample->state_ns, sizeof(loss.state_ns));
    slice_add_losses(slice, &loss);
}

void slices_add(struct slices *slices, struct slice *slice, const struct stack_sample *sample,
                const void *stack)
{
    struct situation situation = {.sample = sample, .stack = stack};
    struct process *process = NULL;
    if (sample->user_side != USER_NONE) {
        if (!stack || !(process = processes_find(&slices->processes, sample))) {
            add_loss(slice, sample);
            return;
        }
        situation.layout = process->layout;
        situation.perf_map = process_perf_map(&slices->processes, process);
    }
    struct code_file *awaited = try_sample(slices, slice, &situation);
    if (!awaited || !process)
        return;
    struct parked_sample *parked = malloc(sizeof(*parked) + sample->stack_size);
    if (!parked || LIST_APPEND(&slices->parked, parked) < 0) {
        free(parked);
        add_loss(slice, sample);
        return;
    }
    *parked = (struct parked_sample){slice, layout_share(process->layout), situation.perf_map,
                                     awaited, *sample};
    memcpy(parked->stack, stack, sample->stack_size);
    count_parked(slices, parked, 1);
}

void slice_add_losses(struct slice *slice, const struct capture_losses *losses)
{
    struct call_tree *tree = &slice->tree;
    const struct frame lost = {FRAME_NOTE, LOST_FRAME};
    u64 running_ns[STATE_COUNT] = {losses->state_ns[STATE_RUNNING]}, blocked_ns[STATE_COUNT];
    memcpy(blocked_ns, losses->state_ns, sizeof(blocked_ns));
    blocked_ns[STATE_RUNNING] = 0;
    add_times(tree, call_tree_enter(tree, ROOT_CPU, lost), running_ns, NULL);
    add_times(tree, call_tree_enter(tree, ROOT_BLOCKED, lost), blocked_ns, NULL);
    tree->lost_samples += losses->samples;
}

void slices_resume(struct slices *slices)
{
    size_t kept = 0;
    uint64_t now_ns = boot_ns();
    LIST_EACH(place, &slices->parked) {
        struct parked_sample *parked = *place;
        if (!parked->awaited->asked_ns ||
            (parked->slice->due_ns && now_ns >= parked->slice->due_ns)) {
            count_parked(slices, parked, -1);
            struct situation situation = {&parked->sample, parked->stack, parked->layout,
                                          parked->perf_map};
            parked->awaited = try_sample(slices, parked->slice, &situation);
            if (!parked->awaited) {
                layout_release(&slices->processes, parked->layout);
                free(parked);
                continue;
            }
            count_parked(slices, parked, 1);
        }
        slices->parked.items[kept++] = parked;
    }
    slices->parked.count = kept;
}

int slices_cut(struct slices *slices, uint64_t now_ns)
{
    struct slice *next = calloc(1, sizeof(*next));
    if (!next || call_tree_init(&next->tree) < 0) {
        free(next);
        return -ENOMEM;
    }
    next->tree.start_ns = now_ns;
    if (slices->open)
        slices->open->tree.end_ns = now_ns;
    *(slices->open ? &slices->open->next : &slices->oldest) = next;
    slices->open = next;
    return 0;
}

/* Asks once more for the code that no perf map had named. False while an answer is missing. */
static bool find_late_names(struct slices *slices, struct slice *slice)
{
    while (slice->late_names.count < slice->tree.frames.count && boot_ns() < slice->due_ns) {
        struct frame frame = slice->tree.frames.items[slice->late_names.count];
        char *name = NULL, *address;
        if (frame.kind == FRAME_COMPILED) {
            struct perf_map_file *map =
                slices->processes.files.perf_maps.items[strtoul(frame.text, &address, 16)];
            perf_map_refresh(map, &slices->parsers, slice->tree.end_ns);
            const struct code_answer *answer =
                parsers_ask(&slices->parsers, &map->file, strtoull(address, NULL, 16));
            if (!answer)
                return false;
            name = *answer->name ? strdup(answer->name) : NULL;
        }
        if (LIST_APPEND(&slice->late_names, name) < 0)
            break;
    }
    return true;
}

static struct frame with_late_name(const struct call_tree *tree, uint32_t node, void *context)
{
    const struct slice *slice = context;
    uint32_t number = tree->nodes.items[node].frame;
    if (frame_of(tree, node).kind != FRAME_COMPILED)
        return frame_of(tree, node);
    const char *name = number < slice->late_names.count ? slice->late_names.items[number] : NULL;
    return (struct frame){FRAME_USER, name ?: ANONYMOUS_FRAME};
}

bool slices_take(struct slices *slices, struct buffer *out)
{
    struct slice *slice = slices->oldest;
    if (slice != slices->open && !slice->due_ns)
        slice->due_ns = boot_ns() + FINISHING_NS;
    if (slice == slices->open || slice->parked || !find_late_names(slices, slice))
        return false;
    CLEANUP(call_tree_free) struct call_tree named;
    out->failed |= call_tree_init(&named) < 0 ||
                   call_tree_add(&named, &slice->tree, with_late_name, slice) < 0;
    call_tree_encode(&named, out);

    slices->oldest = slice->next;
    LIST_EACH(name, &slice->late_names)
        free(*name);
    LIST_FREE(&slice->late_names);
    call_tree_free(&slice->tree);
    free(slice);
    return true;
}
