/* This node's beat, and its claim to its name. */
#pragma once

#include "fs/cluster/network/client.h"
#include "profilefs/model/model.h"

struct presence {
    struct model *model;
    struct client *client;
    struct waker *sender;
    char node[NODE_NAME_SIZE];
    uint64_t mount; /* as in a beat */
    _Atomic uint64_t duplicate_until_ns, silent_until_ns;
    atomic_bool beat_is_due; /* before the window ends */
};

void presence_start(struct presence *presence);
natsStatus presence_listen(struct presence *presence, struct session *session);
void presence_report(const struct presence *presence);

/* On the sender's thread. It sends if a window has ended, or if another node must hear from us. */
void presence_send(struct presence *presence, bool window_ended);

/* While an older mount has this node's name, this one sends and answers nothing. */
bool presence_is_silent(const struct presence *presence);
