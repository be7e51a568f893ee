/*
 * Usage: callers JOB...
 * Runs each job on threads of its own, in functions that a profile should name, and prints "ready".
 *
 *   shares     60, 30 and 10% of a CPU in three functions
 *   contend    three threads that want one mutex, two from one caller and one from another
 *   pool       four threads that wait for work which never comes
 *   stuck      a thread that waits for a mutex which is never unlocked
 *   nap        sleeps of 2 ms
 *   doze       sleeps of 50 ms
 *   deep       a CPU below 200 frames, and a large buffer that is never touched
 *   abyss      the same below 2,000
 *   signal     a CPU in a signal handler
 *   clock      a CPU in the vDSO
 *   sprawl     a CPU in ever new stacks
 *   markup     a CPU in a function with an awkward name
 *   compiled   a CPU in code of no file; its address is printed first
 *   for=MS     ends the process after so long
 */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

/* The compiler must neither merge these nor turn their calls into jumps. */
#ifdef __clang__
#define NAMED __attribute__((noinline))
#else
#define NAMED __attribute__((noipa))
#endif
#define STAY() __asm__ volatile("" ::: "memory")
#define SPIN(rounds)                                                                               \
    for (long round = 0; round < (rounds); round++)                                                \
    STAY()
#define LONG (1L << 62)

static pthread_mutex_t wanted = PTHREAD_MUTEX_INITIALIZER, never = PTHREAD_MUTEX_INITIALIZER;

NAMED void burn(long rounds)
{
    SPIN(rounds);
}

#define CALLER(name, ...)                                                                          \
    NAMED void name(void)                                                                          \
    {                                                                                              \
        __VA_ARGS__;                                                                               \
        STAY();                                                                                    \
    }

/* One loop for all three, as its speed depends on where it lies. */
CALLER(sixty, burn(60000000))
CALLER(thirty, burn(30000000))
CALLER(ten, burn(10000000))
CALLER(shares, for (;;) sixty(), thirty(), ten())

static void hold_mutex(void)
{
    pthread_mutex_lock(&wanted);
    burn(2000000);
    pthread_mutex_unlock(&wanted);
    usleep(20);
}
CALLER(deposit, for (;;) hold_mutex())
CALLER(withdraw, for (;;) hold_mutex())

NAMED void await_work(void)
{
    static pthread_mutex_t queue = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t filled = PTHREAD_COND_INITIALIZER;
    pthread_mutex_lock(&queue);
    for (;;)
        pthread_cond_wait(&filled, &queue);
}

CALLER(wait_for_ever, pthread_mutex_lock(&never))
CALLER(nap, for (;;) usleep(2000))
CALLER(doze, for (;;) usleep(50000))

NAMED void descend(int depth)
{
    if (depth)
        descend(depth - 1);
    else
        burn(LONG);
    STAY();
}

NAMED void deep(void)
{
    char untouched[40000];
    __asm__ volatile("" ::"r"(untouched) : "memory");
    descend(199);
    STAY();
}
CALLER(abyss, descend(1999))

NAMED void on_signal(int number)
{
    burn(LONG + number);
    STAY();
}
CALLER(raise_signal, signal(SIGUSR1, on_signal), raise(SIGUSR1))
CALLER(read_clock, for (struct timespec now;;) clock_gettime(CLOCK_MONOTONIC, &now))

NAMED void turn_left(int depth, unsigned *seed);
NAMED void turn_right(int depth, unsigned *seed);
#define TURN(name)                                                                                 \
    NAMED void name(int depth, unsigned *seed)                                                     \
    {                                                                                              \
        depth ? (rand_r(seed) & 1024 ? turn_left : turn_right)(depth - 1, seed) : burn(100000);    \
        STAY();                                                                                    \
    }
TURN(turn_left)
TURN(turn_right)
CALLER(sprawl, for (unsigned seed = (unsigned)gettid();;) turn_left(400, &seed))

NAMED void awkward(void) __asm__("\"<script>alert(1)</script>&;]]>\xef\xbf\xbf\xff 7\"");
NAMED void awkward(void)
{
    SPIN(LONG);
}

NAMED void run_compiled(void)
{
#ifdef __aarch64__
    static const unsigned char loop[] = {0xfd, 0x7b, 0xbf, 0xa9, 0xfd, 0x03,
                                         0x00, 0x91, 0,    0,    0,    0x14};
#else
    static const unsigned char loop[] = {0x55, 0x48, 0x89, 0xe5, 0xeb, 0xfe};
#endif
    char *code =
        mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, loop, sizeof(loop));
    __builtin___clear_cache(code, code + sizeof(loop));
    printf("%lx\n", (unsigned long)code);
    fflush(stdout);
    ((void (*)(void))code)();
    STAY();
}

static const struct job {
    const char *name;
    void (*run)(void);
    int threads;
} jobs[] = {
    {"shares", shares, 1},       {"contend", deposit, 2},
    {"contend", withdraw, 1},    {"pool", await_work, 4},
    {"stuck", wait_for_ever, 1}, {"nap", nap, 1},
    {"doze", doze, 1},           {"deep", deep, 1},
    {"abyss", abyss, 1},         {"signal", raise_signal, 1},
    {"clock", read_clock, 1},    {"sprawl", sprawl, 1},
    {"markup", awkward, 1},      {"compiled", run_compiled, 1},
};

NAMED void *run_job(void *job)
{
    ((const struct job *)job)->run();
    return NULL;
}

int main(int argc, char **argv)
{
    long for_ms = -1;
    pthread_mutex_lock(&never);
    for (int word = 1; word < argc; word++) {
        int started = sscanf(argv[word], "for=%ld", &for_ms);
        for (const struct job *job = jobs; job < jobs + sizeof(jobs) / sizeof(*jobs); job++) {
            pthread_t thread;
            for (int i = 0; strcmp(job->name, argv[word]) == 0 && i < job->threads; i++)
                started = pthread_create(&thread, NULL, run_job, (void *)job) == 0;
        }
        if (started != 1) {
            fprintf(stderr, "callers: cannot do %s\n", argv[word]);
            return 2;
        }
    }
    puts("ready");
    fflush(stdout);
    if (for_ms >= 0)
        return usleep((useconds_t)for_ms * 1000);
    await_work();
}
