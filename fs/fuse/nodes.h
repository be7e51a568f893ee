/*
 * Node IDs. A directory's is a hash of its parent, its name and its subject, so every worker gives
 * it the same one, and the kernel's lookups need no counting: a count could not survive a LOOKUP
 * that is resent or a FORGET that dies with a worker. The table here only says what an ID stands
 * for. Entries are dropped once their subject has gone. A file's ID is its directory's plus its
 * row's number and a nonce, and needs no entry.
 *
 * An entry is charged to the tenant that looked it up. One that has too many loses its least used,
 * which the next lookup brings back: only a directory that is held open can miss its entry.
 */
#pragma once

#include "fs/fuse/slab.h"
#include "profilefs/base/index.h"
#include "profilefs/base/tenant.h"
#include "profilefs/model/model.h"

#define ROOT_NODE 1
#define NONCE_MAX 0xffffU
#define NODES_MAX 65536
#define NODES_OF_TENANT_MAX 16384

enum place_kind {
    PLACE_ROOT,
    PLACE_PROFILE,
    PLACE_COLLECTION,
    PLACE_NODE_LINK,
    PLACE_READER_LINK,
    PLACE_STACKS = 16,
    PLACE_RECORDING, /* stacks/SECONDS/ */
    PLACE_TIMES,     /* at/ */
    PLACE_MOMENT,    /* its subject is this node at that time */
};

/* A directory or a symbolic link. Plain data, compared as bytes. */
struct place {
    uint64_t inode;      /* a hash of its path, which is what stat and readdir show */
    uint16_t kind;       /* enum place_kind */
    uint16_t members;    /* a collection's, as enum subject_kind */
    uint16_t under_self; /* PIDs are the reader's */
    uint16_t seconds;    /* a recording's */
    /* SUBJECT_NONE stands for this node or, under self/, for wherever the reader is. */
    struct subject subject;
};

struct nodes {
    pthread_mutex_t lock;
    struct slab entries;
    struct index slots;     /* by ID: the entry's slot plus 1 */
    struct charge *charges; /* by slot */
    struct index held;      /* by tenant, but for root: how many entries are charged to it */
    size_t held_by_tenants;
    size_t sweep_at;
    uint32_t clock_hand; /* the next slot to consider for eviction */
};

int nodes_start(struct nodes *nodes, const struct place *root);
void nodes_stop(struct nodes *nodes);

/* The ID of a child, or 0 without memory. */
uint64_t nodes_add(struct nodes *nodes, uint64_t parent, const struct place *place,
                   tenant_id tenant);

/* The ID that nodes_add gives, unless another entry has taken it. */
uint64_t nodes_usual_id(uint64_t parent, const struct place *place);

/* The place that a node is, or that a file lies in. */
int nodes_get(struct nodes *nodes, uint64_t node, struct place *place);

/* True, for one caller, once the table has doubled since the last sweep. Then call nodes_sweep. */
bool nodes_sweep_due(struct nodes *nodes);
void nodes_sweep(struct nodes *nodes, struct model *model,
                 bool (*exists)(struct model *model, const struct subject *subject));

uint64_t node_of_file(uint64_t directory, unsigned number, unsigned nonce);
unsigned node_file_number(uint64_t node); /* 0 unless it is a file */

uint64_t inode_of_child(uint64_t parent_inode, const char *name);
