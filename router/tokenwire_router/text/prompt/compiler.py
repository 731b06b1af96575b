"""Compiles a chat template to Python that skips the sandbox where the outcome is known.

Jinja's sandbox spends microseconds on each `message.role`, `ns.found` or `text.strip()`, which is
nearly all that a template costs. Here Jinja still generates the code, and only such lookups and
calls differ: each tests the exact type of its object, and leaves any other to the sandbox. Nothing
is kept from one rendering to the next.
"""

import itertools
import json
from collections.abc import Callable, Iterator
from types import BuiltinMethodType
from typing import Any

from jinja2 import Template, nodes, utils
from jinja2.compiler import CodeGenerator, Frame
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context, Macro

from tokenwire_router.runtime.offload import checkpoint
from tokenwire_router.text.prompt import loops

_STEPS_PER_CHECKPOINT = 1024
_DICT_ATTRIBUTES = frozenset(dir(dict))
# The sandbox allows each of these on an object of its type, and every such object has it.
_HARMLESS = {
    "dict": "get items keys values",
    "str": "startswith endswith strip lstrip rstrip split rsplit replace lower upper",
    "LoopContext": "index index0 revindex revindex0 first last length previtem nextitem",
}
_OWNERS = {name: owner for owner, names in _HARMLESS.items() for name in names.split()}

steps = itertools.cycle(range(_STEPS_PER_CHECKPOINT))


def compile_template(source: str, environment: Any) -> Template:
    """Compiles `source` in a sandboxed environment of transformers', which it takes over."""
    add_checkpoints(environment)
    _shorten_calls(environment)
    environment.code_generator_class = _Generator
    environment.globals["namespace"] = PlainNamespace
    environment.filters["tojson"] = _with_shared_encoder(environment.filters["tojson"])
    environment.filters |= {"after_step": _after_step, "with_indexes": enumerate}
    _rewrite_loops(tree := environment.parse(source), source)
    template: Template = environment.from_string(tree)
    return template


def add_checkpoints(environment: Any) -> None:
    """Lets a template's lookups stop it, and makes the commonest of them quicker."""
    if "getattr" in vars(environment):
        return
    get_any, get_any_item = environment.getattr, environment.getitem

    def get_field(value: Any, name: str) -> Any:
        """Jinja's `message.role`, without the exception that it raises on the way for each dict."""
        if not next(steps):
            checkpoint()
        if type(value) is dict and name in value and name not in _DICT_ATTRIBUTES:
            return value[name]
        return get_any(value, name)

    def get_item(value: Any, key: Any) -> Any:
        """Jinja's `messages[n]`."""
        if not next(steps):
            checkpoint()
        return get_any_item(value, key)

    environment.getattr, environment.getitem = get_field, get_item


class PlainNamespace(utils.Namespace):
    """A template's `namespace`, whose fields are ordinary attributes and so quick to read."""

    __getattribute__ = object.__getattribute__

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        for name, value in dict(*args, **kwargs).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if isinstance(name, str) and name[:1] == "_":
            raise SecurityError(f"A namespace cannot hold the private name {name!r}.")
        self.__dict__[name] = value

    def __repr__(self) -> str:
        return f"<Namespace {self.__dict__!r}>"


class _Generator(CodeGenerator):
    """Writes a lookup as `QUICK if type(v := OBJECT) is TYPE else SANDBOXED`."""

    def visit_Template(self, node: nodes.Template, frame: Frame | None = None) -> None:
        self._namespaces = {found.name for found in node.find_all(nodes.NSRef)}
        # Jinja checks that each of these is a namespace. It does not for a block's target.
        self._checked = {id(assignment.target) for assignment in node.find_all(nodes.Assign)}
        self._conditions = {
            id(part) for choice in node.find_all(nodes.If) for part in _operands(choice.test)
        }
        self._absent: dict[str, str] = {}  # the constant for a dict's lack of each field
        super().visit_Template(node, frame)
        self.writeline(f"from {__name__} import PlainNamespace, checkpoint, steps")
        for name, constant in self._absent.items():
            self.writeline(f"{constant} = environment.undefined(obj={{}}, name={name!r})")

    def enter_frame(self, frame: Frame) -> None:
        super().enter_frame(frame)
        self.writeline("if not next(steps): checkpoint()")  # in each pass of a loop, and each macro

    def visit_NSRef(self, node: nodes.NSRef, frame: Frame) -> None:
        if id(node) in self._checked and not node.attr.startswith("_"):
            self.writeline(f"{frame.symbols.ref(node.name)}.__dict__[{node.attr!r}]")
        else:
            super().visit_NSRef(node, frame)

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        name, lookup = node.attr, f"environment.getattr(v, {node.attr!r})"
        if loops.owner_of(node) in self._namespaces:
            kind = f"PlainNamespace and {name!r} in v.__dict__"
            self._write_lookup(f"v.__dict__[{name!r}]", node.node, kind, lookup, frame)
        elif name in _OWNERS:
            self._write_lookup(f"v.{name}", node.node, _OWNERS[name], lookup, frame)
        elif name not in _DICT_ATTRIBUTES:
            self._write_lookup(self._field(node, name), node.node, "dict", lookup, frame)
        else:
            super().visit_Getattr(node, frame)

    def visit_Getitem(self, node: nodes.Getitem, frame: Frame) -> None:
        key = node.arg.value if isinstance(node.arg, nodes.Const) else None
        if type(key) is str and key not in _DICT_ATTRIBUTES:
            lookup = f"environment.getitem(v, {key!r})"
            self._write_lookup(self._field(node, key), node.node, "dict", lookup, frame)
        else:
            super().visit_Getitem(node, frame)

    def _field(self, node: nodes.Expr, name: str) -> str:
        if id(node) in self._conditions:  # None is as false as an undefined value, and quicker
            return f"v.get({name!r})"
        constant = self._absent.setdefault(name, f"absent_{len(self._absent)}")
        return f"v.get({name!r}, {constant})"

    def _write_lookup(
        self, quick: str, subject: nodes.Expr, kind: str, sandboxed: str, frame: Frame
    ) -> None:
        self.write(f"({quick} if type(v := ")
        self.visit(subject, frame)
        self.write(f") is {kind} else {sandboxed})")


def _operands(condition: nodes.Node) -> Iterator[nodes.Node]:
    """The parts of a condition of which only the truth counts."""
    if isinstance(condition, nodes.And | nodes.Or | nodes.Not):
        for part in condition.iter_child_nodes():
            yield from _operands(part)
    else:
        yield condition


def _rewrite_loops(tree: nodes.Template, source: str) -> None:
    index = "index"
    while index in source:
        index += "_"
    for loop in list(tree.find_all(nodes.For)):
        loops.leave_when_idle(loop)
        loops.count_by_enumerate(loop, index)
        if loop.test:  # it may turn down any number of items before the body runs
            loop.test = nodes.Filter(loop.test, "after_step", [], [], None, None)
    assert tree.environment
    tree.set_lineno(1).set_environment(tree.environment)


def _shorten_calls(environment: Any) -> None:
    """Calls directly what the sandbox always allows, and what never asks for the context."""
    call_any = environment.call

    def call(context: Context, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        if type(callee) is Macro:
            args = context.eval_ctx, *args
        elif callee is not PlainNamespace and not (
            type(callee) is BuiltinMethodType and type(callee.__self__) in (str, dict)
        ):
            return call_any(context, callee, *args, **kwargs)
        kwargs.pop("_loop_vars", None)
        kwargs.pop("_block_vars", None)
        return callee(*args, **kwargs)

    environment.call = call


def _with_shared_encoder(tojson: Callable[..., str]) -> Callable[..., str]:
    """`json.dumps` builds an encoder for each value, which takes longer than a short value does."""
    encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode

    def quick(value: Any, /, *args: Any, **kwargs: Any) -> str:
        return tojson(value, *args, **kwargs) if args or kwargs else encode(value)

    return quick


def _after_step(value: Any) -> Any:
    if not next(steps):
        checkpoint()
    return value
