"""A job's resource samples on one clock, with the moments at which its steps began."""

from dataclasses import dataclass, field, replace

from sdkiln.jobs.supervision.sample import Sample

_MOST_READINGS = 600  # more than a chart has pixels for
_SHORTEST_SPAN = 0.5  # CPU time is counted in ticks, so a rate over less is noise


@dataclass(frozen=True)
class Reading:
    at: float
    memory: int
    cores: float
    device_memory: int | None
    gpu_load: int | None

    def merged(self, later: "Reading") -> "Reading":
        """One reading in place of two, which keeps the peaks of both."""

        def higher(one: int | None, other: int | None) -> int | None:
            return other if one is None else one if other is None else max(one, other)

        return Reading(
            later.at,
            max(self.memory, later.memory),
            (self.cores + later.cores) / 2,
            higher(self.device_memory, later.device_memory),
            higher(self.gpu_load, later.gpu_load),
        )


@dataclass
class Timeline:
    readings: list[Reading] = field(default_factory=list)
    marks: list[tuple[float, str]] = field(default_factory=list)  # when each step began, and its title
    memory_total: int = 0
    device_memory_total: int = 0
    seconds: float = 0.0
    _rate_base: Sample = field(default_factory=Sample)
    _cores: float = 0.0
    _spacing: float = 0.0

    def copy(self) -> "Timeline":
        return replace(self, readings=list(self.readings), marks=list(self.marks))

    def begin_step(self, title: str) -> None:
        self.marks.append((self.seconds, title))
        self._rate_base = Sample()

    def end_step(self, seconds: float) -> None:
        self.seconds = max(self.seconds, self._step_start + seconds)

    def add(self, sample: Sample) -> None:
        if (span := sample.clock - self._rate_base.clock) >= _SHORTEST_SPAN:
            self._cores, self._rate_base = max(0.0, sample.cpu - self._rate_base.cpu) / span, sample
        self.seconds, self.memory_total = max(self.seconds, self._step_start + sample.clock), sample.memory_total
        self.device_memory_total = sample.device_memory_total or self.device_memory_total
        reading = Reading(self.seconds, sample.memory, self._cores, sample.device_memory, sample.gpu_load)
        readings = self.readings
        if len(readings) > 2 and readings[-2].at - readings[-3].at < self._spacing:
            readings[-2:] = [readings[-2].merged(readings[-1])]
        readings.append(reading)
        if len(readings) > _MOST_READINGS:
            pairs = zip(readings[:-1:2], readings[1:-1:2], strict=False)
            self.readings = [*(first.merged(second) for first, second in pairs), reading]
            self._spacing = self.seconds / len(self.readings)

    @property
    def _step_start(self) -> float:
        return self.marks[-1][0] if self.marks else 0.0
