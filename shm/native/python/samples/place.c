/* Finding a label set's sample, again whenever it has been removed or retired, and keeping a gauge right through that.
 *
 * A label set that finds no room counts in its family's overflow sample, and moves out when there is room.
 * No Python code runs during the visits here.
 */
#include "python/samples/place.h"
#include "python/support/text.h"

#include <math.h>

/* ---- Gauges ---- */

/* Whether its part is the sum of several label sets. In the other modes, overflow shows the last one that changed. */
static bool is_a_term(const struct fm_place *place)
{
    return place->overflowed && (place->sharing == FM_SHARING_EACH || place->sharing == FM_SHARING_EACH_SUM);
}

void fm_gauge_change(struct fm_place *place, double amount, bool adds)
{
    /* Another object of this process may stand for the same label set. */
    double before = place->overflowed ? place->own : fm_gauge_own(place->values);
    place->own = adds ? before + amount : amount;
    place->was_added_to = adds;
    fm_gauge_show(place->sharing, place->values,
                  is_a_term(place) ? fm_gauge_own(place->values) + (place->own - before) : place->own);
    if (place->sharing == FM_SHARING_EACH_LATEST)
        atomic_store(&place->values->cell[FM_GAUGE_MARK],
                     (double)(fm_add(&fm_here()->attachment->segment->core.header->texts_and_marks, 1) + 1));
}

static void move_gauge(Attachment *attachment, struct fm_family *family, struct fm_place *place,
                       const struct fm_place *before)
{
    const struct fm_segment *segment = &attachment->segment->core;
    uint32_t me = fm_owner(&attachment->seat);
    bool same_segment = before->attachment_id && before->inode == segment->inode;
    bool same_sample = same_segment && fm_same_ref(before->ref, place->ref);
    bool was_removed = same_segment && !same_sample && !before->overflowed &&
                       fm_same_ref(before->family, place->family) && before->removals != place->removals;
    double own = before->own_fork_count == fm_this_fork() && !was_removed ? before->own : 0;
    if (before->attachment_id == attachment->attachment_id && is_a_term(before) &&
        fm_follow(segment, before->ref, 0, NULL) && !fm_is_retired(before->sample))
        fm_gauge_show(place->sharing, before->values, fm_gauge_own(before->values) - own);

    if (fm_load(&place->values->holder) != me) {
        bool counted = same_sample && place->sharing == FM_SHARING_EACH_SUM && !place->forgets_the_dead;
        fm_gauge_take_over(segment, family, place->values,
                           (struct fm_gauge_heir){place->sharing, place->forgets_the_dead,
                                                  fm_deployment(attachment->seat.deployment),
                                                  is_a_term(place) ? 0 : own, counted && isfinite(own) ? own : 0});
        atomic_store(&place->values->holder, me);
    } else if (!place->overflowed) {
        own = fm_gauge_own(place->values);
    }
    if (is_a_term(place))
        fm_gauge_show(place->sharing, place->values, fm_gauge_own(place->values) + own);
    place->own = own;
    place->own_fork_count = fm_this_fork();
}

/* ---- Finding ---- */

/* A total that has met NaN or infinity would stay so for good, so it starts again for each newcomer. */
static void mend_total(struct fm_sample *sample)
{
    double seen = fm_load(&sample->cell[0]);
    if (!isfinite(seen))
        fm_cas(&sample->cell[0], &seen, 0);
}

static struct fm_family *family_of(Attachment *attachment, const struct fm_place *place, uint32_t stamp)
{
    const struct fm_segment *segment = &attachment->segment->core;
    struct fm_family *family = fm_family_for(segment, fm_text_in(place->descriptor), stamp);
    if (family)
        fm_family_declare(segment, family, &attachment->seat);
    return family;
}

static struct fm_sample_shape shape_of(const struct fm_place *place, struct fm_text labels)
{
    return (struct fm_sample_shape){labels, place->sharing == FM_SHARING_TOGETHER ? place->cells : 0,
                                    place->is_lasting};
}

/* Sets `sample` and `values`, or returns false. */
static bool look_up(Attachment *attachment, struct fm_place *place, struct fm_family *family, uint32_t stamp)
{
    const struct fm_segment *segment = &attachment->segment->core;
    struct fm_text labels = fm_text_in(place->overflowed ? place->overflow_labels : place->labels);
    place->values = place->sample = fm_sample_for(segment, family, shape_of(place, labels), stamp, place->overflowed);
    if (place->sample && place->sharing != FM_SHARING_TOGETHER)
        place->values =
            fm_part_for(segment, family, place->sample, (struct fm_source){FM_FROM_HERE, attachment->seat.lane},
                        FM_GAUGE_LANE_CELLS, place->overflowed);
    return place->values;
}

/* Within a visit. Leaves the place as it is if there is no room, or none but overflow unless `may_overflow`. */
static bool settle(Attachment *attachment, struct fm_place *place, bool may_overflow)
{
    const struct fm_segment *segment = &attachment->segment->core;
    uint32_t stamp = fm_stamp(segment, fm_now(segment), 0);
    bool is_here = place->attachment_id == attachment->attachment_id;
    struct fm_family *family = is_here ? fm_follow(segment, place->family, FM_FAMILY, NULL) : NULL;
    if (family && !place->overflowed && fm_touch(segment, fm_follow(segment, place->ref, FM_SAMPLE, NULL), stamp)) {
        place->removals = fm_load(&family->removals);
        fm_family_remind(segment, family, &attachment->seat);
        return true;
    }
    struct fm_place next = *place;
    next.overflowed = false;
    if (!(family = family_of(attachment, place, stamp)))
        return false;
    if (!look_up(attachment, &next, family, stamp) &&
        !((next.overflowed = may_overflow) && look_up(attachment, &next, family, stamp)))
        return false;
    next.attachment_id = attachment->attachment_id;
    next.inode = segment->inode;
    next.ref = fm_ref(segment, next.sample);
    next.family = fm_ref(segment, family);
    next.removals = fm_load(&family->removals);
    if (!(is_here && fm_same_ref(next.ref, place->ref))) {
        if (next.sharing == FM_SHARING_TOGETHER)
            mend_total(next.values);
        else
            move_gauge(attachment, family, &next, place);
    }
    *place = next;
    return true;
}

static int attach(const struct fm_place *place)
{
    int64_t now;
    Attachment *attachment = fm_here()->attachment;
    if (attachment && fm_coarse_now() >= attachment->coarse_check_at)
        attachment->check_at = 0; /* which a manual clock would never reach */
    return place->is_removed || !place->descriptor ? 0 : fm_attached(&now);
}

/* Until the process's next look at the segment, or never on a manual clock, which can leap at any time. */
static int64_t fresh_until(const Attachment *attachment)
{
    return attachment->segment->core.settings.manual_clock ? 0 : attachment->coarse_check_at;
}

/* After the touch, so that a sweep does not retire the very sample that is about to be used. */
static void sweep_and_visit(Attachment *attachment, fm_atomic64 **visit, bool lacks_room)
{
    const struct fm_segment *segment = &attachment->segment->core;
    fm_end_visit(attachment, *visit);
    if (lacks_room)
        fm_sweep_all(segment, &attachment->seat);
    else
        fm_sweep_a_little(segment, &attachment->seat);
    *visit = fm_begin_visit(attachment);
}

static bool is_sweep_due(const struct fm_segment *segment)
{
    return fm_now(segment) >= fm_load(&segment->header->sweep_at);
}

int fm_place_find(struct fm_place *place, fm_atomic64 **visit)
{
    int outcome = attach(place);
    if (outcome <= 0)
        return outcome;
    Attachment *attachment = fm_here()->attachment;
    *visit = fm_begin_visit(attachment);
    bool found = settle(attachment, place, false), is_due = is_sweep_due(&attachment->segment->core);
    if (is_due)
        sweep_and_visit(attachment, visit, !found);
    if ((found && !is_due) || settle(attachment, place, true)) {
        place->fresh_until = fresh_until(attachment);
        place->sweeps = attachment->seat.sweeps;
        return 1;
    }
    fm_note(&attachment->segment->core, FM_TROUBLE_LABEL_SET_OVERFLOW, 1);
    fm_end_visit(attachment, *visit);
    return 0;
}

/* ---- Texts and removal ---- */

static bool put_text(Attachment *attachment, const struct fm_place *place, struct fm_text labels, unsigned variant,
                     struct fm_text text)
{
    const struct fm_segment *segment = &attachment->segment->core;
    uint32_t stamp = fm_stamp(segment, fm_now(segment), 0);
    struct fm_family *family = family_of(attachment, place, stamp);
    void *owner = family && labels.length
                      ? (void *)fm_sample_for(segment, family, shape_of(place, labels), stamp, false)
                      : family;
    struct fm_sample *part =
        owner ? fm_part_for(segment, family, owner, (struct fm_source){FM_FROM_HERE, variant}, 0, !labels.length)
              : NULL;
    return part && fm_put_text(segment, part, variant, text);
}

int fm_place_put_text(struct fm_place *place, struct fm_text labels, unsigned variant, struct fm_text text)
{
    int outcome = attach(place);
    if (outcome <= 0)
        return outcome;
    Attachment *attachment = fm_here()->attachment;
    fm_atomic64 *visit = fm_begin_visit(attachment);
    bool is_put = put_text(attachment, place, labels, variant, text), is_needed = variant < FM_FIRST_EXEMPLAR;
    if (is_sweep_due(&attachment->segment->core)) {
        sweep_and_visit(attachment, &visit, !is_put && is_needed);
        is_put = is_put || put_text(attachment, place, labels, variant, text);
    }
    if (!is_put && is_needed)
        fm_note(&attachment->segment->core, FM_TROUBLE_LABEL_SET_OVERFLOW, 1);
    fm_end_visit(attachment, visit);
    return is_put;
}

int fm_place_erase(struct fm_place *place, struct fm_text labels)
{
    int outcome = attach(place);
    if (outcome <= 0)
        return outcome;
    Attachment *attachment = fm_here()->attachment;
    const struct fm_segment *segment = &attachment->segment->core;
    fm_atomic64 *visit = fm_begin_visit(attachment);
    struct fm_family *family = fm_find(segment, (struct fm_key){FM_FAMILY, NULL, fm_text_in(place->descriptor)});
    if (family)
        fm_sample_remove(segment, family, labels);
    fm_end_visit(attachment, visit);
    return 1;
}
