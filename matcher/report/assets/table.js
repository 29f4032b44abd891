// The embedded input rows, and references to them. A reference is one side of a line in the decisions file.

/** Columns are dictionary-encoded. A column's `key` is its name in a decisions file, without the side prefix. */
class RowTable {
  constructor({ columns, memberOfRow }) {
    this.columns = columns;
    this.memberOfRow = memberOfRow;
    this.rowCount = memberOfRow.length;
    this.nameColumn = columns.find(({ key }) => key === "name");
    this.idColumn = columns.find(({ key }) => key === "id");
    this.sourceColumn = columns.find(({ isSource }) => isSource);
    this.valueColumns = columns.filter((column) => column !== this.nameColumn && column !== this.idColumn);
    // A member is a set of rows with the same name and values, in one cluster.
    this.rowsByMember = [];
    memberOfRow.forEach((member, row) => (this.rowsByMember[member] ??= []).push(row));
  }

  getValue = (column, row) => (column ? column.values[column.codes ? column.codes[row] : row] : "");
  getName = (row) => this.getValue(this.nameColumn, row);
  getId = (row) => this.getValue(this.idColumn, row);
  getEqualRows = (row) => this.rowsByMember[this.memberOfRow[row]];

  /** Refer to one row by its id or, without one, to its member. */
  referToRow = (row) => (this.getId(row) ? this.buildReference([row], this.columns) : this.referToMember(row));

  /** Refer to all rows with this row's name and values. */
  referToMember = (row) => this.buildReference(this.getEqualRows(row), [this.nameColumn, ...this.valueColumns]);

  buildReference(rows, columns) {
    const values = Object.fromEntries(columns.map((column) => [column.key, this.getValue(column, rows[0])]));
    return this.createReference(values, rows, false);
  }

  /** In a reference that a person typed (`isManual`), case is ignored and a blank matches any value. */
  createReference(values, rows, isManual) {
    const identifying = values.id ? [this.idColumn, this.sourceColumn] : this.valueColumns;
    const parts = identifying.map((column) => values[column?.key] ?? "");
    const key = `${hashText(values.name)}:${hashText(JSON.stringify([Boolean(values.id), isManual, ...parts]))}`;
    return { values, rows, isManual, key };
  }

  /** Map those of `keys` that this page can create to their references. A key starts with the hash of its name. */
  findReferences(keys) {
    const references = new Map();
    const add = (reference) => keys.has(reference.key) && references.set(reference.key, reference);
    const nameHashes = new Set([...keys].map((key) => key?.split(":")[0]));
    for (const rows of this.rowsByMember) {
      if (!nameHashes.has(hashText(this.getName(rows[0])))) continue;
      add(this.referToMember(rows[0]));
      if (this.idColumn) for (const row of rows) add(this.referToRow(row));
    }
    return references;
  }

  /** Return the rows whose name contains every word of `query`, or whose id equals it. Id matches come first. */
  searchRows(query) {
    this.foldedNames ??= this.nameColumn.values.map(foldText);
    const words = [...extractWords(query)].filter(Boolean);
    const isNameMatch = this.foldedNames.map((name) => words.length > 0 && words.every((word) => name.includes(word)));
    const lowerQuery = query.toLowerCase();
    const [byId, byName] = [[], []];
    for (let row = 0; row < this.rowCount; row++) {
      if (this.idColumn && this.getId(row).toLowerCase() === lowerQuery) byId.push(row);
      else if (isNameMatch[this.nameColumn.codes ? this.nameColumn.codes[row] : row]) byName.push(row);
    }
    return byId.concat(byName);
  }

  drawId = (row) => this.idColumn && createElement("code", "", truncateText(this.getId(row)));

  /** The source and compared values of a row, as "heading: value" items. */
  drawValues(row, otherTable, otherRow) {
    const items = this.valueColumns.map((column) => {
      const value = this.getValue(column, row);
      const otherColumn = otherTable?.valueColumns.find(({ key }) => key === column.key);
      const otherValue = otherColumn && !column.isSource && otherTable.getValue(otherColumn, otherRow);
      const text = highlightDifferences(value, otherValue ? [extractWords(otherValue)] : []);
      return value && createElement("span", "value", createElement("span", "hint", `${column.label} `), text);
    });
    return items.some(Boolean) && createElement("div", "values", ...items);
  }
}

const describeReference = ({ values }) => truncateText(values.name || "(blank)") + (values.id ? ` [${values.id}]` : "");
