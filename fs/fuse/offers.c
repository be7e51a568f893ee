#include "fs/fuse/offers.h"

#include <string.h>
#include <sys/param.h>
#include <utlist.h>

#include "fs/fuse/procfs.h"

/* From a stat to its open, and from that to its read. No more, as most readers want live data. */
#define PROMPT_NS (100 * NS_PER_MS)

/* After so many files a thread is taken for an archiver, which may wait long for its output. */
#define ARCHIVER_FILES 3
#define ARCHIVER_HOLD_NS (60 * NS_PER_SECOND)

/* An empty file costs less, as archivers need not open it. An open pays for one that is skipped. */
#define STAT_COST 8
#define EMPTY_COST 1
#define OPEN_REWARD (2 * STAT_COST)
#define CREDIT_MAX (32 * STAT_COST)

#define OFFERS_MAX 1024
#define OFFERS_PER_ACCOUNT 128

struct offer {
    struct open_info target;
    struct buffer content;
    struct stated stated;
    int error;
    unsigned stats;     /* that have told of it, less the reads of just its size */
    uint64_t told_ns;   /* the latest of them */
    uint64_t until_ns;  /* up to then any read gets it, and afterwards only one of just its size */
    uint64_t waited_ns; /* how long the thread had waited for a CPU when it was made */
    uint64_t handle;    /* the open that followed, or 0 */
    bool outdated;      /* see retire */
    bool read;          /* it is kept for one more stat, with which archivers check for a change */
    struct offer *prev, *next;
};

static uint64_t file_of(const struct open_info *target)
{
    return target->location.place.inode + target->number;
}

static struct habit *slot_of(struct offers *offers, const struct open_info *target)
{
    return &offers->habits[(size_t)target->reader.thread % COUNT_OF(offers->habits)];
}

static struct habit *habit_of(struct offers *offers, const struct open_info *target)
{
    pid_t thread = target->reader.thread;
    struct habit *habit = slot_of(offers, target);
    if (habit->thread != thread)
        *habit = (struct habit){.thread = thread};
    return habit;
}

static bool is_same_view(const struct offer *offer, const struct open_info *target)
{
    const struct reader *told = &offer->target.reader, *reader = &target->reader;
    const struct subject *subject = &offer->target.location.place.subject;
    return file_of(&offer->target) == file_of(target) &&
           memcmp(subject, &target->location.place.subject, sizeof(*subject)) == 0 &&
           told->uid == reader->uid && told->gid == reader->gid && told->role == reader->role &&
           told->pid_namespace == reader->pid_namespace && strcmp(told->own, reader->own) == 0;
}

static bool is_for_thread(const struct offer *offer, const struct open_info *target)
{
    return offer->target.reader.thread == target->reader.thread && is_same_view(offer, target);
}

/* Go and Node move from thread to thread between calls. */
static bool is_for_process(const struct offer *offer, const struct open_info *target)
{
    return is_same_view(offer, target) &&
           (offer->target.reader.thread == target->reader.thread ||
            procfs_same_process(offer->target.reader.thread, target->reader.thread));
}

/* A wait for a CPU does not count, or archives would go wrong just when a machine is overloaded. */
static bool is_in_time(const struct offer *offer, uint64_t deadline_ns, uint64_t now_ns)
{
    if (now_ns < deadline_ns)
        return true;
    uint64_t late_ns = now_ns - deadline_ns;
    return late_ns < HOLD_NS &&
           offer->waited_ns + late_ns < procfs_waited_ns(offer->target.reader.thread);
}

static bool stands(const struct offer *offer, uint64_t now_ns)
{
    return offer->handle ? is_in_time(offer, offer->until_ns, now_ns) : now_ns < offer->until_ns;
}

static void drop(struct offers *offers, struct offer *offer)
{
    accounts_add(&offers->accounts, &offer->target.reader, -(int64_t)offer->content.capacity);
    buffer_free(&offer->content);
    DL_DELETE(offers->list, offer);
    free(offer);
}

/* It is left only for reads of just its size, which may be of other open files. */
static void retire(struct offers *offers, struct offer *offer)
{
    offer->outdated = true;
    offer->handle = 0;
    if (!offer->stats)
        drop(offers, offer);
}

static void drop_expired(struct offers *offers, uint64_t now_ns)
{
    struct offer *offer, *next;
    DL_FOREACH_SAFE(offers->list, offer, next)
        if (!offer->handle && now_ns - offer->told_ns > HOLD_NS)
            drop(offers, offer);
}

static struct offer *newest_for(struct offers *offers, const struct open_info *target)
{
    struct offer *offer;
    DL_FOREACH(offers->list, offer)
        if (!offer->outdated && is_for_thread(offer, target))
            break;
    return offer;
}

static struct offer *tied_to(struct offers *offers, uint64_t handle)
{
    struct offer *offer;
    DL_SEARCH_SCALAR(offers->list, offer, handle, handle);
    return offer;
}

bool offers_repeat(struct offers *offers, const struct open_info *target, uint64_t handle,
                   struct stated *stated)
{
    LOCKED(&offers->lock);
    uint64_t now_ns = boot_ns();
    struct offer *offer = (handle ? tied_to(offers, handle) : NULL) ?: newest_for(offers, target);
    if (!offer || !(offer->read || stands(offer, now_ns)))
        return false;
    *stated = offer->stated;
    if (offer->read && now_ns - offer->told_ns > HOLD_NS) {
        retire(offers, offer);
        return true;
    }
    /* This may be no check but the stat for a new open, which has overtaken the file's release. */
    if (offer->read) {
        offer->read = false;
        offer->handle = offer->until_ns = 0;
    }
    offer->told_ns = now_ns;
    offer->stats++;
    return true;
}

/* rsync lists everything first, and then trusts fstat. Plain readers are spared the cost. */
bool offers_cover(struct offers *offers, const struct open_info *target, uint64_t handle)
{
    LOCKED(&offers->lock);
    const struct habit *habit = habit_of(offers, target);
    return habit->handle == handle || (habit->stated_ns && !target->own_node);
}

bool offers_charge(struct offers *offers, const struct open_info *target)
{
    LOCKED(&offers->lock);
    uint64_t now_ns = boot_ns();
    struct habit *habit = habit_of(offers, target);
    if (habit->followed == file_of(target) && now_ns - habit->followed_ns < PROMPT_NS)
        return false;
    bool again = habit->file == file_of(target);
    if (!habit->stated_ns || now_ns - habit->stated_ns > HOLD_NS || (again && habit->earned))
        habit->credit = MAX(habit->credit, STAT_COST);
    habit->stated_ns = now_ns;
    habit->file = file_of(target);
    habit->handle = again ? habit->handle : 0;
    habit->earned = habit->credit > 0;
    habit->lists |= !habit->earned;
    habit->credit -= habit->earned ? STAT_COST : 0;
    return habit->earned;
}

void offers_note_follower(struct offers *offers, const struct open_info *target)
{
    LOCKED(&offers->lock);
    struct habit *habit = habit_of(offers, target);
    habit->followed = file_of(target);
    habit->followed_ns = boot_ns();
}

bool offers_is_tied(struct offers *offers, uint64_t handle)
{
    LOCKED(&offers->lock);
    return tied_to(offers, handle);
}

bool offers_has_listed(struct offers *offers, const struct open_info *target)
{
    LOCKED(&offers->lock);
    return habit_of(offers, target)->lists;
}

void offers_refund(struct offers *offers, const struct open_info *target)
{
    LOCKED(&offers->lock);
    habit_of(offers, target)->credit += STAT_COST;
}

/* An account makes way for its own offers, and never for another's. */
static bool make_room(struct offers *offers, const struct reader *reader, uint64_t now_ns)
{
    unsigned all = 0, of_account = 0;
    struct offer *offer, *oldest = NULL, *oldest_spent = NULL;
    drop_expired(offers, now_ns);
    DL_FOREACH(offers->list, offer) {
        all++;
        if (account_of(&offer->target.reader) == account_of(reader)) {
            of_account++;
            oldest = offer;
            if (offer->read || offer->outdated ||
                now_ns > MAX(offer->until_ns, offer->told_ns + PROMPT_NS))
                oldest_spent = offer;
        }
    }
    if (of_account < OFFERS_PER_ACCOUNT && (all < OFFERS_MAX || reader->role == READER_SEES_ALL))
        return true;
    if (oldest)
        drop(offers, oldest_spent ?: oldest);
    return oldest != NULL;
}

static uint64_t before_open(const struct habit *habit, const struct offer *offer)
{
    return offer->told_ns + (habit->copied >= ARCHIVER_FILES ? HOLD_NS : PROMPT_NS);
}

static uint64_t after_open(const struct habit *habit, uint64_t now_ns)
{
    return habit->copied >= ARCHIVER_FILES ? now_ns + ARCHIVER_HOLD_NS : now_ns + PROMPT_NS;
}

bool offers_add(struct offers *offers, const struct open_info *target, struct buffer *content,
                const struct progress *progress, struct stated stated)
{
    uint64_t waited = procfs_waited_ns(target->reader.thread);
    LOCKED(&offers->lock);
    uint64_t now_ns = boot_ns();
    struct habit *habit = habit_of(offers, target);
    struct offer *earlier = newest_for(offers, target);
    if (earlier)
        retire(offers, earlier);
    if (!make_room(offers, &target->reader, now_ns) ||
        !accounts_allow(&offers->accounts, &target->reader, content->capacity))
        return false;
    struct offer *offer = malloc(sizeof(*offer));
    if (!offer)
        return false;

    /* The thread may have gone on to another file while this one was rendered. */
    uint64_t handle = habit->file == file_of(target) ? habit->handle : 0;
    *offer = (struct offer){
        .target = *target,
        .content = *content,
        .stated = stated,
        .error = progress->error,
        .stats = 1,
        .told_ns = now_ns,
        .waited_ns = waited,
        .until_ns = handle ? after_open(habit, now_ns) : now_ns + progress->fresh_ns,
        .handle = handle,
    };
    if (!stated.size)
        habit->credit += STAT_COST - EMPTY_COST;
    *content = (struct buffer){0};
    accounts_add(&offers->accounts, &target->reader, (int64_t)offer->content.capacity);
    DL_PREPEND(offers->list, offer);
    return true;
}

int offers_open(struct offers *offers, const struct open_info *target, uint64_t handle)
{
    LOCKED(&offers->lock);
    uint64_t now_ns = boot_ns();
    drop_expired(offers, now_ns);
    struct habit *habit = habit_of(offers, target);
    habit->credit = MAX(habit->credit, STAT_COST);
    if (!target->number) {
        habit->lists = false;
        habit->walks = true;
        return 0;
    }
    bool follows_stat = habit->file == file_of(target) && now_ns - habit->stated_ns < HOLD_NS;
    habit->handle = follows_stat ? handle : 0;
    habit->copied = follows_stat ? habit->copied : 0;
    habit->credit = MIN(habit->credit + (follows_stat ? OPEN_REWARD : 0), CREDIT_MAX);

    struct offer *offer = newest_for(offers, target);
    if (!offer && !follows_stat) {
        DL_FOREACH(offers->list, offer)
            if (!offer->handle && !offer->outdated && is_for_process(offer, target))
                break;
    }
    if (!offer || offer->read || !is_in_time(offer, before_open(habit, offer), now_ns))
        return 0;
    int error = offer->error;
    if (error && error != -ENODATA) {
        drop(offers, offer);
        return error;
    }
    offer->handle = handle;
    offer->until_ns = after_open(habit, now_ns);
    return 0;
}

/* bsdtar opens a file to look at it, and again to read it. */
void offers_close(struct offers *offers, const struct open_info *target, uint64_t handle)
{
    LOCKED(&offers->lock);
    struct habit *habit = slot_of(offers, target);
    if (habit->handle == handle)
        habit->handle = 0;
    struct offer *offer = tied_to(offers, handle);
    if (offer && offer->read) {
        retire(offers, offer);
    } else if (offer) {
        offer->handle = 0;
        offer->until_ns = before_open(habit, offer);
    }
}

static bool is_just_its_size(const struct offer *offer, const struct offer_read *read,
                             uint64_t now_ns)
{
    return offer->stats > 0 && read->size == offer->stated.size &&
           offer->told_ns >= read->last_read_ns && now_ns - offer->told_ns < HOLD_NS;
}

/* Python and Go ask for one byte more than they were told, and go on if they get it. */
static bool reads_to_the_end(const struct offer *offer, const struct offer_read *read)
{
    return offer && read->size == offer->stated.size + 1;
}

/* The size of a read is the best sign of which snapshot it wants. */
static struct offer *answer_to(struct offers *offers, const struct open_info *target,
                               const struct offer_read *read, struct offer *own)
{
    uint64_t now_ns = boot_ns();
    if (own && is_just_its_size(own, read, now_ns))
        return own;
    bool unread = own && !own->read && own->told_ns >= read->last_read_ns;
    if (reads_to_the_end(own, read))
        return unread && stands(own, now_ns) && is_in_time(own, own->told_ns + PROMPT_NS, now_ns)
                   ? own
                   : NULL;
    struct offer *offer;
    DL_FOREACH(offers->list, offer)
        if (is_just_its_size(offer, read, now_ns) && is_for_process(offer, target))
            return offer;
    return unread && stands(own, now_ns) ? own : NULL;
}

/* A script may test for each file that it reads, but an archiver walks or trusts the size. */
static void note_read(struct offers *offers, const struct open_info *target,
                      const struct offer_read *read, const struct offer *own)
{
    struct habit *habit = slot_of(offers, target);
    if (habit->handle != read->handle)
        return;
    bool trusts_size = own && read->size == own->stated.size;
    if (reads_to_the_end(own, read))
        habit->copied = 0;
    else if (habit->walks || trusts_size)
        habit->copied += habit->last_copied != habit->file && habit->copied < ARCHIVER_FILES;
    habit->last_copied = habit->file;
    habit->handle = habit->file = 0;
}

bool offers_take(struct offers *offers, const struct open_info *target,
                 const struct offer_read *read, struct buffer *content, int *error)
{
    LOCKED(&offers->lock);
    struct offer *own = tied_to(offers, read->handle) ?: newest_for(offers, target);
    if (own && ((own->handle && own->handle != read->handle) || !is_same_view(own, target)))
        own = NULL;
    note_read(offers, target, read, own);
    struct offer *offer = answer_to(offers, target, read, own);
    if (offer) {
        buffer_append(content, offer->content.data, offer->content.length);
        *error = content->failed ? -ENOMEM : offer->error;
        offer->stats -= offer->stats > 0 && read->size == offer->stated.size;
    }
    if (own && own != offer)
        retire(offers, own);
    if (offer && offer->handle == read->handle)
        offer->read = true;
    else if (offer && !offer->handle)
        retire(offers, offer);
    return offer != NULL;
}

void offers_stop(struct offers *offers)
{
    LOCKED(&offers->lock);
    while (offers->list)
        drop(offers, offers->list);
    index_free(&offers->accounts.balances);
}
