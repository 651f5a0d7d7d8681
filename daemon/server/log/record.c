/* A record is a JSON object whose first keys come in a fixed order. Recovery and searches read only
 * that head, and so pass over a full log without building a JSON value for each line. */
#include "daemon/server/log/record.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const char *const type_names[] = {
    [RECORD_BEGIN] = "begin",
    [RECORD_VOID] = "void",
    [RECORD_END] = "end",
    [RECORD_ID] = "id",
};

bool record_id_valid(const char *id)
{
    size_t length = 0;

    while (id[length] > ' ' && id[length] <= '~')
        length++;
    return length > 0 && length <= RECORD_ID_MAX && id[length] == '\0';
}

bool record_uses_id(const struct record *record)
{
    return record->chosen && (record->type == RECORD_END || record->type == RECORD_ID);
}

void record_print(const struct record *record, FILE *stream)
{
    fprintf(stream,
            "{\"v\":%d,\"type\":\"%s\",\"at\":%" PRIu64 ",\"call\":%" PRIu64
            ",\"uid\":%u,\"chosen\":%s,\"id\":\"",
            RECORD_VERSION, type_names[record->type], record->at_usec, record->call, record->uid,
            record->chosen ? "true" : "false");
    for (const char *c = record->id; *c; c++) {
        if (*c == '"' || *c == '\\')
            fputc('\\', stream);
        fputc(*c, stream);
    }
    fputc('"', stream);
    if (record->receipt) {
        fputs(",\"receipt\":", stream);
        fwrite(record->receipt, 1, record->receipt_size, stream);
    }
    fputs("}\n", stream);
}

/* Each take_ function moves *at past what it recognises. */
static bool take_text(const char **at, const char *text)
{
    if (!str_starts(*at, text))
        return false;
    *at += strlen(text);
    return true;
}

static bool take_number(const char **at, const char *key, uint64_t most, uint64_t *ret_number)
{
    char *end = NULL;

    if (!take_text(at, key) || **at < '0' || **at > '9')
        return false;
    *ret_number = strtoull(*at, &end, 10);
    *at = end;
    return *ret_number <= most;
}

static bool take_type(const char **at, struct record *record)
{
    if (!take_text(at, ",\"type\":\""))
        return false;
    for (size_t i = 0; i < ARRAY_LEN(type_names); i++)
        if (take_text(at, type_names[i])) {
            record->type = (enum record_type)i;
            return take_text(at, "\"");
        }
    return false;
}

static bool take_id(const char **at, struct record *record)
{
    record->chosen = take_text(at, ",\"chosen\":true");
    if ((!record->chosen && !take_text(at, ",\"chosen\":false")) || !take_text(at, ",\"id\":\""))
        return false;
    for (size_t i = 0; i < RECORD_ID_MAX && **at && **at != '"'; i++) {
        if (str_starts(*at, "\\\"") || str_starts(*at, "\\\\"))
            (*at)++;
        record->id[i] = *(*at)++;
    }
    return take_text(at, "\"") && record_id_valid(record->id);
}

bool record_is_torn(const char *line, size_t size)
{
    size_t mark = strlen(RECORD_TORN_MARK);

    return line[size - 1] != '\n' ||
           (size >= mark && str_equal(line + size - mark, RECORD_TORN_MARK));
}

int record_parse(const char *line, size_t size, struct record *ret_record)
{
    struct record record = { 0 };
    const char *at = line;
    uint64_t version = 0;
    uint64_t uid = 0;

    if (size < 2 || strlen(line) != size || !str_equal(line + size - 2, "}\n") ||
        !take_number(&at, "{\"v\":", INT32_MAX, &version))
        return -EBADMSG;
    if (version > RECORD_VERSION)
        return -EPROTONOSUPPORT;
    if (strstr(at, "{\"v\":1,")) /* two records that have lost the newline between them */
        return -EBADMSG;
    if (!take_type(&at, &record) || !take_number(&at, ",\"at\":", INT64_MAX / 2, &record.at_usec) ||
        !take_number(&at, ",\"call\":", INT64_MAX, &record.call) ||
        !take_number(&at, ",\"uid\":", UINT32_MAX, &uid) || !take_id(&at, &record))
        return -EBADMSG;
    record.uid = (uid_t)uid;

    if (record.type == RECORD_BEGIN || record.type == RECORD_END) {
        if (!take_text(&at, ",\"receipt\":"))
            return -EBADMSG;
        record.receipt = at;
        record.receipt_size = (size_t)(line + size - 2 - at);
    }
    *ret_record = record;
    return 0;
}

json_t *record_receipt(const struct record *record)
{
    json_t *receipt = json_loadb(record->receipt, record->receipt_size, JSON_ALLOW_NUL, NULL);

    if (json_is_object(receipt))
        return receipt;
    json_decref(receipt);
    return NULL;
}
