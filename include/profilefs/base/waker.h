/* Lets a background thread sleep until it has work, or must stop. */
#pragma once

#include "profilefs/base/support.h"

/* All zeroes is ready for use. */
struct waker {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool woken, stopped;
};

void waker_wake(struct waker *waker);
void waker_stop(struct waker *waker);
bool waker_is_stopped(struct waker *waker);

/* Both give false once it is stopped. Only waker_wait ends early for waker_wake. */
bool waker_wait(struct waker *waker, uint64_t ns);
bool waker_sleep(struct waker *waker, uint64_t ns);
