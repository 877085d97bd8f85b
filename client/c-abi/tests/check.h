/* What the C tests share. Include it first. */
#define _POSIX_C_SOURCE 200809L

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define CHECK(condition) check((condition), #condition, __FILE__, __LINE__)

/* Runs `frame` until `condition` holds, for a minute at most. */
#define UNTIL(condition, frame) \
    for (double began = seconds(); !(condition); nap()) { \
        check(seconds() < began + 60, "in time, " #condition, __FILE__, __LINE__); \
        frame; \
    }

typedef struct token_file {
    char bytes[4096];
    size_t size;
} token_file;

static inline void check(int holds, const char *condition, const char *file, int line) {
    if (!holds) {
        fprintf(stderr, "%s:%d: expected %s\n", file, line, condition);
        exit(1);
    }
}

static inline int same(const char *text, const char *expected) {
    if (strcmp(text, expected) != 0) fprintf(stderr, "got: %s\n", text);
    return strcmp(text, expected) == 0;
}

static inline int has(const char *text, const char *words) {
    if (!strstr(text, words)) fprintf(stderr, "got: %s\n", text);
    return strstr(text, words) != NULL;
}

static inline double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static inline void nap(void) {
    const struct timespec pause = {0, 3000000};
    nanosleep(&pause, NULL);
}

static inline token_file read_token(const char *path) {
    token_file read = {{0}, 0};
    FILE *file = fopen(path, "rb");
    if (!file) {
        perror(path);
        exit(1);
    }
    read.size = fread(read.bytes, 1, sizeof read.bytes, file);
    fclose(file);
    return read;
}
