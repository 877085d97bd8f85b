/* Two games' static libraries in one program. Run it with two tokens for a server of the zoo. */
#include "check.h"

#include "arena.h"
#include "zoo.h"

int main(int count, char **tokens) {
    zoo_client *zoo = NULL;
    arena_client *arena = NULL;
    zoo_entity me;
    arena_status status = ARENA_STATUS_CONNECTING;
    CHECK(count == 3);
    CHECK(zoo_connect(tokens[1], strlen(tokens[1]), NULL, &zoo) == ZOO_OK);
    CHECK(arena_connect(tokens[2], strlen(tokens[2]), NULL, &arena) == ARENA_OK);

    /* The arena's client gets through the handshake, and then hears that this is another game. */
    UNTIL(zoo_get_avatar(zoo, &me) == ZOO_OK && status != ARENA_STATUS_CONNECTING,
          CHECK(zoo_update(zoo, seconds(), NULL) == ZOO_OK && arena_update(arena, seconds(), NULL) == ARENA_OK);
          CHECK(arena_get_status(arena, &status, NULL) == ARENA_OK))
    CHECK(status == ARENA_STATUS_WRONG_VERSION);

    /* A panic must unwind through its own library's runtime, and leave the other library as it was. */
    const zoo_input input = {.panic = true};
    CHECK(arena_update(NULL, 0, NULL) == ARENA_BAD_ARGUMENT && zoo_set_input(zoo, &input) == ZOO_OK);
    UNTIL(zoo_update(zoo, seconds(), NULL) != ZOO_OK, (void)0)
    CHECK(has(zoo_last_error(), "the lion is out") && has(arena_last_error(), "`client` is null"));
    CHECK(arena_destroy(arena) == ARENA_OK && zoo_destroy(zoo) == ZOO_OK);
    return 0;
}
