#include "fs/record/past/recorder.h"

#include <string.h>

#define SERIOUS 0.5

/* Slewing moves both clocks alike, so more than this is a step. */
#define STEP_MS 250

static int64_t wall_minute_of(int64_t ms, int64_t wall_offset_ms)
{
    return (ms + wall_offset_ms - 1) / MINUTE_MS;
}

static bool continues(const struct minute_index *minute, const struct clocks *clocks,
                      struct window_span span)
{
    return minute->count && minute->count < MINUTE_WINDOWS_MAX &&
           strcmp(minute->boot, clocks->boot) == 0 &&
           llabs(minute->wall_offset_ms - clocks->wall_offset_ms) <= STEP_MS &&
           wall_minute_of(minute->windows[0].to, minute->wall_offset_ms) ==
               wall_minute_of(span.to, minute->wall_offset_ms);
}

bool recorder_begin(struct recorder *recorder, const struct clocks *clocks, struct window_span span)
{
    struct minute_index *minute = &recorder->minute;
    bool begins = !continues(minute, clocks, span);
    if (begins) {
        /* Or jitter in the offset would leave a millisecond to both minutes, or to neither. */
        bool stepped =
            !minute->count || llabs(minute->wall_offset_ms - clocks->wall_offset_ms) > STEP_MS;
        int64_t offset_ms = stepped ? clocks->wall_offset_ms : minute->wall_offset_ms;
        minute_free(minute);
        frame_writers_free(&recorder->writers);
        index_free(&recorder->marked);
        TEXT_COPY(minute->boot, clocks->boot);
        minute->wall_offset_ms = offset_ms;
        minute->store_offset_ms = clocks->store_offset_ms;
    }
    minute->windows[minute->count++] = span;
    index_free(&recorder->lately);
    recorder->lately = recorder->serious;
    recorder->serious = (struct index){0};
    return begins;
}

static void mark(struct recorder *recorder, uid_t payer, const char *name)
{
    uint32_t mark = name ? trouble_mark(payer, byte_reader_of(name, strlen(name))) : 0;
    if (name && !index_get(&recorder->marked, mark) && index_set(&recorder->marked, mark, 1) == 0)
        LIST_APPEND(&recorder->minute.troubled, mark);
}

/* A finding that has been serious stays so until it clears, or its run is over. */
static bool is_in_trouble(struct recorder *recorder, const char *name,
                          const struct profile *profile)
{
    const struct minute_index *minute = &recorder->minute;
    double began = (double)(minute->windows[minute->count - 1].from + minute->wall_offset_ms) / 1e3;
    bool troubled = profile->figures.of[FIGURE_MEMORY_LAST_OOM_KILL] >= floor(began);
    LIST_EACH(finding, &profile->findings) {
        uint64_t key = hash_text(name) * 31 + hash_text(finding->rule);
        if (!profile_in_state(profile, "empty") &&
            (finding->severity >= SERIOUS || index_get(&recorder->lately, key))) {
            index_set(&recorder->serious, key, 1);
            troubled = true;
        }
    }
    return troubled;
}

static uint64_t window_bit(const struct recorder *recorder)
{
    return UINT64_C(1) << (recorder->minute.count - 1);
}

void recorder_add(struct recorder *recorder, uid_t payer, const char *name, bool apart,
                  const struct profile *profile)
{
    struct frame_writer *writer = frame_writer_of(&recorder->writers, payer);
    if (writer)
        frame_add(writer,
                  &(struct frame_entry){.name = byte_reader_of(name, strlen(name)),
                                        .windows = window_bit(recorder),
                                        .apart = apart},
                  profile);
    if (!is_in_trouble(recorder, name, profile))
        return;

    /* And whom it blames, if that takes no other payer's room. */
    const char *const names[] = {
        name,
        NODE_ENTRY,
        profile->texts[TEXT_SLOW_PEER],
        profile->texts[TEXT_ROOT],
        profile->neighbors.count ? profile->neighbors.items[0].name : NULL,
        profile->disk_neighbors.count ? profile->disk_neighbors.items[0].name : NULL};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        mark(recorder, payer, names[i]);
}

bool recorder_repeat(struct recorder *recorder, uid_t payer, const char *name)
{
    struct frame_writer *writer = frame_writer_of(&recorder->writers, payer);
    return writer && frame_repeat(writer, byte_reader_of(name, strlen(name)), window_bit(recorder));
}

int64_t recorder_minute_end_ms(const struct recorder *recorder)
{
    const struct minute_index *minute = &recorder->minute;
    return (wall_minute_of(minute->windows[0].to, minute->wall_offset_ms) + 1) * MINUTE_MS -
           minute->wall_offset_ms;
}

void recorder_end(struct recorder *recorder)
{
    struct minute_index *minute = &recorder->minute;
    struct store *store = recorder->store;
    minute->payers.count = 0;
    store_begin(store);
    store_defer(store);
    LIST_EACH(writer, &recorder->writers) {
        struct store_key key = minute_window_key(minute, writer->payer, minute->count - 1);
        LIST_APPEND(&minute->payers, writer->payer);
        frame_put(writer, store, &key);
    }
    minute_put(store, minute);
    store_end(store);
}

void recorder_free(struct recorder *recorder)
{
    minute_free(&recorder->minute);
    frame_writers_free(&recorder->writers);
    index_free(&recorder->marked);
    index_free(&recorder->serious);
    index_free(&recorder->lately);
}
