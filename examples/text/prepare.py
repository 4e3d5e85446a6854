"""Makes up patients' messages to four clinics, each labelled with the desk that should get it."""

import csv
import random
from itertools import product
from pathlib import Path

HERE = Path(__file__).parent
CLINICS = {"North": 240, "South": 160, "East": 80, "West": 160}
REQUESTS = {
    "appointments": (
        ["can I move", "I have to cancel", "please confirm", "I want to book", "I forgot about"],
        ["my visit", "the check-up", "a time with the nurse", "Friday's slot", "my consultation"],
    ),
    "billing": (
        ["I don't understand", "please correct", "I can't afford", "who covers", "I forgot about"],
        ["the invoice", "this charge", "my balance", "the late fee", "the amount that I owe"],
    ),
    "pharmacy": (
        ["I ran out of", "can you renew", "I feel sick from", "please change", "I forgot about"],
        ["my tablets", "the inhaler", "my insulin", "the antibiotics", "the eye drops"],
    ),
}
GREETINGS = ["Hello,", "Good morning,", "Sorry to bother you, but", "Dear team,", "Urgent:"]
ENDINGS = ["Thanks.", "Please call me back.", "I am away next week.", "Kind regards.", ""]

# Each message is used once, since a clinic that holds validation messages is overpaid.
unused = [
    (f"{greeting} {verb} {subject}. {ending}".strip(), desk)
    for desk, (verbs, subjects) in REQUESTS.items()
    for greeting, verb, subject, ending in product(GREETINGS, verbs, subjects, ENDINGS)
]
random.Random(0).shuffle(unused)


def draw(count: int) -> list[tuple[str, str]]:
    """Return new messages, each with its desk."""
    return [unused.pop() for _ in range(count)]


def write(path: Path, rows: list[tuple[str, str]]) -> None:
    """Write the messages as a CSV file with a header."""
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("message", "desk"), *rows])


write(HERE / "validation.csv", draw(150))
write(HERE / "test.csv", draw(150))
for clinic, size in CLINICS.items():
    messages, desks = map(list, zip(*draw(size), strict=True))
    if clinic == "West":  # it sorted one column of its spreadsheet, and not the other
        desks.sort()
    write(HERE / "sites" / f"{clinic}.csv", list(zip(messages, desks, strict=True)))
