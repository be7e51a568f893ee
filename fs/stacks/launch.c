#include "fs/stacks/launch.h"

#include <string.h>
#include <unistd.h>

#define LIBRARY_PATH "LD_LIBRARY_PATH="

struct helper_environment helper_environment(void)
{
    char **variable = environ;
    while (*variable && strncmp(*variable, LIBRARY_PATH, strlen(LIBRARY_PATH)) != 0)
        variable++;
    return (struct helper_environment){{*variable, NULL}};
}
