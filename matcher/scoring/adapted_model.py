"""A correction to the built-in pair model that was trained on a user's labels, and its file format."""

import dataclasses
import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import matcher
from matcher.errors import MatcherError, Parameter
from matcher.io.tables.formatting import format_count
from matcher.names.features.definitions import FEATURES
from matcher.scoring.model import PairModel, build_linear_correction

_FORMAT_NAME = "company-matcher adapted model"
_FORMAT_VERSION = 1
_MAX_FILE_BYTES = 50_000_000
_MAX_MAGNITUDE = 1e6


class FeatureTerm(NamedTuple):
    """Adds `weight * (value - mean)`. It averages 0, so removing a feature does not shift every score."""

    weight: float
    mean: float


class PairAccuracy(NamedTuple):
    """Accuracy on the labeled pairs, at a threshold of 0.5."""

    precision: float
    recall: float
    f1: float


class Validation(NamedTuple):
    """The labeled pairs, and the accuracy on them before training and, cross-validated, after it."""

    match_count: int
    non_match_count: int
    before: PairAccuracy
    after: PairAccuracy


@dataclasses.dataclass(frozen=True, repr=False)
class AdaptedModel:
    """The result of `train`. Pass it, or the path that it was saved to, as `model`.

    A pair's log-odds are those of the built-in model, plus `intercept`, plus a term for each feature, plus the
    weight of each token that only one of the two names has.

    Attributes:
        features: By feature name. A feature that this release lacks is ignored.
        token_weights: By normalized token.
        validation: The accuracy before and after training. None for a model that was loaded from a file.
    """

    intercept: float
    features: Mapping[str, FeatureTerm]
    token_weights: Mapping[str, float]
    validation: Validation | None = None

    def apply_to(self, base: PairModel) -> PairModel:
        """Return `base` with this correction added."""
        terms = {name: term for name, term in self.features.items() if name in FEATURES}
        intercept = self.intercept - math.fsum(term.weight * term.mean for term in terms.values())
        feature_weights = {name: term.weight for name, term in terms.items()}
        correction = build_linear_correction(intercept, feature_weights, self.token_weights)
        return base._replace(corrections=(*base.corrections, correction))

    def to_json(self) -> str:
        """Return the text of a model file."""
        content = {
            "format": _FORMAT_NAME,
            "version": _FORMAT_VERSION,
            "matcher_version": matcher.__version__,
            "intercept": self.intercept,
            "features": {name: term._asdict() for name, term in self.features.items()},
            "token_weights": dict(self.token_weights),
        }
        return json.dumps(content, indent=2, ensure_ascii=False) + "\n"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, atomically.

        Args:
            path: The file to write.

        Raises:
            MatcherError: `path` cannot be written.
        """
        from matcher.io.writers.atomic import write_text

        write_text(self.to_json(), path)

    def __repr__(self) -> str:
        feature_count = format_count(len(self.features), "feature")
        lines = [f"Adapted the weights of {feature_count} and {format_count(len(self.token_weights), 'token')}."]
        if self.validation is not None:
            match_count, non_match_count, before, after = self.validation
            lines += [
                f"Labeled pairs: {match_count:,} matching, {non_match_count:,} not matching.",
                f"{'':26}precision  recall     F1",
                *(
                    f"{title:26}{accuracy.precision:9.3f}{accuracy.recall:8.3f}{accuracy.f1:7.3f}"
                    for title, accuracy in (("Before", before), ("After (cross-validated)", after))
                ),
            ]
        return "\n".join(lines)


ModelLike: TypeAlias = AdaptedModel | PairModel | str | os.PathLike[str]


def resolve_model(model: ModelLike | None) -> AdaptedModel | PairModel | None:
    """Return the model that the `model` keyword specifies. Raises MatcherError if it specifies none."""
    if isinstance(model, str | os.PathLike):
        return read_adapted_model(Path(model))
    if model is not None and not isinstance(model, AdaptedModel | PairModel):
        raise MatcherError(Parameter("model"), f" must be a result of train or a path; got {type(model).__name__}.")
    return model


def read_adapted_model(path: Path) -> AdaptedModel:
    """Read a model file. Raises MatcherError if it is missing, malformed or in a newer format."""
    try:
        with path.expanduser().open("rb") as stream:
            content = json.loads(stream.read(_MAX_FILE_BYTES))
        if content["format"] != _FORMAT_NAME:
            raise ValueError(content["format"])
        if content["version"] <= _FORMAT_VERSION:
            return AdaptedModel(
                _parse_number(content["intercept"]),
                {
                    name: FeatureTerm(_parse_number(term["weight"]), _parse_number(term["mean"]))
                    for name, term in content["features"].items()
                },
                {token: _parse_number(weight) for token, weight in content["token_weights"].items()},
            )
    except OSError as error:
        raise MatcherError(f"Cannot read the model {path}: {str(error.strerror).lower()}.") from error
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise MatcherError(f"Cannot read the model {path}: it is damaged, or was not written by train.") from error
    raise MatcherError(f"Cannot read the model {path}: a newer release wrote it; upgrade, or train it again.")


def _parse_number(value: Any) -> float:
    if not (math.isfinite(value) and abs(value) <= _MAX_MAGNITUDE):
        raise ValueError(value)
    return float(value)
