"""Drawing tokens from logits, and verifying drafts."""

import math
import numbers
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

from . import _native
from ._frameworks import Framework, Jax, framework_named, framework_of
from ._named import FLOAT32, INDEX, INT32, Output, expect_shape, run

_FILTERED_LOGPROBS, _PROBABILITIES, _JOINT, _SPARE_PROMPT = 0x10000, 0x20000, 0x40000, 0x80000
_MAX_TOP_LOGPROBS = 256


class TokensAndStatuses(NamedTuple):
    """A status is 0 for a drawn token, 1 for a NaN, 2 if nothing is allowed and 3 for a bad setting."""

    tokens: Any
    statuses: Any


class TokensAndLogprobs(NamedTuple):
    """What was not asked for is None."""

    tokens: Any
    logprobs: Any
    top_tokens: Any
    top_logprobs: Any
    scored_logprobs: Any
    statuses: Any


class VerifiedDrafts(NamedTuple):
    """Each row's accepted drafts, one more token, and then -1; and how many drafts were accepted."""

    tokens: Any
    accepted: Any


class Field(NamedTuple):
    """A setting in the C struct tamis_sampling, which is seen as an array of `dtype`."""

    name: str
    dtype: str
    place: int
    default: float


FIELDS = (
    Field("temperature", "float32", 2, 1.0),
    Field("top_k", "int32", 3, 0),
    Field("top_p", "float32", 4, 1.0),
    Field("min_p", "float32", 5, 0.0),
    Field("repetition_penalty", "float32", 6, 1.0),
    Field("frequency_penalty", "float32", 7, 0.0),
    Field("presence_penalty", "float32", 8, 0.0),
    Field("seed", "int64", 5, 0),
    Field("step", "int64", 6, 0),
)
_PLAIN = frozenset((int, float))


def _as_number(framework: Framework, value: object) -> float | None:
    """NumPy's scalars count as numbers, and arrays do not."""
    if isinstance(value, framework.array_type) or not isinstance(value, numbers.Real):
        return None
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def _as_int64(array: Any) -> Any:
    return array.astype("int64", copy=False) if hasattr(array, "astype") else array.long()


def _write(framework: Framework, settings: Any, field: Field, value: Any) -> None:
    framework.check(value, field.name)
    if getattr(value, "device", None) != getattr(settings, "device", None):
        raise ValueError(f"{field.name} is on another device than the logits; move it there")
    batch = tuple(settings.shape[:-1])
    if value.ndim and tuple(value.shape) != batch:
        raise ValueError(f"{field.name} must have the shape () or {batch}, not {tuple(value.shape)}")
    if field.dtype != "float32" and "int" not in str(value.dtype):
        raise TypeError(f"{field.name} must hold integers, not {value.dtype}")
    if getattr(value, "requires_grad", False):
        value = value.detach()
    if field.name == "top_k" and value.dtype != framework.module.int32:
        is_unsigned = "uint" in str(value.dtype)
        value = _as_int64(value).clip(-1, 2**31 - 1)  # these ends are still refused, and still off
        if is_unsigned:
            value = value & (2**31 - 1)  # those from 2**63 on had become negative
    if field.name == "seed" and not value.ndim and math.prod(batch) > 1:
        # The settings hold each row's offset already, as the seeds that a single seed of 0 gives.
        settings.view(framework.module.int64)[..., field.place] += _as_int64(value)
    else:
        settings.view(getattr(framework.module, field.dtype))[..., field.place] = value


def _settings(framework: Framework, logits: Any, values: tuple[Any, ...], flags: int = 0) -> Any:
    """The tuple of numbers, if that is what all are; otherwise the settings of every row, on the device."""
    plain, arrays = [*values, flags], []
    for i, value in enumerate(values):
        if type(value) not in _PLAIN:
            plain[i] = _as_number(framework, value)
            if plain[i] is None:
                if not isinstance(value, framework.array_type):
                    raise TypeError(
                        f"{FIELDS[i].name} must be a number or a {framework.name} array, "
                        f"not {type(value).__name__}"
                    )
                plain[i] = FIELDS[i].default
                arrays.append((FIELDS[i], value))
    if not arrays:
        return tuple(plain)
    if not isinstance(framework, Jax):
        return _amended(framework, logits, plain, arrays)
    # Its arrays cannot be amended, so they are made on the host.
    host, device = framework_named("numpy"), framework.device_of(logits)
    like = host.module.empty((*logits.shape[:-1], 1))
    settings = _amended(host, like, plain, [(field, host.module.asarray(value)) for field, value in arrays])
    return framework.jax.device_put(settings, device)


def _amended(framework: Framework, logits: Any, plain: list[float], arrays: list[tuple[Field, Any]]) -> Any:
    settings = _native.settings(framework, logits, tuple(plain))
    if 0 not in settings.shape:
        for field, value in arrays:
            _write(framework, settings, field, value)
    return settings


def _device_settings(
    framework: Framework, like: Any, values: tuple[Any, ...], temperature_last: bool = False
) -> Any:
    """For the rows of `like`."""
    if not like.ndim:
        raise ValueError("logits must have at least one dimension")
    if framework.has_no_data(like):
        return None
    settings = _settings(framework, like, values, int(bool(temperature_last)))
    return _native.settings(framework, like, settings) if isinstance(settings, tuple) else settings


def bias_lists(bias: Mapping[int, float], vocabulary: int) -> tuple[list[int], list[float]]:
    tokens = [operator.index(token) for token in bias]
    for token in tokens:
        if not 0 <= token < vocabulary:
            raise ValueError(f"logit_bias has the token {token}, but the vocabulary has {vocabulary}")
    return tokens, [float(value) for value in bias.values()]


def _bias_arrays(framework: Framework, logits: Any, bias: Any) -> list[Any]:
    module = framework.module
    if isinstance(bias, Mapping):
        tokens, values = bias_lists(bias, logits.shape[-1])
        bias = (
            framework.from_list(logits, tokens, module.int32),
            framework.from_list(logits, values, module.float32),
        )
    if not isinstance(bias, tuple | list) or len(bias) != 2:
        raise TypeError(
            "logit_bias must be a mapping of tokens to numbers, or the two arrays (tokens, values)"
        )
    for array in bias:
        framework.check(array, "logit_bias")
    tokens, values = bias
    values = values.astype("float32", copy=False) if hasattr(values, "astype") else values.float()
    shape = tuple(tokens.shape)
    expect_shape(framework, "the values of logit_bias", values, shape)
    if len(shape) == 1:
        return [
            framework.packed(module.broadcast_to(array, (*logits.shape[:-1], *shape)))
            for array in (tokens, values)
        ]
    return [tokens, values]


def _draw(
    framework: Framework,
    logits: Any,
    settings: Any,
    outputs: dict[str, Output],
    flags: int,
    *,
    logit_bias: Any,
    prompt_lengths: Any,
    **matrices: Any,
) -> dict[str, Any]:
    batch = tuple(logits.shape[:-1])
    if logit_bias is not None:
        matrices["bias_tokens"], matrices["bias_values"] = _bias_arrays(framework, logits, logit_bias)
    for name, array in matrices.items():
        expect_shape(framework, name, array, batch, and_columns=True)
    expect_shape(framework, "prompt_lengths", prompt_lengths, batch)
    inputs = {"logits": logits, "settings": settings, "prompt_lengths": prompt_lengths, **matrices}
    return run(framework, "sample", inputs, outputs, flags)


def _flags(probabilities: bool, joint: bool, spare_prompt: bool) -> int:
    return _PROBABILITIES * bool(probabilities) | _JOINT * bool(joint) | _SPARE_PROMPT * bool(spare_prompt)


def top_count(logprobs: int | None) -> int | None:
    """True asks only for the drawn tokens' own."""
    if logprobs is None or isinstance(logprobs, bool):
        return 0 if logprobs else None
    if not 0 <= logprobs <= _MAX_TOP_LOGPROBS:
        raise ValueError(f"logprobs must be from 0 to {_MAX_TOP_LOGPROBS}, not {logprobs}")
    return logprobs


def sample(
    logits: Any,
    *,
    temperature: Any = 1.0,
    top_k: Any = 0,
    top_p: Any = 1.0,
    min_p: Any = 0.0,
    seed: Any = None,
    step: Any = 0,
    mask: Any = None,
    history: Any = None,
    repetition_penalty: Any = 1.0,
    frequency_penalty: Any = 0.0,
    presence_penalty: Any = 0.0,
    return_statuses: bool = False,
    logit_bias: Any = None,
    prompt_lengths: Any = None,
    spare_prompt: bool = False,
    probabilities: bool = False,
    joint: bool = False,
    temperature_last: bool = False,
    logprobs: int | None = None,
    scored_tokens: Any = None,
    filtered_logprobs: bool = False,
) -> Any:
    """A token for each row of logits, whose last dimension is the vocabulary.

    A setting is a number, or an array on the logits' device with one element or one for each row. A draw
    depends only on the row's logits, settings, seed and step. Given a single seed, row 0 uses it and
    each other row derives its own from it.

    `mask` has a bit for each token, set if it is allowed, in 32-bit words. `history` has the tokens to
    penalise, padded with -1. A row that has a NaN or allows nothing gets token 0 and a status, which
    `return_statuses` returns beside the tokens. Without it, such a row raises ValueError on the CPU, and
    gets token -1 on a GPU.

    `logit_bias` is `{token: value}`, or the arrays `(tokens, values)`. With `probabilities`, the rows are
    those in place of logits. With `logprobs=n` or `scored_tokens`, the result is a TokensAndLogprobs, which
    has the log-probabilities of the drawn tokens, of the n best, and of the scored ones.
    """
    framework = framework_of(logits)
    if seed is None:
        seed = framework.fresh_seed(logits)
    settings = (
        temperature, top_k, top_p, min_p, repetition_penalty, frequency_penalty, presence_penalty, seed, step
    )  # fmt: skip
    has_arrays = not (logit_bias is prompt_lengths is scored_tokens is None)
    has_flags = probabilities or joint or temperature_last or spare_prompt or filtered_logprobs
    if has_arrays or has_flags or logprobs is not None:
        batch, count = tuple(logits.shape[:-1]), top_count(logprobs)
        outputs = {"tokens": Output(logits, INDEX, batch)}
        if count is not None:
            outputs["logprobs"] = Output(logits, FLOAT32, batch)
            outputs["top_tokens"] = Output(logits, INDEX, (*batch, count))
            outputs["top_logprobs"] = Output(logits, FLOAT32, (*batch, count))
        if scored_tokens is not None:
            framework.check(scored_tokens, "scored_tokens")
            outputs["scored_logprobs"] = Output(logits, FLOAT32, tuple(scored_tokens.shape))
        if return_statuses:
            outputs["statuses"] = Output(logits, INT32, batch)
        results = _draw(
            framework, logits, _device_settings(framework, logits, settings, temperature_last), outputs,
            _flags(probabilities, joint, spare_prompt) | _FILTERED_LOGPROBS * bool(filtered_logprobs),
            logit_bias=logit_bias, prompt_lengths=prompt_lengths, mask=mask, history=history,
            scored_tokens=scored_tokens,
        )  # fmt: skip
        if count is not None or scored_tokens is not None:
            return TokensAndLogprobs(*map(results.get, TokensAndLogprobs._fields))
        return TokensAndStatuses(**results) if return_statuses else results["tokens"]
    if not _PLAIN.issuperset(map(type, settings)):
        settings = _settings(framework, logits, settings)
    if return_statuses:
        return TokensAndStatuses(*_native.sample(framework, logits, settings, mask, history, True))
    return _native.sample(framework, logits, settings, mask, history, False)


def sample_distribution(
    logits: Any,
    *,
    temperature: Any = 1.0,
    top_k: Any = 0,
    top_p: Any = 1.0,
    min_p: Any = 0.0,
    mask: Any = None,
    history: Any = None,
    repetition_penalty: Any = 1.0,
    frequency_penalty: Any = 0.0,
    presence_penalty: Any = 0.0,
    logit_bias: Any = None,
    prompt_lengths: Any = None,
    spare_prompt: bool = False,
    probabilities: bool = False,
    joint: bool = False,
    temperature_last: bool = False,
) -> Any:
    """The float32 probabilities that `sample` would draw with, which are 0 where it filters a token out.

    A row that `sample` cannot draw from raises ValueError on the CPU, and is all zeros on a GPU.
    """
    framework = framework_of(logits)
    values = (temperature, top_k, top_p, min_p, repetition_penalty, frequency_penalty, presence_penalty, 0, 0)
    return _draw(
        framework, logits, _device_settings(framework, logits, values, temperature_last),
        {"distribution": Output(logits, FLOAT32, tuple(logits.shape))},
        _flags(probabilities, joint, spare_prompt),
        logit_bias=logit_bias, prompt_lengths=prompt_lengths, mask=mask, history=history,
    )["distribution"]  # fmt: skip


def verify_drafts(
    target_probabilities: Any,
    drafts: Any,
    draft_probabilities: Any = None,
    *,
    seed: Any = None,
    step: Any = 0,
) -> VerifiedDrafts:
    """Speculative sampling: the drafts that are accepted and one more token, which follow the target.

    The shapes are (..., n + 1, vocabulary), (..., n) and (..., n, vocabulary). Leave the last out for drafts
    that were chosen without chance. A draft of -1 ends its chain. `seed` and `step` are as for `sample`, and
    place i uses step + i. A row with a bad probability raises ValueError on the CPU, and is all -1 on a GPU.
    """
    framework = framework_of(target_probabilities)
    framework.check(drafts, "drafts")
    if not drafts.ndim:
        raise ValueError("drafts must have at least one dimension")
    batch, places = tuple(drafts.shape[:-1]), drafts.shape[-1] + 1
    expect_shape(framework, "target_probabilities", target_probabilities, (*batch, places), and_columns=True)
    expect_shape(
        framework, "draft_probabilities", draft_probabilities, (*drafts.shape, target_probabilities.shape[-1])
    )
    values = (
        *(field.default for field in FIELDS[:-2]),
        framework.fresh_seed(drafts) if seed is None else seed,
        step,
    )
    inputs = {
        "target_probabilities": target_probabilities,
        "drafts": drafts,
        "draft_probabilities": draft_probabilities,
        "settings": _device_settings(framework, drafts, values),
    }
    outputs = {"chains": Output(drafts, INDEX, (*batch, places)), "accepted": Output(drafts, INT32, batch)}
    return VerifiedDrafts(*run(framework, "verify", inputs, outputs).values())
