"""Whether a text is a phone number, a national id, a card's number, an IBAN or an IP address."""

import ipaddress
import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import cast

import phonenumbers
from stdnum import ean, iban, isbn, luhn
from stdnum.iso7064 import mod_11_2, mod_97_10
from stdnum.util import get_cc_module

Test = Callable[[str], bool]

_EXTENSION = re.compile(r"(?i)\s*(x|ext\.?)\s*\d{1,6}$")
_PHONE = re.compile(r"\+?[\d(][\d ().\-/]{5,24}\d")
_OTHER_NUMBER = re.compile(r"\d{4}([-./])\d\d?\1\d\d?( .*)?|\d\d?([-./])\d\d?\3\d{2,4}|\d+\.\d+|\d{5}-\d{3,4}")
# A number without its country's code is tried for each of these.
_REGIONS = (
    "US GB DE FR IT ES PT NL BE AT CH SE NO DK FI PL CZ HU RO GR TR RU UA IL IN PK ID PH VN TH CN JP KR AU NZ BR MX"
    " AR CO ZA NG EG"
).split()
_CARD = re.compile(r"(?=.{12,23}$)\d+([ -]\d{3,6})*")
_CARD_ISSUER = re.compile(
    r"4\d{12}(\d{3}){0,2}|(3[47]\d\d|1800|2131)\d{11}|3[0689]\d{12}|[2356]\d{15}|(5[06-8]|6\d)\d{10}"
)
_IBAN = re.compile(r"[A-Za-z]{2}\d\d[\w ]{11,40}")
_IP = re.compile(r"[\d.]{7,15}|[\da-fA-F.]*:[\da-fA-F:.]+")
_ID = re.compile(r"(?=(?:\D*\d){6})[A-Za-z\d][A-Za-z\d .\-+/]{6,22}")
# Those with check digits, by python-stdnum's names.
_NATIONAL_IDS = (
    "at.vnr be.nn bg.egn br.cpf ca.sin ch.ssn cl.rut cz.rc de.idnr ec.ci ee.ik es.dni es.nie fi.hetu fr.nir"
    " gr.amka hr.oib id.nik ie.pps il.idnr in.aadhaar is.kennitala it.codicefiscale jp.in_ kr.rrn lt.asmens mx.curp"
    " nl.bsn no.fodselsnummer pl.pesel pt.nif ro.cnp ru.inn se.personnummer si.emso th.pin tr.tckimlik ua.rntrc"
    " za.idnr"
).split()
# Those without, which count only in their usual form.
_WRITTEN_IDS = {
    "dk.cpr": r"\d{6}-\d{4}",
    "in.pan": r"\w{10}",
    "my.nric": r"\d{6}-\d\d-\d{4}",
    "pk.cnic": r"\d{5}-\d{7}-\d",
    "us.ssn": r"\d{3}-\d\d-\d{4}",
}
_BRITISH_ID = re.compile(r"[A-Z]{2} ?\d\d ?\d\d ?\d\d ?[A-DT]")


def digits_of(text: str) -> str:
    return re.sub(r"\D", "", text)


def could_be_phone(text: str) -> bool:
    return 5 <= len(digits_of(text)) <= 32 and not _OTHER_NUMBER.fullmatch(text)


def is_written_as_phone(text: str) -> bool:
    number = _EXTENSION.sub("", text)
    if not _PHONE.fullmatch(number) or _OTHER_NUMBER.fullmatch(number) or is_ip_address(number):
        return False
    return 7 <= len(digits_of(number)) <= 16


def is_surely_phone(text: str) -> bool:
    """It has a country's code, an area code in brackets or an extension, as no other kind of number does."""
    if not is_written_as_phone(text):
        return False
    if text.startswith("+"):
        return phonenumbers.is_possible_number_string(text, "ZZ")
    return bool(re.search(r"\(\d+\)", text) or _EXTENSION.search(text))


def is_article_number(text: str) -> bool:
    return bool(ean.is_valid(text) or isbn.is_valid(text))


def national_phone_tests() -> Iterator[Test]:
    return (partial(_is_phone_in, region) for region in _REGIONS)


def _is_phone_in(region: str, text: str) -> bool:
    """Some countries allow nearly any digits, so they must also begin as numbers are written there."""
    try:
        number = phonenumbers.parse(_EXTENSION.sub("", text), region)
    except phonenumbers.NumberParseException:
        return False
    if not phonenumbers.is_valid_number_for_region(number, region):
        return False
    usual = phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.NATIONAL)
    return digits_of(text).endswith(digits_of(usual))


def is_card(text: str) -> bool:
    digits = digits_of(text) if _CARD.fullmatch(text) else ""
    return bool(_CARD_ISSUER.fullmatch(digits) and luhn.is_valid(digits))


def is_iban(text: str) -> bool:
    """By its check digits alone, so that a country that has only lately joined counts too."""
    compact = iban.compact(text) if _IBAN.fullmatch(text) else ""
    return 15 <= len(compact) <= 34 and mod_97_10.is_valid(compact[4:] + compact[:4])


def is_ip_address(text: str) -> bool:
    address = text.partition("/")[0]
    if not _IP.fullmatch(address):
        return False
    try:
        ipaddress.ip_address(address)
    except ValueError:
        return False
    return True


def could_be_version(text: str) -> bool:
    return all(part.isdecimal() and int(part) < 100 for part in text.split(".")) and not text.startswith("10.")


def could_be_national_id(text: str) -> bool:
    return bool(_ID.fullmatch(text))


def national_id_tests() -> Iterator[Test]:
    yield from (partial(_is_valid, name) for name in _NATIONAL_IDS)
    yield from (partial(_is_valid, name, form=form) for name, form in _WRITTEN_IDS.items())
    yield lambda text: len(text) == 18 and mod_11_2.is_valid(text)  # China's, whose list of districts keeps changing.
    yield lambda text: bool(_BRITISH_ID.fullmatch(text))


def is_national_id(text: str) -> bool:
    return could_be_national_id(text) and any(test(text) for test in national_id_tests())


def _is_valid(name: str, text: str, form: str = ".*") -> bool:
    return bool(re.fullmatch(form, text)) and _validator(name)(text)


@cache
def _validator(name: str) -> Test:
    module = get_cc_module(*name.split("."))
    assert module
    return cast(Test, module.is_valid)
