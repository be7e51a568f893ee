/*
 * Two threads on an interpreter's lock that always changes hands between two tries, as Python's
 * often does. The waiter times out, and asks for the lock. The holder gives way, and sleeps on
 * another futex until the waiter has it.
 */
#include <err.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static _Alignas(64) int lock_word;
static _Alignas(64) int switch_word;
static atomic_bool wanted;

static void *take_turns(void *holds)
{
    for (bool holding = holds;; holding = !holding) {
        if (holding) {
            while (!wanted)
                continue;
            wanted = false;
            syscall(SYS_futex, &switch_word, FUTEX_WAIT_PRIVATE, 0, NULL);
        } else {
            syscall(SYS_futex, &lock_word, FUTEX_WAIT_PRIVATE, 0, &(struct timespec){0, 5000000});
            wanted = true;
            for (int spins = 0; wanted || spins < 20000; spins++) /* until it is off its CPU */
                continue;
            while (syscall(SYS_futex, &switch_word, FUTEX_WAKE_PRIVATE, 1) < 1)
                continue;
        }
    }
    return NULL;
}

int main(void)
{
    pthread_t other;
    if (pthread_create(&other, NULL, take_turns, &other) != 0)
        errx(1, "cannot start a thread");
    take_turns(NULL);
}
