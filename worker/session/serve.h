/* Pid 1 of a session. Like all in this folder, it runs only after privilege is dropped. */
#pragma once

#include "worker/base/jail.h"

/* Opens the session and serves it to its end. Fails only if it has not opened. */
step_fn serve_session;
