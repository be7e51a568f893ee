/*
 * hierarchies_open asks libcgroup only which of several mount points is the usual one, and does
 * without if that fails to start. Any will do here, and the library cannot be linked statically.
 */
#include <libcgroup.h>

int cgroup_init(void)
{
    return ECGROUPNOTCOMPILED;
}

int cgroup_get_controller_begin(void **handle, struct cgroup_mount_point *info)
{
    (void)handle, (void)info;
    return ECGROUPNOTINITIALIZED;
}

int cgroup_get_controller_next(void **handle, struct cgroup_mount_point *info)
{
    return cgroup_get_controller_begin(handle, info);
}

int cgroup_get_controller_end(void **handle)
{
    return cgroup_get_controller_begin(handle, NULL);
}
