"""Random scalar expressions for the body of a `te.compute`."""

from .drafts import size_of, spelled
from .intervals import is_float

_FLOAT_FORMS = [
    *["{a} + {b}", "{a} - {b}", "{a} * {b}", "{a} * {b} + {a}", "{a} * {c} + {b}"] * 2,
    *["{a} / {b}", "{a} / (te.abs({b}) + 1)", "{a} / 3", "{c} - {a}", "-{a}", "{a} * {a}"],
    *["te.max({a}, {b})", "te.min({a}, {b})", "te.max({a}, {c})", "{a} // 2", "{a} % 3"],
    *["te.sqrt(te.abs({a}))", "te.rsqrt(te.abs({a}) + 1)", "te.log(te.abs({a}) + 0.5)"],
    *["te.log1p(te.abs({a}))", "te.exp(te.min({a}, 3))"],
    *(f"te.{name}({{a}})" for name in ("abs", "exp", "tanh", "sigmoid", "erf", "sin", "cos")),
    *(f"te.{name}({{a}})" for name in ("atan", "floor", "ceil", "round", "trunc")),
]
_INTEGER_FORMS = [
    *["{a} + {b}", "{a} - {b}", "{a} * {b}", "{a} * {c} + {b}", "{a} + {c}"] * 2,
    *["{a} // {b}", "{a} % {b}", "{a} // {c}", "{a} % {c}", "({a} * {c}) // {c}", "{c} - {a}"],
    *["{a} & {b}", "{a} | {b}", "{a} ^ {b}", "~{a}", "{a} << 3", "{a} >> 2", "{a} >> {b}"],
    *["{a} << {b}", "te.max({a}, {b})", "te.min({a}, {b})", "te.min({a}, {c})", "te.abs({a})"],
]
_BOOL_FORMS = ["{a} & {b}", "{a} | {b}", "{a} ^ {b}", "te.all({a}, {b})", "te.any({a}, {b})"]
_COMPARISONS = ["<", "<=", ">", ">=", "==", "!="]


def constant(draft, dtype):
    if dtype == "bool":
        return draft.pick(True, False)
    if is_float(dtype):
        return draft.pick(0.0, 1.0, 2.0, -1.0, 0.5, -3.0, 0.1, 1.7, 2)
    return draft.pick(1, 2, 3, 4, 7, 100, *([] if dtype.startswith("u") else [-1, -3]))


def converted(text, source, dtype):
    return text if source == dtype else f"{text}.astype({dtype!r})"


def at(tensor, indices):
    return f"{tensor}[{', '.join(map(str, indices)) or '()'}]"


def inside(index, size):
    return f"{index} >= 0, {index} < {size}"


class Body:
    """The function of one stage: its indices, the axes that it reduces, and its local names."""

    def __init__(self, draft, shape):
        self.draft, self.shape = draft, tuple(shape)
        self.spatial = [f"i{axis}" for axis in range(len(shape))]
        self.sizes = dict(zip(self.spatial, shape, strict=True))
        """For each index, the size that it stays below."""
        self._axes, self._locals = [], []

    def reduce_axis(self, size, start=0):
        name = f"k{len(self._axes)}"
        self._axes.append(f"{name} = te.reduce_axis(({start}, {size}))")
        self.sizes[name] = size
        return name

    def finish(self, dtype, value):
        indices, lines = ", ".join(self.spatial), [*self._axes]
        if self._locals:
            lines += [f"def element({indices}):"]
            lines += [f"    {line}" for line in [*self._locals, f"return {value}"]]
        function = "element" if self._locals else f"lambda {indices}: {value}"
        expression = f"te.compute({spelled(self.shape)}, {function})"
        return self.draft.stage(self.shape, dtype, expression, lines)

    def named(self, value):
        self._locals.append(f"v{len(self._locals)} = {value}")
        return f"v{len(self._locals) - 1}"

    def affine(self):
        draft = self.draft
        a, b = draft.rng.choices(list(self.sizes), k=2)
        shift, step = draft.pick(1, 1, 2, 3, 5, 8, 17), draft.pick(2, 2, 3, 4, 5)
        return draft.pick(
            *(a, f"({a} + {shift})", f"({a} - {shift})", f"({a} * {step} - {shift})"),
            *(f"({a} // {step})", f"({a} + {b})", f"({a} - {b})", f"({shift} - {a})"),
        )

    def read(self, tensor, own=None, *, irregular=0.15):
        """Read a tensor, mostly at the indices `own` or at others of its sizes, and in bounds."""
        draft, indices, guards = self.draft, [], []
        for axis, size in enumerate(tensor.shape):
            fitting = [name for name, limit in self.sizes.items() if limit == size]
            index = own[axis] if own else draft.pick(*fitting) if fitting else None
            if index is None or draft.chance(irregular):
                index = self._irregular(index, size, guards)
            indices.append(index)
        if not guards:
            return at(tensor, indices)
        filling = f"te.const({constant(draft, tensor.dtype)}, {tensor.dtype!r})"
        return f"te.if_then_else(te.all({', '.join(guards)}), {at(tensor, indices)}, {filling})"

    def _irregular(self, index, size, guards):
        draft = self.draft
        if not self.sizes:
            guards += [] if draft.least(size) else [f"{size} > 0"]
            return 0
        if index and draft.chance(0.2):
            return draft.pick(f"{size} - 1 - {index}", f"{index} // 2", f"{index} // 4 * 4")
        shifted = index and draft.chance(0.7)
        moved = f"({index} {draft.pick('+', '-')} {draft.pick(1, 1, 2, 5)})" if shifted else None
        moved = moved or self.affine()
        if draft.least(size) == 0 or draft.chance(0.4):
            guards.append(inside(moved, size))
            return moved
        if draft.chance(0.1):  # An index that is data, which the kernel itself brings into range.
            table = draft.input([self.sizes[name := draft.pick(*self.sizes)]], "int32")
            moved = at(table, [name])
            return draft.pick(f"{moved} % {size}", f"te.max(te.min({moved}, {size} - 1), 0)")
        if draft.chance(0.2):
            table = draft.input([self.sizes[name := draft.pick(*self.sizes)]], "int32", size)
            return at(table, [name])
        clamped = f"te.max(te.min({moved}, {size} - 1), 0)"
        return draft.pick(f"{moved} % {size}", clamped, clamped, 0, f"{size} - 1")

    def fresh_operand(self, dtype):
        """Read a new input, which may be broadcast, transposed or strided."""
        draft = self.draft
        names = [name for name in self.sizes if draft.chance(0.7)]
        if draft.chance(0.25):
            draft.rng.shuffle(names)
        shape, indices = [self.sizes[name] for name in names], [*names]
        if names and draft.chance(0.25):
            axis, step, first = draft.rng.randrange(len(names)), draft.pick(1, 2, 3, 5), 0
            if draft.least(shape[axis]) and draft.chance(0.6):  # The last element read is the last.
                first = draft.pick(0, 1, 3)
                shape[axis] = size_of(f"{shape[axis]} * {step} + {first + 1 - step}")
            else:
                shape[axis] = size_of(f"{shape[axis]} * {step}")
            indices[axis] = f"{names[axis]} * {step} + {first}"
        return at(draft.input(shape, dtype), indices)

    def operand(self, dtype):
        draft = self.draft
        if self.sizes and draft.chance(0.1):
            return f"({self.affine()} % {draft.pick(2, 3, 7, 64)}).astype({dtype!r})"
        if draft.chance(0.5):
            tensor = draft.pick(*draft.tensors.values())
            return converted(self.read(tensor), tensor.dtype, dtype)
        source = draft.dtype() if draft.chance(0.15) else dtype
        return converted(self.fresh_operand(source), source, dtype)

    def condition(self, values, dtype):
        draft = self.draft
        if draft.chance(0.2):
            parts = self.condition(values, dtype), self.condition(values, dtype)
            return f"te.{draft.pick('all', 'any')}({', '.join(parts)})"
        if self.sizes and draft.chance(0.15):
            return self._guarded_test(draft.pick(*draft.tensors.values()))
        if self.sizes and draft.chance(0.5):
            name = draft.pick(*self.sizes)
            limit = draft.pick(0, 1, 3, 16, name, f"{self.sizes[name]} - 1")
            left = draft.pick(self.affine(), self.affine(), f"{name} % {draft.pick(2, 3, 8)}")
            return f"({left} {draft.pick(*_COMPARISONS)} {limit})"
        value = draft.pick(*values)
        if dtype == "bool":
            return value
        others = [each for each in values if each != value]
        other = draft.pick(constant(draft, dtype), *others)
        return f"({value} {draft.pick(*_COMPARISONS)} {other})"

    def _guarded_test(self, tensor):
        """Test an element that exists only where the operands before it allow."""
        draft = self.draft
        indices = [self.affine() for _ in tensor.shape]
        guards = [*map(inside, indices, tensor.shape)]
        test = f"{at(tensor, indices)}.astype('float32') > 0"
        if guards and draft.chance(0.5):
            return f"te.any(~te.all({', '.join(guards)}), {test})"
        return f"te.all({', '.join([*guards, test])})"

    def chain(self, values, dtype, length):
        """Combine some values in steps. Each may use any earlier one, so that they are shared."""
        draft, values = self.draft, [self.named(each) for each in values]
        forms = _BOOL_FORMS if dtype == "bool" else _INTEGER_FORMS
        forms = _FLOAT_FORMS if is_float(dtype) else forms
        unused = values[:-1]
        for _ in range(max(length, len(unused))):
            form, latest = draft.pick(*forms), values[-1]
            if draft.chance(0.2):
                form = f"te.if_then_else({self.condition(values, dtype)}, {{a}}, {{b}})"
            elif draft.chance(0.06):
                form = f"{{a}}.astype({draft.dtype()!r}).astype({dtype!r})"
            other = None
            if unused:
                form = (
                    form
                    if "{b}" in form
                    else draft.pick(*(each for each in forms if "{b}" in each))
                )
                other = unused.pop()
            elif "{b}" in form:
                other = draft.pick(*values) if draft.chance(0.4) else self.operand(dtype)
            values.append(self.named(form.format(a=latest, b=other, c=constant(draft, dtype))))
        return values[-1]
