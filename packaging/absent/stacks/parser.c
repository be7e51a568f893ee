/* In place of the parser of binaries. No sampling begins, so none is started. */
#include "fs/stacks/parser/parser.h"

#include <errno.h>

int parser_run(void)
{
    return -ENOSYS;
}
