// The questions of a link run: each query with its candidates. The answer is one entry of the register, or none.

const STATUS_LABELS = { match: "matched in this run", ambiguous: "ambiguous in this run", none: "not matched in this run" };
const VISIBLE_ENTRIES = 4;

class LinkView {
  registerSearches = new Map(); // by query row

  /** `Log` is a subclass of DecisionLog. */
  constructor(Log) {
    [this.table, this.register] = run.tables.map((table) => new RowTable(table));
    this.log = new Log([this.table, this.register], (lines) => this.findConflict(lines));
  }

  loadRun() {
    const { statuses } = run.candidates;
    this.queryByEntity = new Map(statuses.flatMap((status, row) => (status === "match" ? [[this.getEntity(this.getBestRow(row)), row]] : [])));
  }

  applyLines() {
    this.linesByRow = this.indexLines(this.log.lines);
  }

  getEntity = (row) => run.register.entityOfRow[row];
  getPrimaryRow = (row) => run.register.primaryRows[row]; // the register's own row, if `row` is an alias
  getBestRow = (row) => run.candidates.rows[run.candidates.offsets[row]];
  isAbout = (line, row) => line.right?.rows.some((other) => this.getEntity(other) === this.getEntity(row));

  indexLines(lines) {
    const linesByRow = new Map();
    for (const line of lines.values()) if (line.answer !== "withdrawn" && !line.isGroup) for (const row of line.left.rows) appendToGroup(linesByRow, row, line);
    return linesByRow;
  }

  /** An answer replaces the query's earlier ones, so only an action restored from another run can conflict. */
  findConflict(lines) {
    for (const rowLines of this.indexLines(lines).values()) {
      const answers = rowLines.filter(({ answer, right }) => answer === "yes" || !right);
      if (answers.length > 1 && !answers.every(this.log.isApplied)) return answers;
    }
    return null;
  }

  buildQuestions = () => [
    ...run.questions.map(({ row, reason }) => new QueryQuestion(this, row, reason)),
    ...run.memberships.map((question) => new PairQuestion(this, question)),
  ];

  describeScope = () => (run.counts.questionCount ? "Most uncertain first." : "This run has no uncertain queries.");
  drawSections = () => drawLinkSummary(run.counts);

  drawCard(row) {
    const question = new QueryQuestion(this, row);
    const submitChoice = (choice) => question.submitAnswer(choice);
    const footer = question.getChoice() === "no" ? createBadge("no", "no match") : createControl(`none-${row}`, "None of these", () => submitChoice("no"));
    const children = question.draw(submitChoice, false);
    return createElement("article", "panel query", createHint(STATUS_LABELS[question.status]), ...children, createElement("div", "actions", footer));
  }

  /** Find queries by their own name or id, and then by their match's. */
  search(query) {
    const entities = new Set(this.register.searchRows(query).flat().map(this.getEntity));
    const byMatch = run.candidates.statuses.flatMap((status, row) => (status === "match" && entities.has(this.getEntity(this.getBestRow(row))) ? [row] : []));
    const rows = [...new Set([...this.table.searchRows(query).flat(), ...byMatch])];
    return { label: formatCount(rows.length, "row"), draw: (listKey, count) => drawPaged(listKey, rows, count, (row) => this.drawCard(row)) };
  }
}

/** Which entry of the register a query is. */
class QueryQuestion {
  isGroup = false;
  answerLabels = [null, "None of these"];

  constructor(view, row, reason) {
    const { offsets, rows, scores, statuses } = run.candidates;
    const { table, register } = view;
    Object.assign(this, { view, table, register, row, reason, key: row, status: statuses[row] });
    this.candidates = rows.slice(offsets[row], offsets[row + 1]).map((candidate, index) => ({ row: candidate, score: scores[offsets[row] + index] }));
    this.score = this.candidates[0]?.score ?? null;
    this.names = [table.getName(row), this.candidates.length ? register.getName(this.candidates[0].row) : ""];
  }

  listDetails = () => [STATUS_LABELS[this.status]];
  drawContext = () => [];

  findScore(line) {
    if (line.isGroup || !line.left.rows.includes(this.row)) return null;
    const index = this.candidates.findIndex(({ row }) => this.view.isAbout(line, row));
    return { score: this.candidates[index]?.score, isMerged: index === 0 && this.status === "match", reason: this.reason };
  }

  /** Return the picked row of the register, "no" if the query has no match, or undefined. */
  getChoice() {
    const { row, candidates } = this;
    const lines = this.view.linesByRow.get(row) ?? [];
    const pickedRow = lines.find(({ answer }) => answer === "yes")?.right.rows[0];
    const isEachRejected = candidates.length > 0 && candidates.every((candidate) => lines.some((line) => this.view.isAbout(line, candidate.row)));
    return pickedRow ?? (isEachRejected || lines.some(({ right }) => !right) ? "no" : undefined);
  }

  /** Return the candidates, and then the picked entry if it is not one of them. */
  listEntries() {
    const choice = this.getChoice();
    const isListed = typeof choice !== "number" || this.candidates.some(({ row }) => this.view.getEntity(row) === this.view.getEntity(choice));
    return isListed ? this.candidates : [...this.candidates, { row: choice }];
  }

  getAnswer() {
    const choice = this.getChoice();
    if (choice === undefined) return null;
    const index = this.candidates.findIndex(({ row }) => this.view.getEntity(row) === this.view.getEntity(choice));
    return choice === "no" ? { className: "no", label: "none" } : { className: "yes", label: index < 0 ? "other entry" : `candidate ${index + 1}` };
  }

  /** `choice` is "no", the index of a listed entry, or { row } of the register. It replaces every answer for the query. */
  submitAnswer(choice) {
    const entry = typeof choice === "object" ? choice : this.listEntries()[choice];
    if (!entry && choice !== "no") return false;
    const replacedLines = (this.view.linesByRow.get(this.row) ?? []).filter((line) => line.answer === "yes" || !line.right || (entry && this.view.isAbout(line, entry.row)));
    const query = this.table.referToRow(this.row);
    const lines = [entry ? createLine("yes", query, this.register.referToRow(this.view.getPrimaryRow(entry.row))) : createLine("no", query, null)];
    // A replaced line may name other queries too, which keep its answer.
    for (const { answer, left, right, time } of this.table.idColumn ? replacedLines : []) {
      for (const row of left.rows) if (row !== this.row) lines.push(createLine(answer, this.table.referToRow(row), right, { time }));
    }
    this.view.registerSearches.delete(this.row);
    return submitAction(lines, replacedLines);
  }

  /** `onPick(choice, event)` submits an answer. */
  draw(onPick, hasShortcuts = true) {
    const { table } = this;
    const entries = this.listEntries();
    const cards = entries.map((entry, index) => this.drawEntry(entry, entries, onPick, hasShortcuts && index + 1));
    return [
      hasShortcuts && createElement("p", "prompt", "Which entry of the register is this?"),
      createElement("div", "names", highlightDifferences(table.getName(this.row), [])),
      createElement("div", "", table.drawId(this.row), table.drawValues(this.row)),
      createElement("div", "candidates", ...cards, !cards.length && createHint("No candidate was close enough to score.")),
      this.reason && createElement("p", "reason", this.reason),
      this.drawRegisterSearch(onPick),
    ].filter(Boolean);
  }

  drawEntry(entry, entries, onPick, shortcut) {
    const { table, register } = this;
    const row = this.view.getPrimaryRow(entry.row);
    const choice = this.getChoice();
    const isPicked = typeof choice === "number" && this.view.getEntity(choice) === this.view.getEntity(row);
    const button = createButton("pick", shortcut && createElement("kbd", "", String(shortcut)), (event) => onPick({ row }, event), `pick-${this.row}-${row}`);
    button.append(isPicked ? " Picked" : " Pick");
    const isMatched = this.status === "match" && entry === this.candidates[0];
    const holder = run.isOneToOne && !isMatched ? this.view.queryByEntity.get(this.view.getEntity(row)) : undefined;
    const queryWords = [extractWords(table.getName(this.row))];
    // Entries with one name differ in the register's other columns.
    const differs = (column) => entries.some((other) => register.getValue(column, other.row) !== register.getValue(column, row));
    return createElement(
      "div",
      isPicked ? "panel candidate picked" : "panel candidate",
      createHeading(button, createElement("span", "hint", `${isMatched ? "current match · " : ""}${formatScore(entry.score ?? null)}`)),
      createElement("h3", "", highlightDifferences(register.getName(row), row === entry.row ? queryWords : [])),
      row !== entry.row && createElement("p", "hint", "also known as ", highlightDifferences(register.getName(entry.row), queryWords)),
      register.drawId(row),
      register.drawValues(row, table, this.row),
      register.drawValues(row, null, null, run.register.namesakeColumns.filter(differs)),
      holder !== undefined && holder !== this.row && createElement("p", "hint warning", `Went to another query: ${describeReference(table.referToRow(holder))}`),
    );
  }

  drawRegisterSearch(onPick) {
    const { register } = this;
    const input = Object.assign(createElement("input", "register-search"), { type: "search", placeholder: "Search the register for another entry" });
    input.setAttribute("aria-label", input.placeholder);
    input.dataset.control = `register-${this.row}`;
    input.value = this.view.registerSearches.get(this.row) ?? "";
    const results = createElement("div", "candidates found-entries");
    const drawResults = () => {
      const query = input.value.trim();
      if (!query) return results.replaceChildren();
      const rows = register.searchRows(query).flatMap((tied) => tied.sort((left, right) => register.getName(left).length - register.getName(right).length));
      const entries = [...groupBy(rows, this.view.getEntity).values()].map(([row]) => ({ row }));
      const { registerRowCount } = run.counts;
      const scope = register.rowCount < registerRowCount ? ` This page has ${formatNumber(register.rowCount)} of its ${formatNumber(registerRowCount)} rows.` : "";
      results.replaceChildren(
        createHint(`${formatCount(entries.length, "entry", "entries")} found in the register.${scope}`),
        ...drawPaged(`register-${query}`, entries, VISIBLE_ENTRIES, (entry) => this.drawEntry(entry, entries, onPick)),
      );
    };
    input.addEventListener("input", () => {
      this.view.registerSearches.set(this.row, input.value);
      drawResults();
    });
    drawResults();
    return createElement("div", "", input, results);
  }
}
