"""The console that progress and logs share, so neither garbles the other."""

from rich.console import Console

# Ids and titles are the users' text, never markup.
stderr = Console(stderr=True, markup=False, emoji=False, highlight=False)
