"""Recall and precision of `flyball scan` on personal data that others have written templates and formats for.

    pip install --no-deps presidio-evaluator==0.3.2 faker==40.83.0 phonenumbers==9.0.45
    python3 benches/detection.py target/debug/flyball

A value counts as found only if all of it is covered. A finding counts as right if it overlaps a value.
"""

import bisect
import collections
import importlib.util
import json
import pathlib
import random
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator

import phonenumbers
from faker import Faker

KINDS = {"email": "email", "phone_number": "phone", "ssn": "ssn", "credit_card_number": "credit_card", "iban": "iban"}
LOCALES = "en_US en_GB de_DE fr_FR es_ES it_IT nl_NL pl_PL pt_BR sv_SE en_IN en_AU ja_JP".split()
STAND_INS = dict(organization="company", person="name", age="random_digit", zipcode="postcode", ip_address="ipv4")
# Faker's `email` is at a reserved domain, which is nobody's address and no finding.
STAND_INS["email"] = "ascii_email"

# Pieces of text, each with the kind of value that it is, if it is one.
Sample = list[tuple[str, str | None]]


def sentences(locales: list[str], rounds: int) -> Iterator[Sample]:
    """Presidio's templates, filled by Faker."""
    found = importlib.util.find_spec("presidio_evaluator")
    if not found or not found.submodule_search_locations:
        sys.exit(__doc__)
    package = pathlib.Path(found.submodule_search_locations[0])
    templates = (package / "data_generator/raw_data/templates.txt").read_text().splitlines()
    Faker.seed(1)
    fakers, american, choice = [Faker(it) for it in locales], Faker("en_US"), random.Random(1).choice
    for template in templates * rounds:
        faker, parts = choice(fakers), []
        for at, part in enumerate(re.split(r"{{(\w+)}}", template.replace("\\n", "\n"))):
            name = STAND_INS.get(part, part)
            source = faker if part != "ssn" and hasattr(faker, name) else american
            parts.append((str(getattr(source, name, source.word)()), KINDS.get(part)) if at % 2 else (part, None))
        yield parts


def numbers(before: str, style: int) -> Iterator[Sample]:
    """libphonenumber's example of a fixed line and a mobile for each region."""
    for region in sorted(phonenumbers.SUPPORTED_REGIONS):
        for kind in (phonenumbers.PhoneNumberType.FIXED_LINE, phonenumbers.PhoneNumberType.MOBILE):
            if number := phonenumbers.example_number_for_type(region, kind):
                yield [(before, None), (phonenumbers.format_number(number, style), "phone"), (".", None)]


def measure(title: str, samples: Iterable[Sample]) -> None:
    text, values = bytearray(), []
    for parts in samples:
        for part, kind in parts:
            values += [(len(text), len(text) + len(part.encode()), kind)] if kind else []
            text += part.encode()
        text += b"\n\n" + b"-" * 80 + b"\n\n"
    lines = subprocess.run([sys.argv[1], "scan", "--json"], input=text, capture_output=True, check=True).stdout
    found = [json.loads(line) for line in lines.splitlines()]
    covered = {at for it in found for at in range(it["start"], it["end"])}
    hits, totals, ends = collections.Counter[str](), collections.Counter[str](), [end for _, end, _ in values]
    for start, end, kind in values:
        totals[kind] += 1
        hits[kind] += all(at in covered or not chr(text[at]).isalnum() for at in range(start, end))
    nearest = [values[bisect.bisect_right(ends, it["start"]) :][:1] for it in found]
    right = sum(bool(value) and value[0][0] < it["end"] for it, value in zip(found, nearest, strict=True))
    by_kind = ", ".join(f"{kind} {hits[kind] / total:.2f}" for kind, total in sorted(totals.items()))
    print(f"{title}: {len(values)} values, recall {hits.total() / len(values):.3f}", end="")
    print(f", precision {right / max(len(found), 1):.3f} ({by_kind})")


measure("Templates, US values", sentences(["en_US"], 20))
measure("Templates, 13 locales", sentences(LOCALES, 20))
measure("International numbers", numbers("It is ", phonenumbers.PhoneNumberFormat.INTERNATIONAL))
measure("National numbers after a label", numbers("Phone: ", phonenumbers.PhoneNumberFormat.NATIONAL))
measure("National numbers alone", numbers("It is ", phonenumbers.PhoneNumberFormat.NATIONAL))
