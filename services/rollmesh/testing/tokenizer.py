"""A small tokenizer that needs no download."""

import json
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

CHATML = (Path(__file__).parent / "chatml.jinja").read_text(encoding="utf-8")
IMAGE = "<|image|>"
"""For a template to write in the place of an image."""

_SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
_TAGS = [f"<{end}{tag}>" for tag in ("think", "tool_call", "tool_response") for end in ("", "/")]
# Enough for common words, and runs of newlines, to be single tokens as in a real vocabulary.
_CORPUS = (
    "system user assistant tool name arguments command bash echo done hello world the answer is "
    'What is it? {"name": "bash"} one two three 10 20 42\n\n\n  indented\n\n'
)


def write_tokenizer(folder: Path, template: str = CHATML) -> Path:
    """A byte-level BPE with ChatML's control tokens, in Hugging Face's layout."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=_SPECIAL,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([_CORPUS, *_CORPUS.split()], trainer)
    tokenizer.add_tokens(_TAGS)
    tokenizer.add_special_tokens([IMAGE])
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": "<|im_end|>",
        "chat_template": template,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder
