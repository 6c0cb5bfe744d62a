"""Time the nodes of a lowered model, for the report."""

import time
from typing import Any

from torch import fx, nn


def time_nodes(module: nn.Module, *inputs: Any) -> list[tuple[fx.Node, float]]:
    """Run a lowered module, and return the seconds that its nodes took. A node may recur.

    A module with a method `time_nodes(*inputs)` answers for itself. An fx graph is run node by
    node. Of any other module nothing is known.
    """
    if own := getattr(module, "time_nodes", None):
        return list(own(*inputs))
    if not isinstance(module, fx.GraphModule):
        return []
    stopwatch = _Stopwatch(module)
    stopwatch.run(*inputs)
    return stopwatch.times


class _Stopwatch(fx.Interpreter):
    def __init__(self, module: fx.GraphModule) -> None:
        super().__init__(module)
        self.times: list[tuple[fx.Node, float]] = []

    def run_node(self, n: fx.Node) -> Any:
        if n.op not in ("call_module", "call_function"):
            return super().run_node(n)
        args, kwargs = self.fetch_args_kwargs_from_env(n)
        callee: Any = self.fetch_attr(n.target) if isinstance(n.target, str) else n.target
        if hasattr(callee, "time_nodes"):
            self.times += callee.time_nodes(*args)
            return callee(*args, **kwargs)
        start = time.perf_counter()
        result = callee(*args, **kwargs)
        self.times.append((n, time.perf_counter() - start))
        return result
