/* The BPF programs in the running kernel, at the edges that no workload reaches in a test's time.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <bpf/bpf.h>
#include <cmocka.h>

#include "probes/sched/state.h"
#include "profilefs/base/keep.h"
#include "profilefs/probes/schedstat.h"
#include "profilefs/probes/tracer.h"

#define NAP_US 20000

static struct hierarchies hierarchies;
static struct tracer *tracer;
static struct exit_event last_exit;

static int hold(const char *name, int fd)
{
    (void)name, (void)fd;
    return 0;
}

static int open_tracer(void **unused)
{
    (void)unused;
    struct error error;
    keep_set_holder(hold);
    int result =
        hierarchies_open(&hierarchies, &error) ?: tracer_open(&tracer, &hierarchies, &error);
    if (!tracer)
        print_message("no BPF: %s\n", error.text);
    return tracer || result == -EPERM || result == -ENOTSUP ||
                   access("/sys/kernel/btf/vmlinux", F_OK) < 0
               ? 0
               : -1;
}

static int close_tracer(void **unused)
{
    (void)unused;
    if (tracer)
        tracer_close(tracer);
    keep_drop_all();
    hierarchies_close(&hierarchies);
    return 0;
}

static void need_tracer(void)
{
    if (!tracer)
        skip();
}

/* The record is there as soon as the parent knows. */
static void reap(pid_t child)
{
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    exit_events events = {0};
    unsigned exits_seen = 0;
    tracer_take_exits(tracer, &events);
    LIST_EACH(event, &events) {
        if (event->identity.pid == (u32)child) {
            last_exit = *event;
            exits_seen++;
        }
    }
    LIST_FREE(&events);
    assert_int_equal(exits_seen, 1);
    assert_int_equal(last_exit.wait_status, status);
}

/* A failure's -1 must not reach kill(), to which it means every process. */
static pid_t must_fork(void)
{
    pid_t child = fork();
    assert_true(child >= 0);
    return child;
}

/* Returns the CPUs that were allowed before. */
static cpu_set_t pin_to_this_cpu(void)
{
    cpu_set_t allowed, one = {0};
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_getaffinity(0, sizeof(allowed), &allowed), 0);
    assert_int_equal(sched_setaffinity(0, sizeof(one), &one), 0);
    return allowed;
}

static pid_t start_sleeper(void)
{
    pid_t child = must_fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        _exit(pause());
    }
    return child;
}

static void *nap_and_end(void *unused)
{
    usleep(NAP_US);
    _exit(unused ? 0 : 3);
}

static void a_process_ends_with_its_last_thread(void **unused)
{
    (void)unused;
    need_tracer();
    uint32_t own = tracer_find(tracer, POOL_THREADS, gettid());
    assert_int_equal(tracer_tag_thread(tracer, own, 77), 0);
    uint64_t before_ns = boot_ns();
    pid_t child = must_fork();
    if (child == 0) {
        pthread_t second;
        prctl(PR_SET_NAME, "renamed");
        pthread_create(&second, NULL, nap_and_end, NULL);
        syscall(SYS_exit, 0);
    }
    assert_int_equal(tracer_tag_thread(tracer, own, 0), 77);
    reap(child);

    assert_int_equal(WEXITSTATUS(last_exit.wait_status), 3);
    assert_int_equal(last_exit.identity.parent, getpid());
    assert_int_equal(last_exit.identity.tag, 77);
    assert_string_equal(last_exit.identity.command, "renamed");
    assert_in_range(last_exit.identity.start_ns, before_ns, last_exit.end_ns - NAP_US * NS_PER_US);
    assert_in_range(last_exit.state_ns[STATE_SLEEP], 1, boot_ns() - before_ns);
    assert_in_range(last_exit.busiest_ns, 1, last_exit.state_ns[STATE_RUNNING] - 1);
    assert_int_equal(tracer_find(tracer, POOL_PROCESSES, child), 0);
}

static void a_tagged_threads_times_outlast_it(void **unused)
{
    (void)unused;
    need_tracer();
    pid_t child = start_sleeper();
    tracer_tag_thread(tracer, tracer_find(tracer, POOL_THREADS, child), 5);
    kill(child, SIGKILL);
    reap(child);
    assert_false(last_exit.oom_killed);
    assert_int_equal(last_exit.identity.tag, 0);

    while (tracer_find(tracer, POOL_THREADS, child))
        usleep(1000);
    uint64_t state_ns[STATE_COUNT];
    assert_int_equal(tracer_exited_times(tracer, child, state_ns), 0);
    assert_true(state_ns[STATE_RUNNING] >= last_exit.state_ns[STATE_RUNNING]);
}

static uint64_t own_wait_count(void)
{
    struct histogram waits = {0};
    tracer_waits(tracer, POOL_PROCESSES, tracer_find(tracer, POOL_PROCESSES, getpid()), &waits);
    return histogram_count(&waits);
}

static void counts_go_on_past_32_bits(void **unused)
{
    (void)unused;
    need_tracer();
    struct traced_process *own =
        slot_record(tracer, POOL_PROCESSES, tracer_find(tracer, POOL_PROCESSES, getpid()));
    for (size_t i = 0; i < COUNT_OF(own->waits); i++)
        own->waits[i] = UINT32_MAX;
    for (int i = 0; i < 10; i++)
        usleep(2000);
    uint64_t full = COUNT_OF(own->waits) * (uint64_t)UINT32_MAX;
    assert_in_range(own_wait_count(), full + 1, full + 10000);
}

static uint32_t settle_program_id(void)
{
    struct bpf_prog_info info = {0};
    uint32_t size = sizeof(info);
    assert_int_equal(bpf_obj_get_info_by_fd(tracer->settle, &info, &size), 0);
    return info.id;
}

static void reopen(const struct hierarchies *mounted)
{
    struct error error;
    tracer_close(tracer);
    assert_int_equal(tracer_open(&tracer, mounted, &error), 0);
}

static void a_new_worker_keeps_the_totals_and_counts_nothing_twice(void **unused)
{
    (void)unused;
    need_tracer();
    pid_t child = start_sleeper();
    uint64_t started_ns = tracer_started_ns(tracer), waits = own_wait_count();
    uint32_t program = settle_program_id();
    reopen(&hierarchies);
    assert_int_equal(settle_program_id(), program);
    assert_int_equal(tracer_started_ns(tracer), started_ns);
    assert_true(own_wait_count() >= waits);
    kill(child, SIGKILL);
    reap(child);
}

static void other_hierarchies_start_the_tracer_afresh(void **unused)
{
    (void)unused;
    need_tracer();
    struct hierarchies others = hierarchies;
    others.items[0].id += 1000;
    uint64_t started_ns = tracer_started_ns(tracer);
    reopen(&others);
    assert_true(tracer_started_ns(tracer) > started_ns);
    reopen(&hierarchies);
    assert_int_not_equal(tracer_find(tracer, POOL_THREADS, gettid()), 0);
}

static struct traced_thread *record_of(pid_t tid)
{
    return slot_record(tracer, POOL_THREADS, tracer_find(tracer, POOL_THREADS, tid));
}

static uint32_t state_of(pid_t tid)
{
    return MARK_STATE(PEEK(record_of(tid)->mark));
}

/* Leaves a thread's record as it would be had the event that put it in state `from` been missed. */
static bool undo_event(pid_t tid, uint32_t from, uint32_t to)
{
    struct traced_thread *thread = record_of(tid);
    u64 mark = MARK(MARK_NS(PEEK(thread->mark)), from);
    return __atomic_compare_exchange_n(&thread->mark, &mark, MARK(MARK_NS(mark), to), false,
                                       __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

static void burn(uint64_t ns)
{
    for (clock_t end = clock() + (clock_t)(ns / NS_PER_US); clock() < end;)
        continue;
}

static void miss_own_switch(void)
{
    usleep(1000);
    while (!undo_event(gettid(), STATE_RUNNING, STATE_WAITING))
        continue;
}

static void a_missed_switch_does_not_turn_running_into_waiting(void **unused)
{
    (void)unused;
    need_tracer();
    const u64 *running_ns = &record_of(gettid())->state_ns[STATE_RUNNING];
    usleep(1000);
    uint64_t before_ns = PEEK(*running_ns);
    for (int turn = 0; turn < 40; turn++) {
        miss_own_switch();
        burn(NS_PER_MS / 2);
    }
    usleep(1000);
    assert_true(PEEK(*running_ns) - before_ns >= 15 * NS_PER_MS);

    /* One that keeps its CPU is put right by a tick. */
    unsigned put_right = 0;
    for (int turn = 0; turn < 5; turn++) {
        miss_own_switch();
        burn(20 * NS_PER_MS);
        put_right += state_of(gettid()) == STATE_RUNNING;
    }
    assert_true(put_right >= 4);
    usleep(1000); /* a last turn that met no tick is put right by this switch */
    struct tracer_usage usage;
    tracer_read_usage(tracer, &usage);
    assert_true(usage.late_events >= 45);
}

/*
 * Makes it look as if this thread had waited so long after a poll that timed out, and neither end
 * was seen, nor the timer. A poll of nothing is a plain sleep.
 */
static void miss_own_wait(struct pollfd *silent, uint64_t wait_ns)
{
    uint32_t state = silent ? STATE_POLLING : STATE_SLEEP;
    struct traced_thread *thread = record_of(gettid());
    for (bool missed = false; !missed;) {
        assert_int_equal(poll(silent, silent ? 1 : 0, (int)(2 * wait_ns / NS_PER_MS)), 0);
        thread->wakeup = WAKEUP_PLAIN;
        u64 mark = MARK(MARK_NS(PEEK(thread->mark)), STATE_RUNNING);
        struct schedstat kernel;
        assert_int_equal(schedstat_read(gettid(), &kernel), 0);
        thread->delayed_ns = kernel.waited_ns + 1 - wait_ns;
        missed = __atomic_compare_exchange_n(&thread->mark, &mark,
                                             MARK(MARK_NS(mark) - 2 * wait_ns, state), false,
                                             __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    }
    __atomic_fetch_sub(&thread->state_ns[silent ? STATE_IDLE : STATE_SLEEP], 2 * wait_ns,
                       __ATOMIC_SEQ_CST);
}

static void a_wait_with_both_ends_missed_is_counted(void **unused)
{
    (void)unused;
    need_tracer();
    struct traced_process *own = slot_record(tracer, POOL_PROCESSES, record_of(gettid())->process);
    const u64 *waited_ns = &own->counters.waited_ns;
    struct schedstat before, after;
    assert_int_equal(schedstat_read(gettid(), &before), 0);
    uint64_t before_ns = PEEK(*waited_ns);
    for (int turn = 0; turn < 20; turn++)
        miss_own_wait(NULL, 5 * NS_PER_MS);
    usleep(1000);
    uint64_t counted_ns = PEEK(*waited_ns) - before_ns;
    assert_int_equal(schedstat_read(gettid(), &after), 0);
    assert_in_range(counted_ns, 90 * NS_PER_MS,
                    after.waited_ns - before.waited_ns + 120 * NS_PER_MS);
}

static void a_missed_timeout_is_not_blamed_on_a_silent_pipe(void **unused)
{
    (void)unused;
    need_tracer();
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    struct pollfd silent = {ends[0], POLLIN, 0};
    const struct traced_thread *thread = record_of(gettid());
    do /* the kernel may really withhold the first */
        assert_int_equal(poll(&silent, 1, 1), 0);
    while (PEEK(thread->wakeup) != WAKEUP_TIMER);

    uint64_t pipe_ns = PEEK(thread->state_ns[STATE_PIPE]);
    uint64_t idle_ns = PEEK(thread->state_ns[STATE_IDLE]);
    for (int turn = 0; turn < 20; turn++)
        miss_own_wait(&silent, 5 * NS_PER_MS);
    usleep(1000);
    assert_int_equal(PEEK(thread->state_ns[STATE_PIPE]), pipe_ns);
    assert_true(PEEK(thread->state_ns[STATE_IDLE]) - idle_ns >= 50 * NS_PER_MS);
    close(ends[0]);
    close(ends[1]);
}

/*
 * The state that a poll joins when it ends with no input and no timer seen. Room to write looks
 * like that. Waker and sleeper share a CPU, so no event is withheld.
 */
static uint32_t state_of_causeless_poll(bool moved_unseen)
{
    cpu_set_t allowed = pin_to_this_cpu();
    int ends[2];
    char page[PIPE_BUF] = {0};
    assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
    while (write(ends[1], page, sizeof(page)) > 0)
        continue;

    pid_t child = must_fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        poll(&(struct pollfd){ends[1], POLLOUT, 0}, 1, -1);
        pause();
        _exit(0);
    }
    while (state_of(child) != STATE_POLLING)
        usleep(1000);
    struct traced_thread *thread = record_of(child);
    thread->cpu += moved_unseen;
    assert_int_equal(read(ends[0], page, sizeof(page)), sizeof(page));
    while (state_of(child) != STATE_SLEEP)
        usleep(1000);
    uint32_t state = PEEK(thread->polled_as);

    kill(child, SIGKILL);
    reap(child);
    close(ends[0]);
    close(ends[1]);
    assert_int_equal(sched_setaffinity(0, sizeof(allowed), &allowed), 0);
    return state;
}

static void a_timeout_missed_on_another_cpu_is_not_blamed_on_a_pipe(void **unused)
{
    (void)unused;
    need_tracer();
    assert_int_equal(state_of_causeless_poll(false), STATE_PIPE);
    assert_int_equal(state_of_causeless_poll(true), STATE_IDLE);
}

/* Waits until the child has read all that it was sent, and is blocked again. */
static struct schedstat await_reader(pid_t child, const struct schedstat *before)
{
    struct schedstat kernel;
    do {
        usleep(1000);
        assert_int_equal(schedstat_read(child, &kernel), 0);
    } while (kernel.waits == before->waits || state_of(child) != STATE_POLLING);
    assert_int_equal(schedstat_read(child, &kernel), 0);
    return kernel;
}

static void a_missed_wakeup_does_not_turn_waiting_into_sleep(void **unused)
{
    (void)unused;
    need_tracer();
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    cpu_set_t all = pin_to_this_cpu();
    pid_t child = must_fork();
    if (child == 0) {
        close(ends[1]);
        sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0});
        for (char byte; read(ends[0], &byte, 1) == 1;)
            continue;
        _exit(0);
    }

    struct schedstat kernel = await_reader(child, &(struct schedstat){0});
    for (int missed = 0; missed < 20; kernel = await_reader(child, &kernel)) {
        assert_int_equal(write(ends[1], "", 1), 1);
        missed += undo_event(child, STATE_WAITING, STATE_POLLING);
        burn(2 * NS_PER_MS);
    }
    const u64 *state_ns = record_of(child)->state_ns;
    assert_in_range(state_ns[STATE_QUEUE_SELF] + state_ns[STATE_QUEUE_OTHER],
                    kernel.waited_ns * 9 / 10, kernel.waited_ns * 11 / 10);
    sched_setaffinity(0, sizeof(all), &all);
    close(ends[0]);
    close(ends[1]);
    reap(child);
}

static void drain(const char *stack)
{
    u16 slot;
    while (bpf_map_lookup_and_delete_elem(loader_fd(&tracer->object, stack), NULL, &slot) == 0)
        continue;
}

/* Takes every slot in the chunks, again for each try, as other processes end and return theirs. */
static void use_up_chunks(enum pool pool)
{
    struct pool_extent *extent = &tracer->control->pools[pool];
    __atomic_store_n(&extent->used, extent->supplied - 1, __ATOMIC_SEQ_CST);
    drain(pool == POOL_THREADS ? "free_threads" : "free_processes");
}

static bool has_spilled(enum pool pool, pid_t id)
{
    uint32_t slot = tracer_find(tracer, pool, id);
    assert_int_not_equal(slot, 0);
    return slot >= tracer->control->pools[pool].supplied;
}

static pid_t start_spilled_sleeper(void)
{
    for (;;) {
        use_up_chunks(POOL_THREADS);
        use_up_chunks(POOL_PROCESSES);
        pid_t child = start_sleeper();
        if (has_spilled(POOL_THREADS, child) && has_spilled(POOL_PROCESSES, child))
            return child;
        kill(child, SIGKILL);
        reap(child);
    }
}

static void a_thread_beyond_the_chunks_is_traced_like_any_other(void **unused)
{
    (void)unused;
    need_tracer();
    if (kernel_is_old())
        return; /* which has room for all from the start */
    uint64_t before_ns = boot_ns();
    pid_t child = start_spilled_sleeper();
    assert_false(tracer_overflows(tracer));
    reopen(&hierarchies);

    uint32_t slot = tracer_find(tracer, POOL_THREADS, child);
    assert_int_equal(tracer_tag_thread(tracer, slot, 9), 0);
    assert_int_equal(tracer_tag_thread(tracer, slot, 0), 9);
    while (state_of(child) != STATE_SLEEP)
        usleep(1000);
    usleep(NAP_US);
    struct times times = {.now_ns = boot_ns()};
    tracer_process_times(tracer, tracer_find(tracer, POOL_PROCESSES, child), &times);
    assert_in_range(times.state_ns[STATE_SLEEP], NAP_US * NS_PER_US, times.now_ns - before_ns);

    kill(child, SIGKILL);
    reap(child);
    assert_true(last_exit.state_ns[STATE_SLEEP] >= times.state_ns[STATE_SLEEP]);
    while (tracer_find(tracer, POOL_THREADS, child))
        usleep(1000);
    assert_int_equal(tracer_exited_times(tracer, child, times.state_ns), 0);
}

static void a_chunk_is_added_even_if_a_worker_died_adding_it(void **unused)
{
    (void)unused;
    need_tracer();
    if (kernel_is_old()) {
        assert_int_equal(tracer_make_room(tracer), 0);
        return;
    }
    struct pool_extent *extent = &tracer->control->pools[POOL_THREADS];
    uint64_t supplied = extent->supplied;
    use_up_chunks(POOL_THREADS);
    __atomic_fetch_add(&extent->claims, THREAD_CHUNK, __ATOMIC_SEQ_CST);
    reopen(&hierarchies);
    assert_true(tracer_make_room(tracer) > 0);
    assert_int_equal(tracer_make_room(tracer), 0);
    extent = &tracer->control->pools[POOL_THREADS];
    assert_int_equal(extent->supplied, supplied + THREAD_CHUNK);
    assert_int_equal(CLAIMED(extent->claims), extent->supplied);

    pid_t child = start_sleeper();
    assert_false(has_spilled(POOL_THREADS, child));
    kill(child, SIGKILL);
    reap(child);
}

static pid_t start_untraced_sleeper(void)
{
    __atomic_fetch_add(&tracer->control->pools[POOL_THREADS].claims, THREAD_SLOTS * ONE_SPILLED,
                       __ATOMIC_SEQ_CST);
    for (;;) {
        use_up_chunks(POOL_THREADS);
        drain("spare_threads");
        pid_t child = start_sleeper();
        if (!tracer_find(tracer, POOL_THREADS, child))
            return child;
        kill(child, SIGKILL);
        reap(child);
    }
}

static void a_thread_with_no_room_is_counted_and_taken_in_later(void **unused)
{
    (void)unused;
    need_tracer();
    assert_false(tracer_overflows(tracer));
    pid_t child = start_untraced_sleeper();
    struct tracer_usage usage;
    tracer_read_usage(tracer, &usage);
    assert_true(usage.drops[DROP_THREADS] > 0 && tracer_overflows(tracer));

    u16 last = (u16)(tracer->control->pools[POOL_THREADS].supplied - 1);
    for (u16 slot = last; slot > last - 500; slot--)
        bpf_map_update_elem(loader_fd(&tracer->object, "free_threads"), NULL, &slot, BPF_ANY);
    tracer_retry(tracer);
    assert_int_not_equal(tracer_find(tracer, POOL_THREADS, child), 0);
    kill(child, SIGKILL);
    reap(child);
}

/* A worker believes what an earlier one has found out about the kernel. */
static int open_old_tracer(void **unused)
{
    keep_put_bytes("btf.bpf_mem_alloc", &(struct buffer){.data = "n", .length = 1});
    return open_tracer(unused) ?: tracer && loader_fd(&tracer->object, "steps") < 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_process_ends_with_its_last_thread),
        cmocka_unit_test(a_tagged_threads_times_outlast_it),
        cmocka_unit_test(counts_go_on_past_32_bits),
        cmocka_unit_test(a_new_worker_keeps_the_totals_and_counts_nothing_twice),
        cmocka_unit_test(other_hierarchies_start_the_tracer_afresh),
        cmocka_unit_test(a_missed_switch_does_not_turn_running_into_waiting),
        cmocka_unit_test(a_wait_with_both_ends_missed_is_counted),
        cmocka_unit_test(a_missed_timeout_is_not_blamed_on_a_silent_pipe),
        cmocka_unit_test(a_timeout_missed_on_another_cpu_is_not_blamed_on_a_pipe),
        cmocka_unit_test(a_missed_wakeup_does_not_turn_waiting_into_sleep),
        cmocka_unit_test(a_thread_beyond_the_chunks_is_traced_like_any_other),
        cmocka_unit_test(a_chunk_is_added_even_if_a_worker_died_adding_it),
        cmocka_unit_test(a_thread_with_no_room_is_counted_and_taken_in_later),
    };
    return cmocka_run_group_tests(tests, open_tracer, close_tracer) +
           cmocka_run_group_tests_name("old kernels", tests, open_old_tracer, close_tracer);
}
