/*
 * fill_jobs JOBS NODES makes up the accounts of finished jobs of 200 users over the last six days,
 * each on that many nodes. With STATE_DIR it puts the first node's in that store, through the
 * daemon's own log. Without, it prints every node's pages, each as a subject and a message.
 */
#include <err.h>
#include <string.h>

#include "fs/jobs/account.h"
#include "fs/jobs/account_log.h"
#include "profilefs/model/module.h"
#include "profilefs/record/store.h"

#define SPAN_MS (6 * 86400e3)

extern const struct module store_module;

static void write_line(unsigned job, unsigned jobs, unsigned node, unsigned nodes,
                       struct buffer *out)
{
    char name[16];
    (void)snprintf(name, sizeof(name), "%u", 1000000 + job);
    uint64_t chance = hash_text(name) >> 8;
    double now_ms = floor(unix_seconds_at(boot_ns()) / 3600) * 3600e3;
    struct account own = account_new();
    own.outcome = OUTCOME_COMPLETED;
    own.flags = ACCOUNT_BATCH | ACCOUNT_SLURM | (node ? 0 : ACCOUNT_HAS_SCRIPT);
    own.elapsed_ms = (double)(60000 + chance % 36000000);
    own.began_ms = now_ms - SPAN_MS * (jobs - job) / jobs - own.elapsed_ms;
    own.uid = (double)(5000 + chance % 200);
    own.cpus = (double)(1 + chance % 64);
    own.cpu_used_ms = own.cpus * own.elapsed_ms * (double)((chance >> (8 + node)) % 101) / 100;
    own.cpu_wait_ms = own.cpu_used_ms / 1000;
    own.memory_bytes = own.cpus * 0x1p31;
    own.peak_bytes = own.memory_bytes * (double)(chance % 97) / 100;
    own.claimed_nodes = nodes;
    own.claimed_cpus = nodes * own.cpus;
    own.claimed_memory_bytes = nodes * own.memory_bytes;
    if (job % 2) {
        own.array_job = 1000000 + job - job % 1000;
        own.array_task = job % 1000;
    }
    account_line_write(&(struct account_line){slice_of(name), (uint32_t)chance + node,
                                              slice_of("cpu_underused"), slice_of("ok"), 0, own},
                       out);
}

static void fill_store(char *folder, unsigned jobs, unsigned nodes)
{
    struct settings settings = {.state_dir = folder, .store_limit_bytes = 512 << 20};
    static const struct module *const modules[] = {&store_module, NULL};
    struct model *model = model_new(modules, &settings);
    struct error error;
    if (!model || store_module.start(model, &error) < 0)
        errx(1, "cannot open the store");
    struct account_log log = {0};
    for (unsigned job = 0; job < jobs; job++) {
        CLEANUP(buffer_free) struct buffer line = {0};
        write_line(job, jobs, 0, nodes, &line);
        account_log_add(&log, model, 0, &line);
        if (job % 1024 == 1023 || job + 1 == jobs)
            store_sync(store_of(model), COLLECTION_ACCOUNTS, 60000);
    }
    account_log_free(&log);
    store_module.stop(model);
}

/* The jobs are spread over a hundred machines. */
static void print_pages(unsigned jobs, unsigned node, unsigned nodes)
{
    for (unsigned first = 0; first < jobs; first += PAGE_LINES) {
        struct page page = {.number = first, .window_seconds = 10};
        (void)snprintf(page.node, sizeof(page.node), "n%u-%u", node, first / PAGE_LINES % 100);
        for (unsigned job = first; job < jobs && job < first + PAGE_LINES; job++)
            write_line(job, jobs, node, nodes, &page.lines);
        CLEANUP(buffer_free) struct buffer text = {0};
        if (page_encode(&page, &text) < 0)
            errx(1, "no memory");
        printf("%s %s\n", message_topic(&page_message, &page).text, text.data);
        buffer_free(&page.lines);
    }
}

int main(int argc, char **argv)
{
    if (argc != 3 && argc != 4)
        errx(2, "usage: fill_jobs JOBS NODES [STATE_DIR]");
    unsigned jobs = (unsigned)strtoul(argv[1], NULL, 10);
    unsigned nodes = (unsigned)strtoul(argv[2], NULL, 10);
    if (argc == 4)
        fill_store(argv[3], jobs, nodes);
    for (unsigned node = 0; argc == 3 && node < nodes; node++)
        print_pages(jobs, node, nodes);
    return 0;
}
