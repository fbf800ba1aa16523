"""Tiny vision models with random weights, and real processors."""

import io

import PIL.Image
import tokenizers

from tests.policy.support import TINY, torch, transformers
from tests.support.hub import download

SMOL_VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
TEXT = TINY | {"max_position_embeddings": 256}
EYES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
EYES |= {"num_attention_heads": 2, "image_size": 32, "patch_size": 8, "initializer_range": 0.3}


def picture(colour, size=(40, 40), format="PNG"):
    PIL.Image.new("RGB", size, colour).save(file := io.BytesIO(), format)
    return file.getvalue()


def built(config):
    torch.manual_seed(0)
    return transformers.AutoModelForImageTextToText.from_config(config).eval()


def idefics3():
    """SmolVLM's own processor and template, with tiles of 32 pixels and 4 tokens."""
    processor = transformers.AutoProcessor.from_pretrained(
        download(SMOL_VLM),
        size={"longest_edge": 64},
        max_image_size={"longest_edge": 32},
        image_seq_len=4,
    )
    text = TEXT | {"model_type": "llama", "vocab_size": len(processor.tokenizer)}
    config = transformers.Idefics3Config(
        text_config=text | {"max_position_embeddings": 400},
        vision_config=EYES,
        image_token_id=processor.image_token_id,
        scale_factor=2,
        pad_token_id=0,
    )
    return built(config), processor


def words(template, **marks):
    """A tokenizer that knows a few words. The marks have the ids from 3 up."""
    known = ["<pad>", "<s>", "</s>", *marks.values(), "?", "What", "is", "this", "and"]
    model = tokenizers.models.WordLevel({word: id for id, word in enumerate(known)}, "?")
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        pad_token="<pad>",
        bos_token="<s>",
        eos_token="</s>",
        extra_special_tokens=marks,
    ), "{% for part in messages[0].content %}{{ part.text or '" + template + "' }}{% endfor %}"


def qwen2_vl():
    """Its positions have three axes, and an image takes fewer of them than it has tokens."""

    class WithoutVideo(transformers.Qwen2VLProcessor):  # which would need torchvision
        def check_argument_for_proper_class(self, name, argument):
            pass

    tokenizer, template = words(
        "<a><image><z>", start="<a>", end="<z>", image_token="<image>", video_token="<video>"
    )
    eyes = transformers.Qwen2VLImageProcessorPil(patch_size=4, min_pixels=64, max_pixels=1024)
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}
    config = transformers.Qwen2VLConfig(
        text_config=TEXT | {"rope_parameters": rope},
        vision_config={
            "depth": 1,
            "embed_dim": 16,
            "hidden_size": 32,
            "num_heads": 2,
            "patch_size": 4,
        },
        vision_start_token_id=3,
        vision_end_token_id=4,
        image_token_id=5,
        video_token_id=6,
    )
    return built(config), WithoutVideo(eyes, tokenizer, chat_template=template)


def gemma3():
    """An image's tokens see each other, which the model learns from their types."""
    tokenizer, template = words("<a>", boi_token="<a>", eoi_token="<z>", image_token="<image>")
    eyes = transformers.Gemma3ImageProcessorPil(size={"height": 32, "width": 32})
    config = transformers.Gemma3Config(
        text_config=TEXT | {"head_dim": 16},
        vision_config=EYES,
        mm_tokens_per_image=4,
        boi_token_index=3,
        eoi_token_index=4,
        image_token_index=5,
    )
    module = built(config)
    torch.nn.init.normal_(module.model.multi_modal_projector.mm_input_projection_weight)
    return module, transformers.Gemma3Processor(eyes, tokenizer, template, image_seq_length=4)
