/* The numbers and words of a profile's value files and keyed files, as all.def declares them. */
#pragma once

#include "profilefs/schema/sources.h"

/* In place of a number of decimals: seconds since 1970, shown as RFC 3339. */
#define POINT_IN_TIME (-1)
#define POINT_IN_TIME_MAX 253402300799.0 /* the last second of the year 9999 */

/* In place of a number of decimals: as many digits as the number needs. */
#define ANY_DECIMALS (-2)

/* Decides how a figure, text or cell is decoded, escaped, and hidden from other tenants. */
enum value_type {
    TYPE_NUMBER,
    TYPE_LIMIT, /* a number, or NO_LIMIT */
    TYPE_PID,   /* renumbered for the reader; a row is hidden if its process is */
    TYPE_USER,  /* the owner of the row's process; not shown */
    TYPE_LETTER,
    TYPE_COUNTER_KIND,
    TYPE_HISTOGRAM, /* a pointer that the profile owns, or NULL */

    /* The rest are strings. */
    TYPE_TEXT,      /* raw bytes */
    TYPE_CGROUP,    /* a path, which names the containers on the way */
    TYPE_WORD,      /* one of profilefs's own words */
    TYPE_MESSAGE,   /* a sentence, escaped already */
    TYPE_NAME,      /* a file name, and so escaped already, like those below */
    TYPE_NODE,      /* merging sets it to the node that the row came from */
    TYPE_CONTAINER, /* hidden from a reader who may not see that container */
    TYPE_ADDRESS,   /* shown only to the subject's owner */
    TYPE_PEER,      /* either of those two, or NODE/CONTAINER */
};

/* How the members of a job or of the cluster combine. */
enum merge {
    MERGE_NOT,
    MERGE_CUSTOM, /* members send it, for code of its own */
    MERGE_SUM_OF_CURRENT,
    MERGE_SUM_AT_ONE_TIME, /* the same, less those that ended before another began */
    MERGE_SUM_OF_ALL,      /* a total, so members that have ended count too */
    MERGE_HIGHEST,
    MERGE_ROWS, /* for a table: the first rows of each member */
};

/* How a recorded figure or cell combines when windows become a minute. */
enum over_time {
    AS_LATEST,
    AS_SUM,
    AS_PEAK,
    AS_MEAN,     /* over time; a row counts as 0 where it is absent */
    AS_WEIGHTED, /* a mean by the figure's `weight`, or by the cells that WEIGH */
    AS_SHARE,    /* a row's percentage of the column that ORDERS */
    AS_KEY,      /* such cells tell which rows are one */
    AS_NOTHING,  /* it is not recorded */
};

/* A line of metrics.prom: a counter if its name ends in _total, else a gauge. */
struct metric {
    const char *name; /* NULL for none. Figures that share one follow the first, which has `help` */
    double per_unit;  /* how many of the figure's units make the metric's */
    const char *help;
    struct {
        const char *name, *value;
    } label;
};

enum figure {
#define FIGURE(id, ...) FIGURE_##id,
#include "profilefs/schema/all.def"
    FIGURE_COUNT
};

enum text {
#define TEXT(id, ...) TEXT_##id,
#include "profilefs/schema/all.def"
    TEXT_COUNT
};

struct field {
    const char *name; /* in rules, the store and messages: "FILE.KEY", or a value file's "FILE" */
    const char *key;  /* "" in a value file */
    unsigned file;    /* its number */
    enum source source;
    enum value_type type;
    int decimals;
    enum merge merge;
    enum over_time over_time;
    enum figure weight;
    struct metric metric;
};
extern const struct field figure_fields[FIGURE_COUNT];
extern const struct field text_fields[TEXT_COUNT];

/* Each in the unit that its name gives, or UNMEASURED, or NO_LIMIT. */
struct figures {
    double of[FIGURE_COUNT];
};
void figures_clear(struct figures *figures);

/* The index of the field with that name, or -ENOENT. */
int figure_find(const char *name);
int text_find(const char *name);
