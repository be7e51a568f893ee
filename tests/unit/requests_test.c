#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>
#include <unistd.h>

#include "fs/requests/open_spans.h"
#include "profilefs/requests/requests.h"

extern const struct module scheduling_module, remote_module, requests_module;

/* With no supervisor nothing is kept, so each model has new regions, as after an upgrade. */
static struct model *start_worker(void)
{
    static const struct module *const modules[] = {&scheduling_module, &remote_module,
                                                   &requests_module, NULL};
    static const struct settings settings = {.node_name = "node"};
    struct model *model = model_new(modules, &settings);
    struct error error;
    assert_int_equal(remote_module.start(model, &error), 0);
    assert_int_equal(requests_module.start(model, &error), 0);
    return model;
}

static void stop_worker(struct model *model)
{
    remote_module.stop(model);
    model_free(model);
}

static void begin(struct model *model, struct span_handle *handle, uint64_t write_id)
{
    struct span_writer writer = {.thread = gettid(), .pid = getpid()};
    assert_int_equal(open_spans_begin(model_state(model, &requests_module), handle, &writer,
                                      &(struct span_command){.name = "work"}, write_id),
                     0);
}

static bool is_open(struct model *model, struct span_handle *handle)
{
    return open_spans_each(model_state(model, &requests_module), span_is_in_trace, handle->trace);
}

static void a_handle_from_before_an_upgrade_leaves_another_s_span_alone(void **state)
{
    (void)state;
    struct span_handle earlier = {0}, later = {0};
    struct model *model = start_worker();
    begin(model, &earlier, 1);
    stop_worker(model);

    model = start_worker();
    begin(model, &later, 2);
    assert_int_equal(later.tag, earlier.tag);
    assert_false(open_spans_began_with(model_state(model, &requests_module), &earlier, 2));
    assert_int_equal(requests_write(model, &earlier, gettid(), 0, "end", strlen("end"), 3), 0);
    requests_close(model, &earlier);
    assert_true(is_open(model, &later));
    requests_close(model, &later);
    assert_false(is_open(model, &later));
    stop_worker(model);
}

static void every_bit_of_a_serial_tells_accounts_apart(void **state)
{
    (void)state;
    struct membership one = {.outermost_serial = (1ULL << 62) - 1};
    for (int bit = 0; bit < 62; bit++) {
        struct membership other = {.outermost_serial = one.outermost_serial ^ 1ULL << bit};
        assert_true(span_account(&one, 0) != span_account(&other, 0));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_handle_from_before_an_upgrade_leaves_another_s_span_alone),
        cmocka_unit_test(every_bit_of_a_serial_tells_accounts_apart),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
