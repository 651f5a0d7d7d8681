/* All that hints say, and the phrases and forbidden calls that they rest on. */
#pragma once

#include "lib/base/util.h"

enum hint {
    HINT_NONE,
    HINT_PROTECTED,
    HINT_PINNED,
    HINT_FIRM,
    HINT_HIDDEN,
    HINT_READ_ONLY_WORKSPACE,
    HINT_READ_ONLY_GRANT,
    HINT_SYSTEM_FOLDER,
    HINT_NOT_GRANTED,
    HINT_READ_ONLY,
    HINT_MAYBE_OUTSIDE,
    HINT_OUTSIDE,
    HINT_INTERPRETER_OUTSIDE,
    HINT_MOVED,
    HINT_NO_NETWORK,
    HINT_PAST_PROXY,
    HINT_REFUSED_HOST,
    HINT_PRIVATE_HOST,
    HINT_NAMESPACE,
    HINT_MOUNT,
    HINT_SETUID,
    HINT_RAW_SOCKET,
    HINT_PROFILING,
    HINT_TRACING,
    HINT_ADMINISTRATION,
    HINT_OTHER_CALL,
    HINT_32_BIT,
    HINT_BACKGROUND,
    HINT_GIT_SUBFOLDER,
    HINT_GIT_UNLINKED,
    HINT_GIT_CEILING,
    HINT_GIT_MOVED,
    HINT_GIT_STAGED,
    HINT_COUNT,
};

/* What a line of output reports. */
enum clue {
    CLUE_READ_ONLY,
    CLUE_BUSY,
    CLUE_DENIED,
    CLUE_MISSING,
    CLUE_NO_PROGRAM,
    CLUE_NO_NETWORK,
    CLUE_NO_CONNECTION, /* which says nothing unless the line names a host outside the jail */
    CLUE_NOT_PERMITTED,
    CLUE_BAD_CALL,
    CLUE_NO_REPOSITORY,
};

struct phrase {
    const char *text; /* in lower case; NULL ends the list */
    enum clue clue;
};

extern const struct phrase hint_phrases[];

/* For a forbidden call, and the family if it makes a socket (else ""). HINT_NONE for one that
 * programs try and do without. */
enum hint hint_for_call(const char *name, const char *family);

/* The caller frees both results. The sentence takes its two parts as they are, so whatever a tool
 * or a caller chose goes through hint_word, which makes it one short and printable shell word. */
char *hint_sentence(enum hint hint, const char *first, const char *second, bool in_session);
char *hint_word(const char *text);

/* Whether the sentence is one that a look at the host's files would confirm or refute. */
bool hint_is_guess(const char *sentence);
