"""Harbor tasks, one for each feature. Each scores 1 only with its solution and that feature."""

from pathlib import Path

from tests.harbor.support import IMAGE, passes_if, script, task
from tests.support.sandboxes import BUSYBOX, PYTHON

SECRET = "dummy-secret-5f1c9a"
HOST = {"HARBOR_ALLOWED": SECRET, "HARBOR_JUDGE": SECRET[::-1], "HARBOR_WITHHELD": "withheld-value"}
ALLOWED = "HARBOR_ALLOWED,HARBOR_JUDGE"
AGENTS_HOST, VERIFIERS_HOST = "127.0.0.2", "127.0.0.3"
MCP_SERVER = Path(__file__).with_name("mcp_server.py").read_text()
FROM = f"FROM {PYTHON}\n"
COMPOSE = "environment/docker-compose.yaml"
ASK = (
    """curl -s http://tools:8000/mcp -d '{"id":1,"method":"tools/call","params":{"name":"word"}}'"""
)


def cgroup(new, old):
    return f"$(cat /sys/fs/cgroup/{new} 2>/dev/null || cat /sys/fs/cgroup/{old})"


def step(name, instruction, test, solution, **more):
    files = task(None, instruction, test, solution, **more)
    return {f"steps/{name}/{path}": text for path, text in files.items()}


def samples(port=80):
    """`port` is that of the test's own servers, on AGENTS_HOST and VERIFIERS_HOST."""
    agents, verifiers = (f"curl -sf http://{host}:{port}" for host in (AGENTS_HOST, VERIFIERS_HOST))
    return {
        "image": task(
            IMAGE + "[agent]\ntimeout_sec = 300\n[verifier]\ntimeout_sec = 200",
            "<!-- a canary -->\n\nCopy /given.txt to /done.",
            passes_if(
                "grep -q hello /done", "test -f /tests/data/a", "! test -e /tests/data/b.log"
            ),
            "! test -e /tests/test.sh && cp /given.txt /done",
            environment__given_txt="hello",
            tests__data__a="",
            tests__data__b_log="",
        )
        | {"tests/.harborignore": "*.log"},
        "dockerfile": task(
            "[environment]\nbuild_timeout_sec = 500",
            test=passes_if("test -f done", "test $PWD = /app", "test -f /started"),
            solution="cp built done",
            environment__Dockerfile=FROM
            + 'WORKDIR /app\nCOPY built entry.sh ./\nENTRYPOINT ["bash", "entry.sh"]',
            environment__built="",
            environment__entry_sh='touch /started; exec "$@"',
        ),
        "old-spellings": task(
            'version = "1.0"\n' + IMAGE + 'memory = "0.5G"\nstorage = "16M"\ncpus = 1.5\n'
            'allow_internet = true\nworkdir = "/srv"',
            test=passes_if(
                "test -f /srv/done",
                f"test {cgroup('memory.max', 'memory/memory.limit_in_bytes')} = {512 << 20}",
                f"[[ {cgroup('cpu.max', 'cpu/cpu.cfs_quota_us')} = 150000* ]]",
            ),
            solution="touch done",
        ),
        "network": task(
            IMAGE
            + f"""allow_internet = false
            healthcheck = {{ command = '! {agents}', retries = 1 }}
            [agent]
            network_mode = "allowlist"
            allowed_hosts = ["{AGENTS_HOST}"]
            [verifier]
            network_mode = "allowlist"
            allowed_hosts = ["{VERIFIERS_HOST}/32"]""",
            test=passes_if("test -f /done", verifiers, f"! {agents}"),
            solution=f"{agents} && ! {verifiers} && touch /done",
        ),
        "users": task(
            IMAGE + '[agent]\nuser = "nobody"\n[verifier]\nuser = 1234',
            test=passes_if("grep -qx nobody /tmp/done", "test $(id -u) = 1234"),
            solution="id -un > /tmp/done",
        ),
        "health": task(
            '[environment.healthcheck]\ncommand = "test -f /ready"\nretries = 1\n'
            "start_period_sec = 120\nstart_interval_sec = 0.2",
            solution="cp /ready /done",
            environment__Dockerfile=FROM + "ENTRYPOINT sleep 3; touch /ready; exec sleep infinity",
        ),
        "variables": task(
            IMAGE
            + """[environment.env]
            GIVEN = "${HARBOR_ALLOWED}"
            DEFAULTED = "${HARBOR_WITHHELD:-fallback}"
            PLAIN = "$HOME and ${HARBOR_WITHHELD}"
            [verifier.env]
            JUDGE = "${HARBOR_JUDGE}"
            [solution.env]
            TARGET = "/done"
            """,
            test=passes_if(
                "test -f /done",
                "env",
                f"test $JUDGE = {HOST['HARBOR_JUDGE']}",
                "test $DEFAULTED = fallback",
                "test \"$PLAIN\" = '$HOME and ${HARBOR_WITHHELD}'",
            ),
            solution="env | tee /logs/artifacts/env | grep GIVEN; "
            f'test $GIVEN = {SECRET} -a -z "$JUDGE$HARBOR_WITHHELD" && touch $TARGET',
        ),
        "reward-json": task(
            test=script(
                "test -f /done; n=$((1 - $?))",
                "echo 0.5 > /logs/verifier/reward.txt",
                """echo "{\\"reward\\": $n, \\"seconds\\": 12.5}" > /logs/verifier/reward.json""",
                "exit 3",
            )
        ),
        "separate": task(
            'artifacts = [{ source = "/out", exclude = ["*.tmp"] }, "/absent"]\n'
            + IMAGE
            + '[verifier]\nenvironment_mode = "separate"\nuser = "nobody"\n'
            '[[verifier.collect]]\ncommand = "echo noted > /logs/artifacts/note"',
            test=passes_if(
                "test -f /out/deep/done -a -f /logs/artifacts/note",
                "! test -e /out/deep/a.tmp -o -e /undeclared",
            ),
            solution="umask 077; mkdir -p /out/deep; touch /out/deep/{done,a.tmp} /undeclared",
        ),
        "verifier-image": task(
            'artifacts = ["/done"]\n' + IMAGE + "[verifier.environment]\nmemory_mb = 256",
            test=passes_if("test -f /done -a -f /in-verifier", "! test -e /tests/Dockerfile"),
            solution="! test -e /in-verifier && touch /done",
            tests__Dockerfile=FROM + "COPY test.sh /tests/\nRUN touch /in-verifier",
        ),
        "steps": {
            "task.toml": IMAGE
            + """workdir = "/tmp"
            [[steps]]
            name = "first"
            min_reward = 1
            [[steps]]
            name = "second"
            agent = { user = "nobody" }
            healthcheck = { command = "test -f set-up", retries = 1 }
            [[steps]]
            name = "third"
            artifacts = ["/tmp/three"]
            verifier = { environment_mode = "separate" }
            """,
            "tests/test.sh": passes_if("test -f three", "! test -e one"),
            "tests/shared": "",
            **step("first", "Make one.", passes_if("test -f one -a -f /tests/shared"), "touch one"),
            **step(
                "second",
                "Make two.",
                passes_if("test -f one", "grep -qx nobody two"),
                "! test -e /tests/test.sh -o -e /logs/verifier/reward.txt && id -un > two",
                workdir__setup_sh="touch set-up",
            ),
            "steps/third/instruction.md": "Make three.",
            "steps/third/solution/solve.sh": script("test $UID = 0 && touch three"),
        },
        "compose": task(
            """artifacts = [{ source = "/tmp/evidence", service = "web" }]
            [verifier]
            environment_mode = "separate"
            [[verifier.collect]]
            service = "web"
            command = "cp /tmp/requests /tmp/evidence"
            """,
            test=passes_if("grep -q /page /tmp/evidence", "grep -q mounted /logs/artifacts/page"),
            solution='test "$MODE" = no && ! test -e /srv/page '
            "&& curl -sf http://site.test:8080/page > /logs/artifacts/page",
            environment__Dockerfile=FROM,
            environment__web__Dockerfile=FROM + "WORKDIR /srv\nCMD sleep 1; python3 -m http.server "
            "$PORT 2>/tmp/requests",
            environment__page="mounted",
        )
        | {
            COMPOSE: f"""
                services:
                  main:
                    environment: {{ MODE: no }}
                    depends_on:
                      check: {{ condition: service_completed_successfully }}
                  web:
                    build: ./web
                    hostname: site.test
                    environment: ["PORT=${{HARBOR_WITHHELD:-8080}}"]
                    volumes: ["./page:/srv/page:ro"]
                    healthcheck:
                      test: curl -sf http://localhost:$$PORT
                      interval: 30s
                  check:
                    image: {BUSYBOX}
                    command: wget -q -Y off -O - http://web:8080/
                    depends_on:
                      web: {{ condition: service_healthy }}
                """
        },
        "mcp": task(
            """[[environment.mcp_servers]]
            name = "local"
            transport = "stdio"
            command = "python3"
            args = ["/server.py", "stdio", "alpha"]
            [[environment.mcp_servers]]
            name = "web"
            transport = "streamable-http"
            url = "http://tools:8000/mcp"
            headers = { X-Key = "${HARBOR_ALLOWED}" }
            [[environment.mcp_servers]]
            name = "old"
            url = "http://legacy:8001/events"
            """,
            "Write the word that the tools give to /done.",
            passes_if("grep -q beta /done"),
            f"{ASK} > /done",
            environment__Dockerfile=FROM + "COPY server.py /",
            environment__server_py=MCP_SERVER,
        )
        | {
            COMPOSE: f"""
                x-server: &server
                  image: {PYTHON}
                  volumes: ["./server.py:/server.py:ro"]
                services:
                  tools:
                    <<: *server
                    command: [python3, /server.py, "8000", beta]
                  legacy:
                    <<: *server
                    command: sh -c "sleep 2; python3 /server.py 8001 gamma"
                """
        },
    }
