#include "fs/stacks/peer_names.h"

#include <string.h>

#include "profilefs/probes/sockets_types.h"
#include "profilefs/sources/scheduling.h"

/* The subject's own table knows the containers of other nodes. */
static const char *name_at(struct peer_names *names, const char *address)
{
    if (!names->is_measured)
        model_measure(names->model, names->subject, SOURCES(SOURCE_PEERS), &names->profile);
    names->is_measured = true;
    LIST_EACH(row, &names->profile.peers) {
        if (*address && strcmp(row->address, address) == 0 && strchr(row->name, '/'))
            return row->name;
    }
    return "";
}

struct frame with_peer_name(const struct call_tree *from, uint32_t node, void *context)
{
    struct peer_names *names = context;
    struct frame frame = frame_of(from, node);
    if (frame.kind != FRAME_PEER)
        return frame;
    char address[ADDRESS_SIZE], container[NAME_SIZE];
    size_t length = strcspn(frame.text, " ");
    snprintf(address, sizeof(address), "%.*s", (int)length, frame.text);
    uint64_t cset = strtoull(frame.text + length, NULL, 16);

    struct holders holders = {0};
    bool is_local = cset && scheduling_cset_holders(names->model, PLACE_SLOT(cset),
                                                    PLACE_SERIAL(cset), &holders) == 0;
    const char *name = container;
    if (!holders.count ||
        model_name_of(names->model, &(struct container_mark){holders.serials[0], holders.slots[0]},
                      container) < 0)
        name = name_at(names, address);
    if (!*name && !*address && is_local && !holders.count)
        name = HOST_NEIGHBOR;
    snprintf(names->text, sizeof(names->text), "%s %s", address, name);
    return (struct frame){FRAME_PEER, names->text};
}

void peer_names_free(struct peer_names *names)
{
    profile_free(&names->profile);
}
