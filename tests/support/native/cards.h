/* The cards and faults that support/driver.py describes in STANDIN_ variables. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_CARDS = 8 };

struct card {
    char name[96];
    unsigned device_id;
    int major, minor;
    int cuda_error; /* what an allocation on it returns */
    int nvml_error; /* what asking for its handle returns */
};

static struct card cards[MOST_CARDS];

static inline const char *setting(const char *name) {
    const char *value = getenv(name);
    return value ? value : "";
}

/* Fills `cards`, and returns their number. */
static inline int read_cards(void) {
    const char *rest = setting("STANDIN_CARDS");
    int count = 0, length;
    while (count < MOST_CARDS) {
        struct card *card = &cards[count];
        if (sscanf(rest, "%95[^,],%x,%d.%d,%d,%d;%n", card->name, &card->device_id, &card->major,
                   &card->minor, &card->cuda_error, &card->nvml_error, &length) != 6)
            break;
        rest += length;
        count++;
    }
    return count;
}

/* CUDA's own numbering. It reads CUDA_VISIBLE_DEVICES up to the first entry that is no card. */
static inline int visible_cards(struct card *visible[MOST_CARDS]) {
    const char *mask = getenv("CUDA_VISIBLE_DEVICES");
    int present = read_cards(), count = 0;
    if (!mask)
        mask = "0,1,2,3,4,5,6,7";
    while (count < present) {
        char *end;
        long number = strtol(mask, &end, 10);
        if (end == mask || number < 0 || number >= present)
            break;
        visible[count++] = &cards[number];
        mask = *end == ',' ? end + 1 : end;
    }
    return count;
}

/* The variable holds an error code, "hang" or "crash". */
static inline int play_fault(const char *variable) {
    if (strcmp(setting(variable), "hang") == 0)
        sleep(600);
    if (strcmp(setting(variable), "crash") == 0)
        *(volatile int *)NULL = 1;
    return atoi(setting(variable));
}
