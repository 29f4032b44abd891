// The embedded input rows, their search, and references to them. A reference is one side of a line in the decisions file.

/** Columns are dictionary-encoded. A column's `key` is its name in a decisions file, without the side prefix. */
class RowTable {
  constructor({ columns, spellingOfRow }) {
    this.columns = columns;
    this.spellingOfRow = spellingOfRow; // a spelling is the rows that have the same name and values
    this.rowCount = spellingOfRow.length;
    this.nameColumn = columns.find(({ key }) => key === "name");
    this.idColumn = columns.find(({ key }) => key === "id");
    this.sourceColumn = columns.find(({ isSource }) => isSource);
    this.valueColumns = columns.filter((column) => column !== this.nameColumn && column !== this.idColumn);
    this.rowsBySpelling = [];
    spellingOfRow.forEach((spelling, row) => (this.rowsBySpelling[spelling] ??= []).push(row));
  }

  getValue = (column, row) => (column ? column.values[column.codes ? column.codes[row] : row] : "");
  getName = (row) => this.getValue(this.nameColumn, row);
  getId = (row) => this.getValue(this.idColumn, row);
  getEqualRows = (row) => this.rowsBySpelling[this.spellingOfRow[row]];
  groupBySpelling = (rows) => [...groupBy(rows, (row) => this.spellingOfRow[row]).values()];

  /** Refer to one row by its id or, without one, to its spelling. */
  referToRow = (row) => (this.getId(row) ? this.buildReference([row], this.columns) : this.referToSpelling(row));

  /** Refer to all rows with this row's name and values, including those of later runs. */
  referToSpelling = (row) => this.buildReference(this.getEqualRows(row), [this.nameColumn, ...this.valueColumns]);

  /** Refer to `rows` and no others: by spelling where that is exact, and otherwise by id. A blank row needs an id. */
  referToRows(rows, removedRows = new Set()) {
    return this.groupBySpelling(rows).flatMap((equalRows) => {
      const [row] = equalRows;
      const isExact = this.getName(row) && equalRows.length === this.getEqualRows(row).length && !equalRows.some((other) => removedRows.has(other));
      if (!isExact && this.getId(row)) return equalRows.map(this.referToRow);
      return this.getName(row) ? [this.referToSpelling(row)] : [];
    });
  }

  buildReference(rows, columns) {
    const values = Object.fromEntries(columns.map((column) => [column.key, this.getValue(column, rows[0])]));
    return this.createReference({ values, rows, isManual: false });
  }

  /** In a reference that a person typed (`isManual`), case is ignored and a blank matches any value. */
  createReference({ values, rows, isManual }) {
    const identifying = values.id ? [this.idColumn, this.sourceColumn] : this.valueColumns;
    const parts = identifying.map((column) => values[column?.key] ?? "");
    const key = `${hashText(values.name)}:${hashText(JSON.stringify([values.id ?? "", isManual, ...parts]))}`;
    return { values, rows, isManual, key };
  }

  /** Return the references of this table that have one of `keys`. A key starts with the hash of its name. */
  findReferences(keys) {
    const nameHashes = new Set([...keys].map((key) => key?.split(":")[0]));
    return this.rowsBySpelling
      .filter((rows) => nameHashes.has(hashText(this.getName(rows[0]))))
      .flatMap((rows) => [this.referToSpelling(rows[0]), ...(this.idColumn ? rows.map(this.referToRow) : [])])
      .filter(({ key }) => keys.has(key));
  }

  /** Return the rows that match `query`, as lists of equally good matches with the best list first. */
  searchRows(query) {
    this.foldedNames ??= this.nameColumn.values.map(foldWords);
    const ranks = this.foldedNames.map(buildNameRanker(query));
    const lowerQuery = query.toLowerCase();
    const rowsByRank = [[]];
    for (let row = 0; row < this.rowCount; row++) {
      const isIdMatch = this.idColumn && this.getId(row).toLowerCase() === lowerQuery;
      const rank = isIdMatch ? 0 : ranks[this.nameColumn.codes?.[row] ?? row];
      if (rank >= 0) (rowsByRank[rank] ??= []).push(row);
    }
    return rowsByRank.filter((rows) => rows.length);
  }

  drawId = (row) => this.idColumn && createElement("code", "", truncateText(this.getId(row)));

  /** Draw a row's values in `columns` as "heading value" items. Words that the other row's value lacks are marked. */
  drawValues(row, otherTable, otherRow, columns = this.valueColumns) {
    const items = columns.map((column) => {
      const value = this.getValue(column, row);
      const otherColumn = otherTable?.valueColumns.find(({ key }) => key === column.key);
      const otherValue = otherColumn && !column.isSource && otherTable.getValue(otherColumn, otherRow);
      const text = highlightDifferences(value, otherValue ? [extractWords(otherValue)] : []);
      return value && createElement("span", "value", createElement("span", "hint", `${column.label} `), text);
    });
    return items.some(Boolean) && createElement("div", "values", ...items);
  }
}

/** Return a function from a result of `foldWords` to its rank as a match for `query`: 0 is best, and -1 is no match. */
function buildNameRanker(query) {
  const words = foldWords(truncateText(query)).split(" ").filter(Boolean);
  if (!words.length) return () => -1;
  // Spaces inside the query are optional, so that "walmart" finds "Wal-Mart". Folded text has no regex syntax.
  const phrase = [...words.join("")].join(" ?");
  const [whole, leading, inner, prefix] = [`^ ${phrase} $`, `^ ${phrase} `, ` ${phrase} `, ` ${phrase}`].map((source) => new RegExp(source, "u"));
  const tests = [
    (name) => whole.test(name),
    (name) => leading.test(name),
    (name) => inner.test(name),
    (name) => words.every((word) => name.includes(` ${word} `)),
    (name) => name.search(prefix) === 0,
    (name) => prefix.test(name) || words.every((word) => name.includes(` ${word}`)),
    () => true,
  ];
  // One or two Latin letters occur inside most names, so they must start a word.
  const parts = words.map((word) => (/^[a-z]{1,2}$/.test(word) ? ` ${word}` : word));
  return (name) => (prefix.test(name) || parts.every((part) => name.includes(part)) ? tests.findIndex((test) => test(name)) : -1);
}

function describeReference({ values: { name, id, ...others } }) {
  const qualifier = id || Object.values(others).filter(Boolean).join(", ");
  return `“${truncateText(name || "(blank)")}”${qualifier && ` [${truncateText(qualifier)}]`}`;
}
