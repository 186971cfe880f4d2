/* A dead process's value stays for as long as its deployment does, and then until a later one has come to the
 * same metric, or has started workers. A dead process's NaN goes at once, since it would hide every other value.
 *
 * Where a running server has the metric too, two more things end with their deployment: all that another server has
 * left, as after an upgrade that was called off, and the zero of a command that never set the gauge.
 */
#include "core/samples/gauges.h"

#include <math.h>

static double get(struct fm_sample *part, unsigned cell) { return fm_load(&part->cell[cell]); }

static void set(struct fm_sample *part, unsigned cell, double value)
{
    atomic_store_explicit(&part->cell[cell], value, memory_order_release);
}

/* Damage can put anything there. */
static uint64_t deployment_in(struct fm_sample *part, unsigned cell)
{
    double number = get(part, cell);
    return number > 0 && number < 0x1p53 ? (uint64_t)number : 0;
}

static double with_what_is_left(enum fm_sharing sharing, struct fm_sample *part, double own)
{
    if (sharing < FM_SHARING_EACH_LATEST || !get(part, FM_GAUGE_LEFT_BY))
        return own;
    double left = get(part, FM_GAUGE_LEFT);
    return sharing == FM_SHARING_EACH_SUM   ? left + own
           : sharing == FM_SHARING_EACH_MIN ? fmin(left, own)
           : sharing == FM_SHARING_EACH_MAX ? fmax(left, own)
                                            : left;
}

void fm_gauge_show(enum fm_sharing sharing, struct fm_sample *part, double own)
{
    set(part, FM_GAUGE_OWN, own);
    set(part, FM_GAUGE_SHOWN, sharing == FM_SHARING_EACH_LATEST ? own : with_what_is_left(sharing, part, own));
    if (sharing == FM_SHARING_EACH_LATEST)
        set(part, FM_GAUGE_LEFT_BY, 0);
}

static bool is_dead(struct fm_gauge_judge *judge, uint64_t deployment)
{
    if (deployment != judge->alive && deployment != judge->dead)
        *(fm_deployment_is_alive(judge->segment, deployment) ? &judge->alive : &judge->dead) = deployment;
    return !deployment || deployment != judge->alive;
}

static bool has_died_beside_a_server(struct fm_gauge_judge *judge, struct fm_family *family, uint64_t deployment)
{
    uint64_t keeper = fm_load(&family->keeper);
    if (!keeper || keeper == deployment || !is_dead(judge, deployment))
        return false;
    if (keeper != judge->serving && fm_deployment_is_serving(judge->segment, keeper))
        judge->serving = keeper;
    return keeper == judge->serving;
}

bool fm_gauge_has_ended(struct fm_gauge_judge *judge, struct fm_family *family, uint64_t deployment)
{
    uint64_t newest_server = fm_load(&judge->segment->header->newest_server);
    if (deployment < fm_load(&family->newest) || (deployment && deployment < newest_server))
        return is_dead(judge, deployment);
    return deployment && deployment == newest_server && has_died_beside_a_server(judge, family, deployment);
}

bool fm_gauge_read(struct fm_gauge_judge *judge, struct fm_family *family, struct fm_sample *part, bool is_held,
                   double *cells)
{
    uint64_t own_by = deployment_in(part, FM_GAUGE_OWN_BY), left_by = deployment_in(part, FM_GAUGE_LEFT_BY);
    for (unsigned cell = 0; cell < FM_GAUGE_CELLS; cell++)
        cells[cell] = get(part, cell);
    bool is_blank = !cells[FM_GAUGE_OWN] && (!cells[FM_GAUGE_MARK] || left_by);
    bool has_own = is_held || (own_by && !isnan(cells[FM_GAUGE_OWN]) && !fm_gauge_has_ended(judge, family, own_by) &&
                               !(is_blank && has_died_beside_a_server(judge, family, own_by)));
    bool has_left = left_by && !fm_gauge_has_ended(judge, family, left_by);
    if (left_by && !has_left) {
        cells[FM_GAUGE_SHOWN] = cells[FM_GAUGE_OWN];
        cells[FM_GAUGE_MARK] = 0;
    } else if (!has_own) {
        cells[FM_GAUGE_SHOWN] = cells[FM_GAUGE_LEFT];
    }
    return has_own || has_left;
}

/* No step changes what a reader makes of the part until SHOWN is set for the heir, so a kill here loses nothing. */
void fm_gauge_take_over(const struct fm_segment *segment, struct fm_family *family, struct fm_sample *part,
                        struct fm_gauge_heir heir)
{
    struct fm_gauge_judge judge = {.segment = segment, .alive = heir.deployment};
    double cells[FM_GAUGE_CELLS];
    bool inherits = heir.sharing >= FM_SHARING_EACH_LATEST && !heir.forgets_the_dead &&
                    fm_gauge_read(&judge, family, part, false, cells);
    double left = inherits ? cells[FM_GAUGE_SHOWN] - heir.counted : NAN;
    if (isnan(left)) {
        set(part, FM_GAUGE_OWN_BY, 0);
        set(part, FM_GAUGE_LEFT_BY, 0);
        set(part, FM_GAUGE_MARK, heir.sharing == FM_SHARING_EACH_LATEST && heir.own != 0);
    } else {
        /* Where two deployments' values are folded into one, it lasts as long as the older's, unless that has ended. */
        uint64_t own_by = deployment_in(part, FM_GAUGE_OWN_BY), left_by = deployment_in(part, FM_GAUGE_LEFT_BY);
        bool is_left_older = left_by && !fm_gauge_has_ended(&judge, family, left_by) &&
                             (left_by < own_by || fm_gauge_has_ended(&judge, family, own_by));
        set(part, FM_GAUGE_SHOWN, cells[FM_GAUGE_SHOWN]);
        set(part, FM_GAUGE_MARK, cells[FM_GAUGE_MARK]);
        if (!is_left_older && own_by)
            set(part, FM_GAUGE_LEFT_BY, (double)own_by);
        set(part, FM_GAUGE_LEFT, left);
    }
    set(part, FM_GAUGE_OWN, heir.own);
    set(part, FM_GAUGE_SHOWN, with_what_is_left(heir.sharing, part, heir.own));
    set(part, FM_GAUGE_OWN_BY, (double)heir.deployment);
}
