"""The progress display for a terminal."""

from contextlib import suppress
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from crawler.model import text
from crawler.model.secrets import mask_secrets
from crawler.model.summary import Download, Progress
from crawler.observe.logs import Log

_ALWAYS_SHOWN = ("fetched", "unchanged", "skipped", "unavailable", "failed")
_STYLES = {"fetched": "green", "unavailable": "yellow", "failed": "red", "quarantined": "red"}
# The display and the summary say all that these lines would.
_REPLACED = (
    "sync.started",
    "sync.progress",
    "sync.finished",
    "source.read",
    "log.suppressed",
    "host.silent",
)
_RECENT_LINES, _LISTED = 6, 4


class ProgressDisplay:
    """Draws from rich's own thread, so a terminal that is slow or paused holds up no fetch."""

    def __init__(self) -> None:
        self._progress: Progress | None = None
        self._lines: list[str] = []
        self._errors: list[str] = []
        self._console = Console(stderr=True, highlight=False)
        self._live = Live(
            console=self._console,
            get_renderable=self._render,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def __enter__(self) -> Self:
        self._live.start()
        self._console.show_cursor()  # an exit at once, or a kill, would leave it hidden
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._live.stop()
            for line in self._errors:
                self._console.print(Text(line, "red"), soft_wrap=True)

    def show(self, progress: Progress) -> None:
        self._progress = progress

    def log(self, level: str) -> Log:
        return Log(self._note, level, as_json=False)

    def _note(self, line: str) -> None:
        _, level, event, *_ = line.split()
        if level == "error":  # the display leaves no trace, but these must outlast it
            self._errors = [*self._errors[1 - _RECENT_LINES :], line]
        if event not in _REPLACED:
            self._lines = [*self._lines[1 - _RECENT_LINES :], line]

    def _render(self) -> Group:
        recent = [Text(line, "dim", no_wrap=True, overflow="ellipsis") for line in self._lines]
        if self._progress is None:
            return Group(*recent, Text("Starting"))
        progress, summary = self._progress, self._progress.summary
        done, total = summary.observed, summary.observed + summary.pending
        facts = f"{done:,}/{total:,}  {text.rate(progress.rate)} URLs/s  "
        facts += f"{text.size(progress.bytes_received)} at {text.size(progress.bytes_per_s)}/s"
        if progress.eta_s:
            facts += (
                f"  {'at least ' * progress.may_take_longer}{text.duration(progress.eta_s)} left"
            )
        bar = Table.grid(padding=(0, 2))
        bar.add_row(ProgressBar(total=max(total, 1), completed=done, width=20), facts)
        counts = Text("  ").join(
            Text(f"{name} {count:,}", _STYLES.get(name, "") if count else "dim")
            for name, count in summary.counts.items()
            if name in _ALWAYS_SHOWN or (count and name != "pending")
        )
        limit = [Text(f"limited by {progress.limited_by}", "cyan")] if progress.limited_by else []
        if progress.to_render or summary.rendered:
            counts.append(f"  rendered {summary.rendered:,}  to render {progress.to_render:,}")
        troubles = [
            f"waiting for {origin}: no answer for {text.duration(waited)}"
            for origin, waited in progress.silent_hosts.items()
        ]
        troubles += [
            f"{rule} keeps out {text.counted(count, 'link')}"
            for rule, count in progress.stopped_links.items()
        ]
        if summary.out_error:
            troubles.insert(0, f"the folder is not up to date: {summary.out_error}")
        downloads = list(map(_download_line, progress.downloads))
        return Group(
            *recent, bar, counts, *limit, *_some(downloads, ""), *_some(troubles, "yellow")
        )


def _download_line(download: Download) -> str:
    total = "" if download.total is None else f" of {text.size(download.total)}"
    return f"{text.size(download.received) + total:>22}  {mask_secrets(download.url)}"


def _some(lines: list[str], style: str) -> list[Text]:
    if len(lines) > _LISTED + 1:
        lines = [*lines[:_LISTED], f"and {len(lines) - _LISTED:,} more"]
    return [Text(text.printable(line), style, no_wrap=True, overflow="ellipsis") for line in lines]
