/* Every sort of type, every misuse, and a panic, against the server in games/host.rs. */
#include "check.h"

#include <math.h>

#include "zoo.h"

#define FAILS(call, result, words) CHECK((call) == (result) && has(zoo_last_error(), words))
#define REFUSED(call, words) FAILS(call, ZOO_BAD_ARGUMENT, words)
#define UPDATE(client) CHECK(zoo_update(client, seconds(), NULL) == ZOO_OK)

static const zoo_build BUILD = {ZOO_ABI_VERSION, ZOO_NAME, ZOO_SCHEMA_HASH,
                                {sizeof(zoo_entity), sizeof(zoo_input), sizeof(zoo_message), sizeof(zoo_notice)}};

static zoo_status status_of(zoo_client *client) {
    zoo_status status = ZOO_STATUS_CLOSED;
    CHECK(zoo_get_status(client, &status, NULL) == ZOO_OK);
    return status;
}

static zoo_client *join(const char *path) {
    const token_file ticket = read_token(path);
    zoo_client *client = NULL;
    CHECK(zoo_connect(ticket.bytes, ticket.size, NULL, &client) == ZOO_OK);
    UNTIL(status_of(client) == ZOO_STATUS_PLAYING, UPDATE(client))
    return client;
}

static zoo_notice next_notice(zoo_client *client, zoo_notice_tag tag) {
    zoo_notice notice;
    UNTIL(zoo_poll_notice(client, &notice) == ZOO_OK && notice.tag == tag, UPDATE(client))
    return notice;
}

static zoo_message bundle(void) {
    static char tags[2][5] = {"four", "\xc3\xa9"};
    static const char *const notes[2] = {"a note", NULL};
    const zoo_Bundle contents = {
        .bytes = {-128, 127},
        .wide = INT64_MIN + 1,
        .group = UINT32_MAX,
        .yaw = -1.5707963267948966,
        .place = {-10, 0.3, 9.75},
        .grid = {{1, 2, 3}, {4, 5, 65535}},
        .feeds = {3, {{true, {zoo_Feed_RawMeat, {.raw_meat = {-5, UINT64_MAX}}}},
                      {.present = false},
                      {true, {zoo_Feed_Default, {.default_ = {"oat"}}}}}},
        .tags = {tags, 2},
        .notes = {notes, 2},
        .last = true};
    const zoo_message message = {zoo_Message_Bundle, {.bundle = contents}};
    return message;
}

static void a_bundle_reaches_rust_and_comes_back(zoo_client *client) {
    const zoo_message sent = bundle();
    CHECK(zoo_send(client, &sent, ZOO_RELIABLE) == ZOO_OK);
    const zoo_message echo = next_notice(client, zoo_notice_Message).as.message;
    const zoo_Bundle *back = &echo.as.bundle;
    CHECK(echo.tag == zoo_Message_Bundle && back->bytes[0] == -128 && back->wide == INT64_MIN + 1);
    CHECK(back->group == UINT32_MAX && fabs(back->yaw - 4.71238898) < 1e-6 && back->grid[1][2] == 65535);
    CHECK(back->place.x == -10 && back->place.y == 0.25 && back->place.z == 9.75 && back->last);
    CHECK(back->feeds.count == 3 && back->feeds.items[0].value.as.raw_meat._1 == UINT64_MAX);
    CHECK(!back->feeds.items[1].present && same(back->feeds.items[2].value.as.default_.type, "oat"));
    CHECK(back->tags.count == 2 && same(back->tags.items[1], "\xc3\xa9"));
    CHECK(back->notes.count == 2 && same(back->notes.items[0], "a note") && same(back->notes.items[1], ""));

    const zoo_message read = next_notice(client, zoo_notice_Message).as.message;
    CHECK(read.tag == zoo_Message_Read);
    CHECK(has(read.as.read, "bytes: [-128, 127], wide: -9223372036854775807, group: Group(4294967295)"));
    CHECK(has(read.as.read, "grid: [[1, 2, 3], [4, 5, 65535]], none: [], feeds: [Some(RawMeat(-5, "
                            "18446744073709551615)), None, Some(Default { type: \"oat\" })], "
                            "tags: [\"four\", \"\xc3\xa9\"], notes: [\"a note\", \"\"], last: true"));
}

static void events_have_a_tick_that_the_view_reaches(zoo_client *client) {
    const zoo_notice notice = next_notice(client, zoo_notice_Event);
    zoo_world world;
    CHECK(same(notice.as.event.what, "roar") && notice.as.event.tick > 0 && notice.as.event.tick % 10 == 0);
    UNTIL(zoo_get_world(client, &world) == ZOO_OK && world.view_tick >= (double)notice.as.event.tick, UPDATE(client))
    CHECK(same(world.workload, "default") && world.tick_hz == 60 && world.side == 1000 && world.view_radius == 50);
}

static void each_tick_that_takes_the_input_moves_the_avatar(zoo_client *client) {
    const zoo_input input = {1.875, false};
    uint32_t taken = 0;
    zoo_entity me;
    CHECK(zoo_set_input(client, &input) == ZOO_OK);
    UNTIL(taken > 0, CHECK(zoo_update(client, seconds(), &taken) == ZOO_OK))
    CHECK(zoo_get_predicted(client, &me) == ZOO_OK && me.state.position.x == 10 + taken / 32.0);
    CHECK(zoo_get_avatar(client, &me) == ZOO_OK && me.state.position.y == 20 && me.state.class_ == 7);
}

static void values_out_of_range_are_named(zoo_client *client) {
    static char huge[2000];
    zoo_input input = {2.5, false};
    REFUSED(zoo_set_input(client, &input), "zoo_set_input: `input.speed` is 2.5, not from -2 to 2");
    input.speed = NAN;
    REFUSED(zoo_set_input(client, &input), "`input.speed` is NaN");

    zoo_message message;
#define SPOILT(change, words) \
    message = bundle(); \
    change; \
    REFUSED(zoo_send(client, &message, ZOO_RELIABLE), words)
    zoo_Bundle *contents = &message.as.bundle;
    SPOILT(message.tag = (zoo_Message_tag)4, "`message.tag` is 4, not from 0 to 3");
    SPOILT(contents->place.z = 10.1, "`message.as.bundle.place.z` is 10.1, not from -10 to 10");
    SPOILT(contents->feeds.count = 4, "`message.as.bundle.feeds.count` is 4, not from 0 to 3");
    SPOILT(contents->feeds.items[0].value.tag = zoo_Feed_Hay, "feeds.items[0].value.as.hay` is 251, not from 1 to 9");
    SPOILT(memcpy(contents->feeds.items[2].value.as.default_.type, "oats", 4), "type` has no terminating zero");
    SPOILT(contents->feeds.items[2].value.as.default_.type[1] = '\xff', "type` is not UTF-8 at byte 1");
    SPOILT(contents->notes.items = NULL, "`message.as.bundle.notes.items` is null");
    SPOILT(contents->tags.count = SIZE_MAX, "`message.as.bundle.tags.count` is");
    SPOILT(memset(&contents->last, 2, 1), "`message.as.bundle.last` is 2, not from 0 to 1");

    message.tag = zoo_Message_Read;
    message.as.read = memset(huge, 'x', sizeof huge - 1);
    REFUSED(zoo_send(client, &message, (zoo_delivery)2), "2 is not a delivery");
    FAILS(zoo_send(client, &message, ZOO_UNRELIABLE), ZOO_TOO_LARGE, "over the size limit");
    REFUSED(zoo_set_rates(client, 0, 0, 30), "`update_hz` is 0, not from 1 to 65535");
    const zoo_interest interest = {.shape = ZOO_SHAPE_SPHERE, .radius = -1};
    REFUSED(zoo_set_interest(client, &interest), "`radius` is -1, not from 0 to 32000");
    REFUSED(zoo_update(client, INFINITY, NULL), "`now` is inf");
    REFUSED(zoo_update(client, 1e300, NULL), "`now` is 1e300");
    zoo_datagram datagram;
    REFUSED(zoo_transmit(client, &datagram), "the client has a socket");
}

static void null_pointers_are_named(zoo_client *client) {
    const zoo_address address = {4, 1, {127, 0, 0, 1}};
    const zoo_entity *entities = NULL;
    size_t count = 1;
    REFUSED(zoo_default_config(NULL), "`config` is null");
    REFUSED(zoo_connect("", 0, NULL, NULL), "`client` is null");
    REFUSED(zoo_update(NULL, 0, NULL), "`client` is null");
    REFUSED(zoo_keep_alive(NULL, 0), "`client` is null");
    REFUSED(zoo_disconnect(NULL), "`client` is null");
    REFUSED(zoo_set_input(client, NULL), "`input` is null");
    REFUSED(zoo_receive(client, 0, NULL, "", 0), "`from` is null");
    REFUSED(zoo_receive(client, 0, &address, NULL, 0), "`bytes` is null");
    REFUSED(zoo_transmit(client, NULL), "`datagram` is null");
    REFUSED(zoo_get_status(client, NULL, NULL), "`status` is null");
    REFUSED(zoo_get_avatar(client, NULL), "`avatar` is null");
    REFUSED(zoo_get_predicted(client, NULL), "`avatar` is null");
    REFUSED(zoo_get_entities(client, &entities, NULL), "`count` is null");
    REFUSED(zoo_get_entities(client, NULL, &count), "`entities` is null");
    REFUSED(zoo_poll_notice(client, NULL), "`notice` is null");
    REFUSED(zoo_send(client, NULL, ZOO_RELIABLE), "`message` is null");
    REFUSED(zoo_set_interest(client, NULL), "`interest` is null");
    REFUSED(zoo_get_world(client, NULL), "`world` is null");
    REFUSED(zoo_get_stats(client, NULL), "`stats` is null");
    CHECK(count == 0 && zoo_destroy(NULL) == ZOO_OK);
}

static void bad_tokens_configs_and_headers_are_refused(void) {
    const token_file ticket = read_token("zoo-2.token");
    zoo_client *client = NULL;
    zoo_config config;
    REFUSED(zoo_connect(NULL, 0, NULL, &client), "`token` is null");
    FAILS(zoo_connect(ticket.bytes, 2047, NULL, &client), ZOO_BAD_TOKEN, "has 2047 bytes");
    FAILS(zoo_connect("<html>", 6, NULL, &client), ZOO_BAD_TOKEN, "as bytes or in base64");
    CHECK(zoo_default_config(&config) == ZOO_OK && config.interpolation_ms == 100);
    config.predict = 2;
    REFUSED(zoo_connect(ticket.bytes, ticket.size, &config, &client), "`predict` is 2, not from 0 to 1");

    zoo_build build;
#define STALE(change, words) \
    build = BUILD; \
    change; \
    FAILS(zoo_connect_sized(&build, ticket.bytes, ticket.size, NULL, 0, &client), ZOO_WRONG_HEADER, words)
    STALE(build.abi_version = 2, "the header is of interface 2, and the library of 1");
    STALE(build.schema_hash = 0xabc, "with schema 0000000000000abc, and the library of \"zoo");
    STALE(build.name = "market", "the header is of \"market\"");
    STALE(build.sizes[1] = 9, "`input` has 9 bytes in the program and 16 in the library");
    CHECK(client == NULL);
}

static void older_and_newer_programs_get_the_fields_that_they_know(void) {
    const token_file ticket = read_token("zoo-2.token");
    zoo_client *client = NULL;
    struct { zoo_config known; uint32_t later; } config = {.later = 9};
    struct { zoo_stats known; uint64_t later; } stats = {.known.loss_in = 9, .later = 9};
    CHECK(zoo_default_config_sized(&config.known, sizeof config) == ZOO_OK && config.later == 0);
    config.later = 1;
    REFUSED(zoo_connect_sized(&BUILD, ticket.bytes, ticket.size, &config.known, sizeof config, &client), "too old");
    config.known.predict = 2;
    CHECK(zoo_connect_sized(&BUILD, ticket.bytes, ticket.size, &config.known, offsetof(zoo_config, predict),
                            &client) == ZOO_OK);
    CHECK(zoo_get_stats_sized(client, &stats.known, offsetof(zoo_stats, loss_in)) == ZOO_OK);
    CHECK(stats.known.loss_in == 9);
    CHECK(zoo_get_stats_sized(client, &stats.known, sizeof stats) == ZOO_OK && stats.later == 0);
    REFUSED(zoo_get_stats_sized(client, &stats.known, 3), "`stats` cannot have 3 bytes");

    const zoo_message message = bundle();
    zoo_entity me;
    zoo_world world;
    CHECK(zoo_get_avatar(client, &me) == ZOO_NOTHING && zoo_get_world(client, &world) == ZOO_NOTHING);
    FAILS(zoo_send(client, &message, ZOO_RELIABLE), ZOO_NOT_PLAYING, "still connecting");
    zoo_destroy(client);
}

static size_t visible(zoo_client *client) {
    const zoo_entity *entities = NULL;
    size_t count = 0;
    CHECK(zoo_get_entities(client, &entities, &count) == ZOO_OK);
    return count;
}

static void a_panic_ends_one_client_which_still_leaves(zoo_client *observer) {
    zoo_client *client = join("zoo-1.token");
    UNTIL(visible(observer) == 1, UPDATE(observer); UPDATE(client))
    const zoo_input input = {0, true};
    zoo_status status;
    const char *text = NULL;
    CHECK(zoo_set_input(client, &input) == ZOO_OK);
    UNTIL(zoo_update(client, seconds(), NULL) == ZOO_PANICKED, (void)0)
    CHECK(same(zoo_last_error(), "zoo_update: the client panicked: the lion is out"));
    FAILS(zoo_set_input(client, &input), ZOO_PANICKED, "the lion is out");
    CHECK(zoo_get_status(client, &status, &text) == ZOO_OK && status == ZOO_STATUS_PANICKED && has(text, "lion"));
    CHECK(zoo_destroy(client) == ZOO_OK);
    UNTIL(visible(observer) == 0, UPDATE(observer))
}

/* The two tokens have a timeout of 3 s. */
static void a_long_load_drops_only_the_client_that_is_not_kept_alive(void) {
    zoo_client *kept = join("zoo-10.token");
    CHECK(zoo_keep_alive(kept, seconds()) == ZOO_OK);
    zoo_client *blocked = join("zoo-11.token");
    const double load_ends = seconds() + 4;
    UNTIL(seconds() >= load_ends, (void)0)
    UPDATE(blocked);
    CHECK(status_of(blocked) == ZOO_STATUS_CLIENT_SILENT);
    zoo_stats before, after;
    CHECK(zoo_get_stats(kept, &before) == ZOO_OK);
    UNTIL(zoo_get_stats(kept, &after) == ZOO_OK && after.snapshots > before.snapshots + 3, UPDATE(kept))
    CHECK(status_of(kept) == ZOO_STATUS_PLAYING && zoo_keep_alive(kept, seconds()) == ZOO_OK);
    CHECK(zoo_destroy(kept) == ZOO_OK && zoo_destroy(blocked) == ZOO_OK);
}

int main(void) {
    zoo_client *client = join("zoo-0.token");
    values_out_of_range_are_named(client);
    null_pointers_are_named(client);
    a_bundle_reaches_rust_and_comes_back(client);
    events_have_a_tick_that_the_view_reaches(client);
    each_tick_that_takes_the_input_moves_the_avatar(client);
    a_panic_ends_one_client_which_still_leaves(client);
    bad_tokens_configs_and_headers_are_refused();
    older_and_newer_programs_get_the_fields_that_they_know();
    a_long_load_drops_only_the_client_that_is_not_kept_alive();
    zoo_destroy(client);
    return 0;
}
