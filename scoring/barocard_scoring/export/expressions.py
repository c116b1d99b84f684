"""The expression tree that every export is written from.

Each operator means the same in SQL, R and a spreadsheet. Those differ in how null propagates and in
which operations fail, so null is only ever an output, and no operation gets an invalid operand.

| Operators | Operands |
|---|---|
| `+ - * / ^ ln log10 sqrt abs exp floor min max` | Numbers |
| `< <= > >= == != and or not` | Numbers, or conditions |
| `case` | A condition and its value, any number of times, then the default |
| `choose` | An index from 0, then the values |
| `among` | A text, then the texts that it may equal |
| `normalize` | A text, to trim and convert to lower case |
| `join` | Texts that are empty or start with `SEPARATOR`. The result omits the first separator. |
| `read_number`, `read_text` | A column's name. They give `NOT_A_NUMBER`, and "" for null. |
| `variable` | An index into `Program.definitions` |
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from math import inf, isinf, nextafter
from typing import NamedTuple

NOT_A_NUMBER = 1e307
SEPARATOR = "; "
MAX_OPERAND_COUNT = 100  # SQLite allows 127 arguments, and Excel 254.
MAX_CHOICE_COUNT = 28  # LibreOffice's CHOOSE allows 30.
MAX_CASE_BRANCH_COUNT = 16

type Number = Node | float
type Condition = Node | bool
type Value = Node | float | bool | str | None


@dataclass(frozen=True, eq=False)
class Node:
    """An operator with its operands. Python's arithmetic and ordering operators build nodes."""

    operator: str
    operands: tuple[Value, ...]

    def __add__(self, other: Number) -> Node:
        return self if other == 0 else apply("+", self, other)

    def __radd__(self, other: float) -> Node:
        return self + other

    def __sub__(self, other: Number) -> Node:
        return self if other == 0 else apply("-", self, other)

    def __rsub__(self, other: float) -> Node:
        return apply("-", other, self)

    def __mul__(self, other: Number) -> Node:
        return self if other == 1 else apply("*", self, other)

    def __truediv__(self, other: Number) -> Node:
        return self if other == 1 else apply("/", self, other)

    def __abs__(self) -> Node:
        return apply("abs", self)

    def __lt__(self, other: Number) -> Node:
        return apply("<", self, other)

    def __le__(self, other: Number) -> Node:
        return apply("<=", self, other)

    def __gt__(self, other: Number) -> Node:
        return apply(">", self, other)

    def __ge__(self, other: Number) -> Node:
        return apply(">=", self, other)

    def iter_variables(self) -> Iterator[int]:
        """Yield the index of each variable that this node reads."""
        if self.operator == "variable":
            yield self.variable_index
        for operand in self.operands:
            if isinstance(operand, Node):
                yield from operand.iter_variables()

    @property
    def variable_index(self) -> int:
        """The operand of a `variable` node."""
        (index,) = self.operands
        assert isinstance(index, int)
        return index


@dataclass
class Program:
    """Numeric variables that are defined in order, and the outputs that read them.

    Attributes
    ----------
    definitions : list of Node
        The expression of each variable. It reads only earlier ones.
    outputs : dict of str to Value
        The expression of each output column. It reads no input column directly.
    """

    definitions: list[Node] = field(default_factory=list)
    outputs: dict[str, Value] = field(default_factory=dict)

    def define(self, number: Number) -> Node:
        """Return a variable for `number`, so that it is computed once."""
        if isinstance(number, Node) and number.operator == "variable":
            return number
        # A constant is a variable too, so that every condition has a value for each row.
        self.definitions.append(number if isinstance(number, Node) else apply("+", number, 0.0))
        return apply("variable", len(self.definitions) - 1)

    def define_condition(self, condition: Condition) -> Condition:
        """Like `define`. It stores 1 or 0, since some databases have no boolean column."""
        if isinstance(condition, bool):
            return condition
        return equals(self.define(apply("case", condition, 1.0, 0.0)), 1.0)


def apply(operator: str, *operands: Value) -> Node:
    """Return the node of `operator`."""
    return Node(operator, operands)


def equals(left: Number, right: Number) -> Node:
    """Return the condition that two numbers are equal."""
    return apply("==", left, right)


def negate(condition: Condition) -> Condition:
    """Return the opposite of `condition`."""
    return not condition if isinstance(condition, bool) else apply("not", condition)


def any_of(conditions: Iterable[Condition]) -> Condition:
    """Return the condition that at least one of `conditions` holds."""
    remaining = [condition for condition in conditions if condition is not False]
    return True in remaining or (bool(remaining) and combine("or", remaining))


def all_of(conditions: Iterable[Condition]) -> Condition:
    """Return the condition that all of `conditions` hold."""
    remaining = [condition for condition in conditions if condition is not True]
    return False not in remaining and (not remaining or combine("and", remaining))


def combine(operator: str, operands: Sequence[Value]) -> Node:
    """Apply an associative operator to any number of operands."""
    if len(operands) == 1 and isinstance(operands[0], Node):
        return operands[0]
    if len(operands) <= MAX_OPERAND_COUNT:
        return apply(operator, *operands, *operands[: len(operands) == 1])
    middle = len(operands) // 2
    return apply(
        operator, combine(operator, operands[:middle]), combine(operator, operands[middle:])
    )


def select[T: Value](branches: Iterable[tuple[Condition, T]], default: T) -> T | Node:
    """Return the value of the first branch whose condition holds, or else `default`."""
    operands: list[Value] = []
    for condition, value in branches:
        if condition is True:
            default = value
            break
        if condition is not False:
            operands += [condition, value]
    return apply("case", *operands, default) if operands else default


def choose[T: Value](index: Node, values: Sequence[T]) -> T | Node:
    """Return the value at `index`."""
    if len(set(values)) == 1:
        return values[0]
    if len(values) <= MAX_CHOICE_COUNT:
        return apply("choose", index, *values)
    middle = len(values) // 2
    lower, upper = choose(index, values[:middle]), choose(index - middle, values[middle:])
    return apply("case", index < middle, lower, upper)


def look_up[T: Value](number: Node, edges: Sequence[float], values: Sequence[T]) -> T | Node:
    """Return the value of the interval that holds `number`. An edge is in the interval above it."""
    if len(edges) > MAX_CASE_BRANCH_COUNT:
        middle = len(edges) // 2
        lower = look_up(number, edges[:middle], values[: middle + 1])
        upper = look_up(number, edges[middle + 1 :], values[middle + 1 :])
        return select([(is_below(number, edges[middle]), lower)], upper)

    branches = [
        (is_below(number, edge), value)
        for edge, value, next_value in zip(edges, values, values[1:], strict=False)
        if value != next_value
    ]
    return select(branches, values[-1])


def is_below(number: Node, edge: float) -> Condition:
    """Return `number < edge`. A spreadsheet compares 15 digits, so 3.0000000000000004 is `<= 3`."""
    if abs(edge) >= NOT_A_NUMBER:
        return edge > 0
    previous = nextafter(edge, -inf)
    return number <= previous if len(repr(previous)) < len(repr(edge)) else number < edge


def clip(number: Node, low: float, high: float) -> Node:
    """Return `number`, limited to [low, high]. An infinite limit is omitted."""
    number = number if isinf(low) else apply("max", number, low)
    return number if isinf(high) else apply("min", number, high)


class Message(NamedTuple):
    """A text that starts with `SEPARATOR` where `condition` holds, and is empty elsewhere."""

    condition: Condition
    text: Node | str


def select_message(condition: Condition, text: str) -> Message:
    """Return `text` as a message for the rows where `condition` holds."""
    return Message(condition, select([(condition, SEPARATOR + text)], ""))


def join_messages(messages: Sequence[Message]) -> Node | None:
    """Return a row's messages as one text, or null if it has none."""
    texts = [message.text for message in messages if message.condition is not False]
    has_message = any_of(message.condition for message in messages)
    return select([(has_message, apply("join", *texts))], None)
