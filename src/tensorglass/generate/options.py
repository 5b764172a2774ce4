"""The options that decide how tokens are chosen: the user's, and those of an encoder-decoder's configuration."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tensorglass.errors import InputError
from tensorglass.generate import rules
from tensorglass.generate.rules import Rule
from tensorglass.generate.sampling import Sampler, require_count, require_number
from tensorglass.generate.search import Beams, Search
from tensorglass.processors import config
from tensorglass.processors.folder import Folder

_MOST_BEAMS = 64


@dataclass
class Choosing:
    """None stands for the default."""

    temperature: float | None
    top_k: int | None
    top_p: float | None
    seed: int | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    logit_bias: Mapping[int, float] | None
    beams: int | None

    def __post_init__(self) -> None:
        self._is_sampled = self.sampler(0).is_random
        require_number("the repetition penalty", self.repetition_penalty, 0.01, 100)
        require_number("the presence penalty", self.presence_penalty, -100, 100)
        require_number("the frequency penalty", self.frequency_penalty, -100, 100)
        require_count("the number of beams", self.beams, least=1, most=_MOST_BEAMS)
        if self._is_sampled and (self.beams or 1) > 1:
            raise InputError("beam search does not sample; leave out the temperature, top-k and top-p")
        if not isinstance(self.logit_bias, Mapping | None):
            raise InputError("the logit bias must be a dict from tokens to numbers")
        for token, bias in (self.logit_bias or {}).items():
            require_count("a token of the logit bias", token, least=0, most=2**31)
            require_number("a logit bias", bias or 0, -math.inf, 1e6)

    def sampler(self, choice: int) -> Sampler:
        return Sampler(self.temperature, self.top_k, self.top_p, self.seed, choice)

    def search(
        self, sampler: Sampler, stated: Folder | None, start: int, most: int, ends: Collection[int], *more: Rule
    ) -> Search:
        """For at most `most` tokens after the first `start`. `stated` is the folder whose settings apply, if any."""
        chosen = []
        default_penalty = stated and config.generation_number(stated, "repetition_penalty")
        if (penalty := self.repetition_penalty or default_penalty or 1) != 1:
            chosen.append(rules.repetition_penalty(penalty))
        if self.presence_penalty or self.frequency_penalty:
            chosen.append(rules.count_penalties(self.presence_penalty or 0, self.frequency_penalty or 0, start))
        if self.logit_bias:
            chosen.append(rules.biased({token: bias or 0 for token, bias in self.logit_bias.items()}))
        if stated:
            chosen += _stated_rules(stated, start, most, ends)
        return Search(sampler, self._beams(stated), [*chosen, *more], ends, most)

    def _beams(self, stated: Folder | None) -> Beams:
        if stated is None:
            return Beams(self.beams or 1)
        usual = 1 if self._is_sampled else min(int(config.generation_number(stated, "num_beams") or 1), _MOST_BEAMS)
        penalty = config.generation_number(stated, "length_penalty")
        early_stopping = config.generation_setting(stated, "early_stopping") or False
        return Beams(self.beams or usual, 1.0 if penalty is None else penalty, early_stopping)


def _stated_rules(folder: Folder, start: int, most: int, ends: Collection[int]) -> Sequence[Rule]:
    chosen = []
    if (size := int(config.generation_number(folder, "no_repeat_ngram_size") or 0)) > 0:
        chosen.append(rules.no_repeated_ngram(size))
    if least := config.generation_number(folder, "min_length"):
        chosen.append(rules.barred(ends, range(int(least))))
    for key, length in (("forced_bos_token_id", 1), ("forced_eos_token_id", start + most - 1)):
        if tokens := config.generation_tokens(folder, key):
            chosen.append(rules.forced(tokens, length))
    for key, lengths in (("suppress_tokens", None), ("begin_suppress_tokens", range(start, start + 1))):
        if tokens := config.generation_tokens(folder, key):
            chosen.append(rules.barred(tokens, lengths))
    return chosen
