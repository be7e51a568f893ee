/*
 * A peer is slow if it has a finding that explains the wait, or a symptom. The reading node makes
 * the whole walk with its own rules, so that no node waits for another while it answers.
 */
#include "fs/sources/diagnosis/chain.h"

#include <string.h>
#include <sys/param.h>

#include "profilefs/analysis/peers.h"
#include "profilefs/base/hash.h"

#define DEPTH_MAX 8
#define REPEATS_MAX 256               /* of examining a peer again in one read */
#define NETWORK_NS (1200 * NS_PER_MS) /* for all the questions of one read */
#define QUESTION_MS 700

#define LEAST_SHARE 0.01
#define LEAST_THREADS 0.03    /* in calls that no request waits for */
#define EXPLAINING_SHARE 0.25 /* of a peer's time, for its finding to account for a symptom */
#define ALL_LOST_SEVERITY 0.9 /* above which a finding is an outage */
#define ACTIVE_THREADS 0.3
#define STUCK_MS 1000

/* A call hangs if it has waited this long for a peer that loses nearly all its time. */
#define HANGING_MS 5000
#define HANGING_SHARE 0.9

/* One subject's wait for one peer. */
struct link {
    const struct verdict *peer; /* NULL if it is not a container, or was not examined */
    char name[PEER_NAME_SIZE];  /* if the reader is not to be given the name of `peer` */
    bool explained;             /* by the peer's finding */
    bool outage;
    struct peer_cost cost;
    double lost, mean_ms;
    double slower_ms, usual_ms, silent_ms, failed; /* only those of its symptom are measured */
};

/* What a container's own profile says of why it answers late. */
struct verdict {
    UT_hash_handle hh;
    struct verdict_key {
        struct subject subject;
        uint64_t viewed; /* it was made from what the reader may see, and may be quoted */
    } key;
    bool partial;      /* a cycle or the depth cut its walk short, so it holds only for this path */
    bool looped;       /* most of its time goes in waiting for one of its callers */
    const char *state; /* NULL if it is not known */
    bool runs;
    struct finding_row finding; /* `lost` is 0 if none delays its answers */
    double busy_threads, runnable_threads;
    double typical_ms, longest_ms; /* of its requests */
    const char *activity; /* the state that most of the busy ones are in, if there are enough */
    struct link link;     /* for a finding of PEER_RULE */
};

/* The subjects whose peers are being examined. */
struct path {
    const struct subject *subject;
    const struct view *view;
    struct verdict *verdict; /* NULL for the subject that is being read */
    const struct path *caller;
    unsigned depth;
};

static bool is_same(const struct subject *a, const struct subject *b)
{
    return a->kind == b->kind && strcmp(a->node, b->node) == 0 && strcmp(a->name, b->name) == 0;
}

static bool is_on_path(const struct path *path, const struct subject *subject)
{
    while (path && !is_same(path->subject, subject))
        path = path->caller;
    return path;
}

/* A name with no node is on the node of the subject that has the row. */
static struct subject subject_of(const struct chain *chain, const struct subject *caller,
                                 const char *name)
{
    const char *slash = strchr(name, '/');
    struct subject subject = local_container(slash ? slash + 1 : name);
    char node[NODE_NAME_SIZE];
    text_copy(node, slash ? MIN(sizeof(node), (size_t)(slash - name) + 1) : sizeof(node),
              slash ? name : caller->node);
    if (strcmp(node, chain->node) != 0)
        TEXT_COPY(subject.node, node);
    return subject;
}

static bool is_finished(const struct profile *profile)
{
    return profile->kind == SUBJECT_EXITED || profile_in_state(profile, "exited") ||
           profile_in_state(profile, "empty");
}

static bool is_outage(const struct finding_row *finding)
{
    return finding->lost >= 1 && finding->severity > ALL_LOST_SEVERITY;
}

static bool blames_a_peer(const struct verdict *verdict)
{
    return strcmp(verdict->finding.rule, PEER_RULE) == 0;
}

/* The next link towards the root, or NULL. */
static const struct link *next_link(const struct link *link)
{
    return link->peer && link->explained && blames_a_peer(link->peer) ? &link->peer->link : NULL;
}

static int measure(struct chain *chain, const struct subject *subject, struct profile *profile)
{
    profile_init(profile, subject->kind);
    uint64_t began_ns = boot_ns(), deadline_ns = chain->context->deadline_ns;
    uint64_t left_ns = deadline_ns - MIN(deadline_ns, began_ns);
    if (*subject->node)
        left_ns = MIN(left_ns, NETWORK_NS - MIN(NETWORK_NS, chain->waited_ns));
    if (left_ns < NS_PER_MS)
        return -ETIME;
    int result =
        chain->measure(chain, subject, (unsigned)MIN(left_ns / NS_PER_MS, QUESTION_MS), profile);
    chain->waited_ns += *subject->node ? boot_ns() - began_ns : 0;
    /* A node that had only the last of the time to answer in may be well. */
    return result == -EHOSTUNREACH && left_ns < QUESTION_MS * NS_PER_MS / 2 ? -ETIME : result;
}

static void take_findings(struct verdict *verdict, const struct profile *profile)
{
    const double *figures = profile->figures.of;
    /* A peer that only its background work waits for does not hold up its callers. */
    bool passes_on = verdict->link.cost.for_requests;
    LIST_EACH(finding, &profile->findings) {
        if (verdict->finding.lost == 0 && finding->lost > 0 &&
            (passes_on || strcmp(finding->rule, PEER_RULE) != 0))
            verdict->finding = *finding;
    }
    verdict->state = is_finished(profile) ? "exited" : "running";
    verdict->runs = !is_finished(profile);
    verdict->typical_ms = figures[FIGURE_RESPONSE_P50_US] / 1e3;
    verdict->longest_ms =
        fmax(figures[FIGURE_RESPONSE_MAX_US], figures[FIGURE_RESPONSE_OLDEST_OPEN_US]) / 1e3;
}

static void count_threads(struct verdict *verdict, const struct profile *profile)
{
    const struct blocked_times *blocked = &profile->blocked;
    if (!(blocked->window_ms > 0) || isnan(blocked->recent_ms[STATE_IDLE]))
        return;
    double most = ACTIVE_THREADS;
    verdict->busy_threads = 0;
    for (size_t state = 0; state < STATE_COUNT; state++) {
        double threads = blocked->recent_ms[state] / blocked->window_ms;
        if (state == STATE_SLEEP)
            threads -= fmax(profile->figures.of[FIGURE_USUAL_SLEEPING], 0);
        if (state == STATE_IDLE || state == STATE_POLLING || !(threads > 0))
            continue;
        verdict->busy_threads += threads;
        verdict->runnable_threads += state <= STATE_THROTTLED ? threads : 0;
        if (threads > most) {
            most = threads;
            verdict->activity = thread_state_names[state];
        }
    }
}

static void blame(struct chain *chain, const struct path *path, struct profile *profile,
                  struct link *worst);

static void examine(struct chain *chain, const struct path *caller, struct verdict *verdict)
{
    const struct subject *subject = &verdict->key.subject;
    const struct view *view = verdict->key.viewed ? caller->view : NULL;
    CLEANUP(profile_free) struct profile profile;
    int result = measure(chain, subject, &profile);
    verdict->busy_threads = verdict->typical_ms = verdict->longest_ms = UNMEASURED;
    if (result < 0) {
        verdict->state = result == -ENOENT         ? "gone"
                         : result == -EHOSTUNREACH ? "unreachable"
                                                   : NULL;
        return;
    }
    blame(chain, &(struct path){subject, view, verdict, caller, caller->depth + 1}, &profile,
          &verdict->link);
    if (view)
        view->redact(view, subject, &profile);
    chain->judge(chain, &profile);
    take_findings(verdict, &profile);
    count_threads(verdict, &profile);
}

static const struct verdict *verdict_on(struct chain *chain, const struct path *path,
                                        const struct subject *subject, bool shown)
{
    struct verdict_key key;
    memset(&key, 0, sizeof(key));
    key.subject = *subject;
    key.viewed = shown && path->view;
    struct verdict *verdict = NULL;
    HASH_FIND(hh, chain->verdicts, &key, sizeof(key), verdict);
    if (verdict)
        return verdict;
    if (path->depth >= DEPTH_MAX || !(verdict = calloc(1, sizeof(*verdict))))
        return NULL;
    verdict->key = key;
    HASH_ADD(hh, chain->verdicts, key, sizeof(key), verdict);
    if (!HASH_WAS_ADDED(verdict)) {
        free(verdict);
        return NULL;
    }
    examine(chain, path, verdict);
    chain->has_partial |= verdict->partial;
    return verdict;
}

static double wait_ms(const struct peer_row *row)
{
    return fmax(peer_typical_ms(row), peer_silent_ms(row));
}

/*
 * How much of the time in which calls were open the peer can have spent on them, from 0 to 1. If it
 * answers others a hundred times sooner, its CPU time is taken to be theirs.
 */
static double share_attended(const struct link *link, const struct peer_row *row)
{
    const struct verdict *peer = link->peer;
    bool for_others = !link->cost.for_requests &&
                      wait_ms(row) > fmax(100 * peer->typical_ms, STUCK_MS) &&
                      !isnan(peer->typical_ms);
    double threads = peer->busy_threads - (for_others ? peer->runnable_threads : 0);
    return fmin(threads / fmin(link->cost.threads, 1), 1);
}

/*
 * It has read the calls and holds them with nothing to do, as for long polls. One that there was no
 * time to examine may be doing so.
 */
static bool is_parked(const struct link *link, const struct peer_row *row)
{
    if (!link->peer || row->unread_ms > STUCK_MS)
        return false;
    return !link->peer->state ||
           (share_attended(link, row) < 0.5 && link->peer->longest_ms > wait_ms(row) / 2);
}

/* The share of the wait that the peer's finding accounts for. */
static double share_explained(const struct link *link, const struct peer_row *row,
                              enum symptom symptom)
{
    bool troubled = symptom != SYMPTOM_NONE || row->failed > 0 || peer_silent_ms(row) > STUCK_MS;
    const struct verdict *peer = link->peer;
    if (!peer || (!peer->runs && !(troubled && is_outage(&peer->finding))))
        return 0;
    if (is_outage(&peer->finding))
        return troubled ? 1 : 0.5;
    return peer->finding.lost * (blames_a_peer(peer) ? 1 : share_attended(link, row));
}

static void note_symptom(struct link *link, const struct peer_row *row, enum symptom symptom)
{
    link->mean_ms = row->count > 0 && symptom < SYMPTOM_SILENT ? row->mean_ms : UNMEASURED;
    link->slower_ms = symptom == SYMPTOM_SLOWER ? peer_typical_ms(row) : UNMEASURED;
    link->usual_ms = symptom == SYMPTOM_SLOWER ? row->usual_ms : UNMEASURED;
    link->silent_ms = symptom == SYMPTOM_SILENT ? peer_silent_ms(row) : UNMEASURED;
    link->failed = symptom == SYMPTOM_FAILING ? row->failed : UNMEASURED;
}

/* A run that fails of its own accord, just after a long call has had no answer, gave up on it. */
static bool gave_up(const struct profile *profile, const struct peer_row *row)
{
    const char *reason = profile->texts[TEXT_EXIT_REASON];
    bool exited = reason && strncmp(reason, "exit:", strlen("exit:")) == 0;
    long status = exited ? strtol(reason + strlen("exit:"), NULL, 10) : 0;
    return status > 0 && status < 128 && row->failed > 0 && row->p99_ms > 2 * STUCK_MS &&
           !(row->quiet_ms < 2 * STUCK_MS);
}

/* Sets what the wait loses. `shown` says whether the reader may know of the peer. */
static void weigh(struct link *link, const struct profile *profile, const struct peer_row *row,
                  bool shown)
{
    struct peer_row callers;
    bool serves = peers_sum_callers(profile, &callers);
    enum symptom symptom = gave_up(profile, row) ? SYMPTOM_FAILING : peer_symptom(row);
    const struct peer_cost *cost = &link->cost;
    double explained = share_explained(link, row, symptom);
    if (!cost->for_requests && symptom != SYMPTOM_FAILING && is_parked(link, row))
        symptom = SYMPTOM_NONE;
    if (symptom == SYMPTOM_SLOWER && link->peer && link->peer->looped)
        symptom = SYMPTOM_NONE;
    if (explained > HANGING_SHARE && peer_silent_ms(row) > HANGING_MS && row->open > 0)
        symptom = SYMPTOM_SILENT;
    bool out = symptom >= SYMPTOM_SILENT || explained >= 1;
    if (!cost->for_requests && !out && (serves || cost->threads < LEAST_THREADS))
        return;

    /* Of a hidden peer the reader learns only that it is slow, and not how slow or why. */
    if (!shown) {
        explained = explained >= EXPLAINING_SHARE;
        out = symptom >= SYMPTOM_SILENT || (explained > 0 && peer_silent_ms(row) > STUCK_MS);
    }
    note_symptom(link, row, symptom);
    double unusual =
        symptom == SYMPTOM_SLOWER ? 1 - link->usual_ms / link->slower_ms : symptom != SYMPTOM_NONE;
    link->explained = shown && explained > 0 && explained >= fmin(unusual, EXPLAINING_SHARE);
    link->lost =
        out ? fmax(cost->waiting, cost->failing) : cost->waiting * fmax(explained, unusual);
    link->outage = out && link->lost >= 0.5;
}

static void note_cut(const struct path *path, const struct link *link, bool partial, bool looped)
{
    if (!path->verdict)
        return;
    path->verdict->partial |= partial;
    path->verdict->looped |= looped && link->cost.waiting >= 0.5;
}

static void link_to(struct chain *chain, const struct path *path, const struct profile *profile,
                    const struct peer_row *row, struct link *link)
{
    *link = (struct link){.cost = peer_cost(profile, row)};
    if (!(link->cost.waiting >= LEAST_SHARE || link->cost.failing >= LEAST_SHARE))
        return;
    const struct view *view = path->view;
    struct subject subject = subject_of(chain, path->subject, row->name);
    bool container = peer_is_container(row), shown = true;
    if (container && is_on_path(path, &subject)) {
        if (!is_same(path->subject, &subject))
            note_cut(path, link, true, true);
        return;
    }
    if (view && container)
        shown = view->shows(view, &subject);
    else if (view && strcmp(row->name, row->address) == 0)
        shown = view->shows_addresses(view, path->subject);

    /* How a peer is now says nothing of a run that has ended. */
    if (container && !is_finished(profile))
        link->peer = verdict_on(chain, path, &subject, shown);
    if (link->peer)
        note_cut(path, link, link->peer->partial, link->peer->looped);
    else
        note_cut(path, link, path->depth >= DEPTH_MAX, false);
    weigh(link, profile, row, shown);
    if (!shown)
        link->peer = NULL;
    if (!link->peer)
        TEXT_COPY(link->name, shown ? row->name : HIDDEN_NAME);
}

static const struct link *last_link(const struct link *link)
{
    for (const struct link *next; (next = next_link(link));)
        link = next;
    return link;
}

static bool have_one_root(const struct link *a, const struct link *b)
{
    a = last_link(a);
    b = last_link(b);
    return a->peer == b->peer && strcmp(a->name, b->name) == 0;
}

static void name_of(const struct chain *chain, const struct link *link, const struct subject *from,
                    struct buffer *name)
{
    const struct subject *subject = link->peer ? &link->peer->key.subject : NULL;
    if (subject && strcmp(subject->node, from->node) != 0)
        buffer_printf(name, "%s/", *subject->node ? subject->node : chain->node);
    buffer_puts(name, subject ? subject->name : link->name);
}

static void describe(const struct chain *chain, const struct link *first,
                     const struct subject *subject, struct profile *profile)
{
    CLEANUP(buffer_free) struct buffer name = {0}, via = {0}, root = {0};
    const struct link *last = last_link(first);
    name_of(chain, first, subject, &name);
    name_of(chain, last, subject, &root);
    for (const struct link *link = first; link && link != last; link = next_link(link)) {
        buffer_puts(&via, link == first ? "" : " -> ");
        name_of(chain, link, subject, &via);
    }
    profile_set_text(profile, TEXT_SLOW_PEER, name.data);
    profile_set_text(profile, TEXT_SLOW_PEER_VIA, via.data);
    profile_set_text(profile, TEXT_ROOT, root.data);
    profile_set_text(profile, TEXT_ROOT_STATE, last->peer ? last->peer->state : NULL);

    double *figures = profile->figures.of;
    figures[FIGURE_SLOW_PEER_PERCENT] = 100 * first->cost.waiting;
    figures[FIGURE_SLOW_PEER_LOST_PERCENT] = 100 * first->lost;
    figures[FIGURE_SLOW_PEER_OF_RESPONSES] = first->cost.of_response_time;
    figures[FIGURE_SLOW_PEER_OUTAGE] = first->outage;
    figures[FIGURE_SLOW_PEER_MEAN_MS] = first->mean_ms;
    if (last->explained) {
        profile_set_text(profile, TEXT_ROOT_CAUSE, last->peer->finding.rule);
        profile_set_text(profile, TEXT_ROOT_MESSAGE, last->peer->finding.message);
    } else if (last->peer && last->peer->runs) {
        profile_set_text(profile, TEXT_ROOT_ACTIVITY, last->peer->activity);
    }
    figures[FIGURE_ROOT_SLOWER_MS] = last->slower_ms;
    figures[FIGURE_ROOT_USUAL_MS] = last->usual_ms;
    figures[FIGURE_ROOT_SILENT_MS] = last->silent_ms;
    figures[FIGURE_ROOT_FAILED] = last->failed;
}

void chain_forget(struct profile *profile)
{
    for (enum text text = TEXT_SLOW_PEER; text <= TEXT_ROOT_MESSAGE; text++)
        profile_set_text(profile, text, NULL);
    for (size_t figure = FIGURE_SLOW_PEER_PERCENT; figure <= FIGURE_ROOT_FAILED; figure++)
        profile->figures.of[figure] = UNMEASURED;
}

static void blame(struct chain *chain, const struct path *path, struct profile *profile,
                  struct link *worst)
{
    chain_forget(profile); /* another node may have sent one */
    CLEANUP(list_free) LIST_OF(struct link) links = {0};
    LIST_EACH(row, &profile->peers) {
        struct link link = {0};
        if (peer_is_called(row) && strcmp(row->name, REST_NAME) != 0)
            link_to(chain, path, profile, row, &link);
        if (link.lost > 0)
            LIST_APPEND(&links, link);
    }

    /* Many backends that each take little may all be waiting for one database. */
    double most = 0, own_most = 0;
    LIST_EACH(link, &links) {
        double lost = 0;
        LIST_EACH(other, &links)
            lost += have_one_root(link, other) ? other->lost : 0;
        if (lost > most || (lost == most && link->lost > own_most)) {
            *worst = *link;
            worst->lost = fmin(lost, 1);
            most = lost;
            own_most = link->lost;
        }
    }
    /* A finished run is judged as a whole, and its peers are those of its last moments. */
    double span =
        profile->figures.of[FIGURE_RESPONSE_WINDOW_MS] / profile->figures.of[FIGURE_UPTIME];
    if (is_finished(profile) && !worst->outage)
        worst->lost *= fmin(span, 1);
    if (most > 0)
        describe(chain, worst, path->subject, profile);
}

/* So that the next subject gets the answer that a read of its own would, within a bound. */
static void forget_partial_verdicts(struct chain *chain)
{
    if (!chain->has_partial || chain->repeated >= REPEATS_MAX)
        return;
    struct verdict *verdict, *next;
    HASH_ITER(hh, chain->verdicts, verdict, next) {
        if (!verdict->partial)
            continue;
        HASH_DEL(chain->verdicts, verdict);
        free(verdict);
        chain->repeated++;
    }
    chain->has_partial = false;
}

void chain_follow(struct chain *chain, const struct subject *subject, struct profile *profile)
{
    struct link worst = {0};
    blame(chain, &(struct path){.subject = subject, .view = chain->context->view}, profile, &worst);
    forget_partial_verdicts(chain);
}

void chain_release(struct chain *chain)
{
    struct verdict *verdict = chain->verdicts;
    HASH_CLEAR(hh, chain->verdicts);
    while (verdict) {
        struct verdict *next = verdict->hh.next;
        free(verdict);
        verdict = next;
    }
}
