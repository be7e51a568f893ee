/* The sampler and its parsers are the daemon's own program, started under another name. */
#pragma once

/* If this process is one of them, it does that job and never returns. */
void stacks_run_helper(int argc, char **argv);
