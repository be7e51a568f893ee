#include "profilefs/fuse/stand_in.h"

#include "fs/fuse/view.h"

#define NO_USER ((uid_t)-1)

struct view *stand_in_view(struct model *model, enum audience audience, const char *container)
{
    struct stand_in {
        struct reader_view view;
        struct reader reader;
    } *stand_in = malloc(sizeof(*stand_in));
    if (!stand_in)
        return NULL;
    /* A confined reader is told nothing of the node. */
    stand_in->reader = (struct reader){
        .uid = NO_USER,
        .gid = NO_USER,
        .role = audience == AUDIENCE_HOST || !container ? READER_ON_HOST : READER_CONFINED,
        .has_details = true,
        .hidden_by_own = audience == AUDIENCE_STRICT,
    };
    if (audience == AUDIENCE_INSIDE && container)
        TEXT_COPY(stand_in->reader.own, container);
    view_of(model, &stand_in->reader, false, &stand_in->view);
    return &stand_in->view.view;
}
