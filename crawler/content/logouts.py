"""Links that would end a session."""

import re
from urllib.parse import unquote

from crawler.content import links
from crawler.content.parsed_page import ParsedPage
from crawler.model import urls

_WORDS = (
    r"(?:log|sign)[\s_+-]?(?:me[\s_+-]?)?(?:out|off)|end[\s_-]?session|abmelden|abmeldung|ausloggen"
    r"|d[ée]connexion|d[ée]connecter|cerrar[\s_-]sesi[óo]n|uitloggen|afmelden|logga[\s_-]ut"
    r"|wyloguj|выйти|ログアウト|로그아웃|退出登录|登出"
)
_SAYS_LOGOUT = re.compile(rf"(?<![a-z])(?:{_WORDS})(?![a-z])", re.IGNORECASE)
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")
_LONGEST_LABEL = 5  # words; a longer text is about logging out, and does not do it


def names_logout(url: str) -> bool:
    path_and_query = unquote(url[url.index("/", 8) :])
    return bool(_SAYS_LOGOUT.search(_CAMEL_CASE.sub(" ", path_and_query)))


def labelled_logout(page: ParsedPage) -> set[str]:
    """The URLs that a page links to with a text such as "Sign out"."""
    return {
        link.url + urls.route_of(link.reference)
        for link in links.links_and_anchors(page).links
        if link.url and link.kind != "asset" and _is_label(link.text)
    }


def _is_label(text: str) -> bool:
    return bool(_SAYS_LOGOUT.search(text)) and len(text.split()) <= _LONGEST_LABEL
