/*
 * What only a look at each thread shows: how evenly they are loaded, and whether those that wait on
 * a futex want a mutex or are merely waiting for work.
 */
#include "fs/sources/trends/trends.h"

#define THREADS_MAX 128
#define BUSY_SHARE 0.05

/* A thread that is younger than a window may just be one of many short tasks. */
static bool count_thread(pid_t thread, uint64_t least_age_ns, struct thread_shares *shares)
{
    struct thread_activity activity;
    if (thread_read_activity(thread, &activity) < 0)
        return false;
    shares->lock_waiters += activity.awaits_lock;
    double share = fmin((double)activity.runnable_ns / (double)activity.age_ns, 1);
    if (activity.age_ns >= least_age_ns && share >= BUSY_SHARE) {
        shares->busy++;
        shares->summed_share += share;
        shares->busiest_share = fmax(shares->busiest_share, share);
    }
    return true;
}

/* Of very many threads, an even spread stands for them all. */
static bool measure(const struct target *target, uint64_t window_ns, struct thread_shares *shares)
{
    CLEANUP(list_free) pid_list threads = {0};
    int result = target->task ? process_list_threads(target->task->pid, &threads)
                              : cgroup_list_threads(&target->container->cgroup, &threads);
    if (result < 0 || threads.count == 0)
        return false;

    size_t looked_at = threads.count < THREADS_MAX ? threads.count : THREADS_MAX, seen = 0;
    for (size_t i = 0; i < looked_at; i++)
        seen += count_thread(threads.items[i * threads.count / looked_at], window_ns, shares);
    double scale = (double)threads.count / (double)looked_at;
    shares->busy *= scale;
    shares->summed_share *= scale;
    shares->lock_waiters *= scale;
    return seen > 0;
}

static bool measure_or_reuse(struct thread_share_cache *cache, const struct target *target,
                             struct thread_shares *shares)
{
    uint64_t window_ns = model_settings(target->model)->window_seconds * NS_PER_SECOND;
    if (target->task)
        return measure(target, window_ns, shares);

    const struct container *container = target->container;
    pthread_mutex_lock(&cache->lock);
    *shares = cache->latest[container->slot];
    pthread_mutex_unlock(&cache->lock);
    if (container->running && shares->serial == container->serial &&
        shares->at_ns > container->started_ns && shares->at_ns + window_ns > target->now_ns)
        return true;

    *shares = (struct thread_shares){.serial = container->serial, .at_ns = target->now_ns};
    if (!measure(target, window_ns, shares))
        return false;
    LOCKED(&cache->lock);
    cache->latest[container->slot] = *shares;
    return true;
}

void thread_shares_fill(struct thread_share_cache *cache, const struct target *target,
                        struct figures *figures)
{
    struct thread_shares shares = {0};
    if (!measure_or_reuse(cache, target, &shares))
        return;
    figures->of[FIGURE_BUSY_THREADS] = round(shares.busy);
    figures->of[FIGURE_LOCK_WAITERS] = round(shares.lock_waiters);
    if (shares.busy > 0) {
        figures->of[FIGURE_BUSIEST_THREAD_PERCENT] = 100 * shares.busiest_share;
        figures->of[FIGURE_MEAN_THREAD_PERCENT] = 100 * shares.summed_share / shares.busy;
    }
}
