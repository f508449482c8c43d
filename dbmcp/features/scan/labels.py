"""What the names of a column and its table say of its values."""

import re
from functools import cached_property

from dbmcp.knowledge.index.words import words

_PEOPLE = (
    "customer|client|employee|staff|user|person|people|member|patient|student|teacher|author|contact|owner|guest"
    "|passenger|driver|applicant|candidate|subscriber|recipient|holder|beneficiary|buyer|doctor|manager|salesperson"
    "|spouse|mother|father|guardian|kunde|mitarbeiter|cliente|empleado|usuario|utente|klant"
)
# Each is matched against the name's words, run together. A group that begins with \b needs a word of its own.
_CALLED = {
    "email": r"e?mail(addr(ess)?)?e?s?|courriel|correo(electronico)?|epost|почта",
    "phone": r"(tele|cell|mobile|home|work)?phone|telefoo?ne?o?|telephone|mobile|msisdn|whatsapp|celular|cellulare"
    r"|telefax|телефон|电话|手机|電話|\b(tel|fax|cell|handy|mobil|movil|gsm)",
    "birth_date": r"birth(da(te|y))?|geburts(datum|tag)|geboortedatum|naissance|nacimiento|nascimento|nascita"
    r"|urodzenia|рождения|生日|生年月日|\b(dob|born|bday)",
    "national_id": r"socialsecurity|national(id(entity)?|insurance)|passport|taxid|taxpayer(id)?"
    r"|driv(ers?|ing)licen[cs]e|idcard|identitycard|personnummer|codicefiscale|steuerid|aadhaa?r|身份证"
    r"|\b(ssn|sin|nino|itin|tin|cpf|dni|nie|nif|bsn|pesel|curp|nir|cpr|nric|hetu|ahv)",
    "card": r"(credit|debit|payment)card|card(number|num|no)|cc(number|num)|kreditkarte|\b(pan|cvv|cvc)",
    "iban": r"iban|bankaccount|kontonummer",
    "ip_address": r"ip(v[46])?addr(ess)?|remoteaddr(ess)?|(client|login|last|remote|source|user)ip|\bip(v[46])?",
    "password": r"pass(word|wd|wort|phrase)|passhash|pwhash|motdepasse|contrasena|senha|wachtwoord|пароль|\b(pwd|pw)",
    "token": r"token|secret(key)?|(api|access|private|signing|encryption|auth)key|credentials?|recoverycodes?"
    r"|backupcodes?",
    "address": r"addr(ess?e?)?|adresse?|street|stra(ss|ß)e|anschrift|direccion|domicilio|endereco|logradouro|indirizzo"
    r"|straat|адрес|地址|住所|\b(rue|calle|ulica)",
    "name": r"(first|last|middle|given|family|maiden|fore|sur|vor|nach|familien)name|\b[flm]name|prenom|apellidos?"
    r"|cognome|sobrenome|voornaam|achternaam|(for|efter|etter)navn|(for|efter)namn|nazwisko|фамилия|姓名|氏名|\bimie",
}
# What may follow such a name, and leave it the name of the value itself: phone_number, but not phone_type.
_SAME_THING = (
    r"(\d+|line|number|num|nummer|no|nr|home|work|office|mobile|business|private|personal|primary|secondary|alt|main"
    r"|hash(ed)?|digest|enc(rypted)?|raw|plain|normali[sz]ed|lower|text|value|name|street|full|to|from|cc|bcc)*"
)
_ENDINGS = {"birth_date": r"(date|dt|on)?", "national_id": r"(id)?"}
_A_FLAG = re.compile(r"(is|has|can|allows?|uses?|send|show|wants?|requires?|needs?|num|no|count|max|min|total) ")
_ANY_NAME = re.compile(r"((full|display|legal|real)?name|nom|nombre|nome|naam|navn|namn|имя)")
_OF_A_PERSON = re.compile(rf"({_PEOPLE})s?")
_NAME_OF_A_PERSON = re.compile(rf".*({_PEOPLE})(full)?name")
_OF_A_THING = re.compile(
    r"\b(city|town|country|state|region|province|county|district|location|place|product|item|title|brand|make|model"
    r"|colou?r|company|organi[sz]ation|category|genre|status|type|month|team|venue|keyword|tag|ort|stadt|ville|ciudad)"
)
_A_CODE = re.compile(r".*\b(id|uuid|key|code|sku|ean|upc|gtin|isbn|imei|serial|version|ref|order|invoice|zip)s?\b")
_SAYS_NOTHING = re.compile(r"\w{1,3}|\d+|col(umn)?|field|feld|attr(ibute)?|value|dat[ae]|text|custom|extra|misc|info")


def _pattern(kind: str) -> re.Pattern[str]:
    names = _CALLED[kind].replace(r"\b", "^")
    return re.compile(rf".*?(?:{names}){_ENDINGS.get(kind, '')}{_SAME_THING}")


_PATTERNS = {kind: _pattern(kind) for kind in _CALLED}


class Label:
    """A column's name, or a field's, with that of what holds it."""

    def __init__(self, holder: str, name: str) -> None:
        self.name = name
        self._holder = holder
        self._words = words(name)
        self._spaced = " ".join(self._words)

    @cached_property
    def kinds(self) -> list[str]:
        """Those that it is the name of."""
        if _A_FLAG.match(self._spaced):
            return []
        endings = ["".join(self._words[start:]) for start in range(len(self._words))]
        return [kind for kind, pattern in _PATTERNS.items() if any(map(pattern.fullmatch, endings))]

    @property
    def may_name_a_person(self) -> bool:
        """As `customer.name` does, where a customer may also be a company."""
        joined = "".join(self._words)
        if joined == "username":
            return False
        if joined == "fullname" or _NAME_OF_A_PERSON.fullmatch(joined):
            return True
        last_of_holder = "".join(words(self._holder)[-1:])
        return bool(_ANY_NAME.fullmatch(joined) and _OF_A_PERSON.fullmatch(last_of_holder))

    @property
    def names_a_thing(self) -> bool:
        """Cities, brands and colours are often called what people are."""
        is_any_name = _ANY_NAME.fullmatch("".join(self._words))
        return bool(_OF_A_THING.search(" ".join(words(self._holder)[-1:]) if is_any_name else self._spaced))

    @property
    def names_a_code(self) -> bool:
        return bool(_A_CODE.match(self._spaced))

    @property
    def says_nothing(self) -> bool:
        return all(map(_SAYS_NOTHING.fullmatch, self._words))
