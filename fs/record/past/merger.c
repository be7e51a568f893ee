#include "fs/record/past/merger.h"

#include <string.h>
#include <sys/param.h>

#include "profilefs/analysis/blend.h"
#include "profilefs/base/status.h"

#define UNMERGED_MS (60 * MINUTE_MS)
#define LEAD_MS (5 * MINUTE_MS) /* before an incident */
#define MINUTES_A_BASE 15

/* Past this, even an incident's windows are merged, so that any frame is quick to read. */
#define KEPT_BYTES_MAX ((size_t)4 << 20)

static int64_t end_of(const struct minute_index *minute)
{
    return minute->windows[minute->count - 1].to;
}

static bool is_due(const struct minute_index *minute, const struct clocks *clocks, int64_t now_ms)
{
    if (strcmp(minute->boot, clocks->boot) == 0)
        return now_ms - end_of(minute) >= UNMERGED_MS;
    int64_t age_ms = now_ms + clocks->wall_offset_ms - end_of(minute) - minute->wall_offset_ms;
    return MAX(age_ms, now_ms) >= UNMERGED_MS;
}

static int list_troubled(const minute_list *all, const struct minute_index *minute,
                         struct index *troubled)
{
    LIST_EACH(later, all) {
        if (strcmp(later->boot, minute->boot) != 0 || end_of(later) < end_of(minute) ||
            later->windows[0].from > end_of(minute) + LEAD_MS)
            continue;
        LIST_EACH(mark, &later->troubled) {
            if (index_set(troubled, *mark, 1) < 0)
                return -ENOMEM;
        }
    }
    return 0;
}

/* One payer's frames, which are gone through side by side, a name at a time. */
struct windows {
    const struct minute_index *minute;
    struct frame base;
    struct frame frames[MINUTE_WINDOWS_MAX];
    size_t next[MINUTE_WINDOWS_MAX];
};

static void windows_free(struct windows *windows)
{
    frame_free(&windows->base);
    for (size_t i = 0; i < COUNT_OF(windows->frames); i++)
        frame_free(&windows->frames[i]);
}

static int load_windows(struct store *store, uid_t payer, struct windows *windows)
{
    for (size_t i = 0; i < windows->minute->count; i++) {
        struct store_key key = minute_window_key(windows->minute, payer, i);
        int result = frame_load(store, &key, &windows->base, &windows->frames[i]);
        if (result < 0 && result != -ENOENT)
            return result;
    }
    return 0;
}

static const struct frame_entry *peek(const struct windows *windows, size_t window)
{
    const struct frame *frame = &windows->frames[window];
    size_t next = windows->next[window];
    return next < frame->entries.count ? &frame->entries.items[next] : NULL;
}

static const struct frame_entry *first_by_name(const struct windows *windows)
{
    const struct frame_entry *first = NULL;
    for (size_t i = 0; i < windows->minute->count; i++) {
        const struct frame_entry *entry = peek(windows, i);
        if (entry && (!first || compare_names(entry->name, first->name) < 0))
            first = entry;
    }
    return first;
}

/* A name may pass to another container, which not the same readers may see. */
static bool have_one_origin(const struct profile *a, const struct profile *b)
{
    return strcmp(a->texts[TEXT_CGROUP] ?: "", b->texts[TEXT_CGROUP] ?: "") == 0 &&
           fmax(a->figures.of[FIGURE_UID], -1) == fmax(b->figures.of[FIGURE_UID], -1);
}

static bool can_blend(const struct profile *a, const struct profile *b)
{
    return have_one_origin(a, b) &&
           strcmp(a->texts[TEXT_STATE] ?: "", b->texts[TEXT_STATE] ?: "") == 0;
}

/* `blended` has the name and the windows. */
static void add_blend(struct frame_writer *writer, struct frame_entry *blended, struct blend *blend)
{
    if (!blended->windows)
        return;
    blend_finish(blend);
    frame_add(writer, blended, &blend->profile);
    blend_free(blend);
    blend_init(blend, SUBJECT_CONTAINER);
    blended->windows = blended->rested = 0;
}

static int merge_name(struct windows *windows, struct byte_reader name, bool keep,
                      struct frame_writer *writer)
{
    CLEANUP(blend_free) struct blend blend;
    blend_init(&blend, SUBJECT_CONTAINER);
    struct frame_entry blended = {.name = name};
    int result = 0;
    for (size_t i = 0; i < windows->minute->count; i++) {
        for (const struct frame_entry *entry;
             (entry = peek(windows, i)) && compare_names(entry->name, name) == 0;
             windows->next[i]++) {
            if (entry->rested && entry->windows & blended.windows) {
                blended.rested |= entry->rested;
                continue;
            }
            CLEANUP(profile_free) struct profile profile;
            int unpacked = frame_unpack(&windows->frames[i], entry, &profile);
            const struct window_span *span = &windows->minute->windows[i];
            if (unpacked < 0) {
                result = unpacked == -ENOMEM ? unpacked : result;
            } else if (keep || entry->apart) {
                frame_add(writer, entry, &profile);
            } else {
                /* Or its sums would leave out the windows in between. */
                if (blended.rested || !can_blend(&blend.profile, &profile))
                    add_blend(writer, &blended, &blend);
                result = result ?: blend_add(&blend, &profile, (double)(span->to - span->from));
                blended.windows |= entry->windows;
                blended.rested |= entry->rested;
            }
        }
    }
    add_blend(writer, &blended, &blend);
    return result;
}

static int merge_payer(struct store *store, const struct minute_index *minute,
                       const struct index *troubled, struct frame_writer *writer)
{
    CLEANUP(windows_free) struct windows windows = {.minute = minute};
    int result = load_windows(store, writer->payer, &windows);
    for (const struct frame_entry *first; result == 0 && (first = first_by_name(&windows));) {
        bool keep = index_get(troubled, trouble_mark(writer->payer, first->name));
        bool room = writer->bytes.length < KEPT_BYTES_MAX;
        if (keep && !room)
            status_count("past_merged_incidents", 1);
        result = merge_name(&windows, first->name, keep && room, writer);
    }
    return result;
}

static void replace_windows(struct merger *merger, const struct minute_index *minute)
{
    struct store *store = merger->store;
    store_begin(store);
    store_defer(store);
    LIST_EACH(payer, &minute->payers) {
        struct frame_writer *writer = frame_writer_of(&merger->writers, *payer);
        struct store_key key = minute_merged_key(minute, *payer);
        if (writer)
            frame_put(writer, store, &key);
        for (size_t i = 0; i < minute->count; i++) {
            key = minute_window_key(minute, *payer, i);
            frame_remove(store, &key);
        }
    }
    minute_note_merged(store, minute);
    store_end(store);
}

static int merge_minute(struct merger *merger, const minute_list *all,
                        const struct minute_index *minute)
{
    if (merger->since_base == MINUTES_A_BASE || strcmp(merger->boot, minute->boot) != 0)
        merger_free(merger);
    TEXT_COPY(merger->boot, minute->boot);
    merger->since_base++;

    CLEANUP(index_free) struct index troubled = {0};
    int result = list_troubled(all, minute, &troubled);
    for (size_t i = 0; result == 0 && i < minute->payers.count; i++) {
        struct frame_writer *writer = frame_writer_of(&merger->writers, minute->payers.items[i]);
        result = writer ? merge_payer(merger->store, minute, &troubled, writer) : -ENOMEM;
    }
    if (result == 0)
        replace_windows(merger, minute);
    else
        merger_free(merger);
    return result;
}

/* A minute must be merged before those that tell whether an incident followed it. */
static int oldest_first(const void *left, const void *right)
{
    const struct minute_index *a = left, *b = right;
    return strcmp(a->boot, b->boot) ?: COMPARE(end_of(a), end_of(b));
}

bool merger_run(struct merger *merger, const struct clocks *clocks, int64_t now_ms, unsigned most)
{
    CLEANUP(minutes_free) minute_list all = {0};
    if (minutes_list_unmerged(merger->store, &all) < 0)
        return true;
    LIST_SORT(&all, oldest_first);
    LIST_EACH(minute, &all) {
        if (is_due(minute, clocks, now_ms) &&
            (most-- == 0 || merge_minute(merger, &all, minute) < 0))
            return true;
    }
    return false;
}

void merger_free(struct merger *merger)
{
    frame_writers_free(&merger->writers);
    merger->since_base = 0;
}
