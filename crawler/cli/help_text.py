"""What `--help` says about the commands: their groups, what each does, and an example."""

_JOBS = {
    "fetch pages, lists and sites": {
        "get": ("print one page, or its items, and keep nothing", "get https://example.com/"),
        "sync": ("fetch what is new or due, once", "sync urls.txt --out files/"),
        "run": (
            "keep fetching as URLs fall due, until it is stopped",
            "run https://example.com/ --follow",
        ),
        "retry": ("fetch the URLs that did not succeed again, now", "retry --host cdn.example.com"),
        "plan": ("show what sync would fetch and skip; it changes nothing", "plan urls.txt"),
    },
    "check links": {
        "check": (
            "find the broken links of a site, a folder or some files",
            "check README.md docs/",
        ),
        "report": ("write a store's link health as one HTML page", "report links.html"),
    },
    "get data out": {
        "export": ("write files, tables, items or archives", "export files corpus/ --as markdown"),
        "changes": ("list what was added, changed and removed", "changes --since 1d --diff"),
        "cat": ("print one URL's last good body", "cat https://example.com/ --as markdown"),
    },
    "search": {
        "search": ("find the passages that fit some words", "search how to rotate logs"),
        "mcp": ("let an assistant search and read the store", "mcp --store /data/crawl-store"),
    },
    "see how things stand": {
        "status": ("count the URLs by state, and name the hosts in trouble", "status"),
        "urls": ("list the URLs, each with its state", "urls --state unavailable,failed"),
        "events": ("list every attempt, oldest first", "events --status 5xx"),
        "explain": (
            "tell one URL's story, and when it is next fetched",
            "explain https://example.com/a",
        ),
    },
    "look after a store": {
        "init": ("write a commented crawler.toml", "init"),
        "mark": ("say whether a body is the real file", "mark real --host example.com"),
        "drop": ("forget a source, and stop fetching the URLs that only it held", "drop old.txt"),
        "verify": ("check the database, the index and every body", "verify --repair"),
        "backup": ("copy the store, also while it is being written", "backup /mnt/copy"),
        "gc": ("remove old bodies, and reclaim their space", "gc --set retention.versions=3"),
        "reindex": ("rebuild the index from the events", "reindex"),
    },
    "set up a shell": {
        "completion": (
            "print code for its rc file to eval, so that Tab completes",
            "completion bash",
        ),
    },
}
COMMANDS = {name: about for commands in _JOBS.values() for name, about in commands.items()}

EXIT_CODES = """exit codes:
  0    finished; a URL that is unavailable or failed is recorded, and is no error
  1    aborted by the disk, a damaged store or a bug; also no body for cat or get, or a failed handler
  2    bad usage or settings, a named source that can't be read, or a refused login
  3    check found a broken link; --fail-on matched, or could not check a source; or --min-items
  75   try later: another process has the store or the status port, or our network stayed down
  130, 143   interrupted; everything that was fetched is saved (`run` ends this way, and exits 0)"""


def overview() -> str:
    lines = ["Keep a set of URLs fetched and fresh, and remember what happened to each."]
    for job, commands in _JOBS.items():
        lines += ["", f"{job}:"]
        for name, (summary, example) in commands.items():
            lines += [f"  {name:<11}{summary}", f"{'':<15}$ crawler {example}"]
    return "\n".join([*lines, "", "`crawler COMMAND --help` lists a command's options."])


def about(name: str) -> str:
    summary, example = COMMANDS[name]
    return f"{summary[0].upper()}{summary[1:]}.\n\nexample:\n  crawler {example}"
