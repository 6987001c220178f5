"""The risk sets of the event times as paths in a forest, so that sums over them are cumulative.

An *entry* of the forest stands for a row. The risk set of an event time is the path from a root to
one entry, and ends with the rows that have their event then. The entries come in *runs*, in which
each is the child of the one before.

With right censoring a stratum is one run, from its latest time to its earliest. A row that enters
late must leave that sum again, and subtracting it would lose every digit where hazards differ
widely. So the event times are halved until no row enters within a part, as in a segment tree. A
row then has O(log n) entries, and nothing is ever subtracted.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class RiskSets:
    """The first three are the forest. The others are by event time, in order of stratum and time.

    row      (entries) the row that each stands for
    runs     (runs, 3) the first entry, one past the last, and the first's parent or −1
    ties     (ties, 3) for each time with several events: the parent of their first entry or −1,
             that first entry, and the last
    last     the entry at which its risk set ends
    events   how many it has
    """

    row: np.ndarray
    runs: np.ndarray
    ties: np.ndarray
    last: np.ndarray
    events: np.ndarray
    stratum: np.ndarray
    time: np.ndarray


def _spans(
    times: np.ndarray, event: np.ndarray, strata: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each row is at risk at the event times low to high − 1. Then their strata and times."""
    distinct, rank = np.unique(times, return_inverse=True)
    start, stop = strata.astype(np.int64) * len(distinct) + rank.reshape(times.shape).T
    keys = np.unique(stop[event])
    low, high = keys.searchsorted([start, stop], "right")
    return low, high, keys // len(distinct), distinct[keys % len(distinct)]


def ever_at_risk(times: np.ndarray, event: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Flags the rows that are in some risk set. The arguments are as for `risk_sets`."""
    low, high, _, _ = _spans(times, event, strata)
    return np.asarray(low < high)


def risk_sets(times: np.ndarray, event: np.ndarray, strata: np.ndarray) -> RiskSets:
    """A row is at risk in (times[:, 0], times[:, 1]], and `event` flags one at the end of that."""
    low, high, stratum, time = _spans(times, event, strata)
    # A run is sorted by a key, downwards. With t the last event time at which a row is at risk, its
    # key is 2t if it fails then, and 2t + 1 if not. So a risk set's events come last.
    row, node, place, node_parent = _segment_tree(low, 2 * high - 1 - event, stratum)
    order = np.lexsort((-place, node))
    row, node, place = row[order], node[order], place[order]

    ends = np.bincount(node, minlength=len(node_parent)).cumsum()
    firsts, tip = np.append(0, ends[:-1]), np.full(len(ends) + 1, -1)
    for each, (first, end, above) in enumerate(
        np.column_stack([firsts, ends, node_parent]).tolist()
    ):
        tip[each] = end - 1 if end > first else tip[above]
    runs = np.column_stack([firsts, ends, tip[node_parent]])[ends > firsts]
    parent = np.arange(len(row)) - 1
    parent[runs[:, 0]] = runs[:, 2]

    failing = np.flatnonzero(place % 2 == 0)
    _, at, events = np.unique(place[failing], return_index=True, return_counts=True)
    first, last = failing[at], failing[at] + events - 1
    ties = np.column_stack([parent[first], first, last])[events > 1]
    return RiskSets(row, runs, ties, last, events, stratum, time)


def _segment_tree(
    low: np.ndarray, joins: np.ndarray, stratum: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """By entry, its row, its node and its sort key there; and each node's parent or −1.

    A node is a range of event times, and a root is a stratum. One within which no row enters is a
    leaf, with all of its rows. Any other keeps those that outlast it, and passes on the rest.
    """
    starts = np.flatnonzero(np.diff(stratum, prepend=-1))
    ends = np.append(starts[1:], len(stratum))
    row = np.flatnonzero(2 * low <= joins)
    node = starts.searchsorted(low[row], "right") - 1
    parents, levels, numbered = [np.full(len(starts), -1)], [], 0
    while len(row):
        late, latest = low[row] > starts[node], 2 * ends[node] - 1
        halved = np.bincount(node, late, len(starts)) > 0
        kept = ~halved[node] | (~late & (joins[row] >= latest))
        levels.append((row[kept], numbered + node[kept], np.minimum(joins[row], latest)[kept]))
        row, node = row[~kept], (halved.cumsum() - 1)[node[~kept]]

        parents.append(np.tile(numbered + np.flatnonzero(halved), 2))
        numbered, starts, ends = numbered + len(starts), starts[halved], ends[halved]
        middles = (starts + ends) // 2
        earlier, later = low[row] < middles[node], joins[row] >= 2 * middles[node]
        row = np.append(row[earlier], row[later])
        node = np.append(node[earlier], node[later] + len(middles))
        starts, ends = np.append(starts, middles), np.append(middles, ends)
    row, node, place = map(np.concatenate, zip(*levels, strict=True))
    return row, node, place, np.concatenate(parents)
