/* All that hints say, and the phrases and forbidden calls that they rest on. */
#pragma once

#include "lib/base/util.h"

enum hint {
    HINT_NONE,
    HINT_PROTECTED,
    HINT_GUARDED,
    HINT_PINNED,
    HINT_SUBMODULE,
    HINT_FIRM,
    HINT_HIDDEN,
    HINT_READ_ONLY_WORKSPACE,
    HINT_READ_ONLY_GRANT,
    HINT_SYSTEM_FOLDER,
    HINT_NOT_GRANTED,
    HINT_MAKE_FIRST,
    HINT_MAYBE_FOLDER,
    HINT_NOT_TO_WRITE,
    HINT_READ_ONLY,
    HINT_MAYBE_OUTSIDE,
    HINT_OUTSIDE,
    HINT_SECRET,
    HINT_TOO_WIDE,
    HINT_OTHER_HOME,
    HINT_INTERPRETER_OUTSIDE,
    HINT_MOVED,
    HINT_IMAGE_READ_ONLY,
    HINT_NOT_IN_IMAGE,
    HINT_NO_NETWORK,
    HINT_PAST_PROXY,
    HINT_SSH,
    HINT_REFUSED_HOST,
    HINT_REFUSED_REQUEST,
    HINT_AMBIGUOUS_REQUEST,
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
    HINT_GIT_ELSEWHERE,
    HINT_GIT_CEILING,
    HINT_GIT_MOVED,
    HINT_GIT_STAGED,
    HINT_ROOTLESS_STAGE,
    HINT_COUNT,
};

/* What a line of output reports. */
enum clue {
    CLUE_READ_ONLY,
    CLUE_BUSY,
    CLUE_DENIED,
    CLUE_MISSING,
    CLUE_NOT_FOUND, /* the same, of a name that need not be a path from the current folder */
    CLUE_NO_PROGRAM,
    CLUE_NO_NETWORK,
    CLUE_NO_CONNECTION, /* which says nothing unless the line names a host outside the jail */
    CLUE_NOT_PERMITTED,
    CLUE_BAD_CALL,
    CLUE_NO_COPY_UP,
    CLUE_NO_REPOSITORY,
    CLUE_SUBMODULE_STAYS,
};

/* What a command wanted of a path outside the view. */
enum need {
    NEED_READ,
    NEED_WRITE,
    NEED_FOLDER, /* to write it, and the jail lacks even its folder */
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

/* Of a sentence that a look at the host's files would confirm, refute or improve: the path that it
 * is about, which the caller frees. NULL for any other, and if the path was cut or escaped. */
char *hint_read_guess(const char *sentence, enum need *ret_need);
