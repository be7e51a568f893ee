#include "profilefs/stacks/helper.h"

#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "fs/stacks/launch.h"
#include "fs/stacks/parser/parser.h"
#include "fs/stacks/sampler/sampler.h"

void stacks_run_helper(int argc, char **argv)
{
    bool samples = argc == 1 && strcmp(argv[0], SAMPLER_NAME) == 0;
    if (!samples && (argc != 1 || strcmp(argv[0], PARSER_NAME) != 0))
        return;
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    prctl(PR_SET_NAME, argv[0]);
    _exit((samples ? sampler_run() : parser_run()) < 0);
}
