/* The files of the mount. A file is one row; listing, lookup, access and README all follow it. */
#pragma once

#include <sys/ioctl.h>

#include "profilefs/model/model.h"

/* The kinds of directory that hold files. A finished run has a container's. */
enum directory {
    IN_ROOT = 1 << 0,
    IN_CONTAINER = 1 << 1,
    IN_TASK = 1 << 2,
    IN_NODE = 1 << 3,
    IN_JOB = 1 << 4,
    IN_CLUSTER = 1 << 5,
    IN_REQUEST = 1 << 6,
    IN_SELF = 1 << 7,   /* in self/ alone, beside the container's or node's files */
    IN_MOMENT = 1 << 8, /* at/TIME/ */
    IN_STACKS = 1 << 15,

    IN_CN = IN_CONTAINER | IN_NODE,
    IN_CTN = IN_CONTAINER | IN_TASK | IN_NODE,
    IN_MERGED = IN_JOB | IN_CLUSTER,
    ANYWHERE = UINT16_MAX,
};

/* The kind of directory that holds such a subject's profile. */
enum directory directory_of(enum subject_kind kind);

enum form {
    FORM_VALUE,
    FORM_KEYED,
    FORM_TABLE,
    FORM_DOCUMENT, /* JSON, Prometheus text, or something for people */
};

/* Who may read a file, and so who finds its figures and its table in any other file. */
enum access {
    ACCESS_SUBJECT,    /* whoever may see the subject */
    ACCESS_ANYONE,     /* it says nothing about any subject */
    ACCESS_TASK_OWNER, /* as ACCESS_SUBJECT, but a task's is for its owner alone */
    ACCESS_OWNER,      /* the owner of the subject, whatever its kind */
};

/* Belongs to one open descriptor, and outlives the worker. It starts as zeroes. */
struct file_session {
    uint64_t words[8];
};

struct file_request {
    struct model *model;
    const struct subject *subject; /* this node, for files in the root */
    const struct view *view;
    pid_t thread; /* the caller, as the daemon numbers it */
    uid_t uid;
    struct file_session *session;   /* NULL unless the file can be written */
    struct buffer *bookmark;        /* see `grows`; optional, and empty at first */
    const struct call_tree *stacks; /* what was recorded, for a file in IN_STACKS */
    bool shows_kernel;
};

struct file;
struct inventory;
struct writer;

typedef void file_emitter(const struct profile *profile, struct writer *writer);
/* The inventory is made only for a node. */
typedef void file_drawer(const struct profile *profile, const struct inventory *inventory,
                         struct buffer *out);
typedef int file_renderer(const struct file *file, const struct file_request *request,
                          struct buffer *out);

/*
 * Takes whole lines, all or none. A write that is sent again after a worker's death has the same
 * `write_id`, and must not count twice.
 */
typedef int file_taker(const struct file_request *request, const char *lines, size_t length,
                       uint64_t write_id);

/* A write of text that a NUL ends, which a descriptor on a read-only bind can make too. */
#define WRITE_LINES_SIZE 12288
#define WRITE_LINES _IOW('p', 0xe0, char[WRITE_LINES_SIZE])

struct file {
    const char *name;
    uint16_t number; /* never reused, as node IDs outlive an upgrade; below 256 */
    uint16_t directories;
    enum form form;
    enum access access;
    bool small;       /* always fits in 4096 bytes */
    bool slow;        /* may wait for a deadline, or grows with the machine */
    bool unbuffered;  /* a write ends its last line, with or without a newline */
    bool takes_ioctl; /* see WRITE_LINES */
    bool grows;       /* as a log: a render gives what came after the request's bookmark */
    bool not_in_json; /* too long for profile.json */
    const enum source *sources; /* beyond those of its figures and its table */
    const char *unit;
    const char *help;

    const struct table *table;    /* without which it is unmeasured, or NULL */
    const char *show;             /* its columns, if not all in order; "a=b" shows b as a */
    const struct column *columns; /* in place of the table's, with an emitter or a renderer */

    /* With none of these three, it is its figures or its table. */
    file_emitter *emit;
    file_drawer *draw;
    file_renderer *render;

    file_taker *write;                                 /* NULL if read-only */
    void (*close)(const struct file_request *request); /* optional; the descriptor's last close */
};

/* Each gives NULL for none. files_next goes by rising number; start with `after` 0. */
const struct file *files_find(unsigned directories, const char *name);
const struct file *files_by_number(unsigned number);
const struct file *files_next(unsigned directories, unsigned after);

/* NOLINTBEGIN(bugprone-macro-parentheses): `item` is a name that is being declared */
#define FILE_EACH(item, directories)                                                               \
    for (const struct file *item = files_next(directories, 0); item;                               \
         item = files_next(directories, item->number))
/* NOLINTEND(bugprone-macro-parentheses) */

/* All that a read of it collects. */
source_set file_sources(const struct file *file);

/* The columns that it shows, ended by one without a name. `names` holds those that `show` gives. */
struct file_columns {
    struct column items[COLUMNS_MAX];
    char names[256];
};
void file_columns(const struct file *file, struct file_columns *columns);

/* Whether the profile has any of the file's figures and texts, or its table. */
bool file_is_measured(const struct file *file, const struct profile *profile);

/* Whether a past profile's directory has the file. */
bool file_is_recorded(const struct file *file, const struct profile *profile);

/* Makes all of those unmeasured. */
void file_remove_from(const struct file *file, struct profile *profile);

/*
 * Appends the file's content as it is now. What cannot be measured is -ENODATA for a value file,
 * empty for a keyed file, and the header alone for a table.
 */
file_renderer files_render;
