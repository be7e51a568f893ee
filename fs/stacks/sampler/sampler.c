#include "fs/stacks/sampler/sampler.h"

#include <poll.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "fs/stacks/launch.h"
#include "fs/stacks/sampler/slices.h"
#include "profilefs/base/subprocess.h"

#define ROUND_MS 40
#define HURRIED_ROUND_MS 1 /* while a slice waits for parsers */

struct sampler {
    struct capture *capture;
    struct slices slices;
};

typedef LIST_OF(struct stack_sample) sample_list;

struct stack_copy {
    pid_t thread;
    uint64_t start, size;
    char *bytes;
};

static void on_sample(const struct stack_sample *sample, const void *stack, void *context)
{
    struct slices *slices = context;
    slices_add(slices, slices->open, sample, stack);
}

/* Like the programs, it leaves zeroes for what cannot be read. */
static void copy_stack(void *data)
{
    struct stack_copy *copy = data;
    copy->bytes = calloc(1, copy->size + 1);
    for (uint64_t at = 0; copy->bytes && at < copy->size; at += STACK_PAGE) {
        struct iovec own = {copy->bytes + at, STACK_PAGE};
        struct iovec other = {(void *)(uintptr_t)(copy->start + at), STACK_PAGE};
        process_vm_readv(copy->thread, &own, 1, &other, 1, 0);
    }
}

static void discard_stack(void *data)
{
    free(((struct stack_copy *)data)->bytes);
}

static bool has_time(const struct stack_sample *sample)
{
    for (size_t state = 0; state < STATE_COUNT; state++) {
        if (sample->state_ns[state])
            return true;
    }
    return false;
}

static void keep_up(struct sampler *sampler)
{
    struct slices *slices = &sampler->slices;
    uint64_t now_ns = boot_ns();
    parsers_begin_round(&slices->parsers);
    capture_take(sampler->capture);
    processes_advance(&slices->processes, now_ns);
    slices_resume(slices);
}

/* The copy counts only if the thread has not run since the sweep. */
static void add_open_wait(struct sampler *sampler, struct slice *slice,
                          const struct stack_sample *sample)
{
    struct stack_copy copy = {(pid_t)sample->tid, sample->stack_start, sample->stack_size, NULL};
    if (run_for_process((pid_t)sample->pid, copy_stack, discard_stack, &copy, sizeof(copy)) < 0)
        copy.bytes = NULL;
    CLEANUP(free_pointer) char *stack = copy.bytes;
    slices_add(&sampler->slices, slice, sample,
               capture_has_stood_still(sampler->capture, sample) ? stack : NULL);
}

/* With no slice, it only gets to know their processes, which may soon end. */
static void add_open_waits(struct sampler *sampler, struct slice *slice, const sample_list *waits)
{
    uint64_t taken_ns = boot_ns();
    LIST_EACH(sample, waits) {
        if (slice && has_time(sample))
            add_open_wait(sampler, slice, sample);
        else if (sample->user_side != USER_NONE)
            processes_find(&sampler->slices.processes, sample);
        if (boot_ns() - taken_ns > ROUND_MS * NS_PER_MS) {
            keep_up(sampler);
            taken_ns = boot_ns();
        }
    }
}

static int sweep(struct sampler *sampler, sample_list *waits, struct error *error)
{
    CLEANUP(close_fd) int source = capture_sweep(sampler->capture);
    int result = source < 0 ? source : 0;
    struct stack_sample sample;
    for (ssize_t size; result == 0 && (size = read(source, &sample, sizeof(sample)));) {
        if (size == sizeof(sample))
            result = LIST_APPEND(waits, sample);
        else if (size > 0 || errno != EAGAIN)
            result = -EIO;
    }
    return result < 0 ? error_set(error, result, "cannot list the threads: %s", strerror(-result))
                      : 0;
}

static void answer(int result, const struct error *error, const struct buffer *tree)
{
    struct sampler_answer head = {result, *error, tree->length};
    subprocess_send(STDOUT_FILENO, &head, sizeof(head));
    subprocess_send(STDOUT_FILENO, tree->data, tree->length);
}

/* The stacks of the waits in progress are copied afterwards, so that the cut is sharp. */
static int cut(struct sampler *sampler, bool is_first, struct error *error)
{
    CLEANUP(list_free) sample_list waits = {0};
    struct slice *ending = sampler->slices.open;
    capture_take(sampler->capture);
    int result = sweep(sampler, &waits, error);
    if (result < 0)
        return result;
    uint64_t now_ns = boot_ns();
    capture_take(sampler->capture);
    struct capture_losses losses = {0};
    capture_take_losses(sampler->capture, &losses);
    slice_add_losses(ending, &losses);
    if (slices_cut(&sampler->slices, now_ns) < 0)
        return error_set(error, -ENOMEM, "%s", strerror(ENOMEM));
    answer(0, error, &(struct buffer){0});
    add_open_waits(sampler, is_first ? NULL : ending, &waits);
    return 0;
}

static int start(struct sampler *sampler, struct error *error)
{
    struct sampler_job job;
    if (read(STDIN_FILENO, &job, sizeof(job)) != sizeof(job))
        return error_set(error, -EINVAL, "the sampler was given no job");
    int result = processes_start(&sampler->slices.processes);
    if (result < 0)
        return error_set(error, result, "cannot follow mappings: %s", strerror(-result));
    result =
        capture_open(&sampler->capture, &job.loans, &job.scope, on_sample, &sampler->slices, error);
    if (result < 0)
        return result;
    kernel_symbols_read(&sampler->slices.kernel);
    if (slices_cut(&sampler->slices, boot_ns()) < 0)
        return error_set(error, -ENOMEM, "%s", strerror(ENOMEM));

    CLEANUP(list_free) sample_list threads = {0};
    if ((result = sweep(sampler, &threads, error)) < 0)
        return result;
    add_open_waits(sampler, NULL, &threads);
    return cut(sampler, true, error);
}

static int run_round(struct sampler *sampler, struct error *error)
{
    keep_up(sampler);
    for (;;) {
        CLEANUP(buffer_free) struct buffer tree = {0};
        if (!slices_take(&sampler->slices, &tree))
            return 0;
        if (tree.failed)
            return error_set(error, -ENOMEM, "%s", strerror(ENOMEM));
        answer(0, error, &tree);
    }
}

int sampler_run(void)
{
    static struct sampler sampler;
    struct error error = {0};
    setpgid(0, 0);
    int result = start(&sampler, &error);
    while (result == 0) {
        bool is_hurried = sampler.slices.oldest != sampler.slices.open;
        struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
        if (poll(&input, 1, is_hurried ? HURRIED_ROUND_MS : ROUND_MS) > 0) {
            char request;
            if (read(STDIN_FILENO, &request, 1) != 1)
                break;
            result = cut(&sampler, false, &error);
        }
        result = result ?: run_round(&sampler, &error);
    }
    if (result < 0)
        answer(result, &error, &(struct buffer){0});
    capture_close(sampler.capture);
    parsers_stop(&sampler.slices.parsers);
    return result;
}
