"""What a host does about the answers that are held back, since they may come from a bad spell."""

from crawler.blame.host_state import State
from crawler.blame.spells import groups
from crawler.blame.spells.groups import HeldAnswer
from crawler.model.losses import Loss
from crawler.model.settings import DAY
from crawler.model.visit import WitnessAnswer
from crawler.schedule.host import Host

_MOST_BLOCKED = 1024
_ACCEPTED_FOR = 7 * DAY


def add_screened(host: Host, screened: groups.Screened, now: float) -> None:
    """Take what a commit has held back, and the times at which the host was well."""
    reason, accepted_at = host.health.record.accepted or (None, 0.0)
    for item in screened:
        if not isinstance(item, HeldAnswer):
            host.held_answers.note_well(item)
            if host.robots.file and item > host.robots.file.at:
                _reread_robots(host)
        elif item.good_at < accepted_at < now < accepted_at + _ACCEPTED_FOR and (
            item.loss.kind == "refusal"
            or groups.as_held(item.outcome, item.loss, is_shared=True).reason == reason
        ):
            host.settle_held([(item, item.outcome)])
        else:
            host.held_answers.add(item)


def review(host: Host, now: float, *, expects_more: bool) -> None:
    """Act on what is known about the answers that are held back."""
    answers, health, outage = host.held_answers, host.health, host.health.record.outage
    own_blocked = sum(task.id in host.loaded_ids for task in host.robots_blocked)
    settled = len(answers) + own_blocked + host.slow_to_read
    at_the_end = not expects_more and len(host.loaded_ids) <= settled
    if outage is not None and outage.is_spell:
        host.settle_held(answers.blame_host())
    held_since = now - groups.LONGEST_HOLD if host.context.is_daemon else 0.0
    result = answers.review(now, at_the_end=at_the_end, held_since=held_since)
    host.settle_held(result.outcomes)
    for task in result.requests:
        host.put(task)
    if result.spell is not None:
        host.settle_held(answers.blame_host())
        health.spell_found(result.spell, now)
        host.robots.keep_rules()
    elif result.is_over is not None and outage and health.state is State.IN_SPELL:
        health.spell_probed(outage, now, is_over=result.is_over)
        if health.record.outage is None:
            host.robots.expire()
    elif result.has_passed and host.robots.file and not host.robots.file.rules:
        host.robots.expire()  # it may have been read in that spell
    is_waiting = (
        at_the_end or len(host.robots_blocked) >= _MOST_BLOCKED or not host.robots.is_doubted
    )
    if host.robots_blocked and is_waiting and not answers:
        _reread_robots(host)


def _reread_robots(host: Host) -> None:
    if host.robots.is_doubted:
        host.robots.expire()
        host.health.effects.needs_saving = True
    while host.robots_blocked:
        host.put_first(host.robots_blocked.pop())


def hear(host: Host, answer: WitnessAnswer, loss: Loss | None) -> None:
    is_screened = host.context.settings.screens(host.origin) or answer.outcome.kind != "fetched"
    host.held_answers.hear(answer, loss if is_screened else None)
