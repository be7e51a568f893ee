/*
 * Follows cgroups as they come and go. An event is only a reason to look: by the time that it is
 * read, the path may have been removed and made again.
 */
#include "fs/model/discovery/scan.h"

#include <fcntl.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "fs/model/discovery/lifecycle.h"
#include "profilefs/base/cost.h"
#include "profilefs/base/status.h"
#include "profilefs/probes/limits.h"

/* Leaves room for a mount point before a path, and a control file after it. */
#define LONGEST_PATH (PATH_MAX - 384)

/* Twice the cgroups that a tenant can have. */
#define TENANT_ENTRIES_MAX 16384
#define ADDED_IN_A_TURN 512

/* About what it costs to be woken for an event, and to read it. */
#define EVENT_COST_NS (10 * NS_PER_US)

/*
 * Removes a node's directories in the `gone` hierarchies, and those below them, deepest first. It
 * gives false if time runs out.
 */
static bool remove_directories(struct scan *scan, struct tree_node *top, uint32_t gone)
{
    while (top->present & gone) {
        struct tree_node *node = top;
        for (struct tree_node *child = top->children; child;) {
            if (child->present & gone)
                node = child;
            child = node == child ? child->children : child->next;
        }
        if (!(node->present & ~gone))
            lifecycle_removing(scan->discovery, node);
        for (uint32_t left = node->present & gone; left; left &= left - 1) {
            struct tree_directory *directory = node->directories[__builtin_ctz(left)];
            watches_drop(&scan->watches, directory);
            tree_remove(scan->tree, directory);
        }
        tree_hint(scan->tree, node, HINT_CHECK);
        if (node != top && cost_so_far_ns() > scan->stop_at_ns)
            break;
    }
    for (uint32_t left = top->present & gone; left; left &= left - 1)
        tree_ask_scan(scan->tree, top->parent->directories[__builtin_ctz(left)], HINT_CHECK);
    return !(top->present & gone);
}

/* All hierarchies at once, so that a cgroup that was made again never mixes with the old one. */
static bool remove_stale_directories(struct scan *scan, struct tree_node *node, uint32_t gone)
{
    for (unsigned i = 0; i < HIERARCHY_MAX; i++) {
        struct stat status;
        if (node->directories[i] &&
            tree_stat(scan->tree, node->path, i, &status) != node->directories[i]->key)
            gone |= 1U << i;
    }
    return remove_directories(scan, node, gone);
}

/* From now on, threads in cgroups that the tree lacks are placed by their ancestors. */
static void note_incomplete(struct tree *tree, const struct tree_directory *directory)
{
    tree->incomplete = true;
    tree_note_placing(tree, directory->node);
}

static void omit(struct scan *scan, struct tree_directory *parent, enum omission why,
                 const char *counter)
{
    status_count(counter, 1);
    parent->omits = MAX(parent->omits, why);
    note_incomplete(scan->tree, parent);
}

/* Makes the tree agree about one child. A new one is left to be scanned, with `hints`. */
static struct tree_directory *refresh(struct scan *scan, struct tree_directory *parent,
                                      const char *path, unsigned hints)
{
    struct stat status;
    struct tree *tree = scan->tree;
    unsigned hierarchy = parent->hierarchy;
    uint64_t key = tree_stat(tree, path, hierarchy, &status);
    struct tree_node *node = tree_find(tree, path);
    struct tree_directory *directory = node ? node->directories[hierarchy] : NULL;

    /* A cgroup that was made again may show in one hierarchy before it has gone from another. */
    if (directory ? directory->key != key : key && node && node->slot != NO_SLOT) {
        if (!remove_stale_directories(scan, node, 1U << hierarchy)) {
            tree_ask_scan(tree, parent, HINT_CHECK);
            return NULL;
        }
        directory = NULL;
    }
    if (!key)
        return NULL;
    bool is_exempt = (node && node->present) || scan->inherits;
    enum omission refusal =
        is_exempt ? OMITS_NOTHING : tree_refuses(tree, parent->node, hierarchy, status.st_uid);
    if (refusal) {
        omit(scan, parent, refusal, "cgroups_over_limit");
        return NULL;
    }
    bool added = !directory;
    if (added && !(directory = tree_add(tree, parent->node, path, hierarchy, &status))) {
        parent->omits = OMITS_FOR_ROOM;
        note_incomplete(tree, parent);
        return NULL;
    }
    tree_update(tree, directory, &status);
    if (added)
        tree_ask_scan(tree, directory, hints);
    return directory;
}

/* As `refresh`, for a child that is below --cgroup-root or on the way there. */
static struct tree_directory *refresh_child(struct scan *scan, struct tree_directory *parent,
                                            const char *name, unsigned hints)
{
    char path[PATH_MAX];
    const struct tree_node *node = parent->node;
    if (snprintf(path, sizeof(path), "%s/%s", node->parent ? node->path : "", name) >=
        LONGEST_PATH) {
        omit(scan, parent, OMITS_FOR_GOOD, "cgroup_paths_too_long");
        return NULL;
    }
    bool on_the_way = path_is_within(scan->tree->watched_root, path);
    if (!on_the_way && !tree_watches(scan->tree, path))
        return NULL;
    return refresh(scan, parent, path, hints);
}

/* Marks the children that the tree has as `seen`, and gives the others' names, each with a NUL. */
static bool list_children(struct scan *scan, struct tree_directory *directory, struct buffer *names)
{
    struct tree *tree = scan->tree;
    int fd = tree_open(tree, directory->node, directory->hierarchy, ".");
    struct stat status;
    bool exists = fd >= 0 && fstatat(fd, "", &status, AT_EMPTY_PATH) == 0;
    if (exists)
        tree_update(tree, directory, &status);
    CLEANUP(close_dir) DIR *stream = exists && status.st_nlink != 2 ? fdopendir(fd) : NULL;
    if (!stream) {
        close_fd(&fd);
        return true;
    }

    size_t left = directory->node->tenancy->limited ? TENANT_ENTRIES_MAX : SIZE_MAX;
    for (const struct dirent *entry; (entry = readdir(stream));) {
        if (entry->d_type != DT_DIR || strcmp(entry->d_name, ".") == 0 ||
            strcmp(entry->d_name, "..") == 0)
            continue;
        if (left-- == 0)
            return false;
        struct tree_directory *known =
            tree_find_key(tree, tree_key(tree, directory->hierarchy, entry->d_ino));
        if (known && known->node->parent == directory->node &&
            strcmp(strrchr(known->node->path, '/') + 1, entry->d_name) == 0 &&
            known->node->directories[directory->hierarchy] == known)
            known->seen = true;
        else
            buffer_append(names, entry->d_name, strlen(entry->d_name) + 1);
    }
    return !names->failed;
}

/* It takes the marks off again. False if time runs out. */
static bool remove_unseen(struct scan *scan, struct tree_directory *directory)
{
    unsigned hierarchy = directory->hierarchy;
    bool in_time = true;
    for (struct tree_node *child = directory->node->children, *next; child; child = next) {
        struct stat status;
        next = child->next;
        struct tree_directory *known = child->directories[hierarchy];
        if (known && known->seen)
            known->seen = false;
        else if (known && in_time &&
                 tree_stat(scan->tree, child->path, hierarchy, &status) != known->key)
            in_time = remove_stale_directories(scan, child, 1U << hierarchy) &&
                      cost_so_far_ns() < scan->stop_at_ns;
    }
    return in_time;
}

/* False if time runs out. */
static bool take_in_children(struct scan *scan, struct tree_directory *directory, unsigned hints)
{
    CLEANUP(buffer_free) struct buffer names = {0};
    bool whole = list_children(scan, directory, &names);
    if (!remove_unseen(scan, directory))
        return false;
    directory->omits = OMITS_NOTHING;
    if (!whole)
        omit(scan, directory, OMITS_FOR_ROOM, "cgroups_over_limit");

    /* A turn adds some, so that the listing is worth its cost. */
    size_t added = 0;
    for (size_t at = 0; at < names.length; at += strlen(names.data + at) + 1) {
        if (refresh_child(scan, directory, names.data + at, hints) &&
            ++added % ADDED_IN_A_TURN == 0 && cost_so_far_ns() > scan->stop_at_ns)
            return false;
    }
    return true;
}

/* Each directory is watched before it is listed, so that no child falls between the two. */
static void scan_directory(struct scan *scan, struct tree_directory *directory, unsigned hints)
{
    struct tree *tree = scan->tree;
    struct tenancy *tenancy = directory->node->tenancy;
    if (directory->scanned) {
        tenancy->freezes = true;
        tree_note_freezer(tree, tenancy);
        tree_hint(tree, directory->node, HINT_ADJUSTED);
    }
    watches_add(&scan->watches, directory);
    tree_hint(tree, directory->node, directory->scanned ? hints & ~(unsigned)HINT_CREATED : hints);
    if (!take_in_children(scan, directory, hints & HINT_CREATED ?: HINT_CHECK))
        tree_ask_scan(tree, directory, hints);
    directory->scanned = true;
    directory->unread = directory->hints || directory->watch.number < 0;
    if (directory->watch.number < 0)
        note_incomplete(tree, directory);
}

void scan_next(struct scan *scan, struct tenancy *tenancy)
{
    unsigned hints;
    struct tree_directory *directory = tree_take_unscanned(tenancy, &hints);
    scan_directory(scan, directory, hints);
}

static bool has_room_again(struct tree *tree, const struct tree_directory *directory)
{
    return directory->omits == OMITS_FOR_ROOM &&
           !tree_refuses(tree, directory->node, directory->hierarchy, 0);
}

void scan_unheard(struct scan *scan)
{
    struct tree *tree = scan->tree;
    bool incomplete = false;
    watches_try_again(&scan->watches);
    struct tree_node *root = tree_find(tree, "/");
    for (struct tree_node *node = root; node; node = tree_next(root, node)) {
        for (uint32_t left = node->present; left; left &= left - 1) {
            struct tree_directory *directory = node->directories[__builtin_ctz(left)];
            if (directory->watch.number < 0 || directory->muted || has_room_again(tree, directory))
                tree_ask_scan(tree, directory, HINT_CHECK);
            incomplete |= tree_may_omit(directory) || directory->muted;
        }
    }
    tree->incomplete = incomplete;
}

static void scan_all_asked(struct scan *scan)
{
    struct tenancies *all = &scan->tree->tenancies;
    for (bool more = true; more;) {
        more = false;
        for (struct tenancy *tenancy = all->prompt; tenancy; tenancy = tenancy->next) {
            for (; tenancy->unscanned; more = true)
                scan_next(scan, tenancy);
        }
    }
}

/* Of a tenant that has too many cgroups, the last worker may have followed others than we found. */
static void add_inherited(struct scan *scan)
{
    struct container container;
    scan->inherits = true;
    for (uint32_t slot = 0;
         registry_inherited(&scan->discovery->registry, slot, 0, &container) == 0;
         slot = container.slot + 1) {
        for (unsigned i = 0; i < scan->tree->hierarchies->count; i++) {
            char path[PATH_MAX], *rest = path + 1;
            TEXT_COPY(path, container.cgroup.path);
            struct tree_directory *directory = tree_find(scan->tree, "/")->directories[i];
            while (directory && rest)
                directory = refresh_child(scan, directory, strsep(&rest, "/"), HINT_CHECK);
        }
    }
    scan->inherits = false;
}

void scan_start(struct scan *scan, struct discovery *discovery)
{
    struct tree *tree = &discovery->tree;
    *scan = (struct scan){.discovery = discovery, .tree = tree, .stop_at_ns = UINT64_MAX};
    watches_start(&scan->watches, tree);
    status_count("inotify_overflows", 0);
    status_count("cgroups_over_limit", 0);
    status_count("tenants_slowed", 0);
    for (unsigned i = 0; i < tree->hierarchies->count; i++) {
        struct stat status;
        struct tree_directory *root =
            tree_stat(tree, "/", i, &status) ? tree_add(tree, NULL, "/", i, &status) : NULL;
        if (root) {
            tree_update(tree, root, &status);
            tree_ask_scan(tree, root, HINT_CHECK);
        }
    }
    scan_all_asked(scan);
    if (tree->incomplete) {
        add_inherited(scan);
        scan_all_asked(scan);
    }
}

void scan_stop(struct scan *scan)
{
    watches_stop(&scan->watches);
}

static void file_changed(struct tree *tree, const struct tree_directory *directory,
                         const char *name)
{
    struct tree_node *node = directory->node;
    if (strcmp(name, "cgroup.procs") == 0 || strcmp(name, "tasks") == 0 ||
        strcmp(name, "cgroup.threads") == 0) {
        /* Without cgroup.events, a join in its first hierarchy is the only sign of a new run. */
        int first = __builtin_ctz(node->present);
        bool only_sign = first == (int)directory->hierarchy && first != tree->hierarchies->unified;
        tree_hint(tree, node, HINT_JOINED | (only_sign ? HINT_REFILL : 0));
    } else if (strcmp(name, "cgroup.events") == 0) {
        tree_hint(tree, node, HINT_REFILL);
    }
}

/* On v1 the cgroups inside freeze too, and their own watches hear nothing of it. */
static void hint_containers_below(struct tree *tree, struct tree_node *top)
{
    uint64_t began_ns = cost_so_far_ns();
    for (struct tree_node *node = top; (node = tree_next(top, node));) {
        if (node->slot != NO_SLOT)
            tree_hint(tree, node, HINT_ADJUSTED);
    }
    tenancy_charge(&tree->tenancies, top->tenancy, cost_so_far_ns() - began_ns);
}

/* On v2 a freeze is complete only when cgroup.events says so. */
static void note_setting(struct tree *tree, struct tree_node *node, const char *name)
{
    struct tenancy *tenancy = node->tenancy;
    bool on_v1 = strcmp(name, "freezer.state") == 0;
    bool asked = strcmp(name, "cgroup.freeze") == 0;
    tenancy->freezes |= asked;
    bool freezes = tenancy->freezes || tree->tenancies.host.freezes;
    bool of_freezer = asked || on_v1 || (freezes && strcmp(name, "cgroup.events") == 0);
    if (of_freezer)
        tree_note_freezer(tree, tenancy);
    if (of_freezer || cgroup_file_sets_limit(name))
        tree_hint(tree, node, HINT_ADJUSTED);
    if (on_v1)
        hint_containers_below(tree, node);
}

/* A tenant whose time is up has all its changes to a directory taken in later, by one scan. */
static void child_changed(struct scan *scan, struct tree_directory *directory, const char *name)
{
    struct tenancy *tenancy = directory->node->tenancy;
    uint64_t left_ns = tenancy_round_left_ns(&scan->tree->tenancies, tenancy);
    if (!left_ns) {
        bool was_unread = directory->unread;
        tree_ask_scan(scan->tree, directory, HINT_CHECK | HINT_CREATED);
        if (!was_unread)
            note_incomplete(scan->tree, directory);
        return;
    }
    uint64_t began_ns = scan_begin_turn(scan, left_ns);
    struct tree_directory *child = refresh_child(scan, directory, name, HINT_CREATED);

    /* At once, so that it is watched before anything joins it. */
    if (child && !child->scanned && child->node->tenancy->unscanned == child)
        scan_next(scan, child->node->tenancy);
    tenancy_charge(&scan->tree->tenancies, tenancy, cost_so_far_ns() - began_ns);
}

/* It may have been given to another. A scan of its parent would not tell, but its own does. */
static void attributes_changed(struct tree *tree, struct tree_directory *directory,
                               struct tenancy *tenancy)
{
    if (!tenancy_round_left_ns(&tree->tenancies, tenancy)) {
        tree_ask_scan(tree, directory, HINT_CHECK);
        return;
    }
    struct stat status;
    uint64_t began_ns = cost_so_far_ns();
    if (tree_stat(tree, directory->node->path, directory->hierarchy, &status) == directory->key)
        tree_update(tree, directory, &status);
    tenancy_charge(&tree->tenancies, tenancy, cost_so_far_ns() - began_ns);
}

/*
 * The parent's watch repeats what a child's own has heard, and inotify cannot leave out one child.
 * So the child's tenant pays, and one that goes on has the parent muted. False if the child is the
 * parent's tenant's own.
 */
static bool charge_echo(struct scan *scan, struct tree_directory *parent, const char *name)
{
    char path[PATH_MAX];
    struct tree *tree = scan->tree;
    snprintf(path, sizeof(path), "%s/%s", parent->node->parent ? parent->node->path : "", name);
    const struct tree_node *child = tree_find(tree, path);
    if (!child || child->tenancy == parent->node->tenancy)
        return false;
    tenancy_charge(&tree->tenancies, child->tenancy, EVENT_COST_NS);
    if (tenancy_is_heavy(child->tenancy)) {
        parent->muted = true;
        watches_drop(&scan->watches, parent);
        tree_ask_scan(tree, parent, HINT_CHECK | HINT_CREATED | HINT_REFILL);
        note_incomplete(tree, parent);
    }
    return true;
}

static void handle_event(struct scan *scan, int queue, const struct inotify_event *event)
{
    struct tree *tree = scan->tree;
    struct tree_directory *directory =
        watches_find(&scan->watches, (struct watch){queue, event->wd});
    bool of_child = event->len && event->mask & IN_ISDIR;
    bool is_echo = of_child && event->mask & (IN_ATTRIB | IN_MODIFY);
    if (!directory || (is_echo && charge_echo(scan, directory, event->name)))
        return;
    struct tenancy *tenancy = tenancy_hold(directory->node->tenancy);
    tenancy_charge(&tree->tenancies, tenancy, EVENT_COST_NS);
    if (of_child && !is_echo) {
        child_changed(scan, directory, event->name);
    } else if (event->len && !of_child && event->mask & IN_MODIFY) {
        file_changed(tree, directory, event->name);
        note_setting(tree, directory->node, event->name);
    } else if (!event->len && event->mask & IN_ATTRIB) {
        attributes_changed(tree, directory, tenancy);
    }

    /* Nothing more is heard from there until the tenant has time again. */
    if (tenancy_is_overdrawn(tenancy)) {
        watches_drop(&scan->watches, directory);
        tree_ask_scan(tree, directory, HINT_CHECK | HINT_REFILL);
        note_incomplete(tree, directory);
    }
    tenancy_release(&tree->tenancies, tenancy);
}

static void handle_overflow(struct scan *scan, int queue)
{
    status_count("inotify_overflows", queue == QUEUE_ORDINARY);
    struct tree_node *root = tree_find(scan->tree, "/");
    for (struct tree_node *node = root; node; node = tree_next(root, node)) {
        for (uint32_t left = node->present; left; left &= left - 1) {
            struct tree_directory *directory = node->directories[__builtin_ctz(left)];
            if (directory->watch.queue == queue)
                tree_ask_scan(scan->tree, directory, HINT_CHECK);
        }
    }
    scan->tree->incomplete = true;
    scan->tree->generation++;
}

uint64_t scan_begin_turn(struct scan *scan, uint64_t for_ns)
{
    uint64_t began_ns = cost_so_far_ns();
    scan->stop_at_ns = for_ns == UINT64_MAX ? for_ns : began_ns + for_ns;
    return began_ns;
}

bool scan_events(struct scan *scan, int queue)
{
    char events[1 << 16] __attribute__((aligned(__alignof__(struct inotify_event))));
    int fd = scan->watches.queues[queue];
    ssize_t length = fd < 0 ? 0 : read(fd, events, sizeof(events));

    for (ssize_t offset = 0; offset < length;) {
        const struct inotify_event *event = (const void *)(events + offset);
        offset += (ssize_t)(sizeof(*event) + event->len);
        if (event->mask & IN_Q_OVERFLOW)
            handle_overflow(scan, queue);
        else
            handle_event(scan, queue, event);
    }
    return length > 0;
}
