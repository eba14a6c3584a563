"""report.html: one page that needs no app, no script and no network."""

import itertools
from html import escape

from sdkiln.jobs.timeline import Timeline
from sdkiln.jobs.view import JobView
from sdkiln.support.bundles.contents import JOB_FOLDER, Bundle
from sdkiln.support.bundles.summary import main_facts
from sdkiln_backends.protocol.findings import Finding
from sdkiln_backends.protocol.units import bytes_text, duration_text

_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 880, 230, 78, 10, 24
_LAST_LINES = 60
_STYLE = """
:root{color-scheme:light dark;--ink:#1d2129;--soft:#5c6470;--page:#f6f6f4;--card:#fff;--edge:#dcdde0;
--error:#b3261e;--warning:#8a5a00;--info:#2862b8;--good:#1f7a3f}
@media(prefers-color-scheme:dark){:root{--ink:#e8e9ec;--soft:#a0a6b1;--page:#16181c;--card:#202329;--edge:#383c45;
--error:#ff8a80;--warning:#f0bd5a;--info:#86b4ff;--good:#6fd08f}}
body{font:15px/1.5 system-ui,sans-serif;color:var(--ink);background:var(--page);max-width:920px;margin:auto;
padding:24px}
h1{font-size:14px;color:var(--soft);font-weight:500}h2{font-size:17px;margin:26px 0 8px}h3{margin:0;font-size:17px}
section,table,svg,details{background:var(--card);border:1px solid var(--edge);border-radius:8px;margin:8px 0}
section,details{padding:12px 16px}section{border-left:5px solid var(--tone)}h3{color:var(--tone)}p{margin:6px 0 0}
.error,.failed{--tone:var(--error)}.warning,.running{--tone:var(--warning)}.info{--tone:var(--info)}
.done{--tone:var(--good)}pre{font:13px/1.45 ui-monospace,monospace;white-space:pre-wrap;margin:8px 0}
pre,td,h3,p{overflow-wrap:anywhere}table{width:100%;padding:8px 12px}td,th{padding:2px 8px;text-align:left}
th,small{color:var(--soft);font-weight:400;white-space:nowrap;vertical-align:top}.track{width:40%}
.track div{height:10px;min-width:3px;border-radius:3px;background:var(--tone,var(--soft))}
svg{width:100%}svg text{fill:var(--soft);font-size:12px}line{stroke:var(--edge)}
polyline{fill:none;stroke:var(--tone);stroke-width:2}b{color:var(--tone)}
"""


def report_html(bundle: Bundle) -> str:
    findings, view = bundle.index.findings, bundle.view()
    facts = "".join(f"<tr><th>{name}<td>{escape(text)}" for name, text in main_facts(bundle).items())
    parts = {
        "Timeline": _steps(view),
        "Memory": _chart(view.timeline),
        "Facts": f"<table>{facts}</table>",
        "Other findings": "".join(map(_finding, findings[1:])),
        "The ends of the logs": _logs(bundle),
    }
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
        f"<title>SD Kiln report</title><style>{_STYLE}</style>\n<h1>SD Kiln report. Private names are masked.</h1>\n"
        + "".join(map(_finding, findings[:1]))
        + "".join(f"\n<h2>{heading}</h2>\n{body}" for heading, body in parts.items() if body)
        + "\n</html>\n"
    )


def _finding(finding: Finding) -> str:
    evidence = f"<pre>{escape(finding.evidence)}</pre>" if finding.evidence else ""
    fix = f"<p>What to do: {escape(finding.advice())}</p>" if finding.advice() else ""
    label = f"<small>{escape(finding.category)} · {escape(finding.code)}</small>"
    return (
        f'<section class="{escape(finding.severity)}"><h3>{escape(finding.title)}</h3>{label}{evidence}{fix}</section>'
    )


def _steps(view: JobView) -> str:
    lengths = [step.seconds or step.elapsed for step in view.steps.values()]
    total, rows = sum(lengths) or 1, []
    for step, start, length in zip(view.steps.values(), itertools.accumulate([0.0, *lengths]), lengths, strict=False):
        bar = f'<div style="margin-left:{start / total:.1%};width:{length / total:.1%}"></div>' if length else ""
        state = escape(str(step.state))
        rows.append(
            f'<tr class="{state}"><td>{escape(step.step.title)}<th><b>{state}</b>'
            f'<th>{duration_text(length) if length else ""}<td class="track">{bar}'
        )
    return f"<table>{''.join(rows)}</table>" if rows else ""


def _chart(timeline: Timeline) -> str:
    if not timeline.readings:
        return ""
    series = {
        ("info", "Memory"): [(each.at, each.memory) for each in timeline.readings],
        ("done", "Device memory"): [(each.at, each.device_memory) for each in timeline.readings if each.device_memory],
    }
    peaks = {key: max(amount for _, amount in points) for key, points in series.items() if points}
    top, span = 1.1 * max(1, *peaks.values()), timeline.seconds or 1

    def x(seconds: float) -> str:
        return f"{_LEFT + seconds / span * (_WIDTH - _LEFT - 16):.1f}"

    def y(amount: float) -> str:
        return f"{_HEIGHT - _BOTTOM - amount / top * (_HEIGHT - _BOTTOM - _TOP):.1f}"

    shapes = [f'<line x1="{x(at)}" x2="{x(at)}" y1="{y(0)}" y2="{y(top)}"/>' for at, _ in timeline.marks]
    for share, anchor in ((0, "start"), (0.5, "middle"), (1, "end")):
        level, moment = share * max(peaks.values()), share * span
        shapes += [
            f'<line x1="{x(0)}" x2="{x(span)}" y1="{y(level)}" y2="{y(level)}"/>',
            f'<text x="{_LEFT - 8}" y="{y(level)}" dy="4" text-anchor="end">{bytes_text(level)}</text>',
            f'<text x="{x(moment)}" y="{_HEIGHT - 7}" text-anchor="{anchor}">{duration_text(moment)}</text>',
        ]
    for key in peaks:
        points = " ".join(f"{x(at)},{y(amount)}" for at, amount in series[key])
        shapes.append(f'<polyline class="{key[0]}" points="{points}"/>')
    legend = " ".join(
        f'<b class="{tone}">{name}</b> reached {bytes_text(peak)}.' for (tone, name), peak in peaks.items()
    )
    return (
        f"<p>{legend} The machine had {bytes_text(timeline.memory_total)}. Upright lines mark the steps.</p>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Memory over time">{"".join(shapes)}</svg>'
    )


def _logs(bundle: Bundle) -> str:
    ends = {
        name: "\n".join(line[:400] for line in text.rstrip().split("\n")[-_LAST_LINES:])
        for name, text in bundle.files.items()
        if name.startswith((f"{JOB_FOLDER}/logs/", "app/")) and text.strip()
    }
    return "".join(
        f"<details><summary>{escape(name)}</summary><pre>{escape(end)}</pre></details>" for name, end in ends.items()
    )
