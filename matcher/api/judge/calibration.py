"""Estimate what a model's answers are worth, from its answers to control pairs.

A judgment's log-odds are added to the pair's, so they must be the answer's log likelihood ratio. If a model says "same"
for 28 of 32 matching controls and for 4 of 32 others, that answer has the probability 30 / (30 + 6) = 0.83, after
smoothing. An answer that is not significantly more frequent where it is right has no probability at all.
"""

import tomllib
from collections import Counter
from pathlib import Path

Row = dict[str, str]  # one row of the judgments table, by column

SAME, DIFFERENT, UNSURE = ANSWERS = ("same", "different", "unsure")
_CONTROL_PAIRS_FILE = Path(__file__).with_name("control_pairs.toml")
_SIGNIFICANCE_LEVEL = 0.001  # of Fisher's exact test: the chance that a random judge's answer becomes evidence
_PSEUDO_COUNT = 2  # Agresti and Coull's smoothing, so that few controls give weak evidence
# The names decide every control pair, but not every real one: a large model erred on 11% of uncertain ledger pairs.
_MAX_PROBABILITY = 0.89


def load_control_pairs() -> list[Row]:
    """Return the control pairs, with matching and other pairs alternating."""
    pairs = tomllib.loads(_CONTROL_PAIRS_FILE.read_text("utf-8"))
    return [
        {"left_name": left_name, "right_name": right_name, "expected": expected}
        for both in zip(pairs[SAME], pairs[DIFFERENT], strict=True)
        for expected, (left_name, right_name) in zip((SAME, DIFFERENT), both, strict=True)
    ]


def estimate_probabilities(answers: list[Row]) -> dict[str, float]:
    """Return the probability of a match for each informative answer: some or none of SAME and DIFFERENT."""
    from scipy.stats import fisher_exact

    counts = Counter((row.get("expected"), row["answer"]) for row in answers)
    probabilities = {}
    for answer, opposite in ((SAME, DIFFERENT), (DIFFERENT, SAME)):
        # How often the model gave `answer` and another answer, where it is right and where it is wrong.
        contingency = [
            [counts[expected, answer], counts[expected, opposite] + counts[expected, UNSURE]]
            for expected in (answer, opposite)
        ]
        if fisher_exact(contingency, alternative="greater").pvalue < _SIGNIFICANCE_LEVEL:
            right_rate, wrong_rate = ((row[0] + _PSEUDO_COUNT) / (sum(row) + 2 * _PSEUDO_COUNT) for row in contingency)
            confidence = min(right_rate / (right_rate + wrong_rate), _MAX_PROBABILITY)
            probabilities[answer] = round(confidence if answer == SAME else 1 - confidence, 3)
    return probabilities


def describe_calibration(answers: list[Row]) -> str:
    def describe_accuracy(expected: str) -> str:
        given = [row["answer"] for row in answers if row.get("expected") == expected]
        return f"{given.count(expected)} of {len(given)}"

    accuracy = (
        f"The judge was right on {describe_accuracy(SAME)} matching control pairs "
        f"and on {describe_accuracy(DIFFERENT)} others"
    )
    probabilities = estimate_probabilities(answers)
    if not probabilities:
        return f"{accuracy}. That is not clearly better than chance, so its answers change nothing; try a larger model."
    effects = [f"{answer!r} has the probability {probability}" for answer, probability in probabilities.items()]
    return f"{accuracy}, so its answer {' and '.join(effects)}."
