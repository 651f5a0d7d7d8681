/* Finds the certificates in PEM text, without reading what they say. */
#pragma once

#include "lib/base/strv.h"

#define PEM_FILE_MAX (4 * MIB)

/* Opens the file of the authorities that this system trusts; or a negative errno. */
int pem_open_system_bundle(void);

/* The text of a regular file of at most PEM_FILE_MAX bytes, or NULL. The caller frees it. It takes
 * no system call but pread. */
char *pem_read(int fd);

/* Adds each certificate's base64, without its blanks, to `certificates`. Keys and other text are
 * left out. Returns false if one of them is damaged, and left out too. */
bool pem_find_certificates(const char *text, struct strv *certificates);
