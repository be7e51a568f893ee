/* The module that gives `commands`: the processes of a run, ended ones included, by command. */
#include "profilefs/analysis/commands.h"

#include <string.h>
#include <unistd.h>

#include "profilefs/sources/scheduling.h"

#define KEPT_ROWS 63
#define SHOWN_ROWS (KEPT_ROWS + 1)
#define PEAKS_READ_MAX 256
#define TRIES 3

#define HELD_UP_STATES                                                                             \
    (QUEUE_STATES | STATE_BIT(THROTTLED) | STATE_BIT(DISK) | STATE_BIT(NETWORK) |                  \
     STATE_BIT(MEMORY) | STATE_BIT(LOCK))

/* The ended processes of a container's latest run. Only the rows in use are touched. */
struct ended {
    uint64_t serial;
    uint64_t over_ns; /* when that run ended, or 0 */
    uint64_t exits;
    size_t count;
    struct command_row rest, rows[KEPT_ROWS];
};

struct commands {
    struct ended *ended; /* by slot */
    pthread_mutex_t lock;
};
extern const struct module commands_module;

static struct commands *state_of(struct model *model)
{
    return model_state(model, &commands_module);
}

static struct command_row row_of(const struct process_record *process)
{
    struct command_row row = {.uid = process->uid,
                              .count = 1,
                              .cpu_ms = (double)process->state_ns[STATE_RUNNING] / NS_PER_MS,
                              .memory_peak_mb = UNMEASURED};
    for (unsigned state = 0; state < STATE_COUNT; state++) {
        if (HELD_UP_STATES & 1U << state)
            row.blocked_ms += (double)process->state_ns[state] / NS_PER_MS;
    }
    if (process->peak_pages)
        row.memory_peak_mb = (double)process->peak_pages * getpagesize() / BYTES_PER_MB;
    TEXT_COPY(row.command, process->command);
    return row;
}

static void add_to_rest(struct ended *ended, const struct command_row *row)
{
    if (ended->rest.count > 0)
        command_add(&ended->rest, row);
    else
        ended->rest = *row;
}

/* Once it is full, a new command takes the place of one that has used less CPU in all. */
static void add_ended(struct ended *ended, const struct command_row *row)
{
    struct command_row *least = ended->rows;
    for (struct command_row *kept = ended->rows; kept < ended->rows + ended->count; kept++) {
        if (kept->uid == row->uid && strcmp(kept->command, row->command) == 0) {
            command_add(kept, row);
            return;
        }
        least = kept->cpu_ms < least->cpu_ms ? kept : least;
    }
    if (ended->count < KEPT_ROWS) {
        ended->rows[ended->count] = *row;
        __atomic_store_n(&ended->count, ended->count + 1, __ATOMIC_RELEASE);
    } else if (row->cpu_ms > least->cpu_ms) {
        add_to_rest(ended, least);
        *least = *row;
    } else {
        add_to_rest(ended, row);
    }
}

static void on_process_ended(struct model *model, const struct change *change)
{
    struct commands *state = state_of(model);
    const struct holders *holders = change->holders;
    struct command_row row = row_of(change->process);
    LOCKED(&state->lock);
    for (unsigned i = 0; i < holders->count; i++) {
        struct ended *ended = &state->ended[holders->slots[i]];
        if (ended->serial > holders->serials[i])
            continue;
        if (ended->serial != holders->serials[i] ||
            (ended->over_ns && change->process->end_ns > ended->over_ns)) {
            ended->count = ended->over_ns = 0;
            ended->rest.count = 0;
            __atomic_store_n(&ended->serial, holders->serials[i], __ATOMIC_RELEASE);
        }
        add_ended(ended, &row);
        ended->exits++;
    }
}

static void on_ended(struct model *model, const struct change *change)
{
    struct commands *state = state_of(model);
    struct ended *ended = &state->ended[change->container->slot];
    LOCKED(&state->lock);
    if (ended->serial == change->container->serial && !ended->over_ns)
        ended->over_ns = change->container->ended_ns;
}

/* `exits` gets a number that changes with the rows. */
static int copy_ended(struct commands *state, const struct container *container, command_rows *rows,
                      uint64_t *exits)
{
    const struct ended *ended = &state->ended[container->slot];
    LOCKED(&state->lock);
    *exits = ended->exits;
    rows->count = 0;
    bool of_earlier_run = ended->over_ns && ended->over_ns != container->ended_ns;
    if (ended->serial != container->serial || of_earlier_run)
        return 0;
    for (size_t i = 0; i < ended->count; i++) {
        if (LIST_APPEND(rows, ended->rows[i]) < 0)
            return -ENOMEM;
    }
    struct command_row rest = ended->rest;
    TEXT_COPY(rest.command, REST_NAME);
    return rest.count > 0 ? LIST_APPEND(rows, rest) : 0;
}

/* A process that ends between the two lists is in both or in neither, so they are made again. */
static int list_all(const struct target *target, command_rows *rows, process_records *live)
{
    struct commands *state = state_of(target->model);
    const struct container *container = target->container;
    uint64_t before, after;
    if (!container->running)
        return copy_ended(state, container, rows, &after);
    scheduling_flush(target->model);
    int result = copy_ended(state, container, rows, &after);
    for (int tries = 0; result == 0 && tries < TRIES; tries++) {
        before = after;
        live->count = 0;
        result = scheduling_live_processes(target->model, container, live);
        scheduling_flush(target->model);
        if (result == 0)
            result = copy_ended(state, container, rows, &after);
        if (after == before)
            break;
    }
    return result;
}

static int busiest_first(const void *left, const void *right)
{
    const struct process_record *a = left, *b = right;
    return COMPARE(b->state_ns[STATE_RUNNING], a->state_ns[STATE_RUNNING]);
}

static int add_live(process_records *live, command_rows *rows)
{
    LIST_SORT(live, busiest_first);
    LIST_EACH(process, live) {
        struct command_row row = row_of(process);
        struct figures own;
        figures_clear(&own);
        if (process - live->items < PEAKS_READ_MAX && process_read_memory(process->pid, &own) == 0)
            row.memory_peak_mb = own.of[FIGURE_MEMORY_PEAK_BYTES] / BYTES_PER_MB;
        if (LIST_APPEND(rows, row) < 0)
            return -ENOMEM;
    }
    return 0;
}

static void fill(const struct target *target, source_set sources, struct profile *profile)
{
    (void)sources;
    if (target->kind != SUBJECT_CONTAINER)
        return;
    CLEANUP(list_free) process_records live = {0};
    if (list_all(target, &profile->commands, &live) < 0 ||
        add_live(&live, &profile->commands) < 0 ||
        scheduling_check_exits(target->model, target->container, target->container->started_ns) <
            0) {
        profile_clear_table(profile, &schema_tables[TABLE_COMMANDS]);
        return;
    }
    commands_fold(&profile->commands, true, SHOWN_ROWS);
    profile->measured[TABLE_COMMANDS] = true;
}

/* The rows of the users whose processes the reader may not see have gone by now. */
static void conclude(struct model *model, source_set sources, struct profile *profile)
{
    (void)model;
    if (WANTS(sources, SOURCE_COMMANDS))
        commands_fold(&profile->commands, false, SIZE_MAX);
}

const struct module commands_module = {
    .state_size = sizeof(struct commands),
    .region_name = "commands",
    .region_size = CONTAINER_SLOTS * sizeof(struct ended),
    .sources = SOURCE_LIST(SOURCE_COMMANDS),
    .fill = fill,
    .conclude = conclude,
    .on[CHANGE_ENDED] = on_ended,
    .on[CHANGE_PROCESS_ENDED] = on_process_ended,
};
