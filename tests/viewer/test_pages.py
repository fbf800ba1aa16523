"""The viewer in Chromium, on a coordinator and on its store."""

import asyncio
import base64
import io
import json
import threading

import PIL.Image
import pytest
from playwright.async_api import expect

from rollmesh.testing import Answer
from tests.support.runs import play_all, samples_of, task
from tests.viewer.conftest import TASKS, viewing

HOSTILE = "\"'></i></title></div><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}"


def graded(run, *prompts, size=1, keys=None):
    keys = keys or [f"task-{index}" for index in range(len(prompts))]
    return play_all(
        run, [task("Graded", p, id=k) for p, k in zip(prompts, keys, strict=True)], size
    )


def column(page, number):
    return page.locator(f"#episodes tbody td:nth-child({number})")


def stat(page, label):
    return page.locator(".stat", has=page.get_by_text(label, exact=True)).locator("dd")


def first_episode(run):
    return next(run.events(kinds=["episode_ended"])).episode_id


async def test_a_run_is_summed_up_filtered_sorted_and_searched(viewer, page, new_run):
    run = new_run(taskset=TASKS, concurrency=1)
    graded(run, "0.25", "oops")
    run.update(policy_version=3)
    graded(run, "1", "Think it over.\n0.25", keys="cd")

    await page.goto(viewer.url("run", run=run.id))
    await expect(column(page, 4)).to_have_text(["0.25", "\N{EN DASH}", "1", "0.25"])
    await expect(stat(page, "Mean reward")).to_have_text("0.5")  # the failure is no 0
    await expect(page.locator("#distribution title")).to_have_text(
        ["2 episodes at 0.25", "1 episode at 1"]
    )
    await expect(page.locator("#versions title")).to_have_text(
        ["Version 0: 0.25 over 1 episode", "Version 3: 0.625 over 2 episodes"]
    )
    await expect(page.locator("#phases th")).to_contain_text(["queued", "model", "scoring"])

    await page.get_by_role("link", name="Reward", exact=True).click()
    await expect(column(page, 4)).to_have_text(["1", "0.25", "0.25", "\N{EN DASH}"])
    await page.locator("#distribution a").first.click()
    await expect(column(page, 4)).to_have_text(["0.25", "0.25"])
    await page.get_by_label("Search").fill("THINK it")
    await page.keyboard.press("Enter")
    await expect(column(page, 2)).to_have_text(["d Think it over. 0.25"])
    await page.get_by_text("Show all").click()
    await page.locator("#failures a", has_text="could not convert").click()
    await expect(column(page, 3)).to_have_text(["failed"])
    await column(page, 1).get_by_role("link").click()
    await expect(page.locator(".failure")).to_contain_text("task in scoring. It has no reward")


async def test_pages_follow_a_run_and_keep_what_was_typed(viewer, page, new_run, model):
    released = threading.Event()

    async def held(call):
        await asyncio.to_thread(released.wait, 120)
        return "1"

    model.script, run = held, new_run(taskset=TASKS)
    await page.goto(viewer.url("run", run=run.id))
    await page.get_by_label("Search").fill("half typed")
    run.submit([task("Graded", "1")], ids=["a/b"])
    await expect(column(page, 3)).to_have_text(["running"])
    await expect(page.get_by_label("Search")).to_have_value("half typed")

    await column(page, 1).get_by_role("link").click()
    await expect(page.get_by_text("The model has not answered yet.")).to_be_visible()
    released.set()
    await expect(page.locator(".message.assistant .text")).to_have_text("1")
    await expect(stat(page, "Reward")).to_have_text("1")


async def test_an_episode_shows_everything_and_shows_it_as_text(viewer, page, new_run, model):
    def script(call):
        if call.prompt.startswith("verdict"):
            return call.prompt
        turns = [
            Answer(reasoning=HOSTILE, tool_calls=[("look", json.dumps({"at": HOSTILE}))]),
            f"rude {HOSTILE}",
            HOSTILE,
        ]
        return turns[call.turn]

    model.script = script
    run = new_run(engine="chat", taskset=TASKS, judge={"name": "fake"})
    png = io.BytesIO()
    PIL.Image.new("RGB", (37, 21), "teal").save(png, "PNG")
    urls = [f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"]
    urls.append("https://pictures.invalid/cat.png")
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    prompt = [{"role": "user", "content": [{"type": "text", "text": HOSTILE}, *parts]}]
    everything = task("Everything", prompt, id=HOSTILE, text=HOSTILE, follow_ups=["again"])
    play_all(run, [everything])

    async def assert_is_all_text():
        await expect(page.locator("main")).to_contain_text(HOSTILE)
        assert not await page.locator("main script, main [onerror]").count()

    await page.goto(viewer.url("run", run=run.id, search=HOSTILE))
    await assert_is_all_text()
    await column(page, 2).get_by_role("link").click()
    await page.wait_for_url("**/group?*")
    await assert_is_all_text()
    await page.locator(".member header a").click()
    await page.wait_for_url("**/episode?*")
    await assert_is_all_text()

    transcript = page.locator("#transcript")
    await expect(transcript.locator(".reasoning .text")).to_have_text(HOSTILE)
    await expect(transcript.locator(".message .call dd")).to_have_text(HOSTILE)
    await expect(transcript.locator("img")).to_have_js_property("naturalWidth", 37)
    await expect(transcript).to_contain_text(urls[1])
    await expect(page.locator(".before .text")).to_have_text([f"seen {HOSTILE}", f"rude {HOSTILE}"])
    await expect(page.locator(".after .text")).to_have_text(
        [f"SEEN {HOSTILE}", f"softened {HOSTILE}"]
    )
    await expect(page.locator("p.fork + .intervention")).to_contain_text("soften")
    await expect(page.locator(".patch .added")).to_have_text(f"+{HOSTILE}")
    await expect(page.locator(".judge > .text")).to_have_text(f"verdict {HOSTILE}")
    await expect(page.locator("#outcome")).to_contain_text(f"ValueError: {HOSTILE}")
    await expect(stat(page, "Reward")).to_have_text("0.5")

    await expect(page.locator(".graph .fork")).to_have_text("a hook replaced the reply")
    await page.locator(".node:not(.chosen)").click()
    await expect(page.locator(".message:target .text")).to_have_text(f"rude {HOSTILE}")


async def test_tokens_are_the_trainers_and_take_three_colourings(viewer, page, new_run, model):
    model.script = lambda call: f"é🙂{HOSTILE}"
    run = new_run()
    play_all(run, [task()])
    (sample,) = samples_of(run)

    await page.goto(viewer.url("episode", run=run.id, id=first_episode(run)))
    await page.get_by_role("link", name="Tokens").click()
    tokens = page.locator(".span i")
    await expect(tokens).to_have_count(len(sample.token_ids))
    shown = await tokens.evaluate_all("all => all.map(i => [i.title, [...i.classList]])")
    for at, (title, classes) in enumerate(shown):
        logprob = f", logprob {sample.logprobs[at]:.4g}" if sample.mask[at] else ""
        assert title == f"Position {at}, id {sample.token_ids[at]}{logprob}"
        assert ("m" in classes, "c" in classes) == (sample.mask[at], sample.is_content[at])
    trained = "".join(await page.locator(".span .m").all_text_contents())
    assert trained.replace("·", "") == f"é🙂{HOSTILE}<|im_end|>"

    colours = set()
    for choice in ("mask", "is_content", "logprob"):
        await page.get_by_label(choice, exact=True).check()
        colours.add(
            await page.locator(".span .m").first.evaluate("i => getComputedStyle(i).background")
        )
    assert len(colours) == 3


async def test_a_group_stands_side_by_side_best_first(viewer, page, new_run, model):
    replies = iter(["0", "oops", "1"])
    model.script = lambda call: next(replies)
    run = new_run(taskset=TASKS)
    graded(run, "Pick a number.", size=3)

    await page.goto(viewer.url("group", run=run.id, id=first_episode(run)[:-2]))
    await expect(page.locator("#shared .message .text")).to_have_text("Pick a number.")
    await expect(page.locator(".member .message .text")).to_have_text(["1", "0", "oops"])
    await expect(page.locator(".member p")).to_contain_text(["advantage +0.5", "advantage -0.5"])
    boxes = [await member.bounding_box() for member in await page.locator(".member").all()]
    assert len({box["y"] for box in boxes}) == 1


async def test_each_attempt_and_each_seat_can_be_read(live, page, new_run, model):
    answers = iter([Answer("down", status=500)])
    model.script = lambda call: next(answers, call.prompt)
    run = new_run(taskset=TASKS, retries={"call": 0})
    play_all(run, [task("Duel")])

    await page.goto(live.url("episode", run=run.id, id=first_episode(run)))
    await page.get_by_role("link", name="right").click()
    await expect(page.locator(".message.assistant .text")).to_have_text("I am right")
    await expect(stat(page, "Reward")).to_have_text("-1")
    await page.get_by_role("link", name="Attempt 1").click()
    await expect(page.locator(".failure")).to_contain_text("down")


async def test_two_runs_are_chosen_and_compared(viewer, page, new_run):
    a, b = new_run(taskset=TASKS), new_run(taskset=TASKS, sampling={"temperature": 0.5})
    graded(a, "0", "0", "0.5", "1")
    graded(b, "1", "0.5", "0.5", "oops")

    await page.goto(viewer.url("runs"))
    await expect(page.locator(f"[data-key='{a.id}'] td:last-child")).to_have_text("0.375")
    await page.get_by_label(f"{a.id} as A").check()
    await page.get_by_label(f"{b.id} as B").check()
    await page.get_by_role("button", name="Compare").click()
    await expect(stat(page, "95% interval, paired")).to_have_text("-0.742 to +1.742")
    await expect(page.locator("#tasks td:last-child")).to_have_text(["+1", "+0.5", "0"])
    await expect(page.locator("#settings")).to_contain_text("sampling.temperature")


async def test_a_page_says_when_the_viewer_has_gone(cluster, page, new_run):
    run = new_run()
    with viewing(cluster.store) as viewer:
        await page.goto(viewer.url("run", run=run.id))
    await expect(page.get_by_role("status")).to_have_text("The viewer does not answer.")


@pytest.mark.parametrize("key", ["", "wrong", "é"])
async def test_nothing_is_shown_without_the_key(live, page, new_run, key):
    run = new_run()
    for path in ("", "runs", "run", "image", "artifact"):
        response = await page.goto(f"{live.origin}/{path}?run={run.id}&key={key}")
        assert response.status == 401
