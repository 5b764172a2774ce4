"""Rewrites a model so that a target accepts more of it."""

from tensorglass.targets.repair.repairer import Repair, repair

__all__ = ["Repair", "repair"]
