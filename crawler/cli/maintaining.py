"""The commands that change a store without fetching, and `init`."""

from argparse import Namespace
from importlib import resources

from crawler import config
from crawler.api import Crawler
from crawler.cli import exits, printing
from crawler.cli.arguments import selector
from crawler.cli.printing import write_result
from crawler.engine import inbox
from crawler.errors import UsageError
from crawler.model import text
from crawler.model.text import counted


def verify(crawler: Crawler, args: Namespace) -> int:
    findings = crawler.verify()
    lines = printing.findings(findings)
    if args.repair and findings.damaged_bodies:
        count = crawler.execute(inbox.Repair(findings.damaged_bodies)).count
        lines.append(
            f"Forgot the damaged bodies. The next sync fetches {counted(count, 'URL')} again."
        )
    write_result(args, findings, lines)
    return exits.ABORTED if findings.problem_count else exits.FINISHED


def reindex(crawler: Crawler, args: Namespace) -> None:
    count = crawler.reindex()
    write_result(args, {"events": count}, [f"Rebuilt the index from {counted(count, 'event')}."])


def mark(crawler: Crawler, args: Namespace) -> None:
    count = crawler.mark(selector(args), None if args.verdict == "real" else args.verdict)
    bodies = counted(count, "URL's body", "URLs' bodies")
    write_result(args, {"marked": count}, [f"Marked {bodies} as {args.verdict}."])


def drop(crawler: Crawler, args: Namespace) -> None:
    count = crawler.drop(args.source)
    lines = [f"Dropped the source. Delisted {counted(count, 'URL')}; history and bodies are kept."]
    write_result(args, {"delisted": count}, lines)


def gc(crawler: Crawler, args: Namespace) -> int:
    freed = crawler.gc()
    lines = [
        f"Removed {counted(freed.bodies, 'body', 'bodies')} and freed {text.size(freed.bytes)}."
    ]
    result = {"bodies": freed.bodies, "bytes": freed.bytes}
    if freed.lost_packs:
        result["lost_packs"] = freed.lost_packs
        lines.append(
            f"{counted(freed.lost_packs, 'pack is', 'packs are')} missing or cut short; "
            "run `crawler verify --repair`."
        )
    write_result(args, result, lines)
    return exits.ABORTED if freed.lost_packs else exits.FINISHED


def init(args: Namespace) -> None:
    path = args.config or config.DEFAULT_FILE
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(resources.files("crawler").joinpath("crawler.toml").read_bytes())
    except OSError as error:
        raise UsageError(f"can't write {path}: {error.strerror}") from None
    printing.write([f"Wrote {path}. Add a [[source]] to it, then run `crawler sync`."])
