"""Lists the Rust API from rustdoc's JSON, one line for each fact that a user can rely on.

Usage: rust_api.py DOCUMENTS [LISTING...]. Given the listings of releases, it reports what breaks against them.
"""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

Json = Any

ROOT_CRATES = ["evenkeel", "evenkeel_policy"]
# The compiler implements these, but a program on stable Rust cannot name them.
UNSTABLE_TRAITS = {"Freeze", "StructuralPartialEq", "TrivialClone", "UnsafeUnpin"}
# This prefix names a type that a public signature mentions, but that has no public path.
UNNAMEABLE = "_::"


class Crate:
    """The JSON document of one of our crates."""

    def __init__(self, file: Path) -> None:
        document = json.loads(file.read_bytes())
        self.root: int = document["root"]
        self.index: dict[str, Json] = document["index"]
        self.paths: dict[str, Json] = document["paths"]
        self.definitions = {
            (entry["kind"], *entry["path"]): int(number) for number, entry in self.paths.items() if entry["crate_id"] == 0
        }

    def items(self, numbers: Iterable[int | None]) -> list["Item"]:
        """Returns those of the items that are neither private nor hidden."""
        return [Item(self, number) for number in numbers if number is not None and str(number) in self.index]


@dataclass(frozen=True)
class Item:
    """One definition, whatever the paths that lead to it."""

    crate: Crate
    number: int

    @property
    def json(self) -> Json:
        return self.crate.index[str(self.number)]

    @property
    def name(self) -> str:
        return str(self.json["name"])

    @property
    def kind(self) -> str:
        return variant_of(self.json["inner"])[0]

    @property
    def body(self) -> Json:
        return variant_of(self.json["inner"])[1]

    @property
    def is_non_exhaustive(self) -> bool:
        return "non_exhaustive" in self.json["attrs"]


def variant_of(value: Json) -> tuple[str, Json]:
    """Returns the tag and the contents of one of rustdoc's enums."""
    return (value, None) if isinstance(value, str) else next(iter(value.items()))


def foreign_name(path: list[str]) -> str:
    """Names another project's item without the private modules, which move between its versions."""
    if path[0] in ("alloc", "core", "std"):
        return f"std::{path[1]}::{path[-1]}"
    return f"{path[0]}::{path[-1]}"


class Api:
    """The items that the root crates make public, and the name by which the listing knows each."""

    def __init__(self, documents: Path, released_names: set[str]) -> None:
        self.crates = {file.stem: Crate(file) for file in documents.glob("evenkeel*.json")}
        self.released_names = released_names
        self.public_paths: dict[Item, list[str]] = {}
        self.foreign_exports: list[str] = []
        for name in ROOT_CRATES:
            self.visit(Item(self.crates[name], self.crates[name].root), name)

    def find(self, crate: Crate, number: int) -> Item | None:
        """Follows a reference to its definition, if that is in one of our crates."""
        entry = crate.paths.get(str(number))
        if entry is None or entry["crate_id"] == 0:
            return next(iter(crate.items([number])), None)
        home = self.crates.get(entry["path"][0])
        if home is None:
            return None
        return next(iter(home.items([home.definitions.get((entry["kind"], *entry["path"]))])), None)

    def visit(self, item: Item, path: str) -> None:
        self.public_paths.setdefault(self.without_alias(item), []).append(path)
        if item.kind == "module":
            self.visit_members(item, path)

    def visit_members(self, parent: Item, path: str) -> None:
        for member in parent.crate.items(parent.body["items" if parent.kind == "module" else "variants"]):
            if member.kind != "use":
                self.visit(member, f"{path}::{member.name}")
                continue
            target = self.find(member.crate, member.body["id"])
            if target is None:
                self.foreign_exports.append(f"use {path}::{member.body['name']}")
            elif member.body["is_glob"]:
                self.visit_members(target, path)
            else:
                self.visit(target, f"{path}::{member.body['name']}")

    def without_alias(self, item: Item) -> Item:
        """Treats `type Old = New` as one more path of `New`."""
        if item.kind != "type_alias":
            return item
        kind, target = variant_of(item.body["type"])
        if kind != "resolved_path" or target["args"]:
            return item
        found = self.find(item.crate, target["id"])
        return self.without_alias(found) if found else item

    def name_of(self, item: Item) -> str:
        """Prefers a name that the release used, so that a new path or a rename changes no line."""
        names = [*self.public_paths.setdefault(item, []), UNNAMEABLE + item.name]
        return min(names, key=lambda name: (name not in self.released_names, name.startswith(UNNAMEABLE), len(name), name))


@dataclass(frozen=True)
class Printer:
    """Writes the types of one crate, with our aliases expanded. Each generic parameter is marked with `$`."""

    api: Api
    crate: Crate
    substitutions: dict[str, str] = field(default_factory=dict)

    def type(self, value: Json) -> str:
        kind, body = variant_of(value)
        match kind:
            case "primitive":
                return str(body)
            case "generic":
                return self.substitutions.get(body, body if body == "Self" else f"${body}")
            case "resolved_path":
                return self.path(body)
            case "tuple":
                return f"({self.types(body)})"
            case "slice":
                return f"[{self.type(body)}]"
            case "array":
                return f"[{self.type(body['type'])}; {body['len']}]"
            case "borrowed_ref":
                words = [lifetime(body["lifetime"]), "mut" if body["is_mutable"] else "", self.type(body["type"])]
                return "&" + " ".join(filter(None, words))
            case "impl_trait":
                return "impl " + " + ".join(sorted(map(self.bound, body)))
            case "dyn_trait":
                traits = sorted(self.path(entry["trait"]) for entry in body["traits"])
                return "dyn " + " + ".join(filter(None, [*traits, lifetime(body["lifetime"])]))
            case "function_pointer":
                return "fn" + self.signature(body["sig"])
            case "qualified_path":
                return f"{self.type(body['self_type'])}::{body['name']}"
        raise NotImplementedError(f"add rustdoc's `{kind}` to Printer.type")

    def types(self, values: Iterable[Json]) -> str:
        return ", ".join(map(self.type, values))

    def path(self, path: Json) -> str:
        item = self.api.find(self.crate, path["id"])
        if item is None:
            entry = self.crate.paths.get(str(path["id"]))
            name = foreign_name(entry["path"]) if entry else UNNAMEABLE + path["path"].split("::")[-1]
            return name + self.arguments(path["args"])
        if item.kind != "type_alias":
            return self.api.name_of(item) + self.arguments(path["args"])

        given = path["args"]["angle_bracketed"]["args"] if path["args"] else []
        types = [self.type(argument["type"]) for argument in given if "type" in argument]
        parameters = [parameter["name"] for parameter in item.body["generics"]["params"] if "type" in parameter["kind"]]
        return Printer(self.api, item.crate, dict(zip(parameters, types, strict=False))).type(item.body["type"])

    def arguments(self, arguments: Json) -> str:
        if arguments is None:
            return ""
        kind, body = variant_of(arguments)
        if kind == "parenthesized":
            return f"({self.types(body['inputs'])}){self.output(body['output'])}"

        words = [self.argument(argument) for argument in body["args"]]
        for constraint in body["constraints"]:
            kind, binding = variant_of(constraint["binding"])
            value = self.argument(binding) if kind == "equality" else " + ".join(map(self.bound, binding))
            words.append(f"{constraint['name']} = {value}")
        return f"<{', '.join(filter(None, words))}>" if any(words) else ""

    def argument(self, argument: Json) -> str:
        kind, body = variant_of(argument)
        if kind == "lifetime":
            return lifetime(body)
        return self.type(body) if kind == "type" else str(body["expr"])

    def bound(self, bound: Json) -> str:
        kind, body = variant_of(bound)
        if kind == "trait_bound":
            return ("?" if body["modifier"] == "maybe" else "") + self.path(body["trait"])
        if kind == "outlives":
            return lifetime(body) or "'_"
        return f"use<{', '.join('$' + variant_of(captured)[1] for captured in body)}>"

    def output(self, output: Json) -> str:
        return f" -> {self.type(output)}" if output else ""

    def signature(self, signature: Json) -> str:
        inputs = [("self: " if name == "self" else "") + self.type(value) for name, value in signature["inputs"]]
        return f"({', '.join(inputs)}){self.output(signature['output'])}"

    def generics(self, generics: Json) -> str:
        """Writes the parameters and their bounds, the same wherever the source puts a bound."""
        bounds: dict[str, list[str]] = {}
        for parameter in generics["params"]:
            kind, body = variant_of(parameter["kind"])
            if kind == "lifetime":
                bounds[lifetime(parameter["name"])] = [lifetime(name) for name in body["outlives"]]
            elif not body.get("is_synthetic"):
                bounds[f"${parameter['name']}"] = [self.bound(bound) for bound in body.get("bounds", [])]
        for predicate in generics["where_predicates"]:
            kind, body = variant_of(predicate)
            if kind == "bound_predicate":
                bounds.setdefault(self.type(body["type"]), []).extend(map(self.bound, body["bounds"]))
            else:
                bounds.setdefault(lifetime(body["lifetime"]), []).extend(map(lifetime, body["outlives"]))

        clauses = [f"{name}: {' + '.join(sorted(each))}" if each else name for name, each in bounds.items() if name]
        return f" where {', '.join(clauses)}" if clauses else ""


def lifetime(name: str | None) -> str:
    if name is None or name == "'_":
        return ""
    return name if name == "'static" else f"${name}"


def number_parameters(line: str) -> str:
    """Replaces the names of generic parameters, on which no user can rely, with numbers."""
    names = list(dict.fromkeys(re.findall(r"\$'?\w+", line)))
    return re.sub(r"\$'?\w+", lambda found: ("'p" if "'" in found[0] else "P") + str(names.index(found[0])), line)


def item_facts(printer: Printer, item: Item, name: str, context: str = "") -> Iterator[str]:
    """Yields the facts of one item. The context is the `impl` block that a member is in."""
    body = item.body
    match item.kind:
        case "module" | "macro":
            yield f"{item.kind} {name}"
        case "function":
            qualifiers = "".join(f" {word}" for word in ["async", "unsafe"] if body["header"][f"is_{word}"])
            yield f"fn {name}{qualifiers} {printer.signature(body['sig'])}{printer.generics(body['generics'])}{context}"
            if body["header"]["is_const"]:
                yield f"const-fn {name}"
        case "constant" | "assoc_const" | "static":
            yield f"{'static' if item.kind == 'static' else 'const'} {name} : {printer.type(body['type'])}{context}"
        case "type_alias":
            yield f"type {name} = {printer.type(body['type'])}{printer.generics(body['generics'])}"
        case "assoc_type":
            yield f"type {name} : {' + '.join(sorted(map(printer.bound, body['bounds'])))}"
        case "struct":
            yield f"struct {name}{printer.generics(body['generics'])}"
            yield from field_facts(printer, item, name)
        case "variant":
            yield f"variant {name}"
            yield from field_facts(printer, item, name)
        case "enum":
            yield from enum_facts(printer, item, name)
        case "trait":
            yield from trait_facts(printer, item, name)
        case _:
            raise NotImplementedError(f"add rustdoc's `{item.kind}` to item_facts")

    if item.kind in ("struct", "enum", "trait"):
        for block in item.crate.items(body["implementations" if item.kind == "trait" else "impls"]):
            yield from impl_facts(printer, block, name)


def field_facts(printer: Printer, item: Item, name: str) -> Iterator[str]:
    shape, body = variant_of(item.body["kind"])
    numbers = body["fields"] if isinstance(body, dict) else body or []
    fields = item.crate.items(numbers)
    for each in fields:
        yield f"field {name}.{each.name} : {printer.type(each.body)}"

    # A user can build and match such a type whole, so one more field changes this line.
    has_private_fields = body["has_stripped_fields"] if isinstance(body, dict) else len(fields) < len(numbers)
    if not has_private_fields and not item.is_non_exhaustive:
        names = ", ".join(sorted(each.name for each in fields))
        yield f"exhaustive {name}" + ("" if body is None else f" ({names})" if shape == "tuple" else f" {{{names}}}")


def enum_facts(printer: Printer, item: Item, name: str) -> Iterator[str]:
    yield f"enum {name}{printer.generics(item.body['generics'])}"
    variants = item.crate.items(item.body["variants"])
    for variant in variants:
        yield from item_facts(printer, variant, f"{name}::{variant.name}")
    if not item.body["has_stripped_variants"] and not item.is_non_exhaustive:
        yield f"exhaustive {name} {' | '.join(sorted(variant.name for variant in variants))}"


def trait_facts(printer: Printer, item: Item, name: str) -> Iterator[str]:
    supertraits = " + ".join(sorted(map(printer.bound, item.body["bounds"])))
    yield f"trait {name}{supertraits and ' : '}{supertraits}{printer.generics(item.body['generics'])}"
    if item.body["is_dyn_compatible"]:
        yield f"dyn-compatible {name}"

    for member in item.crate.items(item.body["items"]):
        yield from item_facts(printer, member, f"{name}::{member.name}")
        default = {"function": "has_body", "assoc_const": "value", "assoc_type": "type"}[member.kind]
        if not member.body[default]:
            yield f"required {name} {member.name}"


def impl_facts(printer: Printer, block: Item, owner: str) -> Iterator[str]:
    body = block.body
    if body["blanket_impl"] or body["is_negative"]:
        return
    if body["trait"] and body["trait"]["path"].split("::")[-1] in UNSTABLE_TRAITS:
        return

    implementor = printer.type(body["for"])
    printer = replace(printer, substitutions={"Self": implementor})
    generics = printer.generics(body["generics"])
    members = block.crate.items(body["items"])
    if body["trait"] is None:
        context = "" if implementor == owner else f" in {implementor}{generics}"
        for member in members:
            yield from item_facts(printer, member, f"{owner}::{member.name}", context)
        return

    types = [f", {each.name} = {printer.type(each.body['type'])}" for each in members if each.kind == "assoc_type"]
    yield f"impl {implementor} : {printer.path(body['trait'])}{''.join(sorted(types))}{generics}"


def listing(documents: Path, released_names: set[str]) -> set[str]:
    api = Api(documents, released_names)
    lines = set(api.foreign_exports)
    listed: set[Item] = set()
    # Listing an item can bring up types that have no public path, whose facts count too.
    while waiting := api.public_paths.keys() - listed:
        for item in waiting:
            name = api.name_of(item)
            lines.update(map(number_parameters, item_facts(Printer(api, item.crate), item, name)))
            lines.update(f"use {path} = {name}" for path in api.public_paths[item] if path != name)
        listed |= waiting
    return lines


def breaks(documents: Path, released: set[str]) -> list[str]:
    names = {line.split()[1] for line in released if not line.startswith("use ")}
    current = listing(documents, names)

    # An item that a trait requires may get a default, but a released trait may require nothing new.
    gone = [line for line in released - current if not line.startswith("required ")]
    added = [line for line in current - released if line.startswith("required ") and line.split()[1] in names]
    return [f"gone or changed: {line}" for line in sorted(gone)] + [f"added: {line}" for line in sorted(added)]


def main() -> int:
    documents = Path(sys.argv[1])
    releases = [Path(argument) for argument in sys.argv[2:]]
    if not releases:
        print("\n".join(sorted(listing(documents, set()), key=lambda line: (line.split()[1], line))))
        return 0

    problems = [
        f"{release.parent.name}: {problem}"
        for release in releases
        for problem in breaks(documents, set(release.read_text(encoding="utf-8").splitlines()))
    ]
    if problems:
        print(*problems, "The Rust API breaks against a release; see docs/compatibility.md.", sep="\n", file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
