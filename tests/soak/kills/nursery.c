/* Starts one victim after another, each from the same state of this process's interpreter.
 *
 * A fork of Python costs some milliseconds in page tables and copied pages, and a million take hours. So a victim can
 * borrow this process's memory instead (CLONE_VM). It is still a process, with its own PID, descriptors and timers.
 * When it has died, its mappings are removed as the kernel would remove them, which ends its file locks, and the pages
 * that it wrote are put back. Nothing here may keep state but on the stack, which is left alone.
 */
#include <fcntl.h>
#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define MOST_AREAS 1024
#define MOST_PAGES (1 << 18)
#define YARD ((size_t)1 << 30)
#define SPARE_HEAP (4 << 20)
#define STACK (1 << 20)

#define IS_EXCLUSIVE (UINT64_C(1) << 56) /* bits of /proc/self/pagemap */
#define IS_OF_A_FILE (UINT64_C(1) << 61)
#define IS_SWAPPED (UINT64_C(1) << 62)

#define REQUIRE(condition) ((condition) ? (void)0 : (perror(#condition), _exit(1)))

struct area {
    char *start, *copy;
    size_t pages;
};

struct memory {
    size_t page, area_count, written_count;
    struct area areas[MOST_AREAS], written[MOST_PAGES];
    uint64_t entries[MOST_PAGES];
    char *yard;
    long heap_end;
    int pagemap;
};

static char *map(size_t size, int protection, int flags)
{
    char *start = mmap(NULL, size, protection, flags | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(start != MAP_FAILED);
    return start;
}

static void find_private_areas(struct memory *memory)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    REQUIRE(maps);
    for (char line[4352], mode[5], *start, *end; fgets(line, sizeof line, maps);) {
        REQUIRE(sscanf(line, "%p-%p %4s", &start, &end, mode) == 3 && memory->area_count < MOST_AREAS);
        if (mode[1] == 'w' && mode[3] == 'p' && !strstr(line, "[stack]"))
            memory->areas[memory->area_count++] = (struct area){start, NULL, (size_t)(end - start) / memory->page};
    }
    fclose(maps);
}

/* Linux maps into the highest gap. With all above it filled, whatever a victim maps lies in the yard. */
static void clear_a_yard(struct memory *memory)
{
    memory->yard = map(YARD, PROT_NONE, MAP_PRIVATE);
    while (map(memory->page, PROT_NONE, MAP_PRIVATE) > memory->yard) {}
    munmap(memory->yard, YARD);
    REQUIRE((size_t)(map(memory->page, PROT_NONE, MAP_PRIVATE) - memory->yard) < YARD);
    munmap(memory->yard, YARD);
}

static struct memory *remember(void)
{
    struct memory *memory = (struct memory *)map(sizeof *memory, PROT_READ | PROT_WRITE, MAP_SHARED);
    memory->page = (size_t)sysconf(_SC_PAGESIZE);
    REQUIRE((memory->pagemap = open("/proc/self/pagemap", O_RDONLY)) >= 0);
    mallopt(M_TRIM_THRESHOLD, INT32_MAX);
    mallopt(M_MMAP_MAX, 0);
    void *volatile spare = malloc(SPARE_HEAP);
    free(spare);
    find_private_areas(memory);
    memory->heap_end = syscall(SYS_brk, 0);
    for (struct area *area = memory->areas; area < memory->areas + memory->area_count; area++) {
        REQUIRE(area->pages <= MOST_PAGES);
        area->copy = map(area->pages * memory->page, PROT_READ | PROT_WRITE, MAP_SHARED);
        memcpy(area->copy, area->start, area->pages * memory->page);
    }
    clear_a_yard(memory);
    if (!fork()) { /* It shares every page, so one that is this process's alone has been written. */
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        pause();
    }
    return memory;
}

static void find_written_pages(struct memory *memory)
{
    memory->written_count = 0;
    for (struct area *area = memory->areas; area < memory->areas + memory->area_count; area++) {
        ssize_t size = (ssize_t)(area->pages * sizeof(uint64_t));
        off_t first = (off_t)((uintptr_t)area->start / memory->page * sizeof(uint64_t));
        REQUIRE(pread(memory->pagemap, memory->entries, (size_t)size, first) == size);
        for (size_t i = 0, at = 0; i < area->pages; i++, at += memory->page) {
            if (memory->entries[i] & (IS_EXCLUSIVE | IS_SWAPPED) && !(memory->entries[i] & IS_OF_A_FILE)) {
                REQUIRE(memory->written_count < MOST_PAGES);
                memory->written[memory->written_count++] = (struct area){area->start + at, area->copy + at, 1};
            }
        }
    }
}

/* The first write to a page is a fault, so a victim with none has written only pages that are known. */
static void put_back(struct memory *memory, bool had_faults)
{
    munmap(memory->yard, YARD);
    syscall(SYS_brk, memory->heap_end);
    if (had_faults)
        find_written_pages(memory);
    for (struct area *page = memory->written; page < memory->written + memory->written_count; page++)
        memcpy(page->start, page->copy, memory->page);
}

struct life {
    void *(*call)(void *), *function;
};

static int live(void *argument)
{
    struct life *life = argument;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    _exit(!life->call(life->function));
}

/* For each byte from `orders` a victim does `call(function)`. Its PID and status go to `reports` when it stops or ends. */
void serve(void *(*call)(void *), void *function, int orders, int reports, bool lends_memory)
{
    _Alignas(64) char stack[STACK];
    struct life life = {call, function};
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    struct memory *memory = lends_memory ? remember() : NULL;
    for (char order; read(orders, &order, 1) == 1;) {
        int report[2] = {clone(live, stack + STACK, SIGCHLD | (memory ? CLONE_VM : 0), &life)};
        REQUIRE(report[0] > 0);
        do {
            struct rusage usage;
            REQUIRE(wait4(report[0], &report[1], WUNTRACED, &usage) == report[0]);
            if (memory && !WIFSTOPPED(report[1]))
                put_back(memory, usage.ru_minflt || usage.ru_majflt);
            REQUIRE(write(reports, report, sizeof report) == sizeof report);
        } while (WIFSTOPPED(report[1]));
    }
    _exit(0);
}
