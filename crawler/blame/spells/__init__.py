"""Bad spells: a host that answers, but with the wrong thing.

An answer that is suddenly unlike its URL's last body is held back, and grouped with others like it.

- If the host's other URLs, the witnesses, give that answer too, the fault is the host's.
- If one is well, each held URL is asked once more, because the spell may just have ended. The same
  answer is then the URL's own.
- A login form, or a page that many URLs share, is refused even so.

Nothing is stored about a held URL, so after a kill it is simply still due.
"""
