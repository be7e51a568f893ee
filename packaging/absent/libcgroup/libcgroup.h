/* In place of libcgroup. Hierarchies are then found in mountinfo, and no v1 cgroup can be made. */
#pragma once

#include <stdio.h>

#include "../absent.h"

struct cgroup_controller;

struct cgroup_mount_point {
    char name[FILENAME_MAX], path[FILENAME_MAX];
};

enum {
    ECGFAIL = 1,
    ECGOTHER,
    ECGROUPNOTALLOWED,
    ECGROUPNOTOWNER,
};

#define cgroup_add_value_string FAILS
#define cgroup_create_cgroup FAILS
#define cgroup_get_controller_begin FAILS
#define cgroup_get_controller_next FAILS
#define cgroup_init FAILS
#define cgroup_get_last_errno GIVES_0
#define cgroup_add_controller GIVES_NULL
#define cgroup_new_cgroup GIVES_NULL
#define cgroup_free DOES_NOTHING
#define cgroup_get_controller_end DOES_NOTHING
