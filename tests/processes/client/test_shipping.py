"""Gathering code from cells and scripts into source that runs on its own."""

import json
import re
import subprocess
import sys

import pytest
from support import ROOT

# Runs cells in IPython, or joined as a script, then calls `f` from the gathered files in a clean process.
GATHER = """
import json, legation
from legation.shipping.bundle import bundle
try:
    found = bundle({"run": f})
except legation.SourceError as error:
    found = str(error)
json.dump(found, open("found.json", "w"))
"""
IPYTHON = """
import json, sys
from IPython import InteractiveShell
sys.path.insert(0, "")
for cell in json.load(sys.stdin):
    InteractiveShell.instance().run_cell(cell, store_history=True).raise_error()
"""


@pytest.fixture(params=["ipython", "script"])
def travel(request, tmp_path):
    def python(*arguments, cwd=tmp_path, given=""):
        done = subprocess.run([sys.executable, *arguments], cwd=cwd, input=given, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def run(*cells):
        if request.param == "script":
            (tmp_path / "script.py").write_text("\n".join([*cells, GATHER]))
            python("script.py")
        else:
            python("-c", IPYTHON, given=json.dumps([*cells, GATHER]))
        found = json.loads((tmp_path / "found.json").read_text())
        if isinstance(found, str):
            return found, ""
        for path, text in found[0].items():
            (tmp_path / "site" / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "site" / path).write_text(text)
        call = f"from legation_experiment import *; print({found[1]['run']}())"
        return python("-c", call, cwd=tmp_path / "site"), "".join(found[0].values())

    return run


def test_all_that_a_function_reaches_travels_and_nothing_else(travel, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/__init__.py").write_text("")
    (tmp_path / "mine/tools.py").write_text("from .base import BASE\ndef tool(): return BASE")
    (tmp_path / "mine/base.py").write_text("BASE = 100")
    result, source = travel(
        "import functools, xml.dom.minidom, numpy as np\nfrom dataclasses import dataclass\nfrom os.path import join",
        "from numpy.random import rand\nfrom mine.tools import tool\nTOKEN = 'unused secret'",
        "class Net:\n    def size(self): return 'old'",
        "class Base:\n    def child(self): return Net()",
        "class Net(Base):\n    def size(self):\n        return super().child() and SIZES['a']  # a comment",
        "@dataclass\nclass Options:\n    depth: int = 3",
        "SIZES = {'a': (1, float('inf')), 'b': {2}}\nMEAN = np.array([1, 2], 'float32')\nhalf = lambda x: x / 2",
        "def doubled(g):\n    def wrapper(): return 2 * g()\n    return wrapper",
        "@doubled\ndef three(): return 3",
        "@functools.cache\ndef even(n): return n == 0 or odd(n - 1)\ndef odd(n): return n != 0 and even(n - 1)",
        "def make(k):\n    def add(x):\n        return x + k, '''a\n    b'''\n    return add",
        "plus = make(5)\nTABLE = [odd]",
        "def f():\n    return [Net().size(), Options().depth, half(MEAN).tolist(), three(), even(4), plus(1), tool(),\n"
        "        join('a', 'b'), rand() < 1, xml.dom.minidom.Text.__name__, TABLE[0](1)]",
    )
    assert result == "[(1, inf), 3, [0.5, 1.0], 6, True, (6, 'a\\n    b'), 100, 'a/b', True, 'Text', True]"
    assert "# a comment" in source and "secret" not in source and "old" not in source


def test_what_ordinary_scripts_hold_travels(travel):
    result, source = travel(
        "import argparse, dataclasses, enum, functools, logging, typing",
        "log = logging.getLogger(__name__)\nlog.setLevel('INFO')\nargs = argparse.Namespace(epochs=2, **{'in': 1})",
        "class Kind(enum.Enum):\n    CT = 'ct'\nclass Size(typing.NamedTuple):\n    width: int",
        "@dataclasses.dataclass(frozen=True)\nclass Inner:\n    kind: Kind\n    size: Size",
        "@dataclasses.dataclass\nclass Config:\n    inner: Inner\n    lr: float = 0.1",
        "config = Config(Inner(Kind.CT, Size(3)))\nconfig.lr = 0.5\nhalf = functools.partial(lambda a, b: b / a, 2)",
        "def g(c, extra): return c.lr, c.inner.kind.name, c.inner.size, half(extra), args, log.level",
        "f = functools.partial(g, config, extra=8)",
    )
    assert result == "(0.5, 'CT', Size(width=3), 4.0, Namespace(epochs=2, in=1), 20)"
    assert "Config(inner=Inner(kind=Kind('ct'), size=Size(width=3)), lr=0.5)" in source


def test_a_namedtuple_without_source_travels(travel):
    cell = "import collections\nP = collections.namedtuple('P', 'x y', defaults=[2])\np = P(5)"
    assert travel(cell, "def f(): return p, P(1)")[0] == "(P(x=5, y=2), P(x=1, y=2))"


def test_a_dataclass_that_its_constructor_would_not_give_back_is_refused(travel):
    cell = "@dataclasses.dataclass\nclass C:\n    lr: float\n    def __post_init__(self): self.lr *= 2"
    assert "has changed" in travel("import dataclasses", cell, "c = C(1.0)", "def f(): return c.lr")[0]


@pytest.mark.parametrize("travel", ["ipython"], indirect=True)
def test_definitions_from_timed_cells_travel(travel):
    result, source = travel(
        "%%time\ndef g(): return 'first'\nkept = g",
        "%%time\ndef g(): return 'second'",
        "%%time\n\nfrom math import pi\nclass A:\n    def size(self): return int(pi)\nclass B:\n    n = 4\n%pwd",
        "g = kept",
        "%%time\ndef f(): return g(), A().size(), B.n\nf()",
    )
    assert result == "('first', 3, 4)" and "second" not in source


def test_names_keep_their_meaning(travel, tmp_path):
    (tmp_path / "settings.py").write_text("CONFIG = {'lr': 1}")
    result, _ = travel(
        "import numpy as np\nfrom datetime import datetime\nfrom settings import CONFIG\nCONFIG['lr'] = 2",
        "STATS, START, lr, steps = {'max': np.max}, datetime(2020, 1, 1), 3, 4",
        "if lr:\n    class Size: width = 8\nelse:\n    class Size: width = 512",
        "class Other:\n    class Size: width = 0",
        "class Options:\n    lr = lr\nclass Child(Options): pass\ndef build(): return Child().lr",
        "def f(n=build()):\n    global steps\n    steps += 1\n"
        "    return [max(-3, 0), len(STATS), START < datetime.max, CONFIG, Size.width, n, steps]",
    )
    assert result == "[0, 1, True, {'lr': 2}, 8, 3, 5]"


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["log = open('log', 'w')", "def f(): return log"], 'f uses "log", which holds a TextIOWrapper'),
        (["import numpy\nrows = [numpy.zeros(999)]", "def f(): return rows"], 'uses "rows", which holds a ndarray'),
        (["def f(): return later"], 'uses "later", which is not defined'),
        (["LR = 1", "def f(lr=LR): return lr", "LR = 2"], '"LR" has changed since f was defined'),
        (["C = {'a': 1}", "def f(*, lr=C['a']): return lr", "C = {'a': 2}"], "has changed since f was defined"),
        (["H = 1", "class A:\n    h: int = H", "H = 2", "def f(): return A.h"], '"H" has changed since A'),
        (["import functools\n@functools.cache\ndef g(): pass", "h = functools.cache(g)\ndef f(): h()"], 'uses "h"'),
        (["exec('def f(): pass')"], "The source of f cannot be found"),
    ],
)
def test_what_cannot_travel_is_named(travel, cells, expected):
    assert expected in travel(*cells)[0]


def test_what_libraries_and_a_trial_leave_behind_travels(travel, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "mine.py").write_text(
        "from __future__ import annotations\nimport pydantic, random, time, torch\n"
        "CACHE, START, model, rng = {}, time.time(), torch.nn.Linear(2, 2), random.Random()\n"
        "class C(pydantic.BaseModel):\n    d: D | None = None\nclass D(pydantic.BaseModel): pass\n"
        "def tool(n):\n    CACHE[n] = rng.random()\n    return C().d\n"
    )
    result, _ = travel(
        "import typing, torch, tqdm, mine\nfrom torch import nn",
        "class Back(torch.autograd.Function):\n    @staticmethod\n    def forward(ctx, x): return x",
        "class Step(torch.optim.SGD):\n    def step(self): return 1",
        "class Sized(typing.Protocol):\n    def size(self): ...\nclass Box(Sized):\n    def size(self): return 2",
        "class Bar(tqdm.tqdm): pass",
        "@torch.autocast('cpu')\ndef cast(): return 3",
        "@torch.compile(backend='eager')\ndef compiled(x): return x",
        "def f():\n    nn.Tanh.extra_repr = lambda self: ''\n    net = getattr(nn, 'Linear')(1, 1)\n"
        "    Bar(disable=True), Back.apply(net.bias), {'model': compiled}\n"
        "    return [Step(net.parameters()).step(), Box().size(), cast(), mine.tool(1)]",
        "f()",
    )
    assert result == "[1, 2, 3, None]"


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.ipynb")), ids=lambda path: path.name)
def test_the_example_notebooks_run_in_a_kernel(path, tmp_path):
    import nbclient
    import nbformat

    if "import torch" in path.read_text():
        pytest.importorskip("torch")
    notebook = nbformat.read(path, 4)
    check = "curves.pvalue < 0.05" if path.stem == "three_exports" else "accuracy > 0.85"
    notebook.cells.append(nbformat.v4.new_code_cell(f"assert {check}"))
    nbclient.execute(notebook, cwd=str(tmp_path), kernel_name="python3")
    assert any("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))


DECORATOR = "def times(k):\n    def wrap(g):\n        return lambda: k * g()\n    return wrap"
WRAPS = DECORATOR.replace("return lambda: k * g()", "return __import__('functools').wraps(g)(lambda: k * g())")
STALE = {
    "a method's default": [
        "P = 1",
        "class A:\n    def __init__(self, p=P): self.p = p",
        "P = 2",
        "def f(): return A().p",
    ],
    "a default from a call": ["P = 1", "def f(p=abs(P)): return p", "P = 2"],
    "a lambda's default": ["P = 1", "g = lambda p=P: p", "P = 2", "def f(): return g()"],
    "a default that was appended to": ["def f(seen=[]): return seen", "f().append(1)"],
    "a list set later": ["class A: pass", "A.sizes = [1]", "def f(): return getattr(A, 'sizes', 0)"],
    "a list edited": ["class A:\n    sizes = [1]", "A.sizes.append(2)", "def f(): return A.sizes"],
    "a dict edited": ["class A:\n    c = {'a': [1]}", "A.c['a'][0] = 2", "def f(): return A.c"],
    "an array edited": ["import numpy\nclass A:\n    m = numpy.zeros(2)", "A.m[0] = 1", "def f(): return A.m"],
    "an attribute deleted": ["class A:\n    x = 1", "del A.x", "def f(): return hasattr(A, 'x')"],
    "a random attribute": ["import random\nclass A:\n    x = random.random()", "def f(): return A.x"],
    "an inner class": ["class A:\n    class B:\n        x = 1", "A.B.x = 2", "def f(): return A.B.x"],
    "a patched method": ["class A:\n    def m(self): return 1", "A.m = lambda self: 2", "def f(): return A().m()"],
    "an added dunder": [
        "class A:\n    def m(self): pass",
        "A.__bool__ = lambda self: False",
        "def f(): return not A()",
    ],
    "a patched property": [
        "class A:\n    p = property(lambda s: 1)",
        "A.p = property(lambda s: 2)",
        "def f(): return A().p",
    ],
    "a redefined base": [
        "class B:\n    def m(s): return 1",
        "class A(B): pass",
        "class B:\n    def m(s): return 2",
        "def f(): return A().m()",
    ],
    "a dataclass's default": [
        "import dataclasses\nP = [1]",
        "@dataclasses.dataclass\nclass A:\n    p: int = P[0]",
        "P = [2]",
        "def f(): return A().p",
    ],
    "an enum's value": [
        "import enum\nP = 1",
        "class A(enum.Enum):\n    X = P + 0",
        "P = 2",
        "def f(): return A.X.value",
    ],
    "a function's attribute": ["def g(): pass", "g.k = 2", "def f(): return getattr(g, 'k', 1)"],
    "a decorator's argument": [WRAPS, "K = 2", "@times(K)\ndef g(): return 1", "K = 3", "def f(): return g()"],
    "a redefined decorator": [
        WRAPS,
        "@times(2)\ndef g(): return 1",
        WRAPS.replace("k *", "k +"),
        "def f(): return g()",
    ],
    "an overload added": [
        "import functools\n@functools.singledispatch\ndef g(x): return 1",
        "g.register(int, lambda x: 2)",
        "def f(): return g(0)",
    ],
    "a seed": [
        "import random\nS = 1",
        "class A:\n    rng = random.Random(S)",
        "S = 2",
        "def f(): return A.rng.random()",
    ],
    "a pydantic default": [
        "import pydantic\nP = 1",
        "class A(pydantic.BaseModel):\n    p: int = P",
        "P = 2",
        "def f(): return A().p",
    ],
    "a private attribute": ["class A:\n    _p_ = 1", "A._p_ = 2", "def f(): return A._p_"],
    "a module's name looked up": ["import mine", "mine.K = 5", "def f(): return getattr(mine, 'K')"],
    "a patched library": [
        "import fractions",
        "fractions.Fraction.__str__ = lambda s: '2'",
        "def f(): return str(fractions.Fraction())",
    ],
    "a module's constant set": ["import mine", "mine.K = 5", "def f(): return mine.tool()"],
    "a module's function replaced": [
        "import mine",
        "mine.tool = lambda: 9",
        "def f():\n    from mine import tool\n    return tool()",
    ],
    "a module's function edited": ["from mine import tool", "edit('* 2', '* 30')", "def f(): return tool()"],
    "a module's constant edited": ["import mine", "edit('K = 1', 'K = 10')", "def f(): return mine.tool()"],
    "an import from before a reload": [
        "import importlib, mine\nfrom mine import tool",
        "edit('* 2', '* 30')\nimportlib.reload(mine)",
        "def f(): return tool()",
    ],
    "a closure of an edited module": [
        "import mine\ng = mine.make(1)",
        "edit('n + 1', 'n + 10')",
        "def f(): return g()",
    ],
}
MINE = "K = 1\ndef tool(): return K * 2\ndef make(n):\n    def inner(): return n + 1\n    return inner\n"
EDIT = "import pathlib\ndef edit(a, b): p = pathlib.Path('mine.py'); p.write_text(p.read_text().replace(a, b))"


@pytest.mark.parametrize("case", STALE)
def test_code_that_has_changed_since_its_definition_is_refused(travel, tmp_path, case):
    (tmp_path / "mine.py").write_text(MINE)
    said, source = travel(EDIT, *STALE[case])
    assert not source and re.search("Run the cell of|Reload mine|does not travel|stands for two", said), said


def test_what_only_looks_different_travels(travel, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import logging, os, threading, time\nimport numpy as np\n"
        "log, lock, rng = logging.getLogger(__name__), threading.Lock(), np.random.default_rng()\nT = time.time()\n"
        "with open('imports', 'a') as file: file.write('x')\n"
        "def tool():\n    with lock: log.info('drawing'); return rng.random() < 1\n"
    )
    result, _ = travel(
        "import abc, contextlib, dataclasses, enum, functools, typing, mine",
        "class Colour(enum.IntFlag):\n    RED = 1\n    BLUE = 2",
        "class Point(typing.NamedTuple):\n    x: int = 1",
        "class Base(abc.ABC):\n    @abc.abstractmethod\n    def size(self): ...\n"
        "    @classmethod\n    def new(cls): return cls()",
        "@dataclasses.dataclass(frozen=True)\nclass Net(Base):\n    '''A\n    net.'''\n"
        "    sizes: list = dataclasses.field(default_factory=lambda: [float('nan')])\n"
        "    @functools.cached_property\n    def size(self): return len(self.sizes)",
        "@functools.lru_cache(2)\ndef cached(n): return n",
        "@contextlib.contextmanager\ndef within(): yield {'a', 'b'}",
        "def f():\n    with within() as s:\n"
        "        return [int(~Colour.RED | Colour.RED), Point().x, Net.new().size, cached(len(s)), mine.tool()]",
        "f()",
    )
    assert result == "[3, 1, 1, 2, True]" and (tmp_path / "imports").read_text() == "x"
