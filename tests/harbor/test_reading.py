import json

import pytest

from rollmesh.core.errors import InputError
from rollmesh.ecosystems.harbor import harbor, rewards
from rollmesh.ecosystems.harbor.compose_file import env_file
from rollmesh.ecosystems.harbor.variables import fill, fill_all
from tests.harbor.samples import COMPOSE, HOST, SECRET, samples
from tests.harbor.support import IMAGE, PYTHON, load, task, write, write_all

DOCKERFILE = "FROM scratch AS first\nWORKDIR /other\nFROM scratch\nWORKDIR /app\nworkdir src\n"


@pytest.fixture(autouse=True)
def host(monkeypatch):
    for name, value in HOST.items():
        monkeypatch.setenv(name, value)


def composed(text):
    return task() | {COMPOSE: text}


def db(settings):
    return composed(f"services:\n  db: {{ image: db, {settings} }}")


def test_the_prompt_limits_and_resources_are_the_tasks(tmp_path):
    toml = IMAGE + "cpus = 0.5\nmemory_mb = 256\ngpus = 1\n[agent]\ntimeout_sec = 30\nuser = 7\n"
    toml += "[metadata]\nmade = 2025-01-02"
    read = load(tmp_path, task(toml, "# canary 1\n<!-- CANARY -->\n\n# Do it\n# canary\n"))
    assert (read.id, read.image, read.prompt) == ("task", PYTHON, "# Do it\n# canary\n")
    expected = {"cpus": 0.5, "memory_mb": 256, "gpus": 1, "user": "7", "network": ["open"]}
    assert expected.items() <= read.sandbox.items()
    assert (read.limits["seconds"], read.metadata) == (30, {"made": "2025-01-02"})


def test_files_from_windows_read_the_same(tmp_path):
    files = task(instruction="<!-- canary -->\nOne\nTwo\n") | {
        COMPOSE: "services:\n  db:\n    image: db"
    }
    clean = load(tmp_path, files)
    saved = {name: text.replace("\n", "\r\n").encode("utf-8-sig") for name, text in files.items()}
    with pytest.raises(InputError, match=r"test\.sh has CRLF line ends"):
        load(tmp_path, saved)
    saved["tests/test.sh"] = files["tests/test.sh"]
    assert load(tmp_path, saved) == clean


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ('memory = "2g"', {"memory_mb": 2048}),
        ('memory = "512M"\nmemory_mb = 512', {"memory_mb": 512}),
        ("allow_internet = false", {"network": ["none"]}),
        ('allow_internet = false\nnetwork_mode = "public"', {"network": ["open"]}),
        ('network_mode = "allowlist"', {"network": ["none"]}),
    ],
)
def test_old_spellings_and_network_modes(tmp_path, lines, expected):
    assert expected.items() <= load(tmp_path, task(IMAGE + lines)).sandbox.items()


@pytest.mark.parametrize(
    ("toml", "settings", "expected"),
    [
        (IMAGE, {}, (PYTHON, False, None)),
        (IMAGE, {"dockerfile": "build"}, (None, True, None)),
        ("", {"image": "other"}, (None, True, None)),
        ("", {"dockerfile": "ignore"}, (None, False, "/app/src")),
        ("", {"dockerfile": "ignore", "image": "other"}, ("other", False, "/app/src")),
    ],
)
def test_which_image_it_gets(tmp_path, toml, settings, expected):
    read = load(tmp_path, task(toml, environment__Dockerfile=DOCKERFILE), **settings)
    assert (read.image, bool(read.dockerfile), read.sandbox.get("workdir")) == expected


def test_a_step_inherits_all_but_the_verifiers_time_limit(tmp_path):
    files = samples()["steps"]
    files["task.toml"] += '[agent]\ntimeout_sec = 9\n[verifier]\ntimeout_sec = 8\nuser = "u"'
    first, second, third = load(tmp_path, files).plan.steps
    assert (first.seconds, first.grading.seconds, first.grading.user) == (9, 600, "u")
    assert (second.grading.tests, third.grading.tests) == (
        ["tests", "steps/second/tests"],
        ["tests"],
    )


WAIVABLE = {
    "tpu": task(IMAGE + 'tpu = { type = "v4", topology = "2x2" }'),
    "gpu_types": task(IMAGE + 'gpu_types = ["H100"]'),
    "skills_dir": task(IMAGE + 'skills_dir = "/skills"'),
    "trajectory.json": task(trajectory_json="{}"),
    "environment.teleport": task('schema_version = "1.10"\n' + IMAGE + "teleport = true"),
    "compose.privileged": db("privileged: true"),
    "compose.build.args": db("build: { context: ., args: { A: b } }")
    | {"environment/Dockerfile": ""},
    "compose.restart": db("restart: always"),
    "compose.network_mode": db("network_mode: host"),
    "compose.networks": db("networks: [back]"),
    "compose.internal": composed("networks: { default: { internal: true } }"),
    "compose.volumes": db("volumes: ['/etc:/etc']"),
    "compose.read_only": composed("services: { main: { volumes: ['.:/data:ro,z'] } }"),
    "compose.expose": composed(
        "services: { main: { expose: [80] }, db: { image: a, ports: ['8080:80/tcp'] } }"
    ),
}


@pytest.mark.parametrize("name", WAIVABLE)
def test_what_cannot_be_honoured_is_refused_by_name_until_it_is_waived(tmp_path, name):
    with pytest.raises(InputError, match=f"task: {name} cannot be honoured"):
        load(tmp_path, WAIVABLE[name])
    assert load(tmp_path, WAIVABLE[name], ignore=[name]).prompt


def test_a_key_that_harbor_ignores_gets_a_warning(tmp_path, caplog):
    assert load(tmp_path, task(IMAGE + "[verifier]\nrestart_it = false")).prompt
    assert "verifier.restart_it" in caplog.text


SERVER = IMAGE + '[[environment.mcp_servers]]\nname = "s"\n'
BOMB = "x-0: &a0 [a]\n" + "".join(f"x-{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))
REFUSED = [
    (task("[environment"), "not valid TOML"),
    (task(""), "neither docker_image nor environment/Dockerfile"),
    (task(instruction=None), "instruction.md is missing"),
    (task(instruction="# canary\n \n"), "instruction.md is empty"),
    (task(instruction="é".encode("utf-16")), "not UTF-8"),
    (task() | {"tests/.harborignore": "*.sh"}, "tests/test.sh is missing"),
    (task(IMAGE + 'os = "windows"'), "environment.os is 'windows'"),
    (task(IMAGE + 'memory = "2 gigs"'), "memory must be a size"),
    (task(IMAGE + 'memory = "1G"\nmemory_mb = 5'), "disagree"),
    (task(IMAGE + 'allowed_hosts = ["a.org"]'), "needs network_mode"),
    (task(IMAGE + 'network_mode = "allowlist"\nallowed_hosts = ["open"]'), "cannot name a host"),
    (task(IMAGE + '[verifier]\nnetwork_mode = "allowlist"\nallowed_hosts = ["http://a"]'), "entry"),
    (task(IMAGE + "[agent]\ntimeout_sec = -1"), "agent.timeout_sec"),
    (task(IMAGE + '[[steps]]\nname = "../x"'), "steps.0.name"),
    (task(IMAGE + '[[steps]]\nname = "a"\n[[steps]]\nname = "A"'), "same name"),
    (task('artifacts = [{ source = "/a", service = "db" }]\n' + IMAGE), "collects from 'db'"),
    (task('artifacts = ["/tests"]\n' + IMAGE + "[verifier.environment]"), "the tests' place"),
    (task(IMAGE + 'env = { A = "${HARBOR_WITHHELD}" }'), "HARBOR_WITHHELD. To allow"),
    (task(IMAGE + '[verifier]\nenv = { A = "${HARBOR_UNSET}" }'), "needs HARBOR_UNSET"),
    (task(IMAGE + 'env = { A = "${HARBOR_UNSET:-}" }'), "needs HARBOR_UNSET. Set it"),
    (
        task(IMAGE + 'env = { A = "${OPENAI_API_KEY:-}" }'),
        "taskset.forward_env=OPENAI_API_KEY:TASK_KEY",
    ),
    (task(SERVER), "needs a url or a command"),
    (task(SERVER + 'url = "http://a/${HARBOR_WITHHELD}"'), "a variable in its url"),
    (task(SERVER + 'url = "http://a"\nheaders.A = "${B:-$}{HARBOR_WITHHELD}"'), "To allow"),
    (composed("services: ["), "not valid YAML"),
    (composed(BOMB), "more than 100,000 values"),
    (composed("services: { db: {} }"), "needs an `image`"),
    (db("environment: [HARBOR_WITHHELD]"), "HARBOR_WITHHELD. To allow"),
    (db("command: echo $HARBOR_WITHHELD"), "HARBOR_WITHHELD. To allow"),
    (db("user: $HARBOR_ALLOWED"), "since it would be stored"),
    (composed("services: { main: { volumes: ['../tests:/t'] } }"), "show the agent the tests"),
    (composed("services: { main: { volumes: ['..:/t'] } }"), "or the solution"),
    (db("depends_on: [cache]"), "depends on 'cache'"),
    (db("depends_on: [db]"), "wait for each other"),
    (db("build: ../.."), "leads out of the task's folder"),
    (db("healthcheck: { interval: soon }"), "has the time 'soon'"),
    (
        composed("services: { main: &a { image: a, volumes: ['v:/v'] }, db: *a }\nvolumes: { v: }"),
        "share the volume 'v'",
    ),
    (
        composed("services: { main: { volumes: ['.:/a'] }, db: { volumes: ['./:/b:ro'] } }"),
        "share the volume '.'",
    ),
]


@pytest.mark.parametrize(("files", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_a_wrong_task_is_refused_with_the_cause(tmp_path, files, message):
    with pytest.raises(InputError) as caught:
        load(tmp_path, files, forward_env=["HARBOR_ALLOWED", "HARBOR_UNSET", "OPENAI_API_KEY"])
    assert message in str(caught.value)


@pytest.mark.parametrize("name", ["instruction.md", "tests/data", "environment/data"])
def test_a_link_may_not_lead_out_of_the_task(tmp_path, name):
    folder = write(tmp_path / "task", task(environment__a="") | {name: None})
    (tmp_path / "private").write_text("private")
    (folder / name).symlink_to(tmp_path / "private")
    with pytest.raises(InputError, match=f"{name} leads out of the task's folder"):
        harbor(str(folder))


def test_a_task_holds_the_names_of_variables_and_never_their_values(tmp_path):
    read = harbor(
        str(write_all(tmp_path, samples())), forward_env=["HARBOR_ALLOWED", "HARBOR_JUDGE"]
    )
    everything = "".join(each.model_dump_json() for each in read)
    assert "${HARBOR_ALLOWED}" in everything
    assert [value for value in HOST.values() if value in everything] == []


def test_a_variable_may_have_another_name_on_the_host(tmp_path):
    toml = SERVER + 'url = "http://a"\nheaders.A = "Bearer ${HARBOR_WITHHELD}"\n'
    files = task(toml + '[verifier]\nenv = { KEY = "${HARBOR_WITHHELD}" }')
    plan = load(tmp_path, files, forward_env=["HARBOR_WITHHELD:HARBOR_ALLOWED"]).plan
    assert fill_all(plan.steps[0].grading.env) == {"KEY": SECRET}
    assert plan.servers[0].headers == {"A": "Bearer ${HARBOR_ALLOWED}"}
    assert plan.secrets == ["HARBOR_ALLOWED"]


def test_a_variable_that_only_the_solution_asks_for_is_a_secret_too(tmp_path):
    files = task(IMAGE + '[solution.env]\nA = "${HARBOR_ALLOWED}"\nB = "${HARBOR_WITHHELD}"')
    assert load(tmp_path, files).artifacts == ["/logs/artifacts"]
    read = load(tmp_path, files, forward_env=["HARBOR_ALLOWED"])
    assert (read.plan.secrets, read.artifacts) == (["HARBOR_ALLOWED"], [])


def test_a_value_in_place_of_a_name_is_refused_and_not_repeated(tmp_path):
    with pytest.raises(InputError, match="never a value") as caught:
        load(tmp_path, task(), forward_env=[f"KEY={SECRET}"])
    assert SECRET not in str(caught.value)


def test_a_default_in_place_of_a_hosts_variable_gets_a_warning(tmp_path, caplog):
    load(tmp_path, task(IMAGE + 'env = { A = "${HARBOR_JUDGES_KEY:-}" }'))
    assert "its default for HARBOR_JUDGES_KEY" in caplog.text


def test_every_name_of_a_service_leads_to_it(tmp_path):
    files = db("hostname: a, container_name: b, networks: { default: { aliases: [c] } }")
    files[COMPOSE] += "\n  main: { links: [db, 'db:d'] }"
    assert load(tmp_path, files).sandbox["hostnames"] == ["a", "b", "c", "d", "main"]


def test_compose_fills_in_variables_as_compose_does(tmp_path):
    values = {
        "$HARBOR_ALLOWED!": f"{SECRET}!",
        "${HARBOR_WITHHELD:-${TASKS}}": "$5",
        "${EMPTY:-a}${EMPTY-b}${EMPTY+c}${EMPTY:+d}${HARBOR_WITHHELD:+e}": "ac",
        "$$HOME $ ${FILED}": "$HOME $ x $y",
    }
    files = db(f"environment: {json.dumps(dict(zip('ABCD', values, strict=True)))}, mem_limit: 1g")
    files["task.toml"] += 'env = { TASKS = "$5" }'
    files["environment/.env"] = "# a note\nEMPTY=\nexport FILED='x $y' # another"
    read = load(tmp_path, files, forward_env=["HARBOR_ALLOWED"])
    assert list(fill_all(read.plan.box.services["db"].env).values()) == list(values.values())
    assert read.sidecars["db"].sandbox["memory_mb"] == 1024


def test_the_compose_file_of_an_older_task_spells_out_what_harbor_supplies(tmp_path):
    text = """
        services:
          main:
            build: { context: "${CONTEXT_DIR}" }
            image: ${MAIN_IMAGE_NAME}
            command: ["sh", "-c", "sleep infinity"]
            network_mode: ${NETWORK_MODE:-bridge}
            environment: ["TEST_DIR=${TEST_DIR}"]
            volumes: ["${HOST_VERIFIER_LOGS_PATH}:${ENV_VERIFIER_LOGS_PATH}"]
            deploy: { resources: { limits: { cpus: "${CPUS}", memory: "${MEMORY}" } } }
        """
    files = task('[environment]\nmemory = "1G"', environment__Dockerfile="") | {COMPOSE: text}
    read = load(tmp_path, files)
    assert read.dockerfile == str(tmp_path / "task/environment/Dockerfile")
    assert (read.sandbox["memory_mb"], read.sidecars) == (1024, {})
    assert fill(read.plan.box.services["main"].env["TEST_DIR"]) == "/tests"


def test_tasks_are_chosen_by_name_and_a_broken_one_is_never_passed_over(tmp_path):
    write_all(tmp_path / "tasks", {"a-1": task(), "a-2": task(), "b": task(), "bad": task("")})

    def names(**settings):
        return [each.id for each in harbor(str(tmp_path), **settings)]

    assert names(tasks=["b", "a-*"], exclude=["a-1"]) == ["a-2", "b"]
    with pytest.raises(InputError, match=r"1 of 4 Harbor tasks(.|\n)*bad: It has neither"):
        names()
    with pytest.raises(InputError, match=r"Unknown task 'a-11'\. Did you mean 'a-1'"):
        names(tasks=["b", "a-11"])


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("reward.txt", b"\xef\xbb\xbf 0.5\r\n", {"reward": 0.5}),
        ("reward.json", b'{"a": true, "b": 2}', {"a": 1, "b": 2}),
        *(("reward.txt", data, None) for data in (b"", b"nan", b"1\n1", b"pass")),
        *(("reward.json", data, None) for data in (b"1", b"{}", b'{"a": "1"}', b'{"a": 1e999}')),
    ],
)
def test_a_reward_file_holds_finite_numbers(name, data, expected):
    if expected:
        assert rewards.parse(name, data) == expected
    else:
        with pytest.raises(ValueError, match=r"is (empty|not)"):
            rewards.parse(name, data)


@pytest.mark.parametrize(
    "files",
    [
        task(f'{IMAGE}memory = "{"9" * 400}G"'),
        db(f"mem_limit: {'9' * 400}g"),
        db(f"healthcheck: {{ test: a, interval: {'9' * 400}s }}"),
    ],
    ids=["an old size", "a size", "a time"],
)
def test_a_number_that_no_float_holds_is_refused(tmp_path, files):
    with pytest.raises(InputError, match="such as"):
        load(tmp_path, files)


def test_long_lines_take_linear_time(tmp_path):
    """In quadratic time, each would pass the limit on a test."""
    blanks = " " * 1_000_000
    instruction, dockerfile = "<!--" + "canary" * 500_000, f"FROM a\nWORKDIR{blanks}\n"
    files = task("", instruction, environment__Dockerfile=dockerfile)
    assert load(tmp_path, files, dockerfile="ignore").prompt == instruction
    assert env_file(f"A=a{blanks}b # c", ".env") == {"A": f"a{blanks}b"}
