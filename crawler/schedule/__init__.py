"""Pure decisions: when a URL is due, which host may be asked, and who is to blame. No I/O."""
