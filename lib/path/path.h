/* Paths by their text alone; nothing is opened. The caller frees every result. */
#pragma once

char *path_join(const char *folder, const char *name);
char *path_parent(const char *path);

/* Absolute and without "." or "..". */
char *path_resolve(const char *folder, const char *path);
