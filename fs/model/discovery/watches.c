#include "fs/model/discovery/watches.h"

#include <fcntl.h>
#include <sys/inotify.h>

#include "profilefs/base/status.h"

#define MUTED_EVENTS (IN_CREATE | IN_DELETE | IN_MOVE | IN_ONLYDIR | IN_DONT_FOLLOW)
#define DIRECTORY_EVENTS (MUTED_EVENTS | IN_MODIFY | IN_ATTRIB)
#define LEAST_DEFAULT_WATCHES 8192

void watches_fell_short(struct watches *watches, int error)
{
    if (!watches->partial)
        status_set("discovery", "rescanning each second: inotify: %s",
                   error == ENOSPC ? "fs.inotify.max_user_watches reached" : strerror(error));
    watches->partial = true;
}

void watches_try_again(struct watches *watches)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    buffer_read_file(&text, AT_FDCWD, "/proc/sys/fs/inotify/max_user_watches", 64);
    watches->tree->tenancies.watches_max =
        text.length ? strtoul(text.data, NULL, 10) : LEAST_DEFAULT_WATCHES;
    watches->partial = watches->queues[QUEUE_ORDINARY] < 0;
}

void watches_start(struct watches *watches, struct tree *tree)
{
    status_set("discovery", "inotify");
    int queue = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    *watches = (struct watches){.tree = tree, .queues = {queue, -1}};
    if (queue < 0)
        watches_fell_short(watches, errno);
    watches_try_again(watches);
}

void watches_stop(struct watches *watches)
{
    HASH_CLEAR(watch_hh, watches->by_watch);
    for (int queue = 0; queue < QUEUE_COUNT; queue++)
        close_fd(&(int){watches->queues[queue]});
}

struct tree_directory *watches_find(const struct watches *watches, struct watch watch)
{
    struct tree_directory *directory;
    HASH_FIND(watch_hh, watches->by_watch, &watch, sizeof(watch), directory);
    return directory;
}

/* inotify takes only a path, and this one leads to the same directory that tree_open reads. */
static struct watch add_watch(struct watches *watches, const struct tree_directory *directory,
                              int queue, const char *file, uint32_t events)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "/proc/self/fd/%d%s/%s",
             watches->tree->hierarchies->items[directory->hierarchy].fd, directory->node->path,
             file);
    int number = inotify_add_watch(watches->queues[queue], path, events);
    if (number < 0 && (errno == ENOSPC || errno == ENOMEM))
        watches_fell_short(watches, errno);
    tree_count(watches->tree, directory->node, STOCK_WATCHES, number >= 0);
    return (struct watch){queue, number};
}

static void remove_watch(struct watches *watches, struct tree_node *node, struct watch *watch)
{
    if (watch->number < 0)
        return;
    inotify_rm_watch(watches->queues[watch->queue], watch->number);
    tree_count(watches->tree, node, STOCK_WATCHES, -1);
    watch->number = -1;
}

static void unindex(struct watches *watches, struct tree_directory *directory)
{
    HASH_DELETE(watch_hh, watches->by_watch, directory);
    tree_count(watches->tree, directory->node, STOCK_UNWATCHED, 1);
}

void watches_drop(struct watches *watches, struct tree_directory *directory)
{
    if (watches->by_watch && directory->watch.number >= 0)
        unindex(watches, directory);
    remove_watch(watches, directory->node, &directory->watch);
    remove_watch(watches, directory->node, &directory->events_watch);
}

static bool index_watch(struct watches *watches, struct tree_directory *directory)
{
    /* A renamed v1 cgroup keeps its watch. */
    struct tree_directory *earlier = watches_find(watches, directory->watch);
    if (earlier) {
        unindex(watches, earlier);
        tree_count(watches->tree, earlier->node, STOCK_WATCHES, -1);
        earlier->watch.number = -1;
    }
    HASH_ADD(watch_hh, watches->by_watch, watch, sizeof(directory->watch), directory);
    if (!directory->watch_hh.tbl) { /* as HASH_WAS_ADDED does for `hh` */
        remove_watch(watches, directory->node, &directory->watch);
        watches_fell_short(watches, ENOMEM);
        return false;
    }
    tree_count(watches->tree, directory->node, STOCK_UNWATCHED, -1);
    return true;
}

static bool holds_heavy_tenant(const struct tree_node *node)
{
    const struct tree_node *child = node->children;
    while (child && (child->tenancy == node->tenancy || !tenancy_is_heavy(child->tenancy)))
        child = child->next;
    return child;
}

void watches_add(struct watches *watches, struct tree_directory *directory)
{
    const struct tree_node *node = directory->node;
    int queue = node->tenancy->noisy ? QUEUE_NOISY : QUEUE_ORDINARY;
    bool muted = directory->muted && holds_heavy_tenant(node);
    if (directory->watch.number >= 0 && directory->watch.queue == queue &&
        directory->muted == muted)
        return;
    watches_drop(watches, directory);
    directory->muted = muted;
    if (queue == QUEUE_NOISY && watches->queues[queue] < 0)
        watches->queues[queue] = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (watches->queues[queue] < 0 ||
        !tenancy_has_room(&watches->tree->tenancies, node->tenancy, STOCK_WATCHES))
        return;
    directory->watch =
        add_watch(watches, directory, queue, ".", muted ? MUTED_EVENTS : DIRECTORY_EVENTS);
    if (directory->watch.number < 0 || !index_watch(watches, directory))
        return;

    /* The directory's watch hears of cgroup.events only while something holds that inode. */
    if (!node->watched || (int)directory->hierarchy != watches->tree->hierarchies->unified)
        return;
    directory->events_watch = add_watch(watches, directory, queue, "cgroup.events", IN_DELETE_SELF);
    if (directory->events_watch.number < 0 && watches->partial)
        watches_drop(watches, directory);
}
