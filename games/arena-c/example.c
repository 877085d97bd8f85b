/* Joins an arena, walks in circles and chats, until it and another player have met and said goodbye.
 * Run two: example "$(tickmesh token --client-id 1 --user-data Ada)" */
#define _POSIX_C_SOURCE 200809L

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "arena.h"

typedef struct progress {
    bool has_start, moved, met, said_bye, heard_bye;
    arena_vec3 start;
    double next_line;
} progress;

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static arena_result must(arena_result result) {
    if (result < 0) {
        fprintf(stderr, "%s\n", arena_last_error());
        exit(1);
    }
    return result;
}

static void steer(arena_client *client, double now) {
    arena_input input;
    memset(&input, 0, sizeof input);
    input.heading = now;
    input.walk = 1;
    input.fire = arena_Fire_None;
    must(arena_set_input(client, &input));
}

/* A game would draw here. */
static void look(arena_client *client, const arena_Avatar *me, progress *so_far) {
    if (!so_far->has_start) so_far->start = me->position;
    so_far->has_start = true;
    if (!so_far->moved && hypot(me->position.x - so_far->start.x, me->position.y - so_far->start.y) > 2) {
        printf("walked to %.1f, %.1f\n", me->position.x, me->position.y);
        so_far->moved = true;
    }

    const arena_entity *entities;
    size_t count;
    must(arena_get_entities(client, &entities, &count));
    for (size_t i = 0; i < count && !so_far->met; i++) {
        if (entities[i].state.tag != arena_Entity_Avatar) continue;
        const arena_Avatar *other = &entities[i].state.as.avatar;
        printf("saw %s at %.1f, %.1f with %d health\n", other->name, other->position.x, other->position.y,
               other->health);
        so_far->met = true;
    }
}

static void chat(arena_client *client, uint64_t my_id, double now, progress *so_far) {
    arena_notice notice;
    while (must(arena_poll_notice(client, &notice)) == ARENA_OK) {
        if (notice.tag != arena_notice_Message || notice.as.message.tag != arena_Message_Heard) continue;
        const arena_Message_Heard_fields *line = &notice.as.message.as.heard;
        printf("%s: %s\n", line->name, line->text);
        if (strcmp(line->text, "bye") != 0) continue;
        if (line->from == my_id) {
            so_far->said_bye = true;
        } else {
            so_far->heard_bye = true;
        }
    }
    if (now >= so_far->next_line) {
        arena_message message;
        message.tag = arena_Message_Say;
        message.as.say.team_only = false;
        strcpy(message.as.say.text, so_far->moved && so_far->met ? "bye" : "hello");
        must(arena_send(client, &message, ARENA_RELIABLE));
        so_far->next_line = now + 1;
    }
}

static bool play(arena_client *client) {
    const struct timespec frame = {0, 8000000};
    progress so_far;
    memset(&so_far, 0, sizeof so_far);
    for (const double deadline = seconds() + 60; seconds() < deadline; nanosleep(&frame, NULL)) {
        const double now = seconds();
        steer(client, now);
        must(arena_update(client, now, NULL));

        arena_status status;
        const char *why;
        must(arena_get_status(client, &status, &why));
        if (status > ARENA_STATUS_PLAYING) {
            fprintf(stderr, "%s\n", why);
            return false;
        }
        arena_entity me;
        if (must(arena_get_avatar(client, &me)) == ARENA_OK && me.state.tag == arena_Entity_Avatar) {
            look(client, &me.state.as.avatar, &so_far);
            chat(client, me.id, now, &so_far);
        }
        if (so_far.said_bye && so_far.heard_bye) return true;
    }
    fprintf(stderr, "nobody came\n");
    return false;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: example TOKEN\n");
        return 2;
    }
    arena_client *client;
    must(arena_connect(argv[1], strlen(argv[1]), NULL, &client));
    const bool parted = play(client);

    arena_stats stats;
    must(arena_get_stats(client, &stats));
    printf("ping %.1f ms, %llu snapshots\n", stats.ping_ms, (unsigned long long)stats.snapshots);
    arena_destroy(client);
    return parted ? 0 : 1;
}
