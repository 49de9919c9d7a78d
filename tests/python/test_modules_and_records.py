"""The tile language's modules, records and `target`. tests/lit/frontend has their errors."""

import os
import textwrap

import pytest
import torch

import moejit


@pytest.fixture
def value_of(build, tmp_path, device):
    """The f32 that an expression gives, after a top level and beside some files."""

    def value_of(top_level, expression, files=(), **parameters):
        for name, text in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(text))
        kernel = f"\n@kernel\ndef case(out: Tensor[f32, 1]):\n    store(out[0], f32({expression}))\n"
        out = torch.zeros(1, device=device)
        build(textwrap.dedent(top_level) + kernel, **parameters)(out, programs=1)
        return out.item()

    return value_of


SCALER = "FACTOR = parameter(3)\nOFFSET = 1\ndef scale(x, by=FACTOR):\n    return x * by + OFFSET\n"


@pytest.mark.parametrize(
    ("statement", "call"),
    [
        ("import scaler", "scaler.scale"),
        ("import scaler as s", "s.scale"),
        ("from scaler import scale", "scale"),
        ("from scaler import (\n    FACTOR,\n    scale as times,\n)", "times"),
        ("from . import scaler", "scaler.scale"),
        ("from lib import scaler", "scaler.scale"),
        ("import lib.scaler\nimport lib.deep.user", "lib.scaler.scale"),
        ("from lib.scaler import scale", "scale"),
        ("from lib.deep.user import scale", "scale"),
    ],
)
def test_a_module_keeps_its_own_names(value_of, statement, call):
    files = {"scaler.tile": SCALER, "lib/scaler.tile": SCALER, "lib/deep/user.tile": "from ..scaler import scale\n"}
    assert value_of(f"{statement}\nOFFSET = 100\n", f"{call}(2)", files, FACTOR=5) == 11


def test_a_star_import_shares_the_importers_names(value_of):
    assert value_of("from scaler import *\nOFFSET = 100\n", "scale(2)", {"scaler.tile": SCALER}) == 106


def test_a_file_may_be_both_included_and_imported(value_of):
    top_level = "import scaler\nfrom scaler import *\nOFFSET = 100\n"
    assert value_of(top_level, "scale(2) + scaler.scale(2)", {"scaler.tile": SCALER}, FACTOR=4) == 108 + 9


def test_a_folder_does_not_change_a_module_of_the_same_name(value_of):
    files = {"b.tile": "a = 7\n", "lib/a.tile": "N = 1\n"}
    assert value_of("import b\nimport b as lib\nimport lib.a\n", "b.a + lib.a.N", files) == 8


def test_modules_may_import_each_other(value_of):
    files = {
        "a.tile": "import b\nN = 7\ndef f():\n    return b.g()\n",
        "b.tile": "import a\ndef g():\n    return a.N\n",
    }
    assert value_of("import a\n", "a.f()", files) == 7


def test_an_imported_kernel_is_a_function(value_of):
    files = {"other.tile": "N = 4\n@kernel\ndef other(x: f32):\n    return x * N\n"}
    assert value_of("import other\n", "other.other(2.0)", files) == 8


def test_a_templates_own_function_leaves_the_prelude_alone(value_of):
    assert value_of("def exp(x):\n    return 100.0\n", "sigmoid(f32(0.0)) + exp(0.0)") == pytest.approx(100.5)


def test_a_template_may_use_the_newer_names_for_its_own(value_of):
    top_level = "target = 2\nrecord = 3\ndef export(x):\n    return x\ndef replace(x):\n    return x\nexport(1)\n"
    assert value_of(top_level, "replace(target * record)") == 6


POINT = '''
    @record
    class Point:
        """A docstring."""

        x: f32
        y: f32 = 4.0

        @property
        def length(self) -> f32:
            return sqrt(f32(self.x * self.x + self.y * self.y))

        def scaled(self, by=2.0):
            return Point(self.x * by, y=self.y * by)
'''


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("Point(3.0).y", 4),
        ("Point(3.0).length", 5),
        ("Point(y=1.0, x=2.0).scaled(by=3.0).x", 6),
        ("[method() for method in [Point(3.0).scaled]][0].length", 10),
        ("replace(Point(1.0, 2.0), y=7.0).y", 7),
        ("replace(Point(1.0, 2.0), y=7.0).x", 1),
    ],
)
def test_records_have_fields_methods_and_properties(value_of, expression, expected):
    assert value_of(POINT, expression) == pytest.approx(expected)


def test_records_cross_loops_and_branches(build, device):
    kernel = build("""
        @record
        class Sums:
            odd: Vector
            count: i32
            unused: Vector = None

        @kernel
        def case(x: Tensor[f32, "rows", 128], out: Tensor[f32, 128]):
            sums = Sums(zeros(f32, 128), 0)
            for row in range(x.shape[0]):
                if row % 2 == 1:
                    sums = replace(sums, odd=sums.odd + load(x[row]), count=sums.count + 1)
            store(out, sums.odd * f32(sums.count))
    """)
    x, out = torch.randint(9, (7, 128), device=device).float(), torch.zeros(128, device=device)
    kernel(x, out, programs=1)
    assert torch.equal(out, 3 * x[1::2].sum(0))


@pytest.mark.parametrize("biased", [False, True])
def test_a_record_is_passed_as_its_fields_and_awaited_and_fetched_whole(build, device, biased):
    kernel = build(
        """
        BIASED = parameter()

        @record
        class Operand:
            values: Tensor[f32, "rows", 128]
            bias: Tensor[f32 if BIASED else None, 128]
            factor: f32

            def row(self, index):
                return Operand(self.values[index], self.bias, self.factor)

            def value(self):
                return self.factor * (self.values if self.bias is None else self.values + self.bias)

        @record
        class Pair:
            a: Operand
            b: Tensor[f32, "rows", 128]

        @kernel
        def case(pair: Pair, out: Tensor[f32, "rows", 128]):
            pair, out = awaited(pair, out)
            rows = ring(2)
            for row in persistent(out.shape[0]):
                fetched = fetch(rows, Pair(pair.a.row(row), pair.b[row]))
                store(out[row], fetched.a.value() + fetched.b)
        """,
        BIASED=biased,
    )
    a, b, bias = (torch.randint(9, shape, device=device).float() for shape in [(5, 128), (5, 128), (128,)])
    out = torch.zeros_like(a)
    kernel(a, *[bias] * biased, 2.0, b, out)
    assert torch.equal(out, 2 * (a + bias * biased) + b)
    with pytest.raises(moejit.ArgumentError, match=r"pair\.a\.values"):
        kernel(a.int(), *[bias] * biased, 2.0, b, out)


@pytest.mark.interpreter
def test_target_describes_the_architecture_that_is_compiled_for(build):
    architecture = os.environ.get("MOEJIT_ARCH", "sm_90a")
    kernel = build("""
        @kernel
        def case(out: Tensor[i32, 2]):
            store(out[0], target.capability)
            store(out[1], i32(target.wgmma))
    """)
    out = torch.zeros(2, dtype=torch.int32)
    kernel(out, programs=1)
    assert out.tolist() == [int(architecture[3:].rstrip("a")), architecture == "sm_90a"]


def test_a_template_for_another_architecture_is_refused_only_where_it_runs(build):
    source = 'require(target.capability == {}, "not this one")\n@kernel\ndef case(out: Tensor[i32, 1]):\n    pass\n'
    kernel = build(source.format(121))
    with pytest.raises(moejit.TemplateError, match=r"not this one \(target\.capability = \d+\)"):
        kernel(torch.zeros(1, dtype=torch.int32))
    with pytest.raises(moejit.TemplateError, match="not this one"):
        build(source.format(7))
