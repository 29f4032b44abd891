// The question queue, and the list of decisions.

const QUEUE_PAGE_SIZE = 100;
const VISIBLE_DECISIONS = 6;

/** Record an action, or show the decisions that it contradicts. Returns whether it was recorded. */
function submitAction(lines, deletedLines = []) {
  const conflict = view.log.addAction(lines, deletedLines);
  if (conflict) {
    const decisions = view.log.listDecisions().filter((decision) => decision.some((line) => conflict.includes(line)));
    const rules = conflict.filter(({ isFixed }) => isFixed).map((line) => [line]);
    getElement("conflict-lines").replaceChildren(...[...rules, ...decisions].map(drawDecision));
    getElement("conflict").showModal();
  }
  drawReport();
  return !conflict;
}

/** Draw the lines of one click, which are withdrawn together. */
function drawDecision(lines) {
  const button = createButton("small", "Withdraw", () => {
    getElement("conflict").close();
    view.log.withdrawLines(lines);
    drawReport();
  });
  const badge = !run.app && lines.every(view.log.isApplied) && createBadge("", "applied");
  const description = createElement("span", "", createElement("bdi", "", describeLines(lines)), " ", badge);
  return createElement("li", "spread", description, lines[0].isFixed ? createBadge("", "distinct source") : button);
}

function drawDecisions() {
  const decisions = view.log.listDecisions();
  getElement("decisions").hidden = !decisions.length;
  getElement("decisions-count").textContent = formatCount(decisions.length, "decision");
  getElement("decision-lines").replaceChildren(...drawPaged("decisions", decisions, VISIBLE_DECISIONS, drawDecision));
}

/** Whether two rows are one company or, if `isGroup`, whether the left one is in the corporate group of the right one. */
class PairQuestion {
  constructor(view, data) {
    Object.assign(this, data, { view, tables: view.log.tables });
    this.references = [this.tables[0].referToRow(data.left), this.tables[1].referToRow(data.right)];
    this.key = createLine("yes", ...this.references, data).key;
    this.names = this.references.map(({ values }) => values.name);
    this.answerLabels = data.isGroup ? ["Same group", "Separate"] : ["Same", "Different"];
    this.isNew = [data.left, data.right].some((row) => view.newRows?.has(row));
  }

  /** Return the score, outcome and reason to save with `line`, if it answers this question. */
  findScore = (line) => line.key === this.key && this;

  getAnswer() {
    const answer = this.view.log.lines.get(this.key)?.answer;
    const isAnswered = answer === "yes" || answer === "no";
    const isMatch = isAnswered ? answer === "yes" : this.isGroup ? undefined : this.view.partition.constraints.inferAnswer(this.left, this.right);
    if (isMatch === undefined) return null;
    const label = this.answerLabels[isMatch ? 0 : 1].toLowerCase();
    return { className: isMatch ? "yes" : "no", label: isAnswered ? label : `${label} (implied)` };
  }

  submitAnswer(choice) {
    const { view, isGroup } = this;
    if (typeof choice !== "string") return false;
    const isMerge = choice === "yes" && !isGroup && view.getCluster(this.left) !== view.getCluster(this.right);
    const protectingLines = isMerge ? view.protectSplitClusters([this.left, this.right].map(view.getCluster)) : [];
    return submitAction([createLine(choice, ...this.references, { isGroup }), ...protectingLines]);
  }

  listDetails() {
    const { partition, getCluster } = this.view;
    const getLabel = (row) => (this.isGroup ? partition.getGroup(getCluster(row)) : getCluster(row));
    const isTogether = partition ? getLabel(this.left) === getLabel(this.right) : this.isMerged;
    return [`score ${formatScore(this.score)}`, !isTogether ? "now apart" : this.isGroup ? "now in one group" : "now merged"];
  }

  draw() {
    const sides = [[this.tables[0], this.left], [this.tables[1], this.right]];
    const drawSide = ([table, row], [otherTable, other]) => {
      const name = highlightDifferences(table.getName(row), [extractWords(otherTable.getName(other))]);
      return createElement("div", "", createElement("div", "names", name), table.drawId(row), table.drawValues(row, otherTable, other));
    };
    return [
      createElement("p", "prompt", this.isGroup ? "Are these companies in one corporate group?" : "Are these the same company?"),
      createElement("div", "sides", drawSide(...sides), drawSide(...sides.toReversed())),
      createElement("p", "reason", this.reason),
    ];
  }

  /** Draw the whole clusters that the answer affects. A link has none. */
  drawContext() {
    const { left, right, view: { cards, getCluster } } = this;
    if (!cards) return [];
    if (getCluster(left) === getCluster(right)) return [createHint("Both rows are in this cluster. Different divides it."), cards.drawCard(getCluster(left), [left, right])];
    const hint = this.isGroup ? "Either way, they remain two companies." : "Same joins these clusters, with all their rows.";
    return [createHint(hint), createElement("div", "columns", ...[left, right].map((row) => cards.drawCard(getCluster(row), [row])))];
  }
}

/** Each question is a PairQuestion or a QueryQuestion. */
class ReviewQueue {
  questions = [];
  index = 0; // at `questions.length`, the queue is finished and no question is shown

  /** Unless `isReset`, the questions keep their order and the current one stays, so that an answer cannot meet another pair. */
  loadRun(isReset) {
    const current = this.questions[this.index];
    const unlisted = new Map(view.buildQuestions().map((question) => [question.key, question]));
    this.omittedCount = run.counts.questionCount - unlisted.size;
    const kept = isReset ? [] : this.questions.filter((question) => unlisted.delete(question.key) || question === current || question.getAnswer());
    this.questions = [...kept, ...unlisted.values()];
    this.index = kept.includes(current) ? kept.indexOf(current) : this.findOpenQuestion(0);
  }

  findScore = (line) => this.questions.find((question) => question.findScore(line))?.findScore(line);

  /** Return the first question from `start` on, wrapping around, that no answer determines. */
  findOpenQuestion(start) {
    const count = this.questions.length;
    for (let offset = 0; offset < count; offset++) {
      const index = (start + offset) % count;
      if (!this.questions[index].getAnswer()) return index;
    }
    return count;
  }

  showQuestion(index) {
    this.index = Math.min(Math.max(index, 0), this.questions.length);
    preserveFocus(() => this.draw());
  }

  /** After an undo, show the question that `lines` had answered. */
  reopenQuestion(lines) {
    const index = lines[0]?.kind === "answer" ? this.questions.findIndex((question) => question.findScore(lines[0])) : -1;
    if (index >= 0) this.showQuestion(index);
    else if (this.index === this.questions.length) this.showQuestion(this.findOpenQuestion(0));
  }

  /** A key answers only a visible question, and otherwise scrolls to it. A tap or a click always answers. */
  answerQuestion(choice, event) {
    const question = this.questions[this.index];
    if (!question) return;
    const names = getElement("pair").querySelector(".names");
    const { top, bottom } = names.getBoundingClientRect();
    const middle = (top + bottom) / 2;
    const isVisible = middle >= getElement("toolbar").getBoundingClientRect().bottom && middle <= innerHeight;
    if (isVisible || event.detail > 0) {
      if (question.submitAnswer(choice)) this.showQuestion(this.findOpenQuestion(this.index + 1));
    }
    if (!isVisible) getElement("pair").querySelector(".names, .finished").scrollIntoView({ block: "center" });
  }

  draw() {
    const answers = this.questions.map((question) => question.getAnswer());
    const question = this.questions[this.index];
    const decidedCount = answers.filter(Boolean).length;
    const drawAnswer = (index) => createElement("span", `verdict ${answers[index]?.className ?? ""}`, answers[index]?.label);
    if (question) {
      const heading = createHint([`Question ${formatNumber(this.index + 1)}`, ...question.listDetails()].join(" · "));
      getElement("pair").replaceChildren(
        createHeading(createHeading(heading, question.isNew && createBadge("new", "new row")), drawAnswer(this.index)),
        ...question.draw((choice, event) => this.answerQuestion(choice, event)),
      );
    } else {
      const openCount = this.questions.length - decidedCount;
      const message = openCount ? `End of the list. ${formatCount(openCount, "question")} still open.` : "Every question is answered.";
      getElement("pair").replaceChildren(createElement("p", "finished", run.app ? message : `${message} Download your decisions to apply them.`));
    }
    getElement("context").replaceChildren(...(question?.drawContext() ?? []));
    (question ?? this.questions[0])?.answerLabels.forEach((label, index) => {
      const button = getElement(index ? "no" : "yes");
      Object.assign(button, { hidden: !label, disabled: !question }).lastChild.textContent = label;
    });
    const isOtherKind = (other, index) => other.isGroup !== question?.isGroup && !answers[index];
    const otherCount = question ? this.questions.filter(isOtherKind).length : 0;
    const switchLabel = `Go to ${formatCount(otherCount, question?.isGroup ? "company question" : "group question")}`;
    getElement("review-scope").replaceChildren(
      view.describeScope(),
      this.omittedCount > 0 ? ` ${formatNumber(this.omittedCount)} more follow once these are applied. ` : " ",
      otherCount ? createButton("more", switchLabel, () => this.showQuestion(this.questions.findIndex(isOtherKind))) : "",
    );
    getElement("review-form").hidden = !this.questions.length;
    getElement("progress").textContent = this.questions.length ? `${formatNumber(decidedCount)} of ${formatNumber(answers.length)} decided` : "";
    this.drawQueue(drawAnswer);
  }

  /** Only the page of the queue around the current question is in the DOM. */
  drawQueue(drawAnswer) {
    const start = Math.max(0, this.index - QUEUE_PAGE_SIZE / 2);
    const items = this.questions.slice(start, start + QUEUE_PAGE_SIZE).map((question, offset) => {
      const index = start + offset;
      const names = question.names.map((name) => createElement("bdi", "", truncateText(name)));
      const score = createElement("span", "score", formatScore(question.score));
      const item = createElement("li", index === this.index ? "current" : "", score, ...names, drawAnswer(index));
      item.classList.toggle("is-new", Boolean(question.isNew));
      item.addEventListener("click", () => this.showQuestion(index));
      return item;
    });
    const list = getElement("queue");
    list.replaceChildren(...items);
    const current = items[this.index - start] ?? items.at(-1);
    if (current) list.scrollTop = current.offsetTop - (list.clientHeight - current.offsetHeight) / 2;
  }
}
