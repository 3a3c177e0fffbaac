"""Callers of a server that has a token file."""

import os
import secrets

ROLES = {"one": "user", "two": "user", "dashboard": "viewer", "ops": "admin"}
TOKENS = {name: secrets.token_hex(16) for name in ROLES}


def write_tokens(path, names=ROLES):
    new = path.with_suffix(".new")
    new.write_text("".join(f"{name} {ROLES[name]} {TOKENS[name]}\n" for name in names))
    return new.replace(path)


def as_(name):
    return {"env": os.environ | {"RANKFOLD_TOKEN": TOKENS.get(name, name)}}


def bearer(name):
    return [("authorization", f"Bearer {TOKENS[name]}")]
