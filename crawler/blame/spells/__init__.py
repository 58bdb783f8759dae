"""Bad spells: a host that answers, but with the wrong thing. docs/concepts/trust.md has the rules.

An answer that has lost what made its URL's body its own is held back, and grouped with others like
it. Other URLs of the host, the witnesses, then show whose it is: the URL's own, a few URLs', or
the whole host's. Nothing is stored about a held URL, so after a kill it is simply still due.
"""
