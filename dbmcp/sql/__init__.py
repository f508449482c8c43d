"""Works out, without a database, which statements a text holds and which mode each of them needs.

`statements.admit` is the way in. The lexer cuts the text into tokens, `split` groups them into statements, and
`classify` gives each a verdict, which sqlglot's tree can then raise. What differs between engines is data, in `Rules`.
"""
