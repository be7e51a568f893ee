/*
 * How all that is kept travels between a daemon and its keeper, whose releases may differ. A caller
 * connects and says one word. A parcel is a message for each descriptor, with its name, and then
 * the word "end".
 */
#pragma once

#include "profilefs/base/keep.h"

#define PARCEL_GET "get"   /* the keeper sends its parcel */
#define PARCEL_TAKE "take" /* the same, to its successor */
#define PARCEL_PUT "put"   /* a parcel follows, and the keeper answers "end" */

/* Each gives a socket whose other end has this process's user. Neither end waits for long. */
int parcel_connect(const char *path);
int parcel_accept(int listener);

/* Takes the place of any other socket at the path. */
int parcel_listen(const char *path);

int parcel_say(int socket, const char *word);
int parcel_hear(int socket, char word[static KEEP_NAME_SIZE]);

int parcel_send(int socket);
int parcel_await_receipt(int socket);

/* Replaces all that is kept, or on failure nothing. */
int parcel_receive(int socket, bool gives_receipt);

/* The file beside the socket that a daemon has locked for as long as it lives. Makes the folder. */
int parcel_open_lock(const char *path, struct error *error);

/* A child does not inherit the lock. False if another process had it all that time. */
bool parcel_lock(int lock, unsigned patience_ms);
void parcel_unlock(int lock);
