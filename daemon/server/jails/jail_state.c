#include "daemon/server/jails/jail_state.h"

static const struct move {
    enum jail_state from;
    enum message_type type;
    enum jail_state to;
    size_t body_size;
    size_t fd_count;
} moves[] = {
    { JAIL_PREPARED, MESSAGE_FAILED, JAIL_OVER, .body_size = sizeof(struct failure) },
    { JAIL_BUILDING, MESSAGE_PROXY, JAIL_BUILDING, .fd_count = 1 },
    { JAIL_BUILDING, MESSAGE_CONFINED, JAIL_CONFINED, sizeof(struct confinement), .fd_count = 4 },
    { JAIL_BUILDING, MESSAGE_FAILED, JAIL_OVER, .body_size = sizeof(struct failure) },
    { JAIL_CONFINED, MESSAGE_TERMINAL, JAIL_CONFINED, .fd_count = 2 },
    { JAIL_CONFINED, MESSAGE_EXECUTING, .to = JAIL_EXECUTING },
    { JAIL_CONFINED, MESSAGE_FAILED, JAIL_OVER, .body_size = sizeof(struct failure) },
    { JAIL_EXECUTING, MESSAGE_STARTED, .to = JAIL_RUNNING },
    { JAIL_EXECUTING, MESSAGE_FAILED, JAIL_OVER, .body_size = sizeof(struct failure) },
    { JAIL_RUNNING, MESSAGE_ENDED, JAIL_OVER, .body_size = sizeof(struct exit_report) },
    { JAIL_RUNNING, MESSAGE_ENDED, JAIL_OVER, sizeof(struct exit_report), .fd_count = 1 },
    { JAIL_RUNNING, MESSAGE_ENDED, JAIL_OVER, sizeof(struct exit_report), .fd_count = 2 },
    { JAIL_CONFINED, MESSAGE_OPENED, .to = JAIL_OPEN },
    { JAIL_OPEN, MESSAGE_ENDED, JAIL_OVER, .body_size = sizeof(struct exit_report) },
    { JAIL_BUILDING, MESSAGE_WAITING, .to = JAIL_BUILDING },
    { JAIL_BUILDING, MESSAGE_WAITED, .to = JAIL_BUILDING },
    { JAIL_CHORE, MESSAGE_WAITING, .to = JAIL_CHORE },
    { JAIL_CHORE, MESSAGE_WAITED, .to = JAIL_CHORE },
    { JAIL_CHORE, MESSAGE_STARTED, .to = JAIL_CHORE },
    { JAIL_CHORE, MESSAGE_FAILED, JAIL_OVER, .body_size = sizeof(struct failure) },
    { JAIL_CHORE, MESSAGE_ENDED, JAIL_OVER, .body_size = sizeof(struct exit_report) },
};

/* Only exec can fail after MESSAGE_EXECUTING, and it cannot fail before. */
static bool failure_fits(enum jail_state state, const struct message *message)
{
    struct failure failure;

    return message_read(message, &failure, sizeof(failure)) && failure.kind <= FAILURE_EXEC &&
           (failure.kind == FAILURE_EXEC) == (state == JAIL_EXECUTING);
}

bool jail_state_accept(enum jail_state *state, const struct message *message)
{
    if (message->type == MESSAGE_FAILED && !failure_fits(*state, message))
        return false;
    for (const struct move *move = moves; move < moves + ARRAY_LEN(moves); move++) {
        if (move->from == *state && move->type == message->type &&
            move->body_size == message->size && message_has_fds(message, move->fd_count)) {
            *state = move->to;
            return true;
        }
    }
    return false;
}
