/* Whatever has happened to the index, answers equal those of a plain scan. The log has no index
 * until its timers fire, so a fresh one without index files gives the scan's answers. */
#include "daemon/server/log/record.h"
#include "lib/text/timestamp.h"
#include "tests/unit/daemon/server/log/fixture.h"

#define SEEDS 24
#define SEGMENTS 4
#define RECORDS 150 /* in a segment: some three spans */
#define IDS 60
#define STEP_USEC (600 * USEC_PER_SEC)

static uint64_t first_usec;

static char *file_path(const char *kind, size_t number)
{
    AUTO_FREE char *pattern = must_printf("%s/%s/*.*", folder, kind);
    glob_t found;

    assert_int_equal(glob(pattern, 0, NULL, &found), 0);
    char *path = must_strdup(found.gl_pathv[number % found.gl_pathc]);
    globfree(&found);
    return path;
}

static off_t file_size(const char *path)
{
    struct stat status;

    assert_int_equal(stat(path, &status), 0);
    return status.st_size;
}

/* Begins, carries, voids, ends or forgets one call. */
static void write_step(FILE *file, struct record *calls, uint64_t position, int step,
                       unsigned *seed)
{
    int n = rand_r(seed) % (rand_r(seed) % 2 ? 6 : IDS);
    int dice = rand_r(seed) % 100;
    struct record *call = &calls[n];

    if (!call->id[0] || call->type != RECORD_BEGIN || dice == 0)
        *call = (struct record){ .call = position, .uid = UID + n % 2, .chosen = n % 3 == 0 };
    else if (dice > 15)
        call->type = dice < 25 ? RECORD_VOID : RECORD_END;
    snprintf(call->id, sizeof(call->id), "%d", n);
    call->at_usec = first_usec + (uint64_t)step * STEP_USEC;
    if (rand_r(seed) % 300 == 0)
        call->at_usec -= 100 * STEP_USEC;
    AUTO_FREE char *receipt = must_printf(
        "{\"id\":\"%d\",\"tenant\":\"t%d\",\"outcome\":\"o%d\",\"usage\":{\"cpuUsec\":%d,"
        "\"memoryPeakBytes\":%d},\"hosts\":[{\"sentBytes\":%d}]%1000s}",
        n, n % 3, dice % 3, step, dice, n, "");
    call->receipt = call->type == RECORD_VOID ? NULL : receipt;
    call->receipt_size = strlen(receipt);
    record_print(call, file);
}

static void write_log(unsigned seed)
{
    struct record calls[IDS] = { 0 };
    uint64_t start = seed % 2;

    nftw(folder, remove_one, 4, FTW_DEPTH | FTW_PHYS);
    close(open_folder(LOG_RECEIPTS, &err));
    for (int i = 0; i < SEGMENTS; i++) {
        AUTO_FREE char *path =
            must_printf("%s/receipts/00000001-%016jx.jsonl", folder, (uintmax_t)start);
        AUTO_FCLOSE FILE *file = must(fopen(path, "w"));
        for (int n = 0; n < RECORDS; n++) {
            write_step(file, calls, start + (uint64_t)ftell(file), i * RECORDS + n, &seed);
            if (rand_r(&seed) % 500 == 0)
                fputs(rand_r(&seed) % 2 ? "{\"v\":1" RECORD_TORN_MARK : "\"id\":\"3\"\n", file);
        }
        start += (uint64_t)ftell(file);
    }
}

/* Leaves one of a folder's first three files alone, or removes, cuts, extends or overwrites it. */
static void spoil(const char *kind, unsigned seed)
{
    static const char bytes[] = "0123456789\n";
    AUTO_FREE char *path = file_path(kind, (size_t)rand_r(&seed) % (SEGMENTS - 1));
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
    off_t size = file_size(path);
    int how = rand_r(&seed) % 6;

    if (how == 0)
        unlink(path);
    if (how == 1)
        assert_int_equal(ftruncate(fd, rand_r(&seed) % size), 0);
    if (how == 2)
        put(path, O_APPEND, "more\n", 5);
    for (int i = 0; how == 3 && i < 40; i++) {
        const char *byte = &bytes[rand_r(&seed) % (int)sizeof(bytes)];
        assert_int_equal(pwrite(fd, byte, 1, rand_r(&seed) % size), 1);
    }
    if (how == 3) /* the clock of file times may not have moved yet */
        futimens(fd, (struct timespec[]){ { 0 }, { 0 } });
}

static int note_timer(UNUSED const struct event_base *unused, const struct event *event, void *data)
{
    const struct event **timers = data;

    timers[timers[0] != NULL] = event;
    return 0;
}

static void catch_up(void)
{
    for (int i = 0; i < 2 * SEGMENTS; i++) {
        const struct event *timers[2] = { 0 }; /* for syncing and for indexing */
        event_base_foreach_event(base, note_timer, timers);
        for (size_t n = 0; n < ARRAY_LEN(timers) && timers[n]; n++)
            event_active((struct event *)timers[n], EV_TIMEOUT, 0);
        settle();
    }
}

static void note(json_t *all, typeof(receipt_log_read) method, uid_t uid, json_t *parameters)
{
    json_t *reply = ask(method, uid, parameters);

    json_array_append_new(all, reply ? reply : json_string(err.message));
}

static json_t *answers(unsigned seed)
{
    json_t *all = json_array();

    note(all, receipt_log_usage, 0, NULL);
    note(all, receipt_log_usage, UID, json_pack("{s:s}", "tenant", "t1"));
    for (int n = 0; n <= IDS; n++) {
        AUTO_FREE char *id = must_printf("%d", n);
        uid_t uid = UID + n % 2;
        json_array_append_new(all, json_integer(receipt_log_check_id(the_log, uid, id, &err)));
        note(all, receipt_log_get, uid, json_pack("{s:s}", "id", id));
    }
    for (int i = 0; i < 3; i++) {
        uint64_t step = (uint64_t)rand_r(&seed) % (SEGMENTS * RECORDS);
        struct timestamp_text since = timestamp_format(first_usec + step * STEP_USEC);
        json_auto_t *parameters = json_pack("{s:s}", "since", since.text);
        note(all, receipt_log_usage, i ? UID : 0, json_incref(parameters));
        json_object_set_new(parameters, "limit", json_integer(20));
        note(all, receipt_log_read, i ? UID : 0, json_incref(parameters));
        json_t *page = json_array_get(all, json_array_size(all) - 1);
        json_object_set(parameters, "cursor", json_object_get(page, "cursor"));
        json_object_del(parameters, "limit");
        note(all, receipt_log_read, i ? UID : 0, json_incref(parameters));
    }
    return all;
}

static void assert_answers(const json_t *expected, unsigned seed)
{
    json_auto_t *found = answers(seed);

    for (size_t i = 0; i < json_array_size(expected); i++) {
        AUTO_FREE char *a = json_dumps(json_array_get(expected, i), JSON_ENCODE_ANY);
        AUTO_FREE char *b = json_dumps(json_array_get(found, i), JSON_ENCODE_ANY);
        if (!str_equal(a, b))
            fail_msg("seed %u, answer %zu: %.400s\nis not %.400s", seed, i, b, a);
    }
}

/* No id leaves the window while a test runs: its edge lies far from every record. */
static void choose_times(unsigned seed)
{
    config.log_bytes = 64 * MIB;
    config.id_window_usec = (int64_t)((seed % 3 + 1) * RECORDS * STEP_USEC + STEP_USEC / 2);
    first_usec = realtime_usec() - (SEGMENTS * RECORDS + 1) * STEP_USEC;
}

/* Leaves the log as it was written, with an index file for each complete segment. */
static void write_indexed_log(unsigned seed)
{
    write_log(seed);
    AUTO_FREE char *last = file_path("receipts", SEGMENTS - 1);
    off_t size = file_size(last);
    log_open();
    catch_up();
    log_close();
    assert_int_equal(truncate(last, size), 0);
    AUTO_FREE char *first_index = file_path("index", 0);
    AUTO_FREE char *wrapped = file_path("index", SEGMENTS - 1);
    assert_string_equal(first_index, wrapped);
}

static void test_start_with_spoilt_files(UNUSED void **state)
{
    for (unsigned seed = 1; seed <= SEEDS; seed++) {
        choose_times(seed);
        write_log(seed);
        spoil("receipts", seed);
        log_open();
        json_auto_t *expected = answers(seed);
        log_close();

        write_indexed_log(seed);
        spoil("receipts", seed);
        spoil("index", seed + SEEDS);
        log_open();
        assert_answers(expected, seed);
        catch_up();
        assert_answers(expected, seed);
        log_close();
    }
}

static void test_segment_spoilt_while_running(UNUSED void **state)
{
    for (unsigned seed = 1; seed <= SEEDS / 2; seed++) {
        json_auto_t *expected = NULL;

        choose_times(seed);
        for (int indexed = 0; indexed < 2; indexed++) {
            write_log(seed);
            log_open();
            for (int i = 0; i < 2; i++) {
                if (indexed)
                    catch_up();
                run_calls(3);
            }
            spoil("receipts", seed);
            if (indexed)
                assert_answers(expected, seed);
            else
                expected = answers(seed);
            log_close();
        }
    }
}

/* Blanks the complete segments behind the index's back, so that any scan of them would show. */
static void test_start_and_totals_read_no_indexed_segment(UNUSED void **state)
{
    config.log_bytes = MIB;
    log_open();
    run_calls(700);
    catch_up();
    json_auto_t *before = ask(receipt_log_usage, UID, NULL);
    log_close();
    for (size_t i = 0; i < 2; i++) {
        AUTO_FREE char *path = file_path("receipts", i);
        struct stat status;
        assert_int_equal(stat(path, &status), 0);
        AUTO_FREE char *zeros = must_calloc(1, (size_t)status.st_size);
        put(path, 0, zeros, (size_t)status.st_size);
        utimensat(AT_FDCWD, path, (struct timespec[]){ status.st_atim, status.st_mtim }, 0);
    }
    log_open();
    json_auto_t *after = ask(receipt_log_usage, UID, NULL);
    assert_true(json_equal(before, after));
}

static void test_open_segment_edited_between_two_calls(UNUSED void **state)
{
    char path[PATH_MAX], whole[2048];

    log_open();
    end(begin("a", false), "a");
    catch_up();
    segment_files(path);
    size_t size = (size_t)file_read(AT_FDCWD, path, whole, sizeof(whole));
    *(char *)must(strstr(whole, "exited")) = 'E';
    put(path, 0, whole, size);
    utimensat(AT_FDCWD, path, (struct timespec[]){ { 0 }, { 0 } }, 0);
    run_calls(1);
    json_auto_t *reply = ask(receipt_log_usage, UID, NULL);
    AUTO_FREE char *text = json_dumps(reply, JSON_COMPACT);
    assert_non_null(strstr(text, "{\"Exited\":1,\"exited\":1}"));
}

static void test_indexes_go_with_their_segments(UNUSED void **state)
{
    AUTO_FREE char *pattern = must_printf("%s/index/*.index", folder);
    glob_t found;

    log_open();
    for (int i = 0; i < 40; i++) {
        run_calls(20);
        catch_up();
    }
    assert_int_equal(glob(pattern, 0, NULL, &found), 0);
    assert_in_range(found.gl_pathc, 10, 15);
    globfree(&found);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_start_with_spoilt_files),
        TEST(test_segment_spoilt_while_running),
        TEST(test_start_and_totals_read_no_indexed_segment),
        TEST(test_open_segment_edited_between_two_calls),
        TEST(test_indexes_go_with_their_segments),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
