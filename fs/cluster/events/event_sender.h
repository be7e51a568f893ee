/* Sends this node's events to the cluster, in order, from its log. A quiet node sends nothing. */
#pragma once

#include "profilefs/record/events.h"

int event_sender_start(struct model *model);
