/*
 * Who sees what. A subject that a reader may not see does not exist for it; a file that it may not
 * open gives EACCES; whatever else it may not know is taken out of the profile by view.c.
 * Whatever concerns tasks needs a reader that has been through reader_load_details.
 */
#pragma once

#include "fs/fuse/reader.h"
#include "profilefs/files/files.h"
#include "profilefs/model/audience.h"

bool access_sees(struct model *model, const struct reader *reader, const struct subject *subject);

bool access_sees_container(struct model *model, const struct reader *reader, const char *node,
                           const char *name);

/* Which of the recorded messages about a container or a node the reader gets. */
enum audience access_audience(struct model *model, const struct reader *reader,
                              const struct origin *origin);

/* Whether procfs, with its hidepid, would show the process to the reader. */
bool access_procfs_shows(const struct reader *reader, pid_t pid);

/* access_sees at less cost, for an entry of model_list. `node` is as it was given there. */
bool access_sees_listed(struct model *model, const struct reader *reader, enum subject_kind kind,
                        const char *node, const struct listed *entry);

/* The same for one of the processes of `scope`, a container that the reader sees or the node. */
bool access_sees_process(struct model *model, const struct reader *reader,
                         const struct subject *scope, pid_t pid);

/* Whether there can be anything for the reader among subjects of this kind. */
bool access_sees_any(const struct reader *reader, enum subject_kind kind);

/* For a file in `directories`, about a subject that the reader sees. */
bool access_lists_file(const struct reader *reader, unsigned directories, const struct file *file);
bool access_opens_file(struct model *model, const struct reader *reader, unsigned directories,
                       const struct subject *subject, const struct file *file);

/* The part of that which also holds for a file's figures and table inside another file. */
bool access_allows(struct model *model, const struct reader *reader, const struct subject *subject,
                   enum access access);
