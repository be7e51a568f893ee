/* Takes out of a profile what a reader may not know, before any format sees it. */
#pragma once

#include "fs/fuse/access.h"

struct reader_view {
    struct view view;
    struct model *model;
    const struct reader *reader;
    bool renumber;
};

/* Fills `storage` and points into it, or gives NULL for a reader that sees things as they are. */
const struct view *view_of(struct model *model, const struct reader *reader, bool under_self,
                           struct reader_view *storage);
