#include "fs/analysis/sizing/requests.h"

/* On less than this of a CPU, nothing was waiting for one. */
#define BUSY_CPUS 0.8

struct finder {
    double work_ms, group;
    struct arrival_guess guess;
    double now_ms, owed_ms; /* `owed_ms` is work that has not made up a request yet */
    unsigned short seed[3];
    requests *found;
};

static bool joins_burst(const struct demand_step *step)
{
    const struct demand_step *last = step - 1;
    return step->idle_ms == 0 &&
           (step->held_ms > 0 || last->held_ms > 0 || last->work_ms >= BUSY_CPUS * last->ms);
}

/* Sets each request's `at_ms` to how much of the burst's work came before it. */
static void spread(struct finder *finder, struct request *first, size_t count, double work_ms,
                   bool held)
{
    double chance = held ? finder->guess.randomness / sqrt(finder->group) : 0, sum = 0;
    for (struct request *request = first; request < first + count; request++) {
        request->at_ms = sum;
        sum += 1 - chance - chance * log(1 - erand48(finder->seed));
    }
    for (struct request *request = first; request < first + count; request++)
        request->at_ms *= work_ms / sum;
}

/* Turns those amounts into times. What ran after a hold is taken to have come during it too. */
static void place(struct finder *finder, const struct demand_step *step,
                  const struct demand_step *end, struct request *request, size_t count)
{
    const struct request *last = request + count;
    double into_ms = 0, done_ms = 0;
    while (step < end) {
        double span_ms = 0, work_ms = 0;
        bool held = step->held_ms > 0;
        do {
            span_ms += (double)step->held_ms + step->ms;
            work_ms += step->work_ms;
        } while (++step < end && held && step->held_ms == 0);

        for (; request < last && (step == end || request->at_ms < done_ms + work_ms); request++) {
            double part = work_ms > 0 ? fmin(1, (request->at_ms - done_ms) / work_ms) : 0;
            request->at_ms =
                finder->now_ms + (into_ms + part * span_ms) * (1 - finder->guess.earliness);
        }
        into_ms += span_ms;
        done_ms += work_ms;
    }
    finder->now_ms += into_ms;
}

static int add_burst(struct finder *finder, const struct demand_step *first,
                     const struct demand_step *end)
{
    double work_ms = 0;
    bool held = false;
    for (const struct demand_step *step = first; step < end; step++) {
        work_ms += step->work_ms;
        held |= step->held_ms > 0;
    }
    finder->now_ms += first->idle_ms;
    finder->owed_ms += work_ms;

    size_t before = finder->found->count, count = (size_t)round(finder->owed_ms / finder->work_ms);
    for (size_t i = 0; i < count; i++) {
        if (LIST_APPEND(finder->found, (struct request){0, finder->owed_ms / (double)count}) < 0)
            return -ENOMEM;
    }
    if (count > 0)
        finder->owed_ms = 0;
    struct request none, *added = count > 0 ? finder->found->items + before : &none;
    spread(finder, added, count, work_ms, held);
    place(finder, first, end, added, count);
    return 0;
}

int requests_find(const demand_steps *steps, double work_ms, double group,
                  struct arrival_guess guess, size_t enough, requests *found)
{
    struct finder finder = {work_ms, group, guess, .seed = {1, 2, 3}, .found = found};
    found->count = 0;
    for (size_t first = 0, end = 1; first < steps->count && found->count < enough; first = end++) {
        while (end < steps->count && joins_burst(&steps->items[end]))
            end++;
        if (add_burst(&finder, &steps->items[first], &steps->items[end]) < 0)
            return -ENOMEM;
    }
    return 0;
}
