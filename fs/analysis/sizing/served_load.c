/* Sums up a server's recent windows, and tells how its clients behave. */
#include "profilefs/analysis/whatif_cpus.h"

/* Clients that spend so much of their time waiting ask again as soon as they can. */
#define MOSTLY_WAITING 0.5
#define ALWAYS_OPEN 0.7

/* The mean of n random pauses is off by 1/sqrt(n) of itself. Set ones vary by less than this. */
#define SET_PAUSE_ERROR 0.25
#define FEWEST_WINDOWS 3

static bool has_set_pause(const struct served_window *windows, size_t count, double pause_ms)
{
    size_t known = 0, close = 0;
    for (const struct served_window *window = windows; window < windows + count; window++) {
        if (!(window->requests > 0 && window->pause_ms >= 0))
            continue;
        known++;
        close += fabs(window->pause_ms / pause_ms - 1) * sqrt(window->requests) < SET_PAUSE_ERROR;
    }
    return known >= FEWEST_WINDOWS && 3 * close >= 2 * known;
}

/* The pause that most windows are near, as the first after a quiet time has long ones. */
static double usual_pause_ms(const struct served_window *windows, size_t count)
{
    double usual_ms = UNMEASURED, least_off = INFINITY;
    for (const struct served_window *one = windows; one < windows + count; one++) {
        double off = 0;
        for (const struct served_window *other = windows; other < windows + count; other++)
            off +=
                other->pause_ms >= 0 ? other->requests * fabs(other->pause_ms - one->pause_ms) : 0;
        if (one->requests > 0 && one->pause_ms >= 0 && off < least_off) {
            least_off = off;
            usual_ms = one->pause_ms;
        }
    }
    return usual_ms;
}

static void find_clients(const struct served_window *windows, size_t count, double per_ms,
                         struct served_load *load)
{
    double pause_ms = usual_pause_ms(windows, count);
    double cycle_ms = load->response_ms + pause_ms;
    if (load->response_ms >= MOSTLY_WAITING * cycle_ms || has_set_pause(windows, count, pause_ms)) {
        load->clients = fmax(1, round(per_ms * cycle_ms));
        load->pause_ms = pause_ms;
    } else if (per_ms * load->response_ms >= ALWAYS_OPEN * load->most_open) {
        /* They make a connection for each request. */
        load->clients = load->most_open;
        load->pause_ms = fmax(0, load->clients / per_ms - load->response_ms);
    }
}

bool served_load_of(const struct served_window *windows, size_t count, struct served_load *load)
{
    while (count > 0 && !(windows[count - 1].requests > 0))
        count--;
    struct served_window sum = {.most_open = 1};
    double whole_ms = 0, whole_requests = 0;
    for (size_t i = 0; i < count; i++) {
        const struct served_window *window = &windows[i];
        sum.requests += window->requests;
        sum.response_ms += window->response_ms;
        sum.running_ms += window->running_ms;
        sum.queued_ms += window->queued_ms;
        sum.behind_others_ms += window->behind_others_ms;
        sum.quick_ms += window->quick_ms > 0 ? window->requests * window->quick_ms : 0;
        sum.most_open = fmax(sum.most_open, window->most_open);
        if (count < 3 || (i > 0 && i < count - 1)) { /* a load begins and ends within a window */
            whole_ms += window->span_ms;
            whole_requests += window->requests;
        }
    }
    if (!(sum.requests > 0 && sum.running_ms > 0 && sum.response_ms > 0))
        return false;
    *load = (struct served_load){
        .work_ms = sum.running_ms / sum.requests,
        .response_ms = sum.response_ms / sum.requests,
        .quick_ms = sum.quick_ms / sum.requests,
        .most_open = sum.most_open,
        .crowding = 1 + sum.queued_ms / sum.running_ms,
        .displaced = sum.behind_others_ms / (sum.running_ms + sum.queued_ms + sum.behind_others_ms),
    };
    find_clients(windows, count, whole_requests / whole_ms, load);
    return true;
}
