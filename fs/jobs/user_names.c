#include "fs/jobs/user_names.h"

#include <pwd.h>
#include <string.h>

#include "profilefs/base/errand.h"

#define KNOWN_MAX 65536
#define FRESH_NS (600 * NS_PER_SECOND)
#define PATIENCE_NS (200 * NS_PER_MS)

struct user_name {
    UT_hash_handle hh;
    uid_t uid;
    uint64_t stale_ns;
    char name[USER_NAME_SIZE];
};

struct question {
    uid_t uid;
    char name[USER_NAME_SIZE];
};

static void ask(void *data)
{
    struct question *question = data;
    struct passwd entry, *found = NULL;
    char room[4096];
    if (getpwuid_r(question->uid, &entry, room, sizeof(room), &found) == 0 && found &&
        *found->pw_name && strlen(found->pw_name) < sizeof(question->name))
        TEXT_COPY(question->name, found->pw_name);
}

/* Gives what is known of it, and whether that is recent. */
static bool recall(struct user_names *names, uid_t uid, char name[USER_NAME_SIZE])
{
    LOCKED(&names->lock);
    const struct user_name *known = NULL;
    HASH_FIND(hh, names->known, &uid, sizeof(uid), known);
    if (known)
        text_copy(name, USER_NAME_SIZE, known->name);
    else
        (void)snprintf(name, USER_NAME_SIZE, "%u", uid);
    return known && boot_ns() < known->stale_ns;
}

static void remember(struct user_names *names, const struct question *answered)
{
    LOCKED(&names->lock);
    struct user_name *known = NULL;
    HASH_FIND(hh, names->known, &answered->uid, sizeof(uid_t), known);
    if (!known) {
        if (HASH_COUNT(names->known) >= KNOWN_MAX || !(known = calloc(1, sizeof(*known))))
            return;
        known->uid = answered->uid;
        HASH_ADD(hh, names->known, uid, sizeof(uid_t), known);
        if (!HASH_WAS_ADDED(known)) {
            free(known);
            return;
        }
    }
    known->stale_ns = boot_ns() + FRESH_NS;
    TEXT_COPY(known->name, answered->name);
}

void user_name_of(struct user_names *names, double uid, uint64_t deadline_ns,
                  char name[USER_NAME_SIZE])
{
    *name = '\0';
    if (isnan(uid) || recall(names, (uid_t)uid, name) || boot_ns() > deadline_ns)
        return;
    struct question question = {.uid = (uid_t)uid};
    TEXT_COPY(question.name, name);
    /* One resource for all, so that a directory that hangs holds one thread. */
    struct errand errand = {
        .work = ask, .patience_ns = PATIENCE_NS, .tenant = TENANT_ROOT, .late_max = 1};
    if (errand_run(&errand, &question, sizeof(question)) < 0)
        return;
    remember(names, &question);
    text_copy(name, USER_NAME_SIZE, question.name);
}

void user_names_free(struct user_names *names)
{
    struct user_name *known = names->known;
    HASH_CLEAR(hh, names->known);
    for (struct user_name *next; known; known = next) {
        next = known->hh.next;
        free(known);
    }
}
