/*
 * The module behind full_disks. Its thread surveys the mounts of whoever writes, and of everyone in
 * turn. While a filesystem is short of room, it listens for writes that fail.
 */
#include <string.h>

#include "fs/sources/disks/fullness.h"
#include "fs/sources/disks/owners.h"
#include "profilefs/base/pace.h"
#include "profilefs/base/random.h"
#include "profilefs/base/status.h"
#include "profilefs/base/waker.h"
#include "profilefs/model/rest.h"
#include "profilefs/probes/guard.h"

#define TICKS_PER_WINDOW_MIN 4

/* A filesystem is surveyed before it could fill at this rate. */
#define FILLING_MB_PER_TICK 2048.0

/* A survey takes a process, and so these are few. */
#define SURVEYS_PER_TICK 2
#define SURVEYS_PER_WINDOW 4
#define LOOKS_PER_WINDOW 8
#define RESTING_LAPS 8  /* a container at rest has its turn in one of so many */
#define ROOMY_WINDOWS 6 /* between surveys of the node, while nothing is known to be tight */

/* To listen costs every system call, so no tenant may keep it up for long. */
#define LISTEN_NS (60 * NS_PER_SECOND)
#define LISTEN_ONE_TICK_IN 10 /* at other times, while a write may fail */
static const struct pace_rule listening_rule = {
    .factor = 20, .burst_ns = 2400 * NS_PER_SECOND, .longest_wait_ns = LISTEN_NS};

#define CONTAINER_TIGHT_MAX 8
#define NODE_TIGHT_MAX 1024
#define PENDING_MAX 4

/* A container, or with no holders the node, that has something tight or is to be surveyed. */
struct writer {
    struct holders holders;
    pid_t pid;      /* one that wrote, whose mounts may differ from the others'; or 0 */
    uint64_t wrote; /* to this filesystem, if that is why it is due */
    bool due;
    uint64_t surveyed_ns;
    failed_writes pending;
    tight_filesystems tight;
};

struct space {
    struct model *model;
    struct space_tracer *tracer;
    pthread_t thread;
    _Atomic bool running;
    struct waker waker;
    uint64_t tick_ns, window_ns;

    pthread_mutex_t lock; /* the thread holds it to change `writers`, and others to read them */
    LIST_OF(struct writer) writers;

    /* The rest is the thread's. */
    struct place {
        uint64_t surveyed_ns, next_ns;
    } places[WRITE_PLACES];
    struct seen_write writes[WRITE_PLACES];
    uint64_t listen_until_ns;
    struct pace listening;
    uint64_t listening_ns; /* since when, or 0 */
    uint64_t round_ns;
    uint32_t rounds, laps, next_slot;
};
extern const struct module space_module;

static uint64_t serial_of(const struct holders *holders)
{
    return holders->count ? holders->serials[0] : 0;
}

static struct writer *find_writer(const struct space *space, uint64_t serial)
{
    LIST_EACH(writer, &space->writers) {
        if (serial_of(&writer->holders) == serial)
            return writer;
    }
    return NULL;
}

/* The result lasts until the next is added. */
static struct writer *writer_of(struct space *space, const struct holders *holders)
{
    LOCKED(&space->lock);
    struct writer *writer = find_writer(space, serial_of(holders)) ?: LIST_ADD(&space->writers);
    if (writer && holders->count > writer->holders.count)
        writer->holders = *holders;
    return writer;
}

static bool find_running(const struct space *space, const struct holders *holders,
                         struct container *container)
{
    struct container_mark mark = {holders->serials[0], holders->slots[0]};
    return container_by_mark(space->model, &mark, container) == 0 && container->running;
}

static bool is_failing(const struct writer *writer)
{
    LIST_EACH(tight, &writer->tight) {
        if (tight_is_failing(tight))
            return true;
    }
    return false;
}

static uint32_t place_of(uint64_t device)
{
    return write_place(kernel_device_number(device));
}

/* A server is asked only about a filesystem that someone writes to. */
static bool wants(const struct mounted *filesystem, void *context)
{
    const struct writer *writer = context;
    bool concerned =
        filesystem->device == writer->wrote || tight_find(&writer->tight, filesystem->device);
    LIST_EACH(failed, &writer->pending)
        concerned |= device_number(failed->write.device) == filesystem->device;
    return filesystem->writable && (concerned || !filesystem->served);
}

static int read_mounts(const struct space *space, struct writer *writer, mounted_list *survey)
{
    struct container container;
    if (!writer->holders.count)
        return process_read_filesystems(process_on_host(), TENANT_ROOT, wants, writer, survey);
    if (!find_running(space, &writer->holders, &container))
        return -ESRCH;
    struct membership membership;
    if (writer->pid && model_membership(space->model, writer->pid, &membership) == 0 &&
        membership.container_mark.serial == container.serial &&
        process_read_filesystems(writer->pid, container.tenant, wants, writer, survey) == 0)
        return 0;
    writer->pid = cgroup_any_process(&container.cgroup);
    return process_read_filesystems(writer->pid, container.tenant, wants, writer, survey);
}

static void listen_for_a_while(struct space *space)
{
    space->listen_until_ns = boot_ns() + LISTEN_NS;
}

static void note_surveyed(struct space *space, const mounted_list *survey, uint64_t began_ns)
{
    LIST_EACH(filesystem, survey) {
        uint32_t place = place_of(filesystem->device);
        double ticks = filesystem->mount.available_mb / FILLING_MB_PER_TICK;
        double pause_ns = fmin(ticks * (double)space->tick_ns, 2.0 * (double)space->window_ns);
        if (device_number(space->writes[place].device) == filesystem->device)
            space->places[place] = (struct place){began_ns, began_ns + (uint64_t)pause_ns};
    }
}

/* The write that fills a filesystem mostly comes before anything listens. */
static void suspect_last_writer(struct space *space, struct writer *writer)
{
    struct tight_filesystem *tight = tight_find(&writer->tight, writer->wrote);
    const struct seen_write *last = &space->writes[place_of(writer->wrote)];
    if (!writer->wrote || !tight || tight->room != ROOM_NONE || tight->failed_ns)
        return;
    listen_for_a_while(space);
    struct holders holders = owner_holders(space->model, &last->owner);
    if ((!space->listening_ns || last->at_ns < space->listening_ns) &&
        device_number(last->device) == writer->wrote &&
        serial_of(&holders) == serial_of(&writer->holders))
        tight->unheard_ns = last->at_ns;
}

static void survey_writer(struct space *space, struct writer *writer)
{
    CLEANUP(list_free) mounted_list survey = {0};
    writer->surveyed_ns = boot_ns();
    int result = read_mounts(space, writer, &survey);
    note_surveyed(space, &survey, writer->surveyed_ns);

    LOCKED(&space->lock);
    size_t most = writer->holders.count ? CONTAINER_TIGHT_MAX : NODE_TIGHT_MAX;
    enum room room = result == 0 ? tight_survey(&writer->tight, &survey, most) : ROOM_ENOUGH;
    if (room == ROOM_NONE || (room == ROOM_LOW && writer->wrote))
        listen_for_a_while(space);
    const struct writer *node = find_writer(space, 0);
    LIST_EACH(failed, &writer->pending) {
        if (!failure_is_of_storage(failed, &survey, node ? &node->tight : NULL))
            continue;
        const struct tight_filesystem *tight =
            tight_add_failure(&writer->tight, &survey, failed, most);
        if (tight && tight->room != ROOM_NONE) /* only more failures tell that it lasts */
            listen_for_a_while(space);
    }
    suspect_last_writer(space, writer);
    LIST_EACH(other, &space->writers) {
        if (other != writer && !writer->holders.count)
            tight_measure(&other->tight, &survey);
    }
    LIST_FREE(&writer->pending);
    writer->wrote = 0;
    writer->due = false;
}

static struct writer *make_due(struct space *space, const struct seen_write *write)
{
    struct holders holders = owner_holders(space->model, &write->owner);
    struct writer *writer = writer_of(space, &holders);
    if (writer) {
        writer->due = true;
        writer->pid = (pid_t)write->pid;
    }
    return writer;
}

static void take_writes(struct space *space, uint64_t now_ns)
{
    space_tracer_read_writes(space->tracer, space->writes);
    for (size_t i = 0; i < WRITE_PLACES; i++) {
        const struct seen_write *write = &space->writes[i];
        struct place *place = &space->places[i];
        if (write->at_ns <= place->surveyed_ns || now_ns < place->next_ns)
            continue;
        struct writer *writer = make_due(space, write);
        if (!writer || writer->wrote)
            continue;
        writer->wrote = device_number(write->device);
        /* A survey that finds it replaces this. */
        *place = (struct place){now_ns, now_ns + space->window_ns};
    }
}

static void take_failures(struct space *space)
{
    CLEANUP(list_free) failed_writes failures = {0};
    space_tracer_take_failures(space->tracer, &failures);
    LIST_EACH(failed, &failures) {
        struct writer *writer = make_due(space, &failed->write);
        if (writer && writer->pending.count < PENDING_MAX)
            LIST_APPEND(&writer->pending, *failed);
    }
}

/* One who writes again while failures are heard needs no guess. */
static void judge_suspects(struct space *space, struct writer *writer)
{
    LIST_EACH(tight, &writer->tight) {
        const struct seen_write *last = &space->writes[place_of(tight->device)];
        if (!tight->unheard_ns || !space->listening_ns)
            continue;
        struct holders holders = owner_holders(space->model, &last->owner);
        tight->suspected = writer->pending.count || last->at_ns < space->listening_ns ||
                           device_number(last->device) != tight->device ||
                           serial_of(&holders) != serial_of(&writer->holders);
        if (!tight->suspected)
            tight->unheard_ns = 0;
    }
}

static void free_writer(struct writer *writer)
{
    LIST_FREE(&writer->pending);
    LIST_FREE(&writer->tight);
}

static void review_writers(struct space *space, uint64_t now_ns)
{
    LOCKED(&space->lock);
    size_t kept = 0;
    struct container container;
    LIST_EACH(writer, &space->writers) {
        judge_suspects(space, writer);
        if (!writer->pending.count)
            tight_expire(&writer->tight, now_ns - MIN(now_ns, 2 * space->window_ns));
        writer->due |= is_failing(writer);
        bool ended = writer->due && writer->holders.count &&
                     !find_running(space, &writer->holders, &container);
        if (ended || (!writer->due && !writer->tight.count))
            free_writer(writer);
        else
            space->writers.items[kept++] = *writer;
    }
    space->writers.count = kept;
}

static void survey_due(struct space *space)
{
    for (int left = SURVEYS_PER_TICK; left > 0; left--) {
        struct writer *first = NULL;
        LIST_EACH(writer, &space->writers) {
            if (writer->due && (!first || writer->surveyed_ns < first->surveyed_ns))
                first = writer;
        }
        if (first)
            survey_writer(space, first);
    }
}

/* The node, and the next few containers that have mounts of their own. */
static void survey_in_turn(struct space *space)
{
    bool due = space->rounds++ % ROOMY_WINDOWS == 0;
    LIST_EACH(known, &space->writers)
        due |= known->tight.count > 0;
    struct writer *writer = due ? writer_of(space, &(struct holders){0}) : NULL;
    if (writer)
        survey_writer(space, writer);
    uint64_t hosts = 0, own;
    struct container container;
    for (int looks = 0, surveys = 0; looks < LOOKS_PER_WINDOW && surveys < SURVEYS_PER_WINDOW &&
                                     !waker_is_stopped(&space->waker);
         looks++) {
        if (container_next(space->model, space->next_slot, &container) < 0) {
            space->next_slot = 0;
            space->laps++;
            return;
        }
        space->next_slot = container.slot + 1;
        if (rest_is_resting(space->model, &container) &&
            (space->laps + container.slot) % RESTING_LAPS)
            continue;
        pid_t pid = container.running ? cgroup_any_process(&container.cgroup) : 0;
        if (pid && !hosts)
            process_namespace(process_on_host(), "mnt", &hosts);
        if (!pid || process_namespace(pid, "mnt", &own) < 0 || own == hosts)
            continue;
        surveys++;
        if ((writer = writer_of(space, &(struct holders){1, {container.slot}, {container.serial}})))
            survey_writer(space, writer);
    }
}

static bool may_fail(const struct space *space, const struct tight_filesystem *tight)
{
    const struct seen_write *last = &space->writes[place_of(tight->device)];
    return tight->room != ROOM_LOW || tight->failed_ns ||
           (device_number(last->device) == tight->device && last->at_ns + LISTEN_NS > boot_ns());
}

static void listen_if_needed(struct space *space)
{
    bool listens = false;
    LIST_EACH(writer, &space->writers) {
        LIST_EACH(tight, &writer->tight)
            listens |= may_fail(space, tight);
    }
    uint64_t now_ns = boot_ns();
    if (listens && now_ns < space->listen_until_ns &&
        pace_wait_ns(&space->listening, &listening_rule, now_ns) == 0)
        pace_charge(&space->listening, &listening_rule, now_ns, space->tick_ns);
    else
        listens &= random_id() % LISTEN_ONE_TICK_IN == 0;
    if (listens == (space->listening_ns != 0))
        return;
    int result = space_tracer_listen(space->tracer, listens);
    space->listening_ns = listens && result == 0 ? boot_ns() : 0;
    if (result < 0)
        status_set("disk_space", "on, but failed writes are not seen: %s", strerror(-result));
    else
        status_set("disk_space", listens ? "on, and listening for failed writes" : "on");
}

static void *watch(void *context)
{
    pthread_setname_np(pthread_self(), "disk-space");
    guard_this_thread();
    struct space *space = context;
    while (waker_sleep(&space->waker, space->tick_ns)) {
        uint64_t now_ns = boot_ns();
        take_writes(space, now_ns);
        take_failures(space);
        review_writers(space, now_ns);
        if (now_ns >= space->round_ns) {
            space->round_ns = now_ns + space->window_ns;
            survey_in_turn(space);
        }
        survey_due(space);
        listen_if_needed(space);
    }
    return NULL;
}

static void add_row(struct profile *profile, const struct full_disk_row *row)
{
    LIST_EACH(known, &profile->full_disks) {
        if (strcmp(known->mountpoint, row->mountpoint) == 0) {
            known->failures += row->failures;
            return;
        }
    }
    if (profile->full_disks.count < schema_tables[TABLE_FULL_DISKS].rows_max)
        LIST_APPEND(&profile->full_disks, *row);
}

static void add_rows(const struct writer *writer, struct profile *profile)
{
    LIST_EACH(tight, &writer->tight) {
        if (tight_is_failing(tight))
            add_row(profile, &tight->row);
    }
}

/* The node answers for its own filesystems, whoever writes to them, and by its own names. */
static void add_node_rows(const struct writer *node, const struct writer *writer,
                          struct profile *profile)
{
    LIST_EACH(tight, &writer->tight) {
        const struct tight_filesystem *own =
            tight_is_failing(tight) ? tight_find(&node->tight, tight->device) : NULL;
        if (!own || !*own->row.mountpoint)
            continue;
        struct full_disk_row row = *tight->row.mountpoint ? tight->row : own->row;
        row.failures = tight->row.failures;
        TEXT_COPY(row.mountpoint, own->row.mountpoint);
        add_row(profile, &row);
    }
}

static void fill(const struct target *target, source_set sources, struct profile *profile)
{
    (void)sources;
    struct space *space = model_state(target->model, &space_module);
    if (!space->running || target->kind == SUBJECT_TASK)
        return;
    LOCKED(&space->lock);
    const struct writer *node = target->container ? NULL : find_writer(space, 0);
    LIST_EACH(writer, &space->writers) {
        if (node)
            add_node_rows(node, writer, profile);
        else if (target->container && holders_include(&writer->holders, target->container->serial))
            add_rows(writer, profile);
    }
    const struct table *table = &schema_tables[TABLE_FULL_DISKS];
    rows_sort(table, profile_rows(profile, table));
    profile->measured[TABLE_FULL_DISKS] = true;
}

static int start(struct model *model, struct error *error)
{
    (void)error;
    struct space *space = model_state(model, &space_module);
    struct error why = {"--no-bpf"};
    if (model_settings(model)->no_bpf)
        space_tracer_discard();
    else
        space->tracer = space_tracer_open(&why);
    if (space->tracer)
        status_set("disk_space", "on");
    else
        status_set("disk_space", "off: %s", why.text);
    space->model = model;
    space->window_ns = model_settings(model)->window_seconds * NS_PER_SECOND;
    space->tick_ns = MIN(NS_PER_SECOND, space->window_ns / TICKS_PER_WINDOW_MIN);
    return 0;
}

static void ready(struct model *model)
{
    struct space *space = model_state(model, &space_module);
    space->running = space->tracer && pthread_create(&space->thread, NULL, watch, space) == 0;
    if (space->tracer && !space->running)
        status_set("disk_space", "off: cannot start a thread");
}

static void stop(struct model *model)
{
    struct space *space = model_state(model, &space_module);
    waker_stop(&space->waker);
    if (space->running)
        pthread_join(space->thread, NULL);
    space_tracer_close(space->tracer);
    LIST_EACH(writer, &space->writers)
        free_writer(writer);
    LIST_FREE(&space->writers);
}

const struct module space_module = {
    .state_size = sizeof(struct space),
    .start = start,
    .ready = ready,
    .stop = stop,
    .sources = SOURCE_LIST(SOURCE_SPACE),
    .fill = fill,
};
