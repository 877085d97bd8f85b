/* Plays the zoo through its C library, by the contract at the head of scripts/platforms/lib.sh. */
#include "check.h"

#include <inttypes.h>
#include <math.h>

#include "zoo.h"

#define ROOM_TICK 240

static zoo_result must(zoo_result result) {
    if (result < 0) {
        fprintf(stderr, "%s\n", zoo_last_error());
        exit(1);
    }
    return result;
}

static zoo_result connect_to(const char *token, bool is_room, zoo_client **client) {
    zoo_config config;
    must(zoo_default_config(&config));
    config.audit = 1;
    config.room = is_room;
    return zoo_connect(token, strlen(token), &config, client);
}

/* One frame of a session that must go on. Returns whether the client plays. */
static bool frame(zoo_client *client, double speed) {
    const zoo_input input = {.speed = speed};
    zoo_status status = ZOO_STATUS_CLOSED;
    const char *text = "";
    must(zoo_set_input(client, &input));
    must(zoo_update(client, seconds(), NULL));
    must(zoo_get_status(client, &status, &text));
    if (status > ZOO_STATUS_PLAYING) {
        fprintf(stderr, "the session has ended: %s\n", text);
        exit(1);
    }
    return status == ZOO_STATUS_PLAYING;
}

static zoo_stats stats_of(zoo_client *client) {
    zoo_stats stats = {0};
    must(zoo_get_stats(client, &stats));
    return stats;
}

static unsigned others(zoo_client *client) {
    const zoo_entity *entities = NULL;
    size_t count = 0;
    must(zoo_get_entities(client, &entities, &count));
    return (unsigned)count;
}

static double place(zoo_client *client) {
    zoo_entity me;
    CHECK(zoo_get_avatar(client, &me) == ZOO_OK);
    return me.state.position.x;
}

/* Takes notices up to the next message, and counts the roars among them. Returns whether there was a message. */
static bool poll_message(zoo_client *client, zoo_message *message, unsigned *roars) {
    zoo_notice notice;
    while (must(zoo_poll_notice(client, &notice)) == ZOO_OK) {
        if (notice.tag == zoo_notice_Message) {
            *message = notice.as.message;
            return true;
        }
        *roars += same(notice.as.event.what, "roar") ? 1 : 0;
    }
    return false;
}

static void print_string(const char *text) {
    putchar('"');
    for (; *text; text++) printf(*text == '"' || *text == '\\' ? "\\%c" : "%c", *text);
    putchar('"');
}

static zoo_message bundle(void) {
    static char tags[2][5] = {"a", "\xc3\xa9"};
    static const char *const notes[2] = {"", "<b>\xc3\xbc</b>"};
    const zoo_Bundle contents = {
        .bytes = {-128, 127},
        .wide = -9007199254740993,
        .group = 7,
        .yaw = acos(0),
        .place = {1.25, -2.5, 10},
        .grid = {{1, 2, 3}, {4, 5, 65535}},
        .feeds = {3, {{true, {zoo_Feed_Hay, {.hay = 9}}}, {.present = false}, {true, {zoo_Feed_Default, {.default_ = {"abc"}}}}}},
        .tags = {tags, 2},
        .notes = {notes, 2},
        .last = true};
    const zoo_message message = {zoo_Message_Bundle, {.bundle = contents}};
    return message;
}

static void check_echo(const zoo_Bundle *back, const zoo_Bundle *sent) {
    CHECK(back->bytes[0] == -128 && back->bytes[1] == 127 && back->wide == sent->wide && back->group == 7);
    CHECK(fabs(back->yaw - sent->yaw) < 1e-6 && memcmp(back->grid, sent->grid, sizeof back->grid) == 0);
    CHECK(back->place.x == 1.25 && back->place.y == -2.5 && back->place.z == 10 && back->last);
    CHECK(back->feeds.count == 3 && back->feeds.items[0].value.as.hay == 9 && !back->feeds.items[1].present);
    CHECK(same(back->feeds.items[2].value.as.default_.type, "abc") && back->tags.count == 2 && back->notes.count == 2);
    for (int i = 0; i < 2; i++) {
        CHECK(same(back->tags.items[i], sent->tags.items[i]) && same(back->notes.items[i], sent->notes.items[i]));
    }
}

static void play_world(zoo_client *client) {
    const zoo_message sent = bundle();
    zoo_message answer;
    zoo_entity me;
    unsigned roars = 0;
    UNTIL(must(zoo_get_avatar(client, &me)) == ZOO_OK, frame(client, 1))
    const double start = place(client);
    UNTIL(place(client) >= start + 1 && others(client) > 0, frame(client, 1))
    must(zoo_send(client, &sent, ZOO_RELIABLE));
    UNTIL(poll_message(client, &answer, &roars), frame(client, 1))
    CHECK(answer.tag == zoo_Message_Bundle);
    check_echo(&answer.as.bundle, &sent.as.bundle);
    UNTIL(poll_message(client, &answer, &roars), frame(client, 1))
    const zoo_stats stats = stats_of(client);
    CHECK(answer.tag == zoo_Message_Read && stats.verified_states > 0);
    printf("{\"read\": ");
    print_string(answer.as.read);
    printf(", \"moved\": %f, \"others\": %u, \"events\": %u, \"mispredictions\": %" PRIu64 ", \"mismatches\": %" PRIu64 "}\n",
           place(client) - start, others(client), roars, stats.mispredictions, stats.state_mismatches);
}

static void announce(const char *line) {
    puts(line);
    fflush(stdout);
}

static void play_mesh(zoo_client *client) {
    const zoo_message back = {zoo_Message_Read, {.read = "back"}};
    zoo_message answer;
    unsigned roars = 0;
    UNTIL(frame(client, 0), poll_message(client, &answer, &roars))
    announce("playing");
    UNTIL(frame(client, 0) && stats_of(client).crossings > 0, poll_message(client, &answer, &roars))
    announce("crossed");
    UNTIL(frame(client, 0) && stats_of(client).returns > 0, poll_message(client, &answer, &roars))
    must(zoo_send(client, &back, ZOO_RELIABLE));
    UNTIL(poll_message(client, &answer, &roars), frame(client, 0))
    CHECK(answer.tag == zoo_Message_Read && same(answer.as.read, "back"));
    const zoo_stats stats = stats_of(client);
    printf("{\"crossings\": %" PRIu64 ", \"returns\": %" PRIu64 ", \"mismatches\": %" PRIu64 "}\n", stats.crossings,
           stats.returns, stats.state_mismatches);
}

typedef struct room_tally {
    bool is_confirmed;
    uint64_t hash;
    unsigned messages, events, others;
} room_tally;

static void room_frame(zoo_client *client, room_tally *tally) {
    zoo_room_notice notice;
    frame(client, fmod(seconds(), 0.2) < 0.1 ? 1 : -1);
    if (others(client) > tally->others) tally->others = others(client);
    while (must(zoo_poll_room_notice(client, &notice)) == ZOO_OK) {
        tally->events += notice.tag == zoo_room_notice_Event;
        tally->messages += notice.tag == zoo_room_notice_Message && notice.as.message.what.tag == zoo_Message_Tick;
        if (notice.tag == zoo_room_notice_Confirmed && notice.as.confirmed.tick == ROOM_TICK) {
            tally->is_confirmed = true;
            tally->hash = notice.as.confirmed.hash;
        }
    }
}

static void play_room(zoo_client *client) {
    room_tally tally = {0};
    UNTIL(tally.is_confirmed, room_frame(client, &tally))
    printf("{\"hash\": \"%016" PRIx64 "\", \"messages\": %u, \"events\": %u, \"others\": %u, \"rollbacks\": %" PRIu64 "}\n",
           tally.hash, tally.messages, tally.events, tally.others, stats_of(client).rollbacks);
}

static void await_refusal(const char *token) {
    zoo_client *client = NULL;
    zoo_status status = ZOO_STATUS_CONNECTING;
    const char *text = "";
    if (connect_to(token, false, &client) < 0) {
        text = zoo_last_error();
    } else {
        UNTIL(status > ZOO_STATUS_PLAYING,
              must(zoo_update(client, seconds(), NULL));
              must(zoo_get_status(client, &status, &text)))
    }
    printf("{\"error\": ");
    print_string(text);
    puts("}");
    must(zoo_destroy(client));
}

int main(int count, char **arguments) {
    CHECK(count == 3);
    const char *mode = arguments[1], *token = arguments[2];
    zoo_client *client = NULL;
    if (strcmp(mode, "refused") == 0) {
        await_refusal(token);
        return 0;
    }
    const bool is_room = strcmp(mode, "room") == 0;
    must(connect_to(token, is_room, &client));
    (is_room ? play_room : strcmp(mode, "mesh") == 0 ? play_mesh : play_world)(client);
    must(zoo_destroy(client));
    return 0;
}
