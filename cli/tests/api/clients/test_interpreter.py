"""E2B's code interpreter, on its built-in template. `make test-full` runs this."""

import e2b
import httpx
import pytest
from conftest import URL
from e2b_code_interpreter import Sandbox

# Under emulation a new kernel takes many seconds to start.
PATIENT = {"request_timeout": 600, "timeout": 3000}

DRAWS = {
    "python": "import random, ssl, numpy, scipy.stats, tempfile\n"
    "print(random.random(), numpy.random.rand(), scipy.stats.norm.rvs(), ssl.RAND_bytes(8).hex(), tempfile.mktemp())",
    "javascript": "console.log(Math.random(), crypto.randomUUID(), crypto.getRandomValues(new BigUint64Array(1))[0],"
    "require('crypto').randomBytes(8).toString('hex'), require('crypto').randomUUID())",
    "bash": "echo $RANDOM$RANDOM$RANDOM",
}
# These come from AWS-LC, from the generator of Deno's main thread, and from those of its other threads.
NEW_KEYS = """{
const { generateKey, generateKeySync, randomInt } = require('crypto');
const key = await crypto.subtle.generateKey({ name: 'AES-GCM', length: 128 }, true, ['encrypt']);
const later = await require('util').promisify(generateKey)('aes', { length: 128 });
const hex = (key) => key.export().toString('hex');
console.log((await crypto.subtle.exportKey('jwk', key)).k, randomInt(2 ** 47));
console.log(hex(generateKeySync('aes', { length: 128 })), hex(later));
}"""


@pytest.fixture(scope="module")
def box():
    Sandbox.create(request_timeout=7200).kill()
    with Sandbox.create(envs={"SHARED": "a b"}, **PATIENT) as box:
        yield box


def printed(box, code, **options):
    execution = box.run_code(code, **options)
    assert execution.error is None, execution.error
    return "".join(execution.logs.stdout)


def test_the_libraries_are_loaded_and_results_are_rich(box):
    assert printed(box, "import sys; print({'pandas', 'matplotlib.pyplot', 'sklearn'} <= set(sys.modules))") == "True\n"
    assert box.run_code("pd").error.name == "NameError"
    table = box.run_code("import pandas as pd; pd.DataFrame({1: [1.5, None], 't': pd.to_datetime(['2020', None])})")
    assert table.results[0].data == {"1": [1.5, None], "t": ["2020-01-01T00:00:00", None]}
    assert "<table" in table.results[0].html and table.execution_count == 3
    (chart,) = box.run_code("import matplotlib.pyplot as plt; plt.bar(['a', 'b'], [3, 4]); plt.show()").results
    assert chart.png and [(bar.label, float(bar.value)) for bar in chart.chart.elements] == [("a", 3), ("b", 4)]
    assert box.run_code("{'a': [1]}").results[0].json == {"a": [1]}


def test_output_comes_while_the_cell_runs_and_none_is_dropped(box):
    waits = "import os, time\nprint('now', flush=True)\nwhile not os.path.exists('go'): time.sleep(0.1)"
    box.run_code(waits, on_stdout=lambda _: box.files.write("go", ""))
    assert printed(box, "for n in range(1500): print(n, flush=True)").split() == [str(n) for n in range(1500)]


def test_a_javascript_cell_has_all_of_its_own_output_though_deno_ends_it_early(box):
    for number in range(40):
        execution = box.run_code(f"console.log({number}); console.error({number}); {number}", language="js")
        assert (execution.logs.stdout, execution.logs.stderr) == ([f"{number}\n"], [f"{number}\n"])
        assert execution.text == str(number)


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "import os; print(os.environ['SHARED'], os.getenv('OWN', 'unset'), sep='|')"),
        ("js", "console.log(`${process.env.SHARED}|${process.env.OWN ?? 'unset'}`)"),
        ("bash", 'echo "$SHARED|${OWN-unset}"'),
    ],
)
def test_a_cells_variables_stay_text_and_end_with_it(box, language, code):
    text = 'it\'s "$(id)" `a` \\n\t!é'
    assert printed(box, code, language=language, envs={"OWN": text, "SHARED": "c"}) == f"c|{text}\n"
    assert printed(box, code, language=language) == "a b|unset\n"


def test_every_copy_has_random_numbers_of_its_own(box):
    def draws(sandbox):
        cells = [*DRAWS.items(), ("js", NEW_KEYS)]
        return [word for language, code in cells for word in printed(sandbox, code, language=language).split()]

    with Sandbox.create(**PATIENT) as first, Sandbox.create(**PATIENT) as second:
        drawn = draws(first) + draws(second)
        for fork in first.fork(count=2):
            with fork:
                drawn += draws(fork)
        drawn += draws(first)
    assert len(set(drawn)) == len(drawn) == 75, drawn


def test_a_timeout_interrupts_the_cell_and_a_kernel_that_dies_is_replaced(box):
    context = box.create_code_context(cwd="/tmp")
    assert printed(box, "import os; kept = 1; print(os.getcwd())", context=context) == "/tmp\n"
    with pytest.raises(e2b.TimeoutException):
        box.run_code("while True: pass", context=context, timeout=2)
    assert box.run_code("kept", context=context).text == "1"
    assert box.run_code("os._exit(1)", context=context).error.name == "ContextRestarting"
    assert box.run_code("kept", context=context).error.name == "NameError"
    box.remove_code_context(context)
    with pytest.raises(e2b.NotFoundException):
        box.run_code("1", context=context)


def test_variables_outlast_a_pause(box):
    box.run_code("kept = 2")
    box.pause()
    assert box.connect(timeout=3000).run_code("kept").text == "2"


def test_what_cannot_run_says_why(box):
    with pytest.raises(e2b.SandboxException, match="does not support the language 'r'"):
        box.run_code("1", language="r")
    with pytest.raises(e2b.SandboxException, match="there is no folder /missing"):
        box.create_code_context(cwd="/missing")
    with Sandbox.create("base", request_timeout=3600) as plain:
        with pytest.raises(e2b.SandboxException, match="no code interpreter runs"):
            plain.run_code("1")
        others = {"E2b-Sandbox-Id": box.sandbox_id, "E2B-Traffic-Access-Token": plain.traffic_access_token}
        assert httpx.get(f"{URL}/contexts", headers=others).status_code == 401
        assert httpx.post(f"{URL}/execute", headers=others, json={"code": "1"}).status_code == 401
