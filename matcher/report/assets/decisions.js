// The decisions: those that the run applied, and a log of the actions taken on this page.
// A line is { isMatch, left, right, ... }, where each side is a reference and `right` is null for an ejection.

/** There is at most one line for a pair of references, so a new answer replaces the old one. */
function createLine(isMatch, left, right, details = {}) {
  return { isMatch, left, right, ...details, key: [left.key, right?.key ?? ""].sort().join() };
}

function describeLine({ isMatch, left, right }) {
  if (!right) return `${describeReference(left)} stays on its own`;
  return `${describeReference(left)} ${isMatch ? "is the same as" : "is different from"} ${describeReference(right)}`;
}

class DecisionLog {
  isStored = true;
  isDownloaded = false;
  actions = [];
  listeners = [];

  /** `findConflict(lines)` returns lines that cannot all hold, or null. */
  constructor(leftTable, rightTable, findConflict) {
    this.tables = [leftTable, rightTable];
    this.findConflict = findConflict;
    this.storagePrefix = `matcher-${run.mode}-${hashText(run.title)}-`;
    const createSide = (side, table) => side && table.createReference(side.values, side.rows, side.isManual);
    const applied = run.appliedDecisions.map(({ isMatch, left, right }) =>
      createLine(isMatch, createSide(left, leftTable), createSide(right, rightTable), { reason: "Earlier round." }),
    );
    this.appliedLines = new Map(applied.map((line) => [line.key, line]));
    this.restoreActions();
    addEventListener("storage", () => this.restoreActions());
    addEventListener("beforeunload", (event) => {
      if (!this.isStored && !this.isDownloaded && this.countChanges()) event.preventDefault();
    });
  }

  isApplied = (line) => this.appliedLines.get(line.key)?.isMatch === line.isMatch;

  countChanges() {
    const addedCount = [...this.lines.values()].filter((line) => !this.isApplied(line)).length;
    return addedCount + [...this.appliedLines.keys()].filter((key) => !this.lines.has(key)).length;
  }

  /** An action that a rerun has since applied is not undone: it is withdrawn like any earlier decision. */
  canUndo = () => this.actions.length > 0 && (this.countChanges() > 0 || !this.actions.at(-1).lines.every(this.isApplied));

  replayActions(actions) {
    const lines = new Map(this.appliedLines);
    for (const action of actions) {
      for (const key of action.withdrawnKeys) lines.delete(key);
      for (const line of action.lines) lines.set(line.key, line);
    }
    return lines;
  }

  /** Record an action. If it contradicts other decisions, record nothing and return the contradicting lines. */
  addAction(lines, withdrawnKeys = []) {
    const time = Math.max(Date.now(), (this.actions.at(-1)?.time ?? 0) + 1);
    const action = { time, lines, withdrawnKeys };
    const conflict = lines.length ? this.findConflict(this.replayActions([...this.actions, action])) : null;
    if (conflict) return conflict.filter((line) => !lines.includes(line));
    const storedLines = lines.map((line) => [line.isMatch, line.left.key, line.right?.key ?? null, Boolean(line.isSplit)]);
    // One item per action, so that two open tabs cannot overwrite each other's work.
    this.accessStorage((storage) => storage.setItem(this.storagePrefix + time, JSON.stringify([storedLines, withdrawnKeys])));
    this.setActions([...this.actions, action]);
    return null;
  }

  undoAction() {
    const action = this.actions.at(-1);
    this.accessStorage((storage) => storage.removeItem(this.storagePrefix + action.time));
    this.setActions(this.actions.slice(0, -1));
    return action;
  }

  setActions(actions) {
    this.actions = actions;
    this.lines = this.replayActions(actions);
    this.isDownloaded = false;
    for (const listener of this.listeners) listener();
  }

  // A browser may forbid storage, or have none left.
  accessStorage(action) {
    try {
      return action(localStorage);
    } catch {
      this.isStored = false;
      return null;
    }
  }

  /** Load the stored actions, except those about rows that this page lacks or that contradict the run's decisions. */
  restoreActions() {
    const items = this.accessStorage((storage) =>
      Object.keys(storage)
        .filter((key) => key.startsWith(this.storagePrefix))
        .map((key) => [Number(key.slice(this.storagePrefix.length)), ...JSON.parse(storage.getItem(key))]),
    );
    if (!items?.length || !this.isStored) return this.setActions(this.isStored ? [] : this.actions);
    const keys = new Set(items.flatMap(([, lines]) => lines.flatMap(([, left, right]) => [left, right])));
    const references = [...new Set(this.tables)].map((table) => table.findReferences(keys));
    const restoreLine = ([isMatch, leftKey, rightKey, isSplit]) => {
      const left = references[0].get(leftKey);
      const right = rightKey && references.at(-1).get(rightKey);
      return left && right !== undefined && createLine(isMatch, left, right, { isSplit });
    };
    const actions = items
      .map(([time, lines, withdrawnKeys]) => ({ time, lines: lines.map(restoreLine), withdrawnKeys }))
      .filter(({ lines }) => lines.every(Boolean))
      .sort((left, right) => left.time - right.time);
    for (let conflict; (conflict = this.findConflict(this.replayActions(actions))); ) {
      const index = actions.findLastIndex(({ lines }) => lines.some((line) => conflict.includes(line)));
      if (index < 0) break;
      actions.splice(index, 1);
    }
    this.setActions(actions);
  }

  /** Return all lines as a review table. `findQuestion(line)` gives the score and reason of an answered question. */
  formatCsv(findQuestion) {
    const [leftKeys, rightKeys] = this.tables.map(({ columns }) => columns.map(({ key }) => key));
    const sideColumns = [];
    for (let index = 0; index < Math.max(leftKeys.length, rightKeys.length); index++) {
      if (leftKeys[index]) sideColumns.push(["left", leftKeys[index]]);
      if (rightKeys[index]) sideColumns.push(["right", rightKeys[index]]);
    }
    const escapedValues = new Set(run.formulaValues);
    const formatValue = (text) => `"${escapedValues.has(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;
    const rows = [...this.lines.values()].map((line) => {
      const question = findQuestion(line);
      // The reader takes a line with a blank score for one that a person typed.
      const isManual = line.left.isManual || line.right?.isManual;
      return [
        line.isMatch ? "yes" : "no",
        isManual ? "" : String(question?.score ?? "unscored"),
        question ? (question.isMerged ? "yes" : "no") : "",
        question?.reason ?? line.reason ?? "Decided in the report.",
        ...sideColumns.map(([side, key]) => line[side]?.values[key] ?? ""),
      ];
    });
    const header = ["decision", "match_score", "merged", "reason", ...sideColumns.map((column) => column.join("_"))];
    // Excel reads UTF-8 only after a byte order mark.
    return `\ufeff${[header, ...rows].map((values) => `${values.map(formatValue).join(",")}\r\n`).join("")}`;
  }
}
