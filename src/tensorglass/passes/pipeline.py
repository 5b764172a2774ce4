"""The passes, in order. A back end's own rules go between the two lists."""

from tensorglass.passes import (
    affine,
    algebra,
    attention,
    folding,
    fusion,
    heads,
    propagation,
    recognition,
    siblings,
    views,
)
from tensorglass.passes.rule import Pass

CLEANUP = (*folding.RULES, *views.RULES, *algebra.RULES)

SIMPLIFY = (
    Pass("fold", CLEANUP),
    Pass("recognise", recognition.RULES),
    Pass("fold into weights", (*CLEANUP, *affine.RULES, *propagation.RULES)),
)
"""The result is portable, and has only ops that standard operators can spell."""

FUSE = (
    Pass("merge matmuls", (*folding.RULES, siblings.merge_sibling_matmuls)),
    Pass("fuse scalar functions", (*folding.RULES, *views.RULES, fusion.fuse_pointwise, *propagation.RULES)),
    Pass("recognise attention", (attention.attention, heads.share_heads, *views.RULES)),
    Pass("fuse epilogues", (fusion.fuse_epilogue,)),
    Pass("fuse prologues", (fusion.fuse_prologue,)),
)
