/* The operations of fuse_lowlevel_ops that take more than a line, and what they share. */
#pragma once

#include "fs/fuse/call.h"

/* lookup.c */
void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name);
void on_getattr(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info);
void on_setattr(fuse_req_t request, fuse_ino_t node, struct stat *wanted, int which,
                struct fuse_file_info *info);
void on_access(fuse_req_t request, fuse_ino_t node, int mask);
void on_readlink(fuse_req_t request, fuse_ino_t node);

/* Replies with the attributes of the call's target. `size` is a file's; 0 is the nominal one. */
int reply_attributes(struct call *call, size_t size);

/* The same for a snapshot, whose size may be 0 and is for this caller alone. */
int reply_stated(struct call *call, struct stated stated);

/* So that a stat of a file that exists succeeds, even if its size cannot be found in time. */
void allow_nominal_reply(struct call *call);
void allow_reply_of_size(struct call *call, size_t size);

/* Answers GETATTR with no snapshot. */
int answer_getattr(struct call *call);
enum call_class class_of_check(const struct call *call, enum call_class otherwise);

/* Whether the caller may have its target for R_OK, W_OK and X_OK, as access(2) asks. */
int check_target(struct call *call, int mask);

/* contents.c; a directory is opened and read as a file is. */
void on_open(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info);
void on_read(fuse_req_t request, fuse_ino_t node, size_t size, off_t offset,
             struct fuse_file_info *info);

/* Answers GETATTR for an open file that has its node to itself. */
void measure_open_file(fuse_req_t request, uint64_t handle, bool seeking);

/* Answers it for any other file: a stat by name, or an fstat of a node that readers share. */
void measure_named_file(struct call *call);

enum call_class class_of_render(const struct call *call);

/* Appends the call's file. The first checks anew that the reader may have it, where that can
 * change. */
int render_checked(struct call *call, struct buffer *bookmark, struct buffer *out);
int render_file(struct call *call, struct buffer *bookmark, struct buffer *out);

/* True if an offer answers the read, with `content` or `error`. */
bool take_offer(struct call *call, uint64_t last_read_ns, struct buffer *content, int *error);

/* follow.c, for a file that grows. Its snapshot, and so its offer, has more than its bytes. */
int follow_render(struct call *call, struct buffer *snapshot);
size_t follow_size(const struct buffer *snapshot);
void follow_read(struct call *call);
void follow_measure(struct call *call);
void on_poll(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info,
             struct fuse_pollhandle *waiter);

/* writes.c */
void on_ioctl(fuse_req_t request, fuse_ino_t node, unsigned command, void *argument,
              struct fuse_file_info *info, unsigned flags, const void *bytes, size_t size,
              size_t room);
void on_write(fuse_req_t request, fuse_ino_t node, const char *bytes, size_t size, off_t offset,
              struct fuse_file_info *info);

int writes_render(const struct call *call, struct buffer *out);

/* Takes a last line that has no newline, and ends the session. */
void writes_close(const struct call *call);
