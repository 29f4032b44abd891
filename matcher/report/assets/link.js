// The questions of a link run: each query with its candidates, of which one or none is picked.

const STATUS_LABELS = { match: "matched in this run", ambiguous: "ambiguous in this run", none: "not matched in this run" };

class LinkView {
  constructor() {
    [this.table, this.referenceTable] = run.tables.map((table) => new RowTable(table));
    this.questions = run.questions.map((_, row) => this.buildQuestion(row));
    this.candidatesByKey = new Map(this.questions.flatMap(({ candidates }) => candidates.map((candidate) => [candidate.key, candidate])));
    this.log = new DecisionLog(this.table, this.referenceTable, () => null);
    this.indexLines();
    this.log.listeners.push(() => {
      this.indexLines();
      for (const card of document.querySelectorAll("article.query")) card.replaceWith(this.drawCard(card.question));
    });
    getElement("yes").hidden = true;
    getElement("no-label").textContent = "None of these";
  }

  buildQuestion(row) {
    const { offsets, rows, scores, statuses } = run.candidates;
    const reference = this.table.referToRow(row);
    const question = { row, reference, status: statuses[row], score: scores[offsets[row]] ?? null, reason: run.questions[row]?.reason, candidates: [] };
    for (let index = offsets[row]; index < offsets[row + 1]; index++) {
      const right = this.referenceTable.referToRow(rows[index]);
      const isMerged = index === offsets[row] && question.status === "match";
      const { key } = createLine(true, reference, right);
      question.candidates.push({ row: rows[index], score: scores[index], reference: right, isMerged, key, parent: question });
    }
    return question;
  }

  indexLines() {
    this.linesByRow = new Map();
    for (const line of this.log.lines.values()) for (const row of line.left.rows) appendToGroup(this.linesByRow, row, line);
  }

  findQuestion = (line) => this.candidatesByKey.get(line.key);
  isNew = () => false;
  listDetails = ({ status }) => [STATUS_LABELS[status]];
  listNames = ({ row, candidates }) => [this.table.getName(row), candidates.length ? this.referenceTable.getName(candidates[0].row) : ""];
  drawContext = () => [];

  describeScope() {
    const { questionCount } = run.counts;
    if (!questionCount) return "This run has no uncertain queries.";
    const scope = this.questions.length < questionCount ? `The first ${formatNumber(this.questions.length)} of ${formatNumber(questionCount)}` : "Most uncertain first";
    return `${scope}. Which candidate is the same company?`;
  }

  /** Return the index of the picked candidate, "no" if all are rejected, or undefined. */
  getChoice({ row, candidates }) {
    const lines = this.linesByRow.get(row) ?? [];
    const hasLine = (candidate, isMatch) => lines.some((line) => line.isMatch === isMatch && line.right?.rows.includes(candidate.row));
    const index = candidates.findIndex((candidate) => hasLine(candidate, true));
    if (index >= 0) return index;
    return candidates.length && candidates.every((candidate) => hasLine(candidate, false)) ? "no" : undefined;
  }

  getAnswer(question) {
    const choice = this.getChoice(question);
    if (choice === undefined) return null;
    return choice === "no" ? { className: "no", label: "none" } : { className: "yes", label: `candidate ${choice + 1}` };
  }

  /** A query has one match, so an answer replaces every yes for it, and every no for the picked candidate. */
  buildAnswer({ row, reference, candidates }, choice) {
    const picked = candidates[choice];
    if (!picked && choice !== "no") return null;
    const replacedLines = (this.linesByRow.get(row) ?? []).filter((line) => line.isMatch || line.right?.rows.includes(picked?.row));
    const lines = picked ? [createLine(true, reference, picked.reference)] : candidates.map((candidate) => createLine(false, reference, candidate.reference));
    return [lines, replacedLines.map((line) => line.key)];
  }

  drawQuestion(question, onPick, hasShortcuts = true) {
    const { table, referenceTable } = this;
    const { row, candidates, reason } = question;
    const choice = this.getChoice(question);
    const drawCandidate = (candidate, index) => {
      const button = createButton("pick", hasShortcuts && createElement("kbd", "", String(index + 1)), () => onPick(index));
      button.append(choice === index ? " Picked" : " Pick");
      const name = highlightDifferences(referenceTable.getName(candidate.row), [extractWords(table.getName(row))]);
      return createElement(
        "div",
        choice === index ? "panel candidate picked" : "panel candidate",
        createElement("div", "spread", button, createElement("span", "hint", `${candidate.isMerged ? "current match · " : ""}${formatScore(candidate.score)}`)),
        createElement("h3", "", name),
        referenceTable.drawId(candidate.row),
        referenceTable.drawValues(candidate.row, table, row),
      );
    };
    return [
      createElement("div", "names", highlightDifferences(table.getName(row), [])),
      createElement("div", "", table.drawId(row), table.drawValues(row)),
      createElement("div", "candidates", ...candidates.map(drawCandidate), !candidates.length && createHint("No candidate was close enough to score.")),
      createElement("p", "reason", reason),
    ];
  }

  drawCard(question) {
    const submitChoice = (choice) => submitAction(this.log, ...this.buildAnswer(question, choice));
    const isRejected = this.getChoice(question) === "no";
    const footer = isRejected ? createBadge("no", "none of these") : createButton("small", "None of these", () => submitChoice("no"));
    const children = this.drawQuestion(question, submitChoice, false);
    const card = createElement("article", "panel query", createHint(STATUS_LABELS[question.status]), ...children, question.candidates.length > 0 && footer);
    card.question = question;
    return card;
  }

  search(query) {
    const matchedReferences = new Set(this.referenceTable.searchRows(query));
    const { offsets, rows, statuses } = run.candidates;
    const byMatch = statuses.flatMap((status, row) => (status === "match" && matchedReferences.has(rows[offsets[row]]) ? [row] : []));
    const items = [...new Set([...this.table.searchRows(query), ...byMatch])];
    return { noun: "row", items, drawItem: (row) => this.drawCard(this.buildQuestion(row)) };
  }
}
