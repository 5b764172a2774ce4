"""The Snapdragon chips that a model can be compiled for."""

from __future__ import annotations

from dataclasses import dataclass

from tensorglass.errors import InputError

MEBIBYTE = 1 << 20


@dataclass(frozen=True)
class Soc:
    name: str
    model: int
    """Its number in QNN's `Qnn_SocModel_t`."""
    architecture: int
    """The version of its Hexagon tensor processor (HTP)."""
    vtcm_bytes: int
    """The memory next to the HTP, in which activations stay while they fit."""


SOCS = {
    soc.name: soc
    for soc in (
        Soc("SM8450", 36, 69, 8 * MEBIBYTE),
        Soc("SM8475", 42, 69, 8 * MEBIBYTE),
        Soc("SM8550", 43, 73, 8 * MEBIBYTE),
        Soc("SM8650", 57, 75, 8 * MEBIBYTE),
        Soc("SM8750", 69, 79, 8 * MEBIBYTE),
        Soc("SM8850", 87, 81, 8 * MEBIBYTE),
        Soc("SC8380XP", 60, 73, 8 * MEBIBYTE),
    )
}
DEFAULT_SOC = "SM8650"


def soc_named(name: str) -> Soc:
    if str(name).upper() not in SOCS:
        raise InputError(f"unknown SoC {name!r}; choose from {', '.join(SOCS)}")
    return SOCS[name.upper()]
