/* Which containers hold a thread. */
#include "fs/model/context.h"

/* Where a thread is. Each hierarchy may say something else, as with a Slurm job on v1. */
struct location {
    struct holders holders;
    const struct tree_node *innermost; /* valid only under the tree's lock */
    struct container_mark confinement, outermost;
    bool confined;
    bool pending; /* the watcher may be about to list one of its cgroups */
};

static bool lies_in(const struct tree_node *inner, const struct tree_node *outer)
{
    while (inner && inner != outer)
        inner = inner->parent;
    return inner;
}

/* On v1 a workload stays in its launcher's service in some hierarchies, so services count least. */
static int specificity(const struct tree_node *node)
{
    return node->runtime == RUNTIME_SYSTEMD ? 0 : node->runtime == RUNTIME_NONE ? 1 : 2;
}

static bool is_closer(const struct tree_node *node, const struct tree_node *than)
{
    return !than ||
           (!lies_in(than, node) && (lies_in(node, than) || specificity(node) > specificity(than)));
}

static void add_holder(struct location *location, const struct tree_node *node)
{
    struct holders *holders = &location->holders;
    for (unsigned i = 0; i < holders->count; i++) {
        if (holders->slots[i] == node->slot)
            return;
    }
    /* When there are too many, the outermost matter most: nesting must not hide from them. */
    if (holders->count == CONTAINER_DEPTH_MAX) {
        holders->count--;
        memmove(&holders->slots[1], &holders->slots[2], (holders->count - 1) * sizeof(uint32_t));
        memmove(&holders->serials[1], &holders->serials[2],
                (holders->count - 1) * sizeof(uint64_t));
    }
    unsigned index = holders->count++;
    if (is_closer(node, location->innermost)) {
        holders->slots[index] = holders->slots[0];
        holders->serials[index] = holders->serials[0];
        location->innermost = node;
        index = 0;
    }
    holders->slots[index] = node->slot;
    holders->serials[index] = node->serial;
}

static void add_ancestry(struct location *location, const struct tree_node *node)
{
    for (; node; node = node->parent) {
        if (node->slot == NO_SLOT)
            continue;
        add_holder(location, node);
        if (!runtime_confines(node->runtime))
            continue;
        location->outermost = (struct container_mark){node->serial, node->slot};
        if (!location->confinement.serial)
            location->confinement = location->outermost;
    }
}

void containers_holding(struct model *model, const uint64_t ids[HIERARCHY_MAX],
                        struct holders *holders)
{
    struct location location = {0};

    struct tree *tree = &model->discovery.tree;
    LOCKED(&tree->lock);
    for (unsigned i = 0; i < model->hierarchies.count; i++) {
        const struct tree_directory *directory =
            ids[i] ? tree_find_key(tree, tree_key(tree, i, ids[i])) : NULL;
        if (directory)
            add_ancestry(&location, directory->node);
    }
    *holders = location.holders;
}

/* The distinct paths of a thread, each with its NUL. */
static void note_path(unsigned hierarchy, const char *path, void *context)
{
    (void)hierarchy;
    struct buffer *paths = context;
    for (size_t at = 0; at < paths->length; at += strlen(paths->data + at) + 1) {
        if (strcmp(paths->data + at, path) == 0)
            return;
    }
    if (strcmp(path, "/") != 0)
        buffer_append(paths, path, strlen(path) + 1);
}

/* Confinement goes by the path alone, so that it never depends on what has been noticed. */
static void add_path(const struct tree *tree, struct location *location, const char *full_path)
{
    char path[PATH_MAX];
    TEXT_COPY(path, full_path);
    const struct tree_node *node = tree_find(tree, path);
    location->pending |= node ? node->listable && node->slot == NO_SLOT : tree_watches(tree, path);

    for (char *slash; !node && (slash = strrchr(path, '/')); node = tree_find(tree, path)) {
        struct runtime_identity identity;
        runtime_recognise(path, &identity);
        location->confined |= runtime_confines(identity.runtime);
        *slash = '\0';
    }
    location->confined |= node && node->confined;
    add_ancestry(location, node);
}

static void locate(struct tree *tree, const struct buffer *paths, struct location *location)
{
    *location = (struct location){0};
    LOCKED(&tree->lock);
    for (size_t at = 0; at < paths->length; at += strlen(paths->data + at) + 1)
        add_path(tree, location, paths->data + at);
}

static bool is_trusted(const struct settings *settings, const struct container *container)
{
    LIST_EACH(name, &settings->trusted) {
        if (strcmp(*name, container->name) == 0)
            return container->named_by_root;
    }
    return false;
}

int model_membership(struct model *model, pid_t thread, struct membership *membership)
{
    CLEANUP(buffer_free) struct buffer paths = {0};
    int result = cgroup_of_thread(&model->hierarchies, thread, note_path, &paths);
    if (result < 0 || paths.failed)
        return result < 0 ? result : -ENOMEM;
    struct location location;
    locate(&model->discovery.tree, &paths, &location);
    if (location.pending) {
        watcher_catch_up(&model->watcher, CATCH_UP_CGROUPS);
        locate(&model->discovery.tree, &paths, &location);
    }

    struct container container;
    *membership = (struct membership){
        .confined = location.confined,
        .container_mark = {location.holders.serials[0], location.holders.slots[0]},
        .confinement_mark = location.confinement,
    };
    model_name_of(model, &membership->container_mark, membership->container);
    if (container_by_mark(model, &location.confinement, &container) == 0) {
        TEXT_COPY(membership->confinement, container.name);
        membership->trusted = is_trusted(model->settings, &container);
    }
    if (container_by_mark(model, &location.outermost, &container) == 0) {
        membership->outermost_serial = container.serial;
        membership->outermost_owner = container.owner;
    }
    return 0;
}
