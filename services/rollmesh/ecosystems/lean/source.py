"""Taking Lean files apart and putting them together. No verdict rests on this reading of them."""

import re
import textwrap
from typing import Self

import pydantic

from rollmesh.core.errors import InputError

NAME = r"(?:«[^«»\n]*»|[\w'!?]+)(?:\.(?:«[^«»\n]*»|[\w'!?]+))*"
NAME_OF_AN_EXAMPLE = "the_example"

_LEXEME = re.compile(r"""/-|-/|--[^\n]*|(?<![\w'])'(?:\\.|[^\\'])'|"(?:\\.|[^\\"])*+"?""", re.S)
_COMMENT_MARK = re.compile(r"/-|-/")
_IMPORT = re.compile(rf"\s*+import[ \t]+({NAME}(?:[ \t]+(?!import\b){NAME})*)")
_KINDS = "theorem|lemma|def|abbrev|instance|axiom|opaque|structure|inductive|class"
_DECLARATION = re.compile(rf"(?<![\w.'])(?:(?:{_KINDS})\s++({NAME})|example(?![\w'.]))")
_ENDING = re.compile(r":=\s*+(by\b)?\s*+(?:(sorry)\b\s*+(?:end\b[^\n]*+\s*+)*+)?\Z")
_LEAN_3_ENDING = re.compile(r":=\s*+begin\b")
_BRACKET_OR_BINDING = re.compile(r"[(\[{⟨⦃]|[)\]}⟩⦄]|:=|(?<![\w.'])(?:let|have)I?(?![\w'])")
_FENCE = re.compile(r"[ \t]*+`{3,}+[ \t]*+(\w*+)\s*+")


class Theorem(pydantic.BaseModel, extra="forbid", frozen=True):
    imports: list[str]
    header: str
    """What comes between the imports and the theorem."""
    name: str
    """As it is declared, without the namespaces around it."""
    statement: str
    """Up to the `:=` before its proof."""
    reference: str = ""
    """A whole file that proves it."""

    @classmethod
    def parse(cls, imports: list[str], header: str, text: str, proof: str) -> Self:
        """`text` ends with the theorem, and that with `:= by`, a `sorry`, a proof or nothing."""
        code = without_comments(text)
        if not (declared := list(_DECLARATION.finditer(code))):
            raise InputError(
                f"The statement {text.strip()!r:.60} declares nothing. Write it as in `theorem "
                "NAME : ...`, or use another column: --set taskset.statement_column=NAME"
            )
        last = declared[-1]
        if _LEAN_3_ENDING.search(code, last.end()):
            raise InputError("The statement is in Lean 3, with `begin`. Only Lean 4 is supported.")
        ending = _ENDING.search(code, last.end())
        end = ending.start() if ending else _start_of_proof(code, last.end())
        if not proof.strip():
            proof = "" if ending else text[end:]
        elif ending and not any(ending.groups()) and not _is_whole(proof):
            proof = f":=\n{_indented(proof)}"  # it goes on from a bare `:=`, so it is a term
        start = code.rfind("\n", 0, last.start()) + 1
        statement = text[start : len(code[:end].rstrip())]
        if not last[1]:
            named = f"theorem {NAME_OF_AN_EXAMPLE}"
            statement = text[start : last.start()] + named + statement[last.end() - start :]
        theorem = cls(
            imports=imports,
            header=_paragraphs(header, text[:start]),
            name=last[1] or NAME_OF_AN_EXAMPLE,
            statement=statement.strip(),
        )
        if not proof.strip() or re.search(r"\bsorry\b", without_comments(proof)):
            return theorem
        reference = theorem.file_with(split_imports(proof)[1])
        return theorem.model_copy(update={"reference": reference})

    @property
    def unproved(self) -> str:
        return self.file_with("sorry")

    def file_with(self, code: str) -> str:
        """`code` is a whole file, the theorem with any lemmas, or only its proof."""
        if split_imports(code)[0]:
            return code
        imports = "\n".join(f"import {module}" for module in self.imports)
        if not (names := _declared(code)):
            code = f"{self.statement} {_as_proof(code)}"
        repeats_header = not names.isdisjoint(_declared(self.header))
        return _paragraphs(imports, "" if repeats_header else self.header, code) + "\n"


def code_in(reply: str) -> str:
    """Its last block of Lean, or else its last unmarked block, or else all of it."""
    blocks: dict[str, list[str]] = {}
    block: list[str] | None = None
    for line in reply.split("\n"):
        if not (fence := _FENCE.fullmatch(line)):
            if block is not None:
                block.append(line)
        elif block is None:
            block = blocks[fence[1].lower().removesuffix("4") if fence[1] else "unmarked"] = []
        else:
            block = None
    return "\n".join(blocks.get("lean", blocks.get("unmarked", [reply])))


def split_imports(text: str) -> tuple[list[str], str]:
    code, modules, end = without_comments(text), list[str](), 0
    while found := _IMPORT.match(code, end):
        modules += found[1].split()
        end = found.end()
    return modules, text[end:]


def without_comments(text: str) -> str:
    """Of the same length, with blanks for comments, and only quotes for strings and characters."""
    parts, position = [], 0
    while found := _LEXEME.search(text, position):
        end = _end_of_comment(text, found.end()) if found[0] == "/-" else found.end()
        filler = '"' if found[0][0] in "\"'" else " "
        parts += [text[position : found.start()], filler * (end - found.start())]
        position = end
    return "".join(parts) + text[position:]


def _end_of_comment(text: str, position: int) -> int:
    depth = 1
    for mark in _COMMENT_MARK.finditer(text, position):
        if not (depth := depth + (1 if mark[0] == "/-" else -1)):
            return mark.end()
    return len(text)


def _start_of_proof(code: str, position: int) -> int:
    """The first `:=` that is outside brackets, and that no `let` or `have` is waiting for."""
    depth = bindings = 0
    for found in _BRACKET_OR_BINDING.finditer(code, position):
        if len(found[0]) == 1:
            depth += 1 if found[0] in "([{⟨⦃" else -1
        elif not depth and (bindings := bindings + (-1 if found[0] == ":=" else 1)) < 0:
            return found.start()
    return len(code)


def _declared(code: str) -> set[str]:
    return {each[1] for each in _DECLARATION.finditer(without_comments(code)) if each[1]}


def _is_whole(proof: str) -> bool:
    return bool(_declared(proof)) or bool(re.match(r"\s*(?::=|by\b)", proof))


def _as_proof(code: str) -> str:
    if code.lstrip().startswith(":="):
        return code.strip()
    if re.match(r"\s*(?:by\b|⟨|fun\b|λ)", code):
        return f":= {code.strip()}"
    return f":= by\n{_indented(code)}"


def _indented(code: str) -> str:
    return textwrap.indent(textwrap.dedent(code).strip("\n"), "  ")


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(part.strip() for part in parts if part.strip())
