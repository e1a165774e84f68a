"""Measuring by turns, and printing the outcome against its target."""

import operator
import statistics
import time

_BOUNDS = {"at_least": operator.ge, "at_most": operator.le, "under": operator.lt}


def by_turns(rounds, turns):
    """What each function gave in each round, by its name. A first round warms them up, and is left out."""
    taken = [{name: turn() for name, turn in turns.items()} for _ in range(1 + rounds)]
    return {name: [each[name] for each in taken[1:]] for name in turns}


def seconds_of(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def percentile(values, rank):
    return statistics.quantiles(values, n=100, method="inclusive")[rank - 1]


class Figures:
    def __init__(self):
        self.exit_status = 0

    def show(self, title, values, form, **target):
        """Their median and range. A target is `at_least`, `at_most` or `under`."""
        middle = statistics.median(values)
        line = f"{title:64} {form.format(middle):>10}"
        if len(values) > 1:
            line += f"  ({form.format(min(values))} to {form.format(max(values))})"
        for bound, limit in target.items():
            is_met = _BOUNDS[bound](middle, limit)
            line += f"  target: {bound.replace('_', ' ')} {form.format(limit)}{'' if is_met else ', MISSED'}"
            self.exit_status |= not is_met
        print(line, flush=True)

    def show_each(self, taken, form):
        for title, values in taken.items():
            self.show(title, values, form)

    def ratio(self, taken, ours, theirs, form="{:.2f}", **target):
        """Round by round, since the machine's speed moves between rounds."""
        ratios = [one / other for one, other in zip(taken[ours], taken[theirs], strict=True)]
        self.show(f"  {ours} / {theirs}", ratios, form, **target)
