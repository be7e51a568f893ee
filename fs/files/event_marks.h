/* The events on the plots of report.html: a mark where each happened, and a shade for a finding. */
#pragma once

#include "profilefs/schema/profile.h"

/* Where a plot lies in its SVG, and the time that it covers. */
struct plot_area {
    int left, top, width, height;
    double start, span;
    double lead; /* its first row tells of this much time before `start` */
};

/* Appends what goes behind the traces. An event after the last row is at the right edge. */
void draw_event_marks(const struct profile *profile, const struct plot_area *area,
                      struct buffer *out);

/* The class that colours an event. */
const char *event_style(const struct event_row *event);
