/* Reduces DWARF's call frame information to rules that are safe to follow. */
#pragma once

#include <elfutils/libdw.h>

#include "fs/stacks/parser/answer.h"

/* Sets the rule, and narrows the answer. False if `information`, which may be NULL, has none. */
bool frame_rule_find(Dwarf_CFI *information, uint64_t address, struct code_answer *answer);
