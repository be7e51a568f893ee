/* An ELF file: its functions, and how to unwind them. */
#pragma once

#include "fs/stacks/parser/answer.h"

struct binary;

/* NULL if it is no ELF file. The descriptor stays the caller's, and must stay open. */
struct binary *binary_open(int fd);
void binary_close(struct binary *binary);

/* Looks for its build ID below each root directory in turn. Before the first look-up. */
void binary_find_debug_file(struct binary *binary, const int *roots, size_t count);

/* Sets what is known of the code at an offset in the file. `answer` starts as zeroes. */
void binary_look_up(struct binary *binary, uint64_t offset, struct code_answer *answer);
