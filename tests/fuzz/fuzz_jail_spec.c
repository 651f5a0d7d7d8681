/* The launch plan and the command, as a worker reads them. What unpacks must pack to as much. */

#include "proto/plan.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct pack plan_again = { 0 }, command_again = { 0 };
    struct plan plan;
    struct command command;
    struct error err;

    if (plan_unpack(data, size, &plan, &err) == 0)
        plan_pack(&plan, &plan_again);
    if (command_unpack(data, size, &command, &err) == 0)
        command_pack(&command, &command_again);
    if ((plan_again.data && plan_again.size != size) ||
        (command_again.data && command_again.size != size))
        abort();
    free(plan_again.data);
    free(command_again.data);
    plan_done(&plan);
    command_done(&command);
    return 0;
}
