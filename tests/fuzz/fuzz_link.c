/* Replies from a supervisor, as far as what `tooljail run` prints about them. */
#include "client/base/link.h"
#include "client/base/report.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_report(const json_t *receipt)
{
    AUTO_FREE char *text = NULL;
    size_t size = 0;
    FILE *stream = must(open_memstream(&text, &size));

    report_stats(receipt, stream);
    fclose(stream);
    for (size_t i = 0; i < size; i++)
        if ((unsigned char)text[i] < ' ' && text[i] != '\n')
            abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) < 0)
        abort();
    send(ends[1], data, size, MSG_DONTWAIT);
    close(ends[1]);

    struct link *link = link_new(ends[0]);
    for (json_t *reply = NULL; link_receive(link, true, &reply, &err) >= 0; json_decref(reply))
        check_report(reply);
    link_free(link);
    return 0;
}
