"""The forms of e-mail addresses and of secrets."""

import re

EMAIL = re.compile(r"(?<![\w.+'-])(?!git@)[\w.+'-]{1,64}@(?:[\w-]+\.)+(?!png|jpe?g|gif|svg|webp)[^\W\d_]{2,}\b")
PASSWORD_HASH = re.compile(
    r"\$(?:2[abxy]?\$\d\d|argon2(?:i|d|id)|scrypt|pbkdf2[\w-]*|apr1|[1567y])\$\S{20}"
    r"|\$[PHS]\$[./\w]{31}"
    r"|(?:pbkdf2_sha\d+|bcrypt(?:_sha256)?|argon2|scrypt|SCRAM-SHA-\d+)\$\S{20}"
    r"|(?:pbkdf2|scrypt):[\w:]+\$\S{20}"
    r"|\{(?:S?SHA\d*|S?MD5|CRYPT|bcrypt|pbkdf2)\}\S{20}"
    r"|\*[\dA-F]{40}\b"
    r"|AQAAAA[EI]AA[\w+/]{60}"
)
TOKEN = re.compile(
    r"\b(?:eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8}"
    r"|(?:[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|sk-|AIza|ya29\.|npm_|hf_|SG\.)"
    r"(?=[\w-]*\d)[\w-]{16}"
    r"|A[KS]IA[A-Z\d]{16}\b"
    r"|Bearer [\w.~+/-]{20}"
    r"|[a-z][a-z\d+]{1,20}://[^\s:/@]{1,100}:[^\s/@]{3,100}@)"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY"
)
