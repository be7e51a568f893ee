/* Going into the background, while the command that was typed waits to hear how the start went. */
#pragma once

/* Returns in the child; the parent exits. */
int background_enter(void);

/*
 * Ends the parent's wait: `failure` says why the start failed, or is "". With NULL, as in a worker,
 * this process only lets go of the parent. It does nothing in the foreground.
 */
void background_report(const char *failure);
