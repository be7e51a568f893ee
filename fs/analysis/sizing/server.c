/*
 * Replays a server: requests queue for its threads, which share its CPUs under a quota. What the
 * recording leaves open is fitted, so that the replay under the recorded limit gives the response
 * time that was measured.
 */
#include "fs/analysis/sizing/requests.h"

/* Beyond so many, each stands for several. */
#define REQUESTS_MAX 4096

/* Clients that wait for answers ask so often, and as often as was recorded. */
#define REQUESTS_LEAST 64
#define ROUNDS 16
#define CLIENTS_MS 4000 /* for which their requests are not put in groups */

/* Where the periods begin is chance, so each replay is made from so many points in one. */
#define PHASES 4

/* A limit under which the replayed work would take more periods than this is only said to hold it.
 */
#define PERIODS_MAX 50000

#define BISECTIONS 7
#define QUICK 0.05 /* the quantile */
#define WIDEST_SHARE 0.03
#define WIDTH_ERROR 0.02 /* in CPUs */

/* How far the scheduler may move the end of a request: by so many others, or so many turns. */
#define JITTER_REQUESTS 2
#define JITTER_MS_MAX 12

/* A fit that is so near is taken, as clients that saturate it wait alike whatever is supposed. */
#define NEAR_ENOUGH 0.97

/* A backlog under a limit so near to the mean use depends on how long the load lasts. */
#define NEARLY_FULL 0.98

/* Shares of the time in which it was held that differ by more tell of a quota that others share. */
#define HELD_ERROR 0.1

struct server {
    const struct served_load *load;
    const demand_steps *steps;
    double span_ms, work_ms, held_ms, busy_ms; /* of those */
    double group;                              /* the real requests that one stands for */
    double width;                              /* the CPUs that it can use */
    double threads;   /* the requests that share them; the rest wait their turn */
    double rest_ms;   /* of a response, what needs no CPU */
    double jitter_ms; /* of a client's return */
    requests requests;
    struct progress {
        double at_ms, due_ms, took_ms;
    } * progress;
};

struct outcome {
    double mean_ms; /* without `rest_ms` */
    double throttled_percent, held_share;
    double periods_per_s, requests_per_s;
};

/* Clients that wait for answers are replayed in slow motion, to stand for many quick requests. */
static double slowness(const struct server *server)
{
    return server->load->clients > 0 ? server->group : 1;
}

/*
 * Enters a client's next request, as the `last` of those that have yet to come, from `first`. No
 * two requests take quite the same, or clients that a quota has brought together would stay so.
 */
static void come_back(const struct server *server, size_t first, size_t last, double now_ms,
                      unsigned short seed[3])
{
    double away_ms = server->rest_ms + server->load->pause_ms;
    away_ms += fmin(away_ms, server->jitter_ms) * (2 * erand48(seed) - 1);
    double at_ms = now_ms + away_ms * server->group;
    for (; last > first && server->progress[last - 1].at_ms > at_ms; last--)
        server->progress[last].at_ms = server->progress[last - 1].at_ms;
    server->progress[last].at_ms = at_ms;
}

/* One replay. All that run advance alike, so they end in the order in which they came. */
static double serve(const struct server *server, struct quota *quota, unsigned short seed[3])
{
    const struct served_load *load = server->load;
    struct progress *each = server->progress;
    size_t count = server->requests.count, came = 0, began = 0, ended = 0;
    size_t clients = load->clients > 0 ? (size_t)fmin(load->clients, (double)count) : count;
    double cpus_each = fmax(1, server->width / load->most_open);
    for (size_t i = 0; i < count; i++)
        each[i].at_ms = i < clients ? server->requests.items[i].at_ms : INFINITY;

    double now_ms = each[0].at_ms, advance_ms = 0;
    while (ended < count) {
        if (came == ended && each[came].at_ms > now_ms) {
            quota_idle(quota, each[came].at_ms - now_ms);
            now_ms = each[came].at_ms;
        }
        now_ms += quota_wait(quota);
        while (came < count && each[came].at_ms <= now_ms)
            came++;
        for (; began < came && (double)(began - ended) < server->threads; began++)
            each[began].due_ms = fmax(advance_ms + server->requests.items[began].work_ms,
                                      began ? each[began - 1].due_ms : 0);

        double running = (double)(began - ended), cpus = fmin(server->width, running * cpus_each);
        double left_ms = (each[ended].due_ms - advance_ms) * running / cpus;
        double next_ms = came < count ? each[came].at_ms : INFINITY;
        double ms = quota_run(quota, cpus, fmin(left_ms, next_ms - now_ms));
        now_ms = ms >= next_ms - now_ms ? next_ms : now_ms + ms;
        advance_ms = ms >= left_ms ? each[ended].due_ms : advance_ms + ms * cpus / running;
        for (; ended < began && each[ended].due_ms <= advance_ms; ended++) {
            each[ended].took_ms = now_ms - each[ended].at_ms;
            if (ended + clients < count)
                come_back(server, came, ended + clients, now_ms, seed);
        }
    }
    return now_ms - each[0].at_ms;
}

static struct outcome replay(const struct server *server, double limit_cpus, double period_ms)
{
    unsigned short seed[3] = {4, 5, 6};
    struct quota sum = {0};
    double span_ms = 0, took_ms = 0, requests_count = PHASES * (double)server->requests.count;
    for (int phase = 0; phase < PHASES; phase++) {
        struct quota quota = quota_make(limit_cpus, period_ms);
        quota_idle(&quota, period_ms * phase / PHASES);
        span_ms += serve(server, &quota, seed);
        for (size_t i = 0; i < server->requests.count; i++)
            took_ms += server->progress[i].took_ms;
        sum.periods += quota.periods;
        sum.throttled_periods += quota.throttled_periods;
        sum.held_ms += quota.held_ms;
    }
    return (struct outcome){took_ms / requests_count / slowness(server),
                            quota_throttled_percent(&sum), sum.held_ms / span_ms,
                            1e3 * sum.periods / span_ms,
                            1e3 * requests_count * server->group / span_ms};
}

static struct outcome replay_as_recorded(const struct server *server)
{
    const struct served_load *load = server->load;
    return server->held_ms > 0 && isfinite(load->limit_cpus)
               ? replay(server, load->limit_cpus, load->period_ms)
               : replay(server, NO_LIMIT, PERIOD_MS);
}

static double clamp(double value)
{
    return fmax(0, fmin(1, value));
}

/* Of clients that wait for answers the steps give only the first requests. The rest follow. */
static int repeat_requests(struct server *server)
{
    requests *all = &server->requests;
    double count = fmax((double)all->count, fmax(REQUESTS_LEAST, server->load->clients * ROUNDS));
    count = fmin(REQUESTS_MAX, count);
    size_t first = (size_t)fmin(server->load->clients, count);
    all->count = all->count < first ? all->count : first;
    while ((double)all->count < count) {
        if (LIST_APPEND(all, all->items[all->count - 1]) < 0)
            return -ENOMEM;
    }
    LIST_EACH(request, all)
        request->work_ms = server->load->work_ms * server->group;
    return 0;
}

/*
 * From 0 to 3, requests meet more and more: they come by chance, then early in their bursts, while
 * clients keep ever more in step, and then all take turns, as goroutines do, of which the kernel
 * sees nothing.
 */
#define MEETING_MAX 3
static int suppose(struct server *server, double meeting)
{
    const struct served_load *load = server->load;
    double seen = fmax(ceil(server->width - 0.25), round(server->width * load->crowding));
    server->threads = round(seen + clamp(meeting - 2) * fmax(0, load->most_open - seen));
    double others = fmin(JITTER_REQUESTS, fmax(0, load->clients - 1));
    server->jitter_ms = fmin(JITTER_MS_MAX, others * load->work_ms) * clamp(1 - meeting / 2);
    struct arrival_guess guess = {clamp(meeting), clamp(meeting - 1)};
    if (requests_find(server->steps, load->work_ms * server->group, server->group, guess,
                      load->clients > 0 ? REQUESTS_MAX : SIZE_MAX, &server->requests) < 0)
        return -ENOMEM;
    if (server->requests.count == 0)
        return -ENODATA;
    if (load->clients > 0 && repeat_requests(server) < 0)
        return -ENOMEM;
    if (!server->progress) /* their number does not depend on the guess */
        server->progress = calloc(server->requests.count, sizeof(*server->progress));
    return server->progress ? 0 : -ENOMEM;
}

static int compare_took(const void *left, const void *right)
{
    return COMPARE(((const struct progress *)left)->took_ms,
                   ((const struct progress *)right)->took_ms);
}

/* The time in which the quota held it, for each request. At least one waited throughout. */
static double held_each_ms(const struct server *server)
{
    return server->load->work_ms * server->held_ms / server->work_ms;
}

/* What even its quick answers took beyond anything that the CPUs can explain. */
static int find_rest(struct server *server)
{
    double quick_ms = 0;
    for (int meeting = 0; meeting <= MEETING_MAX; meeting += MEETING_MAX) {
        int result = suppose(server, meeting);
        if (result < 0)
            return result;
        replay_as_recorded(server);
        size_t count = server->requests.count;
        for (size_t i = 0; i < count; i++) /* the steps may have made it too small */
            server->progress[i].took_ms *=
                fmax(1, server->load->work_ms * server->group / server->requests.items[i].work_ms);
        qsort(server->progress, count, sizeof(*server->progress), compare_took);
        quick_ms = fmax(quick_ms, server->progress[(size_t)(QUICK * (double)count)].took_ms);
    }
    const struct served_load *load = server->load;
    server->rest_ms = fmax(0, fmin(load->quick_ms - quick_ms / server->group,
                                   load->response_ms - load->work_ms - held_each_ms(server)));
    return 0;
}

/* A group takes longer than its members do, by itself and when it waits its turn. */
static double grouping_ms(const struct server *server)
{
    return server->load->clients > 0 ? 0 : (server->group - 1) * server->load->work_ms;
}

static int fit(struct server *server)
{
    double low = 0, high = MEETING_MAX;
    int result = find_rest(server);
    double wanted_ms = server->load->response_ms - server->rest_ms + grouping_ms(server);
    if (server->load->clients > 0)
        wanted_ms *= NEAR_ENOUGH;
    else /* a wait behind others would pass for requests that meet, which a quota multiplies */
        wanted_ms *=
            1 - server->load->displaced * server->busy_ms / (server->busy_ms + server->held_ms);
    for (int i = 0; result == 0 && i < BISECTIONS; i++) {
        double meeting = (low + high) / 2;
        result = suppose(server, meeting);
        if (result == 0)
            *(replay_as_recorded(server).mean_ms < wanted_ms ? &low : &high) = meeting;
    }
    return result ?: suppose(server, low);
}

/* The most CPUs that it used for more than a little of its work. */
static double find_width(const struct server *server)
{
    double low = 1, high = fmax(1, server->load->cpus);
    while (high - low > WIDTH_ERROR) {
        double cpus = (low + high) / 2, wider_ms = 0;
        LIST_EACH(step, server->steps)
            wider_ms += step->work_ms >= cpus * step->ms ? step->work_ms : 0;
        *(wider_ms >= WIDEST_SHARE * server->work_ms ? &low : &high) = cpus;
    }
    return low;
}

static void measure_steps(struct server *server)
{
    LIST_EACH(step, server->steps) {
        server->span_ms += step_span_ms(step) - (step == server->steps->items ? step->idle_ms : 0);
        server->work_ms += step->work_ms;
        server->held_ms += step->held_ms;
        server->busy_ms += step->ms;
    }
    double part = server->load->clients > 0 ? fmin(1, CLIENTS_MS / server->span_ms) : 1;
    server->group = fmax(1, part * server->work_ms / server->load->work_ms / REQUESTS_MAX);
    server->width = find_width(server);
}

/*
 * From the replays under the recorded limit, under none and under another. What the first does not
 * explain of the measured time stays, but for what the quota could have caused.
 */
static double predicted_ms(const struct server *server, double then_ms, double free_ms,
                           double now_ms)
{
    const struct served_load *load = server->load;
    double unexplained_ms = load->response_ms - server->rest_ms - (then_ms - grouping_ms(server));
    double lifted = then_ms > free_ms ? clamp((then_ms - now_ms) / (then_ms - free_ms)) : 0;
    double ms = load->response_ms + now_ms - then_ms;
    if (unexplained_ms > 0)
        return ms - lifted * fmin(unexplained_ms, held_each_ms(server) * load->most_open);
    double replayed_ms = load->response_ms - unexplained_ms;
    if (now_ms < then_ms)
        ms = (ms - unexplained_ms) * load->response_ms / replayed_ms;
    /* However far the replay was off, a request still has its work to do. */
    return fmax(ms, fmin(load->quick_ms, load->work_ms / server->width));
}

static int add_rows(const struct server *server, cpu_choice_rows *rows)
{
    const struct served_load *load = server->load;
    struct outcome recorded = replay_as_recorded(server), outcome = {.throttled_percent = 100};
    if (server->held_ms / server->span_ms > 2 * recorded.held_share + HELD_ERROR)
        return 0;
    double free_ms =
        server->held_ms > 0 ? replay(server, NO_LIMIT, PERIOD_MS).mean_ms : recorded.mean_ms;
    double work_ms = 0;
    LIST_EACH(request, &server->requests)
        work_ms += request->work_ms;
    for (size_t i = 0; i < cpu_limits_up_to(load->cpus); i++) {
        bool hopeless = work_ms / cpu_limits[i] / PERIOD_MS > PERIODS_MAX;
        if (!hopeless &&
            outcome.throttled_percent > 0) /* or else no higher limit changes anything */
            outcome = replay(server, cpu_limits[i], PERIOD_MS);
        double ms = predicted_ms(server, recorded.mean_ms, free_ms, fmax(free_ms, outcome.mean_ms));
        bool swamped = load->clients == 0 && outcome.held_share > recorded.held_share &&
                       server->work_ms / server->span_ms > NEARLY_FULL * cpu_limits[i];
        if (hopeless || swamped || !(ms > 0))
            ms = UNMEASURED;
        struct cpu_choice_row row = {
            .cpus = cpu_limits[i],
            .throttled_percent = outcome.throttled_percent,
            .predicted_ms = ms,
            .speedup = load->response_ms / ms,
            .periods_per_s = outcome.periods_per_s,
            .requests_per_s = outcome.requests_per_s,
        };
        if (LIST_APPEND(rows, row) < 0)
            return -ENOMEM;
    }
    return 0;
}

int served_load_predict(const struct served_load *load, const demand_steps *steps,
                        cpu_choice_rows *rows)
{
    struct server server = {.load = load, .steps = steps};
    measure_steps(&server);
    int result = fit(&server) ?: add_rows(&server, rows);
    LIST_FREE(&server.requests);
    free(server.progress);
    return result == -ENODATA ? 0 : result;
}
