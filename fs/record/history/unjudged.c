#include "fs/record/history/unjudged.h"

#include <sys/mman.h>

#include "profilefs/base/keep.h"
#include "profilefs/model/container.h"

#define WAITING_MAX (CONTAINER_SLOTS + 1)

struct waiting_rows {
    _Atomic size_t count, passed; /* each is stored after what it counts, and before it goes */
    struct waiting_row {
        struct series_key key;
        struct sample sample;
    } items[WAITING_MAX];
};

static uint64_t index_key(const struct series_key *key, uint64_t to_ns)
{
    return hash_text(key->name) ^ (to_ns * 31 + key->owner);
}

bool unjudged_pass_on(struct unjudged *unjudged)
{
    struct waiting_rows *rows = unjudged->rows;
    bool any = rows->passed < rows->count;
    while (rows->passed < rows->count) {
        const struct waiting_row *row = &rows->items[rows->passed++];
        series_append(unjudged->series, &row->key, &row->sample);
    }
    rows->count = 0;
    rows->passed = 0;
    index_free(&unjudged->places);
    return any;
}

void unjudged_add(struct unjudged *unjudged, const struct series_key *key, uint64_t to_ns,
                  const struct sample *sample)
{
    struct waiting_rows *rows = unjudged->rows;
    if (rows->count == WAITING_MAX)
        unjudged_pass_on(unjudged);
    rows->items[rows->count] = (struct waiting_row){*key, *sample};
    index_set(&unjudged->places, index_key(key, to_ns), ++rows->count);
}

void unjudged_tell(struct unjudged *unjudged, const struct series_key *key, uint64_t to_ns,
                   double severity, int64_t rule)
{
    uint64_t place = index_get(&unjudged->places, index_key(key, to_ns));
    struct sample *sample = place ? &unjudged->rows->items[place - 1].sample : NULL;
    int64_t scaled = llround(severity * recorded_columns[RECORDED_SEVERITY].scale);
    if (sample && scaled > sample->values[RECORDED_SEVERITY]) {
        sample->rule = rule;
        sample->values[RECORDED_SEVERITY] = scaled;
    }
}

int unjudged_start(struct unjudged *unjudged, struct series_table *series)
{
    *unjudged = (struct unjudged){.series = series,
                                  .rows = keep_region("history_unjudged", sizeof(*unjudged->rows))};
    if (!unjudged->rows)
        return -errno;
    unjudged_pass_on(unjudged);
    return 0;
}

void unjudged_stop(struct unjudged *unjudged)
{
    unjudged_pass_on(unjudged);
    munmap(unjudged->rows, sizeof(*unjudged->rows));
}
