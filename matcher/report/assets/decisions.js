// The decisions: the lines that the run applied, and the actions taken on this page since.
//
// A line is one row of the decisions file: { answer, left, right, isGroup, kind, time }. `answer` is "yes", "no" or
// "withdrawn". Each side is a reference, and `right` may be null. The lines of one click share a `time`.
// An action is { time, lines, deletedKeys }: it deletes some lines, and then adds or replaces others.

// A line's kind is saved in the column `reason`, so that a later page can describe its action.
const REASON_BY_KIND = {
  answer: "Decided in the report.",
  remove: "Removed in the report.",
  split: "Split in the report.",
  merge: "Merged in the report.",
  confirm: "Confirmed in the report.",
};

/** There is at most one line for a pair of references, so a new answer replaces the old one. */
function createLine(answer, left, right, details = {}) {
  const isGroup = Boolean(details.isGroup);
  const key = (isGroup ? "group " : "") + [left.key, right?.key ?? ""].sort().join();
  return { kind: "answer", ...details, answer, left, right, isGroup, key };
}

const isSplitLine = ({ answer, kind }) => answer === "no" && (kind === "remove" || kind === "split");
const isWithdrawal = ({ lines }) => lines.every(({ answer }) => answer === "withdrawn");
const listLineRows = ({ left, right }) => [...left.rows, ...(right?.rows ?? [])];

function describeLine({ answer, left, right, isGroup }) {
  const subject = describeReference(left);
  if (!right) return `${subject} ${isGroup ? "is in no group" : run.mode === "link" ? "has no match" : "stays on its own"}`;
  const [affirmed, denied] = isGroup ? ["is in the group of", "is not in the group of"] : ["is the same as", "is different from"];
  return `${subject} ${answer === "yes" ? affirmed : denied} ${describeReference(right)}`;
}

/** Describe the lines of one click in one sentence. */
function describeLines(lines) {
  const line = lines.find(isSplitLine) ?? lines[0];
  if (!line.right) return describeLine(line);
  if (line.kind === "answer") return describeLine(line) + (lines.length > 1 ? `, and ${formatCount(lines.length - 1, "more line")}` : "");
  const names = [line.left, line.right].map(describeReference);
  const otherCount = new Set(lines.filter(isSplitLine).map(({ left }) => left.key)).size - 1;
  if (otherCount === 0) return `Removed ${names[0]} from ${names[1]}`;
  if (otherCount > 0) return `Split ${names[0]} and ${formatCount(otherCount, "other spelling")} off ${names[1]}`;
  const others = lines.length > 1 ? ` and ${formatCount(lines.length - 1, "other spelling")}` : "";
  return `${line.kind === "confirm" ? "Confirmed" : "Merged"} ${names[0]} with ${names[1]}${others}`;
}

/** Subclasses keep the actions: BrowserLog in local storage, and AppLog in the app's decisions file. */
class DecisionLog {
  actions = []; // those that the run has not applied

  /** `findConflict(lines)` returns lines that cannot all hold, or null. */
  constructor(tables, findConflict) {
    this.tables = [tables[0], tables.at(-1)];
    this.findConflict = findConflict;
    this.loadRun();
  }

  loadRun() {
    const kinds = new Map(Object.entries(REASON_BY_KIND).map(([kind, reason]) => [reason, kind]));
    this.runLines = run.decisions.map(({ answer, left, right, ...details }) => {
      const sides = [left, right].map((side, index) => side && this.tables[index].createReference(side));
      return createLine(answer, ...sides, { ...details, kind: kinds.get(details.reason) ?? "answer" });
    });
    // An answer that follows its own withdrawal is the line in force.
    const isInForce = ({ answer }) => answer !== "withdrawn";
    this.appliedLines = new Map(this.runLines.toSorted((left, right) => isInForce(left) - isInForce(right)).map((line) => [line.key, line]));
    this.setActions(this.actions);
  }

  isApplied = (line) => this.appliedLines.get(line.key) === line;
  listLines = () => [...this.lines.values()].filter(({ answer }) => answer !== "withdrawn");

  /** Group the lines in force by click, latest first. A line with no time is a click by itself. */
  listDecisions() {
    const decisions = [...groupBy(this.listLines(), (line) => line.time || line).values()];
    return decisions.sort(([left], [right]) => (left.time > right.time) - (left.time < right.time)).reverse();
  }

  replayActions(actions) {
    const lines = new Map(this.appliedLines);
    for (const action of actions) {
      for (const key of action.deletedKeys) lines.delete(key);
      for (const line of action.lines) lines.set(line.key, line);
    }
    return lines;
  }

  setActions(actions) {
    this.actions = actions;
    this.lines = this.replayActions(actions);
  }

  /** Return a time that sorts after every earlier click, even one from a computer whose clock was ahead. */
  createTime() {
    const times = [...this.lines.values(), ...this.actions].map(({ time }) => Date.parse(time) + 1 || 0);
    return new Date(times.reduce((latest, time) => Math.max(latest, time), Date.now())).toISOString();
  }

  /** Record an action. If it contradicts other decisions, record nothing and return the contradicting lines. */
  addAction(lines, deletedLines = []) {
    const time = this.createTime();
    const action = { time, lines: lines.map((line) => ({ time, ...line })), deletedKeys: deletedLines.map(({ key }) => key) };
    const conflict = isWithdrawal(action) ? null : this.findConflict(this.replayActions([...this.actions, action]));
    if (conflict) return conflict.filter((line) => !action.lines.includes(line));
    showNotice(`${this.describeAction(action)}.`);
    this.saveAction(action);
    return null;
  }

  /** An applied line leaves a withdrawal, which releases its rows from the grouping of a previous result. */
  withdrawLines(lines) {
    const appliedLines = run.mode === "link" ? [] : lines.filter(({ key }) => this.appliedLines.has(key));
    this.addAction(appliedLines.map(({ left, right, isGroup }) => createLine("withdrawn", left, right, { isGroup })), lines);
  }

  /** Return the lines that were withdrawn since the run, whether or not it had applied them. */
  listWithdrawnLines() {
    const keys = new Set(this.actions.filter(isWithdrawal).flatMap(({ deletedKeys }) => deletedKeys));
    return [...this.runLines, ...this.actions.flatMap(({ lines }) => lines)].filter(({ key }) => keys.has(key));
  }

  /** Describe an action that is not in `this.lines`. */
  describeAction({ time, lines, deletedKeys }) {
    const addedLines = lines.filter((line) => line.time === time && line.answer !== "withdrawn");
    if (addedLines.length) return describeLines(addedLines);
    const deletedLines = deletedKeys.map((key) => this.lines.get(key)).filter(Boolean);
    return deletedLines.length ? `Withdrew: ${describeLines(deletedLines)}` : "Withdrew a decision";
  }

  /** Return `lines` as rows of a review table, after its header. `findScore(line)` gives a score and a reason. */
  formatRows(lines, findScore) {
    const [leftKeys, rightKeys] = this.tables.map(({ columns }) => columns.map(({ key }) => key));
    const sideColumns = [];
    for (let index = 0; index < Math.max(leftKeys.length, rightKeys.length); index++) {
      if (leftKeys[index]) sideColumns.push(["left", leftKeys[index]]);
      if (rightKeys[index]) sideColumns.push(["right", rightKeys[index]]);
    }
    const rows = lines.map((line) => {
      const question = line.kind === "answer" ? findScore(line) : null;
      // The reader takes a line with a blank score for one that a person typed.
      const isManual = line.left.isManual || line.right?.isManual;
      return [
        line.answer,
        isManual ? "" : String(question?.score ?? "unscored"),
        question ? (question.isMerged ? "yes" : "no") : "",
        line.reason ?? question?.reason ?? REASON_BY_KIND[line.kind],
        ...sideColumns.map(([side, key]) => line[side]?.values[key] ?? ""),
        line.isGroup ? "group" : "",
        line.time,
      ];
    });
    return [["decision", "match_score", "merged", "reason", ...sideColumns.map((column) => column.join("_")), "relation", "action"], ...rows];
  }
}

/** The log of a report file. Local storage keeps each action, as hashes, until a later run has been given it. */
class BrowserLog extends DecisionLog {
  isStored = true;
  storagePrefix = `matcher-action-${run.mode}-${hashText(run.title)}-`;

  start() {
    this.restoreActions();
    addEventListener("storage", () => {
      this.restoreActions();
      drawReport();
    });
    addEventListener("beforeunload", (event) => {
      if (!this.isStored && this.actions.some(({ isDownloaded }) => !isDownloaded)) event.preventDefault();
    });
  }

  canUndo = () => this.actions.length > 0;

  describeStatus() {
    if (!this.isStored) return "This browser cannot remember your decisions: download them before you leave.";
    return this.actions.length ? `${formatCount(this.actions.length, "change")} to download and rerun with.` : "";
  }

  saveAction(action) {
    this.storeAction(action);
    this.setActions([...this.actions, action]);
  }

  undoAction() {
    const action = this.actions.at(-1);
    this.accessStorage((storage) => storage.removeItem(this.storagePrefix + action.time));
    this.setActions(this.actions.slice(0, -1));
    return { ...action, description: this.describeAction(action) };
  }

  download(findScore) {
    const escapedValues = new Set(run.formulaValues);
    const formatValue = (text) => `"${escapedValues.has(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;
    const rows = this.formatRows([...this.lines.values()], findScore).map((values) => `${values.map(formatValue).join(",")}\r\n`);
    // Excel reads UTF-8 only after a byte order mark.
    saveBlob(new Blob(["\ufeff", ...rows], { type: "text/csv" }), "decisions.csv");
    for (const action of this.actions) this.storeAction(Object.assign(action, { isDownloaded: true }));
    // A page cannot tell whether the browser accepted a download.
    showNotice("Download requested. Check that decisions.csv arrived, then rerun with that one file.");
  }

  /** Return the run's answers for the pairs that an action changes. If a later run has others, that run is right. */
  formatAppliedAnswers = ({ lines, deletedKeys }) =>
    [...lines.map(({ key }) => key), ...deletedKeys].map((key) => this.appliedLines.get(key)?.answer).join();

  /** Each action is one item, so that two open tabs cannot overwrite each other's work. */
  storeAction(action) {
    const lines = action.lines.map(({ answer, left, right, isGroup, kind, time }) => ({ answer, left: left.key, right: right?.key, isGroup, kind, time }));
    const item = { ...action, lines, runTime: run.createdAt, appliedAnswers: this.formatAppliedAnswers(action) };
    this.accessStorage((storage) => storage.setItem(this.storagePrefix + action.time, JSON.stringify(item)));
  }

  // A browser may forbid storage, or have none left.
  accessStorage(access) {
    try {
      return access(localStorage);
    } catch {
      this.isStored = false;
      return null;
    }
  }

  readStoredItems(storage) {
    const items = [];
    for (const key of Object.keys(storage).filter((key) => key.startsWith(this.storagePrefix)).sort()) {
      const item = JSON.parse(storage.getItem(key));
      // The decisions file has had this action, and whatever a later run made of that file is the truth.
      if (item.isDownloaded && item.runTime < run.createdAt) storage.removeItem(key);
      else items.push(item);
    }
    return items;
  }

  /** Load the stored actions, except those about rows that this page lacks and those that the run's decisions overrule. */
  restoreActions() {
    const items = this.accessStorage((storage) => this.readStoredItems(storage));
    if (!this.isStored) return;
    const keys = new Set(items.flatMap(({ lines }) => lines.flatMap(({ left, right }) => [left, right])));
    const [leftReferences, rightReferences] = ["left", "right"].map((side, index) => {
      const references = [...this.runLines.map((line) => line[side]), ...(keys.size ? this.tables[index].findReferences(keys) : [])];
      return new Map(references.map((reference) => [reference?.key, reference]));
    });
    function restoreLine({ answer, left, right, ...details }) {
      const sides = [leftReferences.get(left), right ? rightReferences.get(right) : null];
      return sides.includes(undefined) ? null : createLine(answer, ...sides, details);
    }
    const actions = items
      .map((item) => ({ ...item, lines: item.lines.map(restoreLine) }))
      .filter((action) => action.lines.every(Boolean) && action.appliedAnswers === this.formatAppliedAnswers(action));
    for (let conflict; actions.length && (conflict = this.findConflict(this.replayActions(actions))); ) {
      const index = actions.findLastIndex(({ lines }) => lines.some((line) => conflict.includes(line)));
      if (index < 0) break;
      actions.splice(index, 1);
    }
    this.setActions(actions);
  }
}
