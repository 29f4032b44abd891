"""The zip package of an xlsx or xlsb workbook (ECMA-376, part 2).

Relationships bind its parts, whose names are free and case-insensitive. calamine and the layout scanners expect the
names that Excel uses, so a package with other names is repacked: `Book.xml` becomes `xl/workbook.xml`.
"""

import codecs
import io
import posixpath
import re
import zipfile
from typing import NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.sax.saxutils import quoteattr

_SCHEMA = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
_SINGLE_PART_TYPES = ("sharedStrings", "styles")
_SHEET_TYPES = ("worksheet", "chartsheet", "dialogsheet")
_UTF16_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class Relationship(NamedTuple):
    part_type: str  # the last segment of the type's URI
    member_name: str


def read_member(archive: zipfile.ZipFile, member_name: str) -> bytes:
    """Return an optional part, which is empty if it is absent."""
    return archive.read(member_name) if member_name in archive.namelist() else b""


def read_relationships(archive: zipfile.ZipFile, member_name: str) -> dict[str, Relationship]:
    """Return by id the relationships from a part, or from the package if `member_name` is "", to parts that exist."""
    member_names = {_normalize_name(name): name for name in archive.namelist()}
    directory, base_name = posixpath.split(_normalize_name(member_name) if member_name else "")
    relationships_name = member_names.get(posixpath.join(directory, "_rels", f"{base_name}.rels"))
    relationships = {}
    for node in ElementTree.fromstring(archive.read(relationships_name)) if relationships_name else ():
        target = posixpath.join(directory, node.get("Target", "").replace("\\", "/"))
        if name := member_names.get(_normalize_name(target)):
            relationships[node.attrib["Id"]] = Relationship(posixpath.basename(node.get("Type", "")), name)
    return relationships


def _normalize_name(part_name: str) -> str:
    return posixpath.normpath(unquote(part_name).replace("\\", "/")).lstrip("/").lower()


def normalize_package(archive: zipfile.ZipFile, *, is_forced: bool = False) -> bytes | None:
    """Return the workbook with Excel's part names and in UTF-8.

    Returns None if `archive` is no such package or, unless `is_forced`, if it needs no change.
    """
    roots = [name for part_type, name in read_relationships(archive, "").values() if part_type == "officeDocument"]
    roots = roots or [name for name in archive.namelist() if re.fullmatch(r"xl/workbook\.\w+", _normalize_name(name))]
    if not roots or roots[0].startswith(("word/", "ppt/")):
        return None
    extension = "bin" if roots[0].lower().endswith(".bin") else "xml"
    relationships = read_relationships(archive, roots[0])
    new_names = {roots[0]: f"xl/workbook.{extension}"}
    for part_type in _SINGLE_PART_TYPES:  # Some writers omit these relationships.
        new_name = f"xl/{part_type}.{extension}"
        names = [name for name in archive.namelist() if _normalize_name(name) == new_name.lower()]
        names += [name for name_type, name in relationships.values() if name_type == part_type]
        new_names |= dict.fromkeys(names[-1:], new_name)
    for index, (part_type, name) in enumerate(relationships.values()):
        if part_type in _SHEET_TYPES or part_type.endswith("Macrosheet"):
            directory = f"xl/{part_type if part_type in _SHEET_TYPES else 'macrosheet'}s/"
            is_conventional = re.fullmatch(rf"{directory}\w+\.{extension}", name, re.ASCII)
            new_names[name] = name if is_conventional else f"{directory}part-{index}.{extension}"
    has_new_names = any(name != new_name for name, new_name in new_names.items())
    if not (is_forced or has_new_names or any(_is_utf16(archive, name) for name in new_names)):
        return None

    workbook_relationships = {
        relationship_id: Relationship(part_type, new_names[name].removeprefix("xl/"))
        for relationship_id, (part_type, name) in relationships.items()
        if name in new_names
    }
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as package:
        root_relationships = {"rId1": Relationship("officeDocument", new_names[roots[0]])}
        package.writestr("_rels/.rels", _format_relationships(root_relationships))
        package.writestr(f"xl/_rels/workbook.{extension}.rels", _format_relationships(workbook_relationships))
        for name, new_name in new_names.items():
            content = archive.read(name)
            if _is_utf16(archive, name):
                content = re.sub(r"^<\?xml[^>]*>", "", content.decode("utf-16")).encode()
            package.writestr(new_name, content)
    return stream.getvalue()


def _is_utf16(archive: zipfile.ZipFile, member_name: str) -> bool:
    with archive.open(member_name) as member:
        return member.read(2) in _UTF16_BOMS


def _format_relationships(relationships: dict[str, Relationship]) -> str:
    elements = (
        f"<Relationship Id={quoteattr(relationship_id)} Type={quoteattr(f'{_SCHEMA}/{part_type}')} Target='{name}'/>"
        for relationship_id, (part_type, name) in relationships.items()
    )
    return f"<Relationships>{''.join(elements)}</Relationships>"
