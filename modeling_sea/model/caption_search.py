"""Beam search as CaMEL does it, and plain sampling, over any `Decoder`."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .decoder_interface import Decoder, DecoderState
from .top_tokens import RoughHead, suits_rough_head, top_log_probabilities


class SpecialTokens(NamedTuple):
    start: int
    end: int
    pad: int


class Hypotheses(NamedTuple):
    """Each image's captions, the most probable first."""

    tokens: Tensor  # (images, n, length): no start token, and padding after the end token
    scores: Tensor  # (images, n): summed log-probability


@torch.no_grad()
def beam_search(
    decoder: Decoder, state: DecoderState, special: SpecialTokens, beams: int, returned: int, max_tokens: int
) -> Hypotheses:
    """Rank by summed log-probability. A finished hypothesis stays in the beam with its score."""
    device, images = state.device, state.images
    result = Hypotheses(
        torch.full((images, returned, max_tokens), special.pad, device=device),
        torch.full((images, returned), -torch.inf, device=device),
    )
    active = torch.arange(images, device=device)
    history = torch.full((images, 1, 1), special.start, device=device)  # one hypothesis to begin with
    scores = torch.zeros(images, 1, device=device)
    finished = torch.zeros(images, 1, dtype=torch.bool, device=device)
    best_next = _ranking(decoder, state, beams)

    for step in range(1, max_tokens + 1):
        width = scores.shape[1]
        scores, parents, tokens = _extend(*best_next(history[..., -1]), scores, finished, beams, special.pad)
        finished = finished.gather(1, parents) | (tokens == special.end)
        rows = parents + width * torch.arange(len(active), device=device)[:, None]
        history = torch.cat([history.flatten(0, 1)[rows], tokens[..., None]], dim=-1)
        result.tokens[active, : scores.shape[1], :step] = history[:, :returned, 1:]
        result.scores[active, : scores.shape[1]] = scores[:, :returned]

        if _time_to_look(step, device):
            # Scores only fall, so nothing can overtake leaders that have finished.
            unfinished = (~finished[:, :returned].all(1)).nonzero()[:, 0]
            if not len(unfinished):
                break
            if _worth_dropping(unfinished, active):
                state.keep_images(unfinished)
                active, history, scores, finished, rows = (
                    tensor[unfinished] for tensor in (active, history, scores, finished, rows)
                )
        state.reorder_cache(rows.flatten())
    return _trim(result, special.end)


def _ranking(decoder: Decoder, state: DecoderState, beams: int) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """Advances by (images, captions) of tokens, and gives the scores and tokens that best follow each."""
    weight = decoder.plain_head()
    rough = RoughHead(weight) if weight is not None and suits_rough_head(weight) else None

    def best_next(tokens: Tensor) -> tuple[Tensor, Tensor]:
        if rough is None:
            logits = decoder.next_logits(tokens, state).float()
            return top_log_probabilities(logits, min(beams, logits.shape[-1]))
        hidden = decoder(tokens[..., None], state).float()
        with torch.autocast("cpu", enabled=False):
            values, best = rough.top(hidden, min(beams, len(rough.weight)))
        return values.unflatten(0, tokens.shape), best.unflatten(0, tokens.shape)

    return best_next


def _extend(
    log_probabilities: Tensor, tokens: Tensor, scores: Tensor, finished: Tensor, beams: int, pad: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The scores, parents and tokens of each image's best continuations."""
    k = tokens.shape[-1]
    log_probabilities.masked_fill_(finished[..., None], -torch.inf)
    log_probabilities[..., 0].masked_fill_(finished, 0.0)  # one way on, with padding, at no cost
    candidates = (scores[..., None] + log_probabilities).flatten(1)
    scores, chosen = candidates.topk(min(beams, candidates.shape[1]))
    return scores, chosen // k, tokens.masked_fill(finished[..., None], pad).flatten(1).gather(1, chosen)


@torch.no_grad()
def sample(
    decoder: Decoder, state: DecoderState, special: SpecialTokens, samples: int, max_tokens: int
) -> Hypotheses:
    """Draw from the model's own distribution, with no temperature or cut-off."""
    device, images = state.device, state.images
    drawn = torch.full((images, samples, max_tokens), special.pad, device=device)
    scores = torch.zeros(images, samples, device=device)
    active = torch.arange(images, device=device)
    tokens = torch.full((images, samples), special.start, device=device)
    finished = torch.zeros_like(tokens, dtype=torch.bool)

    for step in range(1, max_tokens + 1):
        tokens, log_probabilities = _draw(decoder.next_logits(tokens, state).float().softmax(-1))
        drawn[active, :, step - 1] = tokens = tokens.masked_fill(finished, special.pad)
        scores[active] += log_probabilities.masked_fill(finished, 0.0)
        finished |= tokens == special.end
        if _time_to_look(step, device):
            unfinished = (~finished.all(1)).nonzero()[:, 0]
            if not len(unfinished):
                break
            if _worth_dropping(unfinished, active):
                rows = samples * unfinished[:, None] + torch.arange(samples, device=device)
                state.keep_images(unfinished)
                state.reorder_cache(rows.flatten())
                active, tokens, finished = active[unfinished], tokens[unfinished], finished[unfinished]
    scores, order = scores.sort(descending=True)
    return _trim(Hypotheses(drawn.take_along_dim(order[..., None], 1), scores), special.end)


def _draw(probabilities: Tensor) -> tuple[Tensor, Tensor]:
    """With one random number a row, where `multinomial` takes one for every word of the vocabulary."""
    cumulative = probabilities.cumsum(-1)
    draws = torch.rand_like(cumulative[..., -1:]) * cumulative[..., -1:]
    tokens = torch.searchsorted(cumulative, draws, right=True).clamp(max=cumulative.shape[-1] - 1)
    return tokens[..., 0], probabilities.gather(-1, tokens)[..., 0].log()


def real_tokens(tokens: Tensor, end: int) -> Tensor:
    """True up to and including each row's first end token. Padding may be the same token."""
    ends = tokens == end
    return ends.cumsum(-1) - ends.long() == 0


def _time_to_look(step: int, device: torch.device) -> bool:
    """Asking an accelerator what has finished stalls it, so it is asked less often."""
    return device.type == "cpu" or (step >= 10 and step % 2 == 0)


def _worth_dropping(unfinished: Tensor, active: Tensor) -> bool:
    return len(unfinished) <= 0.75 * len(active)  # dropping images copies the keys of the rest


def _trim(found: Hypotheses, end: int) -> Hypotheses:
    longest = int(real_tokens(found.tokens, end).sum(-1).max())
    return Hypotheses(found.tokens[..., :longest], found.scores)
