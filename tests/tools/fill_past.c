/*
 * fill_past STATE_DIR CONTAINERS USERS HOURS puts a past before the windows that a store has,
 * through the daemon's own recorder and merger, and prints when it ends.
 *
 * Each container is like one that was really recorded there. Whatever changed in that one changes
 * by up to a fifth more, at random, and its totals go on rising. A quarter always have a mild
 * finding, and each has a serious one for five minutes a day.
 */
#include <err.h>
#include <string.h>

#include "fs/record/past/merger.h"
#include "profilefs/model/module.h"

#define WINDOW_MS 10000
#define WINDOWS_A_DAY 8640

extern const struct module store_module;

struct model_container {
    LIST_OF(struct profile) windows;
};
static LIST_OF(struct model_container) models;
static struct profile node;

static void add_window(struct profile *profile)
{
    LIST_EACH(model, &models) {
        if (strcmp(model->windows.items->texts[TEXT_NAME], profile->texts[TEXT_NAME]) == 0) {
            LIST_APPEND(&model->windows, *profile);
            return;
        }
    }
    struct model_container *model = LIST_ADD(&models);
    LIST_APPEND(&model->windows, *profile);
}

/* Gives when the real windows begin. */
static int64_t read_models(struct store *store)
{
    minute_list minutes = {0};
    minutes_list_unmerged(store, &minutes);
    LIST_EACH(minute, &minutes) {
        for (size_t i = 0; i < minute->count; i++) {
            struct frame base = {0}, frame = {0};
            struct store_key key = minute_window_key(minute, 0, i);
            frame_load(store, &key, &base, &frame);
            LIST_EACH(entry, &frame.entries) {
                struct profile profile;
                if (entry->apart || frame_unpack(&frame, entry, &profile) < 0)
                    continue;
                if (profile.kind == SUBJECT_NODE)
                    node = profile;
                else if (profile.figures.of[FIGURE_RESPONSE_COUNT] > 0)
                    add_window(&profile);
            }
        }
    }
    if (!models.count)
        errx(1, "the store has no window of a server at work");
    return minutes.items->windows[0].from + minutes.items->wall_offset_ms;
}

static double vary(double value, double first, double last, bool rises, double windows, size_t of)
{
    if (first == last || !isfinite(value))
        return value;
    if (rises && last > first)
        return first + (last - first) / (double)(of - 1) * (windows + 0.4 * drand48());
    return value * (0.8 + 0.4 * drand48());
}

static void vary_rows(struct profile *profile, unsigned number, double windows)
{
    TABLE_EACH(table) {
        if (!table->rows_recorded)
            continue;
        ROW_EACH(row, table, profile_rows(profile, table)) {
            COLUMN_EACH(column, table) {
                char *cell = row + column->offset;
                if (column->type == TYPE_NUMBER && column->over_time != AS_LATEST)
                    *(double *)cell *= 0.8 + 0.4 * drand48();
                else if (column->type == TYPE_CONTAINER || column->type == TYPE_PEER)
                    snprintf(cell + strlen(cell), 40, "_deployment-%08x_main",
                             number * 2654435761U);
            }
        }
    }
    LIST_EACH(process, &profile->processes) {
        process->pid += (pid_t)(100 * number);
        process->uptime = (windows + drand48() / 100) * WINDOW_MS;
    }
}

static void add_finding(struct profile *profile, const char *rule, double severity)
{
    struct finding_row *finding = LIST_ADD(&profile->findings);
    *finding = (struct finding_row){severity + drand48() / 10, .lost = drand48(), .audiences = 31};
    TEXT_COPY(finding->rule, rule);
    snprintf(finding->message, sizeof(finding->message),
             "held back by its CPU quota for %.0f%% of its working time (%.1f ms a request); raise "
             "the limit above %.2f CPUs, with resources.limits.cpu in the pod's specification",
             100 * drand48(), 50 * drand48(), 4 * drand48());
}

static void make_window(unsigned number, int64_t window, struct profile *profile)
{
    const struct model_container *model = &models.items[number % models.count];
    size_t count = model->windows.count;
    const struct profile *first = model->windows.items, *last = first + count - 1;
    profile_copy(first + (size_t)lrand48() % count, profile);
    double windows = (double)window + 1000.0 * number;
    for (size_t i = 0; i < FIGURE_COUNT; i++)
        profile->figures.of[i] =
            vary(profile->figures.of[i], first->figures.of[i], last->figures.of[i],
                 figure_fields[i].over_time == AS_LATEST, windows, count);
    struct blocked_times *times = &profile->blocked;
    for (size_t i = 0; i < STATE_COUNT; i++) {
        times->recent_ms[i] = vary(times->recent_ms[i], 0, 1, false, windows, count);
        times->total_ms[i] = vary(times->total_ms[i], first->blocked.total_ms[i],
                                  last->blocked.total_ms[i], true, windows, count);
    }
    vary_rows(profile, number, windows);

    char name[64], id[72], path[160];
    snprintf(name, sizeof(name), "namespace_deployment-5d8f7c9b64-%05u_main", number);
    for (uint64_t i = 0, part = hash_text(name); i < 4; i++, part = hash_text(id))
        snprintf(id + 16 * i, 17, "%016llx", (unsigned long long)part);
    snprintf(path, sizeof(path), "/kubepods/burstable/pod%.32s/%s", id + 7, id);
    profile_set_text(profile, TEXT_NAME, name);
    profile_set_text(profile, TEXT_ID, id);
    profile_set_text(profile, TEXT_CGROUP, path);
    profile->findings.count = 0;
    if ((window + 997 * (int64_t)number) % WINDOWS_A_DAY < 30)
        add_finding(profile, "cpu_throttled", 0.7);
    if (number % 4 == 0)
        add_finding(profile, "noisy_neighbor", 0.2);
}

int main(int argc, char **argv)
{
    if (argc != 5)
        errx(2, "usage: fill_past STATE_DIR CONTAINERS USERS HOURS");
    unsigned containers = (unsigned)strtoul(argv[2], NULL, 10);
    unsigned users = (unsigned)strtoul(argv[3], NULL, 10);
    int64_t windows = strtoll(argv[4], NULL, 10) * WINDOWS_A_DAY / 24;
    struct settings settings = {.state_dir = argv[1], .store_limit_bytes = 8ULL << 30};
    static const struct module *const modules[] = {&store_module, NULL};
    struct model *model = model_new(modules, &settings);
    struct error error;
    if (!model || store_module.start(model, &error) < 0)
        errx(1, "cannot open the store");
    struct store *store = store_of(model);

    int64_t end_ms = read_models(store) / MINUTE_MS * MINUTE_MS - MINUTE_MS;
    struct clocks clocks = {"000000000000f111", end_ms - windows * WINDOW_MS, 0};
    struct recorder recorder = {.store = store};
    struct merger merger = {.store = store};
    for (int64_t window = 0; window < windows; window++) {
        struct window_span span = {window * WINDOW_MS, (window + 1) * WINDOW_MS};
        bool new_minute = recorder_begin(&recorder, &clocks, span);
        for (unsigned number = 0; number < containers; number++) {
            CLEANUP(profile_free) struct profile profile;
            make_window(number, window, &profile);
            recorder_add(&recorder, number % users, profile.texts[TEXT_NAME], false, &profile);
        }
        recorder_add(&recorder, 0, NODE_ENTRY, false, &node);
        recorder_end(&recorder);
        if (!new_minute)
            continue;
        merger_run(&merger, &clocks, span.to, 1);
        store_remove(store, &(struct store_key){COLLECTION_MARKS, "nothing", 0, 0});
        store_sync(store, COLLECTION_MARKS, 60000);
    }
    store_module.stop(model);
    printf("%lld\n", (long long)(end_ms / 1000));
    return 0;
}
