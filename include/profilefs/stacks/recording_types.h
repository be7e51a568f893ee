/* How long a recording lasts, and how far it has come. */
#pragma once

#define RECORDING_SECONDS_MAX 300
#define UNTIL_READ 0 /* in place of the seconds: until recording_end */

enum recording_stage {
    RECORDING_STARTING,
    RECORDING_RUNNING,
    RECORDING_FINISHED,
};
