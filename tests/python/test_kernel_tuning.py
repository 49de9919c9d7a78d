"""`tune` for a kernel of the user's. On CPU tensors it times the interpreter."""

import codecs
import json
import subprocess
import sys
import textwrap

import pytest
import torch

import moejit

SOURCE = """
    DETOUR = tunable(300, 1, 100)
    FLAW = tunable("none", "skips", "rounds", "refused", "spills")
    require(FLAW != "refused", "this one is refused")

    @kernel(blocks_per_sm=16 if FLAW == "spills" else 1)
    def case(x: Tensor[f32, "rows", 128], total: Tensor[f32, "rows", 128], out: Tensor[f32, "rows", 128]):
        for row in persistent(x.shape[0] - (1 if FLAW == "skips" else 0)):
            values = load(x[row])
            if FLAW == "spills":
                many = f32(span(0, 16384))
                for _ in range(row):
                    many = many * max(many)
                values = maximum(values, min(many) - 1e9)
            for _ in range(DETOUR):
                values = minimum(values, max(values))
            store(out[row], f32(e4m3(values)) if FLAW == "rounds" else values)
        for row in persistent(x.shape[0]):
            atomic_add(total[row], load(x[row]))
"""
BEST = {"DETOUR": 1, "FLAW": "none"}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MOEJIT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def arguments_of(device, rows=3):
    x, total = torch.randn(2, rows, 128, device=device)
    return x, total, x.clone()  # `out` starts with the right results, which must not hide a row that is skipped.


def test_tune_skips_what_is_wrong_and_restores_the_tensors(build, device, caplog):
    kernel, arguments = build(SOURCE), arguments_of(device)
    assert kernel.tunables == {"DETOUR": (300, 1, 100), "FLAW": ("none", "skips", "rounds", "refused", "spills")}
    before = [x.clone() for x in arguments]
    result = kernel.tune(*arguments)
    assert result.config == BEST
    assert result.microseconds < result.default_microseconds / 2
    assert all(map(torch.equal, arguments, before))

    why = {trial.config["FLAW"]: trial.why_skipped for trial in result.trials if trial.config["DETOUR"] == 1}
    assert len(result.trials) == 15
    assert why["none"] == ""
    assert why["skips"].startswith("its result differs: out[2, 0] is ")
    assert why["rounds"].startswith("its result differs: out[0, ")
    assert "this one is refused" in why["refused"]
    assert why["spills"].startswith("it spills ")
    assert "case gives another result with DETOUR=" in caplog.text

    kernel(*arguments)
    assert torch.equal(arguments[1], before[0] + before[1])


TELLS = """
    DETOUR = tunable(300, 1)

    @kernel
    def case(x: Tensor[f32, "rows", 128], says: i32, out: Tensor[f32, "rows", 128]):
        values = load(x[0])
        for _ in range(DETOUR):
            values = minimum(values, max(values))
        store(out[0], values + f32(says * DETOUR))
"""


def detour_of(kernel, rows=2, device="cpu", **options):
    out = torch.zeros(rows, 128, device=device)
    kernel(torch.zeros_like(out), 1, out, **options)
    return out[0, 0].item()


def tune(kernel, device="cpu", **options):
    return kernel.tune(torch.zeros(2, 128, device=device), 0, torch.zeros(2, 128, device=device), programs=1, **options)


def test_the_winner_serves_only_its_own_code_shapes_and_grid(build, device):
    kernel = build(TELLS)
    assert detour_of(kernel, device=device, programs=1) == 300
    assert tune(kernel, device).config == {"DETOUR": 1}
    assert detour_of(kernel, device=device, programs=1) == 1
    assert detour_of(kernel, device=device, programs=1, rows=3) == 300
    assert detour_of(kernel, device=device, programs=2) == 300
    assert detour_of(build("# A comment.\n" + textwrap.dedent(TELLS)), device=device, programs=1) == 1
    assert (
        detour_of(build(TELLS.replace("minimum(values, max", "maximum(values, min")), device=device, programs=1) == 300
    )
    assert detour_of(build(TELLS, DETOUR=300), device=device, programs=1) == 300
    assert device == "cpu" or detour_of(kernel, programs=1) == 300


def test_a_second_process_tunes_and_compiles_nothing(tmp_path, device):
    (tmp_path / "script.py").write_text(
        textwrap.dedent(f"""
            import json, moejit, torch
            import moejit.language as ml

            DETOUR = ml.tunable(300, 1, 100)

            @moejit.jit
            def case(out: ml.Tensor[ml.f32, 128]):
                values = ml.f32(ml.span(0, 128))
                for _ in range(DETOUR):
                    values = ml.minimum(values, ml.max(values))
                ml.store(out, values)

            out = torch.zeros(128, device="{device}")
            result = case.tune(out, programs=1)
            case(out, programs=1)
            print(json.dumps([result.config, len(result.trials), moejit._core.compile_count(), out.sum().item()]))
        """)
    )
    first, second = (json.loads(subprocess.check_output([sys.executable, tmp_path / "script.py"])) for _ in range(2))
    assert first == [{"DETOUR": 1}, 3, 3, 8128]
    assert second == [{"DETOUR": 1}, 0, 0, 8128]


def test_again_searches_although_a_winner_is_stored(build):
    kernel = build(TELLS)
    assert [len(tune(kernel, again=again).trials) for again in (False, False, True)] == [2, 0, 2]


def test_a_reference_may_return_its_results_or_write_them(build, device):
    def writes(x, total, out):
        total += x
        out.copy_(x)

    kernel, arguments = build(SOURCE, FLAW="none"), arguments_of(device)
    for reference in (writes, lambda x, total, out: (total + x, x)):
        assert kernel.tune(*arguments, reference=reference, again=True).config == {"DETOUR": 1}


@pytest.mark.parametrize(
    ("reference", "error", "complaint"),
    [
        (lambda x, total, out: (total + x, -x), moejit.Error, r"differs from the reference: out\[0, 0\]"),
        (lambda x, total, out: x, moejit.ArgumentError, r"shaped like: total \[3, 128\], out \[3, 128\]"),
        (lambda x, total, out: total.zero_() + 1 // 0, ZeroDivisionError, "zero"),
    ],
)
def test_a_failed_tuning_stores_nothing_and_restores_the_tensors(build, device, cache, reference, error, complaint):
    arguments = arguments_of(device)
    before = [x.clone() for x in arguments]
    with pytest.raises(error, match=complaint):
        build(SOURCE).tune(*arguments, reference=reference)
    assert all(map(torch.equal, arguments, before))
    assert not list(cache.glob("tuned/*"))


def test_a_tolerance_admits_coarser_results(build):
    trials = build(SOURCE, DETOUR=1).tune(*arguments_of("cpu"), tolerance=0.1).trials
    assert {trial.config["FLAW"] for trial in trials if not trial.why_skipped} == {"none", "rounds"}


def test_views_that_interleave_are_checked_and_restored(build, device):
    whole = torch.randn(3, 4 * 128, device=device)
    before = whole.clone()
    total, x, out, _ = whole.chunk(4, 1)
    assert build(SOURCE).tune(x, total, out).config == BEST
    assert torch.equal(whole, before)


def test_a_budget_ends_the_search_and_bad_options_are_refused(build):
    kernel = build(TELLS)
    assert [trial.config for trial in tune(kernel, budget=1e-9).trials] == [{"DETOUR": 300}]
    for options in ({"budget": 0}, {"tolerance": -1}, {"tolerance": float("nan")}, {"budget": "long"}):
        with pytest.raises(moejit.ArgumentError, match=next(iter(options))):
            tune(kernel, **options)


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (lambda text: codecs.BOM_UTF8 + text.replace(b"\n", b"\r\n"), None),
        (lambda text: text.decode().encode("utf-16"), None),
        (lambda text: text[:40], "not valid JSON"),
        (lambda text: text.replace(b'"DETOUR": 1', b'"DETOUR": 2'), "2 is not a choice of DETOUR"),
        (lambda text: text.replace(b'"DETOUR"', b'"DETOURS"'), "has no tunable DETOURS"),
        (lambda text: text.replace(b'"format": 1', b'"format": 2'), "its format is 2"),
        (lambda text: json.dumps(json.loads(text) | {"microseconds": None}).encode(), "microseconds is not a number"),
        (lambda text: b"[]", "is ignored"),
    ],
)
def test_a_stored_winner_as_an_editor_leaves_it(build, cache, caplog, edit, complaint):
    tune(build(TELLS))
    (file,) = cache.glob("tuned/case-*.json")
    file.write_bytes(edit(file.read_bytes()))
    assert detour_of(build(TELLS), programs=1) == (300 if complaint else 1)
    assert complaint in caplog.text if complaint else not caplog.text


def jit_tune(*words):
    return subprocess.run(["jit-tune", "tune", *words], capture_output=True, text=True, timeout=120)


def test_the_command_line_tunes_for_python(build, tmp_path, device):
    kernel = build(TELLS)
    words = [
        tmp_path / "case.tile",
        "--set",
        "rows=2",
        "--set",
        "says=0",
        "--programs=1",
        f"--device={-(device == 'cpu')}",
    ]
    result = json.loads(jit_tune(*words, "--json").stdout)
    assert (result["config"], len(result["trials"])) == ({"DETOUR": 1}, 2)
    assert jit_tune(*words).stdout.startswith("Stored config: DETOUR=1\n")
    assert detour_of(kernel, device=device, programs=1) == 1


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--set says=0", "case needs a value for rows"),
        ("--set says=0.5 --set rows=2", "says must be an integer"),
        ("--set says=0 --set rows=0", "rows must be positive"),
        ("--set says=0 --set rows=2 --set x=3:1", "the range of x must ascend"),
        ("--set says=0 --set rows=2 --set row=2", "has no argument or run-time extent row"),
        ("-D DETOUR", "-D takes NAME=VALUE"),
    ],
)
def test_the_command_line_says_what_it_lacks(build, tmp_path, words, complaint):
    build(TELLS)
    result = jit_tune(tmp_path / "case.tile", "--device=-1", *words.split())
    assert (result.returncode, complaint in result.stderr) == (2, True), result.stderr
