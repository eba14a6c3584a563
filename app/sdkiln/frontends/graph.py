"""ComfyUI's workflow file, in its format 0.4, which every release of its editor opens."""

from dataclasses import dataclass, field

from sdkiln_backends.protocol.records import Json

_WIDTH, _GAP, _TITLE = 380, 50, 30
_ROW, _PADDING = 24, 14


@dataclass(frozen=True)
class Output:
    node: int
    slot: int
    kind: str


@dataclass
class Graph:
    """Builds a workflow. Nodes are stacked in columns, in the order that they are added."""

    _nodes: list[Json] = field(default_factory=list)
    _links: list[list[object]] = field(default_factory=list)
    _filled: dict[int, int] = field(default_factory=dict)

    def add(
        self,
        column: int,
        kind: str,
        values: list[object],
        gives: str = "",
        title: str = "",
        height: int = 0,
        **inputs: Output,
    ) -> list[Output]:
        """Adds a node. `values` and `inputs` are its widgets and sockets in order; `gives` names its output types."""
        number, top, kinds = len(self._nodes) + 1, self._filled.get(column, _TITLE), gives.split()
        height = height or _PADDING + _ROW * (len(values) + max(len(inputs), len(kinds)))
        self._filled[column] = top + height + _TITLE + _GAP // 2
        self._nodes.append(
            {
                "id": number,
                "type": kind,
                **({"title": title} if title else {}),
                "pos": [column * (_WIDTH + _GAP), top],
                "size": [_WIDTH, height],
                "flags": {},
                "order": number - 1,
                "mode": 0,
                "inputs": [
                    {"name": name, "type": source.kind, "link": self._link(source, number, slot)}
                    for slot, (name, source) in enumerate(inputs.items())
                ],
                "outputs": [{"name": each, "type": each, "links": []} for each in kinds],
                "properties": {},
                "widgets_values": values,
            }
        )
        return [Output(number, slot, each) for slot, each in enumerate(kinds)]

    def as_json(self) -> Json:
        counts = {"last_node_id": len(self._nodes), "last_link_id": len(self._links)}
        return {"version": 0.4, **counts, "nodes": self._nodes, "links": self._links, "groups": [], "extra": {}}

    def _link(self, source: Output, node: int, slot: int) -> int:
        number = len(self._links) + 1
        self._links.append([number, source.node, source.slot, node, slot, source.kind])
        self._nodes[source.node - 1]["outputs"][source.slot]["links"].append(number)
        return number
