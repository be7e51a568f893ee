#include "fs/record/events/teller.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "fs/record/store/clock.h"
#include "profilefs/base/human.h"
#include "profilefs/base/names.h"
#include "profilefs/base/status.h"

#define NAME_WAIT_NS (500 * NS_PER_MS)
#define SETTING_UP_NS (250 * NS_PER_MS) /* in which a runtime may still be setting limits */
#define FORGETTING_NS (10 * NS_PER_SECOND)
#define FAILURE_SEVERITY 0.5

#define ALL_BUT(audiences) (AUDIENCE_EVERYONE & ~(unsigned)(audiences))

/* So many at once, and then one in so many seconds. */
#define EVENTS(at_once, seconds)                                                                   \
    {                                                                                              \
        .factor = 1, .least_cost_ns = NS_PER_SECOND * (seconds),                                   \
        .burst_ns = NS_PER_SECOND * (at_once) * (seconds),                                         \
        .longest_wait_ns = NS_PER_SECOND * (seconds)                                               \
    }
static const struct pace_rule of_container = EVENTS(1000, 10), of_tenant = EVENTS(10000, 1);

static struct told *find(struct teller *teller, const char *path)
{
    struct told *told = NULL;
    HASH_FIND_STR(teller->by_path, path, told);
    return told;
}

static struct told *find_or_add(struct teller *teller, const char *path)
{
    struct told *told = find(teller, path);
    if (told || !(told = told_new(path)))
        return told;
    HASH_ADD_KEYPTR(hh, teller->by_path, told->path, (unsigned)strlen(path), told);
    if (HASH_WAS_ADDED(told))
        return told;
    told_free(told);
    return NULL;
}

static bool is_node(const struct told *told)
{
    return strcmp(told->path, NODE_PATH) == 0;
}

static int load(const struct store_record *record, void *context)
{
    struct teller *teller = context;
    struct told *told = find_or_add(teller, record->key.name);
    teller->blind |= !told || told_load(teller->log.store, told) < 0;
    return 0;
}

void teller_open(struct teller *teller, struct model *model)
{
    teller->model = model;
    teller->began_ns = boot_ns();
    status_count("events", 0);
    status_count("events_dropped", 0);
    status_count("events_evicted_chunks", 0);
    if (log_open(&teller->log, store_of(model), load, teller) < 0)
        teller->blind = true;
    struct told *node = find_or_add(teller, NODE_PATH);
    if (node)
        told_set_text(&node->name, model_settings(model)->node_name);
}

static void forget(struct teller *teller, struct told *told)
{
    HASH_DEL(teller->by_path, told);
    told_free(told);
}

/* From here to the end of the block, its events and what it says of them last together. */
struct telling {
    struct teller *teller;
    struct told *told;
};

static struct telling begin_telling(struct teller *teller, struct told *told)
{
    store_begin(teller->log.store);
    store_charge(teller->log.store, told->tenant);
    return (struct telling){teller, told};
}

static void end_telling(const struct telling *telling)
{
    if (telling->told->unsaved)
        told_save(telling->teller->log.store, telling->told);
    store_end(telling->teller->log.store);
}
#define TELLING(teller, told)                                                                      \
    CLEANUP(end_telling)                                                                           \
    __attribute__((unused)) struct telling telling_ = begin_telling(teller, told)

/* Findings are few by their nature, so a container's flood does not hide its own. */
static bool admit(struct teller *teller, struct told *told, enum event_kind kind)
{
    struct payer *payer = told->payer ? log_payer(&teller->log, told->payer) : NULL;
    uint64_t now_ns = boot_ns();
    if ((payer && pace_wait_ns(&payer->pace, &of_tenant, now_ns)) ||
        (kind != EVENT_FINDING && pace_wait_ns(&told->pace, &of_container, now_ns))) {
        told->dropped += kind != EVENT_FINDING;
        status_count("events_dropped", kind != EVENT_FINDING);
        return false;
    }
    if (payer)
        pace_charge(&payer->pace, &of_tenant, now_ns, 0);
    if (kind != EVENT_FINDING)
        pace_charge(&told->pace, &of_container, now_ns, 0);
    status_count("events", 1);
    return true;
}

/* `event` has its kind, time, severity and audiences. */
PRINTF_LIKE(4, 5)
static void add(struct teller *teller, const struct told *told, struct logged_event event,
                const char *format, ...)
{
    char message[EVENT_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    size_t length = strlen(message);
    if (told->dropped && event.kind < EVENT_FINDING)
        (void)snprintf(message + length, sizeof(message) - length,
                       " (%" PRIu64 " before it were too many to log)", told->dropped);

    event.owner = told->owner;
    event.name = told->name ?: "";
    event.job = told->job ?: "";
    event.cgroup = is_node(told) ? "" : told->path;
    event.message = message;
    if (log_add(&teller->log, told->payer, &event) < 0)
        status_count("events_dropped", 1);
}

/* For one that all who may know of the container are told alike. */
static void tell(struct teller *teller, struct told *told, struct logged_event event,
                 const char *message)
{
    told->unsaved = true;
    if (!admit(teller, told, event.kind))
        return;
    event.audiences = AUDIENCE_EVERYONE;
    add(teller, told, event, "%s", message);
    told->dropped = 0;
}

static struct logged_event event_at(enum event_kind kind, uint64_t at_ns)
{
    return (struct logged_event){.kind = kind, .time = unix_seconds_at(at_ns)};
}

static void tell_missed_exit(struct teller *teller, struct told *told)
{
    struct logged_event event = event_at(EVENT_EXIT, boot_ns());
    double last_watched = store_clock(teller->log.store)->previous.unix_seconds;
    event.time = last_watched > 0 ? last_watched : event.time;
    told->running = told->frozen = false;
    tell(teller, told, event, "unknown, at some time after this, while profilefs was not running");
}

static void tell_held_start(struct teller *teller, struct told *told)
{
    if (!told->held.started_ns)
        return;
    told->started_ns = told->held.started_ns;
    told->noted_ns = boot_ns();
    told->running = told->unsaved = true;
    told->held.started_ns = 0;
    bool early = told->started_ns < teller->began_ns;
    bool lapsed = told->noted_ns - told->started_ns > 7 * DAY * NS_PER_SECOND;
    if (!lapsed && !(early && teller->blind))
        tell(teller, told, event_at(EVENT_START, told->started_ns),
             told->started_ns < model_since_ns(teller->model) ? "started before profilefs did"
                                                              : "started");
}

static void take_names(struct told *told, const struct container *container)
{
    told->unsaved |= told_set_text(&told->name, container->name) && told->running;
    told->unsaved |= told_set_text(&told->job, container->job) && told->running;
    told->owner = container->owner;
    told->payer = container_payer(container);
    told->tenant = container->tenant;
}

static void clear(struct teller *teller, struct told *told, uint64_t at_ns, bool gone)
{
    LIST_EACH(rule, &told->episodes) {
        struct logged_event event = event_at(EVENT_CLEARED, at_ns);
        if (!(event.audiences = episodes_end_review(rule, gone)))
            continue;
        add(teller, told, event, "%s: %s", rule->rule,
            gone ? "the container has gone" : "no longer found");
        status_count("events", 1);
        told->unsaved = true;
    }
    episodes_tidy(&told->episodes);
}

void teller_added(struct teller *teller, const struct container *container)
{
    struct told *told = find_or_add(teller, container->cgroup.path);
    if (!told)
        return;
    TELLING(teller, told);
    if (told->running && told->instance != container->instance)
        tell_missed_exit(teller, told);
    while (told->episodes.count && told->owner != container->owner)
        clear(teller, told, boot_ns(), true);
    take_names(told, container);
    told->instance = container->instance;
    told->serial = container->serial;
    (void)index_set(&teller->by_serial, told->serial, (uintptr_t)told);
}

static struct told *find_listed(struct teller *teller, uint64_t serial)
{
    return (struct told *)(uintptr_t)index_get(&teller->by_serial, serial); /* NOLINT */
}

static bool is_told_run(const struct told *told, const struct container *container)
{
    /* A later mount may have to work out the start of a run anew. */
    return container->started_ns == told->started_ns ||
           (told->running && container->found_running && container->started_ns < told->noted_ns);
}

static void compare_limits(struct teller *teller, struct told *told,
                           const struct limit_texts *limits, bool silently)
{
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        const char *old = told->limits[limit] ?: LIMIT_NOT_SET, *new = limits->of[limit];
        if (!*new || strcmp(old, new) == 0)
            continue;
        char message[EVENT_MESSAGE_SIZE];
        (void)snprintf(message, sizeof(message), "%s: from %s to %s", limit_names[limit], old, new);
        if (!silently) {
            tell_held_start(teller, told);
            tell(teller, told, event_at(EVENT_LIMIT, boot_ns()), message);
        }
        told_set_text(&told->limits[limit], strcmp(new, LIMIT_NOT_SET) == 0 ? "" : new);
        told->unsaved |= told->running;
    }
}

static void compare_freezer(struct teller *teller, struct told *told, int frozen)
{
    if (frozen < 0 || frozen == told->frozen)
        return;
    tell_held_start(teller, told);
    told->frozen = frozen;
    tell(teller, told, event_at(frozen ? EVENT_FREEZE : EVENT_THAW, boot_ns()),
         frozen ? "its processes are paused" : "its processes run again");
}

static bool lacks_name(const struct container *container)
{
    return strlen(container->id) > SHORT_ID_LENGTH &&
           strncmp(container->name, container->id, SHORT_ID_LENGTH) == 0;
}

static void begin_run(struct teller *teller, struct told *told, const struct container *container)
{
    if (told->running)
        tell_missed_exit(teller, told);
    take_names(told, container);
    told->held.started_ns = container->started_ns;
    told->held.until_ns = boot_ns() + NAME_WAIT_NS;
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
        told_set_text(&told->limits[limit], "");
}

void teller_started(struct teller *teller, const struct container *container,
                    const struct conditions *conditions)
{
    struct told *told = find_listed(teller, container->serial);
    if (!told)
        return;
    TELLING(teller, told);
    bool known = is_told_run(told, container);
    if (known && !told->running)
        return; /* a worker has died after telling of its end */
    if (!known)
        begin_run(teller, told, container);
    compare_limits(teller, told, &conditions->limits, !known);
    if (teller->ready && !lacks_name(container))
        tell_held_start(teller, told);
    if (!known && teller->blind && container->started_ns < teller->began_ns)
        told->frozen = conditions->frozen > 0;
    compare_freezer(teller, told, conditions->frozen);
}

void teller_renamed(struct teller *teller, const struct container *container)
{
    struct told *told = find_listed(teller, container->serial);
    if (!told)
        return;
    TELLING(teller, told);
    take_names(told, container);
    if (teller->ready)
        tell_held_start(teller, told);
}

void teller_adjusted(struct teller *teller, const struct container *container,
                     const struct conditions *conditions)
{
    struct told *told = find_listed(teller, container->serial);
    if (!told || (!told->running && !told->held.started_ns))
        return;
    TELLING(teller, told);
    compare_limits(teller, told, &conditions->limits,
                   container->runtime != RUNTIME_NONE &&
                       boot_ns() < container->started_ns + SETTING_UP_NS);
    compare_freezer(teller, told, conditions->frozen);
}

/* The signals are those with which a run is stopped on purpose: HUP, INT, PIPE and TERM. */
static double severity_of_exit(const char *reason)
{
    static const char *const harmless[] = {"exit:0",   "unknown",   "signal:1",
                                           "signal:2", "signal:13", "signal:15"};
    for (size_t i = 0; i < COUNT_OF(harmless); i++) {
        if (strcmp(reason, harmless[i]) == 0)
            return 0;
    }
    return strcmp(reason, "oom") == 0 ? 1 : FAILURE_SEVERITY;
}

void teller_ended(struct teller *teller, const struct container *container, const char *reason)
{
    struct told *told = find_listed(teller, container->serial);
    if (!told)
        return;
    TELLING(teller, told);
    take_names(told, container);
    tell_held_start(teller, told);
    if (!told->running)
        return;
    told->running = told->frozen = false;
    told->started_ns = container->started_ns;
    char message[EVENT_MESSAGE_SIZE];
    (void)snprintf(message, sizeof(message), "%s after %s", reason,
                   human_ms(container_uptime_ms(container, container->ended_ns)).text);
    struct logged_event event = event_at(EVENT_EXIT, container->ended_ns);
    event.severity = severity_of_exit(reason);
    tell(teller, told, event, message);
}

/* One that only goes unwatched from now on has not ended. */
static void note_gone(struct teller *teller, struct told *told)
{
    if (told->running && path_is_within(told->path, model_settings(teller->model)->cgroup_root))
        tell_missed_exit(teller, told);
    told->unsaved |= told->running || told->started_ns || !teller->ready;
    told->running = false;
    told->serial = told->held.started_ns = 0;
}

void teller_removed(struct teller *teller, const struct container *container)
{
    struct told *told = find_listed(teller, container->serial);
    if (!told)
        return;
    TELLING(teller, told);
    (void)index_set(&teller->by_serial, told->serial, 0);
    note_gone(teller, told);
}

/* A PID is the host's, and hidepid would keep a command from some. */
void teller_killed(struct teller *teller, const struct noted_kill *kill)
{
    struct told *told = find_listed(teller, kill->serial) ?: find(teller, NODE_PATH);
    if (!told)
        return;
    TELLING(teller, told);
    tell_held_start(teller, told);
    if (!admit(teller, told, EVENT_OOM))
        return;
    const struct victim_row *victim = &kill->row;
    char command[NAME_SIZE], rest[128] = "killed for lack of memory";
    size_t length = strlen(rest);
    name_from_text(victim->command, "", command);
    if (isnan(victim->time))
        (void)snprintf(rest + length, sizeof(rest) - length, ", while profilefs was not running");
    else if (isfinite(victim->limit_mb))
        (void)snprintf(rest + length, sizeof(rest) - length, ", at a limit of %.0f MB",
                       victim->limit_mb);

    struct logged_event event = event_at(EVENT_OOM, boot_ns());
    event.time = isnan(victim->time) ? event.time : victim->time;
    event.severity = 1;
    event.audiences = victim->pid ? AUDIENCE_STRICT : AUDIENCE_EVERYONE;
    add(teller, told, event, "%.0f process%s %s", kill->count,
        kill->count == 1 ? " was" : "es were", rest);
    if (victim->pid) {
        char size[48] = "";
        if (isfinite(victim->memory_mb))
            (void)snprintf(size, sizeof(size), ", with %.0f MB,", victim->memory_mb);
        event.audiences = AUDIENCE_INSIDE;
        add(teller, told, event, "%s%s was %s", command, size, rest);
        event.audiences = ALL_BUT(AUDIENCE_STRICT | AUDIENCE_INSIDE);
        add(teller, told, event, "%s (PID %d)%s was %s", command, victim->pid, size, rest);
    }
    told->dropped = 0;
}

void teller_reviewed(struct teller *teller, const struct container *container,
                     const finding_rows *findings, uint64_t at_ns)
{
    const char *path = container ? container->cgroup.path : NODE_PATH;
    struct told *told = findings->count ? find_or_add(teller, path) : find(teller, path);
    if (!told)
        return;
    if (container && !told->serial)
        take_names(told, container);
    /* The path may have passed to another since the run that is judged. */
    if (container && container->owner != told->owner)
        return;
    told->judged = true;
    LIST_EACH(finding, findings) {
        struct rule_episodes *rule = episodes_of_rule(&told->episodes, finding->rule);
        struct logged_event event = event_at(EVENT_FINDING, at_ns);
        event.severity = finding->severity;
        event.audiences = rule ? episodes_see(rule, finding) : 0;
        if (!event.audiences)
            continue;
        TELLING(teller, told);
        tell_held_start(teller, told);
        if (!admit(teller, told, EVENT_FINDING))
            continue; /* it is news again at the next review */
        add(teller, told, event, "%s: %s", finding->rule, finding->message);
        episodes_note_told(rule, event.audiences, finding->severity);
        told->unsaved = true;
    }
}

static bool is_gone(const struct told *told)
{
    return !told->serial && !is_node(told);
}

void teller_end_review(struct teller *teller, uint64_t at_ns)
{
    for (struct told *told = teller->by_path; told; told = told->hh.next) {
        if (told->episodes.count && (told->judged || is_gone(told))) {
            TELLING(teller, told);
            clear(teller, told, at_ns, is_gone(told));
        }
        told->judged = false;
    }
}

static int compare_held_starts(const struct told *left, const struct told *right)
{
    return COMPARE(left->held.started_ns, right->held.started_ns);
}

void teller_get_ready(struct teller *teller)
{
    HASH_SORT(teller->by_path, compare_held_starts);
    for (struct told *told = teller->by_path; told; told = told->hh.next) {
        TELLING(teller, told);
        struct container container;
        if (is_gone(told))
            note_gone(teller, told);
        else if (told->running &&
                 container_by_name(teller->model, told->name ?: "", &container) == 0 &&
                 container.serial == told->serial && !container.running && !container.ended_ns)
            tell_missed_exit(teller, told);
        tell_held_start(teller, told);
    }
    teller->ready = true;
}

uint64_t teller_tend(struct teller *teller)
{
    uint64_t now_ns = boot_ns(), due_ns = UINT64_MAX;
    for (struct told *told = teller->by_path, *next; told; told = next) {
        next = told->hh.next;
        if (told->held.started_ns && told->held.until_ns <= now_ns) {
            TELLING(teller, told);
            tell_held_start(teller, told);
        } else if (told->held.started_ns) {
            due_ns = MIN(due_ns, told->held.until_ns);
        } else if (is_gone(told) && !told->episodes.count && told->pace.paid_ns <= now_ns) {
            forget(teller, told); /* until now, a new cgroup at its path has shared its pace */
        } else if (is_gone(told)) {
            due_ns = MIN(due_ns, now_ns + FORGETTING_NS);
        }
    }
    return due_ns;
}

void teller_close(struct teller *teller)
{
    for (struct told *told = teller->by_path; told && teller->ready; told = told->hh.next) {
        TELLING(teller, told);
        tell_held_start(teller, told);
    }
    while (teller->by_path)
        forget(teller, teller->by_path);
    index_free(&teller->by_serial);
    log_close(&teller->log);
}
