/* Tells from a cgroup's path which runtime made it. Every layout may begin at any depth. */
#include <ctype.h>
#include <limits.h>
#include <string.h>

#include "probes/runtimes/formats.h"

#define ID_LENGTH 64
#define UUID_LENGTH 36
#define SLUID_LENGTH 14

/* The last three parts of a path; those that it lacks are empty. */
struct path_tail {
    struct slice leaf, parent, grandparent;
};

static const char *const names[] = {
    [RUNTIME_NONE] = "cgroup",     [RUNTIME_DOCKER] = "docker",
    [RUNTIME_PODMAN] = "podman",   [RUNTIME_KUBERNETES] = "kubernetes",
    [RUNTIME_LXC] = "lxc",         [RUNTIME_NSPAWN] = "nspawn",
    [RUNTIME_LIBVIRT] = "libvirt", [RUNTIME_SYSTEMD] = "systemd",
    [RUNTIME_NOMAD] = "nomad",     [RUNTIME_MESOS] = "mesos",
    [RUNTIME_SLURM] = "slurm",     [RUNTIME_PROFILEFS_RUN] = "profilefs-run",
    [RUNTIME_HELPER] = "helper",   [RUNTIME_CONTAINERD] = "containerd",
};

const char *runtime_name(enum runtime runtime)
{
    return (size_t)runtime < COUNT_OF(names) ? names[runtime] : names[RUNTIME_NONE];
}

bool runtime_confines(enum runtime runtime)
{
    return runtime != RUNTIME_NONE && runtime != RUNTIME_SYSTEMD && runtime != RUNTIME_SLURM &&
           runtime != RUNTIME_PROFILEFS_RUN && runtime != RUNTIME_HELPER;
}

static bool consists_of(struct slice text, const char *alphabet)
{
    for (size_t i = 0; i < text.length; i++) {
        if (!text.bytes[i] || !strchr(alphabet, text.bytes[i]))
            return false;
    }
    return text.length > 0;
}

static bool is_number(struct slice text)
{
    return consists_of(text, "0123456789");
}

bool is_id(struct slice text)
{
    return text.length == ID_LENGTH && consists_of(text, "0123456789abcdef");
}

/* Whether `text` is the prefix, something and the suffix; `middle` gets the something. */
static bool between(struct slice text, const char *prefix, const char *suffix, struct slice *middle)
{
    if (!slice_drop_prefix(&text, prefix) || !slice_drop_suffix(&text, suffix) || text.length == 0)
        return false;
    if (middle)
        *middle = text;
    return true;
}

static bool by_name(struct runtime_identity *identity, enum runtime runtime, struct slice name)
{
    identity->runtime = runtime;
    SLICE_COPY(identity->name, name);
    return true;
}

/* systemd writes awkward bytes in a unit's name as \xHH. */
static bool by_unit_name(struct runtime_identity *identity, enum runtime runtime, struct slice name)
{
    by_name(identity, runtime, name);
    char *out = identity->name;
    for (const char *in = out; *in; out++) {
        bool escaped = in[0] == '\\' && in[1] == 'x' && isxdigit((unsigned char)in[2]) &&
                       isxdigit((unsigned char)in[3]) && strncmp(in + 2, "00", 2) != 0;
        *out = (char)(escaped ? strtol((char[]){in[2], in[3], '\0'}, NULL, 16) : *in);
        in += escaped ? 4 : 1;
    }
    *out = '\0';
    return true;
}

/* The leaf must be an ID with this prefix, or the same as a systemd scope. */
static bool by_id(const struct path_tail *tail, const char *prefix, enum runtime runtime,
                  struct runtime_identity *identity)
{
    struct slice id = tail->leaf;
    slice_drop_suffix(&id, ".scope");
    if (!slice_drop_prefix(&id, prefix) || !is_id(id))
        return false;
    SLICE_COPY(identity->id, id);
    identity->needs_metadata = true;
    return by_name(identity, runtime, (struct slice){id.bytes, SHORT_ID_LENGTH});
}

static bool is_machine_unit(struct slice unit, struct slice *name)
{
    return between(unit, "systemd-nspawn@", ".service", name) ||
           between(unit, "machine-", ".scope", name);
}

static bool is_slurmstepd_scope(struct slice unit)
{
    return slice_is(unit, "slurmstepd.scope") || between(unit, "", "_slurmstepd.scope", NULL);
}

static bool match_helper(const struct path_tail *tail, struct runtime_identity *identity)
{
    struct slice leaf = tail->leaf;
    bool helper = slice_is(leaf, "conmon") || between(leaf, "libpod-conmon-", "", NULL) ||
                  between(leaf, "crio-conmon-", "", NULL) ||
                  between(leaf, "lxc.monitor.", "", NULL) || slice_is(leaf, "lxc.pivot") ||
                  (slice_is(leaf, "supervisor") && is_machine_unit(tail->parent, NULL)) ||
                  (slice_is(leaf, "system") && is_slurmstepd_scope(tail->parent));
    return helper && by_name(identity, RUNTIME_HELPER, leaf);
}

/* kind puts "kubelet-" before the slices' names. */
static bool is_pod(const struct path_tail *tail)
{
    struct slice unit;
    if (between(tail->parent, "", ".slice", &unit))
        return memmem(unit.bytes, unit.length, "kubepods-", strlen("kubepods-")) &&
               memmem(unit.bytes, unit.length, "-pod", strlen("-pod"));
    return between(tail->parent, "pod", "", NULL) &&
           (slice_is(tail->grandparent, "kubepods") || slice_is(tail->grandparent, "burstable") ||
            slice_is(tail->grandparent, "besteffort") || slice_is(tail->grandparent, "guaranteed"));
}

static bool match_kubernetes(const struct path_tail *tail, struct runtime_identity *identity)
{
    static const char *const prefixes[] = {"", "crio-", "cri-containerd-", "docker-"};
    for (size_t i = 0; i < COUNT_OF(prefixes) && is_pod(tail); i++) {
        if (by_id(tail, prefixes[i], RUNTIME_KUBERNETES, identity))
            return true;
    }
    return false;
}

/* With --cgroup-parent, Docker's cgroupfs driver puts the bare ID anywhere. So does nerdctl's. */
static bool match_engine(const struct path_tail *tail, struct runtime_identity *identity)
{
    return by_id(tail, "docker-", RUNTIME_DOCKER, identity) ||
           by_id(tail, "nerdctl-", RUNTIME_CONTAINERD, identity) ||
           by_id(tail, "libpod-", RUNTIME_PODMAN, identity) ||
           by_id(tail, "libpod-payload-", RUNTIME_PODMAN, identity) ||
           (!slice_is(tail->parent, "libpod_parent") && is_id(tail->leaf) &&
            by_id(tail, "", RUNTIME_DOCKER, identity));
}

static bool match_lxc(const struct path_tail *tail, struct runtime_identity *identity)
{
    struct slice name = tail->leaf;
    return (between(tail->leaf, "lxc.payload.", "", &name) || slice_is(tail->parent, "lxc")) &&
           by_name(identity, RUNTIME_LXC, name);
}

/* libvirt calls a machine DRIVER-NUMBER-NAME, and the number changes at each start. */
static bool by_domain_name(struct runtime_identity *identity, struct slice machine)
{
    struct slice number;
    return (slice_drop_prefix(&machine, "qemu-") || slice_drop_prefix(&machine, "lxc-")) &&
           scan_until(&machine, '-', &number) && is_number(number) && machine.length > 0 &&
           by_name(identity, RUNTIME_LIBVIRT, machine);
}

/* The unit is the machine. nspawn may make no `payload` in it, and makes none in v1 controllers. */
static bool match_machine(const struct path_tail *tail, struct runtime_identity *identity)
{
    struct slice name;
    if (between(tail->leaf, "", ".libvirt-qemu", &name) ||
        between(tail->leaf, "", ".libvirt-lxc", &name))
        return by_domain_name(identity, name) || by_name(identity, RUNTIME_LIBVIRT, name);
    if (!is_machine_unit(tail->leaf, &name))
        return false;
    by_unit_name(identity, RUNTIME_NSPAWN, name);
    if (between(tail->leaf, "", ".scope", NULL)) {
        char machine[sizeof(identity->name)];
        TEXT_COPY(machine, identity->name);
        by_domain_name(identity, slice_of(machine));
    }
    return true;
}

static bool match_nomad(const struct path_tail *tail, struct runtime_identity *identity)
{
    struct slice name = tail->leaf;
    bool shared = slice_is(tail->parent, "share.slice") || slice_is(tail->parent, "reserve.slice");
    bool in_slice = slice_is(shared ? tail->grandparent : tail->parent, "nomad.slice");
    if (in_slice ? !slice_drop_suffix(&name, ".scope") : !slice_is(tail->parent, "nomad"))
        return false;
    return memchr(name.bytes, '.', name.length) && by_name(identity, RUNTIME_NOMAD, name);
}

static bool match_mesos(const struct path_tail *tail, struct runtime_identity *identity)
{
    if (!slice_is(tail->parent, "mesos"))
        return false;
    if (tail->leaf.length == UUID_LENGTH)
        SLICE_COPY(identity->id, tail->leaf);
    return by_name(identity, RUNTIME_MESOS, tail->leaf);
}

static bool is_sluid(struct slice text)
{
    return text.length == SLUID_LENGTH && slice_drop_prefix(&text, "s") &&
           consists_of(text, "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz");
}

static bool match_slurm(const struct path_tail *tail, struct runtime_identity *identity)
{
    struct slice job = tail->leaf, user;
    bool v2 = is_slurmstepd_scope(tail->parent);
    bool v1 =
        between(tail->parent, "uid_", "", &user) && is_number(user) &&
        (slice_is(tail->grandparent, "slurm") || between(tail->grandparent, "slurm_", "", NULL));
    if (v2 && is_sluid(job)) {
        SLICE_COPY(identity->id, job);
        identity->needs_metadata = true;
    } else if ((v1 || v2) && between(job, "job_", "", &job) && is_number(job)) {
        SLICE_COPY(identity->job, job);
    } else {
        return false;
    }
    identity->runtime = RUNTIME_SLURM;
    identity->batch = true;
    snprintf(identity->name, sizeof(identity->name), "slurm-%.*s", (int)job.length, job.bytes);
    return true;
}

static bool match_run(const struct path_tail *tail, struct runtime_identity *identity)
{
    struct slice name;
    identity->batch = between(tail->leaf, RUN_CGROUP_PREFIX, "", &name);
    return identity->batch && by_name(identity, RUNTIME_PROFILEFS_RUN, name);
}

/* A user's service manager only holds what is worth listing. */
static bool match_service(const struct path_tail *tail, struct runtime_identity *identity)
{
    return between(tail->leaf, "", ".service", NULL) && between(tail->parent, "", ".slice", NULL) &&
           !between(tail->leaf, "user@", "", NULL) &&
           by_unit_name(identity, RUNTIME_SYSTEMD, tail->leaf);
}

/*
 * SLICE:PREFIX:ID asks systemd for SLICE/PREFIX-ID.scope. A runtime that does not use systemd takes
 * it for a relative path instead. This gives the tail that was meant, with its leaf in `scope`.
 */
static bool expand_scope(struct path_tail *tail, char scope[static NAME_MAX + 1])
{
    struct slice id = tail->leaf, slice, prefix;
    if (!scan_until(&id, ':', &slice) || !between(slice, "", ".slice", NULL) ||
        !scan_until(&id, ':', &prefix) || !is_id(id))
        return false;
    snprintf(scope, NAME_MAX + 1, "%.*s-%.*s.scope", (int)prefix.length, prefix.bytes,
             (int)id.length, id.bytes);
    *tail = (struct path_tail){slice_of(scope), slice, slice_of("")};
    return true;
}

void runtime_recognise(const char *path, struct runtime_identity *identity)
{
    static bool (*const layouts[])(const struct path_tail *, struct runtime_identity *) = {
        match_run,   match_kubernetes, match_engine, match_lxc,    match_machine,
        match_nomad, match_mesos,      match_slurm,  match_helper, match_service};

    struct path_tail tail = {slice_of(""), slice_of(""), slice_of("")};
    for (struct slice rest = slice_of(path), part; scan_until(&rest, '/', &part);) {
        if (part.length > 0)
            tail = (struct path_tail){part, tail.leaf, tail.parent};
    }
    char scope[NAME_MAX + 1];
    bool expanded = expand_scope(&tail, scope);

    *identity = (struct runtime_identity){.runtime = RUNTIME_NONE};
    for (size_t i = 0; i < COUNT_OF(layouts) && !layouts[i](&tail, identity); i++)
        continue;
    identity->relative = expanded && identity->needs_metadata;
    identity->frame = is_slurmstepd_scope(tail.leaf);
    identity->root_metadata = true; /* no file has been read yet */
}
