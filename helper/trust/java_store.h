/* Java reads no PEM: its authorities come in a key store. */
#pragma once

#include "lib/base/pack.h"

/* Writes the certificates of `pem` as a JKS store, for use without a password. */
void java_store_make(const char *pem, struct pack *store);
