"""Images over three turns: the example, through the real services and `audit`."""

import io
import json

import PIL.Image
import PIL.ImageColor
import pytest
from typer.testing import CliRunner

from tests.policy.support import transformers

# isort: split
# The import above skips this file where torch is missing.
from rollmesh.cli.main import app
from rollmesh.cli.stored import open_run
from rollmesh_client.policy import serve_policy
from rollmesh_environments.color_codeword import LETTERS
from tests.policy.vision_models import SMOL_VLM, idefics3
from tests.support.cluster import rollmesh
from tests.support.hub import download
from tests.support.stores import change_node


def tiny_model(folder):
    for part in idefics3():
        part.save_pretrained(folder)


def smol_vlm(folder):
    """With each image as one tile."""
    stock = download(SMOL_VLM, weights=True)
    transformers.AutoModelForImageTextToText.from_pretrained(stock).save_pretrained(folder)
    processor = transformers.AutoProcessor.from_pretrained(stock, do_image_splitting=False)
    processor.save_pretrained(folder)


def audit(out, model):
    flags = ["-m", str(model), "--tolerance=0.001", "--json"]
    result = CliRunner().invoke(app, ["audit", str(out), *flags], catch_exceptions=False)
    return result.exit_code, json.loads(result.stdout)["passed"]


@pytest.mark.parametrize("save", [tiny_model, pytest.param(smol_vlm, marks=pytest.mark.slow)])
def test_a_run_passes_audit_until_an_image_is_swapped(save, tmp_path):
    save(model := tmp_path / "model")
    out, settings = tmp_path / "out", ["-n1", "--set=sampling.max_tokens=5"]
    result = rollmesh("eval", "color-codeword", "-m", f"local:{model}", "-o", out, *settings)
    assert result.returncode == 0, result.stdout + result.stderr

    with open_run(out, None) as stored:
        [(_, sample)], [episode] = stored.samples(), stored.episodes()
        images = [stored.reader.read_blob(image.blob.sha256) for image in sample.images]
    pictures = [PIL.Image.open(io.BytesIO(data)) for data in images]
    letters = {PIL.ImageColor.getrgb(colour): letter for colour, letter in LETTERS.items()}
    shown = "".join(letters[each.getpixel((0, 0))] for each in pictures)
    assert shown == json.loads(episode.task_json)["answer"]
    processor = transformers.AutoProcessor.from_pretrained(model)
    [tokens] = processor(text="<image>", images=pictures[:1])["input_ids"]
    asks = [span for span in sample.spans if span.role == "user"]
    assert len(asks) == 3
    for image, ask in zip(sample.images, asks, strict=True):
        assert ask.start < image.start < image.end < ask.end
        assert sample.token_ids[image.start : image.end] == list(tokens)

    assert audit(out, model) == (0, True)
    first = sample.images[0].blob
    change_node(out, lambda node: node.message.images[0].blob.CopyFrom(first), sampled=False)
    assert audit(out, model) == (1, False)


def test_a_trainer_serves_it_with_its_own_processor(new_run):
    module, processor = idefics3()
    with serve_policy(module, tokenizer=str(download(SMOL_VLM)), processor=processor) as policy:
        run = new_run(taskset="color-codeword", model=policy.settings, sampling={"max_tokens": 2})
        run.submit(run.tasks(limit=1))
        [group] = run.groups(until_idle=True)
    [sample] = group.samples
    assert len(sample.images) == 3
    assert (sample.token_ids == processor.image_token_id).sum() == 3 * 5 * 4
