#include "fs/sources/demand/recent.h"

#include <string.h>

#define RECENT_MS 60000

void recent_clear(struct recent *recent)
{
    LIST_FREE(&recent->windows);
    LIST_FREE(&recent->steps);
}

static double windows_ms(const struct recent *recent, size_t first)
{
    double ms = 0;
    for (size_t i = first; i < recent->windows.count; i++)
        ms += recent->windows.items[i].span_ms;
    return ms;
}

static void drop_first_window(struct recent *recent)
{
    struct served_window *windows = recent->windows.items;
    memmove(windows, windows + 1, --recent->windows.count * sizeof(*windows));
    recent->from_start = false;
}

/* Keeps the latest of its steps and the new ones, with no room to spare. Gives their span. */
static double keep_steps(struct recent *recent, const demand_steps *more, size_t most,
                         double most_ms)
{
    size_t old = recent->steps.count, all = old + more->count, count = 0;
    most = most < all ? most : all + 1;
    struct demand_step *kept = calloc(most + 1, sizeof(*kept));
    if (!kept)
        return UNMEASURED;
    double ms = 0;
    for (; count < all && count < most; count++) {
        size_t index = all - 1 - count;
        const struct demand_step *step =
            index < old ? &recent->steps.items[index] : &more->items[index - old];
        if (ms + step->held_ms + step->ms > most_ms)
            break;
        ms += step_span_ms(step);
        kept[most - count] = *step;
    }
    memmove(kept, kept + most + 1 - count, count * sizeof(*kept));
    free(recent->steps.items);
    recent->steps =
        (demand_steps){reallocarray(kept, count + 1, sizeof(*kept)) ?: kept, count, count};
    return count == most ? ms : most_ms;
}

int recent_add(struct recent *recent, const struct served_window *window, const demand_steps *steps,
               size_t steps_max)
{
    if (recent->windows.count == 0) {
        if (!(window->requests > 0))
            return 0;
        recent->from_start = true;
    }
    if (LIST_APPEND(&recent->windows, *window) < 0)
        return -ENOMEM;

    /* The first has whatever went before the requests too, such as its start or another limit. */
    if (recent->from_start && recent->windows.count > 1)
        drop_first_window(recent);
    size_t quiet = 0;
    while (quiet < recent->windows.count && !(recent->windows.items[quiet].requests > 0))
        quiet++;
    if (quiet == recent->windows.count && windows_ms(recent, 0) >= RECENT_MS) {
        recent_clear(recent);
        return 0;
    }
    for (; quiet > 0 && recent->windows.count > 1 && window->requests > 0; quiet--)
        drop_first_window(recent);
    while (windows_ms(recent, 1) >= RECENT_MS)
        drop_first_window(recent);
    double span_ms = keep_steps(recent, steps, steps_max, windows_ms(recent, 0));
    while (recent->windows.count > 1 && windows_ms(recent, 1) >= span_ms)
        drop_first_window(recent);
    return isnan(span_ms) ? -ENOMEM : 0;
}

bool recent_copy(const struct recent *recent, struct served_load *load, demand_steps *steps)
{
    if (recent->from_start || !served_load_of(recent->windows.items, recent->windows.count, load))
        return false;
    load->limit_cpus = recent->limit_cpus;
    load->period_ms = recent->period_ms;
    LIST_EACH(step, &recent->steps) {
        if (LIST_APPEND(steps, *step) < 0)
            return false;
    }
    return true;
}
