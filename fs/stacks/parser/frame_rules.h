/* Reduces DWARF's call frame information to rules that are safe to follow. */
#pragma once

#include <elfutils/libdw.h>

#include "fs/stacks/parser/answer.h"

/* False if `information`, which may be NULL, has no rule for the address that can be followed. */
bool frame_rule_find(Dwarf_CFI *information, uint64_t address, struct frame_rule *rule);
