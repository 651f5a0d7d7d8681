/* The Varlink methods. */
#pragma once

#include "daemon/server/wire/connection.h"

connection_handler methods_dispatch;

/* Each answers the connection, or returns a failure for the dispatcher to send. */
typedef int method_fn(struct connection *connection, json_t *parameters, struct error *err);

/* method_run.c */
int method_run(struct connection *connection, const struct varlink_call *call,
               struct passed_fds *passed, struct error *err);

/* methods_calls.c */
method_fn method_input, method_resize, method_signal, method_cancel, method_list,
    method_get_receipt, method_read_receipts, method_get_usage, method_get_metrics;
/* methods_explain.c */
method_fn method_get_policies, method_explain;
