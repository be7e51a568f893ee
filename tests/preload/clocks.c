/*
 * Preloaded into the daemon, it sets its clocks, as no test may set the machine's. The file that
 * CLOCKS_FILE names holds two 64-bit numbers of seconds, to add to the wall clock and the boot
 * clock.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static const volatile int64_t *offsets;
static __typeof__(clock_gettime) *real_gettime;

__attribute__((constructor)) static void map_offsets(void)
{
    const char *path = getenv("CLOCKS_FILE");
    int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    offsets = mmap(NULL, 2 * sizeof(*offsets), PROT_READ, MAP_SHARED, fd, 0);
    if (offsets == MAP_FAILED)
        abort();
    close(fd);
}

static int64_t offset_of(clockid_t clock)
{
    return offsets && (clock == CLOCK_REALTIME || clock == CLOCK_BOOTTIME)
               ? offsets[clock == CLOCK_BOOTTIME]
               : 0;
}

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    if (!real_gettime)
        real_gettime = dlsym(RTLD_NEXT, "clock_gettime");
    int result = real_gettime(clock_id, tp);
    if (result == 0)
        tp->tv_sec += offset_of(clock_id);
    return result;
}

int clock_nanosleep(clockid_t clock_id, int flags, const struct timespec *req, struct timespec *rem)
{
    __typeof__(clock_nanosleep) *real = dlsym(RTLD_NEXT, "clock_nanosleep");
    struct timespec shifted = *req;
    shifted.tv_sec -= flags & TIMER_ABSTIME ? offset_of(clock_id) : 0;
    return real(clock_id, flags, &shifted, rem);
}
