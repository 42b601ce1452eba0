"""One line of the doctor's report, and the report as text."""

from dataclasses import dataclass

from rgbd_edge.core.errors import printable


@dataclass(frozen=True)
class Finding:
    """It is a problem exactly when it has a `fix`."""

    subject: str
    state: str
    fix: str | None = None


def count_problems(sections: dict[str, list[Finding]]) -> int:
    return sum(finding.fix is not None for findings in sections.values() for finding in findings)


def as_text(sections: dict[str, list[Finding]]) -> str:
    lines = []
    for heading, findings in sections.items():
        lines.append(heading)
        for finding in findings:
            lines.append(f"{'!' if finding.fix else ' '} {finding.subject:<17} {finding.state}".rstrip())
            if finding.fix:
                lines.append(f"    Fix: {finding.fix}")
    problems = count_problems(sections)
    lines.append(
        f"Problems: {problems}, marked with !. Start with the first." if problems else "No problems."
    )
    return "\n".join(map(printable, lines))
