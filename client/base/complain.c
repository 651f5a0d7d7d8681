#include "client/base/complain.h"

#include "lib/text/text.h"

#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

int complain(const char *format, ...)
{
    AUTO_FREE char *text = NULL;
    va_list arguments;

    va_start(arguments, format);
    if (vasprintf(&text, format, arguments) < 0)
        text = NULL;
    va_end(arguments);

    AUTO_FREE char *printable = text_printable(must(text));
    fprintf(stderr, "tooljail: %s\n", printable);
    return EXIT_REFUSED;
}

bool use_colour(FILE *stream)
{
    const char *off = getenv("NO_COLOR");
    const char *terminal = getenv("TERM");

    return !(off && *off) && !(terminal && str_equal(terminal, "dumb")) && isatty(fileno(stream));
}
