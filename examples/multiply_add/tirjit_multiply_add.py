"""Turn `add(multiply(a, b), c)` into `ewise_fma(a, b, c)`."""

import tirjit
from tirjit import relax
from tirjit.plugins import PassSpec, Phase


def is_call(expr, name):
    return isinstance(expr, relax.Call) and expr.op == tirjit.ir.Op.get(name)


class FuseMultiplyAdd(relax.PyExprMutator):
    def visit_function_(self, function):
        # Fusing leaves the products unused.
        return relax.analysis.remove_all_unused(super().visit_function_(function))

    def visit_dataflow_block_(self, block):
        self.users = relax.analysis.udchain(block)
        return super().visit_dataflow_block_(block)

    def visit_call_(self, call):
        call = self.visit_expr_post_order(call)
        if is_call(call, "relax.add"):
            for product, addend in (call.args, call.args[::-1]):
                if self.is_used_once(product) and product is not addend:
                    if is_call(value := self.lookup_binding(product), "relax.multiply"):
                        return relax.op.ewise_fma(*value.args, addend)
        return call

    def is_used_once(self, expr):
        """A product that something else needs would be computed twice."""
        return isinstance(expr, relax.DataflowVar) and len(self.users.get(expr, ())) == 1


@tirjit.hookimpl
def tirjit_passes():
    return [PassSpec("example.FuseMultiplyAdd", FuseMultiplyAdd, phase=Phase.GRAPH)]
