#include "fs/fuse/tree.h"

#include <fuse_lowlevel.h>
#include <signal.h>
#include <string.h>

#include "fs/fuse/access.h"
#include "profilefs/record/past.h"
#include "profilefs/stacks/recordings.h"

#define ROOT_INODE 1
#define READER_LINK_NAME "self"
#define UNTIL_READ_NAME "until-read"

/* The directories and links with fixed names. */
static const struct fixed_entry {
    const char *name;
    unsigned directories;
    enum place_kind kind;
    enum subject_kind subjects; /* a collection's members, or a profile's own */
    bool local_only;
    bool self;
} fixed_entries[] = {
    {"containers", IN_ROOT | IN_MOMENT | IN_NODE, PLACE_COLLECTION, SUBJECT_CONTAINER, false,
     false},
    {"tasks", IN_ROOT | IN_CONTAINER | IN_SELF, PLACE_COLLECTION, SUBJECT_TASK, true, false},
    {"stacks", IN_CTN | IN_SELF, PLACE_STACKS, SUBJECT_NONE, true, false},
    {"nodes", IN_ROOT | IN_MOMENT, PLACE_COLLECTION, SUBJECT_NODE, false, false},
    {"node", IN_ROOT | IN_MOMENT, PLACE_NODE_LINK, SUBJECT_NONE, false, false},
    {"self", IN_ROOT, PLACE_PROFILE, SUBJECT_NONE, false, true},
    {"exited", IN_ROOT | IN_NODE, PLACE_COLLECTION, SUBJECT_EXITED, false, false},
    {"jobs", IN_ROOT, PLACE_COLLECTION, SUBJECT_JOB, false, false},
    {"cluster", IN_ROOT, PLACE_PROFILE, SUBJECT_CLUSTER, false, false},
    {"requests", IN_ROOT, PLACE_COLLECTION, SUBJECT_REQUEST, false, false},
    {"at", IN_ROOT, PLACE_TIMES, SUBJECT_NONE, false, false},
};

mode_t place_type(const struct place *place)
{
    return place->kind == PLACE_NODE_LINK || place->kind == PLACE_READER_LINK ? S_IFLNK : S_IFDIR;
}

static struct place child_place(const struct place *parent, const char *name, enum place_kind kind)
{
    return (struct place){
        .inode = inode_of_child(parent->inode, name),
        .kind = (uint16_t)kind,
        .under_self = parent->under_self,
    };
}

struct node_search {
    struct tree *tree;
    uint64_t node;
};

static int add_if_wanted(const struct subject *container, const struct profile *profile,
                         void *context)
{
    (void)profile;
    const struct node_search *search = context;
    struct tree *tree = search->tree;
    for (size_t i = 0; i < COUNT_OF(tree->container_lists); i++) {
        struct place place =
            child_place(&tree->container_lists[i].place, container->name, PLACE_PROFILE);
        place.subject = *container;
        if (nodes_usual_id(tree->container_lists[i].node, &place) == search->node)
            return nodes_add(&tree->nodes, tree->container_lists[i].node, &place, TENANT_ROOT) != 0;
    }
    return 0;
}

/* A bind of a container's directory outlasts the container, and is never looked up again. */
static int restore_container(struct tree *tree, uint64_t node, struct place *place)
{
    model_each_container(tree->model, NO_SOURCES, NULL, add_if_wanted,
                         &(struct node_search){tree, node_of_file(node, 0, 0)});
    return nodes_get(&tree->nodes, node, place);
}

int tree_locate(struct tree *tree, uint64_t node, const struct reader *reader,
                struct location *location)
{
    struct place *place = &location->place;
    if (nodes_get(&tree->nodes, node, place) < 0 && restore_container(tree, node, place) < 0)
        return -ENOENT;

    location->follows_reader = place->under_self && place->subject.kind == SUBJECT_NONE;
    if (location->follows_reader && *reader->container)
        place->subject = local_container(reader->container);
    else if (place->subject.kind == SUBJECT_NONE)
        place->subject = (struct subject){.kind = SUBJECT_NODE};
    /* At once, as what is done next depends on whether the subject exists. */
    if (reader_is_confined(reader) && place->subject.kind != SUBJECT_TASK &&
        !subject_is_past(&place->subject) && !access_sees(tree->model, reader, &place->subject))
        return -ENOENT;

    location->directories = place->kind == PLACE_ROOT     ? IN_ROOT
                            : place->kind == PLACE_MOMENT ? IN_MOMENT
                                                          : 0;
    if (place->kind == PLACE_RECORDING)
        location->directories = IN_STACKS;
    if (place->kind == PLACE_PROFILE)
        location->directories =
            directory_of(place->subject.kind) | (location->follows_reader ? IN_SELF : 0);
    return 0;
}

void tree_follow_renames(struct model *model, struct location *location, struct reader *reader)
{
    reader_follow_renames(model, reader);
    if (location->follows_reader && *reader->container)
        location->place.subject = local_container(reader->container);
}

bool tree_is_quick(struct model *model, const struct subject *subject)
{
    if (*subject->node || subject_is_past(subject))
        return false;
    /* A container that is not listed has to be looked for. */
    return subject->kind == SUBJECT_NODE || (subject->kind == SUBJECT_CONTAINER &&
                                             model_contains(model, subject->name, subject->name));
}

bool tree_subject_exists(struct model *model, const struct subject *subject)
{
    struct subject found;
    if (subject->kind == SUBJECT_TASK)
        return kill(subject->pid, 0) == 0 || errno != ESRCH;
    if (subject_is_past(subject))
        return true;
    if (subject->kind == SUBJECT_CONTAINER && !*subject->node)
        return model_contains(model, subject->name, subject->name);
    if (subject->kind == SUBJECT_NODE)
        return !*subject->node ||
               model_find(model, SUBJECT_NODE, "", subject->node, &found) != -ENOENT;
    return model_find(model, subject->kind, subject->node, subject->name, &found) != -ENOENT;
}

static bool still_exists(struct model *model, const struct subject *subject)
{
    struct subject found;
    if (subject->kind == SUBJECT_TASK)
        return model_find_task(subject->pid, &found) == 0 && found.pid == subject->pid &&
               found.start_ticks == subject->start_ticks;
    if (subject->kind == SUBJECT_CONTAINER &&
        !subject_is_past(subject)) /* one that has just restarted must be looked for */
        return model_find(model, SUBJECT_CONTAINER, subject->node, subject->name, &found) !=
               -ENOENT;
    return tree_subject_exists(model, subject);
}

int tree_check(struct model *model, const struct location *location, struct reader *reader)
{
    const struct subject *subject = &location->place.subject;
    if (subject->kind == SUBJECT_TASK && reader->role != READER_SEES_ALL &&
        reader_load_details(reader) < 0)
        return -EACCES;
    return access_sees(model, reader, subject) && still_exists(model, subject) ? 0 : -ENOENT;
}

static bool has_entry(const struct location *location, const struct fixed_entry *entry)
{
    const struct subject *subject = &location->place.subject;
    if (location->follows_reader)
        return location->directories & entry->directories & IN_SELF;
    if (entry->subjects == SUBJECT_EXITED && subject_is_past(subject))
        return false;
    if (entry->local_only &&
        (*subject->node || subject->kind == SUBJECT_EXITED || subject_is_past(subject)))
        return false;
    return location->directories & entry->directories;
}

static int enter_fixed(struct model *model, const struct location *parent,
                       const struct fixed_entry *entry, struct place *place)
{
    *place = child_place(&parent->place, entry->name, entry->kind);
    place->under_self |= entry->self;
    if (entry->kind == PLACE_COLLECTION || entry->kind == PLACE_STACKS) {
        place->members = (uint16_t)entry->subjects;
        if (parent->place.kind != PLACE_ROOT && !parent->follows_reader)
            place->subject = parent->place.subject;
        return 0;
    }
    return entry->subjects ? model_find(model, entry->subjects, "", "", &place->subject) : 0;
}

static bool has_reader_link(const struct location *location)
{
    return location->place.members == SUBJECT_TASK &&
           (location->follows_reader || location->place.subject.kind == SUBJECT_NODE);
}

/* Only as procfs writes it, so that a task has one name. */
static pid_t parse_pid(const char *name)
{
    size_t digits = strspn(name, "0123456789");
    if (name[0] == '0' || name[digits] || digits > 9)
        return 0;
    return (pid_t)strtol(name, NULL, 10);
}

static bool holds_task(struct model *model, const struct subject *scope, pid_t pid)
{
    struct membership membership;
    return scope->kind != SUBJECT_CONTAINER ||
           (model_membership(model, pid, &membership) == 0 &&
            model_contains(model, scope->name, membership.container));
}

static int find_task(struct tree *tree, const struct location *parent, struct reader *reader,
                     const char *name, struct subject *task)
{
    const struct subject *scope = &parent->place.subject;
    pid_t pid = parse_pid(name);
    if (!pid)
        return -ENOENT;
    if ((reader->role != READER_SEES_ALL || parent->place.under_self) &&
        reader_load_details(reader) < 0)
        return -EACCES;
    if (parent->place.under_self &&
        reader_find_number(&tree->readers, reader, scope, pid, &pid) < 0)
        return -ENOENT;
    if (!holds_task(tree->model, scope, pid) ||
        !access_sees_process(tree->model, reader, scope, pid) || model_find_task(pid, task) < 0 ||
        task->pid != pid)
        return -ENOENT;
    return 0;
}

static bool is_this_node(struct model *model, const char *name)
{
    return strcmp(name, model_settings(model)->node_name) == 0;
}

bool tree_knows_name(struct model *model, const struct location *parent,
                     const struct reader *reader, const char *name)
{
    switch (parent->place.members) {
    case SUBJECT_NONE:
        return parent->place.kind != PLACE_TIMES;
    case SUBJECT_CONTAINER:
        return model_contains(model, reader_is_confined(reader) ? reader->own : name, name);
    case SUBJECT_NODE:
        return is_this_node(model, name);
    default:
        return false;
    }
}

/* A name that the reader may not see must take the very steps of one that does not exist. */
static int find_for_confined(struct model *model, const struct reader *reader,
                             enum subject_kind kind, const char *name, struct subject *subject)
{
    if (kind == SUBJECT_CONTAINER && *reader->own)
        return model_find_within(model, reader->own, name, subject);
    if (kind == SUBJECT_NODE && is_this_node(model, name))
        return model_find(model, kind, "", name, subject);
    return -ENOENT;
}

/* Those of another node are known to it alone, so a node has a directory at any time. */
static int find_past_member(struct model *model, const struct location *parent,
                            const struct reader *reader, const char *name, struct subject *subject)
{
    const struct subject *moment = &parent->place.subject;
    CLEANUP(profile_free) struct profile profile = {0};
    int result = 0;
    if (parent->place.members == SUBJECT_CONTAINER) {
        *subject = container_beside(moment, name);
        result = model_measure(model, subject, SOURCES(SOURCE_INFO), &profile);
    } else if (is_this_node(model, name)) {
        *subject = *moment;
    } else {
        result = reader_is_confined(reader) ? -ENOENT
                                            : model_find(model, SUBJECT_NODE, "", name, subject);
        subject->at_ms = moment->at_ms;
    }
    return result < 0 || access_sees(model, reader, subject) ? result : -ENOENT;
}

static int find_member(struct tree *tree, const struct location *parent, struct reader *reader,
                       const char *name, struct child *child)
{
    enum subject_kind kind = parent->place.members;
    struct subject *subject = &child->place.subject;
    if (has_reader_link(parent) && strcmp(name, READER_LINK_NAME) == 0) {
        child->place = child_place(&parent->place, name, PLACE_READER_LINK);
        return 0;
    }
    child->place = child_place(&parent->place, name, PLACE_PROFILE);
    child->shared = kind == SUBJECT_NODE && is_this_node(tree->model, name);
    if (kind == SUBJECT_TASK)
        return find_task(tree, parent, reader, name, subject);
    if (subject_is_past(&parent->place.subject))
        return find_past_member(tree->model, parent, reader, name, subject);
    if (reader_is_confined(reader))
        return find_for_confined(tree->model, reader, kind, name, subject);
    int result = model_find(tree->model, kind, parent->place.subject.node, name, subject);
    return result < 0 || access_sees(tree->model, reader, subject) ? result : -ENOENT;
}

/* Which files a directory has. In the past that depends on what was recorded. */
struct contents {
    bool past;
    int result;
    struct profile profile;
};

static void read_contents(struct model *model, const struct location *location,
                          struct contents *contents)
{
    const struct place *place = &location->place;
    *contents =
        (struct contents){.past = place->kind == PLACE_PROFILE && subject_is_past(&place->subject)};
    if (contents->past)
        contents->result =
            model_measure(model, &place->subject, SOURCES(SOURCE_INFO), &contents->profile);
}

static bool has_file(const struct contents *contents, const struct file *file)
{
    return !contents->past || (contents->result == 0 && file_is_recorded(file, &contents->profile));
}

static void contents_free(struct contents *contents)
{
    if (contents->past)
        profile_free(&contents->profile);
}

static int find_recording(const struct location *parent, const char *name, struct place *place)
{
    pid_t seconds = parse_pid(name);
    if (seconds ? seconds > RECORDING_SECONDS_MAX : strcmp(name, UNTIL_READ_NAME) != 0)
        return -ENOENT;
    *place = child_place(&parent->place, name, PLACE_RECORDING);
    place->seconds = (uint16_t)(seconds ?: UNTIL_READ);
    if (!parent->follows_reader)
        place->subject = parent->place.subject;
    return 0;
}

int tree_child(struct tree *tree, const struct location *parent, struct reader *reader,
               const char *name, struct child *child)
{
    *child = (struct child){.shared = true};
    int result = tree_check(tree->model, parent, reader);
    if (result < 0)
        return result;
    if (parent->place.kind == PLACE_COLLECTION)
        return find_member(tree, parent, reader, name, child);
    if (parent->place.kind == PLACE_STACKS)
        return find_recording(parent, name, &child->place);
    if (parent->place.kind == PLACE_TIMES) {
        *child = (struct child){.place = child_place(&parent->place, name, PLACE_MOMENT)};
        return past_find(tree->model, name, &child->place.subject);
    }
    for (const struct fixed_entry *entry = fixed_entries;
         entry < fixed_entries + COUNT_OF(fixed_entries); entry++)
        if (has_entry(parent, entry) && strcmp(entry->name, name) == 0)
            return enter_fixed(tree->model, parent, entry, &child->place);
    child->file = files_find(parent->directories, name);
    if (!child->file)
        return -ENOENT;
    CLEANUP(contents_free) struct contents contents;
    read_contents(tree->model, parent, &contents);
    return contents.result ?: has_file(&contents, child->file) ? 0 : -ENOENT;
}

static void add_entry(const struct location *location, const char *name, mode_t type,
                      struct buffer *entries)
{
    char entry[2 * NAME_SIZE];
    struct stat status = {.st_ino = inode_of_child(location->place.inode, name), .st_mode = type};
    if (strcmp(name, ".") == 0)
        status.st_ino = location->place.inode;
    size_t size = fuse_add_direntry(NULL, NULL, 0, name, NULL, 0);
    fuse_add_direntry(NULL, entry, sizeof(entry), name, &status, (off_t)(entries->length + size));
    buffer_append(entries, entry, size);
}

static int list_tasks(struct model *model, const struct location *location,
                      const struct reader *reader, struct buffer *entries)
{
    struct subject scope = location->place.subject;
    if (reader->role == READER_CONFINED && *reader->own && scope.kind == SUBJECT_NODE)
        scope = local_container(reader->own);
    CLEANUP(list_free) pid_list pids = {0};
    int result = model_list_tasks(model, &scope, &pids);
    if (result < 0)
        return result;

    if (has_reader_link(location))
        add_entry(location, READER_LINK_NAME, S_IFLNK, entries);
    LIST_EACH(pid, &pids) {
        pid_t number = location->place.under_self ? reader_number_for(reader, *pid) : *pid;
        if (!number || !access_sees_process(model, reader, &scope, *pid))
            continue;
        char name[16];
        (void)snprintf(name, sizeof(name), "%d", number);
        add_entry(location, name, S_IFDIR, entries);
    }
    return 0;
}

static int list_members(struct model *model, const struct location *location,
                        const struct reader *reader, struct buffer *entries)
{
    enum subject_kind kind = location->place.members;
    if (kind == SUBJECT_TASK)
        return list_tasks(model, location, reader, entries);
    if (!access_sees_any(reader, kind))
        return 0;

    const struct subject *scope = &location->place.subject;
    CLEANUP(list_free) listing members = {0};
    bool past = kind == SUBJECT_CONTAINER && subject_is_past(scope);
    int result = past ? model_list_past(model, scope, &members)
                      : model_list(model, kind, scope->node, &members);
    LIST_EACH(member, &members) {
        struct subject container = past ? container_beside(scope, member->name) : *scope;
        if (past ? access_sees(model, reader, &container)
                 : access_sees_listed(model, reader, kind, scope->node, member))
            add_entry(location, member->name, S_IFDIR, entries);
    }
    return result;
}

int tree_list(struct model *model, const struct location *location, const struct reader *reader,
              struct buffer *entries)
{
    add_entry(location, ".", S_IFDIR, entries);
    add_entry(location, "..", S_IFDIR, entries);
    if (location->place.kind == PLACE_COLLECTION)
        return list_members(model, location, reader, entries);

    CLEANUP(contents_free) struct contents contents;
    read_contents(model, location, &contents);
    if (contents.result < 0 && contents.result != -ENOENT)
        return contents.result;
    FILE_EACH(file, location->directories)
        if (has_file(&contents, file) && access_lists_file(reader, location->directories, file))
            add_entry(location, file->name, S_IFREG, entries);
    for (const struct fixed_entry *entry = fixed_entries;
         entry < fixed_entries + COUNT_OF(fixed_entries); entry++) {
        bool hidden = entry->subjects && !access_sees_any(reader, entry->subjects);
        if (has_entry(location, entry) && !hidden)
            add_entry(location, entry->name, entry->kind == PLACE_NODE_LINK ? S_IFLNK : S_IFDIR,
                      entries);
    }
    return 0;
}

int tree_read_link(struct model *model, const struct location *location, struct reader *reader,
                   char target[static NAME_SIZE])
{
    if (location->place.kind == PLACE_NODE_LINK) {
        (void)snprintf(target, NAME_SIZE, "nodes/%s", model_settings(model)->node_name);
        return 0;
    }
    if (reader_load_details(reader) < 0)
        return -EACCES;
    pid_t number =
        location->place.under_self ? reader_number_for(reader, reader->pid) : reader->pid;
    (void)snprintf(target, NAME_SIZE, "%d", number);
    return number ? 0 : -ENOENT;
}

/* Enters a path as root's lookups would. */
static int add_path(struct tree *tree, const char *const *names, uint64_t *node,
                    struct place *place)
{
    struct reader root = {.role = READER_SEES_ALL};
    for (*node = ROOT_NODE; *names; names++) {
        struct location parent;
        struct child child;
        int result = tree_locate(tree, *node, &root, &parent);
        if (result == 0)
            result = tree_child(tree, &parent, &root, *names, &child);
        if (result < 0)
            return result;
        *place = child.place;
        *node = nodes_add(&tree->nodes, *node, place, TENANT_ROOT);
    }
    return *node ? 0 : -ENOMEM;
}

int tree_init(struct tree *tree, struct model *model)
{
    tree->model = model;
    readers_start(&tree->readers, model);
    int result =
        nodes_start(&tree->nodes, &(struct place){.inode = ROOT_INODE, .kind = PLACE_ROOT});
    const char *const paths[][4] = {{"containers"},
                                    {"nodes", model_settings(model)->node_name, "containers"}};
    for (size_t i = 0; i < COUNT_OF(paths) && result == 0; i++)
        result = add_path(tree, paths[i], &tree->container_lists[i].node,
                          &tree->container_lists[i].place);
    return result;
}

void tree_free(struct tree *tree)
{
    readers_stop(&tree->readers);
    nodes_stop(&tree->nodes);
}
