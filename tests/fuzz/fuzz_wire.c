/* One Varlink message, through to a checked Run or OpenSession request. */

#include "daemon/server/admission/request.h"
#include "proto/varlink/varlink.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct varlink_call call = { 0 };
    struct request request = { 0 };
    struct error err;
    int r = varlink_parse((const char *)data, size, &call, &err);

    if (r == 0 && str_equal(call.method, VARLINK_INTERFACE ".OpenSession"))
        r = request_decode_session(call.parameters, &request, &err);
    else if (r == 0)
        r = request_decode(call.parameters, true, &request, &err);
    if (r == 0)
        r = request_check_size(&request.argv, &request.env, &err);
    if (r < 0)
        json_decref(varlink_error(&err)); /* aborts if the message cannot be sent as JSON */
    request_done(&request);
    json_decref(call.message);
    return 0;
}
