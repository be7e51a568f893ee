#include "fs/sources/scheduling/exits.h"

#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>

/* Exits come in bursts; a pause between rounds makes each worth the wake-up. */
#define ROUND_PAUSE_MS 5
#define PENDING_INTERVAL_MS 100

struct process_record process_record_of(const struct process_identity *identity, uint64_t end_ns)
{
    struct process_record record = {
        .pid = (pid_t)identity->pid,
        .parent = (pid_t)identity->parent,
        .uid = identity->uid,
        .start_ns = identity->start_ns,
        .end_ns = end_ns,
        .parent_start_ns = identity->parent_start_ns,
        .tag = identity->tag,
        .namespace_init = identity->namespace_init,
    };
    memcpy(record.command, identity->command, TASK_NAME_SIZE - 1);
    return record;
}

/* False if it should wait for discovery to list a cgroup that it was in. */
static bool find_holders(struct traced *traced, const struct exit_event *event, bool urgent,
                         struct holders *holders)
{
    LOCKED(&traced->table->lock);
    csets_refresh(&traced->csets, false);
    const struct holders *found = cset_holders(&traced->csets, event->cset, event->cset_serial);
    holders->count = 0;
    for (unsigned i = 0; found && i < found->count; i++) {
        if (!stats_at(traced->table, found->slots[i], found->serials[i]))
            continue;
        holders->slots[holders->count] = found->slots[i];
        holders->serials[holders->count++] = found->serials[i];
    }
    return !found || (urgent && found->count) ||
           !cset_is_new(&traced->csets, event->cset, boot_ns());
}

static void announce_exits(struct exits *exits, bool urgent)
{
    tracer_take_exits(exits->traced->tracer, &exits->queued);
    size_t waiting = 0;
    LIST_EACH(event, &exits->queued) {
        struct holders holders;
        if (!find_holders(exits->traced, event, urgent, &holders)) {
            exits->queued.items[waiting++] = *event;
            continue;
        }
        struct process_record record = process_record_of(&event->identity, event->end_ns);
        memcpy(record.state_ns, event->state_ns, sizeof(record.state_ns));
        record.busiest_ns = event->busiest_ns;
        record.cpus = event->cpus;
        record.peak_pages = event->peak_pages;
        record.requeued_ns = event->requeued_ns;
        record.parent_place = (struct process_place){event->parent_serial, event->parent_slot};
        record.ended = true;
        record.childless = !event->outlived_child;
        record.wait_status = event->wait_status;
        record.oom_killed = event->oom_killed;
        struct change change = {CHANGE_PROCESS_ENDED, .holders = &holders, .process = &record};
        model_announce(exits->traced->csets.model, &change);
    }
    exits->queued.count = waiting;
}

void exits_flush(struct exits *exits)
{
    LOCKED(&exits->lock);
    announce_exits(exits, true);
}

/* Collects blame and frees empty cgroup sets. Gives the milliseconds until blame is next due. */
static int do_upkeep(struct traced *traced, uint64_t now_ns, pid_list *emptied, bool *pending)
{
    LOCKED(&traced->table->lock);
    csets_refresh(&traced->csets, false);
    traced_count_shares(traced);

    /* Blame names cgroup sets by slot, so it is collected before any that it names can be freed. */
    if (traced->csets.pending.count && now_ns > traced->blamed_ns + PENDING_INTERVAL_MS * NS_PER_MS)
        traced_collect(traced);
    else if (now_ns >= traced->collect_due_ns)
        traced_make_room(traced);
    *pending = csets_advance(&traced->csets, now_ns, emptied);
    return (int)((traced->collect_due_ns - now_ns) / NS_PER_MS) + 1;
}

/* Gives the milliseconds to the next round if nothing happens. */
static int do_round(struct exits *exits, bool woken)
{
    CLEANUP(list_free) pid_list emptied = {0};
    LOCKED(&exits->lock);
    uint64_t now_ns = boot_ns();
    announce_exits(exits, false);
    bool pending;
    int due_ms = do_upkeep(exits->traced, now_ns, &emptied, &pending);
    LIST_EACH(slot, &emptied)
        container_recheck(exits->traced->csets.model, (uint32_t)*slot);
    if (!pending && !exits->queued.count)
        return due_ms;

    /* A set that has just emptied is reported in the next round, so that one comes soon. */
    if (woken)
        return ROUND_PAUSE_MS;
    return due_ms < PENDING_INTERVAL_MS ? due_ms : PENDING_INTERVAL_MS;
}

static void *follow_exits(void *context)
{
    struct exits *exits = context;
    pthread_setname_np(pthread_self(), "exits");
    struct pollfd events[] = {{exits->stop_fd, POLLIN, 0},
                              {tracer_exits_fd(exits->traced->tracer), POLLIN, 0}};
    for (int timeout = 0; poll(events, 2, timeout) < 0 || !events[0].revents;) {
        if (events[1].revents)
            poll(events, 1, ROUND_PAUSE_MS);
        bool has_grown = tracer_make_room(exits->traced->tracer) > 0;
        timeout = do_round(exits, events[1].revents);
        timeout = has_grown ? 0 : timeout;
    }
    return NULL;
}

int exits_start(struct exits *exits)
{
    exits->stop_fd = eventfd(0, EFD_CLOEXEC);
    int result =
        exits->stop_fd < 0 ? -errno : -pthread_create(&exits->thread, NULL, follow_exits, exits);
    exits->running = result == 0;
    if (!exits->running)
        close_fd(&exits->stop_fd);
    return result;
}

void exits_stop(struct exits *exits)
{
    if (exits->running) {
        eventfd_write(exits->stop_fd, 1);
        pthread_join(exits->thread, NULL);
        close_fd(&exits->stop_fd);
        exits->running = false;
    }
    LOCKED(&exits->lock);
    LIST_FREE(&exits->queued);
}
