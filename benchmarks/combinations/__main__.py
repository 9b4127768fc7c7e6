"""Every cell that submission accepts must give a right answer. Prints those that do not.

    python -m benchmarks.combinations [PATTERN ...] [--seed 1] [--all] [--times]

A cell is named like "gamma+hurdle (1|g) reml", "copula joe+180 gamma (1|g) reml" or "hmm example geyser", and * in a
pattern is any text. Without --all, a covering sample of the regressions runs.
"""

import argparse
import sys
import time
import traceback
from collections import Counter
from fnmatch import fnmatch

import numpy as np

from benchmarks.combinations.cells import FIXED, covering_sample, every_cell
from benchmarks.combinations.checks import ANALYSES, Trial
from benchmarks.combinations.copulas import copula_trials
from benchmarks.combinations.other_kinds import ExampleTrial, example_trials
from core.errors import FitError

_REFITTING = ("bootstrap", "envelope")
_QUICK_RESPONSES = ("gaussian", "poisson", "binomial", "gamma")


class Sweep:
    def __init__(self, seed):
        self.generator, self.met, self.outcomes = np.random.default_rng(seed), set(), Counter()

    def run(self, trial):
        if self.passes(trial, "fit", trial.check_fit):
            for type_ in trial.fit.prediction_types:
                self.passes(trial, f"predict {type_}", trial.check_prediction, type_)
            for kind in self.analyses_of(trial):
                self.passes(trial, kind, trial.check_analysis, kind)

    def analyses_of(self, trial):
        if isinstance(trial, Trial):
            return filter(None, [self.next_analysis(trial)])
        kinds = list(filter(trial.accepts, trial.analyses))
        if isinstance(trial, ExampleTrial):
            return kinds
        quick = [kind for kind in kinds if trial.term.sort == FIXED or kind not in _REFITTING]
        return [quick[self.generator.integers(len(quick))]]

    def next_analysis(self, trial):
        """One that is new to the cell's family or form, or to its term or estimator. Refits go to the quick cells."""
        cell = trial.cell
        is_quick_model = cell.term.sort == FIXED and cell.estimator != "boosting"
        is_quick_response = cell.response.name in _QUICK_RESPONSES
        of_response, of_model = (
            [cell.response.family, cell.response.form],
            [(cell.estimator, cell.term.sort), cell.term],
        )
        for kind in self.generator.permutation(list(ANALYSES)).tolist():
            parts = [*of_response, *of_model]
            if kind in _REFITTING:
                parts = of_response * is_quick_model + of_model[:1] * is_quick_response
            if (pairs := {(kind, part) for part in parts}) - self.met and trial.accepts(kind):
                self.met |= pairs
                return kind
        return None

    def passes(self, trial, step, check, *arguments):
        outcome, message = "right", ""
        try:
            check(*arguments)
        except AssertionError as error:
            outcome, message = "wrong", str(error)
        except FitError as error:
            outcome, message = "refused late", error.message
        except Exception:  # noqa: BLE001
            outcome, message = "internal error", traceback.format_exc(limit=-3)
        self.outcomes[outcome] += 1
        if outcome != "right":
            print(f"{outcome}: {trial.name}: {step}: {message}", flush=True)
        return outcome == "right"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--times", action="store_true", help="print each cell's processor time")
    options = parser.parse_args()
    cells = every_cell(options.seed) if options.all else covering_sample(options.seed)
    trials = [*map(Trial, cells), *copula_trials(options.seed), *example_trials()]
    named = [trial for trial in trials if any(fnmatch(trial.name, pattern) for pattern in options.patterns)]
    chosen = [trial for trial in named if not isinstance(trial, Trial) or trial.cell.is_accepted()]
    sweep = Sweep(options.seed)
    for trial in chosen:
        began = time.process_time()
        sweep.run(trial)
        # Its fit would otherwise stay in memory.
        vars(trial).pop("fit", None)
        if options.times:
            print(f"{time.process_time() - began:.2f} s: {trial.name}", flush=True)
    print(f"{len(chosen)} cells in {time.process_time():.0f} s of processor time; steps: {dict(sweep.outcomes)}")
    return set(sweep.outcomes) != {"right"}


if __name__ == "__main__":
    sys.exit(main())
