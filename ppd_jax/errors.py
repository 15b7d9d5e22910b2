"""The error that the command line shows without a traceback."""


class UserError(ValueError):
  """A mistake the user can put right. The message names cause and fix."""


class NoEventsError(UserError):
  """A log could be read, and holds nothing."""
