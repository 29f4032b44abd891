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

class ReviewQueue {
  questions = [];
  index = 0; // at `questions.length`, the queue is finished and no question is shown

  /** Unless `isReset`, the questions keep their order and the current one stays, so that an answer cannot meet another pair. */
  loadRun(isReset) {
    const current = this.questions[this.index];
    const unlisted = new Map(view.buildQuestions().map((question) => [question.key, question]));
    const kept = isReset ? [] : this.questions.filter((question) => unlisted.delete(question.key) || question === current || view.getAnswer(question));
    this.questions = [...kept, ...unlisted.values()];
    this.index = kept.includes(current) ? kept.indexOf(current) : this.findOpenQuestion(0);
  }

  findQuestion = (line) => view.findQuestion(line, this.questions);

  /** Return the first question from `start` on, wrapping around, that no answer determines. */
  findOpenQuestion(start) {
    const count = this.questions.length;
    for (let offset = 0; offset < count; offset++) {
      const index = (start + offset) % count;
      if (!view.getAnswer(this.questions[index])) return index;
    }
    return count;
  }

  showQuestion(index) {
    this.index = Math.min(Math.max(index, 0), this.questions.length);
    preserveFocus(() => this.draw());
  }

  /** After an undo, show the question that `lines` had answered. */
  reopenQuestion(lines) {
    const question = lines[0]?.kind === "answer" && this.findQuestion(lines[0]);
    if (question) this.showQuestion(this.questions.findIndex(({ key }) => key === question.key));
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
      if (view.submitAnswer(question, choice)) this.showQuestion(this.findOpenQuestion(this.index + 1));
    }
    if (!isVisible) getElement("pair").querySelector(".names, .finished").scrollIntoView({ block: "center" });
  }

  draw() {
    const answers = this.questions.map((question) => view.getAnswer(question));
    const question = this.questions[this.index];
    const decidedCount = answers.filter(Boolean).length;
    const drawAnswer = (index) => createElement("span", `verdict ${answers[index]?.className ?? ""}`, answers[index]?.label);
    if (question) {
      const heading = createHint([`Question ${formatNumber(this.index + 1)}`, ...view.listDetails(question)].join(" · "));
      getElement("pair").replaceChildren(
        createHeading(createHeading(heading, view.isNew(question) && createBadge("new", "new row")), drawAnswer(this.index)),
        ...view.drawQuestion(question, (choice, event) => this.answerQuestion(choice, event)),
      );
    } else {
      const openCount = this.questions.length - decidedCount;
      const message = openCount ? `End of the list. ${formatCount(openCount, "question")} still open.` : "Every question is answered.";
      getElement("pair").replaceChildren(createElement("p", "finished", run.app ? message : `${message} Download your decisions to apply them.`));
    }
    getElement("context").replaceChildren(...(question ? view.drawContext(question) : []));
    view.listAnswerLabels(question).forEach((label, index) => {
      const button = getElement(index ? "no" : "yes");
      Object.assign(button, { hidden: !label, disabled: !question }).lastChild.textContent = label;
    });
    const omittedCount = run.counts.questionCount - run.questions.length;
    getElement("review-scope").textContent = view.describeScope() + (omittedCount > 0 ? ` ${formatNumber(omittedCount)} more follow once these are applied.` : "");
    getElement("review-form").hidden = !this.questions.length;
    getElement("progress").textContent = this.questions.length ? `${formatNumber(decidedCount)} of ${formatNumber(answers.length)} decided` : "";
    this.drawQueue(drawAnswer);
  }

  /** Only the page of the queue around the current question is in the DOM. */
  drawQueue(drawAnswer) {
    const start = Math.max(0, this.index - QUEUE_PAGE_SIZE / 2);
    const items = this.questions.slice(start, start + QUEUE_PAGE_SIZE).map((question, offset) => {
      const index = start + offset;
      const names = view.listNames(question).map((name) => createElement("bdi", "", truncateText(name)));
      const score = createElement("span", "score", formatScore(question.score));
      const item = createElement("li", index === this.index ? "current" : "", score, ...names, drawAnswer(index));
      item.classList.toggle("is-new", view.isNew(question));
      item.addEventListener("click", () => this.showQuestion(index));
      return item;
    });
    const list = getElement("queue");
    list.replaceChildren(...items);
    const current = items[this.index - start] ?? items.at(-1);
    if (current) list.scrollTop = current.offsetTop - (list.clientHeight - current.offsetHeight) / 2;
  }
}
