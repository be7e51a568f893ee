/* The table of open spans, and the accounting of their time. */
#include "fs/requests/open_spans.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>

#include "profilefs/base/keep.h"
#include "profilefs/base/random.h"
#include "profilefs/base/status.h"
#include "profilefs/sources/scheduling.h"

#define SLOTS 16384
#define SPANS_A_TENANT 4096
#define MODEST_SPANS 16
#define MEASURED_A_READ 256
#define ALL_STATES ((1U << STATE_COUNT) - 1)

struct open_span {
    _Atomic uint64_t tag; /* 0 in a free slot, and stored last; modulo SLOTS it is the slot */
    uint64_t enclosing;   /* the tag that its thread had before */
    uint64_t outer;       /* the tag of the span of its own trace that covers it, or 0 */
    tenant_id tenant;
    uint32_t run; /* as its writer's */
    uint64_t write_id;
    pid_t thread;
    uint64_t thread_start_ticks;
    uint64_t began_ns;
    uint64_t base_ns[STATE_COUNT];  /* its thread's times when it began */
    int64_t others_ns[STATE_COUNT]; /* processes that have ended, less inner spans that have */
    struct span span;
};

struct span_table {
    uint64_t serial;
    size_t used; /* no slot from here on is in use */
    struct open_span slots[SLOTS];
};

/* NOLINTBEGIN(bugprone-macro-parentheses): `open` is being declared */
#define OPEN_SPANS_EACH(open, table)                                                               \
    for (struct open_span *open = next_open(table, 0); open;                                       \
         (open) = next_open(table, (size_t)((open) - (table)->slots) + 1))
/* NOLINTEND(bugprone-macro-parentheses) */

static struct open_span *next_open(struct span_table *table, size_t slot)
{
    while (slot < table->used && !table->slots[slot].tag)
        slot++;
    return slot < table->used ? &table->slots[slot] : NULL;
}

int open_spans_start(struct model *model, struct error *error)
{
    struct open_spans *spans = open_spans_of(model);
    spans->model = model;
    spans->table = keep_region("open-spans", sizeof(*spans->table));
    int result = spans->table ? ended_spans_start(&spans->ended, model) : -errno;
    return result < 0 ? error_set(error, result, "no memory for spans: %s", strerror(-result)) : 0;
}

static struct open_span *find(struct span_table *table, uint64_t tag)
{
    size_t slot = tag % SLOTS;
    return tag && slot < table->used && table->slots[slot].tag == tag ? &table->slots[slot] : NULL;
}

/* The innermost open span of a trace on the chain of enclosing spans from a tag. */
static struct open_span *innermost(struct span_table *table, uint64_t tag, const char *trace)
{
    struct open_span *open = find(table, tag);
    for (int depth = 0; open && depth < SPAN_NESTING_MAX;
         depth++, open = find(table, open->enclosing)) {
        if (strcmp(open->span.trace, trace) == 0)
            return open;
    }
    return NULL;
}

enum liveness {
    THREAD_ALIVE,
    THREAD_GONE,
    THREAD_REPLACED, /* its ID is another's now */
};

static enum liveness liveness_of(const struct open_span *open)
{
    struct process_stat stat;
    int result = process_read_stat(open->span.pid, open->thread, &stat);
    if (result == -ESRCH || result == -ENOENT)
        return THREAD_GONE;
    if (result == 0 && stat.start_ticks != open->thread_start_ticks)
        return THREAD_REPLACED;
    return result == 0 && (stat.state == 'Z' || stat.state == 'X') ? THREAD_GONE : THREAD_ALIVE;
}

/* Adds `sign` times what its own thread has spent since it began. Gives their sum, or -1. */
static int64_t add_own_times(struct model *model, const struct open_span *open, int64_t sign,
                             int64_t times[STATE_COUNT])
{
    uint64_t now_ns[STATE_COUNT];
    if (!open->span.measured || scheduling_thread_times(model, open->thread, now_ns) < 0)
        return -1;
    int64_t sum = 0;
    for (size_t state = 0; state < STATE_COUNT; state++) {
        int64_t spent = (int64_t)(now_ns[state] - open->base_ns[state]);
        times[state] += sign * spent;
        sum += spent;
    }
    return sum;
}

static uint64_t exit_key(const struct process_record *process)
{
    return process->start_ns ^ (uint64_t)process->pid << 40;
}

static bool has_been_reported(struct open_spans *spans, const struct process_record *process,
                              size_t since)
{
    for (size_t i = spans->exits_seen; i > since && spans->exits_seen - i < RECENT_EXITS; i--) {
        if (spans->recent_exits[(i - 1) % RECENT_EXITS] == exit_key(process))
            return true;
    }
    return false;
}

/* The tagged processes that run, and how many exits had been reported before they were listed. */
struct snapshot {
    process_records running; /* first, for list_free */
    size_t exits_before;
};

/* Not with the lock held: the flush calls open_spans_process_ended. */
static void take_snapshot(struct open_spans *spans, struct snapshot *snapshot)
{
    {
        LOCKED(&spans->lock);
        *snapshot = (struct snapshot){.exits_before = spans->exits_seen};
    }
    scheduling_tagged_processes(spans->model, &snapshot->running);
    scheduling_flush(spans->model);
}

static void add_process(const struct process_record *process, int64_t times[STATE_COUNT])
{
    for (size_t state = 0; state < STATE_COUNT; state++)
        times[state] += (int64_t)process->state_ns[state];
}

static struct span measure(struct open_spans *spans, const struct open_span *open,
                           enum liveness liveness, uint64_t end_ns, const struct snapshot *snapshot)
{
    struct span span = open->span;
    int64_t times[STATE_COUNT];
    memcpy(times, open->others_ns, sizeof(times));
    int64_t own_ns = liveness == THREAD_REPLACED ? -1 : add_own_times(spans->model, open, 1, times);
    if (own_ns < 0)
        span.measured = 0;

    /* A thread's states add up to its life, so they tell when it went, or when they were read. */
    span.duration_ns = end_ns > open->began_ns ? end_ns - open->began_ns : 0;
    if (own_ns >= 0 && (liveness == THREAD_GONE) == ((uint64_t)own_ns < span.duration_ns))
        span.duration_ns = (uint64_t)own_ns;

    LIST_EACH(process, &snapshot->running) {
        if (innermost(spans->table, process->tag, span.trace) == open &&
            !has_been_reported(spans, process, snapshot->exits_before))
            add_process(process, times);
    }
    OPEN_SPANS_EACH(inner, spans->table) {
        if (inner->outer == open->tag)
            add_own_times(spans->model, inner, -1, times);
    }
    for (size_t state = 0; state < STATE_COUNT; state++)
        span.state_ns[state] = span.measured && times[state] > 0 ? (uint64_t)times[state] : 0;
    return span;
}

static void finish(struct open_spans *spans, struct open_span *open, enum liveness liveness,
                   uint64_t end_ns, const struct snapshot *snapshot)
{
    struct span span = measure(spans, open, liveness, end_ns, snapshot);
    span.open = false;
    if (!open->run)
        ended_spans_add(&spans->ended, &span, open->tenant);

    uint64_t tag = atomic_exchange(&open->tag, 0);
    struct open_span *outer = find(spans->table, open->outer);
    if (outer && span.measured)
        add_own_times(spans->model, open, -1, outer->others_ns);

    bool retag = liveness == THREAD_ALIVE;
    OPEN_SPANS_EACH(inner, spans->table) {
        if (inner->outer == tag)
            inner->outer = open->outer;
        if (inner->enclosing != tag)
            continue;
        inner->enclosing = open->enclosing;
        retag &= inner->thread != open->thread;
    }
    if (retag)
        scheduling_tag_thread(spans->model, open->thread, open->enclosing, NULL);
    while (spans->table->used > 0 && !spans->table->slots[spans->table->used - 1].tag)
        spans->table->used--;
}

/* A new table after an upgrade gives the same tags again, so the span's ID must match too. */
static struct open_span *span_of(struct span_table *table, const struct span_handle *handle)
{
    struct open_span *open = find(table, handle->tag);
    return open && open->span.id == handle->span ? open : NULL;
}

void open_spans_end(struct open_spans *spans, const struct span_handle *handle)
{
    {
        LOCKED(&spans->lock);
        if (!span_of(spans->table, handle))
            return;
    }
    CLEANUP(list_free) struct snapshot snapshot;
    take_snapshot(spans, &snapshot);
    LOCKED(&spans->lock);
    struct open_span *open = span_of(spans->table, handle);
    if (open)
        finish(spans, open, liveness_of(open), boot_ns(), &snapshot);
}

tenant_id span_tenant(const struct membership *membership, const struct container *container,
                      uid_t uid)
{
    if (membership->outermost_serial)
        return tenant_of(membership->outermost_owner, membership->outermost_serial);
    return container && (container->owner || !uid) ? container->tenant : tenant_of(uid, 0);
}

int span_writer_identify(struct model *model, pid_t thread, uid_t uid, struct span_writer *writer)
{
    struct process_stat stat;
    struct membership membership;
    *writer = (struct span_writer){.thread = thread, .uid = uid};
    int result = process_of_thread(thread, &writer->pid);
    if (result == 0)
        result = process_read_stat(writer->pid, thread, &stat);
    if (result == 0)
        result = model_membership(model, thread, &membership);
    if (result != 0)
        return result;
    writer->start_ticks = stat.start_ticks;
    writer->container_mark = membership.container_mark;
    struct container container;
    bool listed = container_by_mark(model, &membership.container_mark, &container) == 0;
    writer->tenant = span_tenant(&membership, listed ? &container : NULL, uid);
    TEXT_COPY(writer->container,
              *membership.confinement ? membership.confinement : membership.container);
    return 0;
}

static int check_room(struct span_table *table, const struct open_span *replaced, tenant_id tenant)
{
    size_t all = 0, users = 0, own = 0;
    OPEN_SPANS_EACH(open, table) {
        if (open == replaced)
            continue;
        all++;
        users += tenant_is_user(open->tenant);
        own += open->tenant == tenant;
    }
    /* Users leave room for root's containers, all leave some for root, and the large for the small.
     */
    size_t extra = own < MODEST_SPANS ? SLOTS / 16 : 0;
    size_t all_max = tenant == TENANT_ROOT ? SLOTS : SLOTS - SLOTS / 8 + extra;
    size_t users_max = tenant_is_user(tenant) ? SLOTS / 2 + extra : SLOTS;
    if (all < all_max && users < users_max && own < SPANS_A_TENANT)
        return 0;
    status_count("spans_refused", 1);
    return -ENOSPC;
}

int open_spans_check_room(struct open_spans *spans, const struct span_handle *handle,
                          const struct span_writer *writer)
{
    LOCKED(&spans->lock);
    return check_room(spans->table, span_of(spans->table, handle), writer->tenant);
}

static struct span new_span(struct model *model, const struct span_writer *writer,
                            const struct span_command *command)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    struct span span = {.flags = command->flags,
                        .open = true,
                        .uid = writer->uid,
                        .pid = writer->pid,
                        .id = random_id(),
                        .parent = command->parent,
                        .start_ns = (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec};
    if (*command->trace)
        TEXT_COPY(span.trace, command->trace);
    else
        (void)snprintf(span.trace, sizeof(span.trace), "%016" PRIx64 "%016" PRIx64, random_id(),
                       random_id());
    TEXT_COPY(span.name, command->name);
    TEXT_COPY(span.node, model_settings(model)->node_name);
    TEXT_COPY(span.container, writer->container);
    return span;
}

int open_spans_begin(struct open_spans *spans, struct span_handle *handle,
                     const struct span_writer *writer, const struct span_command *command,
                     uint64_t write_id)
{
    LOCKED(&spans->lock);
    int result = check_room(spans->table, NULL, writer->tenant);
    if (result < 0)
        return result;
    size_t slot = 0;
    while (slot < spans->table->used && spans->table->slots[slot].tag)
        slot++;
    uint64_t tag = ++spans->table->serial * SLOTS + slot;

    struct open_span *open = &spans->table->slots[slot];
    *open = (struct open_span){.tenant = writer->tenant,
                               .run = writer->run,
                               .write_id = write_id,
                               .thread = writer->thread,
                               .thread_start_ticks = writer->start_ticks,
                               .began_ns = boot_ns(),
                               .span = new_span(spans->model, writer, command)};
    if (scheduling_thread_times(spans->model, writer->thread, open->base_ns) == 0 &&
        scheduling_tag_thread(spans->model, writer->thread, tag, &open->enclosing) == 0)
        open->span.measured =
            ALL_STATES & ~(scheduling_sees_memory(spans->model) ? 0 : STATE_BIT(MEMORY));
    const struct open_span *outer = innermost(spans->table, open->enclosing, open->span.trace);
    open->outer = outer ? outer->tag : 0;

    handle->tag = tag;
    handle->span = open->span.id;
    handle->flags = open->span.flags;
    TEXT_COPY(handle->trace, open->span.trace);
    if (slot == spans->table->used)
        spans->table->used++;
    open->tag = tag;
    return 0;
}

bool open_spans_began_with(struct open_spans *spans, const struct span_handle *handle,
                           uint64_t write_id)
{
    LOCKED(&spans->lock);
    const struct open_span *open = span_of(spans->table, handle);
    return open && open->write_id == write_id;
}

uint32_t open_spans_run_of(struct open_spans *spans, const struct span_handle *handle)
{
    LOCKED(&spans->lock);
    const struct open_span *open = span_of(spans->table, handle);
    return open ? open->run : 0;
}

struct covering_runs open_spans_runs_over(struct open_spans *spans, uint64_t tag)
{
    struct covering_runs runs = {0};
    LOCKED(&spans->lock);
    const struct open_span *open = find(spans->table, tag);
    for (int depth = 0; open && depth < SPAN_NESTING_MAX;
         depth++, open = find(spans->table, open->enclosing)) {
        if (open->run)
            runs.numbers[runs.count++] = open->run;
    }
    return runs;
}

void open_spans_process_ended(struct model *model, const struct change *change)
{
    struct open_spans *spans = open_spans_of(model);
    const struct process_record *process = change->process;
    LOCKED(&spans->lock);
    if (spans->table->used == 0)
        return;
    CLEANUP(list_free) struct snapshot snapshot = {.exits_before = spans->exits_seen};
    bool taken = false;
    OPEN_SPANS_EACH(open, spans->table) {
        if (open->span.pid != process->pid || open->began_ns > process->end_ns)
            continue;
        if (!taken)
            scheduling_tagged_processes(spans->model, &snapshot.running);
        taken = true;
        finish(spans, open, THREAD_GONE, process->end_ns, &snapshot);
    }

    struct open_span *open = find(spans->table, process->tag);
    if (open)
        spans->recent_exits[spans->exits_seen++ % RECENT_EXITS] = exit_key(process);
    for (int depth = 0; open && depth < SPAN_NESTING_MAX;
         depth++, open = find(spans->table, open->enclosing)) {
        if (innermost(spans->table, process->tag, open->span.trace) == open)
            add_process(process, open->others_ns);
    }
}

/* Copies the first open span at or after a slot, so that procfs is read without the lock. */
static bool copy_next(struct open_spans *spans, size_t *slot, struct open_span *copy)
{
    LOCKED(&spans->lock);
    const struct open_span *open = next_open(spans->table, *slot);
    if (!open)
        return false;
    memcpy(copy, open, sizeof(*copy));
    *slot = (size_t)(open - spans->table->slots) + 1;
    return true;
}

void open_spans_sweep(struct model *model, const struct change *change)
{
    (void)change;
    struct open_spans *spans = open_spans_of(model);
    struct open_span copy;
    for (size_t slot = 0; copy_next(spans, &slot, &copy);) {
        if (liveness_of(&copy) != THREAD_ALIVE)
            open_spans_end(spans, &(struct span_handle){.tag = copy.tag, .span = copy.span.id});
    }
}

int open_spans_each(struct open_spans *spans, span_visitor *visit, void *context)
{
    LOCKED(&spans->lock);
    OPEN_SPANS_EACH(open, spans->table) {
        int result = open->run ? 0 : visit(&open->span, context);
        if (result != 0)
            return result;
    }
    return 0;
}

int span_is_in_trace(const struct span *span, void *trace)
{
    return strcmp(span->trace, trace) == 0;
}

int open_spans_measure(struct open_spans *spans, const char *trace, span_visitor *visit,
                       void *context)
{
    if (!open_spans_each(spans, span_is_in_trace, (void *)trace))
        return 0;
    CLEANUP(list_free) struct snapshot snapshot;
    take_snapshot(spans, &snapshot);
    LOCKED(&spans->lock);
    size_t measured = 0;
    OPEN_SPANS_EACH(open, spans->table) {
        if (strcmp(open->span.trace, trace) != 0)
            continue;
        struct span span = open->span;
        /* Exits wait for this lock, so a huge trace shows the times of only some open spans. */
        if (measured++ < MEASURED_A_READ) {
            enum liveness liveness = liveness_of(open);
            if (liveness != THREAD_ALIVE) {
                finish(spans, open, liveness, boot_ns(), &snapshot);
                continue;
            }
            span = measure(spans, open, liveness, boot_ns(), &snapshot);
        } else {
            span.measured = 0;
            span.duration_ns = boot_ns() - open->began_ns;
        }
        int result = visit(&span, context);
        if (result != 0)
            return result;
    }
    return 0;
}
