#include "fs/fuse/lanes.h"

#include <utlist.h>

#define RUNNING_PER_RESOURCE 4
#define RUNNING_PER_LANE 16
#define URGENT_PER_LANE 24
#define WORKING_PER_TENANT 2

/* These count the threads of overdue calls too. */
#define THREADS_PER_ROOT_LANE 128
#define THREADS_PER_TENANT_LANE 32
#define TENANT_THREADS_PER_HAZARD 64 /* as many again for lanes that have none */

#define WAITING_PER_LANE 1024
#define WAITING_MAX 8192
#define POSTPONED_BYTES_PER_LANE ((size_t)4 << 20)
#define POSTPONED_BYTES_MAX ((size_t)32 << 20)

/* So that a reader at its limit goes on in bursts, and needs no timer for each request. */
#define SHORTEST_HOLD_NS (5 * NS_PER_MS)

enum work work_of(enum call_class class)
{
    if (class == CALL_RENDER || class == CALL_BULK)
        return WORK_RENDER;
    return class == CALL_URGENT ? WORK_URGENT : WORK_LIGHT;
}

uint64_t resource_of(const struct call *call)
{
    const struct subject *subject = &call->target.location.place.subject;
    uint64_t resource = hash_bytes(subject, sizeof(*subject));
    if (subject->kind == SUBJECT_TASK)
        return resource;
    return (resource ^ hash_text(call->name)) + call->target.number +
           ((uint64_t)call->target.location.place.members << 8);
}

static enum hazard hazard_of_file(const struct file *file)
{
    source_set sources = file_sources(file);
    if (WANTS(sources, SOURCE_HISTORY, SOURCE_RESTART_HISTORY, SOURCE_EVENTS))
        return HAZARD_STORE;
    bool of_tasks = file->write || file->form == FORM_DOCUMENT ||
                    WANTS(sources, SOURCE_COMMAND, SOURCE_PROCESSES, SOURCE_STORAGE, SOURCE_NET,
                          SOURCE_PERF, SOURCE_THREAD_SHARES, SOURCE_COMMANDS);
    return of_tasks ? HAZARD_TASK : HAZARD_NONE;
}

/* Without `file`, it is the hazard of finding the subject. */
static enum hazard hazard_of(const struct place *place, const struct file *file)
{
    enum subject_kind kind = place->members ?: place->subject.kind;
    if (kind == SUBJECT_TASK)
        return HAZARD_TASK;
    if (*place->subject.node || place->members == SUBJECT_NODE || kind == SUBJECT_JOB ||
        kind == SUBJECT_CLUSTER || kind == SUBJECT_REQUEST)
        return HAZARD_NETWORK;
    if (kind == SUBJECT_EXITED || place->subject.at_ms || place->kind == PLACE_TIMES)
        return HAZARD_STORE;
    return file ? hazard_of_file(file) : HAZARD_NONE;
}

struct lane *lanes_open(struct lanes *lanes, const struct call *call, enum call_class class)
{
    const struct file *file = files_by_number(call->target.number);
    bool uses_file = file && (class == CALL_RENDER || (file->write && file->slow));
    enum hazard hazard = hazard_of(&call->target.location.place, uses_file ? file : NULL);
    tenant_id payer = call_payer(call);
    struct lane *lane;
    DL_FOREACH(lanes->list, lane)
        if (lane->payer == payer && lane->class == class && lane->hazard == hazard)
            return lane;
    lane = malloc(sizeof(*lane));
    if (!lane)
        return NULL;
    *lane = (struct lane){.payer = payer, .class = class, .hazard = hazard};
    if (payer == TENANT_ROOT)
        DL_PREPEND(lanes->list, lane);
    else
        DL_APPEND(lanes->list, lane);
    return lane;
}

void lanes_drop_if_empty(struct lanes *lanes, struct lane *lane)
{
    if (lane->waiting || lane->running)
        return;
    DL_DELETE(lanes->list, lane);
    free(lane);
}

bool lanes_have_room(const struct lanes *lanes, const struct lane *lane, size_t length)
{
    bool alone = lane->payer == TENANT_ROOT || !lane->waiting;
    if (!length)
        return lane->waiting_calls < WAITING_PER_LANE &&
               (alone || lanes->waiting_calls < WAITING_MAX);
    return lane->class == CALL_CLOSE ||
           (lane->waiting_bytes + length <= POSTPONED_BYTES_PER_LANE &&
            (alone || lanes->waiting_bytes + length <= POSTPONED_BYTES_MAX));
}

void lanes_add(struct lanes *lanes, struct queued_call *item)
{
    struct lane *lane = item->lane;
    DL_APPEND(lane->waiting, item);
    if (lane->payer != TENANT_ROOT) /* without memory, it cannot be cancelled */
        (void)index_set(&lanes->waiting_by_id, item->id, (uintptr_t)item);
    lane->waiting_calls += item->call != NULL;
    lanes->waiting_calls += item->call != NULL;
    lane->waiting_bytes += item->length;
    lanes->waiting_bytes += item->length;
}

void lanes_remove(struct lanes *lanes, struct queued_call *item)
{
    struct lane *lane = item->lane;
    DL_DELETE(lane->waiting, item);
    index_set(&lanes->waiting_by_id, item->id, 0);
    lane->waiting_calls -= item->call != NULL;
    lanes->waiting_calls -= item->call != NULL;
    lane->waiting_bytes -= item->length;
    lanes->waiting_bytes -= item->length;
    if (!lane->waiting)
        lane->held_ns = 0;
}

struct queued_call *lanes_find(const struct lanes *lanes, uint64_t id)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return (struct queued_call *)(uintptr_t)index_get(&lanes->waiting_by_id, id);
}

bool lane_is_stuck(const struct lane *lane, uint64_t resource)
{
    const struct queued_call *item;
    DL_FOREACH(lane->running, item)
        if (item->overdue && item->resource == resource)
            return true;
    return false;
}

bool lanes_hold_light_work(const struct lanes *lanes, tenant_id payer)
{
    const struct lane *lane;
    DL_FOREACH(lanes->list, lane)
        if (lane->payer == payer && lane->class == CALL_SLOW && lane->held_until_ns &&
            lane->waiting)
            return true;
    return false;
}

/* A call is charged when it ends, so a tenant must not begin many that use the CPU at once. */
static bool works_enough(const struct lanes *lanes, const struct lane *lane, uint64_t now_ns)
{
    if (lane->class != CALL_BULK && !budgets_is_spending(&lanes->budgets, lane->payer, now_ns))
        return false;
    unsigned working = 0;
    const struct lane *other;
    const struct queued_call *item;
    DL_FOREACH(lanes->list, other) {
        if (other->payer == lane->payer && work_of(other->class) == work_of(lane->class))
            DL_FOREACH(other->running, item)
                working += !item->asleep;
    }
    return working >= WORKING_PER_TENANT;
}

/* An urgent call is never held, but refused when it runs. */
static bool is_held(struct lanes *lanes, struct lane *lane, uint64_t now_ns)
{
    if (lane->payer == TENANT_ROOT || lane->class == CALL_CLOSE)
        return false;
    if (lane->class == CALL_URGENT)
        return works_enough(lanes, lane, now_ns);
    if (!lanes->stopping_ns && lane->held_until_ns <= now_ns) {
        uint64_t wait_ns =
            budgets_wait_ns(&lanes->budgets, lane->payer, work_of(lane->class), now_ns);
        if (wait_ns)
            lane->held_until_ns = now_ns + MAX(wait_ns, SHORTEST_HOLD_NS);
    }
    bool held =
        (!lanes->stopping_ns && now_ns < lane->held_until_ns) || works_enough(lanes, lane, now_ns);
    if (held)
        lane->held_ns = now_ns;
    return held;
}

static unsigned tenant_threads(const struct lanes *lanes, enum hazard hazard)
{
    unsigned threads = 0;
    const struct lane *lane;
    const struct queued_call *item;
    DL_FOREACH(lanes->list, lane) {
        if (lane->payer != TENANT_ROOT && lane->hazard == hazard)
            DL_FOREACH(lane->running, item)
                threads++;
    }
    return threads;
}

static bool may_have_thread(const struct lanes *lanes, const struct lane *lane)
{
    unsigned threads = 0, in_time = 0;
    const struct queued_call *item;
    DL_FOREACH(lane->running, item) {
        threads++;
        in_time += !item->overdue;
    }
    if (in_time >= (lane->class == CALL_URGENT ? URGENT_PER_LANE : RUNNING_PER_LANE))
        return false;
    if (lane->payer == TENANT_ROOT)
        return threads < THREADS_PER_ROOT_LANE;
    return threads < THREADS_PER_TENANT_LANE &&
           tenant_threads(lanes, lane->hazard) < TENANT_THREADS_PER_HAZARD * (threads ? 1U : 2U);
}

static bool resource_is_free(const struct lane *lane, uint64_t resource)
{
    unsigned running = 0;
    const struct queued_call *item;
    DL_FOREACH(lane->running, item)
        running += item->resource == resource;
    return running < RUNNING_PER_RESOURCE && !lane_is_stuck(lane, resource);
}

struct queued_call *lanes_next(struct lanes *lanes)
{
    uint64_t now_ns = boot_ns();
    struct lane *lane;
    struct queued_call *item;
    DL_FOREACH(lanes->list, lane) {
        if (!lane->waiting || is_held(lanes, lane, now_ns) || !may_have_thread(lanes, lane))
            continue;
        DL_FOREACH(lane->waiting, item)
            if (resource_is_free(lane, item->resource))
                return item;
    }
    return NULL;
}

void lanes_begin(struct lanes *lanes, struct queued_call *item)
{
    struct lane *lane = item->lane;
    lanes_remove(lanes, item);
    DL_APPEND(lane->running, item);
    if (lane->payer != TENANT_ROOT) {
        DL_DELETE(lanes->list, lane);
        DL_APPEND(lanes->list, lane);
    }
}
