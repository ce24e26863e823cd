"""What a check says about one model."""

from dataclasses import dataclass


class Failure(Exception):
    """graphxform broke a promise."""


@dataclass(frozen=True)
class Verdict:
    """A pass, unless it has a `failure`. A check that does not apply gives None instead."""

    ran: bool = False  # whether results were computed and compared, rather than structure alone
    failure: str = ""
    share: tuple[int, int] = (0, 0)  # hits and chances
    miss: str = ""  # why there are fewer hits than chances
    nodes: tuple[int, int] = (0, 0)  # before and after


def require(condition: object, message: str) -> None:
    if not condition:
        raise Failure(message)


def brief(error: BaseException) -> str:
    text = str(error) if isinstance(error, Failure) else f"{type(error).__name__}: {error}"
    return " ".join(text.split())[:300]
