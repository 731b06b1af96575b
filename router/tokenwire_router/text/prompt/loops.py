"""Rewrites a template's loops into quicker ones that write the same text.

Some templates walk the whole history for each message, so their inner loops run a million times.
Each rewrite applies only where the template's syntax shows that it changes nothing.
"""

from jinja2 import nodes
from jinja2.visitor import NodeTransformer

# Inside these, `loop` or the index could be another loop's, or be read after its pass.
_OWN_SCOPES = (nodes.For, nodes.Macro, nodes.CallBlock, nodes.Block)


def leave_when_idle(loop: nodes.For) -> None:
    """Adds a `break` to a loop over a range that a flag turns off, which is Jinja's way to stop.

    A pass that only reads the flag changes nothing, so each later pass would do the same.
    """
    match loop:
        case nodes.For(
            target=nodes.Name(name=target),
            iter=nodes.Call(node=nodes.Name(name="range")),
            body=[nodes.If() as choice],
            else_=[],
            test=None,
        ):
            flag = choice.test.node if isinstance(choice.test, nodes.Not) else choice.test
            if (owner := owner_of(flag)) is None or owner in (target, "loop"):
                return
            if not choice.body:
                choice.body = [nodes.Break()]
            elif not (choice.elif_ or choice.else_):
                choice.else_ = [nodes.Break()]


def count_by_enumerate(loop: nodes.For, index: str) -> None:
    """Has a loop that asks `loop` for nothing but `index0` count in the unused variable `index`."""
    body = nodes.Scope(loop.body)
    if loop.test or loop.else_ or loop.recursive or any(body.find_all(_OWN_SCOPES)):
        return
    names = [found.name for found in body.find_all(nodes.Name)]
    num_uses = [*names, *(found.name for found in body.find_all(nodes.NSRef))].count("loop")
    if num_uses and num_uses == sum(map(_is_index, body.find_all(nodes.Getattr))):
        _IndexReplacer(index).visit(body)
        loop.target = nodes.Tuple([nodes.Name(index, "store"), loop.target], "store")
        loop.iter = nodes.Filter(loop.iter, "with_indexes", [], [], None, None)


def owner_of(node: nodes.Node) -> str | None:
    """The `a` of an expression `a.b`, or None for any other."""
    if isinstance(node, nodes.Getattr) and isinstance(node.node, nodes.Name):
        return node.node.name
    return None


def _is_index(node: nodes.Getattr) -> bool:
    return node.attr == "index0" and owner_of(node) == "loop"


class _IndexReplacer(NodeTransformer):
    def __init__(self, index: str) -> None:
        self._index = index

    def visit_Getattr(self, node: nodes.Getattr) -> nodes.Node:
        return nodes.Name(self._index, "load") if _is_index(node) else self.generic_visit(node)
