/* The files that "trustedCertificates" names. */
#pragma once

#include "daemon/server/config/settings.h"

/* Keeps their certificates and nothing else of them, and adds their paths to `files`. */
int certificates_load(struct settings *settings, struct strv *files, struct error *err);
