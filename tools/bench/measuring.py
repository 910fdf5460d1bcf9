"""What the benchmarks share: timing, processes and tables."""

import subprocess
import time
from collections.abc import Callable
from pathlib import Path

Command = list[str | Path]


def milliseconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1e3


def output_of(command: Command) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def run_for_peak(command: Command) -> tuple[str, int]:
    """A command's output, and its peak resident bytes as GNU time reports them."""
    timed = ["time", "-f", "%M", *command]
    done = subprocess.run(timed, capture_output=True, text=True, check=True)
    return done.stdout, int(done.stderr.split()[-1]) * 1024


def status_bytes(field: str) -> int:
    """One of the sizes that Linux keeps for this process, such as `VmRSS`."""
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields[field].split()[0]) * 1024


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = (header, ["---"] + ["--:"] * (len(header) - 1), *rows)
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def publish(text: str, page: Path | None, section: str) -> None:
    """Prints some text, and puts it between the two `<!-- section -->` lines of a page."""
    print(text, flush=True)
    if page:
        marker = f"<!-- {section} -->\n"
        before, _, after = page.read_text().split(marker)
        page.write_text(marker.join([before, f"\n{text}\n", after]))
