/* In place of libcgroup. Hierarchies are then found in mountinfo. */
#pragma once

#include <stdio.h>

#include "../absent.h"

struct cgroup_mount_point {
    char name[FILENAME_MAX], path[FILENAME_MAX];
};

#define cgroup_get_controller_begin FAILS
#define cgroup_get_controller_next FAILS
#define cgroup_init FAILS
#define cgroup_get_controller_end DOES_NOTHING
