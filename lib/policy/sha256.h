/* SHA-256 (FIPS 180-4), so that naming a policy needs no cryptographic library. libc only. */
#pragma once

#include "lib/base/util.h"

#define SHA256_HEX_SIZE 65

void sha256_hex(const void *data, size_t size, char ret_hex[SHA256_HEX_SIZE]);
