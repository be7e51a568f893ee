/* The watched cgroups, by path and by ID. */
#include "fs/model/discovery/tree.h"

#include <fcntl.h>
#include <utlist.h>

/* Time for the last trace events of a removed cgroup to find its ancestors. */
#define REMOVED_KEPT_NS (5 * NS_PER_SECOND)

/* Every read of a cgroup walks its path. Kubernetes in a rootless container needs a third of it. */
#define TENANT_DEPTH_MAX 32

void tree_prepare(struct tree *tree, const struct hierarchies *hierarchies, const char *cgroup_root)
{
    tree->hierarchies = hierarchies;
    tree->watched_root = strcmp(cgroup_root, "/") == 0 ? "" : cgroup_root;
    tree->watched_root_length = strlen(tree->watched_root);
    tree->generation = 1;
}

void tree_clear(struct tree *tree)
{
    for (struct tree_node *node; (node = tree_find(tree, "/"));) {
        while (node->children)
            node = node->children;
        tree_remove(tree, node->directories[__builtin_ctz(node->present)]);
    }
    tree_expire(tree, UINT64_MAX);
    struct tenancies *all = &tree->tenancies;
    while (all->prompt || all->slow)
        tenancy_end_turn(all, all->prompt ?: all->slow, 0);
}

struct tree_node *tree_find(const struct tree *tree, const char *path)
{
    struct tree_node *node;
    HASH_FIND_STR(tree->by_path, path, node);
    return node;
}

bool tree_watches(const struct tree *tree, const char *path)
{
    return path_is_within(path, tree->watched_root) && !path_is_within(tree->watched_root, path);
}

struct tree_node *tree_next(const struct tree_node *top, const struct tree_node *node)
{
    if (node->children)
        return node->children;
    while (node != top && !node->next)
        node = node->parent;
    return node == top ? NULL : node->next;
}

uint64_t tree_key(const struct tree *tree, unsigned hierarchy, uint64_t inode)
{
    return inode << 8 | (uint8_t)tree->hierarchies->items[hierarchy].id;
}

struct tree_directory *tree_find_key(const struct tree *tree, uint64_t key)
{
    struct tree_directory *directory;
    HASH_FIND(hh, tree->by_key, &key, sizeof(key), directory);
    return directory;
}

static void classify(const struct tree *tree, struct tree_node *node)
{
    const struct tree_node *parent = node->parent;
    struct runtime_identity identity;
    runtime_recognise(node->path, &identity);

    node->runtime = identity.runtime;
    node->watched = tree_watches(tree, node->path);
    node->confined = parent->confined || runtime_confines(node->runtime);
    node->enclosed = parent->watched && (parent->enclosed || parent->runtime != RUNTIME_NONE);
    node->in_helper = node->watched && (parent->in_helper || node->runtime == RUNTIME_HELPER);
    node->listable = node->watched && !node->in_helper && !identity.relative && !identity.frame &&
                     (node->runtime != RUNTIME_NONE || !node->enclosed);
    node->relative = node->watched && !node->in_helper && identity.relative;
}

/*
 * On v1 such a container lies in its runtime's service in some hierarchies, and at the top in the
 * others. The service's figures are then mostly its containers', so it is no longer listed itself.
 */
static void place_relative(struct tree *tree, struct tree_node *node, unsigned hierarchy)
{
    int memory = tree->hierarchies->memory;
    node->listable |= memory < 0 || memory == (int)hierarchy;

    struct tree_node *service = node->parent;
    if (service->runtime == RUNTIME_SYSTEMD && service->listable && tree_owner(node) == 0) {
        service->listable = false;
        tree_hint(tree, service, HINT_CHECK);
    }
}

static struct tree_node *add_node(struct tree *tree, struct tree_node *parent, const char *path)
{
    size_t length = strlen(path);
    struct tree_node *node = calloc(1, sizeof(*node) + length + 1);
    if (!node)
        return NULL;
    memcpy(node->path, path, length + 1);
    HASH_ADD_KEYPTR(hh, tree->by_path, node->path, length, node);
    if (!HASH_WAS_ADDED(node)) {
        free(node);
        return NULL;
    }
    node->slot = NO_SLOT;
    node->parent = parent;
    node->tenancy = tenancy_hold(parent ? parent->tenancy : &tree->tenancies.host);
    node->depth = parent ? parent->depth + 1 : 0;
    tree_count(tree, node, STOCK_CGROUPS, 1);
    if (parent) {
        classify(tree, node);
        parent->references++;
        DL_APPEND(parent->children, node);
    }
    return node;
}

static void unindex(struct tree *tree, struct tree_directory *directory)
{
    if (directory && tree_find_key(tree, directory->key) == directory)
        HASH_DEL(tree->by_key, directory);
}

void tree_note_placing(struct tree *tree, const struct tree_node *node)
{
    while (node && node->slot == NO_SLOT)
        node = node->parent;
    tree->generation += node != NULL;
}

void tree_count(struct tree *tree, struct tree_node *node, enum stock stock, int change)
{
    node->held[stock] += change;
    tenancy_count(&tree->tenancies, node->tenancy, stock, change);
}

static void unqueue(struct tree_node *node)
{
    if (node->hints)
        DL_DELETE2(node->looker->queued, node, prev_queued, next_queued);
    node->hints = 0;
}

static void cancel_scan(struct tree_directory *directory)
{
    if (directory->hints)
        DL_DELETE(directory->node->tenancy->unscanned, directory);
    directory->hints = 0;
}

/* Whether all that is in it is the one tenant's, whoever owns that. */
static bool encloses(const struct tenancy *tenancy)
{
    return tenancy->kind == TENANCY_USER || tenancy->kind == TENANCY_CONTAINER;
}

/* For a node that no tenant encloses. */
static enum tenancy_kind kind_of(const struct tree_node *node, uid_t *user)
{
    bool shared = false, made_by_user = false;
    for (unsigned i = 0; i < HIERARCHY_MAX; i++) {
        const struct tree_directory *own = node->directories[i];
        const struct tree_directory *above = node->parent->directories[i];
        shared |= own && own->shared;
        made_by_user |= own && own->uid && above && above->shared;
        *user = *user ?: own ? own->uid : 0;
    }
    if (!made_by_user && node->watched && runtime_confines(node->runtime))
        return TENANCY_CONTAINER;
    return *user ? TENANCY_USER : shared ? TENANCY_COMMONS : TENANCY_HOST;
}

/* Takes over the reference. What the node holds, and its work, go along. */
static void move_to(struct tree *tree, struct tree_node *node, struct tenancy *tenancy)
{
    struct tenancy *old = node->tenancy;
    for (enum stock stock = 0; stock < STOCK_COUNT; stock++) {
        tenancy_count(&tree->tenancies, old, stock, -node->held[stock]);
        tenancy_count(&tree->tenancies, tenancy, stock, node->held[stock]);
    }
    for (unsigned i = 0; i < HIERARCHY_MAX; i++) {
        struct tree_directory *directory = node->directories[i];
        if (directory && directory->hints) {
            DL_DELETE(old->unscanned, directory);
            DL_APPEND(tenancy->unscanned, directory);
            tenancy_line_up(&tree->tenancies, tenancy);
        }
    }
    node->tenancy = tenancy;
    if (node->hints)
        tree_hint(tree, node, node->hints);
    tenancy->freezes |= old->freezes;
    tree_note_freezer(tree, tenancy);
    tenancy_release(&tree->tenancies, old);
}

/* True if its tenancy has changed. Giving a cgroup to a sub-UID does not change it. */
static bool settle(struct tree *tree, struct tree_node *node)
{
    struct tenancy *above = node->parent->tenancy, *old = node->tenancy, *tenancy = NULL;
    uid_t user = 0;
    enum tenancy_kind kind = kind_of(node, &user);
    if (encloses(above))
        tenancy = tenancy_hold(above);
    else if (kind != old->kind || node->depth > 0)
        tenancy = tenancy_open(&tree->tenancies, kind, kind == TENANCY_USER ? user : 0);
    if (!tenancy)
        return false;
    node->depth = tenancy == above ? node->parent->depth + 1 : 0;
    if (tenancy == old)
        tenancy_release(&tree->tenancies, tenancy);
    else
        move_to(tree, node, tenancy);
    return tenancy != old;
}

void tree_update(struct tree *tree, struct tree_directory *directory, const struct stat *status)
{
    directory->uid = status->st_uid;
    directory->shared = status->st_mode & (S_IWGRP | S_IWOTH);
    struct tree_node *top = directory->node;
    LOCKED(&tree->lock);
    if (!top->parent || !settle(tree, top))
        return;
    for (struct tree_node *node = top; (node = tree_next(top, node));)
        settle(tree, node);
}

enum omission tree_refuses(struct tree *tree, const struct tree_node *parent, unsigned hierarchy,
                           uid_t uid)
{
    struct tenancies *all = &tree->tenancies;
    const struct tree_directory *above = parent->directories[hierarchy];
    if (parent->tenancy->limited && parent->depth >= TENANT_DEPTH_MAX)
        return OMITS_FOR_GOOD;
    bool made_by_user = !encloses(parent->tenancy) && uid && above && above->shared;
    struct tenancy *payer =
        made_by_user ? tenancy_open(all, TENANCY_USER, uid) : tenancy_hold(parent->tenancy);
    bool room = payer && tenancy_has_room(all, payer, STOCK_CGROUPS);
    tenancy_release(all, payer);
    return room ? OMITS_NOTHING : OMITS_FOR_ROOM;
}

struct tree_directory *tree_add(struct tree *tree, struct tree_node *parent, const char *path,
                                unsigned hierarchy, const struct stat *status)
{
    struct tree_directory *directory = malloc(sizeof(*directory));
    if (!directory)
        return NULL;
    uint64_t key = tree_key(tree, hierarchy, status->st_ino);
    *directory = (struct tree_directory){
        .key = key, .hierarchy = hierarchy, .watch.number = -1, .events_watch.number = -1};

    LOCKED(&tree->lock);
    unindex(tree, tree_find_key(tree, key)); /* a renamed v1 cgroup keeps its ID */
    HASH_ADD(hh, tree->by_key, key, sizeof(directory->key), directory);
    if (HASH_WAS_ADDED(directory))
        directory->node = tree_find(tree, path) ?: add_node(tree, parent, path);
    if (!directory->node) {
        unindex(tree, directory);
        free(directory);
        return NULL;
    }
    directory->node->directories[hierarchy] = directory;
    directory->node->present |= 1U << hierarchy;
    directory->node->references++;
    tree_count(tree, directory->node, STOCK_UNWATCHED, 1);
    if (directory->node->relative)
        place_relative(tree, directory->node, hierarchy);
    tree_note_placing(tree, directory->node);
    return directory;
}

void tree_remove(struct tree *tree, struct tree_directory *directory)
{
    LOCKED(&tree->lock);
    struct tree_node *node = directory->node;
    node->directories[directory->hierarchy] = NULL;
    node->present &= ~(1U << directory->hierarchy);
    cancel_scan(directory);
    if (tenancy_has_room(&tree->tenancies, node->tenancy, STOCK_REMOVED)) {
        directory->removed_ns = boot_ns();
        DL_APPEND(tree->removed, directory);
    } else {
        DL_PREPEND(tree->removed, directory);
    }
    tree_count(tree, node, STOCK_REMOVED, 1);
    tree_count(tree, node, STOCK_UNWATCHED, -1);

    if (node->present)
        return;
    tree_count(tree, node, STOCK_CGROUPS, -1);
    unqueue(node);
    HASH_DEL(tree->by_path, node);
    if (node->parent)
        DL_DELETE(node->parent->children, node);
}

void tree_expire(struct tree *tree, uint64_t now_ns)
{
    LOCKED(&tree->lock);
    while (tree->removed && tree->removed->removed_ns + REMOVED_KEPT_NS <= now_ns) {
        struct tree_directory *directory = tree->removed;
        DL_DELETE(tree->removed, directory);
        tree_count(tree, directory->node, STOCK_REMOVED, -1);
        for (struct tree_node *node = directory->node; node && --node->references == 0;) {
            struct tree_node *parent = node->parent;
            tenancy_release(&tree->tenancies, node->tenancy);
            free(node);
            node = parent;
        }
        unindex(tree, directory);
        free(directory);
    }
}

void tree_set_container(struct tree *tree, struct tree_node *node, uint32_t slot, uint64_t serial)
{
    LOCKED(&tree->lock);
    tree_count(tree, node, STOCK_CONTAINERS, (slot != NO_SLOT) - (node->slot != NO_SLOT));
    node->slot = slot;
    node->serial = serial;
    tree->generation += slot != NO_SLOT;
}

uid_t tree_owner(const struct tree_node *node)
{
    uid_t owner = 0;
    for (; node->parent; node = node->parent) {
        for (unsigned i = 0; i < HIERARCHY_MAX; i++) {
            const struct tree_directory *own = node->directories[i];
            const struct tree_directory *above = node->parent->directories[i];
            if (own && above)
                owner = above->uid ?: (above->shared && own->uid ? own->uid : owner);
        }
    }
    return owner;
}

struct tree_node *tree_outermost(struct tree_node *node)
{
    struct tree_node *outermost = NULL;
    for (; node && node->watched; node = node->parent) {
        if (runtime_confines(node->runtime))
            outermost = node;
    }
    return outermost;
}

bool tree_is_nested(struct tree_node *node)
{
    return tree_outermost(node->parent);
}

static void enqueue(struct tree *tree, struct tree_node *node, struct tenancy *looker,
                    unsigned hints)
{
    if (!node->watched || !node->present)
        return;
    hints |= node->hints;
    if (!node->hints || node->looker != looker) {
        unqueue(node);
        node->looker = looker;
        DL_APPEND2(looker->queued, node, prev_queued, next_queued);
        tenancy_line_up(&tree->tenancies, looker);
    }
    node->hints = hints;
}

void tree_hint(struct tree *tree, struct tree_node *node, unsigned hints)
{
    enqueue(tree, node, node->tenancy, hints);
}

void tree_hint_outer(struct tree *tree, struct tree_node *outer, const struct tree_node *inner,
                     unsigned hints)
{
    bool is_due = outer->hints && !outer->looker->behind;
    enqueue(tree, outer, is_due ? outer->looker : inner->tenancy, hints);
}

struct tree_node *tree_take_hinted(struct tenancy *tenancy, unsigned *hints)
{
    struct tree_node *node = tenancy->queued;
    *hints = node->hints;
    unqueue(node);
    return node;
}

void tree_ask_scan(struct tree *tree, struct tree_directory *directory, unsigned hints)
{
    struct tenancy *tenancy = directory->node->tenancy;
    if (!directory->hints)
        DL_APPEND(tenancy->unscanned, directory);
    directory->hints |= hints;
    directory->unread = true;
    tenancy_line_up(&tree->tenancies, tenancy);
}

struct tree_directory *tree_take_unscanned(struct tenancy *tenancy, unsigned *hints)
{
    struct tree_directory *directory = tenancy->unscanned;
    *hints = directory->hints;
    cancel_scan(directory);
    return directory;
}

void tree_note_freezer(struct tree *tree, struct tenancy *tenancy)
{
    (encloses(tenancy) ? tenancy : &tree->tenancies.host)->freezer_changed =
        ++tree->freezer_changes;
}

uint64_t tree_stat(const struct tree *tree, const char *path, unsigned hierarchy,
                   struct stat *status)
{
    int root = tree->hierarchies->items[hierarchy].fd;
    bool exists = fstatat(root, path + 1, status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) == 0;
    return exists && S_ISDIR(status->st_mode) ? tree_key(tree, hierarchy, status->st_ino) : 0;
}

int tree_open(const struct tree *tree, const struct tree_node *node, unsigned hierarchy,
              const char *file)
{
    char path[PATH_MAX];
    if (snprintf(path, sizeof(path), ".%s/%s", node->path, file) >= (int)sizeof(path))
        return -ENAMETOOLONG;
    int fd = openat(tree->hierarchies->items[hierarchy].fd, path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

void tree_cgroup(const struct tree *tree, const struct tree_node *node, struct cgroup *cgroup)
{
    cgroup->hierarchies = tree->hierarchies;
    cgroup->present = node->present;
    TEXT_COPY(cgroup->path, node->path);
}
