/* The whole life of a parser. See job.h. */
#pragma once

int parser_run(void);
