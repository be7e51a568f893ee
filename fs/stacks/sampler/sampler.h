/*
 * The sampler is a process that lives while one subject is sampled, and whose end undoes all that
 * it has set up. It has the daemon's privileges, and so reads no tenant's file. See launch.h.
 */
#pragma once

int sampler_run(void);
