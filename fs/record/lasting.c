#include "profilefs/record/lasting.h"

#include <string.h>

struct lasting_counts *lasting_counts_of(lasting_list *list, const char *name)
{
    LIST_EACH(counts, list) {
        if (strcmp(counts->name, name) == 0)
            return counts;
    }
    struct lasting_counts *counts = LIST_ADD(list);
    if (counts) {
        counts->kills = counts->last_kill = counts->restarts = UNMEASURED;
        TEXT_COPY(counts->name, name);
    }
    return counts;
}
