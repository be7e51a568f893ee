/* What a process writes to self/span. */
#include "profilefs/analysis/spans.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span_command command, again;
    if (span_command_parse((const char *)data, size, &command) < 0 || command.end)
        return 0;
    REQUIRE_TERMINATED(command.name);
    if (!command.trace[0])
        return 0;
    REQUIRE(trace_id_is_valid(command.trace) && command.parent != 0);

    struct span span = {.id = command.parent, .flags = command.flags};
    TEXT_COPY(span.trace, command.trace);
    char text[TRACEPARENT_SIZE];
    traceparent_format(&span, text);
    REQUIRE(traceparent_parse(text, strlen(text), &again) == 0);
    REQUIRE(strcmp(again.trace, command.trace) == 0 && again.parent == command.parent);
    return 0;
}
