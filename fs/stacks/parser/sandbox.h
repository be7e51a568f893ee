/* What a parser gives up before it reads a byte. */
#pragma once

#define PARSER_MEMORY_BYTES (192ULL << 20)
#define PARSER_CPU_SECONDS 30

/* Leaves no user, no capability, and only the system calls for reading files and answering. */
int sandbox_enter(void);

/* Until this, it may open what anyone may. */
int sandbox_forbid_opening(void);
