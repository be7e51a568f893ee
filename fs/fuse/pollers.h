/*
 * The open files on which somebody has waited in poll, select or epoll. The waiting is the
 * kernel's, with no request outstanding. It is told when one may have grown, and then asks again.
 */
#pragma once

#include "fs/fuse/call.h"

/* Takes over an earlier worker's. */
void pollers_start(struct filesystem *fs);
void pollers_stop(struct filesystem *fs);

/* These need the lock. One stays until it is closed, since epoll does not ask after each read. */
int pollers_add(struct filesystem *fs, uint64_t handle, tenant_id payer);
void pollers_remove(struct pollers *pollers, uint64_t handle);
