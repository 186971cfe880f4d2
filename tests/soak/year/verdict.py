"""What can be judged only when the year is over. Each finding is whether it is sound, or `None`, and its text."""

MOST_GROWTH = 1.1  # from the peak of the second quarter to that of the last
# Nothing is retired until room is wanted, and own metrics take some 200 deploys to use up the room.
FEWEST_DEPLOYS = 800


def coverage(year):
    """A run in which little was retired, or few signals met a sweep, proves little."""
    counts = {"retirings": (year.events["retirings"], year.deploys // 5)}
    counts["reads during a retiring"] = year.events["reads during a retiring"], year.deploys // 50
    for name, hits in year.hits.items():
        counts[f"{name} inside a step"] = hits.total() - hits[None], year.deploys // 25
        counts[f"{name} while retiring or folding"] = hits["retire"] + hits["fold"], year.deploys // 100
    for name, (count, least) in counts.items():
        if least:
            yield count >= least, f"{name}: {count}, for at least {least}"


def memory(year):
    quarter = len(year.sizes) // 4
    for name in year.sizes[0]:
        peaks = [max(each[name] for each in year.sizes[n * quarter : (n + 1) * quarter]) for n in range(4)]
        most = int(peaks[1] * MOST_GROWTH)
        if year.deploys < FEWEST_DEPLOYS and name != "series":
            yield None, f"{name} by quarter: {peaks}; it takes {FEWEST_DEPLOYS} deploys to judge that"
        else:
            yield peaks[3] <= most, f"{name} by quarter: {peaks}, for at most {most} in the last"
