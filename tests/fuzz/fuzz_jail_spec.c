/* The jail spec and the command, as a worker reads them. What unpacks must pack to as much. */

#include "proto/command_spec.h"
#include "proto/jail_spec.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct pack spec_again = { 0 }, command_again = { 0 };
    struct jail_spec spec;
    struct command_spec command;
    struct error err;

    if (jail_spec_unpack(data, size, &spec, &err) == 0)
        jail_spec_pack(&spec, &spec_again);
    if (command_spec_unpack(data, size, &command, &err) == 0)
        command_spec_pack(&command, &command_again);
    if ((spec_again.data && spec_again.size != size) ||
        (command_again.data && command_again.size != size))
        abort();
    free(spec_again.data);
    free(command_again.data);
    jail_spec_done(&spec);
    command_spec_done(&command);
    return 0;
}
