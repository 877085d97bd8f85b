/* Two libraries in one program. It plays the market over a socket of its own, while it also plays the arena. */
#include "check.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include "arena.h"
#include "market.h"

typedef struct players {
    arena_client *arena;
    market_client *market;
    int socket;
} players;

static void send_all(const players *both) {
    market_datagram datagram;
    while (market_transmit(both->market, &datagram) == MARKET_OK) {
        struct sockaddr_in to = {.sin_family = AF_INET, .sin_port = htons(datagram.to.port)};
        CHECK(datagram.to.version == 4);
        memcpy(&to.sin_addr, datagram.to.ip, 4);
        CHECK(sendto(both->socket, datagram.bytes, datagram.size, 0, (struct sockaddr *)&to, sizeof to) > 0);
    }
}

static void frame(const players *both) {
    char bytes[2048];
    struct sockaddr_in from;
    socklen_t length = sizeof from;
    ssize_t size;
    while ((size = recvfrom(both->socket, bytes, sizeof bytes, 0, (struct sockaddr *)&from, &length)) >= 0) {
        /* As a dual-stack socket would name it. */
        market_address address = {6, ntohs(from.sin_port), {[10] = 0xff, 0xff}};
        memcpy(address.ip + 12, &from.sin_addr, 4);
        CHECK(market_receive(both->market, seconds(), &address, bytes, (size_t)size) == MARKET_OK);
    }
    CHECK(market_update(both->market, seconds(), NULL) == MARKET_OK);
    send_all(both);
    CHECK(arena_update(both->arena, seconds(), NULL) == ARENA_OK);
}

static size_t nodes(market_client *client) {
    const market_entity *entities = NULL;
    size_t count = 0, found = 0;
    CHECK(market_get_entities(client, &entities, &count) == MARKET_OK);
    for (size_t i = 0; i < count; i++) found += entities[i].state.tag == market_Entity_Node;
    return found;
}

static void play(const players *both) {
    market_entity me;
    arena_entity fighter;
    market_stats stats;
    UNTIL(market_get_avatar(both->market, &me) == MARKET_OK && me.state.as.trader.bag[1] == 4, frame(both))
    UNTIL(arena_get_avatar(both->arena, &fighter) == ARENA_OK, frame(both))
    CHECK(me.state.tag == market_Entity_Trader && me.state.as.trader.bag[0] == 3);
    CHECK(fighter.state.tag == arena_Entity_Avatar && fighter.state.as.avatar.health == 100);

    market_input input = {.buying = {true, 2}};
    CHECK(market_set_input(both->market, &input) == MARKET_BAD_ARGUMENT);
    CHECK(has(market_last_error(), "`input.buying.value` is 2, not from 0 to 1"));
    input.buying.value = 1;
    CHECK(market_set_input(both->market, &input) == MARKET_OK);
    UNTIL(market_get_predicted(both->market, &me) == MARKET_OK && me.state.as.trader.buying.present, frame(both))

    /* A world for two has four nodes, all in view. */
    const market_interest interests[] = {
        {.hidden_kinds = 1 << market_Entity_Node},
        {.shape = MARKET_SHAPE_BOX, .half_extent = {100, 100, 1}},
        {.shape = MARKET_SHAPE_CONE, .radius = 100, .half_angle = 3.14159265f, .hidden_kinds = UINT64_MAX},
        {.shape = MARKET_SHAPE_SPHERE, .radius = 100}};
    UNTIL(nodes(both->market) == 4, frame(both))
    for (size_t i = 0; i < 4; i++) {
        CHECK(market_set_interest(both->market, &interests[i]) == MARKET_OK);
        UNTIL(nodes(both->market) == (interests[i].hidden_kinds ? 0 : 4), frame(both))
    }
    CHECK(market_set_rates(both->market, 9000, 15, 20) == MARKET_OK);
    UNTIL(market_get_stats(both->market, &stats) == MARKET_OK && stats.update_hz == 15, frame(both))
    CHECK(stats.bytes_per_s == 9000 && stats.command_hz == 20 && stats.snapshots > 0 && stats.bytes_out > 0);
    CHECK(stats.verified_states > 0 && stats.state_mismatches == 0 && stats.malformed == 0);
}

int main(void) {
    const token_file arena_token = read_token("arena.token"), market_token = read_token("market.token");
    const struct sockaddr_in local = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    players both = {NULL, NULL, socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0)};
    market_config config;
    CHECK(bind(both.socket, (const struct sockaddr *)&local, sizeof local) == 0);
    CHECK(market_default_config(&config) == MARKET_OK);
    config.own_transport = config.audit = 1;
    CHECK(market_connect(market_token.bytes, market_token.size, &config, &both.market) == MARKET_OK);
    CHECK(arena_connect(arena_token.bytes, arena_token.size, NULL, &both.arena) == ARENA_OK);
    play(&both);

    market_status status;
    const char *text = NULL;
    CHECK(market_disconnect(both.market) == MARKET_OK);
    send_all(&both);
    CHECK(market_get_status(both.market, &status, &text) == MARKET_OK);
    CHECK(status == MARKET_STATUS_LEFT && same(text, "disconnected"));
    market_destroy(both.market);
    arena_destroy(both.arena);
    close(both.socket);
    return 0;
}
