/* How a run ended. */
#pragma once

/* From best to worst. */
enum manner {
    MANNER_CLEAN,
    MANNER_INTERRUPTED,
    MANNER_TERMINATED,
    MANNER_FAILED,
    MANNER_KILLED,
    MANNER_OOM,
};

/* From a run's `reason`, which may be NULL. -ENODATA if that does not tell. */
int manner_of_reason(const char *reason);
