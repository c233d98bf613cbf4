"""A language model from the Hugging Face hub, ready to be asked. Notebook 12 does the asking."""

from collections.abc import Iterator
from typing import Any

import joblib
import pandas as pd
import torch

from fairens.errors import InputError
from fairens.training.pool import status_line


def load(name: str) -> tuple[Any, Any]:
    """The tokenizer and the model of that name or folder. From now on, torch uses every core.

    The model may have an encoder, as T5 does, or may go on from its prompt, as GPT does.
    """
    try:
        import transformers.activations
    except ImportError:
        raise InputError("A language model needs transformers: pip install transformers") from None
    try:
        has_encoder = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        kind = (
            transformers.AutoModelForSeq2SeqLM if has_encoder else transformers.AutoModelForCausalLM
        )
        model = kind.from_pretrained(name).float().eval()
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot load the language model {name!r}: {error}") from error
    for place, part in [*model.named_modules()]:  # the same function, in one pass and not eight
        if isinstance(part, transformers.activations.NewGELUActivation):
            model.set_submodule(place, torch.nn.GELU("tanh"))
    tokenizer.padding_side = "right" if has_encoder else "left"
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    # The model's own advice, such as a penalty for repeating the prompt, would bend the samples.
    own = model.generation_config
    model.generation_config = transformers.GenerationConfig(
        decoder_start_token_id=own.decoder_start_token_id,
        eos_token_id=own.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    torch.set_num_threads(joblib.cpu_count())
    return tokenizer, model


def batches(table: pd.DataFrame, size: int, name: str) -> Iterator[pd.DataFrame]:
    """A table's rows, so many at a time, with a few lines on how many are done."""
    starts = range(0, len(table), size)
    with status_line() as show:
        for done, start in enumerate(starts):
            if done % max(len(starts) // 2, 10) == 0:
                show(f"{name}: asked {start:,} of {len(table):,}")
            yield table.iloc[start : start + size]
