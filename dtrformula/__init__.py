"""Optimal dynamic treatment regimes from R-style formulas."""

from dtrformula import simulation
from dtrformula.api import evaluate, fit
from dtrformula.design.stage import Rule, Stage
from dtrformula.errors import DTRError, DTRWarning
from dtrformula.estimation.methods import AIPWE, DR, DWOLS, IPWE, ALearning, QLearning, QShared
from dtrformula.results.base import Results
from dtrformula.results.evaluation import Evaluation
from dtrformula.results.regime import Regime, load

__version__ = "0.1.0"
__all__ = [
    "AIPWE",
    "DR",
    "DWOLS",
    "IPWE",
    "ALearning",
    "DTRError",
    "DTRWarning",
    "Evaluation",
    "QLearning",
    "QShared",
    "Regime",
    "Results",
    "Rule",
    "Stage",
    "evaluate",
    "fit",
    "load",
    "simulation",
]
