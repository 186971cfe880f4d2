/* A series starts with one stripe and room for two response codes, and takes more on need.
 *
 * Further codes, and kinds of refusal, are appended to lists by compare-and-swap. Past their limit,
 * or with no memory, a call is counted among "the others", for which there is always room.
 */
#include "core/calls/totals.h"

/* Of max_series. Stripes only spare cache lines, so they must not take the room of series. */
#define STRIPED_SHARE 32

static uint32_t more_stripes_bytes(const struct fm_segment *segment)
{
    return (FM_STRIPES - 1) * segment->stripe_bytes;
}

unsigned fm_stripes_of(const struct fm_segment *segment, struct fm_series *series,
                       struct fm_stripe *stripes[FM_STRIPES])
{
    unsigned char *more = fm_at(segment, fm_load(&series->more_stripes), more_stripes_bytes(segment));
    stripes[0] = fm_first_stripe(series);
    for (unsigned i = 1; more && i < FM_STRIPES; i++)
        stripes[i] = (struct fm_stripe *)(more + (i - 1) * segment->stripe_bytes);
    return more ? FM_STRIPES : 1;
}

struct fm_stripe *fm_stripe_for(const struct fm_segment *segment, struct fm_series *series, uint32_t lane, bool is_busy)
{
    uint32_t none = 0, most = segment->settings.max_series / STRIPED_SHARE;
    if (is_busy && lane % FM_STRIPES && !fm_load(&series->more_stripes) &&
        (int32_t)fm_load(&segment->header->striped) <= (int32_t)most) {
        uint32_t offset = fm_allocate(segment, more_stripes_bytes(segment), FM_FOR_EXTRAS);
        if (offset && fm_cas(&series->more_stripes, &none, offset))
            fm_add(&segment->header->striped, 1);
    }
    struct fm_stripe *stripes[FM_STRIPES];
    return stripes[lane % fm_stripes_of(segment, series, stripes)];
}

struct fm_code *fm_next_code(const struct fm_segment *segment, uint32_t *offset, unsigned *seen, struct fm_text *text)
{
    struct fm_code *code = *offset && *seen < FM_REMAINDER_CODES ? fm_at(segment, *offset, sizeof *code) : NULL;
    size_t length = code ? *(volatile uint32_t *)&code->length : 0;
    if (!code || length > FM_CODE_BYTES || !fm_at(segment, *offset, sizeof *code + length))
        return NULL;
    *text = (struct fm_text){code->text, length};
    *offset = fm_load(&code->next);
    ++*seen;
    return code;
}

/* `others` if the list is full or memory is short. */
static struct fm_count *in_list(const struct fm_segment *segment, fm_atomic32 *link, unsigned most,
                                struct fm_text wanted, bool is_visiting, struct fm_count *others)
{
    enum fm_need need = most == FM_REMAINDER_CODES ? FM_FOR_LIMITS : FM_FOR_TOTALS;
    uint32_t offset = fm_load(link), fresh = 0;
    for (unsigned seen = 0;;) {
        struct fm_text text;
        for (struct fm_code *code; (code = fm_next_code(segment, &offset, &seen, &text)); link = &code->next)
            if (fm_same_text(text, wanted))
                return &code->count;
        if (offset || seen >= most || fm_same_text(wanted, FM_TEXT(FM_OVERFLOW)))
            return others;
        if (!is_visiting)
            return NULL;
        if (!fresh && !(fresh = fm_allocate(segment, sizeof(struct fm_code) + wanted.length, need)))
            return others;
        struct fm_code *code = (struct fm_code *)(segment->base + fresh);
        code->length = (uint32_t)wanted.length;
        memcpy(code->text, wanted.bytes, wanted.length);
        if (fm_cas(link, &offset, fresh))
            return &code->count;
    }
}

static bool is_remainder(const struct fm_series *series) { return series->record.kind == FM_REMAINDER; }

struct fm_count *fm_count_for(const struct fm_segment *segment, struct fm_series *series, struct fm_stripe *stripe,
                              struct fm_text code, bool is_visiting)
{
    if (!code.length)
        return &stripe->by_code[0];
    uint64_t word = code.length <= FM_SHORT_CODE ? code.length : 0;
    for (size_t i = 0; word && i < code.length; i++)
        word |= (uint64_t)(unsigned char)code.bytes[i] << 8 * (i + 1);
    unsigned common = 0;
    for (unsigned i = 0; i < FM_COMMON_CODES; i++) {
        uint64_t seen = fm_load(&series->common_codes[i]);
        if (word && (seen == word || (!seen && (fm_cas(&series->common_codes[i], &seen, word) || seen == word))))
            return &stripe->by_code[1 + i];
        common += seen != 0;
    }
    unsigned most = is_remainder(series) ? FM_REMAINDER_CODES : FM_RESPONSE_CODES - common;
    return in_list(segment, &series->more_codes, most, code, is_visiting, &series->other_codes);
}

fm_atomic64 *fm_refusals_for(const struct fm_segment *segment, struct fm_series *series, struct fm_text kind)
{
    unsigned most = is_remainder(series) ? FM_REMAINDER_CODES : FM_REFUSAL_KINDS;
    struct fm_count *count = in_list(segment, &series->refusals, most, kind, true, NULL);
    return count ? &count->calls : &series->other_refusals;
}

static uint64_t calls_in(const struct fm_segment *segment, uint32_t offset)
{
    uint64_t sum = 0;
    unsigned seen = 0;
    struct fm_text text;
    for (struct fm_code *code; (code = fm_next_code(segment, &offset, &seen, &text));)
        sum += fm_load(&code->count.calls);
    return sum;
}

struct fm_window fm_sums(const struct fm_segment *segment, struct fm_series *series)
{
    struct fm_window sum = {{0}};
    struct fm_stripe *stripes[FM_STRIPES];
    unsigned count = fm_stripes_of(segment, series, stripes);
    uint64_t ticks = 0;
    for (unsigned i = 0; i < count; i++) {
        sum.field[FM_FAILED] += fm_load(&stripes[i]->failed);
        ticks += fm_load(&stripes[i]->ticks);
        for (unsigned code = 0; code <= FM_COMMON_CODES; code++)
            sum.field[FM_FINISHED] += fm_load(&stripes[i]->by_code[code].calls);
    }
    sum.field[FM_FINISHED] += calls_in(segment, fm_load(&series->more_codes)) + fm_load(&series->other_codes.calls);
    for (unsigned i = 0; i < count; i++)
        sum.field[FM_PASSED] += fm_load(&stripes[i]->passed);
    sum.field[FM_BLOCKED] = calls_in(segment, fm_load(&series->refusals)) + fm_load(&series->other_refusals);
    sum.field[FM_MICROSECONDS] = ticks / (1000 / FM_TICK_NS);
    return sum;
}

static void keep(struct fm_code_totals *totals, struct fm_text text, uint64_t reply_bytes, uint64_t calls)
{
    if (!calls && !reply_bytes)
        return;
    struct fm_code_total *total = &totals->of[totals->count++];
    total->calls = calls;
    total->reply_bytes = reply_bytes;
    memcpy(total->text, text.bytes, total->length = text.length);
}

static bool keep_list(const struct fm_segment *segment, uint32_t offset, struct fm_code_totals *totals)
{
    unsigned seen = 0;
    struct fm_text text;
    for (struct fm_code *code; (code = fm_next_code(segment, &offset, &seen, &text));)
        keep(totals, text, fm_load(&code->count.reply_bytes), fm_load(&code->count.calls));
    return !offset;
}

struct fine_sums {
    uint64_t by_classic[FM_MAX_BOUNDS + 1];
    unsigned buckets;
    struct fm_words *list;
    bool is_damaged;
};

static void add_word(void *context, uint64_t word)
{
    struct fine_sums *sums = context;
    unsigned classic = fm_classic_in(fm_key_in(word));
    if ((sums->is_damaged |= classic >= sums->buckets || !fm_number_in(fm_key_in(word))))
        return;
    sums->by_classic[classic] += fm_count_in(word);
    if (sums->list)
        fm_words_add(sums->list, word);
}

static bool read_buckets(const struct fm_segment *segment, struct fm_series *series, struct fm_stripe **stripes,
                         unsigned count, uint64_t *buckets, struct fm_words *fine)
{
    struct fine_sums sums = {.buckets = segment->settings.bound_count + 1, .list = fine};
    if (fine)
        fine->count = 0;
    memset(buckets, 0, sums.buckets * sizeof *buckets);
    for (unsigned i = 0; i < count; i++) {
        for (unsigned bucket = 0; bucket < sums.buckets; bucket++)
            buckets[bucket] += fm_load(&stripes[i]->buckets[bucket]);
        if (fm_fine_walk(segment, fm_fine_of(stripes[i]), &(struct fm_fine_walk){add_word, NULL, &sums}) < 0)
            return false;
    }
    for (unsigned bucket = 0; bucket < sums.buckets; bucket++)
        if (!is_remainder(series))
            buckets[bucket] += sums.by_classic[bucket];
        else if (buckets[bucket] < sums.by_classic[bucket])
            buckets[bucket] = sums.by_classic[bucket];
    return !sums.is_damaged;
}

bool fm_totals_read(const struct fm_segment *segment, struct fm_series *series, struct fm_totals *totals,
                    struct fm_words *fine)
{
    struct fm_stripe *stripes[FM_STRIPES];
    bool has_more = fm_load(&series->more_stripes);
    unsigned count = fm_stripes_of(segment, series, stripes);
    totals->failed = totals->request_bytes = totals->codes.count = totals->refusals.count = 0;
    totals->ticks = fm_load(&series->batch_ticks);
    totals->abandoned = fm_load(&series->dropped) + fm_load(&series->killed);
    totals->born_ms = fm_load(&stripes[0]->born_ms);
    if (!read_buckets(segment, series, stripes, count, totals->buckets, fine))
        return false;
    for (unsigned i = 0; i < count; i++) {
        totals->failed += fm_load(&stripes[i]->failed);
        totals->request_bytes += fm_load(&stripes[i]->request_bytes);
        totals->ticks += fm_load(&stripes[i]->ticks);
    }
    /* An exit adds to its code's count first and this reads it last, so errors never outnumber calls. */
    for (unsigned code = 0; code <= FM_COMMON_CODES; code++) {
        uint64_t reply_bytes = 0, calls = 0;
        for (unsigned i = 0; i < count; i++) {
            reply_bytes += fm_load(&stripes[i]->by_code[code].reply_bytes);
            calls += fm_load(&stripes[i]->by_code[code].calls);
        }
        uint64_t word = code ? fm_load(&series->common_codes[code - 1]) : 0;
        char text[FM_SHORT_CODE];
        if ((word & 0xff) > FM_SHORT_CODE)
            return false;
        for (size_t i = 0; i < sizeof text; i++)
            text[i] = (char)(word >> 8 * (i + 1));
        keep(&totals->codes, (struct fm_text){text, word & 0xff}, reply_bytes, calls);
    }
    bool sound = keep_list(segment, fm_load(&series->more_codes), &totals->codes) &&
                 keep_list(segment, fm_load(&series->refusals), &totals->refusals);
    struct fm_count *others = &series->other_codes;
    keep(&totals->codes, FM_TEXT(FM_OVERFLOW), fm_load(&others->reply_bytes), fm_load(&others->calls));
    keep(&totals->refusals, FM_TEXT(FM_OVERFLOW), 0, fm_load(&series->other_refusals));
    return sound && (!has_more || count > 1);
}

static void put(fm_atomic64 *total, uint64_t amount, bool adds)
{
    uint64_t seen = fm_load(total);
    while ((adds ? amount : seen < amount) && !fm_cas(total, &seen, adds ? seen + amount : amount)) {}
}

/* Readers put the calls that have no word in a stand-in bucket, and that would fall if words came before their calls
 * or after them. So in a remainder that they can see, those calls get that bucket's word first. */
static void put_stand_ins(const struct fm_segment *segment, struct fm_fine tree, const struct fm_totals *totals,
                          const struct fm_words *fine, bool adds)
{
    const struct fm_settings *settings = &segment->settings;
    for (unsigned classic = 0; classic <= settings->bound_count; classic++) {
        uint32_t key = fm_fine_key(classic, fm_fine_middle(settings->bounds, settings->bound_count, classic));
        uint64_t left = totals->buckets[classic];
        for (size_t i = 0; left && i < fine->count; i++) {
            uint64_t word = fine->words[i];
            if (fm_classic_in(fm_key_in(word)) == classic && (adds || fm_key_in(word) != key))
                left -= fm_count_in(word) < left ? fm_count_in(word) : left;
        }
        if (left && left == fm_count_in(left))
            fm_fine_put(segment, tree, (uint64_t)key << FM_COUNT_BITS | left, adds, FM_MUST_GROW);
    }
}

static void put_words(const struct fm_segment *segment, struct fm_series *remainder, const struct fm_totals *totals,
                      const struct fm_words *fine, bool adds)
{
    struct fm_fine tree = fm_fine_of(fm_first_stripe(remainder));
    bool is_folded = remainder->made_in;
    if (!is_folded)
        put_stand_ins(segment, tree, totals, fine, adds);
    for (size_t i = 0; i < fine->count; i++)
        if (fm_classic_in(fm_key_in(fine->words[i])) <= segment->settings.bound_count)
            fm_fine_put(segment, tree, fine->words[i], adds, is_folded ? FM_FOLDING : FM_MUST_GROW);
}

struct reservation {
    const struct fm_segment *segment;
    struct fm_fine tree;
    bool has_room;
};

static void reserve_word(void *context, uint64_t word)
{
    struct reservation *self = context;
    self->has_room = self->has_room && fm_fine_word(self->segment, self->tree, fm_key_in(word), FM_FOLDING);
}

bool fm_totals_reserve(const struct fm_segment *segment, struct fm_series *remainder, struct fm_series *series)
{
    struct reservation reservation = {segment, fm_fine_of(fm_first_stripe(remainder)), true};
    struct fm_stripe *stripes[FM_STRIPES];
    for (unsigned i = 0, count = fm_stripes_of(segment, series, stripes); i < count; i++)
        fm_fine_walk(segment, fm_fine_of(stripes[i]), &(struct fm_fine_walk){reserve_word, NULL, &reservation});
    return reservation.has_room;
}

void fm_totals_write(const struct fm_segment *segment, struct fm_series *remainder, const struct fm_totals *totals,
                     const struct fm_words *fine, bool adds)
{
    struct fm_stripe *stripe = fm_first_stripe(remainder);
    fm_lower(&stripe->born_ms, totals->born_ms);
    for (const struct fm_code_total *code = totals->codes.of; code < totals->codes.of + totals->codes.count; code++) {
        struct fm_count *count =
            fm_count_for(segment, remainder, stripe, (struct fm_text){code->text, code->length}, true);
        put(&count->calls, code->calls, adds);
        put(&count->reply_bytes, code->reply_bytes, adds);
    }
    const struct fm_code_totals *refusals = &totals->refusals;
    for (const struct fm_code_total *kind = refusals->of; kind < refusals->of + refusals->count; kind++)
        put(fm_refusals_for(segment, remainder, (struct fm_text){kind->text, kind->length}), kind->calls, adds);
    if (fine->count)
        put_words(segment, remainder, totals, fine, adds);
    for (unsigned bucket = 0; bucket <= segment->settings.bound_count; bucket++)
        put(&stripe->buckets[bucket], totals->buckets[bucket], adds);
    put(&stripe->ticks, totals->ticks, adds);
    put(&stripe->failed, totals->failed, adds);
    put(&stripe->request_bytes, totals->request_bytes, adds);
    put(&remainder->dropped, totals->abandoned, adds);
}
