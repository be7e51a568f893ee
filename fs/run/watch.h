/*
 * Looks at the command's processes in procfs now and then, for what no wait(2) tells: how much
 * memory they had together, and how many of their threads were ready at once.
 */
#pragma once

#include "profilefs/analysis/run_account.h"

struct watch;

/* For the processes below this one, from `first` on. NULL if they cannot be watched. */
struct watch *watch_start(pid_t first, bool weighs_memory);

/* Raises the account's peak, sets its samples, and adds the totals of the processes that remain. */
void watch_stop(struct watch *watch, struct run_account *account);
